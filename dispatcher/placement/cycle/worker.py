"""What one worker should be told about one Workload, given where its cycle stands on the hub."""

from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import NamedTuple

from dispatcher.api import names
from dispatcher.api.actions import Delete, Update, UpdateStatus, Wait
from dispatcher.api.meta import Instant, Model, Object
from dispatcher.api.workload import BLOCKED, Workload
from dispatcher.jobs.base import Job
from dispatcher.jobs.workloads import unstarted
from dispatcher.placement.cycle import migration
from dispatcher.placement.cycle.copies import Ownership, job_for, ownership_for, ownership_of
from dispatcher.placement.cycle.keeping import TIDYING
from dispatcher.placement.cycle.state import (
    INHERITED,
    Winner,
    job_kind,
    may_preempt_on,
    state_of,
    why_unreadable,
    winner_of,
)
from dispatcher.placement.strategies.race import head_start, other_checks_ready
from dispatcher.placement.views import ClusterView, has_ended, why_ended
from dispatcher.queueing import gates, transitions
from dispatcher.queueing.demand import excluding
from dispatcher.queueing.recharge import Limits

# No event tells a link that quota has come free on the hub, or that a Workload which no longer
# names its worker has become readable.
_RECHECK = timedelta(seconds=5)
_NOT_CHARGED = "it was given a flavor or a size there for which the hub has no free quota"


class HubView(NamedTuple):
    workload: Workload
    job: Job | None
    # The MultiKueue check that the Workload is under, if this worker may be offered it.
    check: str | None
    keep_finished: timedelta = timedelta()
    # What the hub could not charge it now on this worker, if that depends on free quota.
    limits: Limits | None = None
    # Whether the hub has the quota for a run as this copy.
    can_charge: Callable[[Workload], bool] = lambda copy: True

    @property
    def kind(self) -> str:
        return job_kind(self.workload)


class Offer(Model, frozen=True):
    workload: Workload
    job: Job | None
    ownership: Ownership


class Withdraw(Model, frozen=True):
    """This offer cannot win, as when an admission check of the worker's has turned it down."""

    copy: Workload
    ownership: Ownership
    why: str


class Launch(Model, frozen=True):
    workload: Workload
    job: Job
    ownership: Ownership


class StopRemote(Model, frozen=True):
    """Stop the job and see its pods gone. Caches will not do for this: see `next_stop_step`."""

    workload: Workload
    winner: Winner


class Keep(Model, frozen=True):
    """A finished job stays for its logs, unless pods of it still run after `tidy_by`."""

    workload: Workload
    job: Job
    tidy_by: Instant
    until: Instant


RemoteAction = Offer | Withdraw | Launch | StopRemote | Keep | Update | UpdateStatus | Delete | Wait


def next_action(
    hub: HubView | None, worker: ClusterView, origin: str, now: Instant
) -> RemoteAction:
    if hub is None:
        return _remove(worker) or Wait()
    workload = hub.workload
    ownership, winner = ownership_for(workload, origin), winner_of(workload)
    if why_unreadable(workload):
        return Wait(now + _RECHECK if worker.copies or worker.jobs else None)
    if migration.is_unsettled(workload) and not workload.status.cluster_name:
        return Wait()
    if workload.status.cluster_name != worker.name or winner is None:
        return _as_nominee(hub, worker, ownership, now)
    ownership = ownership._replace(cycle=winner.cycle)
    if (copy := worker.copy_named(winner.copy)) and ownership_of(copy) is None:
        # Kueue made it. Marked, it and its job are known as ours when the Workload has gone.
        return Update(
            copy.with_labels(ownership.labels()).with_annotation(names.CLUSTER, worker.name)
        )
    if workload.finished:
        return _after_finishing(hub, worker, ownership, winner, now)
    if workload.evicted:
        return Wait() if worker.cleared == workload.cycle else StopRemote(workload, winner)
    return _as_winner(hub, worker, ownership, winner)


def _after_finishing(
    hub: HubView, worker: ClusterView, ownership: Ownership, winner: Winner, now: Instant
) -> RemoteAction:
    workload, job, remote = hub.workload, hub.job, worker.job_of(ownership)
    if job and not job.outcome and names.IN_USE in workload.metadata.finalizers:
        return Wait()  # the hub's job does not show the result yet
    assert workload.finished is not None
    ended = workload.finished.last_transition_time
    wanted = job and not (job.deleting or workload.deleting) and now < ended + hub.keep_finished
    if not (wanted and remote and remote.outcome and not remote.deleting):
        return _remove(worker) or Wait()
    kept = [each for each in (worker.copy_named(winner.copy), remote) if each]
    return _remove(worker, kept) or Keep(
        workload, remote, ended + TIDYING, ended + hub.keep_finished
    )


def _as_nominee(
    hub: HubView, worker: ClusterView, ownership: Ownership, now: Instant
) -> RemoteAction:
    workload = hub.workload
    loss_policy = state_of(workload).loss_policy
    wanted = (
        worker.name in workload.status.nominated_cluster_names
        and loss_policy is not None
        and loss_policy.cycle == ownership.cycle
        and workload.holds_quota
        and workload.spec.active
        and not (workload.evicted or workload.deleting)
        and hub.check is not None
        and other_checks_ready(workload, hub.check)
    )
    passed_over = state_of(workload).passed_over_at(now).get(worker.name) if wanted else None
    if not wanted and worker.copies and (until := head_start(workload, now)):
        return Wait(until)
    if not wanted or passed_over:
        return _remove(worker) or Wait(passed_over.until if passed_over else None)
    return _keep_offered(hub, worker.within(hub.limits), ownership, now)


