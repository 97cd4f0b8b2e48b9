"""The room on its workers that the hub counts as a Workload's before any of them has granted it."""

from enum import Enum, auto

from dispatcher.api.meta import Instant
from dispatcher.api.workload import Workload
from dispatcher.placement.capacity.estimate import Room
from dispatcher.placement.cycle.copies import Ownership
from dispatcher.placement.cycle.state import turn_of
from dispatcher.placement.strategies import best_fit
from dispatcher.placement.strategies.base import BestFit
from dispatcher.placement.views import Answer, Candidates, ClusterView


class Reservation(Enum):
    # An offer is on its way there, or soon will be.
    ASSUMED = auto()
    # It has preempted on the hub for this room.
    NOMINATED = auto()
    # It has no room there, and its offer depends on that.
    WATCHING = auto()


def awaits_worker(workload: Workload) -> bool:
    return workload.holds_quota and not (workload.evicted or workload.status.cluster_name)


def may_count_on(worker: ClusterView, workload: Workload) -> bool:
    """False, cheaply, for most that can have no more than an interest there."""
    if worker.quota_model is None:
        return False
    turn = turn_of(workload)
    ignores_gates = not worker.has_agent and worker.name in workload.status.nominated_cluster_names
    return ignores_gates or not workload.holds_quota or bool(turn and turn.cluster == worker.name)


def reservations_of(
    workload: Workload, candidates: Candidates, ownership: Ownership, now: Instant
) -> dict[str, Reservation]:
    """For one that is seeking, or that preempts on the hub."""
    if not workload.holds_quota:
        best = isinstance(candidates.strategy, BestFit) and best_fit.destination(
            workload, candidates, now
        )
        return {best.name: Reservation.NOMINATED} if best else {}
    workers, turn = candidates.usable(workload, now), turn_of(workload)
    if isinstance(candidates.strategy, BestFit) and not best_fit.may_take_long(
        workload, candidates
    ):
        workers = [worker for worker in workers if turn and worker.name == turn.cluster]
    found = {worker.name: _stake(workload, worker, candidates, ownership) for worker in workers}
    return {name: stake for name, stake in found.items() if stake}


def _stake(
    workload: Workload, worker: ClusterView, candidates: Candidates, ownership: Ownership
) -> Reservation | None:
    turn = turn_of(workload)
    its_turn = turn is not None and turn.cluster == worker.name
    if isinstance(candidates.strategy, BestFit) and not its_turn:
        return Reservation.WATCHING
    ignores_gates = not worker.has_agent and worker.name in workload.status.nominated_cluster_names
    if not (its_turn or (ignores_gates and worker.estimate(workload).may_preempt)):
        return None
    counts_on_it = its_turn or worker.estimate(workload).room is Room.FREE
    return (
        Reservation.ASSUMED
        if counts_on_it and worker.answer(ownership) is not Answer.NO
        else Reservation.WATCHING
    )
