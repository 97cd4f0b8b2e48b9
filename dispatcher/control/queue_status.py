"""Keeps the status of queues true, and holds on to setup objects while they are in use."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from datetime import timedelta
from typing import NamedTuple

import anyio

from dispatcher.api import conditions, names
from dispatcher.api.actions import Update, UpdateStatus
from dispatcher.api.conditions import Why
from dispatcher.api.meta import Key, Object
from dispatcher.api.quantity import Quantity
from dispatcher.api.queues import (
    ACTIVE,
    READY,
    AdmissionCheck,
    ClusterQueue,
    Cohort,
    CohortStatus,
    FairShareStatus,
    FlavorUsage,
    LocalQueue,
    QueueStatus,
    ResourceFlavor,
    ResourceUsage,
)
from dispatcher.api.topology import Topology
from dispatcher.api.workload import Workload
from dispatcher.control.context import Context
from dispatcher.queueing.cache import Cache
from dispatcher.queueing.changes import matters
from dispatcher.queueing.queue import Holder, Queue
from dispatcher.queueing.quota import FlavorResource, Node

_BATCH_SECONDS = 0.5
# A queue whose batch had this many changes is busy, and its next batch is longer.
_BUSY = 12
_BUSY_BATCH_SECONDS = 5
_MAX_SHARE = 2**63 - 1


class StatusKey(NamedTuple):
    kind: type[Object]
    key: Key

    def __str__(self) -> str:
        return f"{self.kind.resource.kind} {self.key}"


# This key stands for every fair share, since a change of one quota can move them all.
_SHARES = StatusKey(Cohort, Key("", ""))


class QueueStatusController:
    def __init__(self, context: Context, cache: Cache) -> None:
        self._context = context
        self._cache = cache
        self._queue = context.controllers.add(
            "status", self._reconcile, 2, namespace_of=lambda target: target.key.namespace
        )
        self._changes: Counter[StatusKey] = Counter()
        self._not_before: dict[StatusKey, float] = {}
        self._users = context.cluster.cache(ClusterQueue).index(_named_by)
        for kind in (ClusterQueue, LocalQueue, Cohort, ResourceFlavor, AdmissionCheck, Topology):
            context.cluster.cache(kind).listen(self._on_setup)
        context.caches.workloads.on_update(self._on_workload)

    def _on_setup(self, old: Object | None, new: Object | None) -> None:
        for changed in filter(None, (old, new)):
            target = StatusKey(type(changed), changed.key)
            if old and new and not matters(old, new):
                self._batch(target)
                continue
            self._queue.enqueue(target)
            if isinstance(changed, LocalQueue):
                self._batch(StatusKey(ClusterQueue, Key("", changed.spec.cluster_queue)))
            if isinstance(changed, ClusterQueue):
                for named in _named_by(changed):
                    self._queue.enqueue(named)
            if isinstance(changed, ClusterQueue | Cohort) and self._context.config.fair_sharing:
                self._queue.enqueue_after(_SHARES, _BATCH_SECONDS)
            for queue in self._queues_affected_by(changed):
                self._queue.enqueue(StatusKey(ClusterQueue, queue.key))
                for key in self._cache.setup.local_queues_of.get(queue.name, ()):
                    self._queue.enqueue(StatusKey(LocalQueue, key))

    def _queues_affected_by(self, changed: Object) -> Sequence[ClusterQueue]:
        if isinstance(changed, ClusterQueue):
            return [changed]
        if isinstance(changed, Topology):
            return list(self._context.cluster.cache(ClusterQueue))
        if isinstance(changed, Cohort):
            return [q for q in self._context.cluster.cache(ClusterQueue) if q.spec.cohort_name]
        return self._users[StatusKey(type(changed), changed.key)]

    def _on_workload(self, old: Workload | None, new: Workload | None) -> None:
        states = filter(None, (old, new))
        for target in dict.fromkeys(each for state in states for each in self._counting(state)):
            self._changes[target] += self._queue.is_running
            self._batch(target)

    def _counting(self, workload: Workload) -> Iterator[StatusKey]:
        key, admission = workload.local_queue, workload.status.admission
        local = self._cache.setup.local_queues.get(key)
        yield StatusKey(LocalQueue, key)
        queue = admission.cluster_queue if admission else local.spec.cluster_queue if local else ""
        yield StatusKey(ClusterQueue, Key("", queue))
        if self._context.config.fair_sharing:
            for cohort in self._cache.trees.queue(queue).path()[1:]:
                yield StatusKey(Cohort, Key("", cohort.name))

    def _batch(self, target: StatusKey) -> None:
        pause = self._not_before.get(target, 0) - anyio.current_time()
        self._queue.enqueue_after(target, max(pause, _BATCH_SECONDS))

    async def _reconcile(self, target: StatusKey) -> None:
        cluster = self._context.cluster
        self._not_before.pop(target, None)
        if self._changes.pop(target, 0) >= _BUSY:
            self._not_before[target] = anyio.current_time() + _BUSY_BATCH_SECONDS
        if target == _SHARES:
            for node in (*cluster.cache(ClusterQueue), *cluster.cache(Cohort)):
                self._queue.enqueue(StatusKey(type(node), node.key))
        found = cluster.cache(target.kind).get(target.key)
        if found is None or found.unreadable:
            return None
        if isinstance(found, ClusterQueue | ResourceFlavor | AdmissionCheck):
            held = self._held(found, target)
            if held != found:
                return await cluster.perform(Update(held))
        if (current := self._with_status(found)) != found:
            await cluster.perform(UpdateStatus(current))
        return None

    def _with_status(self, found: Object) -> Object:
        trees = self._cache.trees
        match found:
            case ClusterQueue():
                share = self._share(trees.queue(found.name))
                return found.but(status=self._of_queue(found).but(fair_sharing=share))
            case LocalQueue():
                past = self._past_usage(found)
                return found.but(status=self._of_local(found).but(fair_sharing=past))
            case Cohort():
                return found.but(status=CohortStatus(self._share(trees.cohorts[found.name])))
            case _:
                return found

    def _share(self, node: Node) -> FairShareStatus | None:
        if self._context.config.fair_sharing is None:
            return None
        return FairShareStatus(math.ceil(min(1000 * node.share(), _MAX_SHARE)))

    def _past_usage(self, local: LocalQueue) -> FairShareStatus | None:
        meter, now = self._cache.usage_history, self._context.clock()
        if not (meter and self._cache.trees.queue(local.spec.cluster_queue).spec.orders_by_usage):
            return None
        if (wait := meter.next_sample(local, now) - now) > timedelta():
            self._queue.enqueue_after(StatusKey(LocalQueue, local.key), wait.total_seconds())
            return local.status.fair_sharing
        return FairShareStatus(0, meter.sample(local, now))

    def _held(self, found: Object, target: StatusKey) -> Object:
        if not found.deleting:
            return found.with_finalizer(names.IN_USE)
        holders = isinstance(found, ClusterQueue) and self._cache.trees.queue(found.name).holders
        return found if holders or target in self._users else found.without_finalizer(names.IN_USE)

    def _of_queue(self, found: ClusterQueue) -> QueueStatus:
        queue = self._cache.trees.queue(found.name)
        fault = self._cache.fault(queue)
        local_queues = self._cache.setup.local_queues_of.get(found.name, ())
        return self._counted(found, queue, list(queue.holders.values()), local_queues, fault)

    def _of_local(self, found: LocalQueue) -> QueueStatus:
        queue = self._cache.trees.queue(found.spec.cluster_queue)
        fault = self._cache.fault(queue)
        if found.spec.stop_policy != "None":
            fault = Why("Stopped", f"its stopPolicy is {found.spec.stop_policy}")
        elif fault and queue.object is None:
            fault = fault._replace(message=f"ClusterQueue {queue.name} does not exist")
        elif fault:
            inactive = f"ClusterQueue {queue.name} is not active: {fault.message}"
            fault = Why("ClusterQueueIsInactive", inactive)
        holders = list(self._cache.members_of(found.key).holders.values())
        return self._counted(found, queue, holders, [found.key], fault)

    def _counted(
        self,
        found: ClusterQueue | LocalQueue,
        queue: Queue,
        holders: list[Holder],
        local_queues: Iterable[Key],
        fault: Why | None,
    ) -> QueueStatus:
        admitted = [each for each in holders if each.workload.admitted]
        now, generation = self._context.clock(), found.metadata.generation
        with_borrowed = isinstance(found, ClusterQueue)
        return found.status.but(
            conditions=conditions.updated(
                found.status.conditions, ACTIVE, not fault, fault or READY, now, generation
            ),
            pending_workloads=sum(map(self._pending_in, local_queues)),
            reserving_workloads=len(holders),
            admitted_workloads=len(admitted),
            flavors_reservation=_by_flavor(queue, holders, with_borrowed),
            flavors_usage=_by_flavor(queue, admitted, with_borrowed),
        )

    def _pending_in(self, local_queue: Key) -> int:
        stopped = self._cache.setup.local_queues[local_queue].spec.stop_policy != "None"
        return 0 if stopped else self._cache.members_of(local_queue).pending


def _named_by(queue: ClusterQueue) -> list[StatusKey]:
    flavors = [StatusKey(ResourceFlavor, Key("", name)) for name in queue.flavor_names]
    return flavors + [StatusKey(AdmissionCheck, Key("", rule.name)) for rule in queue.check_rules]


def _by_flavor(queue: Queue, holders: list[Holder], with_borrowed: bool) -> tuple[FlavorUsage, ...]:
    used: Counter[FlavorResource] = Counter()
    for holder in holders:
        used.update(holder.usage)
    flavors: dict[str, list[ResourceUsage]] = {}
    for slot, quota in queue.quotas.items():
        total = Quantity.of(slot.resource, used[slot])
        over = max(0, used[slot] - quota.nominal) if queue.parent else 0
        borrowed = Quantity.of(slot.resource, over)
        entry = ResourceUsage(slot.resource, total, borrowed if with_borrowed else None)
        flavors.setdefault(slot.flavor, []).append(entry)
    return tuple(FlavorUsage(name, tuple(resources)) for name, resources in flavors.items())
