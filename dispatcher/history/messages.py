"""What the history server is sent and asked, and what it answers."""

from typing import Annotated, Generic, TypeVar

import msgspec
from msgspec import Meta

from dispatcher.api.meta import Instant, Model
from dispatcher.api.spans import Position
from dispatcher.history.records import Gap, JobRecord, KeptLog
from dispatcher.history.usage import Dimension
from dispatcher.overview.filters import JobFilter, Text
from dispatcher.overview.jobs import ListedJob, Progress

Q = TypeVar("Q")

OFF = "this hub keeps no history"
DOWN = "the history does not answer"
MAX_PAGE = 500
# A manager with nothing to record says so this often, so that silence means a gap.
HEARTBEAT_SECONDS = 10


class Batch(Model, frozen=True):
    """A recording is one leader's unbroken view of the hub. It begins with every Workload."""

    recording: str
    began: Instant
    number: int
    # The number of the last batch that was acknowledged, or 0.
    acknowledged: int
    sent: Instant
    jobs: tuple[JobRecord, ...] = ()
    logs: tuple[KeptLog, ...] = ()
    # The UIDs of namespaces that have opted out of having their logs kept.
    without_logs: tuple[str, ...] = ()
    # Whether nothing is missing up to `sent`, and whether the leader stops with that.
    is_complete: bool = False
    is_last: bool = False
    # The number of the leader's term, which shows whether another has led since the last.
    term: int = 0


class Scoped(Model, Generic[Q], frozen=True):
    """A query, and the UIDs of the namespaces that its sender may see. None stands for all."""

    namespaces: tuple[str, ...] | None
    query: Q
    # If set, this stands for all deleted namespaces of that name instead.
    former: str = ""


class Cursor(Model, frozen=True):
    ended: Instant
    uid: Text


class PageQuery(Model, frozen=True):
    """Asks for jobs that have ended, the latest first."""

    filter: JobFilter = JobFilter()
    since: Instant | None = None
    after: Cursor | None = None
    offset: Annotated[int, Meta(ge=0, le=100_000)] = 0
    limit: Annotated[int, Meta(ge=1, le=MAX_PAGE)] = 50


class JobQuery(Model, frozen=True):
    """Asks for a job by its Workload's UID, or else for the latest of this kind and name."""

    uid: Text = ""
    kind: Text = ""
    name: Text = ""


class LogQuery(Model, frozen=True):
    job: Text
    cycle: Annotated[int, Meta(ge=1, lt=2**31)]


class UsageQuery(Model, frozen=True):
    by: Dimension
    since: Instant
    until: Instant | None = None
    # Whether the hours of each period are wanted too.
    over_time: bool = False


# The name under which the manager and the history server take each query.
QUERIES: dict[type[Model], str] = {
    PageQuery: "history",
    JobQuery: "past-job",
    LogQuery: "past-log",
    UsageQuery: "usage",
}


class PastJob(ListedJob):
    ended: Instant | None
    seconds_waited: int
    cycles: int
    trace_id: str


class Coverage(msgspec.Struct, rename="camel"):
    # Nothing is known of the time before this. It is None if nothing has been recorded yet.
    begins: Instant | None
    gaps: list[Gap]


class Page(msgspec.Struct):
    jobs: list[PastJob]
    # Where the next page begins, if there is one.
    next: Cursor | None
    coverage: Coverage


class UsageRow(msgspec.Struct, rename="camel"):
    name: str
    # These two are by resource, in core-hours, GiB-hours or device-hours.
    hours: dict[str, float]
    hours_lost: dict[str, float]
    runs: int
    # The runs that used more than `hours` shows.
    unmeasured_runs: int
    mean_wait_seconds: float | None
    max_wait_seconds: int | None


class UsagePoint(msgspec.Struct):
    start: Instant
    name: str
    hours: dict[str, float]


class UsageReport(msgspec.Struct, rename="camel"):
    by: Dimension
    since: Instant
    until: Instant
    rows: list[UsageRow]
    coverage: Coverage
    period_seconds: int
    over_time: list[UsagePoint]


def as_row(job: JobRecord, now: Instant) -> PastJob:
    waited = sum(each.seconds_waited for each in job.cycles)
    if job.ended and not (job.cycles and job.cycles[-1].started):  # It was deleted as it waited.
        last_queued = (job.runs[-1].ended if job.runs else None) or job.created
        waited += max(0, round((job.ended - last_queued).total_seconds()))
    return PastJob(
        namespace=job.namespace,
        name=job.name,
        kind=job.kind,
        state=job.state,
        queue=job.queue,
        position=None,
        cluster=job.worker or None,
        created=job.created,
        reason=None,
        gpus=job.gpus,
        user=job.user or None,
        progress=Progress(*job.progress) if job.progress else None,
        seconds_run=sum(each.seconds_run(now) for each in job.cycles),
        waiting=None,
        uid=job.uid,
        ended=job.ended,
        seconds_waited=waited,
        cycles=job.cycles[-1].number if job.cycles else 0,
        trace_id=Position(job.uid).trace_id,
    )
