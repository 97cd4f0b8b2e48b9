"""Whose turn it is to preempt for a Workload that several workers race for."""

from collections.abc import Iterator
from datetime import timedelta

from dispatcher.api.meta import Instant
from dispatcher.api.workload import Workload
from dispatcher.placement.capacity.estimate import Room
from dispatcher.placement.cycle.copies import Ownership, offered_at
from dispatcher.placement.cycle.state import PreemptionTurn, state_of, turn_of, with_state
from dispatcher.placement.views import Answer, Candidates, ClusterView

# How long a worker may be about to admit a job before another one may preempt for it.
TURN_LENGTH = timedelta(minutes=5)
_MAX_REMEMBERED = 20
# How long the first to ask waits for one that seems to need fewer victims.
_HEAD_START = timedelta(seconds=0.5)


def next_turn(
    workload: Workload, candidates: Candidates, ownership: Ownership, now: Instant
) -> tuple[Workload, Instant | None]:
    """With the turn given to a nominee, and when to look again. Itself, if nothing changes."""
    turn = turn_of(workload)
    turn = turn if turn and turn.preempts else None
    asking = [
        worker
        for worker in candidates.nominees(workload)
        if not (candidates.trouble_with(worker) or (turn and turn.cluster == worker.name))
        and _asks_to_preempt(worker, workload, ownership)
    ]
    if not asking:
        return workload, None
    due = max([now, *_waits(workload, turn, candidates, ownership, now)])
    had = (*turn.earlier, turn.cluster) if turn else ()
    untried = [worker for worker in asking if worker.name not in had]
    if turn and not untried:
        due, had = max(due, turn.since + TURN_LENGTH), ()
    if now < due:
        return workload, due
    mildest = min(untried or asking, key=lambda worker: worker.estimate(workload).cost)
    given = PreemptionTurn(
        workload.cycle, mildest.name, now, preempts=True, earlier=had[-_MAX_REMEMBERED:]
    )
    return with_state(workload, state_of(workload).but(turn=given), now), None


def _asks_to_preempt(worker: ClusterView, workload: Workload, ownership: Ownership) -> bool:
    if worker.answer(ownership) is Answer.GATED:
        return True
    return worker.withholds_offer(workload) and worker.estimate(workload).room is Room.BY_PREEMPTION


def _waits(
    workload: Workload,
    turn: PreemptionTurn | None,
    candidates: Candidates,
    ownership: Ownership,
    now: Instant,
) -> Iterator[Instant]:
    """Until when each nominee may yet admit the job with no further victims."""
    nominees = [
        worker for worker in candidates.nominees(workload) if not candidates.trouble_with(worker)
    ]
    # An external dispatcher keeps no rounds.
    offered = (offered_at(copy) for worker in nominees for copy in worker.copies_of(ownership))
    began = state_of(workload).round_started or max(filter(None, offered), default=now)
    began = max(began, turn.since) if turn else began
    for worker in nominees:
        answer, its_turn = (
            worker.answer(ownership),
            turn is not None and turn.cluster == worker.name,
        )
        if answer in (Answer.QUOTA, Answer.MAKING_ROOM):
            yield began + TURN_LENGTH
        elif its_turn and answer is not Answer.NO:
            under_way = worker.estimate(workload).has_preempted
            yield began + TURN_LENGTH if under_way else candidates.answer_deadline(began)
        elif answer is Answer.NONE and worker.estimate(workload).room in (Room.FREE, Room.UNKNOWN):
            yield candidates.answer_deadline(began)
        elif answer is Answer.NONE and _may_be_milder(worker, workload):
            yield began + _HEAD_START


def _may_be_milder(worker: ClusterView, workload: Workload) -> bool:
    return worker.estimate(workload).room is Room.BY_PREEMPTION and not worker.withholds_offer(
        workload
    )
