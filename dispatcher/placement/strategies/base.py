"""What the dispatch cycle and the hub's scheduler ask of a strategy."""

from collections.abc import Sequence
from datetime import timedelta

from dispatcher.api.conditions import Why
from dispatcher.api.meta import Instant, Model
from dispatcher.api.workload import Workload
from dispatcher.placement.candidates import Candidates, Workers
from dispatcher.placement.capacity.reservations import Reservation
from dispatcher.placement.reasons import WorkerReason, WorkerReasons
from dispatcher.placement.views import ClusterView
from dispatcher.queueing.placer import Proposal

TOO_SLOW = "it took too long to admit the job"


class Nominated(Model, frozen=True):
    """The Workload with its nominees. It is the very same object if there is nothing to write."""

    workload: Workload
    look_again: Instant | None = None


class Stalled(Model, frozen=True):
    """No worker will take the Workload. It gives its quota back if others wait for that."""

    workload: Workload
    reasons: WorkerReasons
    # Whether it preempts nobody on the hub from now on, until it has run somewhere.
    stranded: bool
    # Whether it gives its quota back even if nobody waits, in order to be charged differently.
    must_requeue: bool = False


class RoomGone(Model, frozen=True):
    """The room that the Workload was given quota for is gone. It keeps its place in the queue."""


Choice = Nominated | Stalled | RoomGone


class Strategy(Model, frozen=True):
    """A strategy must implement `choose`. The other methods have defaults."""

    # The settings `stepSize` and `hubq.dev/round-timeout`, for a strategy that works in rounds.
    step: int = 1
    round_length: timedelta = timedelta()

    def choose(
        self, workload: Workload, candidates: Candidates, ready: bool, now: Instant
    ) -> Choice:
        """Nominate workers for a Workload with quota, but none until its checks are `ready`."""
        raise NotImplementedError

    def why_unplaceable(
        self, proposal: Proposal, candidates: Candidates, now: Instant
    ) -> Why | None:
        """Return why a Workload that fits in the hub's quota should not be given it yet."""
        return None

    def preemption_candidates(
        self, proposal: Proposal, candidates: Candidates, allowed: Sequence[Workload], now: Instant
    ) -> list[list[Workload]]:
        """Return sets of `allowed` victims that would each make it placeable, the mildest first."""
        return []

    def reservations(
        self, workload: Workload, candidates: Candidates, now: Instant
    ) -> dict[str, Reservation]:
        """Return by worker the room that a Workload counts on before any worker has granted it."""
        return {}

    def considered(self, workload: Workload, candidates: Candidates) -> Workers:
        """Return the workers whose reasons are shown while the Workload waits."""
        return candidates.workers

    def why_not_nominated(self, workload: Workload, worker: ClusterView) -> WorkerReason | None:
        """Return why a usable worker is no nominee. None shows the estimate of its room."""
        return None
