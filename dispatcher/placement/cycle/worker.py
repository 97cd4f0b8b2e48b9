"""One worker's side of the dispatch cycle, in order: offer, launch, clean up, stop."""

from collections.abc import Sequence
from datetime import timedelta

from dispatcher.api import names
from dispatcher.api.actions import Create, Delete, Update, UpdateStatus, Wait
from dispatcher.api.meta import Instant, Model, Object
from dispatcher.api.workload import BLOCKED, Workload
from dispatcher.jobs.base import Job
from dispatcher.jobs.pod_group import GroupOfPods
from dispatcher.jobs.workloads import unstarted
from dispatcher.placement.cycle import migration, progress
from dispatcher.placement.cycle.copies import has_ended, job_for, ownership_of, why_ended
from dispatcher.placement.cycle.state import (
    INHERITED,
    launch_first_until,
    may_preempt_on,
    other_checks_ready,
    state_of,
    why_unreadable,
)
from dispatcher.placement.views import ClusterView, HubView
from dispatcher.queueing import gates, transitions
from dispatcher.queueing.demand import avoiding, excluding

# No event says that the hub's quota has come free, or that a Workload has become readable.
_RECHECK = timedelta(seconds=5)
# How long an operator may take to stop the pods of a job that has finished.
_POD_CLEANUP_TIMEOUT = timedelta(seconds=10)
_LAST_STATUS_TIMEOUT = timedelta(minutes=10)
_NOT_CHARGED = "it was given a flavor or a size there for which the hub has no free quota"


class Offer(Model, frozen=True):
    """Create a copy of the Workload on the worker."""

    workload: Workload
    job: Job | None


class Withdraw(Model, frozen=True):
    """Delete a copy that cannot win, and make no new offer there for a while."""

    workload: Workload
    copy: Workload
    why: str


class Launch(Model, frozen=True):
    """Create this job, suspended, on the worker that has won."""

    workload: Workload
    job: Job
    copy: Workload
    # The hub's job, if it has progress for the new one to go on from.
    earlier: Job | None = None


class PassProgressOn(Model, frozen=True):
    """Write the status of `seeded`. If the worker refuses that, let the job start afresh."""

    seeded: Job
    afresh: Job
    hub_job: Job


class SaveProgress(Model, frozen=True):
    """Write the status of the hub's job. If the hub refuses that, go on without."""

    hub_job: Job
    otherwise: Delete


class Keep(Model, frozen=True):
    """Leave a finished job for its logs, but no pod of it that still runs at `pods_deadline`."""

    workload: Workload
    job: Job
    pods_deadline: Instant
    until: Instant


class StopRemote(Model, frozen=True):
    """Read the job live, since a cache may lag, and do what `stop` then returns."""

    workload: Workload
    hub_job: Job | None = None


class CheckPods(Model, frozen=True):
    """List the pods of a job that is gone, delete orphans, and tell the hub when none is left."""


RemoteAction = (
    Offer
    | Withdraw
    | Launch
    | PassProgressOn
    | SaveProgress
    | Keep
    | StopRemote
    | Create
    | Update
    | UpdateStatus
    | Delete
    | Wait
)


def next_action(hub: HubView | None, worker: ClusterView, now: Instant) -> RemoteAction:
    """Return what to do on a worker about one Workload. `hub` is None if the Workload is gone."""
    if hub is None:
        return _remove_all(worker) or Wait()
    workload, cluster = hub.workload, hub.workload.status.cluster_name
    if why_unreadable(workload):
        return Wait(now + _RECHECK if worker.copies or worker.jobs else None)
    if migration.is_unsettled(workload) and not cluster:
        return Wait()
    if cluster != worker.name:
        return offer(hub, worker, now)
    copy, _ = worker.winner(workload)
    if copy and ownership_of(copy) is None:
        # Kueue made this copy. With our labels, it is known as ours once the Workload is gone.
        labels = worker.ownership_of_winner(workload).labels()
        return Update(copy.with_labels(labels).with_annotation(names.CLUSTER, worker.name))
    if workload.finished:
        return clean_up(hub, worker, now)
    if workload.evicted:
        return Wait() if worker.stopped_cycle == workload.cycle else StopRemote(workload, hub.job)
    return launch(hub, worker)


# Offer.


