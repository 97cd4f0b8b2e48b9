"""Predicts what one worker would do with an offer, by the code that an agent admits with."""

import bisect
import heapq
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime

from dispatcher.api import conditions
from dispatcher.api.conditions import Why
from dispatcher.api.meta import Instant, Key, Object
from dispatcher.api.queues import ACTIVE, ClusterQueue, LocalQueue, LocalQueueSpec, ResourceFlavor
from dispatcher.api.workload import QUOTA_RESERVED, Workload
from dispatcher.placement.capacity.estimate import (
    FitEstimate,
    FitKey,
    FitKeys,
    PreemptionCandidate,
    Room,
    harm_to,
    is_displaced,
)
from dispatcher.placement.capacity.usage import QuotaUsage, leaving
from dispatcher.placement.reasons import WorkerReason, shortages
from dispatcher.queueing import flavors, preemption
from dispatcher.queueing.demand import Demand
from dispatcher.queueing.flavors import Fit, NoFit
from dispatcher.queueing.nodes import admission, holds
from dispatcher.queueing.nodes.holds import Hold, Plan, Planner
from dispatcher.queueing.nodes.summary import split
from dispatcher.queueing.preemption import Preemptor
from dispatcher.queueing.queue import Holder, Queue
from dispatcher.queueing.quota import Usage
from dispatcher.queueing.setup import Setup

# An offer is always the newest Workload in its queue.
NEWEST = datetime.max.replace(tzinfo=UTC)
# How many of a worker's own waiting Workloads are allowed for.
_MAX_BACKLOG = 20
# Only a change on the worker empties the memo, and an idle worker may be asked about many jobs.
_MAX_REMEMBERED = 2048

_Backlog = list[tuple[Workload, Sequence[Demand]]]


