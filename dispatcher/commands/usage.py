"""`hubq usage`."""

import csv
import re
import sys
from collections.abc import Iterator, Sequence
from datetime import timedelta
from enum import StrEnum
from typing import Annotated

import msgspec
from typer import BadParameter, Option

from dispatcher.commands.common import filters, output, past, tables
from dispatcher.commands.common.errors import one_line
from dispatcher.commands.common.options import name
from dispatcher.commands.common.session import Session
from dispatcher.history.messages import UsageQuery, UsageReport, UsageRow
from dispatcher.history.observing import GIB, unit_of
from dispatcher.kube.clock import wall_clock
from dispatcher.overview.jobs import is_gpu

_FOR_CHARTS = ("periodSeconds", "overTime")
_NAMELESS = {"worker": "(the hub)", "flavor": "(none)"}


class By(StrEnum):
    TEAM = "team"
    USER = "user"
    WORKER = "worker"
    FLAVOR = "flavor"


class UsageFormat(StrEnum):
    TEXT = "text"
    JSON = "json"
    CSV = "csv"


async def usage(
    hub: Session,
    by: Annotated[By, Option(help="What each row stands for. A team is a ClusterQueue.")] = By.TEAM,
    since: Annotated[str, filters.time_option("From when: 30d, 2h or a date in UTC.")] = "30d",
    until: Annotated[str | None, filters.time_option("Until when. Default: now.")] = None,
    namespace: Annotated[
        str | None,
        Option(
            "--namespace", "-n", metavar="NAME", parser=name, help="Default: all that you may see."
        ),
    ] = None,
    output_format: Annotated[
        UsageFormat, Option("--output", "-o", help="For people, programs or spreadsheets.")
    ] = UsageFormat.TEXT,
) -> None:
    """More than two days are counted in whole days of UTC."""
    start, end = filters.time_in(since), filters.time_in(until) if until else None
    if start >= (end or wall_clock()):
        raise BadParameter("--since must be before --until, and in the past")
    report = await past.ask(hub, namespace or "", UsageQuery(by.value, start, end), UsageReport)
    if output_format is UsageFormat.JSON:
        fields = msgspec.to_builtins(report)
        return print(output.as_json({key: fields[key] for key in fields if key not in _FOR_CHARTS}))
    if output_format is UsageFormat.CSV:
        csv.writer(sys.stdout).writerows(_sheet(report))
    else:
        print(f"From {output.moment(report.since)} to {output.moment(report.until)}:")
        print(_table(report) if report.rows else "No run was recorded.")
    for note in past.notes_on(report.coverage, report.since):
        output.warn(note)
    if unmeasured := sum(each.unmeasured_runs for each in report.rows):
        output.warn(f"{output.counted(unmeasured, 'run')} used more than was recorded")


def _resources(rows: Sequence[UsageRow]) -> list[str]:
    used = {resource for row in rows for resource in row.hours}
    return sorted(used, key=lambda each: (not is_gpu(each), each))


def _name(report: UsageReport, row: UsageRow) -> str:
    return row.name or _NAMELESS.get(report.by, "(unknown)")


def _table(report: UsageReport) -> str:
    def hours(number: float) -> str:
        return "<0.01" if 0 < number < 0.005 else f"{number:,.{2 if number < 100 else 0}f}"

    def length(seconds: float | None) -> str | None:
        return None if seconds is None else output.length(timedelta(seconds=seconds))

    lines: list[Sequence[object]] = []
    for row in report.rows:
        waits = length(row.mean_wait_seconds), length(row.max_wait_seconds)
        head: Sequence[object] = _name(report, row), row.runs, *waits
        for resource in _resources([row]):
            title = f"{resource} (GiB)" if unit_of(resource) == GIB else resource
            used = hours(row.hours[resource]) + "+?" * bool(row.unmeasured_runs)
            lines.append((*head, title, used, hours(row.hours_lost[resource])))
            head = (tables.BLANK,) * len(head)
        if not row.hours:
            lines.append((*head, None, "?" if row.unmeasured_runs else None, None))
    headings = ("RUNS", "MEAN WAIT", "MAX WAIT", "RESOURCE", "HOURS", "PREEMPTED")
    return tables.table([report.by.upper(), *headings], lines)


def _sheet(report: UsageReport) -> Iterator[Sequence[object]]:
    """Yield one row for each name. A cell is empty where its figure is not known."""
    resources, coverage = _resources(report.rows), report.coverage
    missing = [(each.since, each.until) for each in coverage.gaps]
    missing.append((report.since, coverage.begins or report.until))
    spans = (min(end, report.until) - max(start, report.since) for start, end in missing)
    unrecorded = round(sum(max(0, each.total_seconds()) for each in spans))
    yield (
        *(report.by, "since", "until", "runs", "mean_wait_seconds", "max_wait_seconds"),
        *(_as_text(f"{each} {part}") for each in resources for part in ("hours", "hours_lost")),
        *("unmeasured_runs", "unrecorded_seconds"),
    )
    for row in report.rows:
        absent = None if row.unmeasured_runs else 0
        yield (
            _as_text(_name(report, row)),
            *(each.isoformat(timespec="seconds") for each in (report.since, report.until)),
            *(row.runs, row.mean_wait_seconds, row.max_wait_seconds),
            *(part.get(r, absent) for r in resources for part in (row.hours, row.hours_lost)),
            *(row.unmeasured_runs, unrecorded),
        )


def _as_text(cell: str) -> str:
    """Keep a spreadsheet from running a cell, even if it splits cells at semicolons."""
    return re.sub(r"(^|;)(?=[\s\"]*[-+=@])", r"\1'", one_line(cell))
