"""Keeps the report on one worker's agent and quota, which `hubq status` shows."""

from dispatcher.api import reports
from dispatcher.api.actions import UpdateStatus
from dispatcher.api.conditions import holding
from dispatcher.api.multikueue import MultiKueueCluster
from dispatcher.api.queues import ACTIVE, READY, ClusterQueue, Cohort
from dispatcher.api.reports import Report
from dispatcher.control.context import Context
from dispatcher.kube.cluster import Cluster
from dispatcher.queueing.quota import nominal_in
from dispatcher.queueing.totals import totals, totals_by_flavor
from manager.remote.heartbeat import HeartbeatAcker
from manager.remote.quota_watch import QuotaWatcher

_BATCH_SECONDS = 1
# A larger fleet reports less often, so that all its reports come to no more than this.
_WRITES_PER_SECOND = 5
# An agent that falls silent makes no event.
_RECHECK_SECONDS = 5
_MAX_DEFER_SECONDS = 10


class StatusReporter:
    def __init__(
        self,
        name: str,
        worker: Cluster,
        heartbeat: HeartbeatAcker,
        quota: QuotaWatcher,
        context: Context,
        pool: str,
    ) -> None:
        self._pool = pool
        self._quota_watcher = quota
        self._name = name
        self._worker = worker
        self._heartbeat = heartbeat
        self._context = context
        self._clusters = context.cluster.cache(MultiKueueCluster)
        self._queue = worker.controllers.add("report on worker", self._report)
        self._quota: Report | None = None
        for kind in (ClusterQueue, Cohort):
            worker.cache(kind).listen(self._on_quota)
        self._queue.enqueue(name)

    def _on_quota(self, old: object, new: object) -> None:
        self._quota = None
        self._report_after(_BATCH_SECONDS)

    def _report_after(self, seconds: float) -> None:
        spread = len(self._clusters) / _WRITES_PER_SECOND
        self._queue.enqueue_after(self._name, max(seconds, spread))

    def _count_quota(self) -> Report:
        """A pool stands for the whole worker, since other queues' jobs are taken off it."""
        queues = self._worker.cache(ClusterQueue)
        pool = queues.named(self._pool)
        nodes: list[ClusterQueue | Cohort] = (
            [pool] if pool else [*queues, *self._worker.cache(Cohort)]
        )
        listed = {slot.flavor for each in nodes for slot in nominal_in(each.spec.resource_groups)}
        return Report(
            "Absent",
            quota=totals(nodes),
            flavors=totals_by_flavor(nodes),
            only_flavor=listed.pop() if len(listed) == 1 else "",
        )

    async def _report(self, name: str) -> None:
        await self._context.load.wait_while_overloaded(_MAX_DEFER_SECONDS)
        watchers, cluster = self._worker.watchers, self._clusters.named(name)
        if not (self._heartbeat.is_synced and watchers[ClusterQueue].has_outcome):
            return self._queue.enqueue_after(name, _BATCH_SECONDS / 10)
        self._report_after(_RECHECK_SECONDS)
        if self._quota is None:
            self._quota = self._count_quota()
        agent = self._heartbeat.agent
        kueue = agent == "Absent" and any(map(_is_kueues, self._worker.cache(ClusterQueue)))
        report = self._quota.but(agent=agent, version=self._heartbeat.version, kueue=kueue)
        if model := self._quota_watcher.model:
            report = report.but(
                largest_pods=model.largest_pods(),
                nodes=model.alike_nodes(),
                nodes_problem=self._quota_watcher.summary_error,
            )
        if cluster and report != reports.report_on(cluster):
            told = reports.telling(cluster, report, self._context.clock())
            await self._context.cluster.perform(UpdateStatus(told))


def _is_kueues(queue: ClusterQueue) -> bool:
    """True if Kueue has activated the queue. An agent words that condition in its own way."""
    active = holding(queue.status.conditions, ACTIVE)
    return active is not None and active.message != READY.message
