"""BestFit: one offer, to the worker that can admit it now at the least harm."""

from collections.abc import Sequence
from datetime import timedelta

from dispatcher.api.conditions import Why
from dispatcher.api.meta import Instant, Model
from dispatcher.api.workload import Workload
from dispatcher.placement import explain
from dispatcher.placement.capacity.estimate import Room, harm_to
from dispatcher.placement.cycle.copies import Ownership
from dispatcher.placement.cycle.state import PreemptionTurn, state_of, turn_of, with_state
from dispatcher.placement.reasons import NoWorker, WorkerReasons
from dispatcher.placement.strategies import charge_options
from dispatcher.placement.strategies.preemption_turn import TURN_LENGTH
from dispatcher.placement.views import NO_AGENT, Answer, Candidates, ClusterView
from dispatcher.queueing.flavors import WAITING_FOR_QUOTA
from dispatcher.queueing.placer import Proposal

NO_WORKER = "NoWorkerCanRun"
NO_ROOM = "no worker can take it now"
# A worker that says no may just not have seen room come free yet.
_SECOND_THOUGHTS = timedelta(seconds=1.5)
# How long a worker's admission checks may take while one without any has room.
_CHECK_TIMEOUT = timedelta(seconds=30)
# With this many offers unanswered, a worker is behind.
_PILE = 8
_RECHECK = timedelta(seconds=1)


# Before it holds quota on the hub.


def why_unplaceable(
    proposal: Proposal, candidates: Candidates, ownership: Ownership, now: Instant
) -> Why | None:
    workload = proposal.workload
    workers = charge_options.sites_for(proposal.option, candidates.usable(workload, now))
    best = _best(workload, workers)
    if best and best.estimate(workload).room is Room.FREE:
        return None
    if best and proposal.quota_is_free and not _awaits_its_victims(workload, workers):
        return None
    reasons, hopeless = explain.summary(workload, candidates, ownership, now)
    return refusal(reasons.without_figures(), hopeless, candidates)


def refusal(reasons: WorkerReasons, hopeless: bool, candidates: Candidates) -> NoWorker:
    message = f"{NO_ROOM} ({explain.in_words(reasons, candidates)})"
    why = NoWorker(NO_WORKER if hopeless else WAITING_FOR_QUOTA, message)
    why.reasons = reasons
    return why


def preemption_candidates(
    proposal: Proposal, candidates: Candidates, expendable: Sequence[Workload], now: Instant
) -> list[list[Workload]]:
    """For each worker, the hub's victims that make room there."""
    workload = proposal.workload
    workers = charge_options.sites_for(proposal.option, candidates.usable(workload, now))
    found = [
        preemption_candidate
        for worker in ([] if _some_are_connecting(workers) else workers)
        if worker.quota_model
        and (
            preemption_candidate := worker.quota_model.preemption_candidate(
                worker.as_offered(workload), expendable
            )
        )
    ]
    return [each.victims for each in sorted(found, key=lambda each: (each.incomplete, each.harm))]


def destination(workload: Workload, candidates: Candidates, now: Instant) -> ClusterView | None:
    """Where it will go once its victims have stopped."""

    def promise(worker: ClusterView) -> tuple[object, ...]:
        estimate = worker.estimate(workload)
        harm = harm_to(each.workload for each in estimate.victims)
        return harm, estimate.room is not Room.FREE, not _is_nominated(worker, workload)

    workers = (
        worker for worker in candidates.usable(workload, now) if worker.estimate(workload).usage
    )
    return min(workers, key=promise, default=None)


def _best(workload: Workload, workers: Sequence[ClusterView]) -> ClusterView | None:
    admission = workload.status.admission
    assignments = admission.pod_set_assignments if admission else ()
    charged = {flavor for each in assignments for flavor in each.flavors.values()}

    def rank(worker: ClusterView) -> tuple[object, ...]:
        estimate = worker.estimate(workload)
        room, partial, harm = estimate.cost
        return room, partial, bool(charged) and charged.isdisjoint(estimate.flavors), harm

    admitting = []
    for worker in sorted(workers, key=_backlog):
        if worker.estimate(workload).admits:
            if rank(worker) == (Room.FREE, False, False, harm_to(())):
                return worker  # none can be better
            admitting.append(worker)
    best = min(admitting, key=rank, default=None)
    harmless = best and best.estimate(workload).room is Room.FREE
    return best if harmless or not _some_are_connecting(workers) else None


def _backlog(worker: ClusterView) -> int:
    """Of workers that are equally good, the first is used only until its offers pile up."""
    return worker.quota_model.assumed_count // _PILE if worker.quota_model else 0


def _best_besides(
    worker: ClusterView, workload: Workload, candidates: Candidates, now: Instant
) -> ClusterView | None:
    return _best(
        workload, [each for each in candidates.usable(workload, now) if each is not worker]
    )


def _some_are_connecting(workers: Sequence[ClusterView]) -> bool:
    """Nobody is preempted before it is known whether they have room."""
    return any(worker.connecting for worker in workers)


def _awaits_its_victims(workload: Workload, workers: Sequence[ClusterView]) -> bool:
    return any(
        _is_nominated(worker, workload) and worker.estimate(workload).room is Room.FREEING
        for worker in workers
    )


def _is_nominated(worker: ClusterView, workload: Workload) -> bool:
    return worker.quota_model is not None and worker.quota_model.is_nominated(workload.uid)


# Once it holds quota.


class Placed(Model, frozen=True):
    workload: Workload
    look_again: Instant | None = None


