"""Implements the transport over HTTPS."""

import re
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from itertools import count

import aiohttp
import anyio
from aiohttp.http_exceptions import HttpProcessingError
from anyio.lowlevel import checkpoint
from yarl import URL

from dispatcher.kube import connectors
from dispatcher.kube.errors import Unavailable
from dispatcher.kube.transport import MAX_OBJECT_BYTES, Credentials, Request, Response, Sink

_READ_BUFFER = 1 << 21
# Buffered lines never yield by themselves. With one line a turn, a busy process would write faster
# than its own watches are read.
_LINES_PER_TURN = 16
# An API server accepts values nested 10,000 deep, and a level costs up to two frames here.
_RECURSION_LIMIT = 21_000


class HttpTransport:
    def __init__(
        self, credentials: Credentials, session: aiohttp.ClientSession, http_proxy: str | None
    ) -> None:
        self._http_proxy = http_proxy
        self._credentials = credentials
        self._session = session
        self._server = str(URL(credentials.server)).rstrip("/")

    async def send(self, request: Request) -> Response:
        async with self._open(request) as response:
            return await self._whole(response)

    async def stream(self, request: Request, on_line: Callable[[bytes], None]) -> Response:
        async with self._open(request) as response:
            if response.status != 200:
                return await self._whole(response)
            lines = count(1)
            while line := await response.content.readline(max_line_length=MAX_OBJECT_BYTES):
                on_line(_redacted(line, response) if b'"ERROR"' in line else line)
                if next(lines) % _LINES_PER_TURN == 0:
                    await checkpoint()
            return Response(200, b"")

    async def pipe(self, request: Request, sink: Sink) -> Response:
        async with self._open(request) as response:
            if response.status != 200:
                return await self._whole(response)
            await sink(b"")
            async for chunk in response.content.iter_any():
                await sink(chunk)
            return Response(200, b"")

    async def _whole(self, response: aiohttp.ClientResponse) -> Response:
        body, delay = await response.read(), response.headers.get("Retry-After", "")
        if response.status == 401:
            self._credentials.on_unauthorized()
        body = body if response.ok else _redacted(body, response)
        quoted = (each.partition('"')[2][:-1] for each in response.headers.getall("Warning", ()))
        warnings = tuple(re.sub(r"\\(.)", r"\1", each) for each in quoted)
        return Response(response.status, body, int(delay[:9]) if delay.isdecimal() else 0, warnings)

    @asynccontextmanager
    async def _open(self, request: Request) -> AsyncIterator[aiohttp.ClientResponse]:
        credentials = self._credentials
        headers = {"Content-Type": request.content_type, "Accept": request.accept}
        try:
            if authorization := await credentials.authorization():
                headers["Authorization"] = authorization
            with anyio.fail_after(request.timeout):
                async with await self._request(request, headers) as response:
                    yield response
        except TimeoutError:
            raise Unavailable(f"{self._server} did not answer in {request.timeout:g}s") from None
        except (aiohttp.ClientError, HttpProcessingError, OSError) as error:
            raise Unavailable(f"cannot reach {self._server}: {_cause(error)}") from None

    async def _request(self, request: Request, headers: dict[str, str]) -> aiohttp.ClientResponse:
        try:
            return await self._session.request(
                request.method,
                URL(self._server + request.path, encoded=True).with_query(request.query),
                data=request.body,
                headers=headers,
                allow_redirects=False,
                server_hostname=self._credentials.server_name,
                proxy=self._http_proxy,
            )
        except aiohttp.ClientError:
            raise
        except ValueError:
            raise Unavailable(
                f"cannot reach {self._server}: its host or proxy is malformed"
            ) from None


@asynccontextmanager
async def connect(credentials: Credentials) -> AsyncIterator[HttpTransport]:
    sys.setrecursionlimit(max(sys.getrecursionlimit(), _RECURSION_LIMIT))
    proxy = credentials.proxy or connectors.proxy_from_environment(credentials.server)
    connector, http_proxy = connectors.through(proxy, credentials.tls)
    session = aiohttp.ClientSession(
        connector=connector,
        timeout=aiohttp.ClientTimeout(total=None),
        read_bufsize=_READ_BUFFER,
        headers={"User-Agent": "hubq"},
        cookie_jar=aiohttp.DummyCookieJar(),
    )
    try:
        yield HttpTransport(credentials, session, http_proxy)
    finally:
        with anyio.move_on_after(1, shield=True):
            await session.close()


def _redacted(error: bytes, response: aiohttp.ClientResponse) -> bytes:
    """Remove the token from an error, which a proxy may quote and which goes into conditions."""
    token = response.request_info.headers.get("Authorization", "").rpartition(" ")[2]
    return error.replace(token.encode(), b"(the token)") if token else error


def _cause(error: Exception) -> str:
    """Describe an error without object addresses, which would make each failure look new."""
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return str(error.certificate_error)
    if isinstance(error, aiohttp.ClientConnectorError):
        return error.os_error.strerror or type(error.os_error).__name__
    return type(error).__name__
