"""Serves the gauges of ClusterQueues, LocalQueues and cohorts."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial

from dispatcher.api.conditions import find, holding
from dispatcher.api.quantity import Quantity
from dispatcher.api.queues import ACTIVE, ClusterQueue, Cohort, LocalQueue
from dispatcher.control.context import Context
from dispatcher.queueing.cache import Cache
from dispatcher.queueing.queue import Bucket, Queue
from dispatcher.queueing.quota import FlavorResource, Node, Usage
from dispatcher.telemetry.metrics import Reading


class QueueGauges:
    def __init__(self, context: Context, cache: Cache) -> None:
        self._queues = context.cluster.cache(ClusterQueue)
        self._cache = cache
        serve = context.metrics.serve
        serve("kueue_pending_workloads", self._pending)
        serve("hubq_workloads_set_aside", self._set_aside)
        serve("kueue_cluster_queue_status", self._state)
        for part in ("reserving", "admitted"):
            serve(f"kueue_{part}_active_workloads", partial(self._count, f"{part}_workloads"))
        if context.config.metrics.enable_cluster_queue_resources:
            for field in ("nominal_quota", "borrowing_limit"):
                serve(f"kueue_cluster_queue_{field}", partial(self._quota, field))
            for part in ("reservation", "usage"):
                serve(f"kueue_cluster_queue_resource_{part}", partial(self._use, f"flavors_{part}"))

    def _pending(self) -> Iterator[Reading]:
        """Count the waiting Workloads. Those that were tried and did not fit are inadmissible."""
        for found in self._queues:
            queue, waiting = self._cache.trees.queue(found.name), found.status.pending_workloads
            active = min(waiting or 0, sum(len(bucket.waiters) for bucket in _untried(queue)))
            yield (found.name, "active"), active
            yield (found.name, "inadmissible"), (waiting or 0) - active

    def _set_aside(self) -> Iterator[Reading]:
        unreadable = sum(why.reason == "Unreadable" for why in self._cache.set_aside.values())
        yield ("unreadable",), unreadable
        yield ("unwritable",), len(self._cache.set_aside) - unreadable

    def _state(self) -> Iterator[Reading]:
        for queue in self._queues:
            current = "active" if holding(queue.status.conditions, ACTIVE) else "pending"
            for state in ("pending", "active", "terminating"):
                yield (queue.name, state), state == ("terminating" if queue.deleting else current)

    def _count(self, field: str) -> Iterator[Reading]:
        for queue in self._queues:
            yield (queue.name,), getattr(queue.status, field) or 0

    def _quota(self, field: str) -> Iterator[Reading]:
        for queue in self._queues:
            for flavor in (each for group in queue.spec.resource_groups for each in group.flavors):
                for quota in flavor.resources:
                    yield from _amount(queue, flavor.name, quota.name, getattr(quota, field))

    def _use(self, field: str) -> Iterator[Reading]:
        for queue in self._queues:
            for flavor in getattr(queue.status, field):
                for usage in flavor.resources:
                    yield from _amount(queue, flavor.name, usage.name, usage.total)


class LocalQueueGauges:
    def __init__(self, context: Context, cache: Cache) -> None:
        self._store = context.cluster.cache(LocalQueue)
        self._settings = context.config.metrics.local_queue_metrics
        self._trees = cache.trees
        serve, prefix = context.metrics.serve, "kueue_local_queue"
        serve(f"{prefix}_status", self._state)
        serve(f"{prefix}_pending_workloads", self._pending)
        for part in ("reserving", "admitted"):
            serve(f"{prefix}_{part}_active_workloads", partial(self._count, f"{part}_workloads"))
        for part in ("reservation", "usage"):
            serve(f"{prefix}_resource_{part}", partial(self._use, f"flavors_{part}"))

    @property
    def _queues(self) -> list[LocalQueue]:
        return [each for each in self._store if self._settings.covers(each.labels)]

    def _state(self) -> Iterator[Reading]:
        for queue in self._queues:
            active = find(queue.status.conditions, ACTIVE)
            for state in ("True", "False", "Unknown"):
                is_current = state == (active.status if active else "Unknown")
                yield (queue.name, queue.namespace, state), is_current

    def _pending(self) -> Iterator[Reading]:
        behind = [self._trees.queue(name) for name in {q.spec.cluster_queue for q in self._queues}]
        buckets = (each for queue in behind if not _is_strict(queue) for each in queue.active)
        untried = Counter(each.workload.local_queue for b in buckets for each in b.waiters)
        for queue in self._queues:
            waiting = queue.status.pending_workloads or 0
            is_strict = _is_strict(self._trees.queue(queue.spec.cluster_queue))
            active = waiting if is_strict else min(waiting, untried[queue.key])
            yield (queue.name, queue.namespace, "active"), active
            yield (queue.name, queue.namespace, "inadmissible"), waiting - active

    def _count(self, field: str) -> Iterator[Reading]:
        for queue in self._queues:
            yield (queue.name, queue.namespace), getattr(queue.status, field) or 0

    def _use(self, field: str) -> Iterator[Reading]:
        for queue in self._queues:
            for flavor in getattr(queue.status, field):
                for each in flavor.resources:
                    units = _units(each.name, each.total.amount(each.name))
                    yield (queue.name, queue.namespace, flavor.name, each.name), units


class CohortGauges:
    def __init__(self, context: Context, cache: Cache) -> None:
        self._declared = context.cluster.cache(Cohort)
        self._trees = cache.trees
        serve, prefix = context.metrics.serve, "kueue_cohort_subtree"
        serve("kueue_cluster_queue_info", lambda: map(_place, self._queues()))
        serve("kueue_cohort_info", lambda: map(_place, self._cohorts()))
        serve(f"{prefix}_quota", partial(self._sum, _nominal))
        serve(f"{prefix}_resource_reservations", partial(self._sum, _reserved))
        serve(f"{prefix}_admitted_active_workloads", self._admitted)
        if context.config.fair_sharing:
            serve("kueue_cluster_queue_weighted_share", self._queue_shares)
            serve("kueue_cohort_weighted_share", self._cohort_shares)

    def _queues(self) -> list[Queue]:
        return [each for each in self._trees.queues.values() if each.object]

    def _cohorts(self) -> list[Node]:
        """A cohort exists without an object too, for as long as anything names it."""
        known = self._trees.cohorts.values()
        return [each for each in known if each.children or self._declared.named(each.name)]

    def _sum(self, part_of: Callable[[Node], Usage]) -> Iterator[Reading]:
        for cohort in self._cohorts():
            total = Counter[FlavorResource]()
            for node in cohort.subtree():
                total.update(part_of(node))
            for slot, amount in total.items():
                yield (cohort.name, *slot), _units(slot.resource, amount)

    def _admitted(self) -> Iterator[Reading]:
        for cohort in self._cohorts():
            below = (each.object for each in cohort.subtree() if isinstance(each, Queue))
            yield (cohort.name,), sum(q.status.admitted_workloads or 0 for q in below if q)

    def _queue_shares(self) -> Iterator[Reading]:
        return (((each.name, each.spec.cohort_name), _share(each)) for each in self._queues())

    def _cohort_shares(self) -> Iterator[Reading]:
        return (((each.name,), _share(each)) for each in self._cohorts())


def _place(node: Node) -> Reading:
    root = "" if isinstance(node.root, Queue) else node.root.name
    return (node.name, node.parent.name if node.parent else "", root), 1


def _nominal(node: Node) -> Usage:
    return {slot: quota.nominal for slot, quota in node.quotas.items()}


def _reserved(node: Node) -> Usage:
    return dict.fromkeys(node.quotas, 0) | (node.used if isinstance(node, Queue) else {})


def _share(node: Node) -> float:
    return math.inf if (share := node.share()) == math.inf else math.ceil(1000 * share)


def _is_strict(queue: Queue) -> bool:
    return queue.spec.queueing_strategy == "StrictFIFO"


def _untried(queue: Queue) -> list[Bucket]:
    return list(queue.buckets.values() if _is_strict(queue) else queue.active)


def _units(resource: str, amount: int) -> float:
    return amount / (1000 if resource == "cpu" else 1)


def _amount(
    queue: ClusterQueue, flavor: str, resource: str, amount: Quantity | None
) -> Iterator[Reading]:
    if amount is not None:
        units = _units(resource, amount.amount(resource))
        yield (queue.spec.cohort_name, queue.name, flavor, resource), units
