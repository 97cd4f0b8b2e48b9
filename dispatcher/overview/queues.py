"""Says what a namespace's queues can give. It names no other namespace, queue or job."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import msgspec

from dispatcher.api import conditions, reports
from dispatcher.api.multikueue import MultiKueueCluster
from dispatcher.api.quantity import Quantity
from dispatcher.api.queues import ACTIVE, ClusterQueue, Cohort, LocalQueue, ResourceFlavor
from dispatcher.queueing.demand import Demand
from dispatcher.queueing.flavors import mismatches
from dispatcher.queueing.queue import Queue
from dispatcher.queueing.quota import FlavorResource, is_unlimited
from dispatcher.queueing.quota_trees import QuotaTrees
from dispatcher.queueing.totals import reserved_in


class Amounts(msgspec.Struct):
    """A ClusterQueue's figures for one resource of one flavor."""

    flavor: str
    resource: str
    # This is None if it has no limit.
    quota: Quantity | None
    used: Quantity
    # What it could get now beyond its own quota.
    borrowable: Quantity


class QueueOverview(msgspec.Struct, rename="camel"):
    name: str
    cluster_queue: str
    # Why it admits nothing.
    problem: str
    waiting: int
    running: int
    # Those of all namespaces that wait in the ClusterQueue.
    waiting_in_all: int = 0
    amounts: list[Amounts] = []
    # The node labels of each flavor, and the labels of each worker that it dispatches to.
    flavors: dict[str, dict[str, str]] = {}
    workers: dict[str, dict[str, str]] = {}
    # By resource, the most that one job could ever have.
    largest: dict[str, Quantity] = {}


class Limit(NamedTuple):
    """All that a ClusterQueue or a worker could give to one job, by flavor and resource."""

    title: str
    amounts: Mapping[FlavorResource, int]


def trees_of(queues: Iterable[ClusterQueue], cohorts: Iterable[Cohort]) -> QuotaTrees:
    """Build the quota trees, with the usage that the queues' status shows."""
    trees = QuotaTrees()
    for cohort in cohorts:
        trees.set_cohort(cohort.name, cohort)
    for queue in queues:
        trees.set_queue(queue.name, queue)
    trees.recount()
    for node in trees.queues.values():
        node.charge(reserved_in(node.object) if node.object else {})
    return trees


def of_local_queue(local: LocalQueue) -> QueueOverview:
    """Return the part that anyone in the namespace can read for themselves."""
    status, active = local.status, conditions.find(local.status.conditions, ACTIVE)
    running = status.admitted_workloads or 0
    waiting = (status.pending_workloads or 0) + (status.reserving_workloads or 0) - running
    problem = "nothing has seen it" if active is None else "" if active.holds else active.message
    used = reserved_in(local).items()
    amounts = [Amounts(*s, None, Quantity.of(s.resource, n), Quantity(0)) for s, n in used if n]
    return QueueOverview(
        local.name, local.spec.cluster_queue, problem, waiting, running, waiting, amounts
    )


def overview_of(
    local: LocalQueue,
    queue: Queue,
    flavors: Mapping[str, ResourceFlavor],
    workers: Sequence[MultiKueueCluster],
) -> QueueOverview:
    status = queue.object.status if queue.object else local.status
    placing = (status.reserving_workloads or 0) - (status.admitted_workloads or 0)
    own, on_workers = _most(limit_of(queue)), [_most(_limit_on(each)) for each in workers]
    largest = {r: min(n, max((w[r] for w in on_workers if w), default=n)) for r, n in own.items()}
    return msgspec.structs.replace(
        of_local_queue(local),
        waiting_in_all=(status.pending_workloads or 0) + placing,
        amounts=[_amounts(queue, slot) for slot in queue.quotas],
        flavors={
            s.flavor: flavors[s.flavor].spec.node_labels
            for s in queue.quotas
            if s.flavor in flavors
        },
        workers={each.name: each.labels for each in workers},
        largest={name: Quantity.of(name, size) for name, size in largest.items()},
    )


