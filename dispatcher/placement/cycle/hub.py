"""The hub's side of the dispatch cycle, in order: nominate, commit, mirror, finish, evict."""

from collections.abc import Callable
from datetime import timedelta

from dispatcher.api import names
from dispatcher.api.actions import Action, Deferred, Update, UpdateStatus, Wait
from dispatcher.api.conditions import Why
from dispatcher.api.meta import Instant
from dispatcher.api.workload import POD_TROUBLE, PODS_READY, PREEMPTED, UNREACHABLE, Workload
from dispatcher.jobs import pod_problems, workloads
from dispatcher.jobs.base import Job, Outcome
from dispatcher.jobs.composite import Composite
from dispatcher.jobs.pod_group import GroupOfPods
from dispatcher.placement import eligibility, explain, reasons
from dispatcher.placement.candidates import BadConfig, Candidates
from dispatcher.placement.capacity.estimate import Room
from dispatcher.placement.cycle import requeue
from dispatcher.placement.cycle.copies import has_ended, name_on_worker, why_ended
from dispatcher.placement.cycle.state import (
    Winner,
    launch_first_until,
    other_checks_ready,
    passing_over,
    state_of,
    winner_of,
    with_state,
)
from dispatcher.placement.strategies.base import Nominated, RoomGone, Stalled
from dispatcher.placement.views import ClusterView
from dispatcher.queueing import transitions

# How long a winner may fail to create the job without refusing it, and how long to start it.
LAUNCH_TIMEOUT = timedelta(seconds=15)
ADOPTION_TIMEOUT = timedelta(seconds=60)
# How long a pod may fit on no node before its job moves, if another worker has room.
UNSCHEDULABLE_TIMEOUT = timedelta(minutes=2)
# The same if the hub knows only the other worker's quota. An autoscaler has had its time by then.
_UNSCHEDULABLE_TIMEOUT_BY_QUOTA = timedelta(minutes=10)
_MAX_DOUBLINGS = 3
_ROOM_RECHECK = timedelta(seconds=10)
_STALLED_RECHECK = timedelta(seconds=1)


# Nominate.


def nominate(workload: Workload, job: Job, candidates: Candidates, now: Instant) -> Workload:
    """Add the first nominees and the cycle's loss policy to a Workload that was given quota."""
    ready = _is_ready(workload, job, candidates)
    workload = reasons.with_reasons(workload, None, now)
    if ready and state_of(workload).loss_policy != candidates.loss_policy:
        workload = with_state(workload, now, loss_policy=candidates.loss_policy)
    choice = candidates.strategy.choose(workload, candidates, ready, now)
    return choice.workload if isinstance(choice, Nominated) else workload


def place(
    workload: Workload, job: Job | None, candidates: Candidates | BadConfig | None, now: Instant
) -> Action:
    """Return the next step for a Workload that holds quota on the hub and has no worker yet."""
    if candidates is None:
        return evict(workload, "Its ClusterQueue no longer dispatches", now)
    if isinstance(candidates, BadConfig):
        explained = workload.with_check(candidates.check, "Pending", candidates.why.message, now)
        return Wait() if explained == workload else Deferred(UpdateStatus(explained))
    if candidates.loss_policy_changed:  # Copies carry the policy, so it is fixed for a cycle.
        changed = Why("PolicyChanged", f"{names.ON_WORKER_LOST} changed before it started")
        return UpdateStatus(transitions.evict(workload, changed, now))
    if job and not job.suspended:
        return workloads.halt(job, workload, now)
    if job is None or not job.dispatchable:
        return UpdateStatus(workload.with_check(candidates.check, "Rejected", _why_unfit(job), now))
    if _is_ready(workload, job, candidates):
        if state_of(workload).loss_policy != candidates.loss_policy:
            return UpdateStatus(nominate(workload, job, candidates, now))
        if committed := commit(workload, job, candidates, now):
            return UpdateStatus(committed)
    return _ask_strategy(workload, job, candidates, now)


def _is_ready(workload: Workload, job: Job, candidates: Candidates) -> bool:
    return other_checks_ready(workload, candidates.check) and not job.held_by_others


def _why_unfit(job: Job | None) -> str:
    if job is None:
        return (
            "only a Workload whose job is of an enabled kind can be dispatched, and that of an "
            f"external framework only if its spec.managedBy is {names.MULTIKUEUE}"
        )
    return job.why_not_dispatchable or (
        f"the {job.resource.kind}'s {job.managed_by_path} is not {names.MULTIKUEUE}, and cannot "
        "be changed: submit it again, or move it to a queue that runs jobs on the hub"
    )


