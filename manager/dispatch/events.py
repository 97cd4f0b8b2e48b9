"""Decides what must be looked at again after a change on the hub or on a worker."""

from functools import partial

import anyio

from dispatcher.api import names
from dispatcher.api.core import CustomResourceDefinition
from dispatcher.api.meta import Object
from dispatcher.api.multikueue import MultiKueueCluster, MultiKueueConfig
from dispatcher.api.queues import AdmissionCheck
from dispatcher.api.workload import Workload
from dispatcher.control.admission import Admitter
from dispatcher.control.context import Context, JobKey
from dispatcher.jobs.base import Job
from dispatcher.kube.store import Store
from dispatcher.placement.capacity.model import QuotaModel
from manager.dispatch.admission_check import AdmissionCheckController
from manager.dispatch.replicas import worker_of
from manager.dispatch.views import Views
from manager.scheduling.auto_quota import AutoQuotaController
from manager.scheduling.holds import FleetHolds
from manager.scheduling.reservations import Reservations
from manager.scheduling.shares import ShareController
from manager.scheduling.waitlist import CapacityWaitlist

_PAUSE_PER_WORKER = 0.002


class FleetEvents:
    def __init__(
        self,
        context: Context,
        views: Views,
        admitter: Admitter,
        reservations: Reservations,
        waitlist: CapacityWaitlist,
    ) -> None:
        self._views = views
        self._admitter = admitter
        self._reservations = reservations
        self._waitlist = waitlist
        self._holds = FleetHolds(context, admitter.scheduler.cache, views, waitlist)
        self._checks = AdmissionCheckController(context, views.connections)
        self._quotas = AutoQuotaController(context, views)
        self._shares = ShareController(context, views, admitter.scheduler.cache)
        self._fleet_changed = context.controllers.add("fleet", self._after_fleet_change)
        hub, workloads = context.cluster, context.caches.workloads
        self._unplaced = workloads.index(lambda each: [True] if _is_unplaced(each) else [])
        workloads.on_change(views.connections.enqueue)
        for store in context.caches.jobs.values():
            store.on_update(self._on_job)
            store.listen(partial(self._on_first_job, store))
        workloads.listen(self._on_replica)
        hub.cache(MultiKueueCluster).listen(self._on_registration)
        hub.cache(MultiKueueConfig).listen(self._on_setting)
        hub.cache(AdmissionCheck).listen(self._on_setting)
        hub.cache(CustomResourceDefinition).listen(lambda old, new: self.on_cluster_change(None))

    def on_cluster_change(self, cluster: str | None) -> None:
        """Enqueue all that a change of one worker can concern. None stands for every worker."""
        workloads = self._views.workloads
        self._views.invalidate(cluster)
        self._fleet_changed.enqueue(None)
        self._waitlist.on_cluster_change(cluster)
        self._reservations.on_cluster_change(cluster)
        if cluster:
            self._holds.on_change(cluster)
        for name in [cluster] if cluster else workloads.by_cluster:
            session = self._views.connections.session(name)
            for workload in workloads.by_cluster[name]:
                workloads.queue.enqueue(workload)
                if session:
                    session.enqueue(workload.uid)

    async def _after_fleet_change(self, _: None) -> None:
        """Enqueue what depends on all workers, and pause, since many may connect in a row."""
        self._checks.enqueue_all()
        self._quotas.enqueue_all()
        self._shares.enqueue_all()
        for workload in self._unplaced[True]:
            self._views.workloads.queue.enqueue(workload)
        await anyio.sleep(len(self._views.connections) * _PAUSE_PER_WORKER)

    def on_takeover(self) -> None:
        self.on_cluster_change(None)

    def on_usage_change(self, cluster: str, model: QuotaModel, uid: str) -> None:
        self._reservations.on_usage_change(cluster, model, uid)
        self._holds.on_change(cluster)

    def _on_job(self, old: Job | None, new: Job | None) -> None:
        job = new or old
        for workload in self._views.workloads.queue.by_key[JobKey.of(job)] if job else ():
            self._views.connections.enqueue(workload)
            self._admitter.requeue_for_scheduling(workload)

    def _on_first_job(self, store: Store[Job], old: Job | None, new: Job | None) -> None:
        if new and not old and len(store) == 1 and "." in new.resource.group:
            for session in filter(
                None, map(self._views.connections.session, self._views.connections)
            ):
                session.look_for(new.resource.qualified_kind)

    def _on_replica(self, old: Workload | None, new: Workload | None) -> None:
        """The worker of one replica is the only one that the others may go to."""
        if (changed := new or old) and worker_of(old) != worker_of(new):
            for sibling in self._views.replicas.siblings_of(changed):
                self._admitter.requeue_for_scheduling(sibling)
                self._views.workloads.queue.enqueue(sibling)
                self._views.connections.enqueue(sibling)

    def _on_registration(
        self, old: MultiKueueCluster | None, new: MultiKueueCluster | None
    ) -> None:
        if old and new and _settings_of(old) == _settings_of(new):
            return
        if old and new:
            self.on_cluster_change(new.name)
        for registered in filter(None, (old, new)):
            self._views.invalidate(registered.name)
        if old and (session := self._views.connections.session(old.name)):
            session.enqueue_kept()

    def _on_setting(self, old: Object | None, new: Object | None) -> None:
        if isinstance(old, AdmissionCheck) and old.spec == getattr(new, "spec", None):
            return
        self.on_cluster_change(None)
        if not (old and new) or isinstance(new, MultiKueueConfig):
            for connection in self._views.connections.values():
                if connection.session:
                    connection.session.enqueue_kept()


def _is_unplaced(workload: Workload) -> bool:
    return workload.holds_quota and not workload.status.cluster_name


def _settings_of(cluster: MultiKueueCluster) -> object:
    return cluster.labels, cluster.without_annotation(names.EXAMINE).annotations
