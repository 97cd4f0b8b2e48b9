"""Serves a process's probes, metrics and webhook."""

import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager

import anyio
import msgspec
from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST
from yarl import URL

from dispatcher.api import names
from dispatcher.api.config import Health, WebhookSection
from dispatcher.kube.errors import KubeError
from dispatcher.kube.http import connect
from dispatcher.kube.transport import MAX_OBJECT_BYTES, Credentials, Request
from dispatcher.runtime.certificates import CertificateController
from dispatcher.telemetry.metrics import Metrics

# An AdmissionReview holds two objects.
_MAX_REQUEST = 2 * MAX_OBJECT_BYTES
_DRAIN_SECONDS = 2


class CannotListen(Exception):
    pass


@asynccontextmanager
async def serving(
    setting: str,
    address: tuple[str, int] | None,
    routes: Sequence[web.RouteDef],
    tls: ssl.SSLContext | None = None,
) -> AsyncIterator[None]:
    app = web.Application(client_max_size=_MAX_REQUEST)
    app.add_routes(routes)
    # A relayed log that nobody reads any more must not be followed until its next line.
    runner = web.AppRunner(
        app, access_log=None, shutdown_timeout=_DRAIN_SECONDS, handler_cancellation=True
    )
    await runner.setup()
    try:
        if address:
            host, port = address
            try:
                await web.TCPSite(runner, host or None, port, ssl_context=tls).start()
            except OSError as error:
                raise CannotListen(f"{setting}: cannot listen on {host}:{port}: {error}") from None
        yield
    finally:
        with anyio.CancelScope(shield=True):
            await runner.cleanup()


def probe_routes(health: Health, unready: Callable[[], str]) -> list[web.RouteDef]:
    async def live(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def ready(_: web.Request) -> web.Response:
        why = unready()
        return web.Response(status=503 if why else 200, text=f"{why or 'ok'}\n")

    return [
        web.get(f"/{health.liveness_endpoint_name.lstrip('/')}", live),
        web.get(f"/{health.readiness_endpoint_name.lstrip('/')}", ready),
    ]


def metrics_routes(metrics: Metrics) -> list[web.RouteDef]:
    async def scrape(_: web.Request) -> web.Response:
        body = await metrics.scrape()
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})

    return [web.get("/metrics", scrape)]


def webhook_routes(review: Callable[[bytes], Awaitable[bytes]]) -> list[web.RouteDef]:
    async def admit(request: web.Request) -> web.Response:
        try:
            return web.json_response(body=await review(await request.read()))
        except msgspec.DecodeError as error:
            return web.Response(status=400, text=f"hubq cannot read this request: {error}")
        except KubeError as error:
            return web.Response(status=503, text=f"hubq cannot read the job's queue: {error}")

    return [web.post(names.WEBHOOK_PATH, admit)]


async def webhook_answers(settings: WebhookSection, certificates: CertificateController) -> bool:
    """Call the webhook as the API server will: by its public name, trusting only its `caBundle`."""
    host = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}.get(settings.host, settings.host)
    url = str(URL.build(scheme="https", host=host, port=settings.port))
    tls = ssl.create_default_context(cadata=certificates.bundle.decode())
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
    tls.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    name = next(iter(certificates.hosts), None)
    tls.check_hostname = name is not None
    async with connect(Credentials(url, tls, server_name=name)) as transport:
        try:
            await transport.send(Request("POST", names.WEBHOOK_PATH, timeout=2))
        except KubeError:
            return False
    return True
