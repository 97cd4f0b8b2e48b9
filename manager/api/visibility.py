"""Serves Kueue's visibility API: the Workloads that wait for quota, in their queue's order."""

from collections import Counter
from typing import Annotated

import msgspec
from msgspec import Meta

from dispatcher.api import names
from dispatcher.api.documents import Json
from dispatcher.api.meta import Key, Metadata, Resource
from dispatcher.api.queues import ClusterQueue, LocalQueue
from dispatcher.api.workload import Workload
from dispatcher.control import overview
from dispatcher.control.context import Context
from dispatcher.overview import jobs
from manager.api.access import Access
from manager.api.failures import Failure
from manager.api.parts import Part, Question

SUBRESOURCE, SUMMARY = "pendingworkloads", "PendingWorkloadsSummary"

_MAX_LIMIT = 100_000


class _Page(msgspec.Struct):
    offset: Annotated[int, Meta(ge=0)] = 0
    limit: Annotated[int, Meta(ge=0)] = 1000


class Visibility:
    def __init__(self, context: Context, access: Access) -> None:
        self._context = context
        self._access = access
        self.parts: dict[str, Part] = dict.fromkeys(("clusterqueues", "localqueues"), self._pending)

    async def _pending(self, question: Question) -> Json:
        caller, namespace, query = question
        page = msgspec.convert(dict(query), _Page, strict=False)
        kind = LocalQueue if namespace else ClusterQueue
        key, plural = Key(namespace, query["name"]), kind.resource.plural
        asked = Resource(names.VISIBILITY_API, kind.resource.kind, plural)
        if not await self._access.may(caller, "get", asked, key, SUBRESOURCE):
            raise Failure(403, f"{caller['user']} may not get {plural}/{SUBRESOURCE} of {key}")
        if (queue := self._context.cluster.cache(kind).get(key)) is None:
            raise Failure(404, f"{kind.resource.kind} {key} does not exist")
        name = queue.spec.cluster_queue if isinstance(queue, LocalQueue) else queue.name
        places, counts = [], Counter[Key]()
        for position, workload in enumerate(await self._in_order(name)):
            local = workload.local_queue
            if local == key or not namespace:
                places.append((workload, position, counts[local]))
                counts[local] += 1
        shown = places[page.offset :][: min(page.limit or _Page().limit, _MAX_LIMIT)]
        items = [_item(*each) async for chunk in overview.in_chunks(shown) for each in chunk]
        return {"apiVersion": names.VISIBILITY_API, "kind": SUMMARY, "metadata": {}, "items": items}

    async def _in_order(self, queue: str) -> list[Workload]:
        hub, config = self._context.cluster, self._context.config
        behind = {q.key: queue for q in hub.cache(LocalQueue) if q.spec.cluster_queue == queue}
        waiting = {
            place: workload
            async for chunk in overview.in_chunks(hub.cache(Workload))
            for workload in chunk
            if (place := jobs.in_line(workload, behind, config))
        }
        return [waiting[place] for place in sorted(waiting)]


def _item(workload: Workload, in_cluster_queue: int, in_local_queue: int) -> Json:
    return {
        "metadata": Metadata(
            workload.name,
            workload.namespace,
            creation_timestamp=workload.metadata.creation_timestamp,
            owner_references=workload.metadata.owner_references,
        ),
        "priority": workload.priority,
        "localQueueName": workload.local_queue.name,
        "positionInClusterQueue": in_cluster_queue,
        "positionInLocalQueue": in_local_queue,
    }
