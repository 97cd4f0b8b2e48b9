"""The API's paths."""

import ssl

from aiohttp import web

from dispatcher.api import names
from dispatcher.control.context import Context
from dispatcher.control.overview import OVERVIEW
from dispatcher.control.pod_logs import DISPATCH
from manager.api.auth import FrontProxy
from manager.api.logs import LogRelay
from manager.api.overviews import Overviews

_ROOT = f"/apis/{names.LOGS_API}"


def routes(context: Context, tls: ssl.SSLContext) -> list[web.RouteDef]:
    if not context.config.hubq.log_relay:
        return []
    proxy, inside = FrontProxy(context.cluster, tls), f"{_ROOT}/namespaces/{{namespace}}"
    relay, overviews = LogRelay(context, proxy), Overviews(context, proxy)
    return [
        web.get(_ROOT, _discovery),
        web.get(f"{inside}/{DISPATCH.plural}/{{name}}/log", relay.serve, allow_head=False),
        *(
            web.get(f"{each}/{OVERVIEW.plural}/{{part}}", overviews.serve)
            for each in (_ROOT, inside)
        ),
    ]


async def _discovery(_: web.Request) -> web.Response:
    common = {"singularName": "", "namespaced": True, "kind": DISPATCH.kind}
    resources = [
        common | {"name": DISPATCH.plural, "verbs": []},
        common | {"name": f"{DISPATCH.plural}/log", "verbs": ["get"]},
        common | {"name": OVERVIEW.plural, "kind": OVERVIEW.kind, "verbs": ["get"]},
    ]
    listing = {"apiVersion": "v1", "kind": "APIResourceList", "groupVersion": names.LOGS_API}
    return web.json_response(listing | {"resources": resources})
