"""One worker's quota as the hub sees it, and what that worker would do with an offer."""

import bisect
import heapq
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from typing import NamedTuple

from dispatcher.api import conditions
from dispatcher.api.conditions import Why
from dispatcher.api.config import Configuration, FairSharing
from dispatcher.api.core import LimitRange, Namespace, RuntimeClass
from dispatcher.api.meta import Key, Metadata, Object
from dispatcher.api.outline import LocalQueueOutline
from dispatcher.api.queues import ACTIVE, ClusterQueue, Cohort, ResourceFlavor
from dispatcher.api.selector import LabelSelector
from dispatcher.api.workload import QUOTA_RESERVED, Workload
from dispatcher.placement.capacity.estimate import (
    FitEstimate,
    FitKey,
    Harm,
    Room,
    fit_key_of,
    harm_to,
    is_displaced,
)
from dispatcher.placement.capacity.usage import QuotaUsage, is_in_line, leaving, without
from dispatcher.placement.cycle.copies import HubIdentity
from dispatcher.placement.reasons import WorkerReason, shortages
from dispatcher.queueing import flavors, preemption
from dispatcher.queueing.cache import local_queue_of, matters
from dispatcher.queueing.demand import Demand
from dispatcher.queueing.flavors import Fit, NoFit
from dispatcher.queueing.preemption import Preemptor
from dispatcher.queueing.queue import Holder, Queue
from dispatcher.queueing.quota import Node, Usage
from dispatcher.queueing.quota_trees import QuotaTrees
from dispatcher.queueing.setup import Setup

# What is read on a worker, besides its Workloads. Only the first two are indispensable.
QUOTA_KINDS: tuple[type[Object], ...] = (
    ClusterQueue,
    LocalQueueOutline,
    Cohort,
    ResourceFlavor,
    Namespace,
    LimitRange,
    RuntimeClass,
)
# An offer is the newest in its queue.
_NEWEST = datetime.max.replace(tzinfo=UTC)
# How many of a worker's own waiting Workloads are reckoned with.
_MAX_BACKLOG = 20

_Waiting = tuple[Workload, Sequence[Demand]]


class PreemptionCandidate(NamedTuple):
    """The hub's Workloads that must leave a worker. Of several, the least is the mildest."""

    # Whether the worker has to preempt some of its own as well.
    incomplete: bool
    harm: Harm
    victims: list[Workload]


