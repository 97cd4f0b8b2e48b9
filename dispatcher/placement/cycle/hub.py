"""The dispatch cycle on the hub, top to bottom: nominate, commit, mirror, finish, evict.

These functions write only to the hub. `errands` says what follows from that on each worker.
"""

from collections.abc import Callable
from datetime import timedelta
from typing import NamedTuple

from dispatcher.api import names
from dispatcher.api.actions import Action, Deferred, Update, UpdateStatus, Wait
from dispatcher.api.conditions import Why
from dispatcher.api.meta import Instant
from dispatcher.api.workload import POD_TROUBLE, PODS_READY, UNREACHABLE, Workload
from dispatcher.jobs import pod_problems, workloads
from dispatcher.jobs.base import Job, Outcome
from dispatcher.placement import explain, reasons
from dispatcher.placement.cycle.copies import Ownership, ownership_for
from dispatcher.placement.cycle.state import Winner, backoff, state_of, winner_of, with_state
from dispatcher.placement.reasons import WorkerReason, WorkerReasons
from dispatcher.placement.strategies import best_fit, charge_options, preemption_turn
from dispatcher.placement.strategies import race as offers
from dispatcher.placement.strategies.base import BestFit, Race
from dispatcher.placement.strategies.best_fit import NO_WORKER, Placed, Stuck, Unplaced
from dispatcher.placement.views import Candidates, ClusterView, has_ended, why_ended
from dispatcher.queueing import transitions

# How long a winner may fail to take the job without saying no.
LAUNCH_TIMEOUT = timedelta(seconds=15)
ADOPTION_TIMEOUT = timedelta(seconds=60)
_STRANDED_RECHECK = timedelta(seconds=1)
_QUOTA_RECHECK = timedelta(seconds=5)
_QUICK_RETRIES = 5


class Seeker(NamedTuple):
    """A Workload that holds quota on the hub, and has no worker yet."""

    workload: Workload
    job: Job
    candidates: Candidates
    ownership: Ownership

    @property
    def is_ready(self) -> bool:
        checked = offers.other_checks_ready(self.workload, self.candidates.check)
        return checked and not self.job.held_by_others


def nominate(seeker: Seeker, now: Instant) -> Workload:
    """What can go into the write that reserves its quota."""
    workload, _, candidates, ownership = seeker
    workload = reasons.with_reasons(workload, None, now)
    if seeker.is_ready:
        workload = offers.with_loss_policy(workload, candidates, now)
    if isinstance(candidates.strategy, BestFit):
        choice = best_fit.next_choice(workload, candidates, ownership, seeker.is_ready, now)
        return choice.workload if isinstance(choice, Placed) else workload
    return (
        offers.nominated(workload, candidates, candidates.strategy, now)[0]
        if seeker.is_ready
        else workload
    )


def seek(
    workload: Workload,
    job: Job | None,
    candidates: Candidates,
    origin: str,
    others_wait: Callable[[], bool],
    now: Instant,
) -> Action:
    if job and not job.suspended:
        return workloads.halt(job, workload, now)
    if job is None or not job.dispatchable:
        return UpdateStatus(workload.with_check(candidates.check, "Rejected", _unfit(job), now))
    seeker = Seeker(workload, job, candidates, ownership_for(workload, origin))
    if seeker.is_ready and state_of(workload).loss_policy != candidates.loss_policy:
        return UpdateStatus(nominate(seeker, now))
    if seeker.is_ready and (first := offers.first_admitted(workload, candidates, seeker.ownership)):
        return UpdateStatus(_commit(workload, job, candidates, *first, now))
    if isinstance(candidates.strategy, BestFit):
        return _seek_one(seeker, others_wait, now)
    if not seeker.is_ready:
        return _waiting(seeker, None, now)
    return _seek_any(seeker, candidates.strategy, others_wait, now)


