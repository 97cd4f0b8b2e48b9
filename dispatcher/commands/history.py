"""`hubq history`."""

from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Annotated

from typer import Option

from dispatcher.commands.common import filters, output, past, tables
from dispatcher.commands.common.filters import Queues, Users, Workers
from dispatcher.commands.common.options import (
    AllNamespaces,
    ListFormat,
    ListOutput,
    Namespace,
    Selector,
)
from dispatcher.commands.common.session import Session
from dispatcher.history.messages import MAX_PAGE, Page, PageQuery, PastJob
from dispatcher.history.records import DELETED, UNKNOWN
from dispatcher.kube.clock import wall_clock
from dispatcher.overview.filters import short_user
from dispatcher.overview.jobs import ENDED

_STATES = (*ENDED, DELETED, UNKNOWN)


async def history(
    hub: Session,
    state: Annotated[list[str] | None, filters.state_option(_STATES)] = None,
    queue: Queues = None,
    user: Users = None,
    worker: Workers = None,
    selector: Selector = "",
    since: Annotated[
        str | None, filters.time_option("Only those that ended after this: 30d, 2h or a date.")
    ] = None,
    limit: Annotated[int, Option(metavar="N", min=0, help="How many at most. 0 for all.")] = 50,
    namespace: Namespace = None,
    all_namespaces: AllNamespaces = False,
    output_format: ListOutput = ListFormat.TEXT,
) -> None:
    namespace = "" if all_namespaces else namespace or hub.credentials.namespace
    wanted = filters.job_filter(state, queue, user, worker, selector)
    query, rows = PageQuery(wanted, filters.time_in(since) if since else None), list[PastJob]()
    while True:
        size = min(MAX_PAGE, limit - len(rows)) if limit else MAX_PAGE
        page = await past.ask(hub, namespace, query.but(limit=size), Page)
        rows, query = rows + page.jobs, query.but(after=page.next)
        if page.next is None or len(rows) == limit:
            break
    coverage, has_more = page.coverage, page.next is not None
    if output_format is ListFormat.JSON:
        return print(output.as_json({"jobs": rows, "more": has_more, "coverage": coverage}))
    if rows:
        print(_table(rows, output_format is ListFormat.WIDE, with_namespace=not namespace))
    else:
        which = " match" if since or state or queue or user or worker or selector else ""
        output.remark(f"No past jobs{f' in namespace {namespace}' if namespace else ''}{which}.")
    if has_more:
        output.remark(f"These are the latest {limit}. --limit 0 lists all.")
        coverage.gaps = [g for g in coverage.gaps if rows[-1].ended and g.until >= rows[-1].ended]
    for note in past.notes_on(coverage, None if has_more else query.since):
        output.warn(note)


def _table(rows: Sequence[PastJob], is_wide: bool, *, with_namespace: bool) -> str:
    def length(seconds: int) -> str:
        return output.length(timedelta(seconds=seconds))

    def ended(row: PastJob) -> str | None:
        if row.ended is None:
            return None
        return output.moment(row.ended) if is_wide else f"{output.length(now - row.ended)} ago"

    now = wall_clock()
    every: dict[str, Callable[[PastJob], object]] = {
        "NAMESPACE": lambda row: row.namespace,
        "NAME": lambda row: f"{row.kind}/{row.name}",
        "STATE": lambda row: row.state,
        "QUEUE": lambda row: row.queue,
        "USER": lambda row: row.user if is_wide else short_user(row.user or ""),
        "GPUS": lambda row: row.gpus,
        "WAITED": lambda row: length(row.seconds_waited),
        "TIME": lambda row: length(row.seconds_run) + "+?" * (row.state == UNKNOWN),
        "CYCLES": lambda row: row.cycles,
        "WORKER": lambda row: row.cluster,
        "ENDED": ended,
    }
    hidden = ("NAMESPACE",) * (not with_namespace) + ("QUEUE", "WAITED", "CYCLES") * (not is_wide)
    columns = {heading: cell for heading, cell in every.items() if heading not in hidden}
    cells = [[cell(row) for cell in columns.values()] for row in rows]
    return tables.table(list(columns), cells, fit=not is_wide)
