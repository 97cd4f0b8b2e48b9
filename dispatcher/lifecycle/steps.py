"""Decides the next step for a job and its Workload, on a hub and on a worker alike."""

from datetime import timedelta
from enum import Enum, auto
from typing import NamedTuple

from dispatcher.api import names
from dispatcher.api.actions import (
    Action,
    Create,
    Deferred,
    Delete,
    Update,
    UpdateStatus,
    Wait,
    Write,
)
from dispatcher.api.conditions import Why
from dispatcher.api.meta import Instant
from dispatcher.api.queues import ClusterQueue, LocalQueue
from dispatcher.api.workload import (
    AWAITS_REPLACEMENTS,
    BLOCKED,
    DEACTIVATION_TARGET,
    QUOTA_RESERVED,
    REQUEUED,
    CheckState,
    Workload,
)
from dispatcher.jobs import workloads
from dispatcher.jobs.base import Job
from dispatcher.jobs.composite import Composite
from dispatcher.jobs.pod_group import GroupOfPods
from dispatcher.lifecycle import hold
from dispatcher.placement import reasons
from dispatcher.placement.cycle import progress
from dispatcher.placement.cycle.copies import may_adopt
from dispatcher.queueing import gates, transitions
from dispatcher.queueing.scheduler import Scheduler
from dispatcher.queueing.setup import Priority, Setup, checks_for
from dispatcher.queueing.waiting.held import ON_HOLD

DELETED = "Deleted"
_JOB_CHANGED = "JobChanged"
_LIFTED = {
    _JOB_CHANGED: Why("Rewritten", "It matches its job again"),
    "ClusterQueueStopped": Why("ClusterQueueRestarted", "Its ClusterQueue admits again"),
    "LocalQueueStopped": Why("LocalQueueRestarted", "Its LocalQueue admits again"),
    transitions.DEACTIVATED: Why("Reactivated", "spec.active is true again"),
}


class Case(NamedTuple):
    workload: Workload
    # This is None for a Workload made by hand, for an offer, and once the job is being deleted.
    job: Job | None
    job_deleted: bool = False


class RunnerStep(Enum):
    """A step that the Workload's runner knows how to take."""

    RUN = auto()
    STOP = auto()
    REST = auto()
    CONCLUDE = auto()


Step = Action | RunnerStep


def manages(job: Job, setup: Setup) -> bool:
    namespace = setup.namespace_labels(job.namespace)
    return wants_queueing(job, setup) and setup.config.managed_namespaces.matches(namespace)


def wants_queueing(job: Job, setup: Setup) -> bool:
    # A Pod with a gate has nobody else to lift it.
    return bool(job.queue or job.watched) or setup.config.manage_jobs_without_queue_name


def upkeep(job: Job, workload: Workload | None) -> Write | None:
    """Remove a Pod's finalizer once its Workload has the result, which the finalizer guards."""
    if isinstance(job, Composite):
        return job.upkeep()
    needed = workload and not workload.finished if job.outcome else not job.deleting
    if needed or names.MANAGED not in job.metadata.finalizers:
        return None
    return Update(job.without_finalizer(names.MANAGED))


def despite_unreadable(job: Job, workload: Workload, now: Instant) -> Write | None:
    """Suspend an unreadable job that must stop for another reason, such as an expired lease."""
    if not job.unreadable:
        return None
    if step := _deactivation(workload, now):
        return step
    must_stop = workload.evicted and job.resumable and not job.suspended
    if must_stop and isinstance(job, Composite):
        return Delete(job.only(job.started))
    return Update(job.stopping().but(unreadable="")) if must_stop else None


def first_step(job: Job, prebuilt: Workload | None, setup: Setup, now: Instant) -> Action | Why:
    """Return the step for a job that has no Workload, or why it cannot have one."""
    if names.STATUS in job.annotations and not (job.outcome or wants_queueing(job, setup)):
        return Update(job.without_annotation(names.STATUS))  # It has left its queue.
    if job.outcome or job.deleting or not manages(job, setup):
        return Wait()
    is_free = prebuilt and not (prebuilt.adopted or prebuilt.finished or prebuilt.deleting)
    is_named = job.prebuilt_workload and not job.why_on_hold
    if prebuilt and is_named and is_free and may_adopt(job, prebuilt):
        return workloads.adoption(prebuilt, job)
    if not job.suspended:
        return workloads.halt(job, None, now)
    if job.why_on_hold:
        return Why(ON_HOLD, job.why_on_hold)
    if job.prebuilt_workload:
        missing = f"the prebuilt Workload {job.prebuilt_workload} is missing or not free"
        return Why("Misconfigured", missing)
    for flaw in job.flaws():
        return Why("Misconfigured", flaw)
    if prebuilt:
        return Why(
            "Misconfigured", f"its group's name is that of another Workload, {prebuilt.name}"
        )
    priority = setup.priority_of(job)
    if isinstance(priority, Why):
        return priority
    workload = workloads.workload_for(job, setup.config.integrations.label_keys_to_copy, now)
    return Create(hold.in_step(_with_priority(workload, priority), job))


