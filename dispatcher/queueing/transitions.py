"""The transitions of a Workload's status. Each is one write."""

from collections import Counter
from collections.abc import Sequence

from dispatcher.api import history, names
from dispatcher.api.conditions import Why
from dispatcher.api.meta import Instant
from dispatcher.api.workload import (
    ADMITTED,
    DEACTIVATION_TARGET,
    EVICTED,
    FINISHED,
    POD_TROUBLE,
    PODS_READY,
    PREEMPTED,
    QUOTA_RESERVED,
    REQUEUED,
    UNREACHABLE,
    WORKERS_OWN,
    Admission,
    CheckState,
    EvictionCount,
    RequeueState,
    SchedulingStats,
    Workload,
)
from dispatcher.jobs.base import Outcome
from dispatcher.queueing import gates

DEACTIVATED = "Deactivated"
INACTIVE = Why(DEACTIVATED, "spec.active is false")
HELD = Why("Held", "It is held, until `hubq resume`")
MOVED = "Moved"
SUCCEEDED = "Succeeded"
FAILED = "Failed"
OUT_OF_TIME = "MaximumExecutionTimeExceeded"
STARTING = Why("WaitForStart", "Not all its pods have been ready yet")


def with_checks(workload: Workload, wanted: Sequence[str], now: Instant) -> Workload:
    """Give a Workload exactly these checks. New ones are Pending."""
    if {check.name for check in workload.status.admission_checks} == set(wanted):
        return workload
    checks = (workload.check(name) or CheckState(name, "Pending", now, "") for name in wanted)
    return workload.with_status(admission_checks=tuple(checks))


def reserve(
    workload: Workload, admission: Admission, checks: Sequence[str], now: Instant
) -> Workload:
    why = Why(QUOTA_RESERVED, f"Holds quota in ClusterQueue {admission.cluster_queue}")
    workload = (
        with_checks(gates.blocked_or_not(workload, None, now), checks, now)
        .with_status(admission=admission, resource_requests=())
        .with_condition(QUOTA_RESERVED, True, why, now)
        .with_condition(PODS_READY, False, STARTING, now)
    )
    for type in (EVICTED, PREEMPTED):
        if past := workload.holding(type):
            earlier = Why(QUOTA_RESERVED, f"Earlier: {past.message}")
            workload = workload.with_condition(type, False, earlier, now)
    if not checks:
        return admit(workload, now)
    unsatisfied = Why("UnsatisfiedAdmissionChecks", "Not every admission check is Ready")
    return workload.with_condition(ADMITTED, False, unsatisfied, now)


def admit(workload: Workload, now: Instant) -> Workload:
    return workload.with_condition(ADMITTED, True, Why(ADMITTED, "The job may run"), now)


def evict(workload: Workload, why: Why, now: Instant, cause: str = "") -> Workload:
    """End the cycle. Quota and `clusterName` stay until `release`, when the pods are gone."""
    if not workload.evicted:
        workload = _counted(workload, why.reason, cause)
    if why.reason == DEACTIVATED and cause:
        why = why._replace(reason=f"{DEACTIVATED}DueTo{cause}")
    workload = gates.closed(workload, now)
    checks = tuple(_reset(check, now) for check in workload.status.admission_checks)
    workload = workload.with_status(admission_checks=checks, nominated_cluster_names=())
    return workload.with_condition(EVICTED, True, why, now)


def preempt(workload: Workload, why: Why, now: Instant) -> Workload:
    evicted = evict(workload, Why(PREEMPTED, why.message), now)
    return evicted.with_condition(PREEMPTED, True, why, now)


def deactivate(workload: Workload, now: Instant) -> Workload:
    """Evict a Workload whose `spec.active` is false."""
    target = workload.holding(DEACTIVATION_TARGET)
    cause = Why(target.reason, target.message) if target else Why("", INACTIVE.message)
    cause = HELD if names.HELD in workload.annotations else cause
    workload = (
        evict(workload, Why(DEACTIVATED, cause.message), now, cause=cause.reason)
        .without_condition(DEACTIVATION_TARGET)
        .with_status(requeue_state=None)
    )
    return workload if workload.holds_quota else release(workload, False, now)


