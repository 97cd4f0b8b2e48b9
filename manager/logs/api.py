"""The aggregated API that relays a job's log from its worker. Every replica serves it."""

import ssl

import msgspec
from aiohttp import web

from dispatcher.api import names
from dispatcher.api.documents import Json
from dispatcher.api.meta import Key
from dispatcher.api.multikueue import MultiKueueCluster
from dispatcher.api.workload import Workload
from dispatcher.control import pod_logs, pods
from dispatcher.control.context import Context
from dispatcher.control.pod_logs import DISPATCH
from dispatcher.jobs.log_source import LogRequest
from dispatcher.kube import manifests
from dispatcher.kube.errors import KubeError
from dispatcher.kube.fairness import FairLimit
from dispatcher.kube.http import connect
from manager.clusters.credentials import ShortConnections
from manager.logs.auth import FrontProxy

_ROOT = f"/apis/{names.LOGS_API}"
_MAX_STREAMS = 200
_REASONS = {
    400: "BadRequest",
    401: "Unauthorized",
    403: "Forbidden",
    404: "NotFound",
    409: "Conflict",
    429: "TooManyRequests",
    502: "InternalError",
}


def routes(context: Context, tls: ssl.SSLContext) -> list[web.RouteDef]:
    if not context.config.hubq.log_relay:
        return []
    relay = LogRelay(context, FrontProxy(context.cluster, tls))
    log = f"{_ROOT}/namespaces/{{namespace}}/{DISPATCH.plural}/{{name}}/log"
    return [web.get(_ROOT, _discovery), web.get(log, relay.serve, allow_head=False)]


class LogRelay:
    def __init__(self, context: Context, proxy: FrontProxy) -> None:
        self._context = context
        self._proxy = proxy
        self._streams = FairLimit(_MAX_STREAMS)
        self._connections = ShortConnections(context, connect)

    async def serve(self, request: web.Request) -> web.StreamResponse:
        key = Key(request.match_info["namespace"], request.match_info["name"])
        caller = self._proxy.caller(request)
        if caller is None:
            return _failure(401, "logs are relayed only through the hub's API server")
        try:
            wanted = msgspec.convert(dict(request.query), LogRequest, strict=False)
            if not await self._may_read_logs(caller, key.namespace):
                return _failure(
                    403, f"{caller['user']} may not get pods/log in namespace {key.namespace}"
                )
            workload = await self._context.cluster.client.get(Workload, key)
        except msgspec.ValidationError as error:
            return _failure(400, f"the query is malformed: {error}")
        except KubeError as error:
            return _failure(502, f"the manager cannot ask the hub: {error}")
        if workload is None:
            return _failure(404, f"there is no Workload {key}")
        if not self._streams.try_acquire(key.namespace):
            return _failure(429, f"namespace {key.namespace} has all the log streams that it may")
        try:
            return await self._relay(request, workload, wanted)
        finally:
            self._streams.release(key.namespace)

    async def _may_read_logs(self, caller: Json, namespace: str) -> bool:
        access = {"verb": "get", "resource": "pods", "subresource": "log", "namespace": namespace}
        spec, hub = caller | {"resourceAttributes": access}, self._context.cluster.client
        return await manifests.is_allowed(hub, spec)

    async def _relay(
        self, request: web.Request, workload: Workload, wanted: LogRequest
    ) -> web.StreamResponse:
        context, name = self._context, workload.status.cluster_name
        if not name:
            return _failure(409, "it is on no worker")
        cluster = context.cluster.cache(MultiKueueCluster).named(name)
        if cluster is None:
            return _failure(404, f"its worker, {name}, has left the fleet")
        response = web.StreamResponse(headers={"Content-Type": "text/plain"})

        async def pass_on(chunk: bytes) -> None:
            await response.prepare(request)
            await response.write(chunk)

        try:
            async with self._connections.to(cluster) as worker:
                listed = await pods.on_worker(worker, workload, context.config.multi_kueue.origin)
                missing = await pod_logs.read(worker, listed, wanted, pass_on)
        except KubeError as error:
            if not response.prepared:
                return _failure(502, f"on worker {name}: {error}")
            if request.transport:
                # Otherwise a log that was cut short would pass for whole.
                request.transport.abort()
            return response
        if missing:
            return _failure(409 if missing.yet else 404, f"on worker {name}, {missing.why}")
        return response


async def _discovery(_: web.Request) -> web.Response:
    common = {"singularName": "", "namespaced": True, "kind": DISPATCH.kind}
    resources = [
        common | {"name": DISPATCH.plural, "verbs": []},
        common | {"name": f"{DISPATCH.plural}/log", "verbs": ["get"]},
    ]
    listing = {"apiVersion": "v1", "kind": "APIResourceList", "groupVersion": names.LOGS_API}
    return web.json_response(listing | {"resources": resources})


def _failure(code: int, message: str) -> web.Response:
    status = {"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code}
    return web.json_response(status | {"reason": _REASONS[code], "message": message}, status=code)
