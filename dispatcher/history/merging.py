"""Merges a later view of a job into an earlier one. Merging a view again changes nothing."""

from collections.abc import Sequence

from dispatcher.api.meta import Instant
from dispatcher.history.records import UNKNOWN, Charge, Charges, CycleRecord, JobRecord, Wait
from dispatcher.queueing.transitions import SUCCEEDED

MAX_CYCLES = 1000
_MAX_WAITS = 8
_MAX_CHARGES = 16


def merged(earlier: JobRecord | None, later: JobRecord) -> JobRecord:
    """The job object goes before its Workload does, so what only it knew is kept."""
    earlier = earlier or later.but(cycles=())
    outcome = earlier if earlier.ended and earlier.state != UNKNOWN else later
    cycles = merged_cycles(earlier.cycles, later.cycles)
    if outcome.ended:  # A Workload that cannot be read tells nothing of its last cycle.
        cycles = tuple(each if each.ended else cut_short(each, outcome.ended) for each in cycles)
    return later.but(
        namespace_uid=later.namespace_uid or earlier.namespace_uid,
        kind=earlier.kind,
        name=earlier.name,
        state=outcome.state,
        ended=outcome.ended,
        user=later.user or earlier.user,
        labels=later.labels or earlier.labels,
        gpus=max(earlier.gpus, later.gpus),
        progress=later.progress or earlier.progress,
        cycles=cycles,
    )


def merged_cycles(
    earlier: Sequence[CycleRecord], later: Sequence[CycleRecord]
) -> tuple[CycleRecord, ...]:
    by_number = {each.number: each for each in earlier}
    for cycle in later:
        known = by_number.get(cycle.number)
        by_number[cycle.number] = _merged_cycle(known, cycle) if known else cycle
    cycles = [by_number[number] for number in sorted(by_number)[-MAX_CYCLES:]]
    return (*(each if each.ended else cut_short(each) for each in cycles[:-1]), *cycles[-1:])


def cut_short(cycle: CycleRecord, last_seen: Instant | None = None) -> CycleRecord:
    """End a cycle whose end was not seen, at the last time that it is known to have gone on."""
    changes = (each.since for each in cycle.waits + cycle.charges)
    times = filter(None, (cycle.queued, cycle.started, last_seen, *changes))
    return cycle.but(ended=max(times, default=None), end_unknown=True)


def vanished(job: JobRecord, last_seen: Instant) -> JobRecord:
    """End a job that went while nothing was recorded."""
    cycles = tuple(each if each.ended else cut_short(each, last_seen) for each in job.cycles)
    ended = max(job.created, last_seen, *(each.ended for each in cycles if each.ended))
    return job.but(state=UNKNOWN, ended=ended, cycles=cycles)


def _merged_cycle(earlier: CycleRecord, later: CycleRecord) -> CycleRecord:
    """A cycle that has ended has been counted, and never changes again."""
    if earlier.ended:
        return earlier
    start = earlier if earlier.charges or not later.started else later
    return later.but(
        queued=earlier.queued or later.queued,
        waits=_merged_waits(earlier.waits, later.waits),
        team=later.team or earlier.team,
        worker=later.worker or earlier.worker,
        started=start.started,
        seconds_waited=start.seconds_waited,
        charges=_merged_charges(earlier.charges, later.charges),
        # One that succeeds as it is being preempted has lost nothing.
        preempted=(earlier.preempted or later.preempted) and later.reason != SUCCEEDED,
    )


def _merged_waits(earlier: Sequence[Wait], later: Sequence[Wait]) -> tuple[Wait, ...]:
    """Keep one entry for each stretch with the same reason. Of too many, the shortest goes."""
    waits = list(earlier)
    for wait in later:
        if waits and wait.since < waits[-1].since:
            continue
        if waits and wait.reason == waits[-1].reason:
            waits[-1] = waits[-1].but(message=wait.message)
        elif waits and wait.since == waits[-1].since:
            waits[-1] = wait
        else:
            waits.append(wait)
    while len(waits) > _MAX_WAITS:
        del waits[min(range(len(waits) - 1), key=lambda n: waits[n + 1].since - waits[n].since)]
    return tuple(waits)


def _merged_charges(earlier: Sequence[Charges], later: Sequence[Charges]) -> tuple[Charges, ...]:
    changes = list(earlier)
    for each in later:
        if not changes or (each.since > changes[-1].since and each.amounts != changes[-1].amounts):
            changes.append(each)
    while len(changes) > _MAX_CHARGES:
        changes[1:3] = [_mean(changes[1], changes[2], changes[3].since)]
    return tuple(changes)


def _mean(first: Charges, second: Charges, until: Instant) -> Charges:
    """Return what, from the first until the end of the second, comes to the same sum as both."""
    weight = (second.since - first.since) / (until - first.since)
    sums: dict[tuple[str, str], float] = {}
    for part, share in ((first, weight), (second, 1 - weight)):
        for each in part.amounts:
            slot = each.flavor, each.resource
            sums[slot] = sums.get(slot, 0) + each.amount * share
    return Charges(first.since, tuple(Charge(*slot, amount) for slot, amount in sums.items()))
