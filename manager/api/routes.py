"""The API's paths."""

import ssl

from aiohttp import web

from dispatcher.api import names
from dispatcher.api.documents import Json
from dispatcher.api.queues import ClusterQueue, LocalQueue
from dispatcher.control.context import Context
from dispatcher.control.overview import OVERVIEW
from dispatcher.control.pod_logs import DISPATCH
from dispatcher.kube.http import connect
from manager.api import history
from manager.api.access import Access
from manager.api.auth import FrontProxy
from manager.api.logs import LogRelay
from manager.api.overviews import Overviews
from manager.api.parts import PartServer
from manager.api.visibility import SUBRESOURCE, SUMMARY, Visibility
from manager.history.client import HistoryClient

_ROOT = f"/apis/{names.LOGS_API}"
_VISIBILITY = f"/apis/{names.VISIBILITY_API}"


def routes(context: Context, tls: ssl.SSLContext) -> list[web.RouteDef]:
    if not context.config.hubq.log_relay:
        return []
    proxy, inside = FrontProxy(context.cluster, tls), f"{_ROOT}/namespaces/{{namespace}}"
    access = Access(context.cluster)
    parts = Overviews(context, access).parts | history.parts(
        HistoryClient(context, connect), access
    )
    relay, overviews = LogRelay(context, proxy, access), PartServer(context.cluster, proxy, parts)
    pending = PartServer(context.cluster, proxy, Visibility(context, access).parts)
    return [
        web.get(_ROOT, _discovery),
        web.get(_VISIBILITY, _visibility_discovery),
        *(
            web.get(f"{_VISIBILITY}/{queues}/{{name}}/{SUBRESOURCE}", pending.serve)
            for queues in ("{part:clusterqueues}", "namespaces/{namespace}/{part:localqueues}")
        ),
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
    return _listing(names.LOGS_API, resources)


async def _visibility_discovery(_: web.Request) -> web.Response:
    resources: list[Json] = []
    for queue in (ClusterQueue.resource, LocalQueue.resource):
        common = {"singularName": "", "namespaced": queue.namespaced}
        resources += (
            common | {"name": queue.plural, "kind": queue.kind, "verbs": []},
            common | {"name": f"{queue.plural}/{SUBRESOURCE}", "kind": SUMMARY, "verbs": ["get"]},
        )
    return _listing(names.VISIBILITY_API, resources)


def _listing(api: str, resources: list[Json]) -> web.Response:
    listing = {"apiVersion": "v1", "kind": "APIResourceList", "groupVersion": api}
    return web.json_response(listing | {"resources": resources})
