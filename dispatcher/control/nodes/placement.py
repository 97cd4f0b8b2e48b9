"""Keeps each admitted Workload's nodes true, and sends its pods to them."""

from collections.abc import Sequence
from contextlib import suppress

import anyio

from dispatcher.api.actions import Write
from dispatcher.api.conditions import Why
from dispatcher.api.meta import Key
from dispatcher.api.workload import Workload
from dispatcher.control.admission import Admitter
from dispatcher.control.admission_writes import write_decision
from dispatcher.control.context import Context
from dispatcher.control.nodes.watcher import NodeWatcher
from dispatcher.kube.errors import Conflict
from dispatcher.kube.events import reference_to
from dispatcher.kube.tasks import first_of
from dispatcher.queueing import transitions
from dispatcher.queueing.nodes import reassignment, ungating
from dispatcher.queueing.nodes.reassignment import Revision
from dispatcher.queueing.queue import Holder

_CONCURRENCY = 4
_PODS_AT_ONCE = 8
# Room that a Workload frees makes no event here, so one that lacks nodes also looks this often.
_RECHECK_SECONDS = 5


class PlacementController:
    def __init__(self, context: Context, admitter: Admitter, watcher: NodeWatcher) -> None:
        self._context = context
        self._admitter = admitter
        self._cache = admitter.scheduler.cache
        self._pods = watcher.watches
        self._waiting: set[Key] = set()
        self._queue = context.controllers.add(
            "placement", self._reconcile, _CONCURRENCY, lambda key: key.namespace
        )
        watcher.tenant_listeners.append(self._queue.enqueue)
        watcher.listeners.append(self._retry_waiting)
        context.caches.workloads.listen(self._on_workload)

    def _on_workload(self, old: Workload | None, new: Workload | None) -> None:
        if new and new.holds_quota and self._cache.setup.nodes:
            self._queue.enqueue(new.key)

    def _retry_waiting(self) -> None:
        for key in sorted(self._waiting):
            self._queue.enqueue(key)

    async def _reconcile(self, key: Key) -> None:
        self._waiting.discard(key)
        cache, workload = self._cache, self._context.caches.workloads.get(key)
        holder, nodes = cache.states.get(workload.uid) if workload else None, cache.setup.nodes
        if not (workload and nodes and key in nodes.tenants and isinstance(holder, Holder)):
            return None
        if holder.leaving or workload.deleting:
            return await self._write_pods(list(ungating.orphans(workload, nodes)))
        # It cannot be read or written just now, or a write of the scheduler's is under way.
        if not holder.evictable or holder.workload is not workload:
            return self._queue.enqueue_after(key, _RECHECK_SECONDS)
        with nodes.without(cache.pending(uid).workload.key for uid in cache.claims):
            now = self._context.clock()
            revision = reassignment.revised(workload, holder.queue.object, cache.setup, now)
            if revision.workload == workload and (why := ungating.why_to_evict(workload, nodes)):
                revision = Revision(transitions.evict(workload, why, now))
            writes = list(ungating.writes(workload, nodes)) if workload.admitted else []
        if revision.waits:
            self._waiting.add(key)
            self._queue.enqueue_after(key, _RECHECK_SECONDS)
        if revision.workload != workload:
            return await self._revise(workload, revision)
        return await self._write_pods(writes)

    async def _write_pods(self, writes: Sequence[Write]) -> None:
        room = anyio.Semaphore(_PODS_AT_ONCE)
        try:
            async with anyio.create_task_group() as tasks:
                for write in writes:
                    tasks.start_soon(self._write_pod, write, room)
        except ExceptionGroup as failures:
            raise first_of(failures) from None

    async def _revise(self, stored: Workload, revision: Revision) -> None:
        """The new nodes are promised at once, and until the write can no longer land."""
        self._cache.put(stored.uid, revision.workload)
        self._admitter.wake()
        failure = await write_decision(self._context, revision.workload)
        if self._context.caches.workloads.get(stored.key) is stored:
            self._admitter.scheduler.forget(stored)
            self._admitter.wake()
        if failure:
            raise failure
        if revision.news:
            self._context.events.post(reference_to(stored), Why("NodeReplaced", revision.news))

    async def _write_pod(self, write: Write, room: anyio.Semaphore) -> None:
        async with room:
            with suppress(Conflict):  # The change that it has met brings its Workload here again.
                await self._pods.perform(write)
