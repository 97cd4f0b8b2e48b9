"""Reads from one version of a Workload what the history keeps of it."""

from collections.abc import Iterator
from datetime import timedelta

from dispatcher.api import history
from dispatcher.api.conditions import Condition, Why
from dispatcher.api.meta import Instant
from dispatcher.api.workload import PREEMPTED, Workload
from dispatcher.history.records import DELETED, Charge, Charges, CycleRecord, JobRecord, Wait
from dispatcher.jobs.base import Job
from dispatcher.lifecycle import spans, steps
from dispatcher.overview import jobs
from dispatcher.overview.jobs import Submitted
from dispatcher.placement.cycle.state import state_of
from dispatcher.queueing.queue import usage_of

GIB = 2**30

_MAX_MESSAGE = 1000
_MAX_USER = 256
_IN_BYTES = ("memory", "storage", "hugepages")


def record_of(
    workload: Workload, job: Job | None, namespace_uid: str, now: Instant, *, gone: bool = False
) -> JobRecord:
    submitted = Submitted(job, workload)
    row, finished = jobs.row_of(submitted, {}, now), workload.finished
    has_result = row.state in jobs.ENDED
    return JobRecord(
        workload.uid,
        workload.namespace,
        namespace_uid,
        row.kind,
        row.name,
        DELETED if gone and not has_result else row.state,
        row.queue,
        workload.created,
        finished.last_transition_time if finished else now if gone else None,
        # PostgreSQL cannot store a NUL.
        (row.user or "")[:_MAX_USER].replace("\0", ""),
        job.labels if job else {},
        row.gpus,
        (row.progress.done, row.progress.total) if row.progress else None,
        cycles_of(workload, now, gone=gone),
    )


def cycles_of(workload: Workload, now: Instant, *, gone: bool = False) -> tuple[CycleRecord, ...]:
    """Return the current cycle, and what the Workload still knows of earlier ones."""
    if workload.unreadable:
        return ()
    cycles = {each.number: each for each in _past(workload)}
    evicted, is_released = workload.evicted, workload.status.admission is None
    if evicted and is_released and workload.cycle > 1:
        # A cycle that is ended before it has quota leaves no other trace.
        ended = _ended(CycleRecord(workload.cycle - 1), evicted, spans.cycle_start(workload))
        cycles.setdefault(ended.number, ended)
    if not (evicted and is_released and evicted.reason == steps.DELETED):
        current = _current(workload, now, gone)
        cycles[current.number] = current
    return tuple(cycles[number] for number in sorted(cycles))


def _past(workload: Workload) -> Iterator[CycleRecord]:
    winner = state_of(workload).winner if workload.cycle > 1 else None
    for each in history.past_cycles(workload):
        ran = None if each.seconds_run is None else timedelta(seconds=each.seconds_run)
        by_worker = winner is not None and winner.cycle == each.number and winner.preempted
        cycle = CycleRecord(
            each.number,
            worker=each.cluster,
            started=None if ran is None else each.ended - ran,
            preempted=by_worker,
        )
        yield _ended(cycle, Why(each.reason, each.message), each.ended)


def _current(workload: Workload, now: Instant, gone: bool) -> CycleRecord:
    admission, admitted = workload.status.admission, workload.admitted
    evicted = workload.evicted if admission else None
    cycle = CycleRecord(
        workload.cycle - (evicted is not None),
        spans.cycle_start(workload),
        team=admission.cluster_queue if admission else "",
        worker=workload.status.cluster_name,
    )
    submitted, finished = Submitted(None, workload), workload.finished
    if admitted:
        started = admitted.last_transition_time
        waited = started - (submitted.last_queued or started)
        cycle = cycle.but(
            started=started,
            seconds_waited=max(0, round(waited.total_seconds())),
            charges=(_charges_of(workload, now),),
        )
    elif not (evicted or finished or gone):
        waiting = jobs.why_waiting(submitted)
        cycle = cycle.but(waits=(Wait(now, waiting.reason, waiting.message[:_MAX_MESSAGE]),))
    if finished:
        return _ended(cycle, finished, finished.last_transition_time)
    if gone:
        return _ended(cycle, evicted or Why(steps.DELETED, "The job was deleted"), now)
    if evicted:  # The cause is noted now, since the next commit overwrites part of it.
        winner = state_of(workload).winner
        by_worker = winner is not None and winner.cycle == cycle.number and winner.preempted
        return _ended(cycle.but(preempted=by_worker), evicted, None)
    return cycle


def _ended(cycle: CycleRecord, why: Why | Condition, when: Instant | None) -> CycleRecord:
    return cycle.but(
        ended=when,
        reason=why.reason,
        message=why.message[:_MAX_MESSAGE],
        preempted=cycle.preempted or why.reason == PREEMPTED,
    )


def _charges_of(workload: Workload, now: Instant) -> Charges:
    usage, has_spare_pods = usage_of(workload), bool(workload.status.reclaimable_pods)
    amounts = (
        Charge(flavor, resource, amount / unit_of(resource))
        for (flavor, resource), amount in sorted(usage.items())
        if resource != "pods"
    )
    is_reduced = has_spare_pods and usage != usage_of(workload.with_status(reclaimable_pods=()))
    return Charges(now, tuple(amounts), is_reduced)


def unit_of(resource: str) -> int:
    """Return how much quota makes one core, GiB or device."""
    is_bytes = any(word in resource for word in _IN_BYTES)
    return 1000 if resource == "cpu" else GIB if is_bytes else 1
