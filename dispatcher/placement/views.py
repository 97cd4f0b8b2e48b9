"""The inputs of the dispatch cycle: what the hub knows of a Workload and of each worker."""

from collections.abc import Callable
from datetime import timedelta
from enum import Enum, auto
from typing import NamedTuple, Protocol, Self

from dispatcher.api import names
from dispatcher.api.meta import Instant, Model
from dispatcher.api.queues import ClusterQueue
from dispatcher.api.workload import BLOCKED, QUOTA_RESERVED, Workload
from dispatcher.jobs.base import Job
from dispatcher.placement.capacity.estimate import FitEstimate, Room
from dispatcher.placement.capacity.estimator import FitEstimator
from dispatcher.placement.cycle.copies import Ownership, has_ended, ownership_for, ownership_of
from dispatcher.placement.cycle.state import may_preempt_on, winner_of
from dispatcher.placement.managed import flavors
from dispatcher.placement.reasons import WorkerReason
from dispatcher.queueing.demand import Demand, avoiding, excluding
from dispatcher.queueing.flavors import WAITING_FOR_VICTIMS
from dispatcher.queueing.recharge import Limits

NO_AGENT = "it has no hubq agent, which a Fence job needs"
# How long a worker may take to answer an offer before the hub stops waiting for it.
ANSWER_TIMEOUT = timedelta(seconds=4)


class Answer(Enum):
    """What a worker has said to an offer."""

    NONE = auto()
    QUOTA = auto()
    MAKING_ROOM = auto()
    # The worker could make room if the copy's preemption gate were open.
    GATED = auto()
    NO = auto()


class CreateFailure(Model, frozen=True):
    """Why a worker has not taken the copy or the job of a cycle."""

    cycle: int
    why: str
    since: Instant
    # True if the worker said no, and False if it did not answer or was not ready yet.
    final: bool
    # No new offer is made before this time.
    retry_at: Instant | None = None


class Managed(Protocol):
    """What only a managed worker's view is asked."""

    def why_not_ready_for(self, workload: Workload) -> WorkerReason | None:
        """Say what the Workload needs on the worker and the hub cannot put there, if anything."""

    def hub_queue(self, workload: Workload) -> ClusterQueue | None: ...

    @property
    def lends_all(self) -> bool:
        """True unless its operator has stated its quota."""


