"""Room on a worker that the hub counts as a Workload's before the worker has granted it."""

from enum import Enum, auto

from dispatcher.api.workload import Workload
from dispatcher.placement.cycle.state import turn_of
from dispatcher.placement.views import Answer, ClusterView


class Reservation(Enum):
    # An offer is on its way there, or soon will be, so its usage is assumed.
    ASSUMED = auto()
    # The Workload has preempted on the hub for this room.
    NOMINATED = auto()
    # The Workload holds no room there, but must be told when its estimate changes.
    WATCHING = auto()


def counting_on(worker: ClusterView, workload: Workload) -> Reservation:
    """Assume the Workload's usage on a worker, unless that worker has said no."""
    return Reservation.WATCHING if worker.answer(workload) is Answer.NO else Reservation.ASSUMED


def ignores_gate(worker: ClusterView, workload: Workload) -> bool:
    """True for a nominee that runs Kueue, which may preempt for a copy whose gate is closed."""
    return not worker.has_agent and worker.name in workload.status.nominated_cluster_names


def may_hold_room(worker: ClusterView, workload: Workload) -> bool:
    """A fast filter: False if the Workload cannot have room reserved on this worker."""
    if worker.quota is None:
        return False
    turn = turn_of(workload)
    its_turn = turn is not None and turn.cluster == worker.name
    return its_turn or not workload.holds_quota or ignores_gate(worker, workload)