def _seek_any(seeker: Seeker, race: Race, others_wait: Callable[[], bool], now: Instant) -> Action:
    workload, _, candidates, ownership = seeker
    widened, round_ends = offers.nominated(workload, candidates, race, now)
    if widened is not workload:
        return UpdateStatus(widened)
    turned, turn_ends = preemption_turn.next_turn(workload, candidates, ownership, now)
    if turned is not workload:
        return UpdateStatus(turned)
    each, hopeless = explain.summary(workload, candidates, ownership, now)
    if not candidates.workers or (each.workers and hopeless):
        other_charge = charge_options.is_charged_in_vain(workload, candidates, now)
        if other_charge or others_wait():
            return UpdateStatus(
                _stand_aside(workload, each, candidates, now, stranded=not other_charge)
            )
        return _waiting(seeker, now + _STRANDED_RECHECK, now)
    # Kueue gets no offer meanwhile, so nothing there shows that the hub's quota has come free.
    limited = any(
        not s.has_agent and (s.too_large or s.excluded_flavors) for s in candidates.workers
    )
    times = (round_ends, turn_ends, now + _QUOTA_RECHECK if limited else None)
    return _waiting(seeker, min(filter(None, times), default=None), now)


def _seek_one(seeker: Seeker, others_wait: Callable[[], bool], now: Instant) -> Action:
    workload, _, candidates, ownership = seeker
    match best_fit.next_choice(workload, candidates, ownership, seeker.is_ready, now):
        case Placed(placed, look_again):
            return _waiting(seeker, look_again, now) if placed is workload else UpdateStatus(placed)
        case Stuck(cluster, why, refused) if others_wait():
            noted = with_state(workload, state_of(workload).passing_over(cluster, why, now), now)
            only = WorkerReasons.of([(cluster, WorkerReason("Declined", why))], 1)
            return UpdateStatus(_stand_aside(noted, only, candidates, now, stranded=refused))
        case Stuck():
            return _waiting(seeker, now + _STRANDED_RECHECK, now)
        case Unplaced() if any(worker.connecting for worker in candidates.usable(workload, now)):
            return _waiting(seeker, None, now)
        case Unplaced():
            return UpdateStatus(_without_room(workload, now))


def _without_room(workload: Workload, now: Instant) -> Workload:
    """It keeps its place in the queue. If this keeps happening, it pauses, or it could spin."""
    gone = Why("NoRoom", "The room that a worker had for it is gone")
    evicted = transitions.evict(workload, gone, now)
    recurs = transitions.evictions(evicted)[gone.reason, ""] > _QUICK_RETRIES
    return transitions.held_back(evicted, now + backoff(1)) if recurs else evicted


def _unfit(job: Job | None) -> str:
    if job is None:
        return "only a Workload whose job is of an enabled kind can be dispatched"
    return job.why_not_dispatchable or (
        f"the {job.resource.kind}'s {job.managed_by_path} is not {names.MULTIKUEUE}, and cannot "
        "be changed: submit it again, or move it to a queue that runs jobs on the hub"
    )


def _waiting(seeker: Seeker, until: Instant | None, now: Instant) -> Action:
    workload, job, candidates, ownership = seeker
    report, shown, check = job.held_by_others, None, workload.check(candidates.check)
    if seeker.is_ready:
        fresh, _ = explain.summary(workload, candidates, ownership, now)
        shown, refresh = reasons.steadied(check.message if check else "", fresh, workload, now)
        report = explain.in_words(shown, candidates)
        until = min(filter(None, (until, refresh)), default=None)
    explained = reasons.with_reasons(workload, shown, now).with_check(
        candidates.check, "Pending", report, now
    )
    if explained != workload:
        return Deferred(UpdateStatus(explained))
    return _show(job, job.at_rest(now)) or Wait(until)


def _commit(
    workload: Workload,
    job: Job,
    candidates: Candidates,
    worker: ClusterView,
    copy: Workload,
    now: Instant,
) -> Workload:
    """Also changes the charge to what the copy was given, once that has been announced."""
    admission = candidates.admission_for(workload, copy)
    if admission != workload.status.admission and state_of(workload).recharges != workload.cycle:
        return with_state(workload, state_of(workload).but(recharges=workload.cycle), now)
    winner = Winner(workload.cycle, copy.name, job.resource.kind, job.name)
    state = state_of(workload).but(winner=winner, round_started=None, turn=None, stranded=False)
    committed = (
        with_state(reasons.with_reasons(workload, None, now), state, now)
        .with_status(admission=admission, cluster_name=worker.name, nominated_cluster_names=())
        .with_check(candidates.check, "Ready", f"Admitted on worker {worker.name}", now)
    )
    return transitions.admit(committed, now)


