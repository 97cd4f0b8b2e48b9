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
from dispatcher.placement.cycle.copies import Mark, job_for, mark_for, mark_on
from dispatcher.placement.cycle.keeping import TIDYING
from dispatcher.placement.cycle.state import (
    INHERITED,
    Winner,
    job_kind,
    may_preempt_on,
    record_of,
    why_unreadable,
    winner_of,
)
from dispatcher.placement.strategies.race import head_start, other_checks_ready
from dispatcher.placement.views import Site, is_spent, why_spent
from dispatcher.queueing import gates, transitions
from dispatcher.queueing.demand import excluding
from dispatcher.queueing.recharge import Limits

# No event tells a link that quota has come free on the hub, or that a Workload which no longer
# names its worker has become readable.
_RECHECK = timedelta(seconds=5)
_NOT_CHARGED = "it was given a flavor or a size there for which the hub has no free quota"


class OnHub(NamedTuple):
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
    mark: Mark


class Withdraw(Model, frozen=True):
    """This offer cannot win, as when an admission check of the worker's has turned it down."""

    copy: Workload
    mark: Mark
    why: str


class Launch(Model, frozen=True):
    workload: Workload
    job: Job
    mark: Mark


class Recall(Model, frozen=True):
    """Stop the job and see its pods gone. Caches will not do for this: see `next_recall`."""

    workload: Workload
    winner: Winner


class Keep(Model, frozen=True):
    """A finished job stays for its logs, unless pods of it still run after `tidy_by`."""

    workload: Workload
    job: Job
    tidy_by: Instant
    until: Instant


Errand = Offer | Withdraw | Launch | Recall | Keep | Update | UpdateStatus | Delete | Wait


def next_errand(hub: OnHub | None, site: Site, origin: str, now: Instant) -> Errand:
    if hub is None:
        return _remove(site) or Wait()
    workload = hub.workload
    mark, winner = mark_for(workload, origin), winner_of(workload)
    if why_unreadable(workload):
        return Wait(now + _RECHECK if site.copies or site.jobs else None)
    if migration.is_unsettled(workload) and not workload.status.cluster_name:
        return Wait()
    if workload.status.cluster_name != site.name or winner is None:
        return _as_nominee(hub, site, mark, now)
    mark = mark._replace(cycle=winner.cycle)
    if (copy := site.copy_named(winner.copy)) and mark_on(copy) is None:
        # Kueue made it. Marked, it and its job are known as ours when the Workload has gone.
        return Update(copy.with_labels(mark.labels()).with_annotation(names.CLUSTER, site.name))
    if workload.finished:
        return _after_finishing(hub, site, mark, winner, now)
    if workload.evicted:
        return Wait() if site.cleared == workload.cycle else Recall(workload, winner)
    return _as_winner(hub, site, mark, winner)


def _after_finishing(hub: OnHub, site: Site, mark: Mark, winner: Winner, now: Instant) -> Errand:
    workload, job, remote = hub.workload, hub.job, site.job_of(mark)
    if job and not job.outcome and names.IN_USE in workload.metadata.finalizers:
        return Wait()  # the hub's job does not show the result yet
    assert workload.finished is not None
    ended = workload.finished.last_transition_time
    wanted = job and not (job.deleting or workload.deleting) and now < ended + hub.keep_finished
    if not (wanted and remote and remote.outcome and not remote.deleting):
        return _remove(site) or Wait()
    kept = [each for each in (site.copy_named(winner.copy), remote) if each]
    return _remove(site, kept) or Keep(workload, remote, ended + TIDYING, ended + hub.keep_finished)


def _as_nominee(hub: OnHub, site: Site, mark: Mark, now: Instant) -> Errand:
    workload = hub.workload
    terms = record_of(workload).terms
    wanted = (
        site.name in workload.status.nominated_cluster_names
        and terms is not None
        and terms.cycle == mark.cycle
        and workload.holds_quota
        and workload.spec.active
        and not (workload.evicted or workload.deleting)
        and hub.check is not None
        and other_checks_ready(workload, hub.check)
    )
    passed_over = record_of(workload).passed_over_at(now).get(site.name) if wanted else None
    if not wanted and site.copies and (until := head_start(workload, now)):
        return Wait(until)
    if not wanted or passed_over:
        return _remove(site) or Wait(passed_over.until if passed_over else None)
    return _keep_offered(hub, site.within(hub.limits), mark, now)


