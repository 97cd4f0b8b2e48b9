"""Asks the hub's API server what a caller may see."""

import anyio

from dispatcher.api.core import Namespace
from dispatcher.api.documents import Json
from dispatcher.api.meta import Key, Resource, encode
from dispatcher.api.pods import Pod
from dispatcher.api.queues import LocalQueue
from dispatcher.api.workload import Workload
from dispatcher.kube import manifests
from dispatcher.kube.cluster import Cluster
from dispatcher.kube.tasks import first_of
from manager.api.failures import Failure

_CONCURRENCY = 8
# A page asks every second, and one answer can take a review for each team's namespace.
_REMEMBER_SECONDS = 10


class Access:
    def __init__(self, hub: Cluster) -> None:
        self._hub = hub
        self._allowed: dict[bytes, tuple[float, list[Namespace]]] = {}

    async def may(
        self, caller: Json, verb: str, resource: Resource, key: Key, subresource: str = ""
    ) -> bool:
        access = {"verb": verb, "group": resource.group, "resource": resource.plural}
        access |= {"subresource": subresource} | key._asdict()
        return await manifests.is_allowed(self._hub.client, caller | {"resourceAttributes": access})

    async def require_list(self, caller: Json, resource: Resource, namespace: str) -> None:
        if not await self.may(caller, "list", resource, Key(namespace, "")):
            where = f"namespace {namespace}" if namespace else "all namespaces"
            raise Failure(403, f"{caller['user']} may not list {resource.plural} in {where}")

    async def require_logs(self, caller: Json, namespace: str) -> None:
        if not await self.may(caller, "get", Pod.resource, Key(namespace, ""), "log"):
            raise Failure(403, f"{caller['user']} may not get pods/log in namespace {namespace}")

    async def sees_all(self, caller: Json, *, with_logs: bool = False) -> bool:
        everywhere = Key("", "")
        return await self.may(caller, "list", Workload.resource, everywhere) and (
            not with_logs or await self.may(caller, "get", Pod.resource, everywhere, "log")
        )

    async def namespaces(self, caller: Json, asked: str) -> list[Namespace] | None:
        """Return where a caller sees jobs: the namespace asked for, or else all that are allowed.

        None stands for every namespace, past ones too.
        """
        if asked:
            # It is read first, or the rights in one might open the next of that name.
            found = await self._hub.client.get(Namespace, Key("", asked))
            await self.require_list(caller, Workload.resource, asked)
            return [found] if found else []
        if await self.sees_all(caller):
            return None
        now, key = anyio.current_time(), encode(caller)
        self._allowed = {k: known for k, known in self._allowed.items() if known[0] > now}
        if key not in self._allowed:
            allowed = await self._allowed_with_queues(caller)
            self._allowed[key] = anyio.current_time() + _REMEMBER_SECONDS, allowed
        present = {each.uid for each in self._hub.cache(Namespace)}
        if not (allowed := [each for each in self._allowed[key][1] if each.uid in present]):
            raise Failure(403, f"{caller['user']} may not list workloads in any team's namespace")
        return allowed

    async def _allowed_with_queues(self, caller: Json) -> list[Namespace]:
        with_queues = {each.namespace for each in self._hub.cache(LocalQueue)}
        left = [each for each in self._hub.cache(Namespace) if each.name in with_queues]
        allowed = []

        async def review() -> None:
            while left:
                namespace = left.pop()
                if await self.may(caller, "list", Workload.resource, Key(namespace.name, "")):
                    allowed.append(namespace)

        try:
            async with anyio.create_task_group() as tasks:
                for _ in range(_CONCURRENCY):
                    tasks.start_soon(review)
        except ExceptionGroup as errors:
            raise first_of(errors) from None
        return sorted(allowed, key=lambda each: each.name)
