"""Sums resource-hours, waits and losses over runs, by period and by whom they count for."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import Literal, NamedTuple, get_args

import msgspec

from dispatcher.history.records import Charge, CycleRecord, JobRecord

Dimension = Literal["team", "user", "worker", "flavor"]
DIMENSIONS: tuple[Dimension, ...] = get_args(Dimension)
HOUR, DAY = 3600, 86400
# The sums under this resource are about runs as a whole.
RUNS = ""


class Slot(NamedTuple):
    # The start of the period, in seconds since 1970.
    period: int
    name: str
    resource: str


class Sums(msgspec.Struct):
    seconds: float = 0
    # The part of `seconds` that was in runs which a preemption ended.
    lost_seconds: float = 0
    runs: int = 0
    unmeasured_runs: int = 0
    wait_seconds: int = 0
    max_wait_seconds: int = 0

    def add(self, other: "Sums") -> None:
        self.seconds += other.seconds
        self.lost_seconds += other.lost_seconds
        self.runs += other.runs
        self.unmeasured_runs += other.unmeasured_runs
        self.wait_seconds += other.wait_seconds
        self.max_wait_seconds = max(self.max_wait_seconds, other.max_wait_seconds)


class Usage:
    """The part of runs between two times. Hours go where they were used, and a wait to its end."""

    def __init__(self, by: Dimension, since: float, until: float, period: int | None) -> None:
        """Without a `period`, all of the time is one."""
        self.sums: defaultdict[Slot, Sums] = defaultdict(Sums)
        self._by = by
        self._since, self._until = since, until
        self._period = period

    def add(self, job: JobRecord, cycle: CycleRecord, known_until: float) -> None:
        """Add a cycle. If it still runs, it counts up to `known_until`."""
        if cycle.started is None:
            return
        start = cycle.started.timestamp()
        end = max(start, cycle.ended.timestamp() if cycle.ended else known_until)
        amounts = cycle.charges[0].amounts if cycle.charges else ()
        for name in {self._name(job, cycle, each) for each in amounts or [None]}:
            self._count(name, cycle, start, end)
        changes = (min(max(start, each.since.timestamp()), end) for each in cycle.charges[1:])
        for charges, stretch in zip(cycle.charges, pairwise([start, *changes, end]), strict=False):
            for period, seconds in self._split(*stretch):
                for each in charges.amounts:
                    sums = self.sums[Slot(period, self._name(job, cycle, each), each.resource)]
                    sums.seconds += each.amount * seconds
                    sums.lost_seconds += each.amount * seconds * cycle.preempted

    def _count(self, name: str, cycle: CycleRecord, start: float, end: float) -> None:
        if self._since <= start < self._until:
            waited = cycle.seconds_waited
            started = Sums(runs=1, wait_seconds=waited, max_wait_seconds=waited)
            self.sums[Slot(self._period_of(start), name, RUNS)].add(started)
        # What was not measured is noted where the record stops.
        if cycle.is_unmeasured and self._since <= end < self._until:
            self.sums[Slot(self._period_of(end), name, RUNS)].unmeasured_runs += 1

    def _name(self, job: JobRecord, cycle: CycleRecord, charge: Charge | None) -> str:
        match self._by:
            case "team":
                return cycle.team
            case "user":
                return job.user
            case "worker":
                return cycle.worker
            case "flavor":
                return charge.flavor if charge else ""

    def _period_of(self, time: float) -> int:
        return int(time // self._period * self._period) if self._period else 0

    def _split(self, start: float, end: float) -> Iterator[tuple[int, float]]:
        start, end = max(start, self._since), min(end, self._until)
        while start < end:
            period = self._period_of(start)
            stop = min(end, period + self._period) if self._period else end
            yield period, stop - start
            start = stop
