"""Gathers from a cluster's caches what `dispatcher.overview` needs."""

from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from typing import TypeVar

import anyio.lowlevel
import msgspec

from dispatcher.api import names
from dispatcher.api.config import Configuration
from dispatcher.api.meta import Object, Resource
from dispatcher.api.multikueue import MultiKueueCluster, MultiKueueConfig
from dispatcher.api.own_settings import Links
from dispatcher.api.queues import AdmissionCheck, ClusterQueue, Cohort, LocalQueue, ResourceFlavor
from dispatcher.api.workload import Workload
from dispatcher.kube.cluster import Cluster
from dispatcher.overview import jobs, preemption, queues
from dispatcher.overview.jobs import JobRow, QueuePosition
from dispatcher.overview.queues import QueueOverview
from dispatcher.queueing.quota_trees import QuotaTrees

T = TypeVar("T")

# The manager serves this beside the logs. The name of one says which part is wanted.
OVERVIEW = Resource(names.LOGS_API, "Overview", "overviews")
# The caches that `queues_in` reads.
QUEUE_KINDS: tuple[type[Object], ...] = (
    *(LocalQueue, ClusterQueue, Cohort, ResourceFlavor),
    *(AdmissionCheck, MultiKueueConfig, MultiKueueCluster),
)

_CHUNK = 100


class JobListing(msgspec.Struct):
    rows: list[JobRow]
    # The kinds that the manager follows. It knows nothing of others' jobs.
    kinds: list[str]


class Standing(msgspec.Struct, rename="camel"):
    """How a Workload that waits stands towards the others."""

    position: QueuePosition | None = None
    why_no_preemption: str = ""


class Choices(msgspec.Struct, rename="camel"):
    """What `hubq ui` offers to someone who may read none of this for themselves."""

    namespaces: list[str]
    priority_classes: list[str]
    links: Links


async def in_chunks(items: Iterable[T], size: int = _CHUNK) -> AsyncIterator[list[T]]:
    """Let other tasks run between the chunks, so that a long listing holds up no dispatch."""
    listed = list(items)
    for start in range(0, len(listed), size):
        yield listed[start : start + size]
        await anyio.lowlevel.checkpoint()


def trees_in(hub: Cluster) -> QuotaTrees:
    return queues.trees_of(hub.cache(ClusterQueue), hub.cache(Cohort))


def flavors_in(hub: Cluster) -> dict[str, ResourceFlavor]:
    return {each.name: each for each in hub.cache(ResourceFlavor)}


def workers_behind(hub: Cluster, queue: ClusterQueue | None) -> Iterator[MultiKueueCluster]:
    for rule in queue.check_rules if queue else ():
        check = hub.cache(AdmissionCheck).named(rule.name)
        if check and check.dispatches and check.spec.parameters:
            config = hub.cache(MultiKueueConfig).named(check.spec.parameters.name)
            listed = config.spec.clusters if config else ()
            return filter(None, map(hub.cache(MultiKueueCluster).named, listed))
    return iter(())


def queues_in(hub: Cluster, namespace: str) -> list[QueueOverview]:
    trees, flavors = trees_in(hub), flavors_in(hub)
    own = sorted(
        (q for q in hub.cache(LocalQueue) if q.namespace == namespace), key=lambda q: q.name
    )
    behind = (trees.queue(each.spec.cluster_queue) for each in own)
    return [
        queues.overview_of(local, queue, flavors, list(workers_behind(hub, queue.object)))
        for local, queue in zip(own, behind, strict=True)
    ]


async def positions_in(
    hub: Cluster, namespace: str, config: Configuration
) -> dict[str, QueuePosition]:
    """Return the places of all that wait in the ClusterQueues which a namespace uses."""
    local_queues = list(hub.cache(LocalQueue))
    used = {q.spec.cluster_queue for q in local_queues if namespace in ("", q.namespace)}
    behind = {q.key: q.spec.cluster_queue for q in local_queues if q.spec.cluster_queue in used}
    chunks = in_chunks(hub.cache(Workload))
    return jobs.positions([jobs.in_line(w, behind, config) async for each in chunks for w in each])


def standing_of(hub: Cluster, workload: Workload, places: Mapping[str, QueuePosition]) -> Standing:
    local = hub.cache(LocalQueue).get(workload.local_queue)
    queue = trees_in(hub).queue(local.spec.cluster_queue if local else "")
    why = preemption.why_nobody(workload, queue, hub.cache(Workload)) if queue.object else ""
    return Standing(places.get(workload.uid), why)
