"""Joins the hub's Workloads to its workers: each side's changes wake the other."""

from collections.abc import Callable
from datetime import timedelta
from functools import partial

import anyio

from dispatcher.api import names
from dispatcher.api.conditions import Why
from dispatcher.api.core import CustomResourceDefinition, Namespace
from dispatcher.api.meta import Key, Object
from dispatcher.api.multikueue import MultiKueueCluster, MultiKueueConfig
from dispatcher.api.queues import AdmissionCheck, ClusterQueue, LocalQueue
from dispatcher.api.workload import Workload, max_nominees
from dispatcher.control.context import Context
from dispatcher.jobs.base import Job
from dispatcher.placement import eligibility
from dispatcher.placement.capacity.estimate import FitKeys
from dispatcher.placement.capacity.estimator import FitEstimator
from dispatcher.placement.capacity.model import QuotaModel
from dispatcher.placement.cycle import keep_finished, worker_loss
from dispatcher.placement.cycle.copies import HubIdentity
from dispatcher.placement.cycle.state import awaits_worker, job_kind
from dispatcher.placement.cycle.worker_loss import Contact
from dispatcher.placement.eligibility import Pin
from dispatcher.placement.strategies import strategy_of
from dispatcher.placement.views import Candidates, ClusterView, HubView
from dispatcher.queueing import recharge
from dispatcher.queueing.cache import Cache
from manager.clusters.controller import ClusterController
from manager.clusters.credentials import Connector
from manager.dispatch.admission_check import UNKNOWN_WORKER, AdmissionChecks
from manager.remote.session import RemoteSession


