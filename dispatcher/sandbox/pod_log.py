"""The logs of pods that run nothing, served as a kubelet serves them to its API server."""

import ssl
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager
from datetime import datetime

import anyio
from aiohttp import web

from dispatcher.api.documents import dig
from dispatcher.api.meta import Instant, Key
from dispatcher.api.pods import Pod
from dispatcher.jobs.submission import timestamp
from dispatcher.kube.certificates import issue
from dispatcher.kube.client import Client
from dispatcher.kube.clock import wall_clock
from dispatcher.kube.credentials import load_identity
from dispatcher.runtime.servers import serving
from dispatcher.sandbox.processes import LOOPBACK, free_port

# An annotation on a pod, with lines for it to print.
LOG = "sandbox.hubq.dev/log"

_FOLLOW_SECONDS = 0.2


@asynccontextmanager
async def served(client: Client, cluster: str) -> AsyncIterator[int]:
    """Serve the logs of a cluster's pods, and yield the port."""

    async def container_logs(request: web.Request) -> web.StreamResponse:
        namespace, name, container = request.match_info.values()
        response, sent = web.StreamResponse(), None
        await response.prepare(request)
        while pod := await client.get(Pod, Key(namespace, name)):
            lines = list(_lines(pod, container, cluster))
            if sent is None:
                sent = max(0, len(lines) - int(request.query.get("tailLines", len(lines))))
            await response.write("".join(_printed(lines[sent:], request.query)).encode())
            if pod.finished or request.query.get("follow") != "true":
                break
            sent = len(lines)
            await anyio.sleep(_FOLLOW_SECONDS)
        return response

    port, tls = free_port(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    load_identity(tls, *issue("stand-in", [LOOPBACK], wall_clock()))
    route = web.get("/containerLogs/{namespace}/{pod}/{container}", container_logs)
    async with serving("the stand-in kubelet", (LOOPBACK, port), [route], tls):
        yield port


def _lines(pod: Pod, container: str, cluster: str) -> Iterator[tuple[Instant, str]]:
    """Yield each line with its time, which for all but the last is when the pod was created."""
    began = pod.metadata.creation_timestamp or wall_clock()
    yield began, f"container {container} of pod {pod.name} started on {cluster}, and runs nothing"
    yield from ((began, line) for line in pod.annotations.get(LOG, "").splitlines())
    for status in pod.status.container_statuses:
        if status.name == container and status.state.terminated:
            ended = dig(pod.stored(), "status.containerStatuses.0.state.terminated.finishedAt")
            when = datetime.fromisoformat(ended) if ended else began
            yield when, f"it exited with {status.state.terminated.exit_code}"


def _printed(lines: list[tuple[Instant, str]], query: Mapping[str, str]) -> Iterator[str]:
    for when, line in lines:
        if (wall_clock() - when).total_seconds() <= float(query.get("sinceSeconds", "inf")):
            yield (
                f"{timestamp(when)} {line}\n" if query.get("timestamps") == "true" else f"{line}\n"
            )
