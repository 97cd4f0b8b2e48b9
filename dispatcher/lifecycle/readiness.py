"""Follows an admitted job: its pods' readiness, the quota that it can spare, and its time."""

from datetime import timedelta
from typing import NamedTuple

from dispatcher.api.actions import Deferred, UpdateStatus
from dispatcher.api.conditions import Why
from dispatcher.api.config import RequeuingStrategy, WaitForPodsReady
from dispatcher.api.meta import Instant
from dispatcher.api.workload import (
    AWAITS_REPLACEMENTS,
    DEACTIVATION_TARGET,
    PODS_READY,
    ReclaimablePods,
    RequeueState,
    Workload,
)
from dispatcher.backoff import Backoff
from dispatcher.jobs.base import Job
from dispatcher.jobs.pod_group import GroupOfPods
from dispatcher.placement.cycle.copies import ending_of, has_ended
from dispatcher.queueing import transitions

_TIMED_OUT = "PodsReadyTimeout"
_TOO_OFTEN = "RequeuingLimitExceeded"
_RECOVERING = Why("WaitForRecovery", "Its pods were ready, and some no longer are")


class Observation(NamedTuple):
    """A job in the cluster that runs it, as far as that can be seen now."""

    job: Job | None
    # On a hub, this is the Workload's copy on the worker.
    copy: Workload | None = None


def next_step(
    workload: Workload, seen: Observation, policy: WaitForPodsReady, now: Instant
) -> UpdateStatus | Deferred | None:
    if not workload.admitted or (seen.job and seen.job.outcome):
        return None
    current = _with_pod_status(workload, seen.job, now) if seen.job else workload
    # A worker keeps time too, and its clock starts a little earlier.
    ending = ending_of(seen.copy) if seen.copy and has_ended(seen.copy) else None
    verdict = ending.reason if ending else ""
    if verdict.endswith(transitions.OUT_OF_TIME) or _is_past(_time_limit(current, now), now):
        return UpdateStatus(_out_of_time(current, now))
    unseen = workload.status.cluster_name and seen.job is None
    late = not unseen and _is_past(_ready_by(current, policy), now)
    if late or verdict.endswith((_TIMED_OUT, _TOO_OFTEN)):
        return UpdateStatus(_timed_out(current, policy.requeuing_strategy, now))
    if current == workload:
        return None
    return UpdateStatus(current) if policy.block_admission else Deferred(UpdateStatus(current))


def next_deadline(workload: Workload, policy: WaitForPodsReady, now: Instant) -> Instant | None:
    deadlines = (_time_limit(workload, now), _ready_by(workload, policy))
    return min((each for each in deadlines if each and each > now), default=None)


def _with_pod_status(workload: Workload, job: Job, now: Instant) -> Workload:
    before = workload.condition(PODS_READY)
    was_ready = before is not None and before.reason != transitions.STARTING.reason
    if job.pods_ready and not job.suspended:
        if not (before and before.holds):
            why = Why("Recovered" if was_ready else "Started", "All its pods are ready")
            workload = workload.with_condition(PODS_READY, True, why, now)
    elif was_ready:
        workload = workload.with_condition(PODS_READY, False, _RECOVERING, now)
    if isinstance(job, GroupOfPods):
        workload = _with_replacements(workload, job, now)
    return workload.with_status(reclaimable_pods=_reclaimable(workload, job))


def _with_replacements(workload: Workload, group: GroupOfPods, now: Instant) -> Workload:
    if lacking := group.why_on_hold:
        return workload.with_condition(AWAITS_REPLACEMENTS, True, Why("PodsFailed", lacking), now)
    whole = Why("PodsReady", "No pod needs to be replaced")
    had_lacked = workload.holding(AWAITS_REPLACEMENTS)
    return (
        workload.with_condition(AWAITS_REPLACEMENTS, False, whole, now) if had_lacked else workload
    )


def _reclaimable(workload: Workload, job: Job) -> tuple[ReclaimablePods, ...]:
    """Count the pods that a job no longer needs. No count falls: that quota may be taken."""
    spare = {each.name: each.count for each in workload.status.reclaimable_pods}
    needed = job.pods_needed()
    for pod_set in workload.spec.pod_sets:
        now_spare = pod_set.count - max(0, needed.get(pod_set.name, pod_set.count))
        if now_spare > spare.get(pod_set.name, 0):
            spare[pod_set.name] = now_spare
    return tuple(ReclaimablePods(name, count) for name, count in spare.items())


def _is_past(deadline: Instant | None, now: Instant) -> bool:
    return deadline is not None and now >= deadline


def _time_limit(workload: Workload, now: Instant) -> Instant | None:
    most = workload.spec.maximum_execution_time_seconds
    if most is None or not workload.admitted:
        return None
    return now + timedelta(seconds=most - transitions.seconds_run(workload, now))


def _ready_by(workload: Workload, policy: WaitForPodsReady) -> Instant | None:
    admitted, ready = workload.admitted, workload.condition(PODS_READY)
    if admitted is None or (ready and ready.holds):
        return None
    if ready is None or ready.reason != _RECOVERING.reason:
        return admitted.last_transition_time + policy.timeout
    timeout = policy.timeout if policy.recovery_timeout is None else policy.recovery_timeout
    return ready.last_transition_time + timeout if timeout else None


def _out_of_time(workload: Workload, now: Instant) -> Workload:
    most = workload.spec.maximum_execution_time_seconds
    why = Why(transitions.OUT_OF_TIME, f"It ran for its maximum execution time of {most} s")
    return workload.with_condition(DEACTIVATION_TARGET, True, why, now)


def _timed_out(workload: Workload, strategy: RequeuingStrategy, now: Instant) -> Workload:
    times = ((workload.status.requeue_state or RequeueState()).count or 0) + 1
    ready, cluster = workload.condition(PODS_READY), workload.status.cluster_name
    cause = ready.reason if ready and not ready.holds else transitions.STARTING.reason
    message = "Its pods were not ready in time" + (f" on worker {cluster}" if cluster else "")
    if strategy.backoff_limit_count is not None and times > strategy.backoff_limit_count:
        why = Why(_TOO_OFTEN, f"{message}, and it has used up its backoffLimitCount")
        return workload.with_condition(DEACTIVATION_TARGET, True, why, now)
    backoff = Backoff(strategy.backoff_base_seconds, strategy.backoff_max_seconds, jitter=0.01)
    state = RequeueState(times, now + timedelta(seconds=backoff.seconds(times, workload.uid)))
    evicted = transitions.evict(workload, Why(_TIMED_OUT, message), now, cause)
    return evicted.with_status(requeue_state=state)