def offer(hub: HubView, worker: ClusterView, now: Instant) -> RemoteAction:
    """Keep one copy on a worker while it is nominated, and none otherwise."""
    workload, state = hub.workload, state_of(hub.workload)
    wanted = (
        worker.name in workload.status.nominated_cluster_names
        and state.loss_policy is not None
        and state.loss_policy.cycle == workload.cycle
        and workload.holds_quota
        and workload.spec.active
        and not (workload.evicted or workload.deleting)
        and hub.check is not None
        and other_checks_ready(workload, hub.check)
    )
    passed_over = state.passed_over_at(now).get(worker.name) if wanted else None
    if not wanted and worker.copies and (until := launch_first_until(workload, now)):
        return Wait(until)
    if not wanted or passed_over:
        return _remove_all(worker) or Wait(passed_over.until if passed_over else None)
    worker, idle = (
        worker.with_limits(hub.limits),
        Wait(None if hub.limits is None else now + _RECHECK),
    )
    if worker.withholds_offer(workload):
        return (None if worker.connecting else _remove_all(worker)) or idle
    if live := [copy for copy in worker.copies_of(workload) if not has_ended(copy)]:
        return _update_offer(hub, worker, live, now) or idle
    return _new_offer(hub, worker, now)


def _new_offer(hub: HubView, worker: ClusterView, now: Instant) -> RemoteAction:
    for ended in worker.copies_of(hub.workload):
        if not ended.deleting:
            return Withdraw(hub.workload, ended, why_ended(ended))
    failure = worker.failure_in(hub.workload.cycle)
    if failure and failure.retry_at and now < failure.retry_at:
        return _remove_all(worker) or Wait(failure.retry_at)
    new = Offer(worker.as_offered(hub.workload), hub.job)
    return _remove_all(worker) or (Wait() if worker.trouble else new)


def _update_offer(
    hub: HubView, worker: ClusterView, live: list[Workload], now: Instant
) -> RemoteAction | None:
    copy, may_preempt = live[0], may_preempt_on(worker.name, hub.workload)
    if worker.is_outdated(copy):
        return Delete(copy)
    # The charge is checked before a gate opens too, or victims would stop for a copy that loses.
    is_decided = copy.holds_quota or (may_preempt and copy.holding(BLOCKED))
    if is_decided and (worker.is_barred(copy, hub.workload) or not hub.can_charge(copy)):
        return Withdraw(hub.workload, copy, _NOT_CHARGED)
    excluded = worker.excluded_flavors | worker.barred_flavors(hub.workload)
    closed = worker.closed_nodes(hub.workload)
    current = copy if copy.holds_quota else avoiding(excluding(copy, excluded), closed)
    return (
        _remove_all(worker, keep=live)
        or (None if current is copy else Update(current))
        or _sync_priority(copy, hub.workload)
        or _sync_preemption_gate(copy, may_preempt, now)
    )


def _sync_priority(copy: Workload, workload: Workload) -> Update | None:
    same = copy.priority == workload.priority
    return None if same else Update(copy.with_spec(priority=workload.priority))


def _sync_preemption_gate(copy: Workload, may_preempt: bool, now: Instant) -> UpdateStatus | None:
    if copy.holds_quota or not copy.spec.preemption_gates or gates.is_gated(copy) != may_preempt:
        return None
    if may_preempt and not copy.holding(BLOCKED):
        return None
    return UpdateStatus(gates.with_gates(copy, opened=may_preempt, now=now))


# Launch.


def launch(hub: HubView, worker: ClusterView) -> RemoteAction:
    """Create the job on the worker that has won, and then pass on the edits that it may take."""
    workload, job = hub.workload, hub.job
    copy, remote = worker.winner(workload)
    if stray := _remove_all(worker, keep=[copy, remote]):
        return stray
    if copy is None or has_ended(copy):
        return Wait()
    # A copy gets one job. A second would run beside any pods that the first has left.
    ownership = worker.ownership_of_winner(workload)
    if remote is None and not copy.adopted and job:
        new = job_for(unstarted(job, workload), copy, ownership, worker.name)
        has_progress = job.keeps_progress and progress.carried(job, new)
        return Launch(workload, new, copy, job if has_progress else None)
    if remote and job and progress.is_held_back(remote):
        seeded, released = progress.carried(job, remote), progress.let_go(remote, copy)
        return PassProgressOn(seeded, released, job) if seeded else Update(released)
    if remote and job and (edit := remote.following(job)):
        return edit
    if (
        isinstance(remote, GroupOfPods)
        and isinstance(job, GroupOfPods)
        and remote.lacks_pods_of(job)
    ):
        whole = job_for(job, copy, ownership, worker.name)
        if joined := remote.joined_by(whole, job, has_started=copy.adopted):
            return Launch(workload, joined, copy)
    return _sync_priority(copy, workload) or Wait()


