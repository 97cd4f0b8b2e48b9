"""One worker, as the cycle of one Workload sees it."""

from enum import Enum, auto
from typing import Self

from dispatcher.api.conditions import Condition
from dispatcher.api.meta import Instant, Model
from dispatcher.api.workload import BLOCKED, DEACTIVATION_TARGET, EVICTED, QUOTA_RESERVED, Workload
from dispatcher.jobs.base import Job
from dispatcher.placement.capacity.estimate import Outlook, Room
from dispatcher.placement.capacity.model import Survey
from dispatcher.placement.cycle.copies import Mark, mark_on
from dispatcher.placement.cycle.state import may_preempt_on
from dispatcher.placement.reasons import Reason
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


class Setback(Model, frozen=True):
    """Why the worker has not taken the copy or the job of a cycle."""

    cycle: int
    why: str
    since: Instant
    # The worker said no, as opposed to not answering or not being ready yet.
    final: bool
    # No new offer before this.
    retry_at: Instant | None = None


class Site(Model, frozen=True):
    name: str
    # Why it cannot be used. Empty also while the first connection is being made.
    trouble: str = ""
    # Whether `copies` and `jobs` are known. Only then does their absence mean anything.
    informed: bool = True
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
    setback: Setback | None = None
    # The last cycle whose job and pods were seen to be gone, by live reads.
    cleared: int = 0
    # Its quota, or why that cannot be known. Neither, while the first lists are under way.
    survey: Survey | None = None
    unsurveyed: str = ""
    # The flavors that the Workload may not run on, for want of quota on the hub.
    excluded_flavors: frozenset[str] = frozenset()
    # Its pods would request more here than the hub could charge now.
    too_large: bool = False

    @property
    def connecting(self) -> bool:
        return not (self.trouble or self.unsurveyed or (self.informed and self.survey))

    def outlook(self, workload: Workload) -> Outlook:
        if self.too_large:
            return Outlook(Room.NEVER, Reason("LargerThere"))
        if self.survey and self.informed:
            return self.survey.outlook(self.as_offered(workload))
        why = self.unsurveyed or "the hub is connecting to it"
        return Outlook(Room.UNKNOWN, Reason("Unknown", why))

    def resized(self, workload: Workload) -> tuple[Demand, ...]:
        return self.survey.resized(workload) if self.survey else ()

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
        return not self.excluded_flavors.isdisjoint(self.unrestricted().outlook(workload).flavors)

    def answer(self, mark: Mark) -> Answer:
        if (setback := self.setback_in(mark.cycle)) and setback.final:
            return Answer.NO
        return next(map(_answer_in, self.copies_of(mark)), Answer.NONE)

    def holds_back(self, workload: Workload) -> bool:
        """Whether it gets no offer now: one that could not win, or one that Kueue, which may
        ignore a gate, could preempt for out of turn."""
        if any(copy.holds_quota for copy in self.copies):
            return False
        if self.too_large or self.would_use_excluded_flavor(workload):
            return True
        if self.has_agent or may_preempt_on(self.name, workload):
            return False
        outlook = self.outlook(workload)
        return self.connecting or outlook.threatens

    def copies_of(self, mark: Mark) -> list[Workload]:
        return [copy for copy in self.copies if mark_on(copy) == mark]

    def copy_named(self, name: str) -> Workload | None:
        return next((copy for copy in self.copies if copy.name == name), None)

    def job_of(self, mark: Mark) -> Job | None:
        return next((job for job in self.jobs if mark_on(job) == mark), None)

    def setback_in(self, cycle: int) -> Setback | None:
        return self.setback if self.setback and self.setback.cycle == cycle else None

    def is_lost(self, now: Instant) -> bool:
        return self.lost_at is not None and now >= self.lost_at

    def is_given_up(self, now: Instant) -> bool:
        return self.given_up_at is not None and now >= self.given_up_at


def _answer_in(copy: Workload) -> Answer:
    waiting = copy.condition(QUOTA_RESERVED)
    if is_spent(copy):
        return Answer.NO
    if copy.holds_quota:
        return Answer.QUOTA
    if waiting and waiting.reason == WAITING_FOR_VICTIMS:
        return Answer.MAKING_ROOM
    if copy.holding(BLOCKED):
        return Answer.GATED
    return Answer.NO if waiting and waiting.reason != "PendingEvaluation" else Answer.NONE


def is_spent(copy: Workload) -> bool:
    """A copy gets one chance. The count shows an eviction even if it was admitted again since."""
    orphaned = copy.adopted and copy.owner is None
    return bool(
        copy.cycle > 1 or copy.deleting or not copy.spec.active or copy.finished or orphaned
    )


def why_spent(copy: Workload) -> str:
    if copy.deleting or (copy.adopted and copy.owner is None):
        return "its job or its copy was deleted"
    ending = ending_of(copy)
    return ending.message if ending else "its copy was deactivated"


def ending_of(copy: Workload) -> Condition | None:
    """A worker deactivates a copy one write before it evicts it."""
    return copy.finished or copy.holding(DEACTIVATION_TARGET) or copy.condition(EVICTED)