def deactivated_for(workload: Workload) -> str:
    """Return the cause if it is hubq that has deactivated a Workload, and not its admin."""
    evicted = None if workload.spec.active else workload.evicted
    return evicted.reason.partition(f"{DEACTIVATED}DueTo")[2] if evicted else ""


def release(workload: Workload, requeue: bool, now: Instant) -> Workload:
    """Complete an eviction. The time of `Requeued` marks where the next cycle begins."""
    evicted = workload.evicted
    cause = Why(evicted.reason, evicted.message) if evicted else Why(EVICTED, "")
    waiting = Why("PendingEvaluation", cause.message)
    if not workload.spec.active:
        waiting = Why(DEACTIVATED, cause.message)
    if workload.holds_quota and not workload.is_copy:
        workload = history.with_cycle_ended(workload, cause, now)
    if workload.admitted:
        ran = None if cause.reason.endswith(OUT_OF_TIME) else round(seconds_run(workload, now))
        workload = workload.with_status(accumulated_past_execution_time_seconds=ran)
        workload = workload.with_condition(PODS_READY, False, STARTING, now)
    return (
        workload.with_status(admission=None, cluster_name="")
        .with_condition(QUOTA_RESERVED, False, waiting, now)
        .with_condition(ADMITTED, False, Why("NoReservation", "It holds no quota"), now)
        .without_condition(UNREACHABLE)
        .without_condition(POD_TROUBLE)
        .without_condition(WORKERS_OWN)
        .without_condition(REQUEUED)
        .with_condition(REQUEUED, requeue, cause, now)
    )


def seconds_run(workload: Workload, now: Instant) -> float:
    """Return for how long a Workload has been admitted, over all its cycles."""
    admitted = workload.admitted
    current = (now - admitted.last_transition_time).total_seconds() if admitted else 0
    return max(0, current) + (workload.status.accumulated_past_execution_time_seconds or 0)


def finish(workload: Workload, why: Why, now: Instant) -> Workload:
    workload = workload.without_condition(UNREACHABLE)
    if why.reason == SUCCEEDED:
        workload = workload.without_condition(POD_TROUBLE)
    return workload.with_status(nominated_cluster_names=()).with_condition(FINISHED, True, why, now)


def result(outcome: Outcome) -> Why:
    if outcome.succeeded:
        return Why(SUCCEEDED, outcome.message or "The job succeeded")
    return Why(FAILED, outcome.message or "The job failed")


def outcome_of(workload: Workload) -> Outcome | None:
    """Return the job's result, if that is what the Workload has finished with."""
    finished = workload.finished
    if finished and finished.reason in (SUCCEEDED, FAILED):
        return Outcome(finished.reason == SUCCEEDED, finished.message)
    return None


def held_back(workload: Workload, until: Instant | None) -> Workload:
    state = (workload.status.requeue_state or RequeueState()).but(requeue_at=until)
    return workload.with_status(requeue_state=None if state == RequeueState() else state)


def requeue_at(workload: Workload) -> Instant | None:
    state = workload.status.requeue_state
    return state.requeue_at if state else None


def evictions(workload: Workload) -> Counter[tuple[str, str]]:
    """Count a Workload's evictions by reason and cause."""
    entries = workload.status.scheduling_stats.evictions
    return Counter({(entry.reason, entry.underlying_cause): entry.count for entry in entries})


def _counted(workload: Workload, reason: str, cause: str) -> Workload:
    counts = evictions(workload)
    counts[reason, cause] += 1
    entries = tuple(EvictionCount(*key, count) for key, count in counts.items())
    return workload.with_status(scheduling_stats=SchedulingStats(entries))


def _reset(check: CheckState, now: Instant) -> CheckState:
    if check.state == "Pending":
        return check.but(message="")
    return check.but(
        state="Pending",
        message=f"Reset by an eviction; it was {check.state}",
        last_transition_time=now,
        retry_count=(check.retry_count or 0) + 1 if check.state == "Retry" else None,
        pod_set_updates=(),
    )
