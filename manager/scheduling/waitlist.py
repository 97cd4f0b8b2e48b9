"""Sends Workloads that wait for room on a worker back to the scheduler when they may fit."""

from collections import defaultdict

from dispatcher.api.meta import Key
from dispatcher.api.workload import Workload
from dispatcher.control.admission import Admitter
from dispatcher.control.context import Context
from dispatcher.control.workload_queue import WorkloadQueue
from dispatcher.kube.controller import WorkQueue
from dispatcher.placement.capacity.estimate import FitKey
from dispatcher.placement.capacity.model import QuotaModel
from manager.clusters.connection import Connections

# The Workloads that the placer has found no room for. One stands for all with its key.
Waiting = dict[FitKey, Workload]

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
        # By worker: the LocalQueues that have gained room there.
        self._freed: defaultdict[str, set[Key]] = defaultdict(set)
        self._queue = context.controllers.add("room on worker", self._retry_waiting)
        self._requeue_queue = context.controllers.add("waitlist", self._requeue_all, 2)
        context.controllers.start(timers.run, self._on_timer)

    def on_room(self, cluster: str, model: QuotaModel) -> None:
        freed = model.take_freed(key.local_queue for key in self._waiting)
        if freed and self._waiting:
            self._freed[cluster].update(freed)
            self._queue.enqueue(cluster)

    def on_cluster_change(self, cluster: str | None) -> None:
        """Retry what may now fit on this worker. Refresh the others' messages when load drops."""
        self._requeue_queue.enqueue(_MAX_DEFER_SECONDS if cluster else 0)
        if cluster and self._waiting and self._connections.quota_model(cluster):
            self._freed[cluster].update(key.local_queue for key in self._waiting)
            self._queue.enqueue(cluster)

    async def _requeue_all(self, max_defer_seconds: int) -> None:
        await self._context.load.wait_while_overloaded(max_defer_seconds)
        for key in self._waiting:
            self._admitter.requeue_tree(key.local_queue)
        self._waiting.clear()

    async def _retry_waiting(self, cluster: str) -> None:
        """Retry the highest and oldest first. Each is judged by the room that is left by then."""
        freed, model = self._freed.pop(cluster, set()), self._connections.quota_model(cluster)
        if model is None:
            return
        preemptors = self._admitter.scheduler.queues_affected_by(model.usage.hub_workloads())
        keys = [key for key in self._waiting if key.local_queue in freed]
        keys.sort(key=lambda key: (-key.priority, self._waiting[key].metadata.creation_timestamp))
        for key in keys:
            if (sample := self._waiting.get(key)) and (
                key.local_queue in preemptors or model.estimator.estimate_alike(key, sample).admits
            ):
                del self._waiting[key]
                await self._admitter.schedule_tree(key.local_queue)

    async def _on_timer(self, key: Key) -> None:
        """Look at a Workload again when a worker's backoff ends, or its message is due."""
        if workload := self._context.caches.workloads.get(key):
            self._admitter.requeue_for_scheduling(workload)
            self._workload_queue.enqueue_low_priority(workload)
