"""Lets one nominee at a time preempt for a Workload that several workers race for."""

from collections.abc import Iterator
from datetime import timedelta

from dispatcher.api.meta import Instant
from dispatcher.api.workload import Workload
from dispatcher.placement.candidates import Candidates
from dispatcher.placement.capacity.estimate import Room
from dispatcher.placement.cycle.copies import offered_at
from dispatcher.placement.cycle.state import PreemptionTurn, state_of, turn_of, with_state
from dispatcher.placement.strategies.base import Nominated
from dispatcher.placement.views import Answer, ClusterView

# How long a worker may be about to admit a job before another one may preempt for it.
TURN_LENGTH = timedelta(minutes=5)
_MAX_REMEMBERED = 20
# How long the first nominee that asks for a turn waits for one that may need fewer victims.
_HEAD_START = timedelta(seconds=0.5)


def next_turn(workload: Workload, candidates: Candidates, now: Instant) -> Nominated:
    """Give the turn to the nominee with the mildest victims, once no other is worth waiting for."""
    turn = turn_of(workload)
    turn = turn if turn and turn.preempts else None
    nominees = [each for each in candidates.nominees(workload) if not candidates.trouble_with(each)]
    others = (each for each in nominees if not (turn and turn.cluster == each.name))
    asking = [each for each in others if _asks_to_preempt(each, workload)]
    if not asking:
        return Nominated(workload)
    due = max([now, *_deadlines(workload, turn, nominees, candidates, now)])
    had = (*turn.earlier, turn.cluster) if turn else ()
    untried = [worker for worker in asking if worker.name not in had]
    if turn and not untried:
        due, had = max(due, turn.since + TURN_LENGTH), ()
    if now < due:
        return Nominated(workload, due)
    mildest = min(untried or asking, key=lambda worker: worker.estimate(workload).cost)
    given = PreemptionTurn(workload.cycle, mildest.name, now, True, had[-_MAX_REMEMBERED:])
    return Nominated(with_state(workload, now, turn=given))


def _asks_to_preempt(worker: ClusterView, workload: Workload) -> bool:
    if worker.answer(workload) is Answer.GATED:
        return True
    return worker.withholds_offer(workload) and worker.estimate(workload).room is Room.BY_PREEMPTION


def _deadlines(
    workload: Workload,
    turn: PreemptionTurn | None,
    nominees: list[ClusterView],
    candidates: Candidates,
    now: Instant,
) -> Iterator[Instant]:
    """Yield for each nominee until when it may still admit the job without further victims."""
    # An external dispatcher records no rounds, so its offers' own times count.
    offered = (offered_at(copy) for worker in nominees for copy in worker.copies_of(workload))
    began = state_of(workload).round_started or max(filter(None, offered), default=now)
    began = max(began, turn.since) if turn else began
    for worker in nominees:
        answer, estimate = worker.answer(workload), worker.estimate(workload)
        if answer in (Answer.QUOTA, Answer.MAKING_ROOM):
            yield began + TURN_LENGTH
        elif turn and turn.cluster == worker.name and answer is not Answer.NO:
            answer_by = candidates.answer_deadline(began)
            yield began + TURN_LENGTH if estimate.has_preempted else answer_by
        elif answer is Answer.NONE and estimate.room in (Room.FREE, Room.UNKNOWN):
            yield candidates.answer_deadline(began)
        elif answer is Answer.NONE and estimate.room is Room.BY_PREEMPTION:
            yield now if worker.withholds_offer(workload) else began + _HEAD_START
