"""Moves bytes to and from one API server."""

import socket
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import aiohttp
import anyio
from anyio.lowlevel import checkpoint
from yarl import URL

from dispatcher.kube.errors import Unanswered

# The longest watch event is twice this, which is past what an API server stores.
_READ_BUFFER = 1 << 21


class Request(NamedTuple):
    method: str
    path: str
    query: Mapping[str, str] = {}
    body: bytes | None = None
    content_type: str = "application/json"
    timeout: float = 15


class Response(NamedTuple):
    status: int
    body: bytes
    retry_after: float = 0


class Transport(Protocol):
    """Both calls raise Unanswered when the network fails or the request's timeout passes."""

    async def send(self, request: Request) -> Response: ...

    async def stream(self, request: Request, on_line: Callable[[bytes], None]) -> Response:
        """Like `send`, but the body of a successful response goes to `on_line` as it comes."""


@dataclass(frozen=True)
class Credentials:
    server: str
    tls: ssl.SSLContext
    authorization: Callable[[], Awaitable[str | None]] = field(repr=False)
    server_name: str | None = None
    proxy: str | None = field(default=None, repr=False)


class HttpTransport:
    def __init__(self, credentials: Credentials, session: aiohttp.ClientSession) -> None:
        self._credentials = credentials
        self._session = session
        self._server = str(URL(credentials.server)).rstrip("/")

    async def send(self, request: Request) -> Response:
        async with self._open(request) as response:
            return await _whole(response)

    async def stream(self, request: Request, on_line: Callable[[bytes], None]) -> Response:
        async with self._open(request) as response:
            if response.status != 200:
                return await _whole(response)
            async for line in response.content:
                on_line(line)
                await checkpoint()  # buffered lines would otherwise never yield
            return Response(200, b"")

    @asynccontextmanager
    async def _open(self, request: Request) -> AsyncIterator[aiohttp.ClientResponse]:
        credentials = self._credentials
        headers = {"Content-Type": request.content_type, "Accept": "application/json"}
        try:
            with anyio.fail_after(request.timeout):
                if authorization := await credentials.authorization():
                    headers["Authorization"] = authorization
                async with self._session.request(
                    request.method,
                    URL(self._server + request.path, encoded=True).with_query(request.query),
                    data=request.body,
                    headers=headers,
                    allow_redirects=False,
                    server_hostname=credentials.server_name,
                    proxy=credentials.proxy,
                ) as response:
                    yield response
        except TimeoutError:
            raise Unanswered(f"{self._server} did not answer in {request.timeout:g}s") from None
        # A UnicodeError is a host name or a proxy's password that cannot be encoded.
        except (aiohttp.ClientError, OSError, UnicodeError) as error:
            raise Unanswered(f"cannot reach {self._server}: {_cause(error)}") from None


@asynccontextmanager
async def connect(credentials: Credentials) -> AsyncIterator[HttpTransport]:
    # No limit on connections: each watch holds one, and the controllers bound the rest.
    connector = aiohttp.TCPConnector(ssl=credentials.tls, limit=0, socket_factory=_probing_socket)
    session = aiohttp.ClientSession(
        connector=connector,
        timeout=aiohttp.ClientTimeout(total=None),
        read_bufsize=_READ_BUFFER,
        headers={"User-Agent": "hubq"},
        cookie_jar=aiohttp.DummyCookieJar(),
    )
    try:
        yield HttpTransport(credentials, session)
    finally:
        with anyio.move_on_after(1, shield=True):
            await session.close()


async def _whole(response: aiohttp.ClientResponse) -> Response:
    delay = response.headers.get("Retry-After", "")
    return Response(response.status, await response.read(), int(delay) if delay.isdecimal() else 0)


def _cause(error: Exception) -> str:
    """Without the addresses of Python objects, which would make each failure look new."""
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return str(error.certificate_error)
    if isinstance(error, aiohttp.ClientConnectorError):
        return error.os_error.strerror or type(error.os_error).__name__
    return type(error).__name__


def _probing_socket(address: aiohttp.AddrInfoType) -> socket.socket:
    """TCP keepalive, so that a watch notices a peer that died without a word."""
    family, kind, protocol, *_ = address
    probing = socket.socket(family, kind, protocol)
    probing.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in (("TCP_KEEPIDLE", 15), ("TCP_KEEPINTVL", 5), ("TCP_KEEPCNT", 3)):
        if hasattr(socket, option):
            probing.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)
    return probing