def _ask_strategy(workload: Workload, job: Job, candidates: Candidates, now: Instant) -> Action:
    ready = _is_ready(workload, job, candidates)
    match candidates.strategy.choose(workload, candidates, ready, now):
        case Nominated(chosen) if chosen is not workload:
            return UpdateStatus(chosen)
        case Nominated(_, look_again):
            return _show_reasons(workload, job, candidates, look_again, now)
        case Stalled() as stalled if stalled.must_requeue or candidates.others_wait_for(workload):
            return requeue.after_stall(stalled, candidates, now)
        case Stalled():
            return _show_reasons(workload, job, candidates, now + _STALLED_RECHECK, now)
        case RoomGone():
            return requeue.in_place(workload, now)


def _show_reasons(
    workload: Workload, job: Job, candidates: Candidates, until: Instant | None, now: Instant
) -> Action:
    """Write on the Workload why no worker has taken it, and then wait."""
    message, shown, check = job.held_by_others, None, workload.check(candidates.check)
    if _is_ready(workload, job, candidates):
        fresh, _ = explain.summary(workload, candidates, now)
        shown, refresh = reasons.debounced(check.message if check else "", fresh, workload, now)
        message = explain.in_words(shown, candidates)
        until = min(filter(None, (until, refresh)), default=None)
    explained = reasons.with_reasons(workload, shown, now)
    explained = explained.with_check(candidates.check, "Pending", message, now)
    if explained != workload:
        return Deferred(UpdateStatus(explained))
    return _show_job(job, job.at_rest(now)) or Wait(until)


# Commit.


def commit(workload: Workload, job: Job, candidates: Candidates, now: Instant) -> Workload | None:
    """Admit the Workload on the worker that admitted its copy first. None if no worker has."""
    admitted = [
        (copy.admitted.last_transition_time, worker.name, copy, admission)
        for worker in candidates.nominees(workload)
        if not (worker.trouble or worker.cordon)
        for copy in worker.copies_of(workload)
        if copy.admitted and candidates.may_win(copy)
        if not (worker.is_outdated(copy) or worker.is_barred(copy, workload))
        if (admission := candidates.admission_for(workload, copy))
    ]
    if not admitted:
        return None
    _, cluster, copy, admission = min(admitted, key=lambda each: each[0])
    if admission != workload.status.admission and state_of(workload).recharges != workload.cycle:
        # The charge will change. A write says so first, so that a new leader can allow for it.
        return with_state(workload, now, recharges=workload.cycle)
    winner = Winner(
        workload.cycle, copy.name, job.resource.qualified_kind, name_on_worker(job, copy)
    )
    workload = reasons.with_reasons(workload, None, now)
    committed = (
        with_state(workload, now, winner=winner, round_started=None, turn=None, stranded=False)
        .with_status(admission=admission, cluster_name=cluster, nominated_cluster_names=())
        .with_check(candidates.check, "Ready", f"Admitted on worker {cluster}", now)
    )
    return transitions.admit(committed, now)


# Mirror.


def mirror(
    workload: Workload,
    job: Job,
    worker: ClusterView,
    now: Instant,
    candidates: Callable[[], Candidates | BadConfig | None] = lambda: None,
) -> Action:
    """Return the next step for a committed Workload: show its job's status, finish or evict it."""
    if not job.dispatchable:  # Someone has lifted a Pod's gate, so that it runs on the hub too.
        has_lost_its_mark = job.suspended and evict(workload, _why_unfit(job), now)
        return has_lost_its_mark or workloads.halt(job, workload, now)
    if job.dispatched() is not job:
        until = launch_first_until(workload, now)
        return Wait(until) if until else Update(job.dispatched())
    copy, remote = worker.winner(workload)
    until = (remote or job).pods_stay_until
    if until and now < until and not (worker.draining or worker.removed):
        # The result is shown at once, and the quota is held for as long as the pods stay.
        shown = job.mirroring(remote, now) if remote and not job.outcome else job
        return Wait(until) if shown is job else UpdateStatus(shown)
    if step := finish(workload, _outcome(copy, remote) or job.outcome, now):
        return step
    if departure := _why_worker_is_out(worker, now):
        return evict(workload, f"Worker {worker.name} {departure}", now)
    if eligibility.avoids(job, worker.name):
        moved = Why(transitions.MOVED, f"Its owner has moved it off worker {worker.name}")
        return UpdateStatus(transitions.evict(workload, moved, now))
    if not worker.synced:
        return _show_reachability(workload, worker, now) or Wait(worker.evict_at)
    if copy is None or (has_ended(copy) and not transitions.outcome_of(copy)):
        return _evict_for_ended_copy(workload, worker.name, copy, now)
    # A group gains Pods after its start, which the worker may refuse.
    failure = worker.failure_in(workload.cycle) if isinstance(remote, GroupOfPods) else None
    if remote is None or not _has_started(remote, copy) or (failure and failure.final):
        return _await_start(workload, worker, remote, now)
    verdict = _when_pods_are_stuck(workload, remote, candidates, now)
    if isinstance(verdict, UpdateStatus):
        return verdict
    status = _show_job(job, job.mirroring(remote, now))
    return _show_reachability(workload, worker, now) or status or verdict


