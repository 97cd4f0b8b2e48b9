"""Chooses whom to evict so that a Workload fits: as the policy allows, and none needlessly."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from typing import NamedTuple

from dispatcher.api.config import FairSharing, ShareTest
from dispatcher.api.meta import Instant
from dispatcher.queueing.queue import Holder, Queue, queues_under
from dispatcher.queueing.quota import FlavorResource, Node, Share, Usage, is_unlimited

_OWN = "InClusterQueue"


class Preemptor(NamedTuple):
    queue: Queue
    priority: int
    since: Instant
    # Whether it has begun preempting already.
    claims: bool = False
    # Whom it has preempted before, each with the cycle that this was to end.
    preemption_history: Mapping[str, int] = {}
    # If set, this only asks what is free, and evicts nobody.
    harmless: bool = False


class Victim(NamedTuple):
    holder: Holder
    reason: str


class Eviction(NamedTuple):
    """The victims for a Workload. With none, those that are leaving anyway make enough room."""

    victims: tuple[Victim, ...]
    borrowing_height: int


class Room(NamedTuple):
    """What a Workload needs besides quota. By default that is nothing."""

    # It is told when a holder is taken as a victim, and when it is put back.
    set_free: Callable[[Holder, bool], None] = lambda holder, is_free: None
    is_enough: Callable[[], bool] = lambda: True


_NO_MORE = Room()


def make_room(
    preemptor: Preemptor,
    usage: Usage,
    fair: FairSharing | None,
    required: Sequence[Holder] = (),
    room: Room = _NO_MORE,
) -> Eviction | None:
    """Choose victims, always including the `required`. The quota tree is left as it was."""
    staying = expendable(preemptor, usage, fair)
    if staying is None:
        return None
    short = _contested(preemptor.queue, usage)
    with ExitStack() as afterwards:
        for holder in _holders_of(short, preemptor.queue):
            if holder.leaving:
                afterwards.enter_context(holder.queue.charged(holder.usage, -1))
        search = (
            _FairSearch(preemptor, usage, short, fair.preemption_strategies)
            if fair
            else _ClassicSearch(preemptor, usage, short)
        )
        going, search.room = set(required), room
        return search.run([each for each in staying if each not in going], required)


def expendable(preemptor: Preemptor, usage: Usage, fair: FairSharing | None) -> list[Holder] | None:
    """Return the allowed victims in order, or None if it may not even wait for those leaving."""
    queue = preemptor.queue
    if preemptor.harmless or not queue.spec.preemption.ever:
        return None
    short = _contested(queue, usage)
    if not all(_may_preempt_for(queue, slot, usage[slot], fair) for slot in short):
        return None
    allowed = (each for each in _holders_of(short, queue) if _allowed(preemptor, each, short))
    candidates = [each for each in allowed if not _again(preemptor, each)]
    if not candidates and not preemptor.claims:
        return None
    unknown = {each for node in queue.root.subtree() if node.unreadable for each in node.subtree()}
    staying = (c for c in candidates if c.evictable and not c.leaving and c.queue not in unknown)
    return sorted(staying, key=_expendability(queue))


def _contested(queue: Queue, usage: Usage) -> set[FlavorResource]:
    """Return the quota that is short. If none is, the Workload lacks a worker, so return all."""
    return {slot for slot, amount in usage.items() if amount > queue.free(slot)} or set(usage)


def _holders_of(slots: set[FlavorResource], queue: Queue) -> list[Holder]:
    holders = (holder for each in queues_under(queue.root) for holder in each.holders.values())
    return [holder for holder in holders if not slots.isdisjoint(holder.usage)]


def _may_preempt_for(
    queue: Queue, slot: FlavorResource, amount: int, fair: FairSharing | None
) -> bool:
    policy = queue.spec.preemption
    while_borrowing = policy.borrow_within_cohort.policy != "Never" or (
        fair is not None and policy.reclaim_within_cohort != "Never"
    )
    cohorts = queue.path()[1:-1]
    return (
        while_borrowing
        or amount <= queue.total[slot]
        or any(node.used[slot] + amount <= node.total[slot] for node in cohorts)
    )


def _allowed(preemptor: Preemptor, holder: Holder, short: set[FlavorResource]) -> bool:
    policy = preemptor.queue.spec.preemption
    lower = holder.workload.priority < preemptor.priority
    if holder.queue is preemptor.queue:
        newer_equal = (
            holder.workload.priority == preemptor.priority and holder.since > preemptor.since
        )
        return {
            "Never": False,
            "LowerPriority": lower,
            "LowerOrNewerEqualPriority": lower or newer_equal,
        }[policy.within_cluster_queue]
    reclaims = {"Never": False, "LowerPriority": lower, "Any": True}[policy.reclaim_within_cohort]
    return reclaims and _over_quota(holder, preemptor.queue, short)


def _again(preemptor: Preemptor, holder: Holder) -> bool:
    """True if the preemptor has evicted this holder before, and that eviction has landed."""
    uid, cycle = holder.workload.uid, holder.workload.cycle
    return not holder.leaving and cycle > preemptor.preemption_history.get(uid, cycle)


def _branch(node: Node, other: Node) -> list[Node]:
    """Return the nodes from `node` up to, but without, the lowest cohort shared with `other`."""
    shared = set(other.path())
    return [each for each in node.path() if each not in shared]


def _over_quota(holder: Holder, queue: Queue, short: set[FlavorResource]) -> bool:
    slots = short.intersection(holder.usage)
    if holder.queue is not queue and holder.queue.is_within_earlier_share(holder, slots):
        return False
    if holder.queue is not queue and not _shares_in(holder.queue, holder.usage, owned=False):
        # It holds only CPU and memory without a limit, which come with someone else's GPUs.
        return _shares_in(queue, short, owned=True)
    return all(node.borrows(slots) for node in _branch(holder.queue, queue))


def _shares_in(queue: Queue, slots: Iterable[FlavorResource], *, owned: bool) -> bool:
    """True if any of these is limited for the queue. With `owned`, it must have some of it too."""
    return any(
        not is_unlimited(slot.resource, queue.total[slot]) and (queue.total[slot] or not owned)
        for slot in slots
    )


def _expendability(queue: Queue) -> Callable[[Holder], tuple[bool, int, float, str]]:
    return lambda holder: (
        holder.queue is queue,
        holder.workload.priority,
        -holder.reserved_at.timestamp(),
        holder.workload.uid,
    )


class _Search:
    """Takes victims until the Workload fits and may have them, then spares all that it can."""

    def __init__(self, preemptor: Preemptor, usage: Usage, short: set[FlavorResource]) -> None:
        self.preemptor = preemptor
        self.queue = preemptor.queue
        self.usage = usage
        self.short = short
        self.room = _NO_MORE
        # The victims so far, in order. Those in other queues are grouped by what justifies them.
        self._taken: dict[Holder, None] = {}
        self._alike: dict[Hashable, dict[Holder, None]] = {}

    def attempts(self, candidates: list[Holder]) -> Iterator[Iterable[Holder]]:
        """Yield orders of victims to try. Each may look at the tree as its victims are taken."""
        raise NotImplementedError

    def justification(self, victim: Holder) -> str | None:
        """Say why a victim in another queue may go. The preemptor is charged, and no victim is."""
        raise NotImplementedError

    def grounds(self, victim: Holder) -> Hashable:
        """Return all that `justification` looks at in a victim, so that like ones are grouped."""
        raise NotImplementedError

    def run(self, candidates: list[Holder], required: Sequence[Holder]) -> Eviction | None:
        for offered in self.attempts(candidates):
            try:
                if not all(map(self._try_to_take, required)):
                    return None
                if self._take_enough(iter(offered)):
                    self._spare(len(required))
                    return Eviction(self._victims(), self.queue.borrowing_height(self.usage))
            finally:
                for holder in list(self._taken):
                    self._put_back(holder)
        return None

    def _take_enough(self, offered: Iterator[Holder]) -> bool:
        while not self._is_enough():
            holder = next(offered, None)
            if holder is None:
                return False
            self._try_to_take(holder)
        return True

    def _try_to_take(self, holder: Holder) -> bool:
        if allowed := _over_quota(holder, self.queue, self.short):
            self._take(holder)
        return allowed

    def _take(self, holder: Holder) -> None:
        holder.queue.charge(holder.usage, -1)
        self.room.set_free(holder, True)
        self._taken[holder] = None
        if holder.queue is not self.queue:
            self._alike.setdefault(self.grounds(holder), {})[holder] = None

    def _put_back(self, holder: Holder) -> None:
        holder.queue.charge(holder.usage)
        self.room.set_free(holder, False)
        del self._taken[holder]
        if holder.queue is not self.queue:
            del self._alike[grounds := self.grounds(holder)][holder]
            if not self._alike[grounds]:
                del self._alike[grounds]

    def _spare(self, required: int) -> None:
        """Put back every victim that is not needed. Sparing one can free another, so repeat."""
        in_order, before = list(self._taken), None
        while before != (before := len(self._taken)):
            for holder in filter(self._taken.__contains__, in_order[required:][::-1]):
                self._put_back(holder)
                if not self._is_enough():
                    self._take(holder)
        self._taken = dict.fromkeys(filter(self._taken.__contains__, in_order))

    def _is_enough(self) -> bool:
        if not (self.queue.fits(self.usage) and self.room.is_enough()):
            return False
        with self.queue.charged(self.usage):
            return all(self.justification(next(iter(each))) for each in self._alike.values())

    def _victims(self) -> tuple[Victim, ...]:
        with self.queue.charged(self.usage):
            return tuple(
                Victim(each, (each.queue is not self.queue and self.justification(each)) or _OWN)
                for each in self._taken
            )

    def _our_side(self, victim: Holder) -> Node:
        return _branch(self.queue, victim.queue)[-1]


class _ClassicSearch(_Search):
    def attempts(self, candidates: list[Holder]) -> Iterator[Iterable[Holder]]:
        """Try all candidates, and then drop those that may go only if the preemptor does not
        borrow.
        """
        yield candidates
        for node in self.queue.path()[:-1]:
            fewer = [
                c
                for c in candidates
                if c.queue is self.queue or self._waived(c) or self._our_side(c) is not node
            ]
            if len(fewer) < len(candidates):
                yield (candidates := fewer)

    def justification(self, victim: Holder) -> str | None:
        if not self._our_side(victim).borrows(self.short):
            return "InCohortReclamation"
        return "InCohortReclaimWhileBorrowing" if self._waived(victim) else None

    def grounds(self, victim: Holder) -> Hashable:
        return victim.queue, self._waived(victim)

    def _waived(self, victim: Holder) -> bool:
        rule, priority = self.queue.spec.preemption.borrow_within_cohort, victim.workload.priority
        return (
            rule.policy == "LowerPriority"
            and priority < self.preemptor.priority
            and (rule.max_priority_threshold is None or priority <= rule.max_priority_threshold)
        )


class _FairSearch(_Search):
    def __init__(
        self,
        preemptor: Preemptor,
        usage: Usage,
        short: set[FlavorResource],
        tests: Sequence[ShareTest],
    ) -> None:
        super().__init__(preemptor, usage, short)
        self._tests = tests

    def attempts(self, candidates: list[Holder]) -> Iterator[Iterable[Holder]]:
        yield self._by_share(candidates)
        yield [each for each in candidates if each.queue is self.queue]

    def justification(self, victim: Holder) -> str | None:
        if not self.queue.borrows(self.short):
            return "InCohortReclamation"
        passes = any(self._passes(test, victim) for test in self._tests)
        return "InCohortFairSharing" if passes else None

    def grounds(self, victim: Holder) -> Hashable:
        return victim.queue, frozenset(victim.usage.items())

    def _by_share(self, candidates: list[Holder]) -> Iterator[Holder]:
        for test in self._tests:
            waiting: dict[Queue, list[Holder]] = {}
            for holder in reversed(candidates):
                waiting.setdefault(holder.queue, []).append(holder)
            failed = set()
            while waiting:
                with self.queue.charged(self.usage):
                    richest = min(waiting, key=_shares_from_the_top)
                    holder = waiting[richest].pop()
                    with richest.charged(holder.usage, -1):
                        entitled = richest is self.queue or not self.queue.borrows(self.short)
                        passes = entitled or self._passes(test, holder)
                if not waiting[richest]:
                    del waiting[richest]
                if passes:
                    yield holder
                else:
                    failed.add(holder)
            candidates = [holder for holder in candidates if holder in failed]

    def _passes(self, test: ShareTest, victim: Holder) -> bool:
        ours, theirs = self._our_side(victim).share(), _branch(victim.queue, self.queue)[-1]
        if test == "LessThanOrEqualToFinalShare" and ours > theirs.share():
            return False
        # The first test needs this too, or two queues with weight 0 would take turns for ever.
        with victim.queue.charged(victim.usage):
            return ours < theirs.share()


def _shares_from_the_top(queue: Queue) -> list[tuple[Share, str]]:
    return [(-node.share(), node.name) for node in reversed(queue.path())]
