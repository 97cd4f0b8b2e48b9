"""Tells a namespace's members how their jobs and queues stand, from the manager's caches."""

from collections.abc import Awaitable, Callable, Mapping

import msgspec
from aiohttp import web

from dispatcher.api.documents import Json
from dispatcher.api.meta import Key, Resource, encode_scalar
from dispatcher.api.queues import LocalQueue
from dispatcher.api.selector import parse_selector
from dispatcher.api.workload import Workload
from dispatcher.control import overview
from dispatcher.control.context import Context
from dispatcher.control.overview import JobListing, Standing
from dispatcher.kube import manifests
from dispatcher.kube.errors import KubeError
from dispatcher.kube.fairness import FairLimit
from dispatcher.overview import jobs
from manager.api.auth import FrontProxy
from manager.api.failures import failure

_MAX_AT_ONCE = 8
_MAX_NAMESAKES = 20

Query = Mapping[str, str]
Part = Callable[[Json, str, Query], Awaitable[object]]


class Overviews:
    def __init__(self, context: Context, proxy: FrontProxy) -> None:
        self._context = context
        self._hub = context.cluster
        self._proxy = proxy
        self._requests = FairLimit(_MAX_AT_ONCE)
        # Each part, with what its caller must be allowed to list in the namespace.
        self._parts: dict[str, tuple[Resource | None, Part]] = {
            "jobs": (Workload.resource, self._jobs),
            "standing": (Workload.resource, self._standing),
            "queues": (LocalQueue.resource, self._queues),
            "namesakes": (None, self._namesakes),
        }

    async def serve(self, request: web.Request) -> web.Response:
        namespace, caller = request.match_info.get("namespace", ""), self._proxy.caller(request)
        if caller is None:
            return failure(401, "this is served only through the hub's API server")
        if request.match_info["part"] not in self._parts:
            return failure(404, f"there are only {', '.join(self._parts)}")
        if not all(each.synced.is_set() for each in self._hub.watchers.values()):
            return failure(502, "the manager is starting")
        needed, answer = self._parts[request.match_info["part"]]
        if not self._requests.try_acquire(caller["user"]):
            return failure(429, "too many ask at once")
        try:
            if needed and not await self._may(caller, "list", needed, Key(namespace, "")):
                return failure(403, f"{caller['user']} may not list {needed.plural} there")
            body = msgspec.json.encode(
                await answer(caller, namespace, request.query), enc_hook=encode_scalar
            )
            return web.Response(body=body, content_type="application/json")
        except ValueError as error:
            return failure(400, f"the query is malformed: {error}")
        except KubeError as error:
            return failure(502, f"the manager cannot ask the hub: {error}")
        finally:
            self._requests.release(caller["user"])

    async def _may(self, caller: Json, verb: str, resource: Resource, key: Key) -> bool:
        access = {"verb": verb, "group": resource.group, "resource": resource.plural}
        spec = caller | {"resourceAttributes": access | key._asdict()}
        return await manifests.is_allowed(self._hub.client, spec)

    async def _jobs(self, _: Json, namespace: str, query: Query) -> JobListing:
        context, selector = self._context, parse_selector(query.get("selector", ""))
        stores, now = context.caches.jobs, context.clock()
        workloads = [w for w in context.caches.workloads if namespace in ("", w.namespace)]
        own = [j for store in stores.values() for j in store if namespace in ("", j.namespace)]
        places = await overview.positions_in(self._hub, namespace, context.config)
        rows = [
            jobs.row_of(each, places, now)
            async for chunk in overview.in_chunks(jobs.paired(workloads, own))
            for each in chunk
            if selector.matches(each.subject.labels)
        ]
        return JobListing(rows, list(stores))

    async def _standing(self, _: Json, namespace: str, query: Query) -> Standing:
        workload = self._context.caches.workloads.get(Key(namespace, query.get("workload", "")))
        if workload is None:
            return Standing()
        return await overview.standing_of(self._hub, workload, self._context.config)

    async def _queues(self, _: Json, namespace: str, __: Query) -> object:
        return overview.queues_in(self._hub, namespace)

    async def _namesakes(self, caller: Json, _: str, query: Query) -> list[str]:
        """Return the namespaces that have a job of a name, if the caller may read it there."""
        store, name = self._context.caches.jobs.get(query.get("kind", "")), query.get("name")
        allowed: list[str] = []
        for key in sorted(each.key for each in store or () if each.name == name):
            if len(allowed) == _MAX_NAMESAKES:
                break
            if store and await self._may(caller, "get", store.kind.resource, key):
                allowed.append(key.namespace)
        return allowed
