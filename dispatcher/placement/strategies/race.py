"""The race between workers for a Workload: who is in it, and who has won."""

from collections.abc import Sequence
from datetime import timedelta

from dispatcher.api.meta import Instant
from dispatcher.api.workload import QUOTA_RESERVED, Workload
from dispatcher.placement.capacity.estimate import Room
from dispatcher.placement.cycle.copies import Ownership, ownership_of
from dispatcher.placement.cycle.state import state_of, with_state
from dispatcher.placement.strategies.base import Choice, External, Field, Race
from dispatcher.placement.views import HOPELESS, Candidates, ClusterView

# No event tells of room on a worker that has no offer.
_SHORTLIST_LIFE = timedelta(seconds=5)
_HEAD_START = timedelta(seconds=0.15)


def other_checks_ready(workload: Workload, check: str) -> bool:
    return all(
        each.state == "Ready" or each.name == check for each in workload.status.admission_checks
    )


def with_loss_policy(workload: Workload, candidates: Candidates, now: Instant) -> Workload:
    state = state_of(workload)
    if state.loss_policy == candidates.loss_policy:
        return workload
    return with_state(workload, state.but(loss_policy=candidates.loss_policy), now)


def nominated(
    workload: Workload, candidates: Candidates, race: Race, now: Instant
) -> tuple[Workload, Instant | None]:
    """With the strategy's nominees, and when to ask it again. Itself, if they have not changed."""
    state = state_of(workload)
    passed_over = state.passed_over_at(now)
    current = workload.status.nominated_cluster_names
    # A nominee that stops answering stays one: it may only be that the manager just restarted.
    members = {
        worker.name for worker in candidates.workers if not worker.cordon
    } - passed_over.keys()
    kept = [name for name in current if isinstance(race, External) or name in members]
    usable = [
        worker
        for worker in candidates.usable(workload, now)
        if not worker.create_failure_in(workload.cycle) and not _says_never(worker, workload.cycle)
    ]

    def is_long_shot(name: str) -> bool:
        worker = candidates.worker(name)
        return worker is not None and worker.estimate(workload).room is Room.NEVER

    field = Field(kept, state.round_started, [worker.name for worker in usable], is_long_shot)
    choice = race.choose(field, now)
    if len(choice.nominated) > candidates.max_nominees and not isinstance(race, External):
        choice = Choice(_shortlist(choice.nominated, workload, candidates), now + _SHORTLIST_LIFE)
    if tuple(choice.nominated) != current:
        workload = workload.with_status(nominated_cluster_names=tuple(choice.nominated))
    if not {*kept}.issuperset(choice.nominated) or (choice.look_again and not state.round_started):
        workload = with_state(workload, state.but(round_started=now), now)
    times = (choice.look_again, *(entry.until for entry in passed_over.values()))
    return workload, min(filter(None, times), default=None)


def _shortlist(wanted: Sequence[str], workload: Workload, candidates: Candidates) -> list[str]:
    """Those with the most room. A nominee gives way only to a better one."""
    workers = {worker.name: worker for worker in candidates.workers}
    nominees = set(workload.status.nominated_cluster_names)

    def promise(name: str) -> tuple[Room, bool]:
        worker, nominated = workers[name], name in nominees
        undecided = worker.connecting or any(copy.holds_quota for copy in worker.copies)
        return Room.FREE if nominated and undecided else worker.estimate(
            workload
        ).room, not nominated

    chosen = set(sorted(wanted, key=promise)[: candidates.max_nominees])
    return [name for name in wanted if name in chosen]


def _says_never(worker: ClusterView, cycle: int) -> bool:
    current = (
        copy
        for copy in worker.copies
        if (ownership := ownership_of(copy)) and ownership.cycle == cycle
    )
    reasons = (copy.condition(QUOTA_RESERVED) for copy in current)
    return any(each and each.reason in HOPELESS for each in reasons)


def first_admitted(
    workload: Workload, candidates: Candidates, ownership: Ownership
) -> tuple[ClusterView, Workload] | None:
    admitted = [
        (copy.admitted.last_transition_time, position, worker, copy)
        for position, worker in enumerate(candidates.nominees(workload))
        if not (worker.trouble or worker.cordon)
        for copy in worker.copies_of(ownership)
        if copy.admitted and candidates.may_win(copy) and candidates.admission_for(workload, copy)
    ]
    return min(admitted, key=lambda each: each[:2])[2:] if admitted else None


def head_start(workload: Workload, now: Instant) -> Instant | None:
    """Until when the other writes that follow a commit let those of the launch go first."""
    admitted = workload.admitted if not (workload.evicted or workload.finished) else None
    ends = admitted.last_transition_time + _HEAD_START if admitted else now
    return ends if now < ends <= now + _HEAD_START else None