class Stuck(Model, frozen=True):
    """The only worker with room does not take it. The offer may stand, in case that mends."""

    cluster: str
    why: str
    # As opposed to saying nothing.
    refused: bool


class Unplaced(Model, frozen=True):
    """No worker has room for it any more."""


def next_choice(
    workload: Workload, candidates: Candidates, ownership: Ownership, ready: bool, now: Instant
) -> Placed | Stuck | Unplaced:
    """Until the Workload is `ready` to be offered, room is only set aside for it."""
    turn, workers = turn_of(workload), candidates.usable(workload, now)
    worker = next((each for each in workers if turn and each.name == turn.cluster), None)
    if turn is None or worker is None:
        return _to(_best(workload, workers), workload, ready, now)
    if (worker.name,) * ready != workload.status.nominated_cluster_names or not ready:
        stays = worker.estimate(workload).room is Room.FREE or worker.connecting
        return _to(worker if stays else _best(workload, workers), workload, ready, now)
    if placed := _stands(workload, worker, turn, candidates, ownership, now):
        return placed
    estimate = worker.estimate(workload)
    if not estimate.admits or (estimate.room is Room.BY_PREEMPTION and not turn.preempts):
        return _to(_best(workload, workers), workload, ready, now)
    return _after_disagreement(workload, worker, candidates, ownership, now)


def _stands(
    workload: Workload,
    worker: ClusterView,
    turn: PreemptionTurn,
    candidates: Candidates,
    ownership: Ownership,
    now: Instant,
) -> Placed | None:
    answer, estimate = worker.answer(ownership), worker.estimate(workload)
    if explain.admitted_in_vain(worker, candidates, ownership) or worker.withholds_offer(workload):
        return None
    if answer in (Answer.QUOTA, Answer.MAKING_ROOM) or (turn.preempts and estimate.has_preempted):
        return _unless_overtaken(workload, worker, turn, candidates, ownership, now)
    until = candidates.answer_deadline(turn.since)
    if answer is Answer.NO or (answer is Answer.GATED and not turn.preempts):
        agreed = estimate.room is not (Room.BY_PREEMPTION if turn.preempts else Room.FREE)
        until = now if agreed or answer is Answer.GATED else turn.since + _SECOND_THOUGHTS
    return Placed(workload, until) if now < until else None


def may_take_long(workload: Workload, candidates: Candidates) -> bool:
    """Whether its worker has victims to wait for, or admission checks."""
    turn = turn_of(workload)
    worker = candidates.worker(turn.cluster) if turn else None
    return bool(turn and worker and (turn.preempts or worker.estimate(workload).checked))


def _unless_overtaken(
    workload: Workload,
    worker: ClusterView,
    turn: PreemptionTurn,
    candidates: Candidates,
    ownership: Ownership,
    now: Instant,
) -> Placed:
    """The worker has said yes, and takes its time."""
    other = (
        _best_besides(worker, workload, candidates, now)
        if may_take_long(workload, candidates)
        else None
    )
    if other is None:
        return Placed(workload)
    state, there = state_of(workload), other.estimate(workload)
    if there.room is Room.FREE and not there.checked:
        has_quota = worker.answer(ownership) is Answer.QUOTA
        until = turn.since + _CHECK_TIMEOUT if has_quota else candidates.answer_deadline(turn.since)
    else:  # longer each time, or two slow workers could each be cut short for ever
        earlier = state.passed_over.get(worker.name)
        until = turn.since + TURN_LENGTH * (1 + (earlier.times if earlier else 0))
    if now < until:
        return Placed(workload, until)
    passed_over = state.passing_over(worker.name, "it took too long to admit the job", now)
    moved = _to(other, with_state(workload, passed_over, now), True, now)
    return moved if isinstance(moved, Placed) else Placed(workload)


def _after_disagreement(
    workload: Workload,
    worker: ClusterView,
    candidates: Candidates,
    ownership: Ownership,
    now: Instant,
) -> Placed | Stuck | Unplaced:
    state, turn = state_of(workload), turn_of(workload)
    why = str(explain.of_nominee(workload, worker, ownership).reason)
    why = NO_AGENT if explain.admitted_in_vain(worker, candidates, ownership) else why
    other = _best_besides(worker, workload, candidates, now)
    room_elsewhere = other is not None and other.estimate(workload).room is Room.FREE
    if turn and not (turn.preempts or room_elsewhere) and worker.answer(ownership) is Answer.GATED:
        opened = turn.but(preempts=True, since=now)
        return Placed(with_state(workload, state.but(turn=opened), now))
    if other is None:
        return Stuck(worker.name, why, worker.answer(ownership) is not Answer.NONE)
    if worker.answer(ownership) is Answer.NONE and _backlog(other):
        return Placed(workload, now + _RECHECK)  # it would only go to the end of another pile
    passed_over = with_state(workload, state.passing_over(worker.name, why, now), now)
    return _to(other, passed_over, True, now)


def _to(
    worker: ClusterView | None, workload: Workload, ready: bool, now: Instant
) -> Placed | Unplaced:
    if worker is None:
        return Unplaced()
    preempts, earlier = worker.estimate(workload).room is Room.BY_PREEMPTION, turn_of(workload)
    nominees = (worker.name,) if ready else ()
    same = earlier and (earlier.cluster, earlier.preempts) == (worker.name, preempts)
    if same and nominees == workload.status.nominated_cluster_names:
        return Placed(workload)
    turn = PreemptionTurn(workload.cycle, worker.name, now, preempts)
    state = state_of(workload).but(turn=turn, round_started=now if ready else None)
    return Placed(with_state(workload, state, now).with_status(nominated_cluster_names=nominees))
