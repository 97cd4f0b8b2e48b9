"""Counts and times the calls to API servers."""

from collections.abc import Awaitable, Callable

from dispatcher.kube.errors import Unavailable
from dispatcher.kube.transport import Request, Response, Sink, Transport
from dispatcher.telemetry.metrics import Metrics

# The label of the cluster that the process serves. No worker can have this name.
OWN_CLUSTER = "(own)"


class MeteredTransport:
    def __init__(self, transport: Transport, metrics: Metrics, cluster: str) -> None:
        self._transport = transport
        self._metrics = metrics
        self._cluster = cluster

    async def send(self, request: Request) -> Response:
        with self._metrics.api_duration.labels(self._cluster).time():
            return await self._counted(request.method, self._transport.send(request))

    async def stream(self, request: Request, on_line: Callable[[bytes], None]) -> Response:
        return await self._counted("WATCH", self._transport.stream(request, on_line))

    async def pipe(self, request: Request, sink: Sink) -> Response:
        return await self._counted(request.method, self._transport.pipe(request, sink))

    async def _counted(self, method: str, call: Awaitable[Response]) -> Response:
        try:
            response = await call
        except Unavailable:
            self._metrics.api_calls.labels(self._cluster, method, "none").inc()
            raise
        self._metrics.api_calls.labels(self._cluster, method, response.status).inc()
        return response
