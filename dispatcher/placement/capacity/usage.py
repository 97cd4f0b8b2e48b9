"""Tracks who has room on one worker, who waits for it there, and who has reserved it."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from dispatcher.api.meta import Instant, Key
from dispatcher.api.workload import QUOTA_RESERVED, Admission, Workload
from dispatcher.placement.capacity.changes import FleetChanges
from dispatcher.placement.capacity.estimate import FitEstimate, is_displaced
from dispatcher.placement.cycle.copies import HubIdentity, is_ours, ownership_of
from dispatcher.placement.cycle.state import INHERITED
from dispatcher.queueing import flavors
from dispatcher.queueing.nodes import gangs
from dispatcher.queueing.nodes.holds import Hold
from dispatcher.queueing.nodes.summary import HeldNodes
from dispatcher.queueing.queue import Holder, Queue, queues_under, usage_of
from dispatcher.queueing.quota_trees import QuotaTrees
from dispatcher.queueing.setup import Setup
from dispatcher.queueing.workload_state import holds_the_same

# The last is older Kueue's word, for any cause.
_WAITING = (*flavors.BLOCKING_REASONS, flavors.WAITING_FOR_VICTIMS, "Pending")


@dataclass(eq=False, frozen=True, slots=True)
class _Departing(Holder):
    """A copy that its hub has evicted, which the worker may not know yet."""

    @property
    def leaving(self) -> bool:
        return True


class QuotaUsage:
    def __init__(self, hub: HubIdentity, setup: Setup) -> None:
        self._worker, self._changes = "", FleetChanges()
        self._setup = setup
        # The nodes that the hub keeps for one Workload, and when it last looked at that.
        self.hold: tuple[Hold, Instant] | None = None
        # Those that the agent keeps for one.
        self.agents_hold: HeldNodes | None = None
        self.trees = QuotaTrees()
        self._hub = hub
        # These three are keyed by the UIDs on the worker.
        self.waiting: defaultdict[Key, dict[str, Workload]] = defaultdict(dict)
        self._holders: dict[str, Holder] = {}
        self._departing: set[str] = set()
        # These three are keyed by the UIDs on the hub: copies that hold quota, and reservations.
        self.copies: dict[str, Holder] = {}
        self.assumed: dict[str, Holder] = {}
        self.nominated: dict[str, Holder] = {}
        # The estimator's memos, which a change empties: its answers, by ClusterQueue and namespace
        # whether the namespace makes no difference to them, and the ClusterQueues' order by name.
        self.estimates: dict[Hashable, FitEstimate] = {}
        self.plain_routes: dict[tuple[str, str], bool] = {}
        self.queue_positions: dict[Hashable, int] = {}

    def report_to(self, changes: FleetChanges, worker: str) -> None:
        """Tell `changes` of all from now on, and take back what was told to another."""
        for uid in self.hub_workloads():
            self._changes.note_share(self._worker, uid, False)
            changes.note_share(worker, uid, True)
        self._worker, self._changes = worker, changes

    def forget_estimates(self, uid: str = "") -> None:
        """Call this after any change, with the UID of the hub's Workload if it concerns one."""
        self.estimates.clear()
        self._changes.all.note(self._worker)
        if uid:
            self._changes.note_share(self._worker, uid, self.share_of(uid) is not None)

    def forget_routes(self) -> None:
        """Call this after a change of the setup."""
        self.estimates.clear()
        self.plain_routes.clear()
        self.queue_positions.clear()
        self._changes.note_setup(self._worker)

    def hub_workloads(self) -> list[str]:
        """Return the UIDs of the hub's Workloads that have room here or have reserved it."""
        return [*self.copies, *self.assumed, *self.nominated]

    def apply(self, old: Workload | None, new: Workload | None) -> list[Queue]:
        """Apply a change of a Workload, and return the queues that have gained room."""
        was = self._remove(old) if old else None
        now = self._add(new) if new and not new.finished else None
        if old and not now:
            self._departing.discard(old.uid)
        reserved = self.release(self.hub_uid(now.workload)) if now else None
        has_moved = (changed := new or old) and self._occupy(
            changed, changed.status.admission if now else None
        )
        for uid in {self.hub_uid(each) for each in (old, new) if each}:
            self.forget_estimates(uid)
        gained = [was.queue] if was and (has_moved or not holds_the_same(was, now)) else []
        is_as_assumed = (
            reserved and now and (reserved.queue, reserved.usage) == (now.queue, now.usage)
        )
        if reserved and (self._setup.nodes or not is_as_assumed):
            gained.append(reserved.queue)
        return gained

    def _occupy(self, workload: Workload, admission: Admission | None) -> bool:
        """Count a Workload on the nodes of this admission. Return whether it has left any."""
        if (nodes := self._setup.nodes) is None:
            return False
        queue = self.trees.queue(admission.cluster_queue).object if admission else None
        tenant = gangs.tenant_of(workload, admission, queue, self._setup) if admission else None
        return nodes.set_tenant(workload.key, tenant)

    def occupy_nodes(self) -> None:
        """Count all Workloads on the nodes again, after those or the setup have changed."""
        for holder in self._holders.values():
            self._occupy(holder.workload, holder.workload.status.admission)

    @property
    def holders(self) -> list[Holder]:
        return [*self._holders.values(), *self.assumed.values()]

    def mark_outdated(self, uid: str, cycle: int) -> Workload | None:
        """Mark a copy from an earlier cycle as leaving. Return it if it must be applied again."""
        copy = self.copies.get(uid)
        ownership = ownership_of(copy.workload) if copy else None
        outdated = ownership is not None and INHERITED < ownership.cycle < cycle
        if copy and outdated != (copy.workload.uid in self._departing):
            self._departing ^= {copy.workload.uid}
            return copy.workload
        return None

    def reserve(self, share: Holder, admission: Admission | None, *, nominated: bool) -> None:
        """Charge a reservation. A nominated one cannot be preempted, since no offer exists yet."""
        uid = share.workload.uid
        (self.nominated if nominated else self.assumed)[uid] = share
        share.queue.charge(share.usage)
        self._occupy(share.workload, admission)
        self.forget_estimates(uid)
        if not nominated:
            share.queue.holders[uid] = share

    def release(self, uid: str) -> Holder | None:
        share = self.assumed.pop(uid, None) or self.nominated.pop(uid, None)
        if share:
            share.queue.holders.pop(uid, None)
            share.queue.charge(share.usage, -1)
            self._occupy(share.workload, None)
            self.forget_estimates(uid)
        return share

    def share_of(self, uid: str) -> Holder | None:
        return self.copies.get(uid) or self.assumed.get(uid) or self.nominated.get(uid)

    def yielding_to(self, workload: Workload) -> list[Holder]:
        """Return the lower nominations that a Workload may take room from.

        A victim may take none.
        """
        return [
            each
            for uid, each in self.nominated.items()
            if not is_displaced(workload)
            if each.workload.priority < workload.priority and uid != workload.uid
        ]

    def hub_uid(self, workload: Workload) -> str:
        """Return the UID of the hub's Workload if this is one of its copies, and else nothing."""
        ownership = ownership_of(workload)
        return ownership.workload_uid if ownership and is_ours(workload, self._hub) else ""

    def is_the_hubs(self, holder: Holder) -> bool:
        return holder.workload.uid in self.assumed or bool(self.hub_uid(holder.workload))

    def _add(self, workload: Workload) -> Holder | None:
        admission = workload.status.admission
        if admission is None:
            if is_waiting(workload):
                self.waiting[workload.local_queue][workload.uid] = workload
            return None
        queue = self.trees.queue(admission.cluster_queue)
        kind = _Departing if workload.uid in self._departing or not workload.spec.active else Holder
        holder = kind(workload, queue, usage_of(workload), workload.created)
        self._holders[workload.uid] = queue.holders[workload.uid] = holder
        queue.charge(holder.usage)
        if uid := self.hub_uid(workload):
            self.copies[uid] = holder
        return holder

    def _remove(self, workload: Workload) -> Holder | None:
        key = workload.local_queue
        if self.waiting.get(key, {}).pop(workload.uid, None) and not self.waiting[key]:
            del self.waiting[key]
        holder = self._holders.pop(workload.uid, None)
        if holder:
            del holder.queue.holders[workload.uid]
            holder.queue.charge(holder.usage, -1)
            if self.copies.get(uid := self.hub_uid(workload)) is holder:
                del self.copies[uid]
        return holder

    @contextmanager
    def without(self, holders: Iterable[Holder]) -> Iterator[None]:
        nodes = self._setup.nodes
        with ExitStack() as afterwards:
            for holder in dict.fromkeys(holders):
                queue, uid = holder.queue, holder.workload.uid
                afterwards.enter_context(queue.charged(holder.usage, -1))
                if nodes:
                    afterwards.enter_context(nodes.without([holder.workload.key]))
                if queue.holders.pop(uid, None):
                    afterwards.callback(queue.holders.__setitem__, uid, holder)
            yield

    @contextmanager
    def back(self, holder: Holder) -> Iterator[None]:
        """Undo `without` for one holder, for as long as the block runs."""
        nodes, key = self._setup.nodes, holder.workload.key
        with holder.queue.charged(holder.usage), ExitStack() as afterwards:
            if nodes:
                nodes.put_back(key)
                afterwards.callback(nodes.lift, key)
            yield


def leaving(queue: Queue) -> list[Holder]:
    return [each for q in queues_under(queue.root) for each in q.holders.values() if each.leaving]


def is_waiting(workload: Workload | None) -> bool:
    waiting = workload.condition(QUOTA_RESERVED) if workload and not workload.finished else None
    return waiting is not None and waiting.reason in _WAITING
