"""The database's tables, as the latest migration leaves them. Times are seconds since 1970."""

from datetime import UTC, datetime

from sqlalchemy import (
    BigInteger,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
)

from dispatcher.api.meta import Instant

# The value of `ran_until` for a job that runs.
STILL_RUNS = 2**62

metadata = MetaData()

# The whole of a job is in `record`, as JSON. The other columns are there to find it by.
jobs = Table(
    "jobs",
    metadata,
    Column("uid", Text, primary_key=True),
    Column("namespace_uid", Text, nullable=False),
    Column("kind", Text, nullable=False),
    Column("name", Text, nullable=False),
    Column("state", Text, nullable=False),
    Column("queue", Text, nullable=False),
    Column("submitter", Text, nullable=False),
    Column("short_submitter", Text, nullable=False),
    Column("worker", Text, nullable=False),
    # These are written as `,key=value,key=value,`.
    Column("labels", Text, nullable=False),
    Column("created", BigInteger, nullable=False),
    Column("ended", BigInteger),
    Column("ran_until", BigInteger),
    # The last recording that has told of it.
    Column("recording", Text, nullable=False),
    Column("record", LargeBinary, nullable=False),
    # A search by name that finds little reads only this index.
    Index("jobs_by_end", "ended", "uid", "name"),
    *(
        Index(f"jobs_by_{column}", column, "ended")
        for column in ("namespace_uid", "state", "queue", "short_submitter", "worker")
    ),
    Index("jobs_by_name", "namespace_uid", "name", "created"),
    Index("jobs_by_last_run", "ran_until", "created"),
)

# The sums over all cycles that have ended, by day. The columns are those of `Slot` and `Sums`.
usage = Table(
    "usage",
    metadata,
    Column("dimension", Text, primary_key=True),
    Column("period", BigInteger, primary_key=True),
    Column("namespace_uid", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("resource", Text, primary_key=True),
    Column("seconds", Double, nullable=False),
    Column("lost_seconds", Double, nullable=False),
    Column("runs", BigInteger, nullable=False),
    Column("unmeasured_runs", BigInteger, nullable=False),
    Column("wait_seconds", BigInteger, nullable=False),
    Column("max_wait_seconds", BigInteger, nullable=False),
)

logs = Table(
    "logs",
    metadata,
    Column("job", Text, primary_key=True),
    Column("cycle", Integer, primary_key=True),
    Column("position", Integer, primary_key=True),
    Column("namespace_uid", Text, nullable=False),
    Column("taken", BigInteger, nullable=False),
    Column("size", Integer, nullable=False),
    # This is the `KeptLog` as JSON, without its text.
    Column("record", LargeBinary, nullable=False),
    Column("text", LargeBinary, nullable=False),
    Index("logs_by_age", "taken"),
    Index("logs_by_namespace", "namespace_uid"),
)

namespaces = Table(
    "namespaces",
    metadata,
    Column("uid", Text, primary_key=True),
    Column("name", Text, nullable=False),
)

gaps = Table(
    "gaps",
    metadata,
    Column("since", BigInteger, nullable=False),
    Column("until", BigInteger, nullable=False),
)

# This has one row, which every write updates first, so that writers take turns.
state = Table(
    "state",
    metadata,
    Column("id", Integer, primary_key=True),
    # The current recording, and the number of its last batch.
    Column("recording", Text, nullable=False),
    Column("batch", BigInteger, nullable=False),
    # The recording that was last complete, and up to what time.
    Column("complete_recording", Text, nullable=False),
    Column("complete_until", BigInteger),
    # If that has handed over everything: the term of the leader that follows it directly.
    Column("next_term", BigInteger),
    # When the first recording began, and the midnight before which all has expired.
    Column("began", BigInteger),
    Column("kept_since", BigInteger, nullable=False),
    Column("log_bytes", BigInteger, nullable=False),
)


def seconds(time: Instant) -> int:
    return int(time.timestamp())


def instant(seconds: float) -> Instant:
    return datetime.fromtimestamp(seconds, UTC)
