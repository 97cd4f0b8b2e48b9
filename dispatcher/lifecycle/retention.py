"""Deletes what has been over for long enough, by `objectRetentionPolicies`."""

from dispatcher.api.actions import Delete, Wait
from dispatcher.api.config import WorkloadRetention
from dispatcher.api.meta import Instant, Object
from dispatcher.api.workload import REQUEUED, Workload
from dispatcher.jobs.base import Job
from dispatcher.queueing import transitions


def next_step(
    workload: Workload, job: Job | None, policy: WorkloadRetention, now: Instant
) -> Delete | Wait:
    """Return the deletion that is due, or the wait for it, for a Workload without quota."""
    expiry = None if workload.is_copy or workload.deleting else _expiry(workload, job, policy)
    if expiry is None:
        return Wait()
    target, due = expiry
    return Delete(target, unchanged=True) if now >= due else Wait(due)


def _expiry(
    workload: Workload, job: Job | None, policy: WorkloadRetention
) -> tuple[Object, Instant] | None:
    if workload.finished and job and job.dispatchable and job.deleted_at:
        return job, job.deleted_at  # Its operator leaves a dispatched job alone.
    if workload.finished:
        # A job without a result would get a new Workload, and run.
        if policy.after_finished is None or (job and not (job.outcome or job.is_external)):
            return None
        return workload, workload.finished.last_transition_time + policy.after_finished
    stopped = workload.condition(REQUEUED)
    if workload.spec.active or stopped is None or policy.after_deactivated_by_kueue is None:
        return None
    cause = stopped.reason.partition(f"{transitions.DEACTIVATED}DueTo")[2]
    if cause in ("", transitions.HELD.reason):
        return None  # A person has deactivated or held it.
    return job or workload, stopped.last_transition_time + policy.after_deactivated_by_kueue