def _when_pods_are_stuck(
    workload: Workload,
    remote: Job,
    candidates: Callable[[], Candidates | BadConfig | None],
    now: Instant,
) -> UpdateStatus | Wait:
    """Pass over a worker that creates no pod, or has no node for one while another has room."""
    trouble, cluster = workload.holding(POD_TROUBLE), workload.status.cluster_name
    if trouble and trouble.reason == pod_problems.NO_PODS and not remote.has_had_pods:
        deadline = trouble.last_transition_time + ADOPTION_TIMEOUT
        return (
            Wait(deadline)
            if now < deadline
            else _pass_over(workload, cluster, trouble.message, now)
        )
    if not (trouble and trouble.reason == pod_problems.UNSCHEDULABLE):
        return Wait()
    # Each move doubles the wait, or a job could leave every worker just before its nodes come.
    since, factor = trouble.last_transition_time, 2 ** min(workload.cycle - 1, _MAX_DOUBLINGS)
    if now < (deadline := since + factor * UNSCHEDULABLE_TIMEOUT):
        return Wait(deadline)
    others = found.usable(workload, now) if isinstance(found := candidates(), Candidates) else []
    uncharged = workload.with_status(admission=None)
    quota_is_enough = now >= since + factor * _UNSCHEDULABLE_TIMEOUT_BY_QUOTA
    for other in (each for each in others if each.name != cluster):
        estimate = other.estimate(uncharged)
        given = estimate.admission.pod_set_assignments if estimate.admission else ()
        has_nodes = quota_is_enough or any(each.topology_assignment for each in given)
        if estimate.room is Room.FREE and has_nodes and not other.needs_new_nodes(uncharged):
            return _pass_over(workload, cluster, trouble.message, now)
    return Wait(now + _ROOM_RECHECK)


def _why_worker_is_out(worker: ClusterView, now: Instant) -> str:
    if worker.removed or not worker.in_config:
        return "was taken out of the fleet"
    return "was lost" if worker.is_lost(now) else "is being drained" if worker.draining else ""


def _has_started(remote: Job, copy: Workload) -> bool:
    """True also for a job that ran and is suspended again. Its copy will show the eviction."""
    ran = not remote.suspended or remote.was_started_for(copy.name) or copy.holding(PODS_READY)
    return copy.adopted and bool(ran or isinstance(remote, Composite))  # Its Pods come and go.


def _await_start(
    workload: Workload, worker: ClusterView, remote: Job | None, now: Instant
) -> Action:
    failure = worker.failure_in(workload.cycle)
    if remote and workload.admitted and not (failure and isinstance(remote, GroupOfPods)):
        times = (remote.metadata.creation_timestamp, workload.admitted.last_transition_time)
        deadline = max(filter(None, times)) + ADOPTION_TIMEOUT
        why = (
            "nothing there starts the job: is its agent down, its namespace not managed, or does "
            "a policy refuse the start?"
        )
    elif failure:
        deadline, why = now if failure.final else failure.since + LAUNCH_TIMEOUT, failure.why
    else:
        return Wait()
    return Wait(deadline) if now < deadline else _pass_over(workload, worker.name, why, now)


def _show_reachability(workload: Workload, worker: ClusterView, now: Instant) -> Deferred | None:
    """Set or clear the condition that says the worker is silent, and what will come of that."""
    noted = workload.without_condition(UNREACHABLE) if worker.synced else workload
    if worker.trouble and not worker.synced:
        policy = state_of(workload).loss_policy
        action = policy.action if policy else "Redispatch"
        why = Why(action, f"{worker.trouble}; {names.ON_WORKER_LOST} is {action}")
        noted = workload.with_condition(UNREACHABLE, True, why, now)
    return None if noted == workload else Deferred(UpdateStatus(noted))