def _stand_aside(
    workload: Workload, each: WorkerReasons, candidates: Candidates, now: Instant, *, stranded: bool
) -> Workload:
    """Give the hub's quota to one that can use it, and try again later."""
    why = Why("AdmissionCheck", f"No worker can run it ({explain.in_words(each, candidates)})")
    evicted = transitions.evict(
        reasons.with_reasons(workload, each, now), why, now, cause=NO_WORKER
    )
    until = now + backoff(transitions.evictions(evicted)[why.reason, NO_WORKER])
    noted = with_state(evicted, state_of(workload).but(stranded=stranded), now)
    return transitions.held_back(noted, until)


def follow(
    workload: Workload, job: Job, worker: ClusterView, in_fleet: bool, origin: str, now: Instant
) -> Action:
    """It is committed to a worker."""
    if not job.dispatchable:  # someone has lifted a Pod's gate, so that it runs on the hub too
        return workloads.halt(job, workload, now)
    if job.dispatched() is not job:
        until = offers.head_start(workload, now)
        return Wait(until) if until else Update(job.dispatched())
    copy, remote = on_worker(workload, worker, origin)
    until = (remote or job).pods_stay_until
    if until and now < until and not (worker.draining or worker.retired):
        # Its result is shown at once, and its quota is held for as long as its pods stay.
        shown = job.mirroring(remote, now) if remote and not job.outcome else job
        return Wait(until) if shown is job else UpdateStatus(shown)
    if outcome := _outcome(copy, remote) or job.outcome:
        return UpdateStatus(transitions.finish(workload, transitions.result(outcome), now))
    if worker.is_lost(now) or worker.retired or not in_fleet:
        left = "was lost" if in_fleet and not worker.retired else "was taken out of the fleet"
        return UpdateStatus(retry(workload, f"Worker {worker.name} {left}", now))
    if worker.draining:
        return UpdateStatus(retry(workload, f"Worker {worker.name} is being drained", now))
    if not worker.synced:
        return _reachability(workload, worker, now) or Wait(worker.lost_at)
    if copy is None or (has_ended(copy) and not transitions.outcome_of(copy)):
        return UpdateStatus(_after_losing(workload, worker.name, copy, now))
    if remote is None or not _has_started(remote, copy):
        return _await_start(workload, worker, remote, now)
    return _follow_pods(workload, job, worker, remote, now)


def _has_started(remote: Job, copy: Workload) -> bool:
    """One that is suspended again is on its way out, which its copy will show."""
    ran = not remote.suspended or remote.was_started_for(copy.name) or copy.holding(PODS_READY)
    return copy.adopted and bool(ran)


def _follow_pods(
    workload: Workload, job: Job, worker: ClusterView, remote: Job, now: Instant
) -> Action:
    trouble, deadline = workload.holding(POD_TROUBLE), None
    if trouble and trouble.reason == pod_problems.NO_PODS and not remote.has_had_pods:
        deadline = trouble.last_transition_time + ADOPTION_TIMEOUT
        if now >= deadline:
            return UpdateStatus(_pass_over(workload, worker.name, trouble.message, now))
    mirror = _show(job, job.mirroring(remote, now))
    return _reachability(workload, worker, now) or mirror or Wait(deadline)


def _reachability(workload: Workload, worker: ClusterView, now: Instant) -> Deferred | None:
    """Says on the Workload that its worker is silent, and what is to come of that."""
    noted = workload.without_condition(UNREACHABLE) if worker.synced else workload
    if worker.trouble and not worker.synced:
        loss_policy = state_of(workload).loss_policy
        policy = loss_policy.action if loss_policy else "Redispatch"
        why = Why(policy, f"{worker.trouble}; {names.ON_WORKER_LOST} is {policy}")
        noted = workload.with_condition(UNREACHABLE, True, why, now)
    return None if noted == workload else Deferred(UpdateStatus(noted))


