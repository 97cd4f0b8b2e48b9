"""Answers the queries for past jobs and their logs."""

from collections.abc import Iterator, Sequence
from typing import Any

from sqlalchemy import Column, ColumnElement, Connection, or_, select, true, tuple_

from dispatcher.api.meta import Instant, decode
from dispatcher.api.selector import Requirement, parse_selector
from dispatcher.history import messages
from dispatcher.history.messages import Coverage, Cursor, JobQuery, LogQuery, Page, PageQuery
from dispatcher.history.records import Gap, JobRecord, KeptLog
from dispatcher.overview.filters import JobFilter, short_user
from history_server import tables
from history_server.tables import gaps, instant, jobs, logs, seconds, state

Namespaces = Sequence[str] | None

# A manager that has been silent for this long has stopped recording.
_SILENCE_SECONDS = 3 * messages.HEARTBEAT_SECONDS
_MAX_GAPS = 100


def within(column: Column[Any], namespaces: Namespaces) -> ColumnElement[bool]:
    return true() if namespaces is None else column.in_(namespaces)


def once_named(db: Connection, name: str) -> Sequence[str]:
    known = tables.namespaces.c
    return db.scalars(select(known.uid).where(known.name == name)).all()


def page(db: Connection, namespaces: Namespaces, query: PageQuery, now: Instant) -> Page:
    since = seconds(query.since) if query.since else 0
    conditions = [within(jobs.c.namespace_uid, namespaces), jobs.c.ended >= since]
    if after := query.after:
        conditions.append(tuple_(jobs.c.ended, jobs.c.uid) < (seconds(after.ended), after.uid))
    # The records are read last, so that a search can do with an index alone.
    wanted = select(jobs.c.uid).where(*conditions, *_matching(query.filter))
    wanted = wanted.order_by(jobs.c.ended.desc(), jobs.c.uid.desc())
    uids = db.scalars(wanted.offset(query.offset).limit(query.limit + 1)).all()
    stored = db.scalars(select(jobs.c.record).where(jobs.c.uid.in_(uids)))
    by_uid = {each.uid: each for each in (decode(record, JobRecord) for record in stored)}
    rows = [messages.as_row(by_uid[uid], now) for uid in uids[: query.limit]]
    last = rows[-1] if len(uids) > query.limit else None
    following = Cursor(last.ended, last.uid) if last and last.ended else None
    return Page(rows, following, coverage(db, since, seconds(now), now))


def _matching(wanted: JobFilter) -> Iterator[ColumnElement[bool]]:
    for column, values in (
        (jobs.c.state, wanted.states),
        (jobs.c.queue, wanted.queues),
        (jobs.c.worker, wanted.workers),
    ):
        if values:
            yield column.in_(values)
    if users := wanted.users:
        yield jobs.c.short_submitter.in_({*users, *map(short_user, users)})
        yield jobs.c.short_submitter.in_(users) | jobs.c.submitter.in_(users)
    if wanted.search:
        yield jobs.c.name.contains(wanted.search, autoescape=True)
    yield from map(_satisfying, parse_selector(wanted.selector).match_expressions)


def _satisfying(term: Requirement) -> ColumnElement[bool]:
    texts = [f",{term.key}={value}," for value in term.values] or [f",{term.key}="]
    has_any = or_(*(jobs.c.labels.contains(each, autoescape=True) for each in texts))
    return has_any if term.operator in ("In", "Exists") else ~has_any


def job(db: Connection, namespaces: Namespaces, query: JobQuery, _: Instant) -> JobRecord | None:
    is_named = (jobs.c.name == query.name) & (jobs.c.kind == query.kind)
    wanted = select(jobs.c.record).where(
        within(jobs.c.namespace_uid, namespaces), jobs.c.uid == query.uid if query.uid else is_named
    )
    # The column has whole seconds, and a job can be submitted twice within one.
    latest = db.scalars(wanted.order_by(jobs.c.created.desc()).limit(10))
    return max((decode(each, JobRecord) for each in latest), key=lambda r: r.created, default=None)


def kept_logs(db: Connection, namespaces: Namespaces, query: LogQuery, _: Instant) -> list[KeptLog]:
    wanted = select(logs.c.record, logs.c.text).where(
        within(logs.c.namespace_uid, namespaces),
        logs.c.job == query.job,
        logs.c.cycle == query.cycle,
    )
    found = db.execute(wanted.order_by(logs.c.position))
    return [decode(record, KeptLog).but(text=text) for record, text in found]


def known_until(db: Connection, now: Instant) -> float:
    """Return the time up to which a job that was last seen running is known to have run."""
    complete: int = db.scalar(select(state.c.complete_until)) or 0
    return now.timestamp() if seconds(now) - complete <= _SILENCE_SECONDS else complete


def coverage(db: Connection, since: float, until: float, now: Instant) -> Coverage:
    """Say what is missing between two times. Of too many gaps, the oldest are shown as one."""
    began, kept_since = db.execute(select(state.c.began, state.c.kept_since)).one()
    if began is None:
        return Coverage(None, [])
    stored = select(gaps).where(gaps.c.until >= since, gaps.c.since < until).order_by(gaps.c.since)
    found = [Gap(instant(start), instant(end)) for start, end in db.execute(stored)]
    if (last_seen := known_until(db, now)) < min(until, seconds(now)):
        found.append(Gap(instant(last_seen), now))
    if len(found) > _MAX_GAPS:
        found[: 1 - _MAX_GAPS] = [Gap(found[0].since, found[-_MAX_GAPS].until)]
    return Coverage(instant(max(began, kept_since)), found)
