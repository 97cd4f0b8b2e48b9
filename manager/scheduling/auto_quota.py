"""Keeps the quota of each automated ClusterQueue at that of its workers."""

from dispatcher.api.actions import Update, UpdateStatus
from dispatcher.api.multikueue import MultiKueueConfig
from dispatcher.api.queues import AdmissionCheck, ClusterQueue, LocalQueue
from dispatcher.control.context import Context
from dispatcher.kube.controller import Controller
from dispatcher.placement.capacity import auto_quota
from manager.dispatch.switchboard import Switchboard


class AutoQuotaController:
    def __init__(self, context: Context, switchboard: Switchboard) -> None:
        self._context = context
        self._switchboard = switchboard
        self._controller: Controller[str] = Controller("quota", self._reconcile)
        self._queues = context.cluster.watch(ClusterQueue)
        self._checks = context.cluster.watch(AdmissionCheck)
        self._by_check = self._queues.index(lambda each: [rule.name for rule in each.check_rules])
        self._asking = self._queues.index(lambda each: [auto_quota.asked_by(each)])
        self._automated: set[str] = set()
        local_queues = context.cluster.watch(LocalQueue)
        self._feeders = local_queues.index(lambda each: [each.spec.cluster_queue])
        self._queues.on_change(lambda queue: self._controller.enqueue(queue.name))
        local_queues.on_change(lambda each: self._controller.enqueue(each.spec.cluster_queue))
        switchboard.on_fleet_change.append(lambda worker: self._enqueue_all())
        self._enqueue_all()

    async def run(self) -> None:
        await self._controller.run()

    def _enqueue_all(self) -> None:
        """All that are automated, or have just ceased to be."""
        checks = self._switchboard.checks
        automated = {
            each.name for each in self._checks if self._automating(checks.dispatching([each.name]))
        }
        for name in sorted(automated | self._automated):
            for queue in self._by_check[name]:
                self._controller.enqueue(queue.name)
        self._automated = automated
        for queue in self._asking["Automated"]:
            self._controller.enqueue(queue.name)

    def _automating(self, check: AdmissionCheck | None, asked: str = "") -> MultiKueueConfig | None:
        """A queue's own wish comes before that of its MultiKueueConfig."""
        config = self._switchboard.checks.config_of(check) if check else None
        if not isinstance(config, MultiKueueConfig):
            return None
        return config if (asked or config.spec.quota_management) == "Automated" else None

    async def _reconcile(self, name: str) -> None:
        queue, checks = self._queues.named(name), self._switchboard.checks
        if queue is None or queue.unreadable:
            return
        found = None
        if config := self._automating(checks.dispatching_for(queue), auto_quota.asked_by(queue)):
            sites = [self._switchboard.worker_at_large(each) for each in config.spec.clusters]
            if any(site.connecting for site in sites):
                return  # a restart changes no quota
            found = auto_quota.capacity_of(sites, [each.key for each in self._feeders[name]])
        if (followed := auto_quota.following(queue, found)) != queue:
            await self._context.cluster.perform(Update(followed))
        elif (explained := auto_quota.explained(queue, found, self._context.clock())) != queue:
            await self._context.cluster.perform(UpdateStatus(explained))
