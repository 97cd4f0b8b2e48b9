"""Deletes what has ended for long enough. Whole days go, so that sums and jobs stay in step."""

from datetime import timedelta

from sqlalchemy import Connection, select

from dispatcher.api.meta import Instant
from dispatcher.history.usage import DAY, DIMENSIONS
from history_server import logs, tables
from history_server.tables import gaps, jobs, seconds, state, usage
from history_server.writing import locked_state

_AT_A_TIME = 2000


def expire_some(db: Connection, retention: timedelta, now: Instant) -> bool:
    """Delete a part, so that no batch waits long. Return whether more is left."""
    cutoff = max(locked_state(db).kept_since, seconds(now - retention) // DAY * DAY)
    db.execute(state.update().values(kept_since=cutoff))
    db.execute(usage.delete().where(usage.c.dimension.in_(DIMENSIONS), usage.c.period < cutoff))
    db.execute(gaps.delete().where(gaps.c.until < cutoff))
    expired = db.scalars(select(jobs.c.uid).where(jobs.c.ended < cutoff).limit(_AT_A_TIME)).all()
    logs.delete(db, tables.logs.c.job.in_(expired))
    db.execute(jobs.delete().where(jobs.c.uid.in_(expired)))
    return len(expired) == _AT_A_TIME
