"""One worker, as the cycle of one Workload sees it."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from enum import Enum, auto
from typing import Self

from dispatcher.api.conditions import Condition
from dispatcher.api.meta import Instant, Model
from dispatcher.api.workload import (
    BLOCKED,
    DEACTIVATION_TARGET,
    EVICTED,
    MAX_CLUSTERS,
    QUOTA_RESERVED,
    Admission,
    Workload,
)
from dispatcher.jobs.base import Job
from dispatcher.placement.capacity.estimate import FitEstimate, Room
from dispatcher.placement.capacity.model import QuotaModel
from dispatcher.placement.cycle.copies import Ownership, ownership_of
from dispatcher.placement.cycle.fence import FENCED
from dispatcher.placement.cycle.state import LossPolicy, may_preempt_on, state_of
from dispatcher.placement.reasons import WorkerReason
from dispatcher.placement.strategies.base import Strategy
from dispatcher.queueing.demand import Demand, excluding
from dispatcher.queueing.flavors import WAITING_FOR_VICTIMS
from dispatcher.queueing.recharge import Limits

# What a copy waits for when no amount of waiting helps. The last is older Kueue's word.
HOPELESS = ("Misconfigured", "ExceedsMaxQuota", "NoMatchingFlavor", "Suspended", "Inadmissible")


class Answer(Enum):
    """What a worker has said to an offer."""

    NONE = auto()
    QUOTA = auto()
    MAKING_ROOM = auto()
    # It could make room, if its gate were open.
    GATED = auto()
    NO = auto()


class CreateFailure(Model, frozen=True):
    """Why the worker has not taken the copy or the job of a cycle."""

    cycle: int
    why: str
    since: Instant
    # The worker said no, as opposed to not answering or not being ready yet.
    final: bool
    # No new offer before this.
    retry_at: Instant | None = None


class ClusterView(Model, frozen=True):
    name: str
    # Why it cannot be used. Empty also while the first connection is being made.
    trouble: str = ""
    # Whether `copies` and `jobs` are known. Only then does their absence mean anything.
    synced: bool = True
    # If it stays silent: when the job is evicted, and when its pods count as gone.
    lost_at: Instant | None = None
    given_up_at: Instant | None = None
    has_agent: bool = False
    # Why it takes no new work, and whether its jobs must leave too.
    cordon: str = ""
    draining: bool = False
    # Its MultiKueueCluster is gone.
    retired: bool = False
    # What carries this origin and this Workload's UID, of any cycle.
    copies: tuple[Workload, ...] = ()
    jobs: tuple[Job, ...] = ()
    create_failure: CreateFailure | None = None
    # The last cycle whose job and pods were seen to be gone, by live reads.
    cleared: int = 0
    # Its quota, or why that cannot be known. Neither, while the first lists are under way.
    quota_model: QuotaModel | None = None
    quota_error: str = ""
    # The flavors that the Workload may not run on, for want of quota on the hub.
    excluded_flavors: frozenset[str] = frozenset()
    # Its pods would request more here than the hub could charge now.
    too_large: bool = False

    @property
    def connecting(self) -> bool:
        return not (self.trouble or self.quota_error or (self.synced and self.quota_model))

    def estimate(self, workload: Workload) -> FitEstimate:
        if self.too_large:
            return FitEstimate(Room.NEVER, WorkerReason("LargerThere"))
        if self.quota_model and self.synced:
            return self.quota_model.estimate(self.as_offered(workload))
        why = self.quota_error or "the hub is connecting to it"
        return FitEstimate(Room.UNKNOWN, WorkerReason("Unknown", why))

    def resized(self, workload: Workload) -> tuple[Demand, ...]:
        return self.quota_model.resized(workload) if self.quota_model else ()

    def within(self, limits: Limits | None) -> Self:
        return self.but(**limits._asdict()) if limits else self

    def unrestricted(self) -> Self:
        return self.within(Limits())

    def as_offered(self, workload: Workload) -> Workload:
        return excluding(workload, self.excluded_flavors) if self.excluded_flavors else workload

    def would_use_excluded_flavor(self, workload: Workload) -> bool:
        """Kueue knows of no exclusion, so it would admit a copy that could not win."""
        if self.has_agent or not self.excluded_flavors:
            return False
        return not self.excluded_flavors.isdisjoint(self.unrestricted().estimate(workload).flavors)

    def answer(self, ownership: Ownership) -> Answer:
        if (create_failure := self.create_failure_in(ownership.cycle)) and create_failure.final:
            return Answer.NO
        return next(map(_answer_in, self.copies_of(ownership)), Answer.NONE)

    def withholds_offer(self, workload: Workload) -> bool:
        """Whether it gets no offer now: one that could not win, or one that Kueue, which may
        ignore a gate, could preempt for out of turn."""
        if any(copy.holds_quota for copy in self.copies):
            return False
        if self.too_large or self.would_use_excluded_flavor(workload):
            return True
        if self.has_agent or may_preempt_on(self.name, workload):
            return False
        estimate = self.estimate(workload)
        return self.connecting or estimate.threatens

    def copies_of(self, ownership: Ownership) -> list[Workload]:
        return [copy for copy in self.copies if ownership_of(copy) == ownership]

    def copy_named(self, name: str) -> Workload | None:
        return next((copy for copy in self.copies if copy.name == name), None)

    def job_of(self, ownership: Ownership) -> Job | None:
        return next((job for job in self.jobs if ownership_of(job) == ownership), None)

    def create_failure_in(self, cycle: int) -> CreateFailure | None:
        return (
            self.create_failure
            if self.create_failure and self.create_failure.cycle == cycle
            else None
        )

    def is_lost(self, now: Instant) -> bool:
        return self.lost_at is not None and now >= self.lost_at

    def is_given_up(self, now: Instant) -> bool:
        return self.given_up_at is not None and now >= self.given_up_at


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


def has_ended(copy: Workload) -> bool:
    """A copy gets one chance. The count shows an eviction even if it was admitted again since."""
    orphaned = copy.adopted and copy.owner is None
    return bool(
        copy.cycle > 1 or copy.deleting or not copy.spec.active or copy.finished or orphaned
    )


def why_ended(copy: Workload) -> str:
    if copy.deleting or (copy.adopted and copy.owner is None):
        return "its job or its copy was deleted"
    ending = ending_of(copy)
    return ending.message if ending else "its copy was deactivated"


def ending_of(copy: Workload) -> Condition | None:
    """A worker deactivates a copy one write before it evicts it."""
    return copy.finished or copy.holding(DEACTIVATION_TARGET) or copy.condition(EVICTED)


NO_AGENT = "it has no hubq agent, which a Fence job needs"
# How long a worker may take over an offer before others stop waiting for it.
ANSWER_TIMEOUT = timedelta(seconds=4)


class Candidates(Model, frozen=True):
    """The workers behind one MultiKueue check that a job may use, in the config's order."""

    check: str
    strategy: Strategy
    workers: tuple[ClusterView, ...]
    loss_policy: LossPolicy
    # The job's pin, for saying that it leaves no worker.
    pin: str = ""
    # When this manager began to lead. No worker was asked anything by it before.
    since: Instant = datetime.min.replace(tzinfo=UTC)
    max_nominees: int = MAX_CLUSTERS
    # For a Workload and a copy: what the hub must charge for that run, if it has the quota.
    admission_for: Callable[[Workload, Workload], Admission | None] = lambda own, copy: (
        own.status.admission
    )

    def worker(self, name: str) -> ClusterView | None:
        return next((worker for worker in self.workers if worker.name == name), None)

    def nominees(self, workload: Workload) -> list[ClusterView]:
        nominated = set(workload.status.nominated_cluster_names)
        return [worker for worker in self.workers if worker.name in nominated]

    def usable(self, workload: Workload, now: Instant) -> list[ClusterView]:
        passed_over = state_of(workload).passed_over_at(now)
        return [
            worker
            for worker in self.workers
            if not (worker.name in passed_over or self.trouble_with(worker))
        ]

    def trouble_with(self, worker: ClusterView) -> str:
        unfenced = self.loss_policy.action == "Fence" and not worker.has_agent
        return worker.cordon or worker.trouble or (NO_AGENT if unfenced else "")

    def may_win(self, copy: Workload) -> bool:
        """Kueue may have replaced an agent whose Lease is still there."""
        fenced = self.loss_policy.action != "Fence" or copy.holding(FENCED)
        return bool(copy.admitted and fenced and not has_ended(copy))

    def answer_deadline(self, asked: Instant) -> Instant:
        return max(asked, self.since) + ANSWER_TIMEOUT
