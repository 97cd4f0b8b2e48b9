"""Relays before an API server: one that makes watches lag, and one that can go silent."""

import asyncio
import ssl
from contextlib import asynccontextmanager, closing, suppress

import aiohttp
import anyio
from aiohttp import web

from dispatcher.kube.credentials import load_identity
from dispatcher.sandbox.processes import LOOPBACK, free_port


@asynccontextmanager
async def lagging(plane, seconds):
    """Delivers watch events late, and all else at once. Yields the port that it listens on."""
    serving = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    load_identity(serving, *plane.pair)
    trusting = ssl.create_default_context(cadata=plane.pair.certificate.decode())
    connector = aiohttp.TCPConnector(ssl=trusting, limit=0)

    async with aiohttp.ClientSession(
        connector=connector, timeout=aiohttp.ClientTimeout()
    ) as session:

        async def forward(request):
            url = f"https://{LOOPBACK}:{plane.port}{request.raw_path}"
            headers = {key: request.headers[key] for key in ("Authorization", "Content-Type")}
            body = await request.read()
            async with session.request(request.method, url, data=body, headers=headers) as upstream:
                if "watch" not in request.query:
                    return web.Response(status=upstream.status, body=await upstream.read())
                response = web.StreamResponse(status=upstream.status)
                await response.prepare(request)
                await _copy_late(upstream, response, seconds)
                return response

        app = web.Application()
        app.router.add_route("*", "/{path:.*}", forward)
        runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1)
        await runner.setup()
        port = free_port()
        await web.TCPSite(runner, LOOPBACK, port, ssl_context=serving).start()
        try:
            yield port
        finally:
            await runner.cleanup()


async def _copy_late(upstream, response, seconds):
    held = asyncio.Queue()

    async def hold():
        async for chunk in upstream.content.iter_any():
            held.put_nowait((anyio.current_time() + seconds, chunk))
        held.put_nowait(None)

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(hold)
        with suppress(ConnectionError):
            while entry := await held.get():
                await anyio.sleep_until(entry[0])
                await response.write(entry[1])
        tasks.cancel_scope.cancel()


class Cable:
    """A TCP relay that can go silent. It then holds what it is sent, and delivers it on `heal`."""

    def __init__(self, plane):
        self.port = free_port()
        self._plane = plane
        self._open = asyncio.Event()
        self._open.set()
        self._connections = set()

    @property
    def used(self):
        """By more than a first attempt to connect."""
        return len(self._connections) > 2

    def cut(self):
        self._open.clear()

    def heal(self):
        self._open.set()

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._connect, LOOPBACK, self.port)
        return self

    async def __aexit__(self, *_):
        self._server.close()
        for connection in self._connections:
            connection.cancel()
        await asyncio.gather(*self._connections, return_exceptions=True)

    async def _connect(self, near_reader, near_writer):
        self._connections.add(asyncio.current_task())
        with suppress(OSError, asyncio.CancelledError), closing(near_writer):
            far_reader, far_writer = await asyncio.open_connection(LOOPBACK, self._plane.port)
            with closing(far_writer):
                await asyncio.gather(
                    self._carry(near_reader, far_writer), self._carry(far_reader, near_writer)
                )

    async def _carry(self, reader, writer):
        with suppress(OSError):
            while chunk := await reader.read(1 << 16):
                await self._open.wait()
                writer.write(chunk)
        await self._open.wait()
        writer.close()
