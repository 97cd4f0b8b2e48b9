"""The hub's objects that managed workers get copies of.

ConfigMaps and Secrets are watched by name and version alone, and only while a worker is managed.
"""

from collections.abc import Callable
from functools import partial

import anyio

from dispatcher.api.core import (
    ConfigMapName,
    LimitRange,
    Namespace,
    PersistentVolumeClaimName,
    SecretName,
    ServiceAccount,
    ServiceAccountName,
)
from dispatcher.api.devices import ResourceClaimTemplateName
from dispatcher.api.meta import Key, Object
from dispatcher.api.multikueue import MultiKueueCluster
from dispatcher.api.queues import ClusterQueue, LocalQueue
from dispatcher.api.workload import Workload
from dispatcher.control.context import Context
from dispatcher.jobs.prerequisites import Need, needs_of
from dispatcher.kube.cluster import Cluster
from dispatcher.kube.errors import Refused
from dispatcher.kube.store import Index
from dispatcher.placement.managed import dependencies, pool
from dispatcher.placement.managed.namespaces import Contents
from dispatcher.placement.managed.settings import is_managed
from manager.configs import config_for

# By the kind of a need: the kind that is watched for it.
_WATCHED: dict[type[Object], type[Object]] = {
    ConfigMapName: ConfigMapName,
    SecretName: SecretName,
    ServiceAccountName: ServiceAccount,
    ResourceClaimTemplateName: ResourceClaimTemplateName,
}


class HubSources:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._hub = hub = context.cluster
        # These are told of a need whose object has changed, on the hub or on a worker.
        self.need_listeners: list[Callable[[Need], None]] = []
        # These are told when the watches have started, stopped, or met a problem.
        self.state_listeners: list[Callable[[], None]] = []
        self._watches: Cluster | None = None
        self._running = anyio.CancelScope()
        self._waiting: Index[Need, Workload] | None = None
        self._last_asked: tuple[Workload, dict[Need, str]] | None = None
        self._limit_ranges = hub.cache(LimitRange).index(lambda each: [each.namespace])
        self._local_queues = hub.cache(LocalQueue).index(lambda each: [each.namespace])
        self._layouts = hub.cache(ClusterQueue).index(lambda each: [layout_of(each)])
        clusters = hub.cache(MultiKueueCluster)
        self._managed = clusters.index(lambda each: [each.name] if is_managed(each) else [])
        self._queue = context.controllers.add("sources", self._start_or_stop)
        clusters.on_change(lambda _: self._queue.enqueue(None))

    def is_managed(self, cluster: str) -> bool:
        return cluster in self._managed

    def groups_for(self, cluster: str) -> list[pool.Group]:
        """Return the flavors and resources of the ClusterQueues that dispatch to a worker."""
        found: set[pool.Group] = set()
        for checks, groups in self._layouts:
            if (config := config_for(self._hub, checks)) and cluster in config.spec.clusters:
                found.update(groups)
        return pool.merged(found)

    def contents_of(self, namespace: str) -> Contents:
        found = self._hub.cache(Namespace).named(namespace)
        return Contents(found, self._limit_ranges[namespace], self._local_queues[namespace])

    @property
    def has_outcome(self) -> bool:
        watches = self._watches
        return watches is not None and all(each.has_outcome for each in watches.watchers.values())

    @property
    def problem(self) -> str:
        for watcher in self._watches.watchers.values() if self._watches else ():
            if not (watcher.is_known or watcher.tolerating):
                plural = watcher.store.kind.resource.plural
                return f"the manager cannot list the hub's {plural} ({watcher.problem or 'yet'})"
        return ""

    def not_copied(self, workload: Workload) -> dict[Need, str]:
        """Return what a Workload needs and the hub cannot send, each with the reason."""
        if self._watches is None:
            return {}
        if self._last_asked is None or self._last_asked[0] is not workload:
            reasons = {need: self.why_not_copied(need) for need in _needs_of(workload)}
            self._last_asked = workload, {need: why for need, why in reasons.items() if why}
        return self._last_asked[1]

    def why_not_copied(self, need: Need) -> str:
        is_claim = need.kind is PersistentVolumeClaimName
        unknown = "" if is_claim else self.problem
        return unknown or dependencies.why_not_copied(
            need, None if is_claim else self._cached(need)
        )

    async def original_of(self, need: Need) -> Object | None:
        """Return the hub's object if it may be copied. Its absence is read live."""
        found = self._cached(need) or await self._hub.client.get(_WATCHED[need.kind], need.key)
        return None if dependencies.why_not_copied(need, found) else found

    def pull_secrets_of(self, account: Key) -> list[str]:
        found = self._watches.cache(ServiceAccount).get(account) if self._watches else None
        if found is None or dependencies.why_not_copied(Need(ServiceAccountName, account), found):
            return []
        return [each.name for each in found.image_pull_secrets if each.name]

    def waiting_for(self, need: Need) -> list[Workload]:
        """Return the Workloads that need an object and have no worker yet."""
        return [] if self._waiting is None else self._waiting[need]

    def notify(self, need: Need) -> None:
        self._last_asked = None
        for listener in self.need_listeners:
            listener(need)

    def _cached(self, need: Need) -> Object | None:
        return self._watches.cache(_WATCHED[need.kind]).get(need.key) if self._watches else None

    async def _start_or_stop(self, _: None) -> None:
        if bool(self._managed) == (self._watches is not None):
            return
        self._running.cancel()
        self._watches = self._start() if self._managed else None
        self._on_state_change()

    def _start(self) -> Cluster:
        if self._waiting is None:
            self._waiting = self._context.caches.workloads.index(
                lambda each: () if each.status.cluster_name or each.finished else _needs_of(each)
            )
        watches = Cluster(self._hub.client)
        for kind, watched in _WATCHED.items():
            # Kubernetes has served claim templates in this version only since 1.34.
            tolerating = Refused if kind is ResourceClaimTemplateName else None
            watches.watch(watched, tolerating=tolerating).listen(partial(self._on_object, kind))
            watches.watchers[watched].listeners.append(self._on_state_change)
        self._running = self._context.controllers.start_until_cancelled(watches.run)
        return watches

    def _on_object(self, kind: type[Object], old: Object | None, new: Object | None) -> None:
        if changed := new or old:
            self.notify(Need(kind, changed.key))

    def _on_state_change(self) -> None:
        self._last_asked = None
        for need in self._waiting or ():
            self.notify(need)
        for listener in self.state_listeners:
            listener()


def layout_of(queue: ClusterQueue) -> tuple[tuple[str, ...], tuple[pool.Group, ...]]:
    """Return all of a ClusterQueue that a pool depends on. Most teams' queues are alike in it."""
    return tuple(rule.name for rule in queue.check_rules), pool.groups_of(queue)


def _needs_of(workload: Workload) -> list[Need]:
    return list(filter(dependencies.is_the_jobs, needs_of(workload)))