class Switchboard:
    # Set once the scheduler exists, which needs this first.
    cache: Cache

    def __init__(self, context: Context, connect: Connector) -> None:
        # Set once the reconciler and the admitter exist, which need this first.
        self.wake_workload: Callable[[Workload], None] = lambda workload: None
        self.enqueue_low_priority: Callable[[Workload], None] = lambda workload: None
        self.requeue_for_scheduling: Callable[[Workload], None] = lambda workload: None
        # Told of the one worker that has changed, or of None if any may have.
        self.on_fleet_change: list[Callable[[str | None], None]] = []
        # Told of a worker's name and survey, and for a copy, of the UID of its Workload.
        self.on_survey_change: list[Callable[[str, QuotaModel, str], None]] = []
        self._context = context
        system = context.cluster.watch(Namespace).named("kube-system")
        self.identity = HubIdentity(context.config.multi_kueue.origin, system.uid if system else "")
        self.fit_keys = FitKeys()
        self._leading_since = context.clock()
        self._max_nominees = max_nominees(None)
        # By config and kind of job.
        self._at_large: dict[tuple[str, str], tuple[ClusterView, ...]] = {}
        workloads = context.caches.workloads
        self._by_uid = workloads.index(lambda workload: [workload.uid])
        self._by_cluster = workloads.index(_clusters_involved)
        self._of_job = workloads.index(lambda each: [each.owner.uid] if each.owner else [])
        self._unplaced = workloads.index(lambda each: [True] if _is_unplaced(each) else [])
        self._clusters = context.cluster.watch(MultiKueueCluster)
        self._cordoned = self._clusters.index(
            lambda each: [each.name] if eligibility.cordon_on(each) else []
        )
        self._workers = ClusterController(self, context, connect, self._on_fleet_change)
        self.checks = AdmissionChecks(context, self._workers.by_name)
        workloads.on_change(self._wake_links)
        self._clusters.listen(self._on_cluster)
        for store in context.caches.jobs.values():
            store.on_change(self._on_job)
        for kind in (MultiKueueConfig, AdmissionCheck):
            context.cluster.watch(kind).listen(self._on_fleet_setting)
        context.cluster.watch(CustomResourceDefinition).listen(self._on_crd)

    async def run(self) -> None:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._workers.run)
            tasks.start_soon(self.checks.run)

    # For the cycle on the hub.

    def check_of(self, workload: Workload) -> AdmissionCheck | None:
        return self.checks.dispatching(check.name for check in workload.status.admission_checks)

    def fleet_ahead_of(self, workload: Workload) -> Candidates | Why | None:
        """By its ClusterQueue's checks, if it has not been given its own yet."""
        check, watch = self.check_of(workload), self._context.cluster.watch
        if not workload.holds_quota:
            local = watch(LocalQueue).get(workload.local_queue)
            queue = watch(ClusterQueue).named(local.spec.cluster_queue) if local else None
            check = self.checks.dispatching_for(queue) if queue else None
        return self.fleet(workload, check) if check else None

    def fleet(self, workload: Workload, check: AdmissionCheck) -> Candidates | Why:
        config = self.checks.config_of(check)
        if isinstance(config, Why):
            return config
        strategy = strategy_of(config, self._context.config.multi_kueue)
        if isinstance(strategy, Why):
            return strategy
        job = self._context.caches.job_of(workload)
        loss_policy = worker_loss.loss_policy_for(workload, job, config, self._context.config)
        if isinstance(loss_policy, Why):
            return loss_policy
        pin = eligibility.pin_on(job)
        if isinstance(pin, Why):
            return pin
        sites = self._sites(workload, config)
        if pin.as_written:
            sites = tuple(site for site in sites if self._allows(pin, site.name))
        if awaits_worker(workload):
            usual = recharge.limits_on(self.cache, workload)
            sites = tuple(
                site.within(self._limits_on(site.quota, workload) or usual) for site in sites
            )
        return Candidates(
            check.name,
            strategy,
            sites,
            loss_policy,
            worker_loss.action_for(job, config) != loss_policy.action,
            pin.as_written,
            self._leading_since,
            self._max_nominees,
            partial(recharge.admission_for, self.cache),
            self.cache.others_wait_for,
        )

    def _limits_on(
        self, quota_model: FitEstimator | None, workload: Workload
    ) -> recharge.Limits | None:
        """None for a worker that would give its pods the size that the hub counts."""
        resized = quota_model.resized(workload) if quota_model else ()
        return recharge.limits_on(self.cache, workload, resized) if resized else None

    def _sites(self, workload: Workload, config: MultiKueueConfig) -> tuple[ClusterView, ...]:
        """Until its quota is written, it has no offer anywhere, and sees what all others do."""
        stored, kind = self.named(workload.key), job_kind(workload)
        if stored and stored.holds_quota:
            return tuple([self._view_of(name, workload.uid, kind) for name in config.spec.clusters])
        if (config.name, kind) not in self._at_large:
            sites = tuple(self._view_of(name, "", kind) for name in config.spec.clusters)
            self._at_large[config.name, kind] = sites
        return self._at_large[config.name, kind]

    def _allows(self, pin: Pin | Why, cluster: str) -> bool:
        registered = self._clusters.named(cluster)
        return isinstance(pin, Pin) and pin.allows(cluster, registered.labels if registered else {})

    def site(self, workload: Workload, cluster: str) -> ClusterView:
        site, worker = (
            self._view_of(cluster, workload.uid, job_kind(workload)),
            self._workers.by_name.get(cluster),
        )
        contact = worker.contact(site) if worker else Contact(self._leading_since, removed=True)
        if (registered := self._clusters.named(cluster)) and registered.unreadable:
            return site.but(
                in_config=not self.excludes(workload, cluster)
            )  # its silence may be only our failure to read how to reach it
        lost_at, given_up_at = worker_loss.deadlines(workload, contact, self._context.config)
        return site.but(
            in_config=not self.excludes(workload, cluster), lost_at=lost_at, given_up_at=given_up_at
        )

    def worker_at_large(self, cluster: str) -> ClusterView:
        """Apart from any Workload."""
        return self._view_of(cluster, "", "")

    def session_of(self, cluster: str) -> RemoteSession | None:
        worker = self._workers.by_name.get(cluster)
        return worker.session if worker else None

    def running_on(self, cluster: str) -> list[Workload]:
        involved = self._by_cluster[cluster]
        return [each for each in involved if each.status.cluster_name and each.holds_quota]

    def survey_of(self, cluster: str) -> QuotaModel | None:
        session = self.session_of(cluster)
        return session.quota_model if session else None

    def surveys(self) -> dict[str, QuotaModel]:
        links = {name: worker.session for name, worker in self._workers.by_name.items()}
        return {
            name: session.quota_model
            for name, session in links.items()
            if session and session.quota_model
        }

    def enqueue_everywhere(self, uid: str) -> None:
        """Its outlook has changed, which neither the hub nor a worker shows by a write."""
        for workload in self._by_uid[uid]:
            self.wake_workload(workload)
            self._wake_links(workload)

    def _view_of(self, cluster: str, uid: str, kind: str) -> ClusterView:
        worker = self._workers.by_name.get(cluster)
        site = (
            worker.site(uid, kind)
            if worker
            else ClusterView(cluster, self.identity.origin, synced=False)
        )
        if worker is None or worker.removed:
            site = site.but(trouble=UNKNOWN_WORKER.message, removed=True)
        for each in self._cordoned[cluster]:
            site = site.but(
                cordon=eligibility.cordon_on(each), draining=eligibility.is_draining(each)
            )
        return site

    def excludes(self, workload: Workload, cluster: str) -> bool:
        """Only a config that exists can take a worker out: one being replaced moves no job."""
        check = self.check_of(workload)
        config = self.checks.config_of(check) if check else None
        return isinstance(config, MultiKueueConfig) and cluster not in config.spec.clusters

    # For the links.

    def view(self, uid: str, cluster: str) -> HubView | None:
        for workload in self._by_uid[uid]:
            check = None if self.excludes(workload, cluster) else self.check_of(workload)
            job, registered = self._context.caches.job_of(workload), self._clusters.named(cluster)
            takes_work = registered is not None and not eligibility.cordon_on(registered)
            offering = takes_work and self._allows(eligibility.pin_on(job), cluster)
            fleet = self.checks.config_of(check) if check and workload.finished else None
            keep = timedelta()
            if registered and isinstance(fleet, MultiKueueConfig):
                keep = keep_finished.length_for(fleet, registered)
            limits = None
            if awaits_worker(workload):
                limits = self._limits_on(self.worker_at_large(cluster).quota, workload)
                limits = limits or recharge.limits_on(self.cache, workload)
            return HubView(
                workload,
                job,
                check.name if check and offering else None,
                keep,
                limits,
                partial(self._can_charge, workload),
            )
        return None

    def _can_charge(self, workload: Workload, copy: Workload) -> bool:
        return recharge.admission_for(self.cache, workload, copy) is not None

    def enqueue(self, uid: str) -> None:
        for workload in self._by_uid[uid]:
            self.wake_workload(workload)

    def named(self, key: Key) -> Workload | None:
        return self._context.caches.workloads.get(key)

    def workload(self, uid: str) -> Workload | None:
        return next(iter(self._by_uid[uid]), None)

    def involving(self, cluster: str) -> list[str]:
        return [workload.uid for workload in self._by_cluster[cluster]]

    def knows(self, cluster: str) -> bool:
        return cluster in self._workers.by_name

    def note_change(self, cluster: str, quota_model: QuotaModel, uid: str) -> None:
        for listener in self.on_survey_change:
            listener(cluster, quota_model, uid)

    def _wake_links(self, workload: Workload) -> None:
        for name in (workload.status.cluster_name, *workload.status.nominated_cluster_names):
            if session := self.session_of(name):
                session.enqueue(workload.uid)

    def _on_job(self, job: Job) -> None:
        for workload in self._of_job[job.uid]:
            self._wake_links(workload)
            self.requeue_for_scheduling(workload)

    def _on_cluster(self, old: MultiKueueCluster | None, new: MultiKueueCluster | None) -> None:
        if not (old and new):
            self._at_large.clear()
        elif _settings_of(old) != _settings_of(new):
            self._on_fleet_change(new.name)
        if (
            old
            and _settings_of(old) != (new and _settings_of(new))
            and (session := self.session_of(old.name))
        ):
            session.enqueue_kept()

    def _on_fleet_setting(self, old: Object | None, new: Object | None) -> None:
        if (
            isinstance(old, AdmissionCheck)
            and isinstance(new, AdmissionCheck)
            and old.spec == new.spec
        ):
            return
        self._on_fleet_change(None)
        if not (old and new) or isinstance(new, MultiKueueConfig):
            for session in filter(None, map(self.session_of, self._workers.by_name)):
                session.enqueue_kept()

    def _on_crd(self, old: Object | None, new: Object | None) -> None:
        self._max_nominees = max_nominees(new)
        self._on_fleet_change(None)

    def _on_fleet_change(self, worker: str | None) -> None:
        """What runs on other workers is not concerned."""
        self._at_large.clear()
        self.checks.enqueue_all()
        for listener in self.on_fleet_change:
            listener(worker)
        for workload in self._unplaced[True]:
            self.wake_workload(workload)
        for name in [worker] if worker else self._by_cluster:
            session = self.session_of(name)
            for workload in self._by_cluster[name]:
                if not _is_unplaced(workload):
                    self.wake_workload(workload)
                if session:
                    session.enqueue(workload.uid)


def _is_unplaced(workload: Workload) -> bool:
    return workload.holds_quota and not workload.status.cluster_name


def _settings_of(cluster: MultiKueueCluster) -> object:
    return cluster.labels, cluster.without_annotation(names.EXAMINE).annotations


def _clusters_involved(workload: Workload) -> list[str]:
    """Those that the hub still has business with about this Workload."""
    if workload.finished and names.IN_USE not in workload.metadata.finalizers:
        return []
    return list(
        filter(None, (workload.status.cluster_name, *workload.status.nominated_cluster_names))
    )
