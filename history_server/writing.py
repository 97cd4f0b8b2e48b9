"""Stores a batch in one transaction, so that a cycle is counted exactly when it is first ended."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from msgspec.structs import asdict
from sqlalchemy import Connection, Row, case, select

from dispatcher.api.meta import decode, encode
from dispatcher.api.own_settings import KeptLogs
from dispatcher.history import merging
from dispatcher.history.messages import Batch
from dispatcher.history.records import CycleRecord, JobRecord
from dispatcher.history.usage import DAY, DIMENSIONS, Usage
from dispatcher.overview.filters import short_user
from history_server import logs, tables
from history_server.database import upsert_into
from history_server.tables import STILL_RUNS, gaps, jobs, seconds, state

# If a leader has handed over everything, a pause up to this long before the next is no gap.
_HANDOVER_SECONDS = 300
_AT_A_TIME = 500


class UnknownRecording(Exception):
    """The database lacks batches that were acknowledged, so the manager must begin again."""


def locked_state(db: Connection) -> Row[Any]:
    return db.execute(state.update().values(id=1).returning(state)).one()


def store(db: Connection, batch: Batch, limits: KeptLogs) -> None:
    known = locked_state(db)
    last = known.batch if known.recording == batch.recording else 0
    if last < batch.acknowledged:
        raise UnknownRecording
    if batch.number <= last:  # It has timed out, and a later one has carried all that it held.
        return
    writer = _JobWriter(db, batch.recording, known.kept_since)
    writer.merge([each for each in batch.jobs if not _has_expired(each, known.kept_since)])
    changes: dict[str, object] = {"recording": batch.recording, "batch": batch.number}
    if batch.is_complete and known.complete_recording != batch.recording:
        changes |= _after_first_listing(db, writer, batch, known)
    if batch.is_complete:
        changes |= {
            "complete_until": seconds(batch.sent),
            "next_term": batch.term + 1 if batch.is_last else None,
        }
    writer.add_usage()
    _note_namespaces(db, batch.jobs)
    db.execute(state.update().values(changes))
    logs.store(db, batch, limits)


def _note_namespaces(db: Connection, records: Sequence[JobRecord]) -> None:
    if found := {each.namespace_uid: each.namespace for each in records if each.namespace_uid}:
        rows = [{"uid": uid, "name": name} for uid, name in found.items()]
        db.execute(upsert_into(tables.namespaces, db).on_conflict_do_nothing(), rows)


def _has_expired(job: JobRecord, kept_since: int) -> bool:
    """A finished Workload can outlive its record, and must not be counted anew."""
    return job.ended is not None and seconds(job.ended) < kept_since


def _after_first_listing(
    db: Connection, writer: "_JobWriter", batch: Batch, known: Row[Any]
) -> dict[str, object]:
    """A new recording has told of every Workload. Note what went on unseen before it."""
    began, last_seen = seconds(batch.began), known.complete_until
    writer.end_untold(lambda job: merging.vanished(job, tables.instant(last_seen or 0)))
    if last_seen is None:
        return {"complete_recording": batch.recording, "began": began}
    if known.next_term != batch.term or began - last_seen > _HANDOVER_SECONDS:
        # Two leaders' clocks may differ.
        db.execute(gaps.insert().values(since=min(last_seen, began), until=max(last_seen, began)))
    return {"complete_recording": batch.recording}


class _JobWriter:
    def __init__(self, db: Connection, recording: str, kept_since: int) -> None:
        self._db = db
        self._recording = recording
        self._kept_since = kept_since
        # By the UID of their namespace: the cycles that this transaction has ended.
        self._ended: defaultdict[str, list[tuple[JobRecord, CycleRecord]]] = defaultdict(list)

    def merge(self, records: Sequence[JobRecord]) -> None:
        wanted = select(jobs.c.uid, jobs.c.record).where(jobs.c.uid.in_([r.uid for r in records]))
        stored = {uid: decode(record, JobRecord) for uid, record in self._db.execute(wanted)}
        pairs = ((stored.get(each.uid), each) for each in records)
        self._replace((old, merging.merged(old, new)) for old, new in pairs)

    def end_untold(self, end: Callable[[JobRecord], JobRecord]) -> None:
        """End the open jobs that this recording has not told of."""
        is_untold = jobs.c.ended.is_(None) & (jobs.c.recording != self._recording)
        untold = select(jobs.c.record).where(is_untold).limit(_AT_A_TIME)
        while found := [decode(each, JobRecord) for each in self._db.scalars(untold)]:
            self._replace((each, end(each)) for each in found)

    def _replace(self, changes: Iterable[tuple[JobRecord | None, JobRecord]]) -> None:
        rows = []
        for old, new in changes:
            if new != old or not new.ended:
                rows.append(_row_of(new, self._recording))
            counted = {each.number for each in old.cycles if each.ended} if old else ()
            ended = (each for each in new.runs if each.ended and each.number not in counted)
            self._ended[new.namespace_uid] += ((new, each) for each in ended)
        if rows:
            insert = upsert_into(jobs, self._db)
            newer = {name: insert.excluded[name] for name in rows[0] if name != "uid"}
            self._db.execute(insert.on_conflict_do_update(index_elements=["uid"], set_=newer), rows)

    def add_usage(self) -> None:
        rows = []
        for namespace, cycles in self._ended.items():
            for dimension in DIMENSIONS:
                usage = Usage(dimension, self._kept_since, math.inf, DAY)
                for job, cycle in cycles:
                    usage.add(job, cycle, 0)
                whose = {"dimension": dimension, "namespace_uid": namespace}
                rows += [whose | slot._asdict() | asdict(s) for slot, s in usage.sums.items()]
        if rows:
            table, insert = tables.usage, upsert_into(tables.usage, self._db)
            added = insert.excluded
            sums = {c.name: c + added[c.name] for c in table.c if not c.primary_key}
            longest, longer = table.c.max_wait_seconds, added.max_wait_seconds
            sums[longest.name] = case((longer > longest, longer), else_=longest)
            upsert = insert.on_conflict_do_update(index_elements=table.primary_key, set_=sums)
            self._db.execute(upsert, rows)


def _row_of(job: JobRecord, recording: str) -> dict[str, object]:
    ends = (seconds(each.ended) if each.ended else STILL_RUNS for each in job.runs)
    labels = "".join(f",{key}={value}" for key, value in job.labels.items())
    return {
        "uid": job.uid,
        "namespace_uid": job.namespace_uid,
        "kind": job.kind,
        "name": job.name,
        "state": job.state.lower(),
        "queue": job.queue,
        "submitter": job.user,
        "short_submitter": short_user(job.user),
        "worker": job.worker,
        "labels": f"{labels},",
        "created": seconds(job.created),
        "ended": seconds(job.ended) if job.ended else None,
        "ran_until": max(ends, default=None),
        "recording": recording,
        "record": encode(job),
    }