def _amounts(queue: Queue, slot: FlavorResource) -> Amounts:
    name, own, used = slot.resource, queue.total[slot], queue.used[slot]
    quota = None if is_unlimited(name, own) else Quantity.of(name, own)
    borrowable = 0 if quota is None else max(0, queue.free(slot) - max(0, own - used))
    return Amounts(*slot, quota, Quantity.of(name, used), Quantity.of(name, borrowable))


def limit_of(queue: Queue) -> Limit:
    return Limit(
        f"ClusterQueue {queue.name}", {slot: queue.capacity(slot) for slot in queue.quotas}
    )


def _limit_on(worker: MultiKueueCluster) -> Limit:
    """A worker that has not said what it has gets a limit that rules nothing out."""
    report = reports.report_on(worker) or reports.Report("Absent")
    amounts = {
        FlavorResource(flavor.flavor, each.resource): sum(
            part.amount(each.resource) for part in (each.used, each.free)
        )
        for flavor in report.flavors or [reports.FlavorAllowance("", report.quota)]
        for each in flavor.quota
    }
    return Limit(f"the largest worker, {worker.name},", amounts)


def _most(limit: Limit) -> Counter[str]:
    most: Counter[str] = Counter()
    for slot, size in limit.amounts.items():
        most[slot.resource] = max(most[slot.resource], size)
    return most


class _Excess(NamedTuple):
    resource: str
    needed: int
    most: int


def why_too_large(
    demands: Sequence[Demand], limits: Iterable[Limit], flavors: Mapping[str, ResourceFlavor]
) -> str:
    """Say why a job fits within none of these limits, and what the largest is that would."""
    worst = []
    for limit in limits:
        excess = min(_excesses(demands, limit, flavors), key=_part_that_fits, default=None)
        if excess is None:
            return ""
        worst.append((excess, limit.title))
    if not worst:
        return ""
    excess, title = max(worst, key=lambda each: _part_that_fits(each[0]))
    needed, most = (Quantity.of(excess.resource, each) for each in excess[1:])
    pods = demands[0].fewest_pods * excess.most // excess.needed if len(demands) == 1 else 0
    smaller = f", as in {pods} of its {demands[0].pods} pods" if pods else ""
    return (
        f"it needs {needed} {excess.resource} at once, and {title} can give at most {most}{smaller}"
    )


def why_too_large_anywhere(
    demands: Sequence[Demand],
    queue: Limit,
    workers: Iterable[MultiKueueCluster],
    flavors: Mapping[str, ResourceFlavor],
) -> str:
    """Name the tighter limit of the queue's and the largest worker's."""
    # A device that a worker's queues do not list is one that the worker lacks.
    devices = {
        FlavorResource("", name): 0 for each in demands for name, _ in each.per_pod if "/" in name
    }
    limits = (
        each._replace(amounts=devices | dict(each.amounts)) if each.amounts else each
        for each in map(_limit_on, workers)
    )

    def part(limit: Limit) -> float:
        return min(map(_part_that_fits, _excesses(demands, limit, flavors)), default=1)

    too_small = []
    for limit in limits:
        if part(limit) == 1:  # No other of a large fleet need be read.
            return why_too_large(demands, [queue], flavors)
        too_small.append(limit)
    tightest = min(queue, max(too_small, key=part, default=queue), key=part)
    return why_too_large(demands, [tightest], flavors)


def _excesses(
    demands: Sequence[Demand], limit: Limit, flavors: Mapping[str, ResourceFlavor]
) -> Iterator[_Excess]:
    """Only resources that the limit lists are judged, since a queue may be set to ignore others."""

    def suits(name: str) -> bool:
        return name not in flavors or any(not any(mismatches(flavors[name], d)) for d in demands)

    for resource in sorted({slot.resource for slot in limit.amounts}):
        needed = sum(each._replace(pods=each.fewest_pods).total(resource) for each in demands)
        sizes = [n for s, n in limit.amounts.items() if s.resource == resource and suits(s.flavor)]
        # Each pod set gets one flavor.
        most = sum(sorted(sizes, reverse=True)[: len(demands)])
        if needed > most:
            yield _Excess(resource, needed, most)


def _part_that_fits(excess: _Excess) -> float:
    return excess.most / excess.needed