def _await_start(
    workload: Workload, worker: ClusterView, remote: Job | None, now: Instant
) -> Action:
    if remote and workload.admitted:
        times = (remote.metadata.creation_timestamp, workload.admitted.last_transition_time)
        deadline = max(filter(None, times)) + ADOPTION_TIMEOUT
        why = (
            "nothing there starts the job: is its agent down, its namespace not managed, or does "
            "a policy refuse the start?"
        )
        return (
            Wait(deadline)
            if now < deadline
            else UpdateStatus(_pass_over(workload, worker.name, why, now))
        )
    create_failure = worker.create_failure_in(workload.cycle)
    if create_failure is None:
        return Wait()
    if create_failure.final or now >= create_failure.since + LAUNCH_TIMEOUT:
        return UpdateStatus(_pass_over(workload, worker.name, create_failure.why, now))
    return Wait(create_failure.since + LAUNCH_TIMEOUT)


def _after_losing(
    workload: Workload, cluster: str, copy: Workload | None, now: Instant
) -> Workload:
    if copy and copy.finished and copy.finished.reason != "OwnerNotFound":
        return _pass_over(workload, cluster, copy.finished.message, now)
    cause = why_ended(copy) if copy else "its job or its copy was deleted"
    if copy and not copy.adopted:
        workload = _never_ran(workload, now)
    return retry(workload, f"Evicted on worker {cluster}: {cause}", now)


def _pass_over(workload: Workload, cluster: str, why: str, now: Instant) -> Workload:
    noted = with_state(workload, state_of(workload).passing_over(cluster, why, now), now)
    return retry(_never_ran(noted, now), f"Worker {cluster} cannot run it: {why}", now)


def _never_ran(workload: Workload, now: Instant) -> Workload:
    state = state_of(workload)
    return with_state(workload, state.but(winner=state.winner and state.winner.but(ran=False)), now)


def retry(workload: Workload, message: str, now: Instant) -> Workload:
    """The eviction that the MultiKueue check asks for, without a write to ask."""
    return transitions.evict(workload, Why("AdmissionCheck", message), now)


def recall(
    workload: Workload, job: Job | None, worker: ClusterView, origin: str, now: Instant
) -> Action | None:
    """It was evicted, and its worker may have pods. None once that has none, or is given up on."""
    copy, remote = on_worker(workload, worker, origin)
    if outcome := _outcome(copy, remote):
        return UpdateStatus(transitions.finish(workload, transitions.result(outcome), now))
    winner = winner_of(workload)
    used_up = job and not job.resumable and winner and winner.ran
    if job and not job.outcome and (used_up or not job.suspended):
        return workloads.halt(job, workload, now)
    if worker.cleared == workload.cycle or worker.is_given_up(now):
        return None
    mirror = _show(job, job.mirroring(remote, now)) if job and remote else None
    return _reachability(workload, worker, now) or mirror or Wait(worker.given_up_at)


def rest(job: Job, now: Instant) -> Action:
    """It holds no quota."""
    return _show(job, job.at_rest(now)) or Wait()


def conclude(
    workload: Workload, job: Job, worker: ClusterView, origin: str, now: Instant
) -> Action | None:
    """It finished. None once the hub's job shows that, and only then may the copies go."""
    outcome = transitions.outcome_of(workload)
    if job.outcome or outcome is None:
        return None
    _, remote = on_worker(workload, worker, origin)
    if remote and remote.outcome:
        return UpdateStatus(job.mirroring(remote, now))
    if worker.synced or worker.is_lost(now):
        return UpdateStatus(job.ended(outcome, now))
    return Wait(worker.lost_at)


def on_worker(
    workload: Workload, worker: ClusterView, origin: str
) -> tuple[Workload | None, Job | None]:
    winner = winner_of(workload)
    if winner is None:
        return None, None
    return worker.copy_named(winner.copy), worker.job_of(
        Ownership(origin, workload.uid, winner.cycle)
    )


def _outcome(copy: Workload | None, remote: Job | None) -> Outcome | None:
    """The job's word, or its copy's if the job is gone."""
    if remote and (remote.outcome or not remote.deleting):
        return remote.outcome
    return transitions.outcome_of(copy) if copy else None


def _show(job: Job, shown: Job) -> Deferred | None:
    return None if shown is job or job.outcome else Deferred(UpdateStatus(shown))