class FitEstimator:
    """The read-only side of a `QuotaModel`. Every query leaves the model as it found it."""

    def __init__(self, setup: Setup, usage: QuotaUsage, keys: FitKeys, pool: str) -> None:
        """`pool` names a managed worker's ClusterQueue, to which the hub adds LocalQueues."""
        self.flavors: Mapping[str, ResourceFlavor] = setup.flavors
        self._to_pool = LocalQueue(spec=LocalQueueSpec(pool)) if pool else None
        self._setup = setup
        self._usage = usage
        self._keys = keys

    @property
    def assumed_count(self) -> int:
        """How many offers the hub counts on that the worker has not granted yet."""
        return len(self._usage.assumed)

    def is_nominated(self, uid: str) -> bool:
        return uid in self._usage.nominated

    @property
    def pool(self) -> Queue | None:
        return self._usage.trees.queue(self._to_pool.spec.cluster_queue) if self._to_pool else None

    def pool_behind(self, local_queue: Key) -> Queue | None:
        """Return the pool, unless the worker has a LocalQueue of its own that leads elsewhere."""
        return pool if (pool := self.pool) and self.queue_behind(local_queue) is pool else None

    def runs_outside_pool(self, uid: str) -> bool:
        copy = self._usage.copies.get(uid)
        return copy is not None and self.pool not in (None, copy.queue)

    def _local(self, local_queue: Key) -> LocalQueue | None:
        return self._setup.local_queues.get(local_queue, self._to_pool)

    def queue_behind(self, local_queue: Key) -> Queue | None:
        local = self._local(local_queue)
        return self._usage.trees.queue(local.spec.cluster_queue) if local else None

    def open_queues(self, local_queues: Iterable[Key]) -> set[Queue]:
        """Return the ClusterQueues behind these LocalQueues that take work."""
        behind = ((key, self.queue_behind(key)) for key in local_queues)
        return {queue for key, queue in behind if queue and not self._why_closed(key, queue)}

    def may_resize(self, namespace: str) -> bool:
        return self._setup.may_resize_pods(namespace)

    def resized(self, workload: Workload) -> tuple[Demand, ...]:
        """Return what the pods would request here, or nothing if nothing here can change that."""
        demands = self._setup.demands_of(workload) if self.may_resize(workload.namespace) else ()
        return () if isinstance(demands, Why) else demands

    def closed_nodes(self, workload: Workload) -> frozenset[str]:
        """Return the nodes that the hub keeps from a Workload, unless it was on its way by then."""
        if self._usage.hold is None:
            return frozenset()
        (hold, now), reserved = self._usage.hold, workload.holding(QUOTA_RESERVED)
        was_first = reserved and reserved.last_transition_time < hold.chosen_at.replace(
            microsecond=0
        )
        return frozenset() if was_first else hold.closed_to(workload, now)

    def plan_hold(self, workload: Workload, earlier: Hold | None, now: Instant) -> Plan | None:
        queue = self.queue_behind(workload.local_queue)
        if queue is None or self._setup.nodes is None:
            return None
        return Planner(workload, queue, self._setup, self._usage.holders, now).plan(earlier)

    def estimate(self, workload: Workload) -> FitEstimate:
        """Predict the worker's answer to a copy, leaving out room that the Workload has already."""
        key, own = self._keys.of(workload), self._usage.share_of(workload.uid)
        if own is None:
            return self.estimate_alike(key, workload)
        if known := self._usage.estimates.get((key, workload.uid)):
            return known
        with self._usage.without([own]):
            return self._remember((key, workload.uid), self._compute(workload))

    def estimate_alike(self, key: FitKey, sample: Workload) -> FitEstimate:
        """Predict the answer for any Workload with this key that has no room here yet."""
        alike = self.route(key.local_queue), key.request
        if known := self._usage.estimates.get(alike):
            return known
        estimate, queue = self._compute(sample), self.queue_behind(key.local_queue)
        # In a StrictFIFO queue the answer depends on who asks.
        return estimate if queue and queue.is_strict else self._remember(alike, estimate)

    def _remember(self, question: Hashable, estimate: FitEstimate) -> FitEstimate:
        if len(self._usage.estimates) >= _MAX_REMEMBERED:
            self._usage.estimates.clear()
        self._usage.estimates[question] = estimate
        return estimate

    def route(self, local_queue: Key) -> Hashable:
        """Return a key that is equal for LocalQueues in which equal requests fare alike."""
        local, plain = self._local(local_queue), self._usage.plain_routes
        if local is None or local.spec.stop_policy != "None":
            return local_queue
        name, namespace = route = local.spec.cluster_queue, local_queue.namespace
        if route not in plain:
            closed = self._why_closed(local_queue, self._usage.trees.queue(name))
            plain[route] = not (closed or self._setup.has_limit_ranges(namespace))
        return name if plain[route] else local_queue

    def route_label(self, local_queue: Key) -> Hashable:
        """Like `route`, but equal on workers that have the same layout under other names."""
        positions = self._usage.queue_positions
        if not positions:
            names = sorted(name for name, each in self._usage.trees.queues.items() if each.object)
            positions |= {name: position for position, name in enumerate(names)}
        return positions.get(route := self.route(local_queue), route)

    def _compute(self, workload: Workload) -> FitEstimate:
        key = workload.local_queue
        queue = self.queue_behind(key)
        missing = f"no LocalQueue {key.name} in namespace {key.namespace}"
        closed = self._why_closed(key, queue) if queue else missing
        if closed or queue is None:
            # The queue may open at any moment, and its worker would know that before the hub.
            return _never(closed)._replace(may_preempt=True, has_victims=True)
        demands = self._setup.demands_of(workload)
        if isinstance(demands, Why):
            return _never(demands.message)
        with self._usage.without(self._usage.yielding_to(workload)):
            estimate, wanted = self._by_quota(workload, queue, demands)
        if estimate.room < Room.FULL and self._waits_behind(workload, queue):
            estimate = FitEstimate(Room.FULL, WorkerReason("BehindOthers", queue.name))
        preemptor = Preemptor(queue, workload.priority, NEWEST)
        fair = self._setup.config.fair_sharing
        return estimate._replace(
            flavors=frozenset(slot.flavor for slot in wanted),
            may_preempt=queue.spec.preemption.ever,
            has_victims=estimate.room is Room.BY_PREEMPTION
            or bool(
                estimate.room is not Room.FREE and preemption.expendable(preemptor, wanted, fair)
            ),
            has_checks=bool(queue.spec.admission_checks_strategy.admission_checks),
        )

    def _by_quota(
        self, workload: Workload, queue: Queue, demands: Sequence[Demand]
    ) -> tuple[FitEstimate, Usage]:
        """Return the estimate by quota alone, and the usage that it asks for, with room or not."""
        backlog = self._backlog_of(queue)
        with self._after_backlog(backlog, queue):
            fit = self._fit(workload, queue, demands)
            wanted = fit.usage if isinstance(fit, Fit) else fit.wanted
            short = WorkerReason("NoRoom", shortages=shortages(queue, wanted), misfit=fit.misfit)
        if isinstance(fit, Fit):
            lacks = queue.object and admission.lacks_nodes(fit, demands, queue.object, self._setup)
            estimate = self._admitting(workload, fit, short)
            return estimate._replace(admission=fit.admission, needs_new_nodes=bool(lacks)), wanted
        if fit.why.reason != flavors.WAITING_FOR_QUOTA:
            return _never(fit.why.message), wanted
        if departing := leaving(queue):
            with self._usage.without(departing), self._after_backlog(backlog, queue):
                if isinstance(later := self._fit(workload, queue, demands, harmless=True), Fit):
                    soon = FitEstimate(Room.FREEING, short, later.usage, admission=later.admission)
                    return soon, later.usage
        return FitEstimate(Room.FULL, short), wanted

    def _admitting(self, workload: Workload, fit: Fit, short: WorkerReason) -> FitEstimate:
        pods = sum(each.count or 0 for each in fit.admission.pod_set_assignments)
        partial = pods < sum(each.count for each in workload.spec.pod_sets)
        if fit.eviction is None:
            return FitEstimate(Room.FREE, WorkerReason("HasRoom"), fit.usage, partial=partial)
        victims = tuple(each.holder for each in fit.eviction.victims)
        if is_displaced(workload) and any(map(self._usage.is_the_hubs, victims)):
            return FitEstimate(Room.FULL, short)
        return FitEstimate(Room.BY_PREEMPTION, short, fit.usage, victims, partial=partial)

    def preemption_candidate(
        self, workload: Workload, allowed: Sequence[Workload]
    ) -> PreemptionCandidate | None:
        """Choose the first of the `allowed` victims that make room here, and none needlessly."""
        estimate, queue = self.estimate(workload), self.queue_behind(workload.local_queue)
        if queue is None or estimate.room > Room.FULL or self._waits_behind(workload, queue):
            return None
        shares = ((self._usage.share_of(each.uid), each) for each in allowed)
        here = {share: each for share, each in shares if share and not share.leaving}
        if not here and estimate.room is Room.FULL:
            return None
        own = filter(None, [self._usage.share_of(workload.uid)])
        with self._usage.without([*self._usage.yielding_to(workload), *own, *leaving(queue)]):
            taken = self._fewest(workload, queue, list(here))
        if taken is not None:
            victims = [each for share, each in here.items() if share in taken]
            return PreemptionCandidate(False, harm_to(victims), victims)
        if estimate.room is Room.BY_PREEMPTION:
            preempted = set(estimate.victims)
            ours = [each for share, each in here.items() if share in preempted]
            return PreemptionCandidate(True, estimate.cost[-1], ours)
        return None

    def _fewest(
        self, workload: Workload, queue: Queue, holders: list[Holder]
    ) -> set[Holder] | None:
        """Take the first holders that suffice, and then spare those that can stay, last first."""
        demands, backlog = self._setup.demands_of(workload), self._backlog_of(queue)
        assert not isinstance(demands, Why)

        def fits() -> bool:
            with self._after_backlog(backlog, queue):
                return isinstance(self._fit(workload, queue, demands, harmless=True), Fit)

        def suffice(count: int) -> bool:
            with self._usage.without(holders[:count]):
                return fits()

        if not suffice(len(holders)):
            return None
        first = holders[: bisect.bisect(range(len(holders)), False, key=suffice)]
        taken = set(first)
        with self._usage.without(first), ExitStack() as spared:
            for holder in reversed(first):
                with ExitStack() as trial:
                    trial.enter_context(self._usage.back(holder))
                    if fits():
                        taken.remove(holder)
                        spared.push(trial.pop_all())
        return taken

    def _backlog_of(self, queue: Queue) -> _Backlog:
        """Return the first of the worker's own Workloads that wait in a queue."""
        backlog = (
            other
            for other in self._waiting_in(queue)
            if not self._usage.hub_uid(other)
            if (waiting := other.condition(QUOTA_RESERVED)) and waiting.reason != "Pending"
        )
        first = heapq.nsmallest(_MAX_BACKLOG, backlog, lambda w: (-w.priority, w.created))
        demanding = ((other, self._setup.demands_of(other)) for other in first)
        return [(other, demands) for other, demands in demanding if not isinstance(demands, Why)]

    @contextmanager
    def _after_backlog(self, backlog: _Backlog, queue: Queue) -> Iterator[None]:
        """Charge the waiting Workloads that fit, since they get free room before an offer does."""
        with ExitStack() as afterwards:
            for other, demands in backlog:
                if isinstance(fit := self._fit(other, queue, demands, harmless=True), Fit):
                    afterwards.enter_context(queue.charged(fit.usage))
            yield

    def _fit(
        self, workload: Workload, queue: Queue, demands: Sequence[Demand], harmless: bool = False
    ) -> Fit | NoFit:
        preemptor = Preemptor(queue, workload.priority, NEWEST, harmless=harmless)
        if (held := self._usage.agents_hold) and workload.priority <= held.priority:
            demands = holds.kept_off(demands, frozenset(split(held.nodes)))
        return admission.fit(preemptor, demands, self._setup)

    def _why_closed(self, local_queue: Key, queue: Queue) -> str:
        if queue.object is None:
            return f"ClusterQueue {queue.name} does not exist"
        if (local := self._local(local_queue)) and local.spec.stop_policy != "None":
            return f"LocalQueue {local_queue.name} is stopped"
        if inactive := why_inactive(queue.object):
            return f"ClusterQueue {queue.name} is not active: {inactive}"
        known = self._setup.knows_namespace(local_queue.namespace)
        excluded = known and self._setup.exclusion(queue.object, local_queue.namespace)
        return excluded.message if excluded else ""

    def _waits_behind(self, workload: Workload, queue: Queue) -> bool:
        return queue.is_strict and any(
            other.priority >= workload.priority and self._usage.hub_uid(other) != workload.uid
            for other in self._waiting_in(queue)
        )

    def _waiting_in(self, queue: Queue) -> Iterator[Workload]:
        for key, waiting in self._usage.waiting.items():
            if self.queue_behind(key) is queue:
                yield from waiting.values()


def _never(why: str) -> FitEstimate:
    return FitEstimate(Room.NEVER, WorkerReason("NeverFits", why))


def why_inactive(found: Object) -> str:
    """Read a ClusterQueue's own condition, since a worker's Kueue supports more than hubq does."""
    if not isinstance(found, ClusterQueue):
        return ""
    active = conditions.find(found.status.conditions, ACTIVE)
    return "no agent has seen it" if active is None else "" if active.holds else active.message
