"""Finds out whether a LocalQueue leads to workers, before a job in it exists."""

from typing import NamedTuple, TypeVar

from dispatcher.api.meta import Key, Object
from dispatcher.api.queues import AdmissionCheck, ClusterQueue, LocalQueue
from dispatcher.kube.cluster import Cluster

T = TypeVar("T", bound=Object)


class Route(NamedTuple):
    dispatches: bool
    # The object that would tell, if it does not exist.
    unknown: str = ""


async def route_of(cluster: Cluster, key: Key, *, live: bool) -> Route:
    local = await find(cluster, LocalQueue, key, live=live)
    if local is None or not local.spec.cluster_queue:
        return Route(True, f"LocalQueue {key}")
    queue = await find(cluster, ClusterQueue, Key("", local.spec.cluster_queue), live=live)
    if queue is None:
        return Route(True, f"ClusterQueue {local.spec.cluster_queue}")
    route = Route(False)
    for rule in queue.check_rules:
        check = await find(cluster, AdmissionCheck, Key("", rule.name), live=live)
        if check is None:
            route = Route(True, f"AdmissionCheck {rule.name}")
        elif check.dispatches:
            return Route(True)
    return route


async def find(cluster: Cluster, kind: type[T], key: Key, *, live: bool = False) -> T | None:
    """Return a cached object, or read it live: it may have come in the job's own file."""
    cached = None if live else cluster.cache(kind).get(key)
    return cached or await cluster.read(kind, key)
