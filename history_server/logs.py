"""Stores the ends of pods' logs, within the limits for a job and for all."""

from collections.abc import Sequence
from itertools import groupby

from sqlalchemy import ColumnElement, Connection, func, select

from dispatcher.api.meta import encode
from dispatcher.api.own_settings import KeptLogs
from dispatcher.history.messages import Batch
from dispatcher.history.records import KeptLog
from history_server.tables import logs, seconds, state


def store(db: Connection, batch: Batch, limits: KeptLogs) -> None:
    """The logs of one run come together, and replace any that were taken of it before."""
    for (job, cycle), together in groupby(batch.logs, lambda each: (each.job, each.cycle)):
        taken, is_theirs = list(together), (logs.c.job == job) & (logs.c.cycle == cycle)
        # A second try after a restart may have found the pods gone.
        if any(each.text for each in taken) or not _size(db, is_theirs):
            delete(db, is_theirs)
            _insert(db, taken, seconds(batch.sent))
            _trim_job(db, job, int(limits.per_job.value))
    if batch.without_logs:
        delete(db, logs.c.namespace_uid.in_(batch.without_logs))
    _trim_all(db, int(limits.total.value))


def delete(db: Connection, which: ColumnElement[bool]) -> None:
    if freed := sum(db.scalars(logs.delete().where(which).returning(logs.c.size))):
        db.execute(state.update().values(log_bytes=state.c.log_bytes - freed))


def _size(db: Connection, which: ColumnElement[bool]) -> int:
    return db.scalar(select(func.sum(logs.c.size)).where(which)) or 0


def _insert(db: Connection, taken: Sequence[KeptLog], now: int) -> None:
    rows = [
        {
            "job": each.job,
            "cycle": each.cycle,
            "position": each.position,
            "namespace_uid": each.namespace_uid,
            "taken": now,
            "size": len(each.text),
            "record": encode(each.but(text=b"")),
            "text": each.text,
        }
        for each in taken
    ]
    db.execute(logs.insert(), rows)
    added = sum(len(each.text) for each in taken)
    db.execute(state.update().values(log_bytes=state.c.log_bytes + added))


def _trim_job(db: Connection, job: str, limit: int) -> None:
    by_cycle = select(logs.c.cycle, func.sum(logs.c.size)).where(logs.c.job == job)
    for cycle, size in db.execute(by_cycle.group_by(logs.c.cycle).order_by(-logs.c.cycle)).all():
        if (limit := limit - size) < 0:
            return delete(db, (logs.c.job == job) & (logs.c.cycle <= cycle))


def _trim_all(db: Connection, limit: int) -> None:
    oldest = select(logs.c.job, logs.c.cycle).order_by(logs.c.taken).limit(1)
    while db.execute(select(state.c.log_bytes)).scalar_one() > limit:
        job, cycle = db.execute(oldest).one()
        delete(db, (logs.c.job == job) & (logs.c.cycle == cycle))
