"""Serves in-memory API servers over HTTPS, each under a path of its name, to a real process."""

import asyncio
import base64
import gzip
import json
import ssl
from contextlib import asynccontextmanager, suppress

from aiohttp import web

from dispatcher.kube.certificates import issue
from dispatcher.kube.clock import wall_clock
from dispatcher.kube.credentials import load_identity
from dispatcher.kube.transport import Request
from dispatcher.sandbox.processes import LOOPBACK, free_port
from tests.simulation.server import Selection
from tests.simulation.wire import EXPIRED

# A real API server compresses a reply from this size on.
GZIP_ABOVE = 128 << 10


class Front:
    def __init__(self):
        self.servers = {}
        self._port, self._pair = free_port(), issue("front", [LOOPBACK], wall_clock())

    def kubeconfig(self, name):
        cluster = {
            "server": f"https://{LOOPBACK}:{self._port}/{name}",
            "certificate-authority-data": base64.b64encode(self._pair.certificate).decode(),
        }
        return json.dumps(
            {
                "current-context": name,
                "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
                "clusters": [{"name": name, "cluster": cluster}],
                "users": [{"name": name, "user": {"token": "token"}}],
            }
        )

    @asynccontextmanager
    async def serving(self):
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        load_identity(tls, *self._pair)
        server = web.Server(self._handle, access_log=None, handler_cancellation=True)
        runner = web.ServerRunner(server, shutdown_timeout=0.1)
        await runner.setup()
        try:
            await web.TCPSite(runner, LOOPBACK, self._port, ssl_context=tls, backlog=4096).start()
            yield self
        finally:
            await runner.cleanup()

    async def _handle(self, call):
        _, name, path = call.rel_url.raw_path.split("/", 2)
        request = Request(call.method, f"/{path}", dict(call.query), await call.read())
        if "watch" in request.query:
            return await _watch(self.servers[name], request, call)
        reply = self.servers[name].handle(request)
        if len(reply.body) > GZIP_ABOVE and "gzip" in call.headers.get("Accept-Encoding", ""):
            body = gzip.compress(reply.body, 1)
            return web.Response(body=body, headers={"Content-Encoding": "gzip"})
        return web.Response(status=reply.status, body=reply.body)


async def _watch(server, request, call):
    selection, lines, stream = Selection.of(request), asyncio.Queue(), web.StreamResponse()

    def on_change(change):
        if change.plural == selection.plural and (line := selection.event(change)):
            lines.put_nowait(line)

    missed = server.changes_since(int(request.query["resourceVersion"]))
    if missed is None:
        return web.Response(body=EXPIRED + b"\n")
    for change in missed:
        on_change(change)
    server.watches[selection.plural].append(on_change)
    end = asyncio.get_running_loop().call_later(
        int(request.query["timeoutSeconds"]), lines.put_nowait, None
    )
    try:
        await stream.prepare(call)
        with suppress(ConnectionResetError):
            while line := await lines.get():
                await stream.write(line + b"\n")
        return stream
    finally:
        end.cancel()
        server.watches[selection.plural].remove(on_change)
