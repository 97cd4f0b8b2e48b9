"""Reads a job's log, from its pods or from what the history has kept."""

import re
from collections.abc import Iterator, Sequence
from datetime import timedelta
from functools import partial
from typing import NamedTuple

from dispatcher.api import names
from dispatcher.api.workload import Workload
from dispatcher.commands.common import past
from dispatcher.commands.common.errors import Failure
from dispatcher.commands.common.session import Session
from dispatcher.control import pod_logs, pods
from dispatcher.history.records import JobRecord, KeptLog
from dispatcher.jobs.log_source import LogRequest, NoSuchLog
from dispatcher.kube.clock import wall_clock
from dispatcher.kube.errors import Conflict, Forbidden, KubeError, NotFound, Unavailable
from dispatcher.kube.transport import Sink

_TIME = re.compile(rb"(\d{4}-\d\d-\d\dT[\d:]{8})\S* ")
_WHY_NOT_KEPT = (
    "its pods were gone first, it was over the limits for logs, "
    f"or its namespace has {names.KEEP_LOGS}=false"
)


async def read_live(
    hub: Session, workload: Workload | None, request: LogRequest, sink: Sink
) -> NoSuchLog | None:
    if workload is None or not workload.admitted or (request.follow and _is_stopping(workload)):
        return NoSuchLog("it is not running yet", yet=True)
    if not workload.status.cluster_name:
        listing = partial(pods.here, hub.client, workload)
        runs = partial(pod_logs.still_runs, hub.client, workload)
        return await pod_logs.read(hub.client, listing, runs, request, sink)
    try:
        query = pod_logs.as_query(request)
        await hub.client.read_log(pod_logs.DISPATCH, workload.key, query, sink)
    except KubeError as error:
        await _require_relay(hub)
        if isinstance(error, Conflict | NotFound):
            return NoSuchLog(str(error), yet=isinstance(error, Conflict))
        if isinstance(error, Forbidden):
            raise
        raise Failure(
            f"the log was not relayed whole ({error}): try again, or run `hubq doctor`"
        ) from None
    return None


def cycle_with_pods(workload: Workload | None) -> int | None:
    """An eviction raises the count before the pods of the cycle that it ends have gone."""
    return workload.cycle - bool(workload.evicted) if workload and workload.admitted else None


def _is_stopping(workload: Workload) -> bool:
    return workload.evicted is not None and not workload.finished


async def _require_relay(hub: Session) -> None:
    try:
        await hub.client.discover(names.LOGS_API)
    except NotFound:
        raise Failure(
            "this hub relays no logs: its admin can enable API aggregation and hubq.logRelay, "
            "and run `hubq install hub` again"
        ) from None
    except Unavailable as error:
        raise Failure(
            f"the hub cannot reach the manager's log relay ({error}): run `hubq doctor`"
        ) from None


class Kept(NamedTuple):
    text: bytes
    # What is missing from it.
    problems: list[str]


async def read_kept(hub: Session, job: JobRecord, cycle: int, request: LogRequest) -> Kept:
    """Return of the kept logs of a cycle what a request would give of live ones."""
    logs = await past.logs(hub, job, cycle)
    of_pods, general = [each for each in logs if each.pod], [e.problem for e in logs if not e.pod]
    if not of_pods:
        raise Failure(
            f"no log of cycle {cycle} of {job.kind}/{job.name} was kept: "
            + (general[0] if general else _WHY_NOT_KEPT)
        )
    chosen = _chosen(of_pods, request)
    if not chosen:
        kept = ", ".join(dict.fromkeys(f"{each.pod}/{each.container}" for each in of_pods[:10]))
        raise Failure(f"the history has no such log of cycle {cycle}, only those of {kept}")
    problems = [f"pod {each.pod}: {each.problem}" for each in chosen if each.problem]
    text = b"".join(line for each in chosen for line in _lines(each, request))
    return Kept(text, problems + general * request.all_pods)


def _chosen(logs: Sequence[KeptLog], request: LogRequest) -> list[KeptLog]:
    """Return one container of each pod that is asked for. The usual one of a pod is its first."""
    by_pod: dict[str, KeptLog] = {}
    for each in logs:
        if request.container in ("", each.container):
            by_pod.setdefault(each.pod, each)
    found = [each for each in by_pod.values() if request.index in (None, each.index)]
    return sorted(found, key=lambda e: (e.index or 0, e.pod)) if request.all_pods else found[:1]


def _lines(log: KeptLog, request: LogRequest) -> Iterator[bytes]:
    lines = log.text.removesuffix(b"\n").split(b"\n") if log.text else []
    if request.tail_lines is not None:
        lines = lines[max(0, len(lines) - request.tail_lines) :]
    earliest = wall_clock() - timedelta(seconds=request.since_seconds or 0)
    prefix = f"[{log.pod}] ".encode() if request.all_pods else b""
    for line in lines:
        stamp = _TIME.match(line)  # A very long line has lost its start.
        if stamp and request.since_seconds and stamp[1].decode() < f"{earliest:%Y-%m-%dT%H:%M:%S}":
            continue
        yield prefix + (line[stamp.end() :] if stamp and not request.timestamps else line) + b"\n"
