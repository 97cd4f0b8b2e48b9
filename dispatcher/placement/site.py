"""One worker, as the cycle of one Workload sees it."""

from dispatcher.api.conditions import Condition
from dispatcher.api.meta import Instant, Model
from dispatcher.api.workload import DEACTIVATION_TARGET, EVICTED, Workload
from dispatcher.jobs.base import Job
from dispatcher.placement.identity import Mark, mark_on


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
