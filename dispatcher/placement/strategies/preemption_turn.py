"""Whose turn it is to preempt for a Workload that several workers race for."""

from collections.abc import Iterator
from datetime import timedelta

from dispatcher.api.meta import Instant
from dispatcher.api.workload import Workload
from dispatcher.placement.capacity.estimate import Room
from dispatcher.placement.cycle.copies import Mark, offered_at
from dispatcher.placement.cycle.state import Turn, record_of, turn_of, with_record
from dispatcher.placement.fleet import Fleet
from dispatcher.placement.views import Answer, Site

# How long a worker may be about to admit a job before another one may preempt for it.
TURN_LENGTH = timedelta(minutes=5)
_MOST_REMEMBERED = 20
# How long the first to ask waits for one that seems to need fewer victims.
_HEAD_START = timedelta(seconds=0.5)


def next_turn(
    workload: Workload, fleet: Fleet, mark: Mark, now: Instant
) -> tuple[Workload, Instant | None]:
    """With the turn given to a nominee, and when to look again. Itself, if nothing changes."""
    turn = turn_of(workload)
    turn = turn if turn and turn.preempts else None
    asking = [
        site
        for site in fleet.nominees(workload)
        if not (fleet.trouble_with(site) or (turn and turn.cluster == site.name))
        and _asks_to_preempt(site, workload, mark)
    ]
    if not asking:
        return workload, None
    due = max([now, *_waits(workload, turn, fleet, mark, now)])
    had = (*turn.earlier, turn.cluster) if turn else ()
    untried = [site for site in asking if site.name not in had]
    if turn and not untried:
        due, had = max(due, turn.since + TURN_LENGTH), ()
    if now < due:
        return workload, due
    mildest = min(untried or asking, key=lambda site: site.outlook(workload).cost)
    given = Turn(workload.cycle, mildest.name, now, preempts=True, earlier=had[-_MOST_REMEMBERED:])
    return with_record(workload, record_of(workload).but(turn=given), now), None


def _asks_to_preempt(site: Site, workload: Workload, mark: Mark) -> bool:
    if site.answer(mark) is Answer.GATED:
        return True
    return site.holds_back(workload) and site.outlook(workload).room is Room.BY_PREEMPTION


def _waits(
    workload: Workload, turn: Turn | None, fleet: Fleet, mark: Mark, now: Instant
) -> Iterator[Instant]:
    """Until when each nominee may yet admit the job with no further victims."""
    nominees = [site for site in fleet.nominees(workload) if not fleet.trouble_with(site)]
    # An external dispatcher keeps no rounds.
    offered = (offered_at(copy) for site in nominees for copy in site.copies_of(mark))
    began = record_of(workload).round_started or max(filter(None, offered), default=now)
    began = max(began, turn.since) if turn else began
    for site in nominees:
        answer, its_turn = site.answer(mark), turn is not None and turn.cluster == site.name
        if answer in (Answer.QUOTA, Answer.MAKING_ROOM):
            yield began + TURN_LENGTH
        elif its_turn and answer is not Answer.NO:
            under_way = site.outlook(workload).has_preempted
            yield began + TURN_LENGTH if under_way else fleet.patience_ends(began)
        elif answer is Answer.NONE and site.outlook(workload).room in (Room.FREE, Room.UNKNOWN):
            yield fleet.patience_ends(began)
        elif answer is Answer.NONE and _may_be_milder(site, workload):
            yield began + _HEAD_START


def _may_be_milder(site: Site, workload: Workload) -> bool:
    return site.outlook(workload).room is Room.BY_PREEMPTION and not site.holds_back(workload)
