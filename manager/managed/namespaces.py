"""Makes a team's namespace on a managed worker when a job first needs it, and keeps it in step."""

import logging
from collections.abc import Iterable
from contextlib import nullcontext, suppress

from dispatcher.api import names
from dispatcher.api.actions import Create, Write
from dispatcher.api.core import LimitRange, Namespace, PriorityClass
from dispatcher.api.meta import Object
from dispatcher.api.outline import LocalQueueOutline
from dispatcher.api.workload import Workload
from dispatcher.control.context import Context
from dispatcher.kube.cluster import Cluster
from dispatcher.kube.errors import Conflict, Refused
from dispatcher.placement.managed import namespaces
from dispatcher.placement.managed.namespaces import Contents
from dispatcher.placement.managed.settings import is_made_by
from manager.managed import cleanup
from manager.managed.sources import HubSources

log = logging.getLogger(__name__)

KINDS: tuple[type[Object], ...] = (Namespace, LimitRange, LocalQueueOutline, PriorityClass)

_RECHECK_SECONDS = 2


class NamespaceController:
    def __init__(
        self, cluster: str, pool: str, worker: Cluster, sources: HubSources, context: Context
    ) -> None:
        self._cluster = cluster
        self._pool = pool
        self._worker = worker
        self._sources = sources
        self._hub = context.cluster
        add = worker.controllers.add
        self._queue = add(f"worker {cluster}: namespace", self._reconcile, 2, namespace_of=str)
        self._classes = add(f"worker {cluster}: PriorityClass", self._reconcile_class)
        self._limit_ranges = worker.cache(LimitRange).index(lambda each: [each.namespace])
        self._local_queues = worker.cache(LocalQueueOutline).index(lambda each: [each.namespace])
        self._workloads = worker.cache(Workload).index(
            lambda each: [each.namespace] if names.HUB in each.labels else []
        )
        worker.watch(PriorityClass, tolerating=Refused)
        for kind in KINDS:
            worker.cache(kind).listen(self._on_object)

    async def prepare(self, workload: Workload) -> None:
        """Make all that must be there before an offer. Once it is, this makes no call."""
        name = workload.namespace
        hub, worker = self._sources.contents_of(name), self._contents_of(name)
        await self._perform(namespaces.writes(self._pool, hub, worker, workload.local_queue))
        for named in {each.pod.spec.priority_class_name for each in workload.spec.pod_sets} - {""}:
            await self._perform(self._class_writes(named, wanted=True))

    def enqueue_for(self, changed: Object) -> None:
        """Look at the worker's counterpart of an object, if it can have one."""
        if isinstance(changed, PriorityClass):
            self._classes.enqueue(changed.name)
        elif self._worker.cache(Namespace).named(name := changed.namespace or changed.name):
            self._queue.enqueue(name)

    def _on_object(self, old: Object | None, new: Object | None) -> None:
        changed = new or old
        is_status = isinstance(old, LocalQueueOutline) and new is not None
        if changed and names.POOL in changed.labels and not is_status:
            queue = self._classes if isinstance(changed, PriorityClass) else self._queue
            queue.enqueue(changed.namespace or changed.name)

    @property
    def _is_known(self) -> bool:
        return all(self._worker.watchers[kind].is_known for kind in KINDS)

    def _contents_of(self, name: str) -> Contents:
        found = self._worker.cache(Namespace).named(name)
        return Contents(found, self._limit_ranges[name], self._local_queues[name])

    async def _reconcile(self, name: str) -> None:
        if not self._is_known:
            return self._queue.enqueue_after(name, _RECHECK_SECONDS)
        hub, worker = self._sources.contents_of(name), self._contents_of(name)
        await self._perform(namespaces.writes(self._pool, hub, worker))
        found = worker.namespace
        if hub.namespace or not found or found.deleting or not is_made_by(found, self._pool):
            return None
        if name in self._workloads:
            return self._queue.enqueue_after(name, _RECHECK_SECONDS)
        if why := await cleanup.why_kept(self._worker.client, name):
            log.info(
                "namespace %s stays: %s", name, why, extra={"fields": {"cluster": self._cluster}}
            )
        elif self._sources.contents_of(name).namespace is None:
            await self._worker.client.delete(found)

    async def _reconcile_class(self, name: str) -> None:
        if not self._is_known:
            return self._classes.enqueue_after(name, _RECHECK_SECONDS)
        await self._perform(self._class_writes(name, wanted=False))

    def _class_writes(self, name: str, *, wanted: bool) -> Iterable[Write]:
        original, found = (
            each.cache(PriorityClass).named(name) for each in (self._hub, self._worker)
        )
        return namespaces.class_writes(self._pool, original, found, wanted)

    async def _perform(self, writes: Iterable[Write]) -> None:
        for write in writes:
            # Several offers may make the same object at once.
            with suppress(Conflict) if isinstance(write, Create) else nullcontext():
                await self._worker.perform(write)
