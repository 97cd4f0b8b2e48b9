"""`hubq logs`."""

import math
import os
import re
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Annotated, TypeVar

import anyio
from typer import BadParameter, Option

from dispatcher.api import history, names
from dispatcher.api.meta import encode
from dispatcher.api.workload import Workload
from dispatcher.commands.common import job_logs, options, output, submissions
from dispatcher.commands.common.errors import Failure
from dispatcher.commands.common.options import Cycle, Format, JobReference, Namespace, Output
from dispatcher.commands.common.past import NoHistory
from dispatcher.commands.common.session import Session
from dispatcher.history.records import JobRecord
from dispatcher.jobs.log_source import LogRequest, NoSuchLog
from dispatcher.kube.transport import Sink
from dispatcher.overview.jobs import ENDED, Submitted

T = TypeVar("T")

# On a terminal a log may set colours and rewrite its line, and do nothing else.
_CONTROL = re.compile(
    rb"\x1b(?!\[[0-9;]*[mK])|[\x00-\x07\x0b\x0c\x0e-\x1a\x1c-\x1f]|\xc2[\x80-\x9f]"
)
_PAUSE_SECONDS = 1
_MAX = 2**31 - 1


class _ReaderLeft(Exception):
    """Standard output was closed, as `head` closes it."""


async def logs(
    hub: Session,
    job: JobReference,
    follow: Annotated[
        bool, Option("--follow", "-f", help="Wait for the job, and stream until it ends.")
    ] = False,
    tail: Annotated[
        int,
        Option(metavar="N", min=-1, max=_MAX, show_default=False, help="Only the last N lines."),
    ] = -1,
    container: Annotated[
        str, Option("--container", "-c", metavar="NAME", help="Default: the first.")
    ] = "",
    index: Annotated[
        int | None, Option(metavar="N", min=0, max=_MAX, help="The pod with this index.")
    ] = None,
    previous: Annotated[
        bool, Option("--previous", "-p", help="The try before: an earlier container or pod.")
    ] = False,
    all_pods: Annotated[
        bool, Option("--all-pods", "--all", help="Every pod, with its name before each line.")
    ] = False,
    since: Annotated[
        str | None,
        Option(metavar="DURATION", parser=options.duration, help="Only what is newer, as in 10m."),
    ] = None,
    timestamps: Annotated[bool, Option("--timestamps", help="The time before each line.")] = False,
    cycle: Cycle = None,
    namespace: Namespace = None,
    output_format: Output = Format.TEXT,
) -> None:
    """Once the pods are gone, it prints the end of the log, as the history has kept it."""
    if all_pods and index is not None:
        raise BadParameter("give either --all-pods or --index")
    seconds = min(max(1, math.ceil(options.seconds(since))), _MAX) if since else None
    lines = None if tail < 0 else tail
    request = LogRequest(follow, previous, container, index, lines, seconds, timestamps, all_pods)
    found = await submissions.find_present_or_past(hub, namespace, job)
    if isinstance(found, JobRecord) or (
        cycle and cycle != job_logs.cycle_with_pods(found.workload)
    ):
        return await _print_kept(hub, found, cycle, request, output_format)
    await stream(hub, namespace, job, request, output_format)


async def _print_kept(
    hub: Session,
    found: Submitted | JobRecord,
    cycle: int | None,
    request: LogRequest,
    output_format: Format,
) -> None:
    record = await submissions.record_of(hub, found)
    title = f"{found.kind}/{found.name}" if isinstance(found, JobRecord) else found.reference
    runs = [submissions.cycle_of(record, cycle, title)] if cycle else record.runs if record else []
    if request.previous and not cycle:
        runs = runs[:-1]
    if not (record and runs and runs[-1].started):
        raise Failure(f"{title} has no such log: it never ran then")
    kept = await job_logs.read_kept(hub, record, runs[-1].number, request)
    output.remark(f"This is the end of the log of cycle {runs[-1].number}, from the history.")
    with suppress(_ReaderLeft):
        await _printing(request, output_format, lambda sink: sink(kept.text))
    for problem in kept.problems:
        output.warn(problem)


