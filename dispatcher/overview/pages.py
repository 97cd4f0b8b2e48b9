"""Pages through the jobs that exist, fast enough to be asked every second with many waiting."""

from collections import Counter
from collections.abc import Collection, Mapping
from typing import Annotated, NamedTuple

import msgspec
from msgspec import Meta

from dispatcher.api.meta import Instant, Model
from dispatcher.api.selector import parse_selector
from dispatcher.overview import jobs
from dispatcher.overview.filters import JobFilter
from dispatcher.overview.jobs import ListedJob, QueuePosition, Submitted

# What runs comes before what waits, and what has ended comes last.
_ORDER = dict.fromkeys(("Running", "Stopping", "Placing"), 0) | dict.fromkeys(jobs.ENDED, 2)


class LiveQuery(Model, frozen=True):
    filter: JobFilter = JobFilter()
    # Without this, a job that has ended is left to the history.
    with_ended: bool = True
    offset: Annotated[int, Meta(ge=0)] = 0
    limit: Annotated[int, Meta(ge=0, le=500)] = 50


class LivePage(msgspec.Struct):
    jobs: list[ListedJob]
    # How many match the filter.
    total: int
    # These two count all that the caller may see and that has not ended, whatever the filter.
    states: dict[str, int]
    workers: dict[str, int]


class Entry(NamedTuple):
    """What a filter needs of one job, worked out once for each version of it."""

    order: tuple[int, float, str]
    namespace: str
    # These are the arguments of `JobFilter.allows`.
    state: str
    queue: str
    user: str
    worker: str
    name: str
    ended: Instant | None
    submitted: Submitted


def entry_of(submitted: Submitted) -> Entry:
    subject, workload, state = submitted.subject, submitted.workload, submitted.state
    created, ended = subject.metadata.creation_timestamp, None
    if state in jobs.ENDED:
        ended = (
            workload.finished.last_transition_time if workload and workload.finished else created
        )
    time, name = (
        ended or created,
        submitted.job.name if submitted.job else submitted.reference.partition("/")[2],
    )
    return Entry(
        (_ORDER.get(state, 1), -time.timestamp() if time else 0, name),
        subject.namespace,
        state,
        submitted.queue,
        submitted.user or "",
        workload.status.cluster_name if workload else "",
        name,
        ended,
        submitted,
    )


class Snapshot(NamedTuple):
    # These are in their order.
    entries: list[Entry]
    places: Mapping[str, QueuePosition]

    def page(self, query: LiveQuery, namespaces: Collection[str] | None, now: Instant) -> LivePage:
        seen = [e for e in self.entries if namespaces is None or e.namespace in namespaces]
        wanted, found = query.filter, [e for e in seen if query.with_ended or not e.ended]
        if wanted != JobFilter():
            found = [each for each in found if wanted.allows(*each[2:7])]
        if wanted.selector:
            selector = parse_selector(wanted.selector)
            found = [each for each in found if selector.matches(each.submitted.subject.labels)]
        return LivePage(
            [self._row(each.submitted, now) for each in found[query.offset :][: query.limit]],
            len(found),
            Counter([each.state for each in seen if not each.ended]),
            Counter([each.worker for each in seen if each.worker and not each.ended]),
        )

    def _row(self, submitted: Submitted, now: Instant) -> ListedJob:
        row = msgspec.structs.asdict(jobs.row_of(submitted, self.places, now))
        return ListedJob(**row, uid=submitted.workload.uid if submitted.workload else "")
