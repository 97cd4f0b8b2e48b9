"""Decides what must be looked at again after a change of something that managed workers copy."""

from dispatcher.api.core import LimitRange, Namespace, PriorityClass
from dispatcher.api.meta import Object
from dispatcher.api.multikueue import MultiKueueCluster, MultiKueueConfig
from dispatcher.api.queues import AdmissionCheck, ClusterQueue, LocalQueue, ResourceFlavor
from dispatcher.api.topology import Topology
from dispatcher.control.admission import Admitter
from dispatcher.control.context import Context
from dispatcher.jobs.prerequisites import Need
from dispatcher.queueing.changes import matters
from manager.dispatch.views import Views
from manager.managed.sources import layout_of


class SourceEvents:
    def __init__(self, context: Context, views: Views, admitter: Admitter) -> None:
        self._views = views
        self._connections = views.connections
        self._admitter = admitter
        views.sources.need_listeners.append(self._on_need)
        views.sources.state_listeners.append(self._on_sources)
        hub = context.cluster
        for kind in (Namespace, LimitRange, LocalQueue, PriorityClass):
            hub.cache(kind).listen(self._on_copied)
        for setting in (ResourceFlavor, Topology, AdmissionCheck, MultiKueueConfig):
            hub.cache(setting).on_change(lambda _: self._enqueue_pools())
        hub.cache(ClusterQueue).listen(self._on_queue)
        hub.cache(MultiKueueCluster).listen(self._on_cluster)

    def _on_need(self, need: Need) -> None:
        for worker in self._connections.managed():
            worker.dependencies.on_source_change(need)
        for workload in self._views.sources.waiting_for(need):
            self._admitter.requeue_for_scheduling(workload)
            self._views.workloads.queue.enqueue(workload)
            self._connections.enqueue(workload)

    def _on_sources(self) -> None:
        for session in filter(None, map(self._connections.session, self._connections)):
            if session.managed:
                session.on_worker_change()

    def _on_copied(self, old: Object | None, new: Object | None) -> None:
        if (changed := new or old) and not (old and new and not matters(old, new)):
            for worker in self._connections.managed():
                worker.namespaces.enqueue_for(changed)

    def _on_queue(self, old: ClusterQueue | None, new: ClusterQueue | None) -> None:
        if not (old and new) or layout_of(old) != layout_of(new):
            self._enqueue_pools()

    def _on_cluster(self, old: MultiKueueCluster | None, new: MultiKueueCluster | None) -> None:
        session = self._connections.session(new.name) if new else None
        if old and new and old.annotations != new.annotations and session and session.managed:
            session.managed.pool.enqueue()

    def _enqueue_pools(self) -> None:
        for worker in self._connections.managed():
            worker.pool.enqueue()
