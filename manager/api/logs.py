"""Relays a job's log from its worker."""

from functools import partial

import msgspec
from aiohttp import web

from dispatcher.api.meta import Key
from dispatcher.api.multikueue import MultiKueueCluster
from dispatcher.api.workload import Workload
from dispatcher.control import pod_logs, pods
from dispatcher.control.context import Context
from dispatcher.jobs.log_source import LogRequest
from dispatcher.kube.errors import KubeError
from dispatcher.kube.fairness import FairLimit
from dispatcher.kube.http import connect
from manager.api.access import Access
from manager.api.auth import FrontProxy
from manager.api.failures import Failure, failure
from manager.clusters.credentials import ShortConnections

_MAX_STREAMS = 200


class LogRelay:
    def __init__(self, context: Context, proxy: FrontProxy, access: Access) -> None:
        self._access = access
        self._context = context
        self._proxy = proxy
        self._streams = FairLimit(_MAX_STREAMS)
        self._connections = ShortConnections(context, connect)

    async def serve(self, request: web.Request) -> web.StreamResponse:
        key = Key(request.match_info["namespace"], request.match_info["name"])
        caller = self._proxy.caller(request)
        if caller is None:
            return failure(401, "logs are relayed only through the hub's API server")
        try:
            wanted = msgspec.convert(dict(request.query), LogRequest, strict=False)
            await self._access.require_logs(caller, key.namespace)
            workload = await self._context.cluster.client.get(Workload, key)
        except Failure as refusal:
            return failure(refusal.code, str(refusal))
        except msgspec.ValidationError as error:
            return failure(400, f"the query is malformed: {error}")
        except KubeError as error:
            return failure(502, f"the manager cannot ask the hub: {error}")
        if workload is None:
            return failure(404, f"there is no Workload {key}")
        if not self._streams.try_acquire(key.namespace):
            return failure(429, f"namespace {key.namespace} has all the log streams that it may")
        try:
            return await self._relay(request, workload, wanted)
        finally:
            self._streams.release(key.namespace)

    async def _relay(
        self, request: web.Request, workload: Workload, wanted: LogRequest
    ) -> web.StreamResponse:
        context, name = self._context, workload.status.cluster_name
        if not name:
            return failure(409, "it is on no worker")
        cluster = context.cluster.cache(MultiKueueCluster).named(name)
        if cluster is None:
            return failure(404, f"its worker, {name}, has left the fleet")
        response = web.StreamResponse(headers={"Content-Type": "text/plain"})

        async def pass_on(chunk: bytes) -> None:
            await response.prepare(request)
            await response.write(chunk)

        try:
            async with self._connections.to(cluster) as worker:
                listing = partial(pods.on_worker, worker, workload, context.config)
                still_runs = partial(pod_logs.still_runs, context.cluster.client, workload)
                missing = await pod_logs.read(worker, listing, still_runs, wanted, pass_on)
        except KubeError as error:
            if not response.prepared:
                return failure(502, f"on worker {name}: {error}")
            if request.transport:
                # Otherwise a log that was cut short would pass for whole.
                request.transport.abort()
            return response
        if missing:
            return failure(409 if missing.yet else 404, f"on worker {name}, {missing.why}")
        return response