def _show_job(job: Job, shown: Job) -> Deferred | None:
    return None if shown is job or job.outcome else Deferred(UpdateStatus(shown))


def show_idle(job: Job, now: Instant) -> Action:
    """Give the job of a Workload without quota the status of one that runs nowhere."""
    return _show_job(job, job.at_rest(now)) or Wait()


# Finish.


def finish(workload: Workload, outcome: Outcome | None, now: Instant) -> UpdateStatus | None:
    """Write a result to the Workload, which gets it before the job does."""
    return outcome and UpdateStatus(transitions.finish(workload, transitions.result(outcome), now))


def _outcome(copy: Workload | None, remote: Job | None) -> Outcome | None:
    """Return the result of the job on its worker, or of its copy if the job is gone."""
    if remote and not remote.is_external and (remote.outcome or not remote.deleting):
        return remote.outcome
    return transitions.outcome_of(copy) if copy else None


def conclude(workload: Workload, job: Job, worker: ClusterView, now: Instant) -> Action | None:
    """Write a finished Workload's result to its job. None once that is done: the copies may go."""
    outcome = transitions.outcome_of(workload)
    if job.outcome or outcome is None:
        return None
    _, remote = worker.winner(workload)
    if remote and (remote.outcome or remote.is_external):
        shown = job.mirroring(remote, now)
    elif worker.synced or worker.is_lost(now) or names.IN_USE not in workload.metadata.finalizers:
        shown = job.ended(outcome, now)
    else:
        return Wait(worker.evict_at)
    return None if shown is job else UpdateStatus(shown)


# Evict.


def evict(workload: Workload, message: str, now: Instant) -> UpdateStatus:
    """End the cycle, as a Retry of the MultiKueue check would, but in a single write."""
    return UpdateStatus(transitions.evict(workload, Why("AdmissionCheck", message), now))


def _evict_for_ended_copy(
    workload: Workload, cluster: str, copy: Workload | None, now: Instant
) -> UpdateStatus:
    if copy and copy.finished and copy.finished.reason != "OwnerNotFound":
        return _pass_over(workload, cluster, copy.finished.message, now)
    cause = why_ended(copy) if copy else "its job or its copy was deleted"
    if copy and not copy.adopted:
        workload = _never_ran(workload, now)
    elif copy and copy.condition(PREEMPTED) and (winner := state_of(workload).winner):
        workload = with_state(workload, now, winner=winner.but(preempted=True))
    return evict(workload, f"Evicted on worker {cluster}: {cause}", now)


def _pass_over(workload: Workload, cluster: str, why: str, now: Instant) -> UpdateStatus:
    """Evict the Workload from a winner that cannot run it, and avoid that worker for a while."""
    noted = _never_ran(passing_over(workload, cluster, why, now), now)
    return evict(noted, f"Worker {cluster} cannot run it: {why}", now)


def _never_ran(workload: Workload, now: Instant) -> Workload:
    winner = state_of(workload).winner
    return with_state(workload, now, winner=winner and winner.but(ran=False))


def _is_steered(workload: Workload) -> bool:
    """True if its owner has asked for the eviction. Even a bare Pod is then meant to run again."""
    reason = workload.evicted.reason if workload.evicted else ""
    return reason == transitions.MOVED or reason.endswith(f"DueTo{transitions.HELD.reason}")


def await_stop(
    workload: Workload, job: Job | None, worker: ClusterView, now: Instant
) -> Action | None:
    """Wait for an evicted Workload's pods to go. None once they have, or its worker is given up."""
    copy, remote = worker.winner(workload)
    if step := finish(workload, _outcome(copy, remote), now):
        return step
    winner = winner_of(workload)
    used_up = job and not job.resumable and winner and winner.ran and not _is_steered(workload)
    has_stopped = worker.stopped_cycle == workload.cycle or worker.is_given_up(now)
    if isinstance(job, GroupOfPods):  # Until then, any of its Pods may still succeed.
        used_up = used_up and has_stopped and job.has_run_on_worker
    if job and not job.outcome and (used_up or not job.suspended):
        return workloads.halt(job, workload, now)
    if has_stopped:
        return None
    status = (
        _show_job(job, job.mirroring(remote, now)) if job and remote and worker.synced else None
    )
    return _show_reachability(workload, worker, now) or status or Wait(worker.release_at)
