"""BestFit: offers a Workload to the one worker that can admit it now with the least harm."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import partial

from dispatcher.api.conditions import Why
from dispatcher.api.meta import Instant
from dispatcher.api.workload import Workload
from dispatcher.placement import explain
from dispatcher.placement.candidates import Candidates
from dispatcher.placement.capacity.estimate import Room, harm_to
from dispatcher.placement.capacity.reservations import Reservation, counting_on
from dispatcher.placement.cycle.state import (
    PreemptionTurn,
    passing_over,
    state_of,
    turn_of,
    with_state,
)
from dispatcher.placement.reasons import WorkerReason, WorkerReasons
from dispatcher.placement.strategies import charge_options
from dispatcher.placement.strategies.base import (
    TOO_SLOW,
    Choice,
    Nominated,
    RoomGone,
    Stalled,
    Strategy,
)
from dispatcher.placement.strategies.preemption_turn import TURN_LENGTH
from dispatcher.placement.views import NO_AGENT, Answer, ClusterView
from dispatcher.queueing.placer import Proposal

# How long an offer stays after a no, since the worker may not have seen room come free yet.
_REFUSAL_GRACE = timedelta(seconds=1.5)
# How long a worker's admission checks may take while a worker without any has room.
_CHECK_TIMEOUT = timedelta(seconds=30)
# How long a worker that seems to have room may take, if any other would have to preempt.
_PREEMPTION_DELAY = timedelta(seconds=20)
# A worker with this many unanswered offers is behind.
_BACKLOG = 8
_RECHECK = timedelta(seconds=1)
# The rank and the backlog of a worker than which none can be better.
_IDEAL = ((Room.FREE, False, False, False, harm_to(())), 0)


class BestFit(Strategy, frozen=True):
    def why_unplaceable(
        self, proposal: Proposal, candidates: Candidates, now: Instant
    ) -> Why | None:
        """Keep the hub's quota from a Workload until some worker can admit it."""
        workload = proposal.workload
        workers = partial(charge_options.workers_for, proposal, candidates, now)
        best = _best(workload, workers())
        if best and best.estimate(workload).room is Room.FREE:
            return None
        cleared = (each for each in workers() if _is_nominated_on(each, workload))
        awaits_victims = any(each.estimate(workload).room is Room.FREEING for each in cleared)
        if best and proposal.quota_is_free and not awaits_victims:
            return None
        reasons, hopeless = explain.summary(workload, candidates, now)
        return explain.no_worker(reasons.without_figures(), hopeless, candidates)

    def preemption_candidates(
        self, proposal: Proposal, candidates: Candidates, allowed: Sequence[Workload], now: Instant
    ) -> list[list[Workload]]:
        workers = list(charge_options.workers_for(proposal, candidates, now, allowed))
        if any(each.connecting for each in workers):
            return []  # One of those may have room without any victim.
        found = (
            each.quota.preemption_candidate(each.as_offered(proposal.workload), allowed)
            for each in workers
            if each.quota
        )
        return [each.victims for each in sorted(filter(None, found), key=lambda each: each[:2])]

    def reservations(
        self, workload: Workload, candidates: Candidates, now: Instant
    ) -> dict[str, Reservation]:
        """Count on the chosen worker. While that one is slow, watch the others for room."""
        if not workload.holds_quota:  # The Workload is preempting on the hub.
            destination = _destination(workload, candidates.promising(workload, now))
            return {destination.name: Reservation.NOMINATED} if destination else {}
        chosen = turn.cluster if (turn := turn_of(workload)) else ""
        watched = (
            None if _may_take_long(workload, candidates) else candidates.workers.named([chosen])
        )
        return {
            each.name: counting_on(each, workload) if each.name == chosen else Reservation.WATCHING
            for each in candidates.usable(workload, now, watched)
        }

    def choose(
        self, workload: Workload, candidates: Candidates, ready: bool, now: Instant
    ) -> Choice:
        """Until the Workload is `ready` to be offered, room is only set aside for it."""
        turn = turn_of(workload)
        chosen = candidates.workers.named([turn.cluster] if turn else ())
        worker = next(candidates.usable(workload, now, chosen), None)
        if turn and worker and ready and workload.status.nominated_cluster_names == (worker.name,):
            if choice := _Offer(workload, worker, turn, candidates, now).review():
                return choice
        elif worker and (worker.estimate(workload).room is Room.FREE or worker.connecting):
            return _nominate(worker, workload, ready, now)
        if best := _best(workload, candidates.promising(workload, now)):
            return _nominate(best, workload, ready, now)
        may_come = any(each.connecting for each in candidates.promising(workload, now))
        return Nominated(workload) if may_come else RoomGone()


