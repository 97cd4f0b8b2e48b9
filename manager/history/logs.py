"""Takes the ends of a run's logs, when it finishes or as it is evicted."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import timedelta
from functools import partial

import anyio

from dispatcher.api.meta import Instant
from dispatcher.api.pods import Pod
from dispatcher.api.workload import Workload
from dispatcher.control import pods
from dispatcher.control.context import Context
from dispatcher.history.records import KeptLog
from dispatcher.jobs import log_source
from dispatcher.jobs.log_source import Source
from dispatcher.kube import failures
from dispatcher.kube.client import Client
from dispatcher.kube.errors import KubeError
from dispatcher.kube.fairness import FairLimit
from manager.clusters.connection import Connections
from manager.history.recorder import HistoryRecorder

_MAX_CONTAINERS = 64
_TAIL_LINES = 2000
# One run may take this part of its job's limit.
_RUNS_PER_JOB = 4
_MAX_STREAMS = 256
# How long an eviction waits for the streams to open, and a clean-up for them to end.
_EVICTION_DELAY = timedelta(seconds=1)
_CLEANUP_DELAY = timedelta(seconds=3)
# A finished job's log is read when load drops, or after this long, or when it is about to go.
_MAX_DEFER = timedelta(minutes=2)
# A new leader reads those that finished this recently, since the last one may not have.
_RECENT = timedelta(minutes=5)
_READ_SECONDS = 20
_MAX_GRACE_SECONDS = 600


@dataclass
class _Run:
    workload: Workload
    since: Instant
    is_started: bool = False
    # Whether the pods may go now, and from when they may anyway.
    is_safe: bool = False
    deadline: Instant | None = None
    done: anyio.Event = field(default_factory=anyio.Event)


class LogKeeper:
    def __init__(self, context: Context, recorder: HistoryRecorder, workers: Connections) -> None:
        self._context = context
        self._recorder = recorder
        self._workers = workers
        self._limits = context.config.hubq.history.logs
        self._runs: dict[str, _Run] = {}
        self._streams = FairLimit(_MAX_STREAMS)
        self._later = context.controllers.add("kept log", self._take_later, 2)

    def start(self) -> None:
        """Call this once the replica leads."""
        if self._limits.total.value and self._limits.per_job.value and self._limits.per_pod.value:
            self._context.caches.workloads.listen(self._on_workload)

    def needs_pods_of(self, uid: str) -> bool:
        """True if a Workload's pods should stay a moment longer. Asking also starts the read."""
        if (run := self._runs.get(uid)) is None:
            return False
        now = self._context.clock()
        delay = _CLEANUP_DELAY if run.workload.finished else _EVICTION_DELAY
        run.deadline = run.deadline or now + delay
        self._start(run)
        return not run.is_safe and now < run.deadline

    def _on_workload(self, old: Workload | None, new: Workload | None) -> None:
        end = (new.finished or new.evicted) if new and new.admitted else None
        if new is None or end is None or not self._recorder.keeps_logs_of(new):
            return
        now = self._context.clock()
        was_known = old.holding(end.type) if old else now - end.last_transition_time > _RECENT
        if not was_known:
            run = self._runs[new.uid] = _Run(new, now)
            if new.finished or not self._start(run):
                self._later.enqueue(new.uid)

    def _client_for(self, workload: Workload) -> Client | None:
        if not (name := workload.status.cluster_name):
            return self._context.cluster.client
        return session.client if (session := self._workers.session(name)) else None

    def _start(self, run: _Run) -> bool:
        if not run.is_started and (client := self._client_for(run.workload)):
            run.is_started = True
            self._context.controllers.start(self._take, run, client)
        return run.is_started

    async def _take_later(self, uid: str) -> None:
        if (run := self._runs.get(uid)) is None:
            return
        context = self._context
        patience = run.since + _MAX_DEFER - context.clock()
        await context.load.wait_while_overloaded(patience.total_seconds())
        if run.is_started or self._runs.get(uid) is not run:
            return
        if self._start(run):
            # Few are read at once, and a silent worker holds up the others only for a moment.
            with anyio.move_on_after(1):
                await run.done.wait()
        elif context.clock() < run.since + _MAX_DEFER:
            self._later.enqueue_after(uid, 1)
        else:
            self._keep(run, [self._blank(run, 0).but(problem="its worker could not be reached")])

    async def _take(self, run: _Run, client: Client) -> None:
        try:
            taken = await self._read_all(run, client)
        except Exception as error:  # This task has no retry, and must not stop the process.
            failures.report("kept log", run.workload.key, error)
            taken = [self._blank(run, 0).but(problem=f"its pods could not be listed: {error}")]
        self._keep(run, taken)

    def _keep(self, run: _Run, taken: list[KeptLog]) -> None:
        run.done.set()
        if self._runs.get(uid := run.workload.uid) is run:
            del self._runs[uid]
        backlog = self._recorder.backlog
        if taken and backlog is not None and self._recorder.keeps_logs_of(run.workload):
            backlog.add_logs(taken)

    def _blank(self, run: _Run, position: int) -> KeptLog:
        workload = run.workload
        cycle = workload.cycle - (workload.evicted is not None)
        return KeptLog(workload.uid, self._recorder.namespace_uid(workload), cycle, position)

    async def _read_all(self, run: _Run, client: Client) -> list[KeptLog]:
        workload, backlog = run.workload, self._recorder.backlog
        if backlog is not None and not backlog.has_room_for_logs:
            return []
        if workload.status.cluster_name:
            listed = await pods.on_worker(client, workload, self._context.config)
        else:
            listed = await pods.here(client, workload)
        every = log_source.all_sources(listed)
        sources, taken, unopened = every[:_MAX_CONTAINERS], list[KeptLog](), set[int]()
        containers = Counter(each.pod.uid for each in sources)
        per_source = self._limits.per_job.value / _RUNS_PER_JOB / max(1, len(sources))

        def on_open(position: int) -> None:
            unopened.discard(position)
            run.is_safe = not (unopened or workload.finished)

        async def read(position: int, source: Source) -> None:
            size = int(min(per_source, self._limits.per_pod.value / containers[source.pod.uid]))
            text, problem = await self._tail(client, source, size, run, partial(on_open, position))
            on_open(position)
            about = {"pod": source.pod.name, "container": source.container, "problem": problem}
            index = log_source.index_of(source.pod)
            taken.append(self._blank(run, position).but(text=text, index=index, **about))

        unopened.update(range(len(sources)))
        async with anyio.create_task_group() as tasks:
            for each in enumerate(sources):
                tasks.start_soon(read, *each)
        if left_out := len(every) - len(sources):
            why = f"the logs of {left_out} more containers were not kept"
            taken.append(self._blank(run, len(sources)).but(problem=why))
        return taken

    async def _tail(
        self, client: Client, source: Source, size: int, run: _Run, on_open: Callable[[], None]
    ) -> tuple[bytes, str]:
        """Return the end of a log, and any problem. A pod that stops is followed to its end."""
        pod, tail = source.pod, bytearray()
        follows = not (run.workload.finished or pod.finished)
        query = {"container": source.container, "tailLines": str(_TAIL_LINES), "timestamps": "true"}
        grace = min(pod.spec.get("terminationGracePeriodSeconds", 30), _MAX_GRACE_SECONDS)

        async def keep_end(chunk: bytes) -> None:
            on_open()
            tail.extend(chunk)
            del tail[: -size - 1]

        if not self._streams.try_acquire(pod.namespace):
            return b"", "too many logs were being read at once"
        try:
            with anyio.move_on_after(_READ_SECONDS + grace * follows) as limit:
                query |= {"follow": "true"} if follows else {}
                await client.read_log(Pod.resource, pod.key, query, keep_end)
            problem = "it had not ended in time" if limit.cancelled_caught else ""
        except KubeError as error:
            problem = f"it could not be read whole: {error}"[:500]
        finally:
            self._streams.release(pod.namespace)
        return _from_whole_line(bytes(tail), size), problem


def _from_whole_line(tail: bytes, size: int) -> bytes:
    """Cut a text that is too long at a line's start, unless only one line is left."""
    if len(tail) <= size:
        return tail
    return tail.partition(b"\n")[2] or tail[1:]
