"""The logs of pods that run nothing, served as a kubelet serves them to its API server."""

import ssl
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager

import anyio
from aiohttp import web

from dispatcher.api.meta import Key
from dispatcher.api.pods import Pod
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
            await response.write("".join(f"{line}\n" for line in lines[sent:]).encode())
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


def _lines(pod: Pod, container: str, cluster: str) -> Iterator[str]:
    yield f"container {container} of pod {pod.name} started on {cluster}, and runs nothing"
    yield from pod.annotations.get(LOG, "").splitlines()
    for status in pod.status.container_statuses:
        if status.name == container and status.state.terminated:
            yield f"it exited with {status.state.terminated.exit_code}"
