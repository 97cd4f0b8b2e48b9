"""Answers the query for usage: exactly for up to two days, and for whole days beyond that."""

import math
from collections import defaultdict
from collections.abc import Mapping

from sqlalchemy import ColumnElement, Connection, func, select

from dispatcher.api.meta import Instant, decode
from dispatcher.history.messages import UsagePoint, UsageQuery, UsageReport, UsageRow
from dispatcher.history.records import JobRecord
from dispatcher.history.usage import DAY, HOUR, RUNS, Slot, Sums, Usage
from history_server import reading, tables
from history_server.reading import Namespaces, within
from history_server.tables import STILL_RUNS, instant, jobs

_MAX_EXACT_SECONDS = 2 * DAY + HOUR
_DIGITS = 6


def report(db: Connection, namespaces: Namespaces, query: UsageQuery, now: Instant) -> UsageReport:
    since, asked_until = max(0, query.since.timestamp()), (query.until or now).timestamp()
    if asked_until <= since:
        raise ValueError("the range of time is empty")
    is_whole_days = since % DAY == 0 and asked_until % DAY == 0
    period = DAY if is_whole_days or asked_until - since > _MAX_EXACT_SECONDS else HOUR
    if period == DAY:
        since, asked_until = since // DAY * DAY, math.ceil(asked_until / DAY) * DAY
    until = max(since, min(asked_until, now.timestamp()))
    usage = Usage(query.by, since, until, period if query.over_time else None)
    if period == DAY:
        _add_daily_sums(
            db, usage, within(tables.usage.c.namespace_uid, namespaces), query, since, until
        )
    last_seen = reading.known_until(db, now)
    # Where the daily sums have the cycles that have ended, only those that run are still needed.
    ran = jobs.c.ran_until == STILL_RUNS if period == DAY else jobs.c.ran_until >= int(since)
    found = select(jobs.c.record).where(
        ran, jobs.c.created <= int(until), within(jobs.c.namespace_uid, namespaces)
    )
    for job in (
        decode(each, JobRecord) for each in db.scalars(found.execution_options(yield_per=2000))
    ):
        for cycle in (each for each in job.cycles if period != DAY or not each.ended):
            usage.add(job, cycle, last_seen)
    return UsageReport(
        query.by,
        instant(since),
        instant(until),
        _rows(usage.sums),
        reading.coverage(db, since, until, now),
        period,
        _points(usage.sums) if query.over_time else [],
    )


def _add_daily_sums(
    db: Connection,
    usage: Usage,
    is_visible: ColumnElement[bool],
    query: UsageQuery,
    since: float,
    until: float,
) -> None:
    columns = tables.usage.c
    groups = [columns.name, columns.resource, *[columns.period] * query.over_time]
    totals = [func.sum(columns[name]) for name in Sums.__struct_fields__[:-1]]
    daily = select(*totals, func.max(columns.max_wait_seconds), *groups).where(
        columns.dimension == query.by,
        columns.period >= int(since),
        columns.period < math.ceil(until),
        is_visible,
    )
    for row in db.execute(daily.group_by(*groups)):
        slot = Slot(row.period if query.over_time else 0, row.name, row.resource)
        # PostgreSQL sums integers as decimals.
        usage.sums[slot].add(Sums(row[0], row[1], *map(int, row[2:6])))


def _hours(seconds: float) -> float:
    return round(seconds / HOUR, _DIGITS)


def _rows(sums: Mapping[Slot, Sums]) -> list[UsageRow]:
    by_name: defaultdict[str, defaultdict[str, Sums]] = defaultdict(lambda: defaultdict(Sums))
    for slot, each in sums.items():
        by_name[slot.name][slot.resource].add(each)
    rows = []
    for name, by_resource in sorted(by_name.items()):
        runs, used = by_resource.pop(RUNS, Sums()), sorted(by_resource.items())
        rows.append(
            UsageRow(
                name,
                {resource: _hours(each.seconds) for resource, each in used},
                {resource: _hours(each.lost_seconds) for resource, each in used},
                runs.runs,
                runs.unmeasured_runs,
                round(runs.wait_seconds / runs.runs, 1) if runs.runs else None,
                runs.max_wait_seconds if runs.runs else None,
            )
        )
    return rows


def _points(sums: Mapping[Slot, Sums]) -> list[UsagePoint]:
    hours: defaultdict[tuple[int, str], dict[str, float]] = defaultdict(dict)
    for slot, each in sums.items():
        if slot.resource != RUNS:
            hours[slot.period, slot.name][slot.resource] = _hours(each.seconds)
    return [UsagePoint(instant(start), name, hours[start, name]) for start, name in sorted(hours)]
