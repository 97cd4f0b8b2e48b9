"""Holds what this leader has seen and the history server has not acknowledged yet."""

from collections.abc import Callable, Sequence
from itertools import islice
from typing import NamedTuple

from dispatcher.api.meta import Instant
from dispatcher.api.workload import Workload
from dispatcher.history import merging, observing
from dispatcher.history.messages import Batch
from dispatcher.history.records import CycleRecord, JobRecord, KeptLog
from dispatcher.jobs.base import Job
from dispatcher.kube import failures

# Jobs that still exist are in the caches anyway, and only these take memory.
MAX_DELETED_JOBS = 20_000
_MAX_LOG_BYTES = 32 << 20
# What a log costs besides its text.
_LOG_OVERHEAD = 500
_JOBS_PER_BATCH = 200
_LOG_BYTES_PER_BATCH = 4 << 20


class _Seen(NamedTuple):
    """A Workload that exists. Its record is made when it is sent, once for many changes."""

    workload: Workload
    job: Job | None
    cycles: tuple[CycleRecord, ...] = ()


class Backlog:
    def __init__(self, namespace_uid: Callable[[Workload], str], term: int, now: Instant) -> None:
        self.complete_until = self._began = now
        # Once a job has been dropped, this recording can never be complete again.
        self.has_overflowed = False
        self._namespace_uid = namespace_uid
        self._term = term
        self._recording = ""
        self._number = self._acknowledged = 0
        self._existing: dict[str, _Seen] = {}
        self._deleted: dict[str, JobRecord] = {}
        # By job and cycle. A run's logs may be taken twice, and then the later count.
        self._logs: dict[tuple[str, int], Sequence[KeptLog]] = {}
        self._log_bytes = 0
        self._without_logs: set[str] = set()
        # What the last batch has carried.
        self._sent: dict[str, _Seen] = {}
        self._sent_logs: list[Sequence[KeptLog]] = []

    def begin_recording(self, name: str, now: Instant) -> None:
        """Keep all that is not sent yet. The caller then adds every Workload that exists."""
        self._recording, self._began, self.has_overflowed = name, now, False
        self._number = self._acknowledged = 0

    def __len__(self) -> int:
        return len(self._existing) + len(self._deleted)

    @property
    def is_empty(self) -> bool:
        return not (len(self) or self._logs or self._without_logs)

    @property
    def has_deleted_jobs(self) -> bool:
        return bool(self._deleted)

    @property
    def has_room_for_logs(self) -> bool:
        return self._log_bytes < _MAX_LOG_BYTES

    def add_existing(self, workload: Workload, job: Job | None) -> None:
        self._existing.setdefault(workload.uid, _Seen(workload, job))

    def add_change(self, workload: Workload, job: Job | None, now: Instant) -> None:
        earlier = self._existing.get(workload.uid) or _Seen(workload, job)
        cycles = merging.merged_cycles(earlier.cycles, observing.cycles_of(workload, now))
        self._existing[workload.uid] = _Seen(workload, job or earlier.job, cycles)

    def add_deletion(self, workload: Workload, job: Job | None, now: Instant) -> None:
        earlier = self._existing.pop(workload.uid, None) or _Seen(workload, job)
        if len(self._deleted) >= MAX_DELETED_JOBS:
            self.has_overflowed = True
        else:
            seen = _Seen(workload, job or earlier.job, earlier.cycles)
            self._deleted[workload.uid] = self._record_of(seen, now, gone=True)

    def add_logs(self, of_one_run: Sequence[KeptLog]) -> None:
        if self.has_room_for_logs:
            self._drop_logs(key := _run_of(of_one_run))
            self._logs[key] = of_one_run
            self._log_bytes += _size_of(of_one_run)

    def forget_logs_in(self, namespace_uid: str) -> None:
        self._without_logs.add(namespace_uid)
        for key in [k for k, run in self._logs.items() if run[0].namespace_uid == namespace_uid]:
            self._drop_logs(key)

    def _drop_logs(self, run: tuple[str, int]) -> None:
        self._log_bytes -= _size_of(self._logs.pop(run, ()))

    def next_batch(self, now: Instant) -> Batch:
        """Return the oldest part. It stays here until `acknowledge`."""
        jobs = list(islice(self._deleted.values(), _JOBS_PER_BATCH))
        self._sent = dict(islice(self._existing.items(), _JOBS_PER_BATCH - len(jobs)))
        is_all = len(jobs) + len(self._sent) == len(self)
        for seen in self._sent.values():
            try:
                jobs.append(self._record_of(seen, now))
            except Exception as error:  # One Workload must not keep all others out.
                failures.report("history", seen.workload.key, error)
        self._sent_logs, room = [], _LOG_BYTES_PER_BATCH
        for run in self._logs.values():
            if room <= 0:
                break
            self._sent_logs.append(run)
            room -= _size_of(run)
        self._number += 1
        return Batch(
            self._recording,
            self._began,
            self._number,
            self._acknowledged,
            now,
            tuple(jobs),
            tuple(each for run in self._sent_logs for each in run),
            tuple(sorted(self._without_logs)),
            is_complete=is_all and not self.has_overflowed,
            term=self._term,
        )

    def acknowledge(self, batch: Batch) -> None:
        self._acknowledged = batch.number
        if batch.is_complete:
            self.complete_until = batch.sent
        for job in (each for each in batch.jobs if self._deleted.get(each.uid) is each):
            del self._deleted[job.uid]
        for uid, sent in self._sent.items():
            current = self._existing.pop(uid, sent)
            if current is not sent:  # It has changed meanwhile, and goes to the back.
                self._existing[uid] = current
        for run in (each for each in self._sent_logs if self._logs.get(_run_of(each)) is each):
            self._drop_logs(_run_of(run))
        self._without_logs -= set(batch.without_logs)

    def _record_of(self, seen: _Seen, now: Instant, *, gone: bool = False) -> JobRecord:
        namespace = self._namespace_uid(seen.workload)
        record = observing.record_of(seen.workload, seen.job, namespace, now, gone=gone)
        return record.but(cycles=merging.merged_cycles(seen.cycles, record.cycles))


def _run_of(logs: Sequence[KeptLog]) -> tuple[str, int]:
    return logs[0].job, logs[0].cycle


def _size_of(logs: Sequence[KeptLog]) -> int:
    return sum(len(each.text) + _LOG_OVERHEAD for each in logs)
