"""Creates the first tables."""

from typing import Any

from alembic import op
from sqlalchemy import BigInteger, Column, Double, Integer, LargeBinary, Text

revision = "1"
down_revision = None


def _columns(kind: Any, names: str, nullable: bool = False, **rest: Any) -> list[Column[Any]]:
    return [Column(name, kind, nullable=nullable, **rest) for name in names.split()]


def upgrade() -> None:
    op.create_table(
        "jobs",
        *_columns(Text, "uid", primary_key=True),
        *_columns(Text, "namespace_uid kind name state queue submitter short_submitter worker"),
        *_columns(Text, "labels"),
        *_columns(BigInteger, "created"),
        *_columns(BigInteger, "ended ran_until", nullable=True),
        *_columns(Text, "recording"),
        *_columns(LargeBinary, "record"),
    )
    op.create_index("jobs_by_end", "jobs", ["ended", "uid", "name"])
    for column in ("namespace_uid", "state", "queue", "short_submitter", "worker"):
        op.create_index(f"jobs_by_{column}", "jobs", [column, "ended"])
    op.create_index("jobs_by_name", "jobs", ["namespace_uid", "name", "created"])
    op.create_index("jobs_by_last_run", "jobs", ["ran_until", "created"])
    op.create_table(
        "usage",
        *_columns(Text, "dimension", primary_key=True),
        *_columns(BigInteger, "period", primary_key=True),
        *_columns(Text, "namespace_uid name resource", primary_key=True),
        *_columns(Double, "seconds lost_seconds"),
        *_columns(BigInteger, "runs unmeasured_runs wait_seconds max_wait_seconds"),
    )
    op.create_table(
        "logs",
        *_columns(Text, "job", primary_key=True),
        *_columns(Integer, "cycle position", primary_key=True),
        *_columns(Text, "namespace_uid"),
        *_columns(BigInteger, "taken"),
        *_columns(Integer, "size"),
        *_columns(LargeBinary, "record text"),
    )
    op.create_index("logs_by_age", "logs", ["taken"])
    op.create_index("logs_by_namespace", "logs", ["namespace_uid"])
    op.create_table("namespaces", *_columns(Text, "uid", primary_key=True), *_columns(Text, "name"))
    op.create_table("gaps", *_columns(BigInteger, "since until"))
    state = op.create_table(
        "state",
        *_columns(Integer, "id", primary_key=True),
        *_columns(Text, "recording complete_recording"),
        *_columns(BigInteger, "batch kept_since log_bytes"),
        *_columns(BigInteger, "complete_until next_term began", nullable=True),
    )
    first = {"id": 1, "recording": "", "complete_recording": ""}
    op.bulk_insert(state, [first | dict.fromkeys(("batch", "kept_since", "log_bytes"), 0)])
