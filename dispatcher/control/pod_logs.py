"""Reads a job's log in the cluster that has its pods."""

from collections.abc import Awaitable, Callable
from contextlib import suppress

import anyio

from dispatcher.api import names
from dispatcher.api.meta import Resource, plain
from dispatcher.api.pods import Pod
from dispatcher.api.workload import Workload
from dispatcher.jobs.log_source import LogRequest, NoSuchLog, Source, source_for
from dispatcher.kube.client import Client
from dispatcher.kube.errors import NotFound
from dispatcher.kube.tasks import first_of
from dispatcher.kube.transport import Sink

# This resource of the log relay's API has its Workload's name, and only a `log`.
DISPATCH = Resource(names.LOGS_API, "Dispatch", "dispatches")

# Further pods wait until one of these has ended.
_MAX_FOLLOWED = 64
_RELIST_SECONDS = 2
# A longer line is broken, so that a pod which prints no newline cannot fill the memory.
_MAX_LINE = 1 << 16

ListPods = Callable[[], Awaitable[list[Pod]]]
StillRuns = Callable[[], Awaitable[bool]]


async def read(
    client: Client, listing: ListPods, still_runs: StillRuns, request: LogRequest, sink: Sink
) -> NoSuchLog | None:
    pods = await listing()
    if not request.all_pods:
        source = source_for(request, pods)
        if isinstance(source, NoSuchLog):
            return source
        await _read(client, source, request, sink)
        return None
    sources = [source_for(request, [pod]) for pod in pods] or [source_for(request, [])]
    missing = [each for each in sources if isinstance(each, NoSuchLog)]
    if len(missing) == len(sources):
        return max(missing, key=lambda each: each.yet)
    try:
        await _AllPods(client, request, sink).read(pods, listing, still_runs)
    except ExceptionGroup as failures:
        raise first_of(failures) from None
    return None


async def still_runs(hub: Client, workload: Workload) -> bool:
    """True while the run that this Workload was in may get more pods."""
    now = await hub.get(Workload, workload.key)
    return bool(now and (now.uid, now.cycle) == (workload.uid, workload.cycle) and not now.finished)


async def _read(client: Client, source: Source, request: LogRequest, sink: Sink) -> None:
    own = request.but(
        container=source.container, previous=source.restarted, index=None, all_pods=False
    )
    await client.read_log(Pod.resource, source.pod.key, as_query(own), sink)


def as_query(request: LogRequest) -> dict[str, str]:
    return {key: "true" if value is True else str(value) for key, value in plain(request).items()}


class _AllPods:
    """Merges the logs of a job's pods line by line. With `follow`, it takes in those that come."""

    def __init__(self, client: Client, request: LogRequest, sink: Sink) -> None:
        self._client = client
        self._request = request
        self._sink = sink
        self._writing = anyio.Lock()
        self._room = anyio.Semaphore(_MAX_FOLLOWED if request.follow else 1)

    async def read(self, pods: list[Pod], listing: ListPods, still_runs: StillRuns) -> None:
        taken, goes_on = set[str](), self._request.follow
        async with anyio.create_task_group() as tasks:
            while True:
                for pod in sorted(pods, key=lambda each: (each.born, each.name)):
                    source = source_for(self._request, [pod])
                    if pod.uid not in taken and isinstance(source, Source):
                        taken.add(pod.uid)
                        tasks.start_soon(self._read_one, source)
                if not goes_on:
                    return
                await anyio.sleep(_RELIST_SECONDS)
                goes_on, pods = await still_runs(), await listing()

    async def _read_one(self, source: Source) -> None:
        prefix, unfinished = f"[{source.pod.name}] ".encode(), b""

        async def pass_on(chunk: bytes) -> None:
            nonlocal unfinished
            *lines, unfinished = (unfinished + chunk).split(b"\n")
            if len(unfinished) > _MAX_LINE:
                lines, unfinished = [*lines, unfinished], b""
            if lines:
                async with self._writing:
                    await self._sink(b"".join(prefix + line + b"\n" for line in lines))

        async with self._room:
            with suppress(NotFound):  # The pod has gone since it was listed.
                await _read(self._client, source, self._request, pass_on)
            await pass_on(b"\n" if unfinished else b"")
