"""One worker's quota as the hub sees it: its queues, its Workloads, and the offers on their way."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

from dispatcher.api import conditions
from dispatcher.api.conditions import Why
from dispatcher.api.config import Configuration, FairSharing
from dispatcher.api.core import LimitRange, Namespace, RuntimeClass
from dispatcher.api.meta import Key, Metadata, Object
from dispatcher.api.queues import ACTIVE, ClusterQueue, Cohort, LocalQueue, ResourceFlavor
from dispatcher.api.workload import QUOTA_RESERVED, Workload
from dispatcher.placement.figures import shortage
from dispatcher.placement.identity import mark_on
from dispatcher.placement.outlook import Ask, Harm, Outlook, Room, ask_of, harm_to
from dispatcher.queueing import flavors
from dispatcher.queueing.books import holds_the_same, local_queue_of, matters
from dispatcher.queueing.demand import Demand
from dispatcher.queueing.flavors import Fit, Misfit
from dispatcher.queueing.forest import Forest
from dispatcher.queueing.preemption import Preemptor
from dispatcher.queueing.queue import Holder, Queue, usage_of
from dispatcher.queueing.quota import Node
from dispatcher.queueing.setup import Setup

# What is read on a worker, besides its Workloads. Only the first two are indispensable.
SURVEYED: tuple[type[Object], ...] = (
    ClusterQueue,
    LocalQueue,
    Cohort,
    ResourceFlavor,
    Namespace,
    LimitRange,
    RuntimeClass,
)
# An offer is the newest in its queue.
_NEWEST = datetime.max.replace(tzinfo=UTC)
# The last is older Kueue's word.
_IN_LINE = (*flavors.BLOCKING_REASONS, flavors.WAITING_FOR_VICTIMS, "Pending")


@dataclass(eq=False, frozen=True, slots=True)
class _Departing(Holder):
    """Its hub has evicted it, which the worker may not know yet."""

    @property
    def leaving(self) -> bool:
        return True


class Clearing(NamedTuple):
    """The hub's Workloads that must leave a worker. Of several, the least is the mildest."""

    # Whether the worker has to preempt some of its own as well.
    incomplete: bool
    harm: Harm
    victims: list[Workload]


