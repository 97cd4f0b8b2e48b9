"""Serves the page's files to anyone on this machine, and its data only with the key."""

import hmac
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import anyio
import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from dispatcher.api.documents import dig
from dispatcher.api.meta import Model, decode, encode
from dispatcher.commands.common import overviews
from dispatcher.commands.common.errors import Failure
from dispatcher.commands.common.session import Session
from dispatcher.commands.common.submissions import NoSuchJob
from dispatcher.commands.ui.fleet import FleetData, UsageChart
from dispatcher.commands.ui.jobs import Action, JobData, JobName, JobsQuery, LogName
from dispatcher.control.overview import Choices
from dispatcher.kube import manifests
from dispatcher.kube.errors import Forbidden, KubeError, Unauthorized, Unavailable

T = TypeVar("T")

_STATIC = Path(__file__).with_name("static")
_PAGES = ("/", "/teams", "/jobs", "/jobs/{namespace}/{kind}/{name}")
# A tunnel may change the port. Any other name is a web site that has pointed its own at us.
_OWN_HOSTS = ("127.0.0.1", "localhost", "::1")
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'; base-uri 'none'; "
    "form-action 'none'; require-trusted-types-for 'script'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
# After this long, a hub that says nothing counts as cut off.
_TIMEOUT_SECONDS = 8


class _Nothing(Model, frozen=True):
    pass


def application(key: str, hub: Session, fleet: FleetData, jobs: JobData) -> web.Application:
    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.url.host not in _OWN_HOSTS:
            return _problem(403, "key", "this page is served only as 127.0.0.1 or localhost")
        # It is not a cookie, since a browser sends those to every port of a host.
        given = request.headers.get("Authorization", "").encode(errors="replace")
        if request.path.startswith("/api/") and not hmac.compare_digest(
            given, f"Bearer {key}".encode()
        ):
            return _problem(401, "key", "this browser lacks the key")
        try:
            return await handler(request)
        except (Failure, KubeError, msgspec.DecodeError, TimeoutError) as error:
            return _problem(*_kind_of(error), str(error) or "the hub does not answer")

    async def add_headers(_: web.Request, response: web.StreamResponse) -> None:
        response.headers.update(_HEADERS)

    async def index(_: web.Request) -> web.FileResponse:
        return web.FileResponse(_STATIC / "index.html")

    async def log(request: web.Request) -> web.StreamResponse:
        response = web.StreamResponse(headers={"Content-Type": "text/plain"})

        async def pass_on(chunk: bytes) -> None:
            await response.prepare(request)
            await response.write(chunk)

        try:
            await jobs.log(decode(await request.read(), LogName), pass_on)
        except (Failure, KubeError):
            if not response.prepared:  # Otherwise the page asks again, and is told then.
                raise
        return response

    app = web.Application(middlewares=[guard])
    app.on_response_prepare.append(add_headers)
    app.add_routes(
        [
            *(web.get(each, index) for each in _PAGES),
            web.static("/static", _STATIC),
            _route("session", _Nothing, lambda _: _session(hub)),
            _route("fleet", _Nothing, lambda _: fleet.workers()),
            _route("teams", _Nothing, lambda _: fleet.teams()),
            _route("usage", UsageChart, fleet.usage),
            _route("jobs", JobsQuery, jobs.page),
            _route("job", JobName, jobs.one),
            _route("act", Action, jobs.act),
            web.post("/api/log", log),
        ]
    )
    return app


def _route(name: str, shape: type[T], answer: Callable[[T], Awaitable[object]]) -> web.RouteDef:
    async def serve(request: web.Request) -> web.Response:
        asked = decode(await request.read(), shape)
        with anyio.fail_after(_TIMEOUT_SECONDS):
            return web.json_response(body=encode(await answer(asked)))

    return web.post(f"/api/{name}", serve)


async def _session(hub: Session) -> dict[str, Any]:
    status = await manifests.review(hub.client, "authentication", "SelfSubjectReview", {})
    choices = None
    with suppress(KubeError):  # Each page says what is wrong in its own terms.
        choices = await overviews.ask(hub, "", "choices", {}, Choices)
    user = dig(status, "userInfo.username", "")
    return {"user": user, "server": hub.credentials.server, "choices": choices}


def _kind_of(error: Exception) -> tuple[int, str]:
    """Return the status, and the word by which the page chooses what to advise."""
    match error:
        case Unauthorized():
            return 403, "expired"
        case Forbidden():
            return 403, "forbidden"
        case Unavailable() | TimeoutError():
            return 502, "disconnected"
        case NoSuchJob():
            return 404, "missing"
        case _:
            return 400, "failed"


def _problem(status: int, kind: str, message: str) -> web.Response:
    return web.json_response({"problem": kind, "message": message}, status=status)