def _keep_offered(
    hub: HubView, worker: ClusterView, ownership: Ownership, now: Instant
) -> RemoteAction:
    workload = hub.workload
    rest = Wait(None if hub.limits is None else now + _RECHECK)
    if worker.withholds_offer(workload):
        return (None if worker.connecting else _remove(worker)) or rest
    standing = [copy for copy in worker.copies_of(ownership) if not has_ended(copy)]
    if not standing:
        return _offer_anew(hub, worker, ownership, now)
    copy = standing[0]
    its_turn = may_preempt_on(worker.name, workload)
    # Also before it may preempt, or its victims would stop for a copy that cannot win.
    if (copy.holds_quota or (its_turn and copy.holding(BLOCKED))) and not hub.can_charge(copy):
        return Withdraw(copy, ownership, _NOT_CHARGED)
    current = copy if copy.holds_quota else excluding(copy, worker.excluded_flavors)
    return (
        _remove(worker, keep=standing)
        or (None if current is copy else Update(current))
        or _reprioritise(copy, workload)
        or _work_the_gate(copy, its_turn, now)
        or rest
    )


def _work_the_gate(copy: Workload, its_turn: bool, now: Instant) -> UpdateStatus | None:
    if copy.holds_quota or not copy.spec.preemption_gates or gates.is_gated(copy) != its_turn:
        return None
    if its_turn and not copy.holding(BLOCKED):
        return None
    return UpdateStatus(gates.with_gates(copy, opened=its_turn, now=now))


def _offer_anew(
    hub: HubView, worker: ClusterView, ownership: Ownership, now: Instant
) -> RemoteAction:
    for spent in worker.copies_of(ownership):
        if not spent.deleting:
            return Withdraw(spent, ownership, why_ended(spent))
    create_failure = worker.create_failure_in(ownership.cycle)
    if create_failure and create_failure.retry_at and now < create_failure.retry_at:
        return _remove(worker) or Wait(create_failure.retry_at)
    offer = Offer(worker.as_offered(hub.workload), hub.job, ownership)
    return _remove(worker) or (Wait() if worker.trouble else offer)


def _as_winner(
    hub: HubView, worker: ClusterView, ownership: Ownership, winner: Winner
) -> RemoteAction:
    copy, remote = worker.copy_named(winner.copy), worker.job_of(ownership)
    if stray := _remove(worker, keep=[each for each in (copy, remote) if each]):
        return stray
    if copy is None or has_ended(copy):
        return Wait()
    # A second job for one copy would run beside whatever the first has left.
    if remote is None and not copy.adopted and hub.job is not None:
        return Launch(
            hub.workload,
            job_for(unstarted(hub.job, hub.workload), copy, ownership, worker.name),
            ownership,
        )
    if remote and hub.job and (edited := remote.with_edits_of(hub.job)) is not remote:
        return Update(edited)
    return _reprioritise(copy, hub.workload) or Wait()


def _reprioritise(copy: Workload, workload: Workload) -> Update | None:
    if copy.priority == workload.priority:
        return None
    return Update(copy.with_spec(priority=workload.priority))


def _remove(worker: ClusterView, keep: Sequence[Object] = ()) -> Delete | None:
    """A job that may have pods goes first, and keeps its name taken until they are gone."""
    kept = {each.uid for each in keep}
    jobs = [each for each in worker.jobs if each.uid not in kept and not each.deleting]
    copies = [each for each in worker.copies if each.uid not in kept and not each.deleting]
    for job in jobs:
        # A finished job goes after its copy, or the garbage collector would go for that as well.
        # But Kueue's job is known by its copy.
        if not (job.outcome and copies) or job.labels.get(names.CYCLE) == str(INHERITED):
            return Delete(job, propagation="Background" if job.outcome else "Foreground")
    return Delete(copies[0]) if copies else None


class CheckPods(Model, frozen=True):
    """The job is gone. What is left is to see that its pods are."""


def next_stop_step(
    copy: Workload | None, live_job: Job | None, ownership: Ownership
) -> Update | Delete | Wait | CheckPods:
    """One step of taking a job back. `ownership` is that of the cycle in which it was launched."""
    # First, so that even a job whose create lands late can never be started.
    if copy and copy.spec.active and not copy.finished:
        return Update(copy.with_spec(active=False))
    found = ownership_of(live_job) if live_job else None
    if live_job and found and found.pod_labels() == ownership.pod_labels():
        if live_job.deleting or (live_job.outcome and found == ownership):
            return Wait()
        if live_job.outcome or live_job.stopped or not live_job.resumable:
            # Only at this version, or a result that arrives just now would be lost.
            return Delete(live_job, unchanged=True)
        return Wait() if (stopping := live_job.stopping()) is live_job else Update(stopping)
    if copy and transitions.outcome_of(copy):
        return Wait()
    return Delete(copy, unchanged=True) if copy and not copy.deleting else CheckPods()
