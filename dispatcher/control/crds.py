"""Looks whether the CRD of a kind of job exists, and whether it has what is needed."""

from collections.abc import AsyncIterator, Iterable
from contextlib import suppress
from functools import partial

from dispatcher.api.config import ConfigError, Configuration
from dispatcher.api.core import CrdName
from dispatcher.api.documents import Json
from dispatcher.api.meta import Object, Resource
from dispatcher.jobs import schemas
from dispatcher.jobs.base import Job
from dispatcher.kube.client import Client
from dispatcher.kube.cluster import Cluster
from dispatcher.kube.errors import Refused


def look_only_for_installed_kinds(cluster: Cluster, kinds: Iterable[type[Object]]) -> None:
    """Watch the names of CRDs, so that a kind without one is not asked for again and again."""
    custom = [cluster.watchers[kind] for kind in kinds if "." in kind.resource.group]
    if not custom:
        return
    installed, crds = cluster.watch(CrdName, tolerating=Refused), cluster.watchers[CrdName]

    def may_appear(resource: Resource) -> bool:
        return not crds.is_known or bool(installed.named(f"{resource.plural}.{resource.group}"))

    for watcher in custom:
        watcher.may_appear = partial(may_appear, watcher.store.kind.resource)
        crds.listeners.append(watcher.wake)
        installed.on_change(partial(lambda waiting, _: waiting.wake(), watcher))


async def outdated(client: Client, kinds: Iterable[type[Job]]) -> AsyncIterator[tuple[str, str]]:
    """Yield a problem and its fix for each kind whose CRD would drop a field that hubq sets."""
    for kind in (each for each in kinds if each.oldest_operator):
        schema = await _schema_of(client, kind.resource)
        for path in filter(None, (kind.newest_field, kind.managed_by_path)):
            if schemas.mistake_in(schema, path):
                yield (
                    f"its operator for {kind.resource.kind} is too old: the CRD has no {path}",
                    f"upgrade it and its CRDs to {kind.oldest_operator} or later",
                )
                break


async def check_declared_kinds(client: Client, config: Configuration) -> None:
    """Raise ConfigError if a declared kind has a path that its CRD in this cluster lacks."""
    for at, declared in enumerate(config.hubq.kinds):
        schema = await _schema_of(client, declared.resource)
        for key, path, wanted in declared.paths():
            if mistake := schemas.mistake_in(schema, path, wanted):
                raise ConfigError(f"hubq.kinds[{at}].{key}: in {declared.kind}'s CRD, {mistake}")


async def _schema_of(client: Client, resource: Resource) -> Json:
    with suppress(Refused):  # A missing CRD is reported elsewhere.
        return await client.schema_of(resource)
    return {}