async def _printing(
    request: LogRequest, output_format: Format, read: Callable[[Sink], Awaitable[T]]
) -> T:
    records = _Records(request)
    try:
        result = await read(records if output_format is Format.JSON else _print)
        await records.finish()
    except _ReaderLeft:
        # Python flushes standard output once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise
    return result


async def stream(
    hub: Session, namespace: str | None, reference: str, request: LogRequest, output_format: Format
) -> None:
    """Print a log. With `follow`, wait for the job to start, and follow it to another worker."""
    said, was_evicted = "", False
    while True:
        submitted = await submissions.find(hub, namespace, reference)
        workload, title = submitted.workload, submitted.reference
        over = submitted.state in ENDED or submitted.was_given_up
        read = partial(job_logs.read_live, hub, workload, request)
        try:
            missing = await _printing(request, output_format, read)
        except _ReaderLeft:
            return None
        if missing is None:
            if not (request.follow and workload and await _was_evicted(hub, workload)):
                return None
            missing, request = NoSuchLog("it was evicted", yet=True), request.but(tail_lines=None)
            was_evicted = True
        if request.previous and workload and (gone := _last_run(workload)):
            raise Failure(f"{title} has no such log ({missing.why}): {gone}")
        if over and was_evicted and missing.yet:
            return None
        if over and missing.yet:
            with suppress(NoHistory):
                return await _print_kept(hub, submitted, None, request, output_format)
            raise Failure(
                f"{title} has no log any more ({missing.why}): "
                f"{names.KEEP_FINISHED} says how long one stays"
            )
        if not (missing.yet and request.follow):
            wait = "wait for it with -f, or see `hubq explain`"
            way_out = wait if missing.yet else "see `hubq logs --help`"
            raise Failure(f"{title} has no such log ({missing.why}): {way_out}")
        if said != (said := missing.why):
            output.remark(f"Waiting for {title}: {said}")
        await anyio.sleep(_PAUSE_SECONDS)


def _last_run(workload: Workload) -> str:
    """Say what became of the log of the Workload's last run, if that run was evicted."""
    for cycle in reversed(history.past_cycles(workload)):
        if cycle.seconds_run is not None:
            place = f" on worker {cycle.cluster}" if cycle.cluster else ""
            return (
                f"the log of its run{place} went with its pods at an eviction ({cycle.message}); "
                f"if the hub keeps a history, --cycle {cycle.number} reads its end"
            )
    return ""


async def _was_evicted(hub: Session, workload: Workload) -> bool:
    current = await hub.client.get(Workload, workload.key)
    return current is not None and not current.deleting and current.cycle > workload.cycle


async def _print(chunk: bytes) -> None:
    try:
        sys.stdout.buffer.write(_CONTROL.sub(b"?", chunk) if sys.stdout.isatty() else chunk)
        sys.stdout.buffer.flush()
    except BrokenPipeError:
        raise _ReaderLeft from None


class _Records:
    """Prints each line of a log as a JSON object."""

    def __init__(self, request: LogRequest) -> None:
        self._request = request
        self._unfinished = b""

    async def __call__(self, chunk: bytes) -> None:
        *lines, self._unfinished = (self._unfinished + chunk).split(b"\n")
        await _print(b"".join(encode(self._record(each)) + b"\n" for each in lines))

    async def finish(self) -> None:
        await self(b"\n" if self._unfinished else b"")

    def _record(self, line: bytes) -> dict[str, str]:
        text, fields = line.decode(errors="replace"), {}
        if self._request.all_pods:
            fields["pod"], _, text = text.removeprefix("[").partition("] ")
        if self._request.timestamps:
            fields["time"], _, text = text.partition(" ")
        return fields | {"line": text}
