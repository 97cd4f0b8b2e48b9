"""Sorts a fleet's workers by their answers, so that a decision asks only those that have changed.

A set of workers is an integer here, with one bit for each position in the MultiKueueConfig.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import lru_cache

from dispatcher.api.workload import Workload
from dispatcher.placement.capacity.changes import ChangeLog, FleetChanges
from dispatcher.placement.capacity.estimate import FitKey, Room, fit_key_of
from dispatcher.placement.capacity.estimator import FitEstimator
from dispatcher.placement.views import ClusterView
from dispatcher.queueing.demand import excluding

_MAX_QUESTIONS = 16384
# The answers of a worker that may have room, and of one that takes no work.
_PROMISING, _UNUSABLE = "promising", "unusable"


class _Answers:
    """The workers by their answer to one question."""

    __slots__ = ("groups", "seen", "unasked")

    def __init__(self, everyone: int) -> None:
        self.groups: dict[Hashable, int] = {}
        self.unasked = everyone
        # The count of the change log when these were last brought up to date.
        self.seen: int | None = None

    def expire(self, workers: int) -> None:
        self.unasked |= workers
        kept = ((answer, group & ~workers) for answer, group in self.groups.items())
        self.groups = {answer: group for answer, group in kept if group}

    def add(self, worker: int, answer: Hashable) -> None:
        self.groups[answer] = self.groups.get(answer, 0) | worker
        self.unasked &= ~worker


class FleetIndex:
    def __init__(
        self, names: Sequence[str], view_of: Callable[[str], ClusterView], changes: FleetChanges
    ) -> None:
        """`view_of` returns a worker as any Workload sees it that has nothing there."""
        self._names = list(dict.fromkeys(names))
        self._bits = {name: 1 << position for position, name in enumerate(self._names)}
        self.everyone = (1 << len(self._names)) - 1
        self.view_of = view_of
        self._changes = changes
        self._answers_to = lru_cache(_MAX_QUESTIONS)(lambda question: _Answers(self.everyone))

    def set_of(self, names: Iterable[str]) -> int:
        return sum(self._bits.get(name, 0) for name in set(names))

    def names_in(self, workers: int) -> Iterator[str]:
        while workers:
            first = workers & -workers
            yield self._names[first.bit_length() - 1]
            workers ^= first

    def where(self, question: Hashable, holds: Callable[[ClusterView], object]) -> int:
        """Return the workers that pass a test, which must depend on nothing but their setup."""
        return self._by_setup(question, lambda worker: bool(holds(worker))).get(True, 0)

    def with_share_of(self, workloads: Iterable[Workload]) -> int:
        return self.set_of(n for each in workloads for n in self._changes.with_share_of(each.uid))

    @property
    def connecting(self) -> int:
        return self.where("connecting", lambda each: each.connecting)

    def promising(self, workload: Workload, among: int, also: int = 0) -> Iterator[str]:
        """Yield the connected workers that are not known to lack room, and those in `also`."""
        key = fit_key_of(workload)
        routes = self._about_room(key)
        known, unasked = also | self.with_share_of([workload]), 0
        for workers, answers in routes:
            known |= workers & answers.groups.get(_PROMISING, 0)
            unasked |= workers & answers.unasked
        for name in self.names_in(among & (known | unasked)):
            if not (worker := self._bits[name]) & known:
                answer = _room_on(self.view_of(name), key, workload)
                next(answers for workers, answers in routes if workers & worker).add(worker, answer)
                if answer is not _PROMISING:
                    continue
            yield name

    def full(self, workload: Workload) -> list[int]:
        """Return sets of the workers that `promising` has left out, each alike in its flavors."""
        return [
            workers & group
            for workers, answers in self._about_room(fit_key_of(workload))
            for answer, group in answers.groups.items()
            if answer not in (_PROMISING, _UNUSABLE)
        ]

    def _about_room(self, key: FitKey) -> list[tuple[int, _Answers]]:
        """Group the workers by where the LocalQueue leads. All that lead there share answers."""
        queue, connected = key.local_queue, ~self.connecting
        routes = self._by_setup(queue, lambda w: w.quota and w.quota.route_label(queue), connected)
        return [
            (workers, self._current((route, key.request), self._changes.all))
            for route, workers in routes.items()
        ]

    def _by_setup(
        self, question: Hashable, ask: Callable[[ClusterView], Hashable], among: int = -1
    ) -> dict[Hashable, int]:
        answers = self._current(question, self._changes.setup)
        for name in self.names_in(answers.unasked & among):
            answers.add(self._bits[name], ask(self.view_of(name)))
        return answers.groups

    def _current(self, question: Hashable, log: ChangeLog) -> _Answers:
        answers = self._answers_to(question)
        if answers.seen is not None and answers.seen != log.count:
            answers.expire(self.set_of(log.since(answers.seen)))
        answers.seen = log.count
        return answers


def _room_on(worker: ClusterView, key: FitKey, workload: Workload) -> Hashable:
    """Answer by the worker's quota and nodes. What else the hub knows can only take room away."""
    if worker.cordon or worker.trouble:
        return _UNUSABLE
    if not (worker.quota and worker.synced):
        return Room.UNKNOWN
    flavors = _flavors_without_room(worker.quota, key, workload)
    if flavors is None:
        return _PROMISING
    return flavors, worker.quota.resized(workload), worker.has_agent, worker.managed is None


def _flavors_without_room(
    quota: FitEstimator, key: FitKey, workload: Workload
) -> frozenset[frozenset[str]] | None:
    """Return each choice of flavors that the Workload could wait for, or None if one has room."""
    queue = quota.queue_behind(key.local_queue)
    has_choice = queue is not None and bool(queue.groups_with_choice)
    seen: set[frozenset[str]] = set()
    pending = [key.excluded_flavors]
    for excluded in pending:
        variant = key._replace(excluded_flavors=excluded)
        estimate = quota.estimate_alike(variant, excluding(workload, excluded))
        # Whether others are ahead in a StrictFIFO queue depends on who asks.
        if estimate.room < Room.FULL or estimate.reason.code == "BehindOthers":
            return None
        # The first pod set may have taken a flavor that only a later one can use.
        if has_choice and len(key.pod_sets) > 1 and estimate.room is Room.NEVER and not seen:
            return None
        if estimate.flavors not in seen and has_choice:
            pending += (excluded | {name} for name in sorted(estimate.flavors))
        seen.add(estimate.flavors)
    return frozenset(seen)
