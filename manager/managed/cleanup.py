"""Removes what a hub has made on a managed worker, but no namespace that holds anything else."""

from collections.abc import Iterator
from contextlib import suppress

import anyio

from dispatcher.api import names
from dispatcher.api.core import (
    ConfigMapName,
    LimitRange,
    Namespace,
    PriorityClass,
    ResourceQuota,
    ServiceAccountName,
)
from dispatcher.api.documents import dig
from dispatcher.api.meta import Key, Object
from dispatcher.api.quantity import Quantity
from dispatcher.api.queues import ClusterQueue, LocalQueue, ResourceFlavor
from dispatcher.api.topology import Topology
from dispatcher.jobs.prerequisites import DEFAULT_ACCOUNT
from dispatcher.kube.client import Client, Scope
from dispatcher.kube.errors import Conflict, Refused
from dispatcher.placement.managed.dependencies import CLUSTER_CA
from dispatcher.placement.managed.settings import is_made_by

# Dependencies are missing here, since they go with the copies that own them.
_MADE: tuple[type[Object], ...] = (
    *(LocalQueue, LimitRange),
    *(ClusterQueue, ResourceFlavor, PriorityClass),
)
# A cluster puts these into every namespace.
_BUILT_IN = (
    (ServiceAccountName, DEFAULT_ACCOUNT),
    *((ConfigMapName, name) for name in (CLUSTER_CA, "istio-ca-root-cert")),
)
_NEVER_COUNTED = ("events", "events.events.k8s.io")
_UNCOUNTED = "the worker did not count what it holds"
_CONCURRENCY = 16
# The garbage collector may still be removing the last job's pods and dependencies.
_SETTLING_SECONDS = 10
# A quota controller takes up to half a minute to learn of a new kind.
_COUNTING_SECONDS = 40


async def remove_all(worker: Client, pool: str) -> dict[str, str]:
    """Return the namespaces that stay, each with the reason."""

    async def made(kind: type[Object]) -> list[Object]:
        listed = await worker.list(kind, Scope(labels={names.POOL: pool}))
        return [each for each in listed.objects if is_made_by(each, pool) and not each.deleting]

    async def remove_if_empty(namespace: Object) -> None:
        async with room:
            if why := await why_kept(worker, namespace.name):
                kept[namespace.name] = why
            else:
                await worker.delete(namespace)

    for kind in _MADE:
        for found in await made(kind):
            await worker.delete(found)
    with suppress(Refused):  # An account that may not list them has made none.
        for found in await made(Topology):
            await worker.delete(found)
    kept: dict[str, str] = {}
    room = anyio.Semaphore(_CONCURRENCY)
    async with anyio.create_task_group() as tasks:
        for namespace in await made(Namespace):
            tasks.start_soon(remove_if_empty, namespace)
    return dict(sorted(kept.items()))


async def why_kept(worker: Client, namespace: str) -> str:
    """Say what a namespace holds. The hub may not list that, so a ResourceQuota counts it."""
    resources = [each for each in await worker.namespaced_resources() if each not in _NEVER_COUNTED]
    hard = {f"count/{each}": str(2**31) for each in resources}
    key = Key(namespace, names.COUNTING_QUOTA)
    with suppress(Conflict):  # An attempt that was cut short has left it.
        await worker.create(ResourceQuota.of({"metadata": key._asdict(), "spec": {"hard": hard}}))
    began = anyio.current_time()
    while quota := await worker.get(ResourceQuota, key):
        waited, stored = anyio.current_time() - began, quota.stored()
        used = dig(stored, "status.used", {})
        is_counted = used.keys() >= stored["spec"]["hard"].keys()
        held = ", ".join(_beyond(used, await _built_in(worker, namespace))) if is_counted else ""
        if (is_counted and (not held or waited > _SETTLING_SECONDS)) or waited > _COUNTING_SECONDS:
            await worker.delete(quota)
            return held and f"it holds {held}" if is_counted else _UNCOUNTED
        await anyio.sleep(0.5)
    return _UNCOUNTED


async def _built_in(worker: Client, namespace: str) -> list[str]:
    present = [kind for kind, name in _BUILT_IN if await worker.get(kind, Key(namespace, name))]
    return [kind.resource.plural for kind in (*present, ResourceQuota)]


def _beyond(used: dict[str, str], expected: list[str]) -> Iterator[str]:
    for counter, count in sorted(used.items()):
        resource = counter.removeprefix("count/")
        if Quantity(count).value > expected.count(resource):
            yield resource