def next_step(case: Case, scheduler: Scheduler, now: Instant) -> Step:
    workload, job, _ = case
    if workload.finished:
        return RunnerStep.CONCLUDE
    if job and job.outcome and not workload.status.cluster_name and not _pods_stay(case, now):
        return UpdateStatus(transitions.finish(workload, transitions.result(job.outcome), now))
    if workload.deleting and job and not job.resumable and not job.outcome:
        return workloads.halt(job, workload, now)
    if workload.evicted and (workload.holds_quota or workload.status.cluster_name):
        return RunnerStep.STOP
    if job and (steered := hold.in_step(workload, job)) is not workload:
        return Update(steered)
    if job and (joined := workloads.with_new_members(workload, job)) is not workload:
        return Update(joined)
    if job and job.is_external:  # Its own controller keeps its Workload in step with it.
        case = case._replace(job=None)
    if step := _deactivation(workload, now) or _out_of_sync(case, scheduler.setup, now):
        return step
    if workload.holds_quota:
        return _with_quota(case, scheduler, now)
    return _without_quota(case, scheduler, now)


def _pods_stay(case: Case, now: Instant) -> bool:
    """True if a job that has finished still runs pods, and so must keep its quota."""
    until = case.job.pods_stay_until if case.job and case.workload.admitted else None
    return until is not None and now < until


def once_stopped(case: Case, scheduler: Scheduler, now: Instant) -> Action:
    """Return the step that follows when an evicted Workload's pods are gone."""
    workload, job, _ = case
    if workload.deleting and workload.metadata.finalizers == (names.IN_USE,):
        return Update(workload.without_finalizer(names.IN_USE))
    if (late := workload.checks_in("Retry")) and not workload.checks_in("Rejected"):
        workload = _retry(workload, late, now)
    if workload.evicted and workload.evicted.reason == _JOB_CHANGED:
        # It is rewritten first, or it could be given quota for what the job no longer is.
        outdated = workload.with_status(reclaimable_pods=())
        return UpdateStatus(transitions.release(outdated, False, now))
    if workload.status.cluster_name:
        workload = workload.with_status(reclaimable_pods=progress.spare_pods(workload, job))
    # A job that was held as it stopped must not have a turn in the queue first.
    steered = workloads.with_hold_of(hold.in_step(case.workload, job), job) if job else None
    if steered and steered is not case.workload:
        return Update(steered)
    requeues = not case.job_deleted and _may_requeue(workload, scheduler)
    return UpdateStatus(transitions.release(workload, requeues, now))


def once_concluded(workload: Workload) -> Action:
    """Return the step that follows when a finished Workload's job shows its result."""
    return workloads.release(workload) if names.IN_USE in workload.metadata.finalizers else Wait()


def _deactivation(workload: Workload, now: Instant) -> Write | None:
    target, evicted = workload.holding(DEACTIVATION_TARGET), workload.evicted
    if workload.spec.active:
        if target:
            return Update(workload.with_spec(active=False))
        for check in workload.checks_in("Rejected"):
            why = Why("AdmissionCheck", _verdict(check.name, "rejected it", check.message))
            return UpdateStatus(workload.with_condition(DEACTIVATION_TARGET, True, why, now))
        return None
    done = evicted and evicted.reason.startswith(transitions.DEACTIVATED)
    if target or not done or workload.holding(REQUEUED):
        return UpdateStatus(transitions.deactivate(workload, now))
    return None


def _out_of_sync(case: Case, setup: Setup, now: Instant) -> Action | None:
    """End a prebuilt Workload that does not match its job, since hubq may not rewrite it."""
    workload, job, _ = case
    if job is None or not job.prebuilt_workload or job.was_started_for(workload.name):
        return None
    if job.suspended and not workload.status.cluster_name and (how := _drift(workload, job, setup)):
        why = Why("OutOfSync", f"the job does not match its Workload: {how}")
        return UpdateStatus(transitions.finish(workload, why, now))
    return None


