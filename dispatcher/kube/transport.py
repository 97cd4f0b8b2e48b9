"""The interface that moves bytes to and from an API server. The simulator has one of its own."""

import ssl
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

# An API server accepts 3 MiB, and its JSON encoder writes some bytes as six.
MAX_OBJECT_BYTES = 20 << 20


class Request(NamedTuple):
    method: str
    path: str
    query: Mapping[str, str] = {}
    body: bytes | None = None
    content_type: str = "application/json"
    timeout: float = 15
    accept: str = "application/json"


class Response(NamedTuple):
    status: int
    body: bytes
    retry_after: float = 0
    warnings: tuple[str, ...] = ()


Sink = Callable[[bytes], Awaitable[None]]


class Transport(Protocol):
    """Every call raises Unavailable when the network fails or the request's timeout passes."""

    async def send(self, request: Request) -> Response: ...

    async def stream(self, request: Request, on_line: Callable[[bytes], None]) -> Response:
        """Like `send`, but the body of a successful response goes to `on_line` as it comes."""

    async def pipe(self, request: Request, sink: Sink) -> Response:
        """Like `stream`, but pass on raw bytes at the sink's pace. The first call passes none."""


async def _anonymous() -> None:
    return None


@dataclass(frozen=True)
class Credentials:
    server: str
    tls: ssl.SSLContext
    authorization: Callable[[], Awaitable[str | None]] = field(default=_anonymous, repr=False)
    server_name: str | None = None
    proxy: str | None = field(default=None, repr=False)
    # The namespace of a kubeconfig's context, and its CA in PEM.
    namespace: str = "default"
    authority: bytes = field(default=b"", repr=False)
    on_unauthorized: Callable[[], None] = lambda: None