@dataclass(frozen=True)
class _Offer:
    """The one offer that a Workload has out."""

    workload: Workload
    worker: ClusterView
    turn: PreemptionTurn
    candidates: Candidates
    now: Instant

    def review(self) -> Choice | None:
        """Keep or move the offer. None if the worker has no room after all: choose afresh."""
        workload, worker, turn = self.workload, self.worker, self.turn
        answer, estimate = worker.answer(workload), worker.estimate(workload)
        unfenced = explain.admitted_without_fence(workload, worker, self.candidates)
        if not (unfenced or worker.withholds_offer(workload)):
            said_yes = answer in (Answer.QUOTA, Answer.MAKING_ROOM)
            if said_yes or (turn.preempts and estimate.has_preempted):
                return self._keep_unless_slow()
            if self.now < (until := self._answer_deadline(answer, estimate.room)):
                return Nominated(workload, until)
            if estimate.room is Room.FREE and self._is_too_early_to_preempt_elsewhere():
                return Nominated(workload, self.now + _RECHECK)
        if not estimate.admits or (estimate.room is Room.BY_PREEMPTION and not turn.preempts):
            return None
        why = NO_AGENT if unfenced else str(explain.of_nominee(workload, worker).reason)
        return self._after_disagreement(answer, why)

    def _answer_deadline(self, answer: Answer, room: Room) -> Instant:
        turn = self.turn
        if answer is Answer.NO:
            unexpected = room is (Room.BY_PREEMPTION if turn.preempts else Room.FREE)
            return turn.since + _REFUSAL_GRACE if unexpected else self.now
        gated = answer is Answer.GATED and not turn.preempts
        return self.now if gated else self.candidates.answer_deadline(turn.since)

    def _is_too_early_to_preempt_elsewhere(self) -> bool:
        """A moment's lag must cost no job its run, least of all after victims have made room."""
        workload, other = self.workload, self._best_other()
        return (
            self.now < self.turn.since + _PREEMPTION_DELAY
            and self.worker.failure_in(workload.cycle) is None
            and other is not None
            and bool(other.estimate(workload).victims)
        )

    def _keep_unless_slow(self) -> Choice:
        """Move on from a worker that has said yes only if it is slow and another could admit."""
        workload, turn = self.workload, self.turn
        if not _may_take_long(workload, self.candidates):
            return Nominated(workload)
        if (other := self._best_other()) is None:
            return self._keep_unless_other_flavor_fits()
        there = other.estimate(workload)
        is_slow_too = other.needs_new_nodes(workload) or (
            there.has_checks and not self.worker.needs_new_nodes(workload)
        )
        if there.room is not Room.FREE or is_slow_too:
            # The wait grows each time, or two slow workers could each be cut short for ever.
            earlier = state_of(workload).passed_over.get(self.worker.name)
            until = turn.since + TURN_LENGTH * (1 + (earlier.times if earlier else 0))
        elif self.worker.answer(workload) is Answer.QUOTA:
            until = turn.since + _CHECK_TIMEOUT
        else:
            until = self.candidates.answer_deadline(turn.since)
        if self.now < until:
            return Nominated(workload, until)
        return self._move_to(other, TOO_SLOW)

    def _keep_unless_other_flavor_fits(self) -> Choice:
        if not any(each.barred_flavors(self.workload) for each in self.candidates.workers):
            return Nominated(self.workload)
        if self.now >= self.turn.since + TURN_LENGTH and charge_options.fits_in_other_flavor(
            self.workload, self.candidates, self.now
        ):
            return self._stalled(TOO_SLOW, stranded=False)
        return Nominated(self.workload, self.now + _CHECK_TIMEOUT)

    def _after_disagreement(self, answer: Answer, why: str) -> Choice:
        """Decide what follows when the hub sees room on the worker, which does not take the job."""
        workload, turn, now, other = self.workload, self.turn, self.now, self._best_other()
        room_elsewhere = other and other.estimate(workload).room is Room.FREE
        if answer is Answer.GATED and not (turn.preempts or room_elsewhere):
            return Nominated(with_state(workload, now, turn=turn.but(preempts=True, since=now)))
        if other is None:
            return self._stalled(why, stranded=answer is not Answer.NONE)
        if answer is Answer.NONE and _backlog(other):
            return Nominated(workload, now + _RECHECK)  # It would only wait behind others there.
        return self._move_to(other, why)

    def _stalled(self, why: str, *, stranded: bool) -> Stalled:
        only = WorkerReasons.of([(self.worker.name, WorkerReason("Declined", why))], 1)
        noted = passing_over(self.workload, self.worker.name, why, self.now)
        recharge = charge_options.fits_in_other_flavor(self.workload, self.candidates, self.now)
        return Stalled(noted, only, stranded and not recharge, must_requeue=recharge)

    def _best_other(self) -> ClusterView | None:
        workers = self.candidates.promising(self.workload, self.now)
        return _best(self.workload, (each for each in workers if each is not self.worker))

    def _move_to(self, other: ClusterView, why: str) -> Nominated:
        noted = passing_over(self.workload, self.worker.name, why, self.now)
        return _nominate(other, noted, True, self.now)