def _with_quota(case: Case, scheduler: Scheduler, now: Instant) -> Step:
    workload, job, _ = case
    admission = workload.status.admission
    assert admission is not None
    if retrying := workload.checks_in("Retry"):
        return UpdateStatus(_retry(workload, retrying, now))
    if why := _job_gone_or_changed(case, scheduler.setup) or _queue_stopped(workload, scheduler):
        return UpdateStatus(transitions.evict(workload, why, now))
    if queue := scheduler.queue(admission.cluster_queue).object:
        checked = transitions.with_checks(workload, checks_for(queue, admission), now)
        if checked is not workload:
            return UpdateStatus(checked)
    prioritised = _reprioritised(workload, job, scheduler.setup)
    return RunnerStep.RUN if prioritised == workload else Update(prioritised)


def _retry(workload: Workload, checks: list[CheckState], now: Instant) -> Workload:
    message = "; ".join(_verdict(each.name, "asked for a retry", each.message) for each in checks)
    evicted = transitions.evict(workload, Why("AdmissionCheck", message), now)
    delays = [
        min(each.last_transition_time, now) + timedelta(seconds=each.requeue_after_seconds)
        for each in checks
        if each.requeue_after_seconds
    ]
    until = max(filter(None, (*delays, transitions.requeue_at(workload))), default=None)
    return transitions.held_back(evicted, until)


def _verdict(check: str, verdict: str, message: str) -> str:
    return f"Admission check {check} {verdict}: {message}".removesuffix(": ")


def _drift(workload: Workload, job: Job, setup: Setup) -> str | None:
    """Say how a job differs from its Workload, apart from what a LimitRange has filled in."""
    how = workloads.drift(workload, job)
    if how == workloads.OTHER_RESOURCES and workload.is_copy:
        charged = setup.demands_of(workload)
        actual = setup.demands_of(workload.with_spec(pod_sets=job.pod_sets()))
        if not isinstance(charged, Why) and not isinstance(actual, Why):
            return None if [d.per_pod for d in charged] == [d.per_pod for d in actual] else how
    return how


def _job_gone_or_changed(case: Case, setup: Setup) -> Why | None:
    workload, job, job_deleted = case
    if job_deleted or workload.deleting:
        return Why(DELETED, f"The {'job' if job_deleted else 'Workload'} was deleted")
    if job is None:
        return None
    if job.outcome:
        marked = Why(_JOB_CHANGED, "The job was marked as finished on the hub")
        return None if job.pods_stay_until else marked
    if job.queue != workload.spec.queue_name and not workload.admitted:
        return Why(_JOB_CHANGED, "The job's queue label changed")
    if not workload.admitted and _changes_kind_of_class(workload, job, setup):
        return Why(_JOB_CHANGED, "The job was given a priority class")
    if not (workload.admitted or job.prebuilt_workload) and job.why_on_hold:
        return Why(_JOB_CHANGED, f"The job changed: {job.why_on_hold}")
    how = _drift(workload, job, setup)
    if how is None and workloads.was_edited(workload, job):
        how = "its pod template was edited"
    if how is None and job.is_edited_freely and not job.prebuilt_workload:
        how = next(job.flaws(), None)
    return Why(_JOB_CHANGED, f"The job changed: {how}") if how else None


def _queue_stopped(workload: Workload, scheduler: Scheduler) -> Why | None:
    """Say why a stopped queue evicts. `Hold` and a deletion spare what is admitted already."""
    stopping = ("HoldAndDrain",) if workload.admitted else ("HoldAndDrain", "Hold", "gone")
    local, queue = _queues_of(workload, scheduler)
    if (local.spec.stop_policy if local else "gone") in stopping:
        return Why("LocalQueueStopped", f"LocalQueue {workload.spec.queue_name} is stopped")
    if queue and queue.spec.stop_policy in stopping:
        return Why("ClusterQueueStopped", f"ClusterQueue {queue.name} is stopped")
    if (queue is None or queue.deleting) and "gone" in stopping:
        return Why("ClusterQueueStopped", "Its ClusterQueue was deleted")
    return None


def _queues_of(
    workload: Workload, scheduler: Scheduler
) -> tuple[LocalQueue | None, ClusterQueue | None]:
    local = scheduler.setup.local_queues.get(workload.local_queue)
    admission = workload.status.admission
    name = admission.cluster_queue if admission else local.spec.cluster_queue if local else ""
    return local, scheduler.queue(name).object