class Survey:
    """It decides with the code that an agent admits with. The hub's Workloads go by their UID."""

    def __init__(self, config: Configuration) -> None:
        self._origin = config.multi_kueue.origin
        self._setup = Setup(config.but(fair_sharing=None))
        self._forest = Forest()
        # By the worker's UIDs.
        self._holders: dict[str, Holder] = {}
        self._in_line: defaultdict[Key, dict[str, Workload]] = defaultdict(dict)
        self._departing: set[str] = set()
        # By the hub's UIDs: copies that hold quota, and room set aside.
        self._residents: dict[str, Holder] = {}
        self._pledges: dict[str, Holder] = {}
        self._earmarks: dict[str, Holder] = {}
        self._outlooks: dict[Ask, Outlook] = {}
        # Trees with more room than when `take_roomier` was last called.
        self._roomier: dict[Node, None] = {}

    def apply_setup(self, old: Object | None, new: Object | None) -> bool:
        """Returns whether that can change an outlook."""
        for state, present in ((old, False), (new, True)):
            if state:
                self._setup.apply(state, present)
        if old and new and not matters(old, new) and _fault(old) == _fault(new):
            return False
        changed = new or old
        if isinstance(changed, ClusterQueue):
            self._forest.set_queue(changed.name, changed if new else None)
            # Its configuration cannot be read, but only fair sharing publishes shares.
            fair = FairSharing() if changed.status.fair_sharing else None
            self._setup.config = self._setup.config.but(fair_sharing=fair)
        elif isinstance(changed, Cohort):
            self._forest.set_cohort(changed.name, changed if new else None)
        self._outlooks.clear()
        return True

    def apply_workload(self, old: Workload | None, new: Workload | None) -> None:
        was = self._strike(old) if old else None
        now = self._enter(new) if new and not new.finished else None
        if old and not now:
            self._departing.discard(old.uid)
        if was and not holds_the_same(was, now):
            self._roomier[was.queue] = None
        if old and _is_in_line(old) and not (new and _is_in_line(new)):
            queue = self._queue_behind(local_queue_of(old))
            if queue and queue.spec.queueing_strategy == "StrictFIFO":
                self._roomier[queue] = None
        self._outlooks.clear()

    def note_cycle(self, uid: str, cycle: int) -> None:
        """A copy from an earlier cycle is on its way out."""
        if resident := self._residents.get(uid):
            copy, mark = resident.workload, mark_on(resident.workload)
            if mark and (mark.cycle < cycle) != (copy.uid in self._departing):
                self._departing ^= {copy.uid}
                self.apply_workload(copy, copy)

    def pledge(self, workload: Workload, *, earmark: bool = False) -> None:
        """Charge it until `release`, if it fits. An earmark yields to any higher priority."""
        uid, table = workload.uid, self._earmarks if earmark else self._pledges
        if uid in table or uid in self._residents:
            return
        outlook, queue = self.outlook(workload), self._queue_behind(local_queue_of(workload))
        self.release(uid)
        if queue and outlook.usage:
            table[uid] = Holder(workload, queue, outlook.usage, _NEWEST)
            queue.charge(outlook.usage)
            if not earmark:
                queue.holders[uid] = table[uid]
            self._outlooks.clear()

    def release(self, uid: str) -> bool:
        """Returns whether it had a pledge."""
        if pledge := self._unpledge(uid):
            self._roomier[pledge.queue] = None
        return pledge is not None

    def has_earmarked(self, uid: str) -> bool:
        return uid in self._earmarks

    def take_roomier(self) -> Iterator[Key]:
        """The LocalQueues that have gained room since the last call."""
        roots, self._roomier = dict.fromkeys(node.root for node in self._roomier), {}
        for node in (node for root in roots for node in root.subtree()):
            yield from self._setup.feeders.get(node.name, ()) if isinstance(node, Queue) else ()

    def _queue_behind(self, local_queue: Key) -> Queue | None:
        local = self._setup.local_queues.get(local_queue)
        return self._forest.queue(local.spec.cluster_queue) if local else None

    def open_queues(self, local_queues: Iterable[Key]) -> list[Queue]:
        """Those behind these LocalQueues that take work, each once."""
        self._forest.settle()
        behind = ((key, self._queue_behind(key)) for key in local_queues)
        return list(
            {queue: None for key, queue in behind if queue and not self._closed(key, queue)}
        )

    def outlook(self, workload: Workload) -> Outlook:
        """What the worker would do with a copy, leaving aside what it has of this Workload."""
        own = self._share_of(workload.uid)
        if own:
            with self._without([own]):
                return self._look(workload)
        ask = ask_of(workload)
        if ask not in self._outlooks or self._is_strict(ask.local_queue):
            self._outlooks[ask] = self._look(workload)
        return self._outlooks[ask]

    def clearing(self, workload: Workload, expendable: Sequence[Workload]) -> Clearing | None:
        """Takes of the `expendable` the first that make room for it, and none needlessly."""
        outlook, queue = self.outlook(workload), self._queue_behind(local_queue_of(workload))
        if queue is None or outlook.room > Room.FULL or self._waits_behind(workload, queue):
            return None
        here = [
            (each, share)
            for each in expendable
            if (share := self._share_of(each.uid)) and not share.leaving
        ]
        aside = [*self._yielding(workload), *filter(None, [self._share_of(workload.uid)])]
        with self._without([*aside, *_leaving(queue)]):
            taken = self._fewest(workload, queue, [share for _, share in here])
        if taken is not None:
            victims = [each for each, share in here if share in taken]
            return Clearing(False, harm_to(victims), victims)
        if outlook.room is Room.BY_PREEMPTION:
            ours = [each for each, share in here if share in outlook.victims]
            return Clearing(True, outlook.cost[1], ours)
        return None

    def _fewest(
        self, workload: Workload, queue: Queue, holders: list[Holder]
    ) -> list[Holder] | None:
        demands = self._setup.demands_of(workload)
        assert not isinstance(demands, Why)

        def suffices(gone: list[Holder]) -> bool:
            with self._without(gone):
                return isinstance(self._fit(workload, queue, demands, harmless=True), Fit)

        if not suffices(holders):
            return None
        for spared in reversed(holders):
            if suffices(fewer := [each for each in holders if each is not spared]):
                holders = fewer
        return holders

    def _look(self, workload: Workload) -> Outlook:
        self._forest.settle()
        key = local_queue_of(workload)
        queue = self._queue_behind(key)
        if queue is None:
            return Outlook(Room.NEVER, f"no LocalQueue {key.name} in namespace {key.namespace}")
        demands = self._closed(key, queue) or self._setup.demands_of(workload)
        if isinstance(demands, Why):
            return Outlook(Room.NEVER, demands.message)
        with self._without(self._yielding(workload)):
            outlook = self._in_quota(workload, queue, demands)
        if outlook.room < Room.FULL and self._waits_behind(workload, queue):
            behind = f"others wait first in the StrictFIFO ClusterQueue {queue.name}"
            outlook = Outlook(Room.FULL, behind)
        return outlook._replace(may_preempt=queue.spec.preemption.ever)

    def _in_quota(self, workload: Workload, queue: Queue, demands: Sequence[Demand]) -> Outlook:
        fit = self._fit(workload, queue, demands)
        if isinstance(fit, Fit):
            if fit.eviction is None:
                return Outlook(Room.FREE, "it has room", fit.usage)
            victims = tuple(each.holder for each in fit.eviction.victims)
            return Outlook(Room.BY_PREEMPTION, shortage(queue, fit.usage), fit.usage, victims)
        if fit.why.reason != flavors.WAITING_FOR_QUOTA:
            return Outlook(Room.NEVER, fit.why.message)
        report = shortage(queue, fit.wish)
        if leaving := _leaving(queue):
            with self._without(leaving):
                if isinstance(later := self._fit(workload, queue, demands, harmless=True), Fit):
                    return Outlook(Room.FREEING, report, later.usage)
        return Outlook(Room.FULL, report)

    def _fit(
        self, workload: Workload, queue: Queue, demands: Sequence[Demand], harmless: bool = False
    ) -> Fit | Misfit:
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
            for key in self._setup.feeders[queue.name]
            for other in self._in_line.get(key, {}).values()
        )

    def _share_of(self, uid: str) -> Holder | None:
        return self._residents.get(uid) or self._pledges.get(uid) or self._earmarks.get(uid)

    def _yielding(self, workload: Workload) -> list[Holder]:
        return [
            each
            for uid, each in self._earmarks.items()
            if each.workload.priority < workload.priority and uid != workload.uid
        ]

    @contextmanager
    def _without(self, holders: Iterable[Holder]) -> Iterator[None]:
        with ExitStack() as afterwards:
            for holder in holders:
                queue, uid = holder.queue, holder.workload.uid
                afterwards.enter_context(queue.charged(holder.usage, -1))
                if queue.holders.pop(uid, None):
                    afterwards.callback(queue.holders.__setitem__, uid, holder)
            yield

    def _enter(self, workload: Workload) -> Holder | None:
        admission, uid = workload.status.admission, self.hub_uid(workload)
        if admission is None:
            if _is_in_line(workload):
                self._in_line[local_queue_of(workload)][workload.uid] = workload
            return None
        queue = self._forest.queue(admission.cluster_queue)
        kind = _Departing if workload.uid in self._departing or not workload.spec.active else Holder
        holder = kind(workload, queue, usage_of(workload), workload.created)
        self._holders[workload.uid] = queue.holders[workload.uid] = holder
        queue.charge(holder.usage)
        if uid:
            self._residents[uid] = holder
            pledge = self._unpledge(uid)
            if pledge and (pledge.queue, pledge.usage) != (queue, holder.usage):
                self._roomier[pledge.queue] = None
        return holder

    def _strike(self, workload: Workload) -> Holder | None:
        self._in_line.get(local_queue_of(workload), {}).pop(workload.uid, None)
        holder = self._holders.pop(workload.uid, None)
        if holder:
            del holder.queue.holders[workload.uid]
            holder.queue.charge(holder.usage, -1)
            if self._residents.get(uid := self.hub_uid(workload)) is holder:
                del self._residents[uid]
        return holder

    def _unpledge(self, uid: str) -> Holder | None:
        pledge = self._pledges.pop(uid, None) or self._earmarks.pop(uid, None)
        if pledge:
            pledge.queue.holders.pop(uid, None)
            pledge.queue.charge(pledge.usage, -1)
            self._outlooks.clear()
        return pledge

    def hub_uid(self, workload: Workload) -> str:
        """Empty for all but this hub's copies."""
        mark = mark_on(workload)
        return mark.workload_uid if mark and mark.origin == self._origin else ""


def _leaving(queue: Queue) -> list[Holder]:
    queues = (node for node in queue.root.subtree() if isinstance(node, Queue))
    return [holder for each in queues for holder in each.holders.values() if holder.leaving]


def _is_in_line(workload: Workload) -> bool:
    waiting = workload.condition(QUOTA_RESERVED)
    return waiting is not None and waiting.reason in _IN_LINE and not workload.finished


def _fault(found: Object) -> str:
    if not isinstance(found, ClusterQueue):
        return ""
    active = conditions.find(found.status.conditions, ACTIVE)
    if active is None:
        return "no agent has seen it"
    return "" if active.holds else active.message