class ClusterView(Model, frozen=True):
    """One worker, as one Workload sees it."""

    name: str
    # The hub's `multiKueue.origin`.
    origin: str
    # Why the worker cannot be used. It is also empty while the first connection is being made.
    trouble: str = ""
    # Whether `copies` and `jobs` are known. Only then does their absence mean anything.
    synced: bool = True
    # If the worker stays silent: when the job is evicted, and when its pods count as gone.
    evict_at: Instant | None = None
    release_at: Instant | None = None
    has_agent: bool = False
    # Why the worker takes no new work, and whether its jobs must leave too.
    cordon: str = ""
    draining: bool = False
    # Whether its MultiKueueCluster is gone, and whether the Workload's MultiKueueConfig lists it.
    removed: bool = False
    in_config: bool = True
    # The hub's objects there for this Workload, from any cycle.
    copies: tuple[Workload, ...] = ()
    jobs: tuple[Job, ...] = ()
    failure: CreateFailure | None = None
    # The last cycle in which live reads showed the evicted job and its pods to be gone.
    stopped_cycle: int = 0
    # Its quota, or why that cannot be read. Neither is set while the first lists are under way.
    quota: FitEstimator | None = None
    quota_error: str = ""
    # The flavors there, and the larger pods there, for which the hub has no free quota.
    excluded_flavors: frozenset[str] = frozenset()
    too_large: bool = False
    managed: Managed | None = None

    @property
    def connecting(self) -> bool:
        return not (self.trouble or self.quota_error or (self.synced and self.quota))

    def estimate(self, workload: Workload) -> FitEstimate:
        """Predict what the worker would do with a copy of the Workload."""
        if self.too_large:
            return FitEstimate(Room.NEVER, WorkerReason("LargerThere"))
        if self.quota and self.synced:
            if self.managed and (reason := self.managed.why_not_ready_for(workload)):
                return FitEstimate(Room.NEVER, reason)
            estimate = self.quota.estimate(self.as_offered(workload))
            if (
                self.managed
                and estimate.room is Room.FREE
                and self._lacks_nodes(workload, estimate)
            ):
                return FitEstimate(Room.FULL, WorkerReason("NodesTaken"), flavors=estimate.flavors)
            return estimate
        why = self.quota_error or "the hub is connecting to it"
        return FitEstimate(Room.UNKNOWN, WorkerReason("Unknown", why))

    def _lacks_nodes(self, workload: Workload, estimate: FitEstimate) -> bool:
        """True if a queue of the worker's own has quota for nodes that the pool has given out."""
        pool = self.quota.pool if self.quota and self.managed and self.managed.lends_all else None
        if pool is None or (self.quota and self.quota.pool_behind(workload.local_queue)):
            return False
        return any(
            any(pool.used[each] for each in alike) and size > sum(map(pool.free, alike))
            for slot, size in estimate.usage.items()
            if (alike := [each for each in pool.quotas if each.resource == slot.resource])
        )

    def resized(self, workload: Workload) -> tuple[Demand, ...]:
        return self.quota.resized(workload) if self.quota else ()

    def with_limits(self, limits: Limits | None) -> Self:
        return self.but(**limits._asdict()) if limits else self

    def as_offered(self, workload: Workload) -> Workload:
        excluded = self.excluded_flavors | self.barred_flavors(workload)
        closed = self.closed_nodes(workload)
        workload = excluding(workload, excluded) if excluded else workload
        return avoiding(workload, closed) if closed else workload

    def closed_nodes(self, workload: Workload) -> frozenset[str]:
        return self.quota.closed_nodes(workload) if self.quota else frozenset()

    def needs_new_nodes(self, workload: Workload) -> bool:
        """The hub cannot tell what Kueue's admission checks are for, and most ask for nodes."""
        estimate = self.estimate(workload)
        return estimate.needs_new_nodes or (estimate.has_checks and not self.has_agent)

    def barred_flavors(self, workload: Workload) -> frozenset[str]:
        """Return the flavors of a managed worker that this Workload must not be given."""
        if self.managed and self.quota and (pool := self.quota.pool_behind(workload.local_queue)):
            team = self.managed.hub_queue(workload)
            return flavors.barred(pool, team, workload) if team else frozenset()
        return frozenset()

    def is_barred(self, copy: Workload, workload: Workload) -> bool:
        return not self.barred_flavors(workload).isdisjoint(flavors.assigned_to(copy))

    def is_outdated(self, copy: Workload) -> bool:
        """True for a copy from before the worker became managed, or ceased to be."""
        return (names.HUB_PROVIDES in copy.annotations) != (self.managed is not None)

    def withholds_offer(self, workload: Workload) -> bool:
        """True if an offer there could not win, or could preempt before its turn.

        Kueue ignores the excluded flavors, and by default it ignores preemption gates too.
        """
        if any(copy.holds_quota for copy in self.copies):
            return False
        if self.managed and (self.connecting or self.estimate(workload).room is Room.NEVER):
            return True  # An offer would make a namespace there in vain.
        if self.managed and self.estimate(workload).reason.code == "NodesTaken":
            return True
        if self.too_large or self.has_agent:
            return self.too_large
        if (excluded := self.excluded_flavors) and (
            excluded & self.with_limits(Limits()).estimate(workload).flavors
        ):
            return True
        if may_preempt_on(self.name, workload):
            return False
        return self.connecting or self.estimate(workload).has_victims

    def answer(self, workload: Workload) -> Answer:
        if (failure := self.failure_in(workload.cycle)) and failure.final:
            return Answer.NO
        return next(map(_answer_in, self.copies_of(workload)), Answer.NONE)

    def copies_of(self, workload: Workload) -> list[Workload]:
        """Return the copies from the Workload's current cycle."""
        current = ownership_for(workload, self.origin)
        return [copy for copy in self.copies if ownership_of(copy) == current]

    def winner(self, workload: Workload) -> tuple[Workload | None, Job | None]:
        """Return the copy that the Workload was committed to and its job, if they are there."""
        winner = winner_of(workload)
        if winner is None:
            return None, None
        copy = next((each for each in self.copies if each.name == winner.copy), None)
        job = self.job_of(self.ownership_of_winner(workload))
        return copy, (job.bound_to(copy) if job and copy else None) or job

    def ownership_of_winner(self, workload: Workload) -> Ownership:
        winner = winner_of(workload)
        return Ownership(self.origin, workload.uid, winner.cycle if winner else workload.cycle)

    def job_of(self, ownership: Ownership) -> Job | None:
        return next((job for job in self.jobs if ownership_of(job) == ownership), None)

    def failure_in(self, cycle: int) -> CreateFailure | None:
        return self.failure if self.failure and self.failure.cycle == cycle else None

    def is_lost(self, now: Instant) -> bool:
        return self.evict_at is not None and now >= self.evict_at

    def is_given_up(self, now: Instant) -> bool:
        return self.release_at is not None and now >= self.release_at


def _answer_in(copy: Workload) -> Answer:
    waiting = copy.condition(QUOTA_RESERVED)
    if has_ended(copy):
        return Answer.NO
    if copy.holds_quota:
        return Answer.QUOTA
    if waiting and waiting.reason == WAITING_FOR_VICTIMS:
        return Answer.MAKING_ROOM
    if copy.holding(BLOCKED):
        return Answer.GATED
    return Answer.NO if waiting and waiting.reason != "PendingEvaluation" else Answer.NONE


class HubView(NamedTuple):
    """One Workload on the hub, as one worker's side of the cycle sees it."""

    workload: Workload
    job: Job | None
    # The Workload's MultiKueue check, or None if this worker may not be offered the Workload.
    check: str | None
    keep_finished: timedelta = timedelta()
    # What the hub could not charge for a run on this worker, if that depends on free quota.
    limits: Limits | None = None
    # Whether the hub has the quota for a run as this copy.
    can_charge: Callable[[Workload], bool] = lambda copy: True
