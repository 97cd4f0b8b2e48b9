"""Keeps the quota of each automated ClusterQueue equal to that of its workers."""

from dispatcher.api.actions import Update, UpdateStatus
from dispatcher.api.multikueue import MultiKueueConfig
from dispatcher.api.queues import AdmissionCheck, ClusterQueue, LocalQueue
from dispatcher.control.context import Context
from dispatcher.placement.capacity import auto_quota
from manager.configs import config_behind, config_of
from manager.dispatch.views import Views


class AutoQuotaController:
    def __init__(self, context: Context, views: Views) -> None:
        self._context = context
        self._views = views
        self._queue = context.controllers.add("quota", self._reconcile)
        self._queues = context.cluster.cache(ClusterQueue)
        local_queues = context.cluster.cache(LocalQueue)
        self._by_check = self._queues.index(lambda each: [rule.name for rule in each.check_rules])
        self._asking = self._queues.index(lambda each: [auto_quota.asked_by(each)])
        self._local_queues = local_queues.index(lambda each: [each.spec.cluster_queue])
        self._automated_checks: set[str] = set()
        self._queues.on_change(lambda queue: self._queue.enqueue(queue.name))
        local_queues.on_change(lambda each: self._queue.enqueue(each.spec.cluster_queue))

    def enqueue_all(self) -> None:
        """Enqueue the ClusterQueues that are automated, or have just ceased to be."""
        hub, earlier = self._context.cluster, self._automated_checks
        self._automated_checks = {
            check.name
            for check in hub.cache(AdmissionCheck)
            if check.dispatches and isinstance(config := config_of(hub, check), MultiKueueConfig)
            if config.spec.quota_management == "Automated"
        }
        by_check = (self._by_check[name] for name in sorted(earlier | self._automated_checks))
        for queues in (*by_check, self._asking["Automated"]):
            for queue in queues:
                self._queue.enqueue(queue.name)

    async def _reconcile(self, name: str) -> None:
        hub, queue = self._context.cluster, self._queues.named(name)
        if queue is None or queue.unreadable:
            return
        config, found = config_behind(hub, queue), None
        # The queue's own annotation comes before the setting of its MultiKueueConfig.
        if config and (auto_quota.asked_by(queue) or config.spec.quota_management) == "Automated":
            workers = [self._views.cluster(each) for each in config.spec.clusters]
            if any(worker.connecting for worker in workers):
                return  # A restart changes no quota.
            found = auto_quota.capacity_of(workers, [each.key for each in self._local_queues[name]])
        if (followed := auto_quota.following(queue, found)) != queue:
            await hub.perform(Update(followed))
        elif (explained := auto_quota.explained(queue, found, self._context.clock())) != queue:
            await hub.perform(UpdateStatus(explained))