def _without_quota(case: Case, scheduler: Scheduler, now: Instant) -> Step:
    workload, job, job_deleted = case
    if workload.deleting:
        return once_concluded(workload)
    if job_deleted and workload.owner is None:
        orphaned = Why("OwnerNotFound", "The job was deleted")
        return UpdateStatus(transitions.finish(workload, orphaned, now))
    if job_deleted or (job and not wants_queueing(job, scheduler.setup)):
        return Delete(workload)
    if job and not job.suspended:
        return workloads.halt(job, workload, now)
    if job and not job.prebuilt_workload and not isinstance(job, GroupOfPods) and any(job.flaws()):
        return Delete(workload)  # The job was edited, and will say why it gets no other Workload.
    current = workloads.in_step(workload, job) if job else workload
    current = _reprioritised(current, job, scheduler.setup)
    if current.spec.pod_sets != workload.spec.pod_sets and workload.status.reclaimable_pods:
        return UpdateStatus(workload.with_status(reclaimable_pods=()))
    if current != workload:
        return Update(current)
    if job and not job.may_run_here:
        spare = progress.spare_pods(workload, job)
        if spare != workload.status.reclaimable_pods:
            return UpdateStatus(workload.with_status(reclaimable_pods=spare))
    if (requeued := _requeued(workload, scheduler, now)) is not workload:
        return UpdateStatus(requeued)
    explained = _explained(workload, scheduler, now)
    if explained.holding(BLOCKED) and not workload.holding(BLOCKED):
        return UpdateStatus(explained)  # Whoever opens its gate waits for this write.
    return RunnerStep.REST if explained == workload else Deferred(UpdateStatus(explained))


def _may_requeue(workload: Workload, scheduler: Scheduler) -> bool:
    stopped = (each and each.spec.stop_policy != "None" for each in _queues_of(workload, scheduler))
    return workload.spec.active and not any(stopped) and not transitions.requeue_at(workload)


def _requeued(workload: Workload, scheduler: Scheduler, now: Instant) -> Workload:
    until, requeued = transitions.requeue_at(workload), workload.condition(REQUEUED)
    if until and until <= now:
        workload = transitions.held_back(workload, None)
    if requeued is None or requeued.holds or not _may_requeue(workload, scheduler):
        return workload
    cause = requeued.reason.partition("DueTo")[0]
    why = _LIFTED.get(cause, Why("BackoffFinished", "Its backoff is over"))
    return workload.with_condition(REQUEUED, True, why, now)


def _explained(workload: Workload, scheduler: Scheduler, now: Instant) -> Workload:
    why = scheduler.why_waiting(workload)
    if why is None:
        return workload
    _, queue = _queues_of(workload, scheduler)
    checked = transitions.with_checks(workload, checks_for(queue, None) if queue else (), now)
    requested = checked.with_status(resource_requests=scheduler.requests_of(workload))
    if isinstance(why, reasons.NoWorker):
        requested = reasons.with_reasons(requested, why.reasons, now)
    if why.reason == ON_HOLD and workload.evicted and names.IS_GROUP in workload.annotations:
        awaited = Why(workload.evicted.reason, why.message)
        requested = requested.with_condition(AWAITS_REPLACEMENTS, True, awaited, now)
    return gates.blocked_or_not(requested, why, now).with_condition(QUOTA_RESERVED, False, why, now)


def _changes_kind_of_class(workload: Workload, job: Job, setup: Setup) -> bool:
    """True if a job has gained a WorkloadPriorityClass. Kueue's CRD forbids that under quota."""
    ref = workload.spec.priority_class_ref
    by_workload_class = ref is not None and ref.kind == "WorkloadPriorityClass"
    is_new = names.PRIORITY_CLASS in job.labels and not (by_workload_class or job.prebuilt_workload)
    return is_new and isinstance(setup.priority_of(job), Priority)


def _reprioritised(workload: Workload, job: Job | None, setup: Setup) -> Workload:
    """Give a Workload its class's priority, unless a person has set another by hand."""
    ref = workload.spec.priority_class_ref
    by_workload_class = ref is not None and ref.kind == "WorkloadPriorityClass"
    priority: Priority | Why | None = None
    if workload.is_copy:
        return workload
    if job and names.PRIORITY_CLASS in job.labels:
        priority = setup.priority_of(job)
        if isinstance(priority, Priority) and workload.holds_quota and not by_workload_class:
            return workload.with_spec(priority=priority.value)  # Kueue's CRD fixes the reference.
    elif ref and by_workload_class:
        priority = setup.workload_priority(ref.name)
    elif job and not (workload.holds_quota or job.prebuilt_workload):
        priority = setup.priority_of(job) if job.pod_priority_class else None
        priority = None if isinstance(priority, Priority) and priority.ref == ref else priority
    if not isinstance(priority, Priority):
        return workload
    given = workload.annotations.get(names.CLASS_PRIORITY, str(workload.priority))
    set_by_hand = priority.ref == ref and given != str(workload.priority)
    return workload if set_by_hand else _with_priority(workload, priority)


def _with_priority(workload: Workload, priority: Priority) -> Workload:
    if priority.ref and priority.ref.kind == "WorkloadPriorityClass":
        workload = workload.with_annotation(names.CLASS_PRIORITY, str(priority.value))
    return workload.with_spec(priority=priority.value, priority_class_ref=priority.ref)
