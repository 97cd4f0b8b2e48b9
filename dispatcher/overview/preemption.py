"""Says why a job that waits for quota preempts nobody. It names no other job."""

from collections import Counter
from collections.abc import Iterable, Iterator

from dispatcher.api.workload import QUOTA_RESERVED, Workload
from dispatcher.queueing.flavors import WAITING_FOR_QUOTA
from dispatcher.queueing.queue import Queue, queues_under


def why_nobody(workload: Workload, queue: Queue, holders: Iterable[Workload]) -> str:
    """Return nothing unless the Workload waits for quota or room that others hold."""
    waiting = workload.condition(QUOTA_RESERVED)
    if waiting is None or waiting.holds or waiting.reason != WAITING_FOR_QUOTA:
        return ""
    if not queue.spec.preemption.ever:
        return f"ClusterQueue {queue.name} never preempts"
    lowest: dict[str, int] = {}
    for holder in holders:
        if (admission := holder.status.admission) and not (holder.finished or holder.evicted):
            name = admission.cluster_queue
            lowest[name] = min(holder.priority, lowest.get(name, holder.priority))
    barriers = [_within(workload, queue, lowest), *_in_cohort(workload, queue, lowest)]
    if not all(barriers):
        return "those that it may preempt would not make enough room in one place"
    return ", and ".join(barriers)


def _within(workload: Workload, queue: Queue, lowest: dict[str, int]) -> str:
    if queue.spec.preemption.within_cluster_queue == "Never":
        return f"ClusterQueue {queue.name} does not preempt its own jobs"
    if lowest.get(queue.name, workload.priority) >= workload.priority:
        return f"no job in its ClusterQueue has a lower priority than its {workload.priority}"
    return ""


def _in_cohort(workload: Workload, queue: Queue, lowest: dict[str, int]) -> Iterator[str]:
    if queue.parent is None:
        return
    policy, needed = queue.spec.preemption, Counter[str]()
    for request in workload.status.resource_requests:
        needed.update({name: size.amount(name) for name, size in request.resources.items()})
    slots = {slot for slot in queue.quotas if needed[slot.resource]}
    borrowers = [q for q in queues_under(queue.root) if q is not queue and q.borrows(slots)]
    is_lower = any(lowest.get(q.name, workload.priority) < workload.priority for q in borrowers)
    covered = {s.resource for s in slots if queue.used[s] + needed[s.resource] <= queue.total[s]}
    may_displace = is_lower and policy.borrow_within_cohort.policy != "Never"
    if policy.reclaim_within_cohort == "Never":
        yield f"ClusterQueue {queue.name} does not take back what it has lent"
    elif covered != {slot.resource for slot in slots} and not may_displace:
        yield "it would go beyond its ClusterQueue's own quota, so it has nothing to take back"
    elif not borrowers:
        yield "no other queue borrows what it needs"
    elif policy.reclaim_within_cohort == "LowerPriority" and not is_lower:
        yield "no job that borrows has a lower priority"
    else:
        yield ""
