"""Asks the history, through the hub's API server and the manager."""

from collections.abc import Iterator
from typing import Any, TypeVar

from dispatcher.api.meta import Instant, Model
from dispatcher.commands.common import output, overviews
from dispatcher.commands.common.errors import Failure
from dispatcher.commands.common.session import Session
from dispatcher.history.messages import DOWN, OFF, QUERIES, Coverage, JobQuery, LogQuery
from dispatcher.history.records import JobRecord, KeptLog
from dispatcher.kube.errors import NotFound, Unavailable

T = TypeVar("T")

_MAX_GAPS_SHOWN = 3


class NoHistory(Failure):
    """The history is off, or the hub's manager is too old for one."""


async def ask(hub: Session, namespace: str, query: Model, shape: type[T]) -> T:
    try:
        return await overviews.ask(hub, namespace, QUERIES[type(query)], query, shape)
    except NotFound:
        raise NoHistory(
            f"{OFF}: its admin turns one on with `hubq install hub --history`"
        ) from None
    except Unavailable as error:
        if not str(error).startswith(DOWN):
            raise
        raise Failure(f"{error}: try again, or run `hubq doctor`") from None


async def job(hub: Session, namespace: str, query: JobQuery) -> JobRecord | None:
    """Return None also if there is no history."""
    optional: Any = JobRecord | None
    try:
        found: JobRecord | None = await ask(hub, namespace, query, optional)
    except NoHistory:
        return None
    return found


async def logs(hub: Session, record: JobRecord, cycle: int) -> list[KeptLog]:
    return await ask(hub, record.namespace, LogQuery(record.uid, cycle), list[KeptLog])


def notes_on(coverage: Coverage, since: Instant | None) -> Iterator[str]:
    """Say what an answer may lack."""
    if coverage.begins is None:
        yield "nothing has been recorded yet"
    elif since and since < coverage.begins:
        yield f"the history begins at {output.moment(coverage.begins)}"
    if earlier := coverage.gaps[:-_MAX_GAPS_SHOWN]:
        yield f"the history has {output.counted(len(earlier), 'earlier gap')}, which -o json lists"
    for gap in coverage.gaps[-_MAX_GAPS_SHOWN:]:
        yield (
            f"the history has a gap of {output.length(gap.until - gap.since)} from "
            f"{output.moment(gap.since)}, so jobs and hours may be missing"
        )