# Clean up.


def clean_up(hub: HubView, worker: ClusterView, now: Instant) -> RemoteAction:
    """Delete a finished job and its copy, once the hub has the result and the logs have expired."""
    workload, job = hub.workload, hub.job
    if job and not job.outcome and names.IN_USE in workload.metadata.finalizers:
        return Wait()  # The hub's job does not show the result yet.
    assert workload.finished is not None
    ended, (copy, remote) = workload.finished.last_transition_time, worker.winner(workload)
    wanted = job and not (job.deleting or workload.deleting) and now < ended + hub.keep_finished
    if job and remote and remote.is_external and not remote.deleting:
        # Only its last status tells its result, and that may come after its copy's.
        if job.mirroring(remote, now) is not job and now < ended + _LAST_STATUS_TIMEOUT:
            return Wait(ended + _LAST_STATUS_TIMEOUT)
        return Wait(ended + hub.keep_finished) if wanted else Delete(remote, True, "Foreground")
    if wanted and remote and remote.unreadable:
        return Wait(ended + hub.keep_finished)
    if not (wanted and remote and remote.outcome and not remote.deleting):
        return _remove_all(worker) or Wait()
    keep = Keep(workload, remote, ended + _POD_CLEANUP_TIMEOUT, ended + hub.keep_finished)
    return _remove_all(worker, keep=[copy, remote]) or keep


def _remove_all(worker: ClusterView, keep: Sequence[Object | None] = ()) -> Delete | None:
    """Return the next deletion that clears a worker of this Workload's objects, except `keep`."""
    kept = {each.uid for each in keep if each}
    jobs = [each for each in worker.jobs if each.uid not in kept and not each.deleting]
    copies = [each for each in worker.copies if each.uid not in kept and not each.deleting]
    for job in jobs:
        # A job that may have pods goes first, and its name stays taken until they are gone. A
        # finished job goes after its copy, unless Kueue made it: only its copy identifies it.
        if not (job.outcome and copies) or job.labels.get(names.CYCLE) == str(INHERITED):
            return Delete(job, propagation="Background" if job.outcome else "Foreground")
    return Delete(copies[0]) if copies else None


# Stop.


def stop(
    workload: Workload, worker: ClusterView, live_job: Job | None, hub_job: Job | None = None
) -> Update | SaveProgress | Delete | Wait | CheckPods:
    """Return the next step of an eviction: deactivate the copy, suspend the job, delete both."""
    (copy, _), ours = worker.winner(workload), worker.ownership_of_winner(workload)
    # The copy is deactivated first, so that even a job whose create lands late cannot start.
    if copy and copy.spec.active and not copy.finished:
        return Update(copy.with_spec(active=False))
    if live_job and (found := ownership_of(live_job)) and found.pod_labels() == ours.pod_labels():
        if live_job.unreadable and workload.deleting and not live_job.deleting:
            return Delete(live_job, propagation="Foreground")  # Its owner wants no result.
        if isinstance(live_job, GroupOfPods) and live_job.deleting:
            released = live_job.releasing(live_job.members)  # Kueue would wait for replacements.
            return Wait() if released is live_job else Update(released)
        if live_job.deleting or live_job.unreadable or (live_job.outcome and found == ours):
            return Wait()
        if live_job.outcome or live_job.may_be_deleted:
            # The delete is conditional, or a result that arrives just now would be lost. An
            # external framework's pods may lack our labels, so its job must outlast them.
            delete = Delete(live_job, True, "Foreground" if live_job.is_external else "Background")
            is_wanted = (
                hub_job and hub_job.keeps_progress and not (hub_job.outcome or hub_job.deleting)
            )
            saved = progress.carried(live_job, hub_job) if hub_job and is_wanted else None
            return SaveProgress(saved, delete) if saved else delete
        return Wait() if (stopping := live_job.stopping()) is live_job else Update(stopping)
    if copy and transitions.outcome_of(copy):
        return Wait()
    return Delete(copy, unchanged=True) if copy and not copy.deleting else CheckPods()