def _keep_offered(hub: OnHub, site: Site, mark: Mark, now: Instant) -> Errand:
    workload = hub.workload
    rest = Wait(None if hub.limits is None else now + _RECHECK)
    if site.holds_back(workload):
        return (None if site.connecting else _remove(site)) or rest
    standing = [copy for copy in site.copies_of(mark) if not is_spent(copy)]
    if not standing:
        return _offer_anew(hub, site, mark, now)
    copy = standing[0]
    its_turn = may_preempt_on(site.name, workload)
    # Also before it may preempt, or its victims would stop for a copy that cannot win.
    if (copy.holds_quota or (its_turn and copy.holding(BLOCKED))) and not hub.can_charge(copy):
        return Withdraw(copy, mark, _NOT_CHARGED)
    current = copy if copy.holds_quota else excluding(copy, site.excluded_flavors)
    return (
        _remove(site, keep=standing)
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


def _offer_anew(hub: OnHub, site: Site, mark: Mark, now: Instant) -> Errand:
    for spent in site.copies_of(mark):
        if not spent.deleting:
            return Withdraw(spent, mark, why_spent(spent))
    setback = site.setback_in(mark.cycle)
    if setback and setback.retry_at and now < setback.retry_at:
        return _remove(site) or Wait(setback.retry_at)
    offer = Offer(site.as_offered(hub.workload), hub.job, mark)
    return _remove(site) or (Wait() if site.trouble else offer)


def _as_winner(hub: OnHub, site: Site, mark: Mark, winner: Winner) -> Errand:
    copy, remote = site.copy_named(winner.copy), site.job_of(mark)
    if stray := _remove(site, keep=[each for each in (copy, remote) if each]):
        return stray
    if copy is None or is_spent(copy):
        return Wait()
    # A second job for one copy would run beside whatever the first has left.
    if remote is None and not copy.adopted and hub.job is not None:
        return Launch(
            hub.workload, job_for(unstarted(hub.job, hub.workload), copy, mark, site.name), mark
        )
    if remote and hub.job and (edited := remote.with_edits_of(hub.job)) is not remote:
        return Update(edited)
    return _reprioritise(copy, hub.workload) or Wait()


def _reprioritise(copy: Workload, workload: Workload) -> Update | None:
    if copy.priority == workload.priority:
        return None
    return Update(copy.with_spec(priority=workload.priority))


def _remove(site: Site, keep: Sequence[Object] = ()) -> Delete | None:
    """A job that may have pods goes first, and keeps its name taken until they are gone."""
    kept = {each.uid for each in keep}
    jobs = [each for each in site.jobs if each.uid not in kept and not each.deleting]
    copies = [each for each in site.copies if each.uid not in kept and not each.deleting]
    for job in jobs:
        # A finished job goes after its copy, or the garbage collector would go for that as well.
        # But Kueue's job is known by its copy.
        if not (job.outcome and copies) or job.labels.get(names.CYCLE) == str(INHERITED):
            return Delete(job, propagation="Background" if job.outcome else "Foreground")
    return Delete(copies[0]) if copies else None


class CheckPods(Model, frozen=True):
    """The job is gone. What is left is to see that its pods are."""


def next_recall(
    copy: Workload | None, live_job: Job | None, mark: Mark
) -> Update | Delete | Wait | CheckPods:
    """One step of taking a job back. `mark` is that of the cycle in which it was launched."""
    # First, so that even a job whose create lands late can never be started.
    if copy and copy.spec.active and not copy.finished:
        return Update(copy.with_spec(active=False))
    found = mark_on(live_job) if live_job else None
    if live_job and found and found.pod_labels() == mark.pod_labels():
        if live_job.deleting or (live_job.outcome and found == mark):
            return Wait()
        if live_job.outcome or live_job.stopped or not live_job.resumable:
            # Only at this version, or a result that arrives just now would be lost.
            return Delete(live_job, unchanged=True)
        return Wait() if (stopping := live_job.stopping()) is live_job else Update(stopping)
    if copy and transitions.outcome_of(copy):
        return Wait()
    return Delete(copy, unchanged=True) if copy and not copy.deleting else CheckPods()
