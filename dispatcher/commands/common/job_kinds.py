"""Finds out which kinds of job a hub has, and reads a job of any of them."""

from contextlib import suppress

import msgspec

from dispatcher.api import names
from dispatcher.api.declarations import OwnKinds
from dispatcher.api.meta import Key, decode
from dispatcher.commands.common.session import Session
from dispatcher.control.job_stores import JobStores
from dispatcher.jobs import kinds
from dispatcher.jobs.base import Job
from dispatcher.jobs.composite import Composite
from dispatcher.jobs.pod import PodJob
from dispatcher.kube.client import Scope
from dispatcher.kube.cluster import Cluster
from dispatcher.kube.errors import Forbidden
from dispatcher.kube.manifests import untyped

_ClusterRole = untyped("rbac.authorization.k8s.io/v1", "ClusterRole", namespaced=False)


async def configured(hub: Session) -> OwnKinds:
    with suppress(Forbidden, msgspec.DecodeError):  # Without any, nobody is given the right.
        if role := await hub.client.get(_ClusterRole, Key("", names.KINDS_ROLE)):
            return decode(role.annotations.get(names.KINDS, "{}"), OwnKinds)
    return OwnKinds()


async def known(hub: Session) -> tuple[type[Job], ...]:
    return kinds.with_own(kinds.BUILT_IN, await configured(hub))


async def read(hub: Session, kind: type[Job], key: Key) -> Job | None:
    """Read a job. A Pod that is a member of one stands for it."""
    if issubclass(kind, Composite):
        stores = JobStores(Cluster(hub.client), [kind], Scope(key.namespace))
        return await stores.read(kind.resource.qualified_kind, key)
    found = await hub.client.get(kind, key)
    is_queued = isinstance(found, PodJob) and found.watched.items() <= found.labels.items()
    place = kinds.place_of(found) if is_queued and isinstance(found, PodJob) else None
    return (place and await read(hub, *place)) or found


async def read_all(hub: Session, kind: type[Job], key: Key) -> list[Job]:
    """Read the jobs that a name stands for. That of a set stands for all its replicas."""
    if issubclass(kind, Composite) and kind.parent_kind:
        parent = await hub.client.get(kind.parent_kind, key)
        if parent and (keys := kind.keys_in(parent)) != [key]:
            return list(filter(None, (kind.of_parts(each, parent, ()) for each in keys)))
    return [found] if (found := await read(hub, kind, key)) else []
