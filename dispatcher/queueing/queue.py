"""One ClusterQueue in the scheduler: who holds its quota, and who waits in which bucket."""

import bisect
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec import ValidationError, convert

from dispatcher.api import amounts, names
from dispatcher.api.conditions import Why
from dispatcher.api.meta import Instant, Key
from dispatcher.api.queues import ClusterQueue, ClusterQueueSpec, ResourceGroup
from dispatcher.api.workload import QUOTA_RESERVED, Workload
from dispatcher.queueing.demand import Demand
from dispatcher.queueing.quota import FlavorResource, Node, Usage


class Shape(NamedTuple):
    """All that decides whether a Workload can have quota, other than its place in the order."""

    local_queue: Key
    priority: int
    demands: tuple[Demand, ...]
    traits: Hashable
    # Why it cannot run in this cluster, whatever the quota.
    unsupported: Why | None = None
    gated: bool = False
    # With a time limit, it may use nodes that are kept for another Workload.
    seconds_left: int | None = None


class Waiter(NamedTuple):
    since: Instant
    uid: str
    workload: Workload


@dataclass(eq=False)
class Bucket:
    """Waiting Workloads of one shape, oldest first. If one does not fit, no later one does.

    So freed quota costs one attempt for each bucket, however many Workloads wait.
    """

    queue: "Queue"
    shape: Shape
    waiters: list[Waiter] = field(default_factory=list)
    why: Why | None = None
    # Whether that is only the head of its StrictFIFO queue.
    is_behind: bool = False

    def add(self, waiter: Waiter) -> None:
        bisect.insort(self.waiters, waiter)

    def before(self, waiter: Waiter) -> Waiter | None:
        position = bisect.bisect_left(self.waiters, waiter)
        return self.waiters[position - 1] if position else None

    def remove(self, waiter: Waiter) -> None:
        del self.waiters[bisect.bisect_left(self.waiters, waiter)]


@dataclass(eq=False, frozen=True, slots=True)
class Holder:
    workload: Workload
    queue: "Queue"
    usage: Usage
    # Its time in the order of the queue, were it waiting.
    since: Instant
    # False while an eviction could not be carried out, so that other victims are chosen.
    evictable: bool = True

    @property
    def leaving(self) -> bool:
        return self.workload.evicted is not None

    @property
    def reserved_at(self) -> Instant:
        reserved = self.workload.holding(QUOTA_RESERVED)
        return reserved.last_transition_time if reserved else self.since


class Queue(Node):
    """A leaf of the quota tree. It exists while anything names it, even with no ClusterQueue."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.object: ClusterQueue | None = None
        self.holders: dict[str, Holder] = {}
        self.buckets: dict[Shape, Bucket] = {}
        # The buckets that are worth an attempt. The others wait until something changes.
        self.active: dict[Bucket, None] = {}

    def _forget_children(self) -> None:
        """Do not reset the usage, since a queue has no children to sum it from."""

    @property
    def spec(self) -> ClusterQueueSpec:
        return self.object.spec if self.object else ClusterQueueSpec()

    @property
    def is_strict(self) -> bool:
        return self.spec.queueing_strategy == "StrictFIFO"

    @property
    def groups_with_choice(self) -> list[ResourceGroup]:
        """The resource groups that have more than one flavor."""
        return [group for group in self.spec.resource_groups if len(group.flavors) > 1]

    @property
    def quota_sources(self) -> str | None:
        """The workers that an automated quota is the sum of, or None if it is not automated."""
        return self.object.annotations.get(names.QUOTA_FROM) if self.object else None

    @property
    def node_fit(self) -> str | None:
        return self.object.annotations.get(names.NODE_FIT) if self.object else None

    def is_within_earlier_share(self, holder: Holder, slots: Iterable[FlavorResource]) -> bool:
        """True if a holder borrows only because the fleet has shrunk since it was given quota."""
        shrunk_at = shrink_time(self.object) if self.object else None
        if self.object is None or shrunk_at is None or holder.reserved_at > shrunk_at:
            return False
        before = amounts.units_in(self.object.annotations.get(names.SHARE_BEFORE, ""))
        return all(self.used[s] <= max(self.total[s], before.get(s, 0)) for s in slots)

    def is_charged_for(self, workload: Workload) -> bool:
        """False for a job on a worker that an automated quota leaves out.

        It would crowd the rest.
        """
        worker, sources = workload.status.cluster_name, self.quota_sources
        return not worker or sources is None or worker in sources.split(",")


def shrink_time(queue: ClusterQueue) -> Instant | None:
    with suppress(ValidationError):
        if text := queue.annotations.get(names.SHRUNK_AT):
            shrunk_at: Instant = convert(text, Instant)
            return shrunk_at
    return None


def queues_under(root: Node) -> Iterator[Queue]:
    return (node for node in root.subtree() if isinstance(node, Queue))


def buckets_under(root: Node) -> Iterator[Bucket]:
    return (bucket for queue in queues_under(root) for bucket in queue.buckets.values())


def usage_of(workload: Workload) -> Counter[FlavorResource]:
    """Return what a Workload is charged: its admission, less the pods that it no longer needs."""
    usage: Counter[FlavorResource] = Counter()
    admission = workload.status.admission
    sizes = {pod_set.name: pod_set.count for pod_set in workload.spec.pod_sets}
    reclaimed = {each.name: each.count for each in workload.status.reclaimable_pods}
    for assignment in admission.pod_set_assignments if admission else ():
        admitted = sizes.get(assignment.name, 1) if assignment.count is None else assignment.count
        needed = admitted
        if assignment.name in reclaimed:
            left = sizes.get(assignment.name, 0) - reclaimed[assignment.name]
            needed = max(0, min(admitted, left))
        for resource, flavor in assignment.flavors.items():
            if admitted and (total := assignment.resource_usage.get(resource)):
                slot = FlavorResource(flavor, resource)
                usage[slot] += total.amount(resource) * needed // admitted
    return +usage
