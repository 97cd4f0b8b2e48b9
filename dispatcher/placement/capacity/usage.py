"""Who has room on one worker, who waits for it there, and to whom the hub has promised it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from dispatcher.api.meta import Key
from dispatcher.api.workload import QUOTA_RESERVED, Workload
from dispatcher.placement.capacity.estimate import is_displaced
from dispatcher.placement.cycle.copies import HubIdentity, is_ours, mark_on
from dispatcher.placement.cycle.state import INHERITED
from dispatcher.queueing import flavors
from dispatcher.queueing.cache import holds_the_same, local_queue_of
from dispatcher.queueing.queue import Holder, Queue, usage_of
from dispatcher.queueing.quota_trees import Forest

# The last is older Kueue's word, for any cause.
_IN_LINE = (*flavors.BLOCKING_REASONS, flavors.WAITING_FOR_VICTIMS, "Pending")


@dataclass(eq=False, frozen=True, slots=True)
class _Departing(Holder):
    """Its hub has evicted it, which the worker may not know yet."""

    @property
    def leaving(self) -> bool:
        return True


class Tenancy:
    """The hub's Workloads go by their UID on the hub."""

    def __init__(self, forest: Forest, hub: HubIdentity) -> None:
        self._forest = forest
        self._hub = hub
        # By the worker's UIDs.
        self.in_line: defaultdict[Key, dict[str, Workload]] = defaultdict(dict)
        self._holders: dict[str, Holder] = {}
        self._departing: set[str] = set()
        # By the hub's UIDs: copies that hold quota, and room set aside.
        self.residents: dict[str, Holder] = {}
        self.pledges: dict[str, Holder] = {}
        self.earmarks: dict[str, Holder] = {}

    def apply(self, old: Workload | None, new: Workload | None) -> list[Queue]:
        """Returns the queues that have gained room."""
        was = self._strike(old) if old else None
        now = self._enter(new) if new and not new.finished else None
        if old and not now:
            self._departing.discard(old.uid)
        pledge = self.unpledge(self.hub_uid(now.workload)) if now else None
        gained = [was.queue] if was and not holds_the_same(was, now) else []
        if pledge and now and (pledge.queue, pledge.usage) != (now.queue, now.usage):
            gained.append(pledge.queue)
        return gained

    def misjudged(self, uid: str, cycle: int) -> Workload | None:
        """A copy from an earlier cycle is on its way out. Returns one that must be applied anew."""
        resident = self.residents.get(uid)
        mark = mark_on(resident.workload) if resident else None
        outdated = mark is not None and INHERITED < mark.cycle < cycle
        if resident and outdated != (resident.workload.uid in self._departing):
            self._departing ^= {resident.workload.uid}
            return resident.workload
        return None

    def pledge(self, share: Holder, *, earmark: bool) -> None:
        """Nobody can preempt an earmark, since nothing is on its way there yet."""
        uid = share.workload.uid
        (self.earmarks if earmark else self.pledges)[uid] = share
        share.queue.charge(share.usage)
        if not earmark:
            share.queue.holders[uid] = share

    def unpledge(self, uid: str) -> Holder | None:
        share = self.pledges.pop(uid, None) or self.earmarks.pop(uid, None)
        if share:
            share.queue.holders.pop(uid, None)
            share.queue.charge(share.usage, -1)
        return share

    def share_of(self, uid: str) -> Holder | None:
        return self.residents.get(uid) or self.pledges.get(uid) or self.earmarks.get(uid)

    def yielding_to(self, workload: Workload) -> list[Holder]:
        """None for a victim of the hub's, or it could take back the room that it has just left."""
        return [
            each
            for uid, each in self.earmarks.items()
            if not is_displaced(workload)
            if each.workload.priority < workload.priority and uid != workload.uid
        ]

    def hub_uid(self, workload: Workload) -> str:
        """Empty for all but this hub's copies."""
        mark = mark_on(workload)
        return mark.workload_uid if mark and is_ours(workload, self._hub) else ""

    def is_the_hubs(self, holder: Holder) -> bool:
        return holder.workload.uid in self.pledges or bool(self.hub_uid(holder.workload))

    def _enter(self, workload: Workload) -> Holder | None:
        admission = workload.status.admission
        if admission is None:
            if is_in_line(workload):
                self.in_line[local_queue_of(workload)][workload.uid] = workload
            return None
        queue = self._forest.queue(admission.cluster_queue)
        kind = _Departing if workload.uid in self._departing or not workload.spec.active else Holder
        holder = kind(workload, queue, usage_of(workload), workload.created)
        self._holders[workload.uid] = queue.holders[workload.uid] = holder
        queue.charge(holder.usage)
        if uid := self.hub_uid(workload):
            self.residents[uid] = holder
        return holder

    def _strike(self, workload: Workload) -> Holder | None:
        key = local_queue_of(workload)
        if self.in_line.get(key, {}).pop(workload.uid, None) and not self.in_line[key]:
            del self.in_line[key]
        holder = self._holders.pop(workload.uid, None)
        if holder:
            del holder.queue.holders[workload.uid]
            holder.queue.charge(holder.usage, -1)
            if self.residents.get(uid := self.hub_uid(workload)) is holder:
                del self.residents[uid]
        return holder


@contextmanager
def without(holders: Iterable[Holder]) -> Iterator[None]:
    with ExitStack() as afterwards:
        for holder in dict.fromkeys(holders):
            queue, uid = holder.queue, holder.workload.uid
            afterwards.enter_context(queue.charged(holder.usage, -1))
            if queue.holders.pop(uid, None):
                afterwards.callback(queue.holders.__setitem__, uid, holder)
        yield


def leaving(queue: Queue) -> list[Holder]:
    queues = (node for node in queue.root.subtree() if isinstance(node, Queue))
    return [holder for each in queues for holder in each.holders.values() if holder.leaving]


def is_in_line(workload: Workload | None) -> bool:
    waiting = workload.condition(QUOTA_RESERVED) if workload and not workload.finished else None
    return waiting is not None and waiting.reason in _IN_LINE
