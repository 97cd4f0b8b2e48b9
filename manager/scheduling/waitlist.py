"""Sends Workloads that wait for room on a worker back to the scheduler when they may fit."""

from collections import defaultdict
from collections.abc import Hashable

from dispatcher.api.meta import Key
from dispatcher.api.workload import Workload
from dispatcher.control.admission import Admitter
from dispatcher.control.context import Context
from dispatcher.control.workload_queue import WorkloadQueue
from dispatcher.kube.controller import WorkQueue
from dispatcher.placement.capacity.estimate import fit_key_of
from dispatcher.placement.capacity.model import QuotaModel
from manager.clusters.connection import Connections
from manager.scheduling.waiting import Waiting

_MAX_DEFER_SECONDS = 60


class CapacityWaitlist:
    """Room for one job costs the scheduler one attempt, however many queues wait for it."""

    def __init__(
        self,
        context: Context,
        waiting: Waiting,
        connections: Connections,
        admitter: Admitter,
        workload_queue: WorkloadQueue,
        timers: WorkQueue[Key],
    ) -> None:
        self._context = context
        self._waiting = waiting
        self._connections = connections
        self._admitter = admitter
        self._workload_queue = workload_queue
        # By worker: the ClusterQueues that have gained room there.
        self._freed: defaultdict[str, set[str]] = defaultdict(set)
        self._queue = context.controllers.add("room on worker", self._retry_waiting)
        self._requeue_queue = context.controllers.add("waitlist", self._requeue_all, 2)
        context.controllers.start(timers.run, self._on_timer)
        context.caches.workloads.on_update(self._on_workload)

    def _on_workload(self, old: Workload | None, new: Workload | None) -> None:
        """Drop a place whose sample is gone. If others wait alike, their round makes it anew."""
        if old and not new and self._waiting.places:
            place = self._waiting.places.get(fit_key_of(old))
            if place and place.sample.uid == old.uid:
                self._waiting.remove(place.key)
                self._admitter.requeue_tree(old.local_queue)

    def on_room(self, cluster: str, model: QuotaModel) -> None:
        if (freed := model.take_freed()) and self._waiting.places:
            self._freed[cluster].update(freed)
            self._queue.enqueue(cluster)

    def on_cluster_change(self, cluster: str | None) -> None:
        """Retry what may now fit on this worker. Refresh the others' messages when load drops."""
        self._requeue_queue.enqueue(_MAX_DEFER_SECONDS if cluster else 0)
        if cluster and self._waiting.places and (model := self._connections.quota_model(cluster)):
            self._freed[cluster].update(model.usage.trees.queues)
            self._queue.enqueue(cluster)

    async def _requeue_all(self, max_defer_seconds: int) -> None:
        await self._context.load.wait_while_overloaded(max_defer_seconds)
        for key in self._waiting.take_all():
            self._admitter.requeue_tree(key.local_queue)

    async def _retry_waiting(self, cluster: str) -> None:
        """Retry the highest and oldest first. Each is judged by the room that is left by then."""
        freed, model = self._freed.pop(cluster, set()), self._connections.quota_model(cluster)
        if model is None:
            return
        preemptors = self._admitter.scheduler.queues_affected_by(model.usage.hub_workloads())
        waiting, estimator = self._waiting, model.estimator
        # The requests that a ClusterQueue has no room for, from whichever LocalQueue they come.
        refused: set[tuple[Hashable, str]] = set()
        possible = len(waiting.requests) * len(freed)
        for key in (each.key for each in list(waiting.in_order)):
            queue, place = estimator.queue_behind(key.local_queue), waiting.places.get(key)
            if not (place and queue and queue.name in freed):
                continue
            if key.local_queue in preemptors or (
                (key.request, queue.name) not in refused
                and estimator.estimate_alike(key, place.sample).admits
            ):
                waiting.remove(key)
                await self._admitter.schedule_tree(key.local_queue)
            elif estimator.route(key.local_queue) == queue.name and not queue.is_strict:
                refused.add((key.request, queue.name))
                if len(refused) == possible and not preemptors:
                    return

    async def _on_timer(self, key: Key) -> None:
        """Look at a Workload again when a worker's backoff ends, or its message is due."""
        if workload := self._context.caches.workloads.get(key):
            self._admitter.requeue_for_scheduling(workload)
            self._workload_queue.enqueue_low_priority(workload)