class QuotaModel:
    """It decides with the code that an agent admits with. The hub's Workloads go by their UID."""

    def __init__(self, config: Configuration, hub: HubIdentity) -> None:
        self._setup = Setup(config.but(fair_sharing=None))
        self._trees = QuotaTrees()
        self._usage = QuotaUsage(self._trees, hub)
        self._estimates: dict[Hashable, FitEstimate] = {}
        # By ClusterQueue and namespace: whether the namespace makes no difference.
        self._plain: dict[tuple[str, str], bool] = {}
        # Trees with more room than when `take_freed` was last called.
        self._freed: dict[Node, None] = {}

    def apply_setup(self, old: Object | None, new: Object | None) -> bool:
        """Returns whether that can change an outlook."""
        for state, present in ((old, False), (new, True)):
            if state:
                self._setup.apply(state, present)
        if old and new and not matters(old, new) and _fault(old) == _fault(new):
            return False
        changed = new or old
        if isinstance(changed, ClusterQueue):
            self._trees.set_queue(changed.name, changed if new else None)
            # Its configuration cannot be read, but only fair sharing publishes shares.
            fair = FairSharing() if changed.status.fair_sharing else None
            self._setup.config = self._setup.config.but(fair_sharing=fair)
        elif isinstance(changed, Cohort):
            self._trees.set_cohort(changed.name, changed if new else None)
        self._estimates.clear()
        self._plain.clear()
        return True

    def is_concerned_by(self, old: Object | None, new: Object | None) -> bool:
        """Whether a change that `apply_setup` has counted can affect a job of any LocalQueue."""
        changed = new or old
        if not isinstance(changed, Namespace | LimitRange):
            return True
        namespace = changed.namespace or changed.name
        local_queues = (key for key in self._setup.local_queues if key.namespace == namespace)
        selectors = [
            queue.spec.namespace_selector or LabelSelector()
            for queue in filter(None, map(self._queue_behind, local_queues))
        ]
        if isinstance(changed, LimitRange):
            return bool(selectors)
        # A namespace that is not known counts as selected.
        return any(
            len({state is None or each.matches(state.labels) for state in (old, new)}) > 1
            for each in selectors
        )

    def apply_workload(self, old: Workload | None, new: Workload | None) -> None:
        self._freed |= dict.fromkeys(self._usage.apply(old, new))
        left_the_line = old and is_in_line(old) and not is_in_line(new)
        if old and left_the_line and (queue := self._queue_behind(local_queue_of(old))):
            self._freed[queue] = None
        self._estimates.clear()

    def note_cycle(self, uid: str, cycle: int) -> None:
        if copy := self._usage.misjudged(uid, cycle):
            self.apply_workload(copy, copy)

    def hub_uid(self, workload: Workload) -> str:
        return self._usage.hub_uid(workload)

    def reserve(self, workload: Workload, *, nominated: bool = False) -> None:
        """Charge it until `release`, if it fits. An earmark yields to any higher priority."""
        uid, usage = workload.uid, self._usage
        if uid in (usage.nominated if nominated else usage.assumed) or uid in usage.copies:
            return
        estimate, queue = self.estimate(workload), self._queue_behind(local_queue_of(workload))
        self.release(uid)
        if queue and estimate.usage:
            usage.reserve(Holder(workload, queue, estimate.usage, _NEWEST), nominated=nominated)
            self._estimates.clear()

    def release(self, uid: str) -> bool:
        """Returns whether it had a pledge."""
        if reserve := self._usage.unreserve(uid):
            self._freed[reserve.queue] = None
            self._estimates.clear()
        return reserve is not None

    @property
    def assumed_count(self) -> int:
        """How many offers the hub counts on that the worker has not granted yet."""
        return len(self._usage.assumed)

    def is_nominated(self, uid: str) -> bool:
        return uid in self._usage.nominated

    def hub_workloads(self) -> list[str]:
        """The hub's Workloads that have room here, or have been promised it."""
        return [*self._usage.copies, *self._usage.assumed, *self._usage.nominated]

    def take_freed(self) -> list[Key]:
        """The LocalQueues that have gained room since the last call."""
        roots, self._freed = dict.fromkeys(node.root for node in self._freed), {}
        queues = (node for root in roots for node in root.subtree() if isinstance(node, Queue))
        return [key for queue in queues for key in self._setup.local_queues_of.get(queue.name, ())]

    def _queue_behind(self, local_queue: Key) -> Queue | None:
        local = self._setup.local_queues.get(local_queue)
        return self._trees.queue(local.spec.cluster_queue) if local else None

    def open_queues(self, local_queues: Iterable[Key]) -> list[Queue]:
        """Those behind these LocalQueues that take work, each once."""
        self._trees.recount()
        behind = ((key, self._queue_behind(key)) for key in local_queues)
        return list(
            {queue: None for key, queue in behind if queue and not self._closed(key, queue)}
        )

    def resized(self, workload: Workload) -> tuple[Demand, ...]:
        """What its pods would request here. Empty if nothing here can change that."""
        may_differ = self._setup.may_resize_pods(workload.namespace)
        demands = self._setup.demands_of(workload) if may_differ else ()
        return () if isinstance(demands, Why) else demands

    def estimate(self, workload: Workload) -> FitEstimate:
        """What the worker would do with a copy, leaving aside what it has of this Workload."""
        own = self._usage.share_of(workload.uid)
        if own:
            with without([own]):
                return self._look(workload)
        return self.estimate_for(fit_key_of(workload), workload)

    def estimate_for(self, ask: FitKey, workload: Workload) -> FitEstimate:
        """For one that asks this, and has nothing here."""
        alike = self._route(ask.local_queue), *ask[1:]
        if known := self._estimates.get(alike):
            return known
        estimate = self._look(workload)
        if not self._is_strict(ask.local_queue):  # or it depends on who asks
            self._estimates[alike] = estimate
        return estimate

    def _route(self, local_queue: Key) -> Hashable:
        """Equal for LocalQueues through which the same request has the same outlook."""
        local = self._setup.local_queues.get(local_queue)
        if local is None or local.spec.stop_policy != "None":
            return local_queue
        way = local.spec.cluster_queue, local_queue.namespace
        if way not in self._plain:
            closed = self._closed(local_queue, self._trees.queue(way[0]))
            self._plain[way] = not (closed or self._setup.has_limit_ranges(way[1]))
        return way[0] if self._plain[way] else local_queue

    def preemption_candidate(
        self, workload: Workload, expendable: Sequence[Workload]
    ) -> PreemptionCandidate | None:
        """Takes of the `expendable` the first that make room for it, and none needlessly."""
        estimate, queue = self.estimate(workload), self._queue_behind(local_queue_of(workload))
        if queue is None or estimate.room > Room.FULL or self._waits_behind(workload, queue):
            return None
        here = [
            (each, share)
            for each in expendable
            if (share := self._usage.share_of(each.uid)) and not share.leaving
        ]
        if not here and estimate.room is Room.FULL:
            return None
        aside = [
            *self._usage.yielding_to(workload),
            *filter(None, [self._usage.share_of(workload.uid)]),
        ]
        with without([*aside, *leaving(queue)]):
            taken = self._fewest(workload, queue, [share for _, share in here])
        if taken is not None:
            victims = [each for each, share in here if share in taken]
            return PreemptionCandidate(False, harm_to(victims), victims)
        if estimate.room is Room.BY_PREEMPTION:
            preempted = set(estimate.victims)
            ours = [each for each, share in here if share in preempted]
            return PreemptionCandidate(True, estimate.cost[-1], ours)
        return None

    def _fewest(
        self, workload: Workload, queue: Queue, holders: list[Holder]
    ) -> set[Holder] | None:
        """Take the first that suffice, and then spare those that can stay, the last first."""
        demands, backlog = self._setup.demands_of(workload), self._backlog_of(queue)
        assert not isinstance(demands, Why)

        def fits() -> bool:
            with self._served(backlog, queue):
                return isinstance(self._fit(workload, queue, demands, harmless=True), Fit)

        def suffice(count: int) -> bool:
            with without(holders[:count]):
                return fits()

        if not suffice(len(holders)):
            return None
        first = holders[: bisect.bisect(range(len(holders)), False, key=suffice)]
        taken = set(first)
        with without(first), ExitStack() as spared:
            for holder in reversed(first):
                with ExitStack() as trial:
                    trial.enter_context(holder.queue.charged(holder.usage))
                    if fits():
                        taken.remove(holder)
                        spared.push(trial.pop_all())
        return taken

    def _look(self, workload: Workload) -> FitEstimate:
        self._trees.recount()
        key = local_queue_of(workload)
        queue = self._queue_behind(key)
        if queue is None:
            return _shut_out(f"no LocalQueue {key.name} in namespace {key.namespace}")
        if closed := self._closed(key, queue):
            return _shut_out(closed.message)
        demands = self._setup.demands_of(workload)
        if isinstance(demands, Why):
            return _never(demands.message)
        with without(self._usage.yielding_to(workload)):
            estimate, wish = self._in_quota(workload, queue, demands)
        if estimate.room < Room.FULL and self._waits_behind(workload, queue):
            estimate = FitEstimate(Room.FULL, WorkerReason("BehindOthers", queue.name))
        asker, fair = Preemptor(queue, workload.priority, _NEWEST), self._setup.config.fair_sharing
        return estimate._replace(
            flavors=frozenset(slot.flavor for slot in wish),
            may_preempt=queue.spec.preemption.ever,
            threatens=estimate.room is Room.BY_PREEMPTION
            or (estimate.room is not Room.FREE and bool(preemption.expendable(asker, wish, fair))),
            checked=bool(queue.spec.admission_checks_strategy.admission_checks),
        )

    def _in_quota(
        self, workload: Workload, queue: Queue, demands: Sequence[Demand]
    ) -> tuple[FitEstimate, Usage]:
        """Also what it would take, with room or without."""
        backlog = self._backlog_of(queue)
        with self._served(backlog, queue):
            fit = self._fit(workload, queue, demands)
            wish = fit.usage if isinstance(fit, Fit) else fit.wish
            short = WorkerReason("NoRoom", shortages=shortages(queue, wish))
        if isinstance(fit, Fit):
            return self._admitting(workload, fit, short), wish
        if fit.why.reason != flavors.WAITING_FOR_QUOTA:
            return _never(fit.why.message), wish
        if departing := leaving(queue):
            with without(departing), self._served(backlog, queue):
                if isinstance(later := self._fit(workload, queue, demands, harmless=True), Fit):
                    return FitEstimate(Room.FREEING, short, later.usage), later.usage
        return FitEstimate(Room.FULL, short), wish

    def _admitting(self, workload: Workload, fit: Fit, short: WorkerReason) -> FitEstimate:
        pods = sum(each.count or 0 for each in fit.admission.pod_set_assignments)
        partial = pods < sum(each.count for each in workload.spec.pod_sets)
        if fit.eviction is None:
            return FitEstimate(Room.FREE, WorkerReason("HasRoom"), fit.usage, partial=partial)
        victims = tuple(each.holder for each in fit.eviction.victims)
        if is_displaced(workload) and any(map(self._usage.is_the_hubs, victims)):
            return FitEstimate(Room.FULL, short)
        return FitEstimate(Room.BY_PREEMPTION, short, fit.usage, victims, partial=partial)

    def _backlog_of(self, queue: Queue) -> list[_Waiting]:
        """The first of the worker's own Workloads that wait in a queue."""
        backlog = (
            other
            for other in self._waiting_in(queue)
            if not self.hub_uid(other)
            and (waiting := other.condition(QUOTA_RESERVED))
            and waiting.reason != "Pending"
        )
        first = heapq.nsmallest(_MAX_BACKLOG, backlog, lambda w: (-w.priority, w.created))
        demanding = ((other, self._setup.demands_of(other)) for other in first)
        return [(other, demands) for other, demands in demanding if not isinstance(demands, Why)]

    @contextmanager
    def _served(self, backlog: list[_Waiting], queue: Queue) -> Iterator[None]:
        """What waits on the worker gets free room first, since an offer comes only after that."""
        with ExitStack() as afterwards:
            for other, demands in backlog:
                if isinstance(fit := self._fit(other, queue, demands, harmless=True), Fit):
                    afterwards.enter_context(queue.charged(fit.usage))
            yield

    def _fit(
        self, workload: Workload, queue: Queue, demands: Sequence[Demand], harmless: bool = False
    ) -> Fit | NoFit:
        # The queue is active, so a flavor that is not known is one that the hub may not read.
        for name in queue.object.flavor_names if queue.object else ():
            if name not in self._setup.flavors:
                self._setup.flavors[name] = ResourceFlavor(metadata=Metadata(name))
        asker = Preemptor(queue, workload.priority, _NEWEST, harmless=harmless)
        return flavors.fit(asker, demands, self._setup)

    def _closed(self, local_queue: Key, queue: Queue) -> Why | None:
        """By the worker's own word where it gives one, since Kueue supports more than hubq."""
        if queue.object is None:
            return Why("Misconfigured", f"ClusterQueue {queue.name} does not exist")
        if self._setup.local_queues[local_queue].spec.stop_policy != "None":
            return Why("Suspended", f"LocalQueue {local_queue.name} is stopped")
        if fault := _fault(queue.object):
            return Why("Suspended", f"ClusterQueue {queue.name} is not active: {fault}")
        known = self._setup.knows_namespace(local_queue.namespace)
        return self._setup.exclusion(queue.object, local_queue.namespace) if known else None

    def _is_strict(self, local_queue: Key) -> bool:
        queue = self._queue_behind(local_queue)
        return queue is not None and queue.spec.queueing_strategy == "StrictFIFO"

    def _waits_behind(self, workload: Workload, queue: Queue) -> bool:
        return queue.spec.queueing_strategy == "StrictFIFO" and any(
            other.priority >= workload.priority and self.hub_uid(other) != workload.uid
            for other in self._waiting_in(queue)
        )

    def _waiting_in(self, queue: Queue) -> Iterator[Workload]:
        for key, waiting in self._usage.in_line.items():
            if self._queue_behind(key) is queue:
                yield from waiting.values()


def _shut_out(why: str) -> FitEstimate:
    """The queue may open at any moment, and its worker would know that before the hub."""
    return _never(why)._replace(may_preempt=True, threatens=True)


def _never(why: str) -> FitEstimate:
    return FitEstimate(Room.NEVER, WorkerReason("NeverFits", why))


def _fault(found: Object) -> str:
    if not isinstance(found, ClusterQueue):
        return ""
    active = conditions.find(found.status.conditions, ACTIVE)
    if active is None:
        return "no agent has seen it"
    return "" if active.holds else active.message
