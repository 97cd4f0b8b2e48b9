"""`hubq jobs`."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import timedelta
from typing import Annotated

import anyio
import msgspec
from typer import Option

from dispatcher.commands.common import filters, output, overviews, tables
from dispatcher.commands.common.filters import Queues, Users, Workers
from dispatcher.commands.common.options import (
    AllNamespaces,
    ListFormat,
    ListOutput,
    Namespace,
    Selector,
)
from dispatcher.commands.common.session import Session
from dispatcher.kube.clock import wall_clock
from dispatcher.kube.errors import Unavailable
from dispatcher.overview.filters import short_user
from dispatcher.overview.jobs import NO_ROOM, STATES, JobRow

# A watch looks again after this long, or after this many times as long as its last look took.
_PAUSE_SECONDS = 1
_PAUSE_FACTOR = 4
_IN_SHORT = {
    "WaitingForQuota": "no free quota",
    NO_ROOM: "no free worker",
    "NoWorkerCanRun": "no worker can run it",
    "ExceedsMaxQuota": "too large",
    "NoMatchingFlavor": "no flavor suits it",
    "WaitingForPreemptedWorkloads": "preempting",
    "NoWorkload": "cannot be queued yet",
    "PendingEvaluation": "backing off, or new",
    "Suspended": "queue stopped",
    "AdmissionCheck": "admission check",
}


async def jobs(
    hub: Session,
    state: Annotated[list[str] | None, filters.state_option(STATES)] = None,
    queue: Queues = None,
    user: Users = None,
    worker: Workers = None,
    selector: Selector = "",
    watch: Annotated[
        bool, Option("--watch", "-w", help="Then print each job as it changes.")
    ] = False,
    namespace: Namespace = None,
    all_namespaces: AllNamespaces = False,
    output_format: ListOutput = ListFormat.TEXT,
) -> None:
    namespace = "" if all_namespaces else namespace or hub.credentials.namespace
    wanted = filters.job_filter(state, queue, user, worker, selector)

    def is_wanted(row: JobRow) -> bool:
        return wanted.allows(row.state, row.queue, row.user or "", row.cluster or "", row.name)

    async def current() -> list[JobRow]:
        found = await overviews.rows(hub, namespace, selector)
        return sorted(found, key=lambda row: (row.namespace, row.created, row.name))

    rows = list(filter(is_wanted, await current()))
    is_wide = output_format is ListFormat.WIDE
    columns = _columns(rows, is_wide, with_namespace=not namespace, watching=watch)
    if output_format is ListFormat.JSON:
        print(output.as_json({"jobs": rows}), flush=True)
    elif rows or watch:
        print(tables.table(list(columns), _cells(rows, columns), fit=not is_wide), flush=True)
    else:
        which = " match" if state or queue or user or worker or selector else ""
        output.remark(f"No jobs{f' in namespace {namespace}' if namespace else ''}{which}.")
    shown, took = {_key(row): row for row in rows}, 0.0
    while watch:
        await anyio.sleep(max(_PAUSE_SECONDS, _PAUSE_FACTOR * took))
        began = anyio.current_time()
        with suppress(Unavailable):
            changed = _changes(shown, await current(), is_wanted)
            if changed and output_format is ListFormat.JSON:
                print(output.as_json({"jobs": changed}), flush=True)
            elif changed:
                cells = _cells([*shown.values(), *changed], columns)
                widths = tables.widths_for([list(columns), *cells], fit=not is_wide)
                print(
                    "\n".join(tables.row(each, widths) for each in cells[-len(changed) :]),
                    flush=True,
                )
        took = anyio.current_time() - began


def _key(row: JobRow) -> object:
    return row.namespace, row.kind, row.name


def _changes(
    shown: dict[object, JobRow], rows: Sequence[JobRow], is_wanted: Callable[[JobRow], bool]
) -> list[JobRow]:
    """Bring `shown` up to date, and return its changes. A job that leaves it is shown once more."""
    present, changed = {_key(row): row for row in rows}, []
    for key in [each for each in shown if each not in present]:
        changed.append(
            msgspec.structs.replace(shown.pop(key), state="Deleted", reason=None, waiting=None)
        )
    for key, row in present.items():
        earlier = shown.pop(key, None)
        is_same = earlier and msgspec.structs.replace(earlier, seconds_run=row.seconds_run) == row
        if not is_same and (earlier or is_wanted(row)):
            changed.append(row)
        if is_wanted(row):
            shown[key] = row
    return changed


Columns = dict[str, Callable[[JobRow], object]]


def _columns(
    rows: Sequence[JobRow], is_wide: bool, *, with_namespace: bool, watching: bool
) -> Columns:
    """Leave out what would be the same in every row, unless all is asked for."""
    now = wall_clock()
    every: Columns = {
        "NAMESPACE": lambda row: row.namespace,
        "NAME": lambda row: f"{row.kind}/{row.name}",
        "STATE": lambda row: f"{row.state},{row.reason}" if row.reason else row.state,
        "QUEUE": lambda row: row.queue,
        "USER": lambda row: row.user if is_wide else short_user(row.user or ""),
        "GPUS": lambda row: row.gpus,
        "DONE": lambda row: row.progress and f"{row.progress.done}/{row.progress.total}",
        "TIME": lambda row: (
            (row.seconds_run and output.length(timedelta(seconds=row.seconds_run))) or None
        ),
        "AGE": lambda row: output.length(now - row.created),
        "WHERE OR WHY": lambda row: _where_or_why(row, is_wide),
    }
    hidden = {
        "NAMESPACE": not with_namespace,
        "QUEUE": not is_wide and len({row.queue for row in rows}) < 2,
        "DONE": not (is_wide or watching or any(row.progress for row in rows)),
        "AGE": not is_wide,
    }
    return {heading: cell for heading, cell in every.items() if not hidden.get(heading)}


def _cells(rows: Iterable[JobRow], columns: Columns) -> list[list[object]]:
    return [[cell(row) for cell in columns.values()] for row in rows]


def _where_or_why(row: JobRow, is_wide: bool) -> str | None:
    if row.waiting is None or (row.state == "Paused" and not is_wide):
        return row.cluster
    why = row.waiting.message if is_wide else _IN_SHORT.get(row.waiting.reason, row.waiting.reason)
    return f"#{row.position} {why}" if row.position else why