def _best(workload: Workload, workers: Iterable[ClusterView]) -> ClusterView | None:
    """Return the worker that admits it with the least harm, and of equals the first."""
    admission = workload.status.admission
    assignments = admission.pod_set_assignments if admission else ()
    charged = {flavor for each in assignments for flavor in each.flavors.values()}

    def rank(worker: ClusterView) -> tuple[object, ...]:
        estimate = worker.estimate(workload)
        room, _, is_partial, harm = estimate.cost
        is_recharged = bool(charged) and charged.isdisjoint(estimate.flavors)
        return room, worker.needs_new_nodes(workload), is_partial, is_recharged, harm

    admitting, is_connecting = [], False
    for worker in workers:
        is_connecting |= worker.connecting
        if worker.estimate(workload).admits:
            admitting.append(((rank(worker), _backlog(worker)), worker))
            if admitting[-1][0] == _IDEAL:
                return worker
    _, best = min(admitting, key=lambda each: each[0], default=(None, None))
    harmless = best and best.estimate(workload).room is Room.FREE
    # Nobody is preempted while a worker that may have room is still being connected to.
    return best if harmless or not is_connecting else None


def _destination(workload: Workload, workers: Iterable[ClusterView]) -> ClusterView | None:
    """Return the worker that a preemptor will go to once its victims on the hub have stopped."""

    def rank(worker: ClusterView) -> tuple[object, ...]:
        estimate = worker.estimate(workload)
        return (
            estimate.cost[-1],
            estimate.room is not Room.FREE,
            not _is_nominated_on(worker, workload),
        )

    return min((each for each in workers if each.estimate(workload).usage), key=rank, default=None)


def _backlog(worker: ClusterView) -> int:
    return worker.quota.assumed_count // _BACKLOG if worker.quota else 0


def _is_nominated_on(worker: ClusterView, workload: Workload) -> bool:
    """True if the Workload has preempted on the hub for room on this worker."""
    return worker.quota is not None and worker.quota.is_nominated(workload.uid)


def _may_take_long(workload: Workload, candidates: Candidates) -> bool:
    """True if the chosen worker has victims or admission checks to wait for."""
    turn = turn_of(workload)
    worker = candidates.worker(turn.cluster) if turn else None
    return bool(turn and worker and (turn.preempts or worker.estimate(workload).has_checks))


def _nominate(worker: ClusterView, workload: Workload, ready: bool, now: Instant) -> Nominated:
    preempts, earlier = worker.estimate(workload).room is Room.BY_PREEMPTION, turn_of(workload)
    nominees = (worker.name,) if ready else ()
    same = earlier and (earlier.cluster, earlier.preempts) == (worker.name, preempts)
    if same and nominees == workload.status.nominated_cluster_names:
        return Nominated(workload)
    turn = PreemptionTurn(workload.cycle, worker.name, now, preempts)
    chosen = with_state(workload, now, turn=turn, round_started=now if ready else None)
    return Nominated(chosen.with_status(nominated_cluster_names=nominees))
