"""Builds the views that the dispatch cycle decides on, from the hub's caches and the sessions."""

from collections.abc import Callable, Iterable
from datetime import timedelta
from functools import partial

from dispatcher.api.conditions import Why
from dispatcher.api.core import CustomResourceDefinition, Namespace
from dispatcher.api.meta import Object, encode
from dispatcher.api.multikueue import MultiKueueCluster, MultiKueueConfig
from dispatcher.api.queues import AdmissionCheck, ClusterQueue, LocalQueue
from dispatcher.api.workload import Workload, max_nominees
from dispatcher.control.context import Context
from dispatcher.jobs.base import Job
from dispatcher.placement import eligibility
from dispatcher.placement.candidates import BadConfig, Candidates, Workers
from dispatcher.placement.capacity.changes import FleetChanges
from dispatcher.placement.cycle import keep_finished, worker_loss
from dispatcher.placement.cycle.copies import HubIdentity
from dispatcher.placement.cycle.state import awaits_worker, job_kind
from dispatcher.placement.cycle.worker_loss import Contact
from dispatcher.placement.eligibility import Pin
from dispatcher.placement.index import FleetIndex
from dispatcher.placement.strategies import strategy_of
from dispatcher.placement.views import ClusterView, HubView
from dispatcher.queueing import recharge
from dispatcher.queueing.cache import Cache
from manager.clusters.connection import UNKNOWN_WORKER, Connections
from manager.configs import config_of, multikueue_check
from manager.dispatch.replicas import Replicas
from manager.managed.sources import HubSources
from manager.remote.hub import HubWorkloads


class Views:
    def __init__(
        self,
        context: Context,
        cache: Cache,
        workloads: HubWorkloads,
        connections: Connections,
        sources: HubSources,
    ) -> None:
        self.workloads = workloads
        self.replicas = Replicas(workloads.store)
        self.connections = connections
        self.sources = sources
        self._context = context
        self._hub = hub = context.cluster
        self._cache = cache
        system = hub.cache(Namespace).named("kube-system")
        self.identity = HubIdentity(context.config.multi_kueue.origin, system.uid if system else "")
        self._max_nominees = context.config.hubq.max_nominees
        self.changes = FleetChanges()
        # These are keyed by config and kind of job.
        self._indexes: dict[tuple[str, str], FleetIndex] = {}
        # By worker and kind of job: the view that any Workload without quota has.
        self._blank: dict[str, dict[str, ClusterView]] = {}
        self._clusters = hub.cache(MultiKueueCluster)
        self._cordoned = self._clusters.index(
            lambda c: [c.name] if eligibility.cordon_on(c) else []
        )
        hub.cache(CustomResourceDefinition).listen(self._on_crd)

    def invalidate(self, cluster: str | None) -> None:
        """Drop the views that Workloads share, after a change to one worker or to all."""
        if cluster:
            self._blank.pop(cluster, None)
            self.changes.note_setup(cluster)
        else:
            self._indexes.clear()
            self._blank.clear()

    def _on_crd(self, old: Object | None, new: Object | None) -> None:
        self._max_nominees = min(max_nominees(new), self._context.config.hubq.max_nominees)

    def check_of(self, workload: Workload) -> AdmissionCheck | None:
        return multikueue_check(self._hub, (each.name for each in workload.status.admission_checks))

    def config_of(self, workload: Workload) -> MultiKueueConfig | None:
        check = self.check_of(workload)
        config = config_of(self._hub, check) if check else None
        return config if isinstance(config, MultiKueueConfig) else None

    def candidates(
        self, workload: Workload, checks: Iterable[str] | None = None
    ) -> Candidates | BadConfig | None:
        """Return the workers that a Workload may go to, or None if its checks do not dispatch."""
        check = multikueue_check(self._hub, self._checks_of(workload) if checks is None else checks)
        if check is None:
            return None
        found = self._candidates(workload, check)
        return BadConfig(check.name, found) if isinstance(found, Why) else found

    def _checks_of(self, workload: Workload) -> list[str]:
        """Return the Workload's own checks once it holds quota, and until then its queue's."""
        if workload.holds_quota:
            return [check.name for check in workload.status.admission_checks]
        local = self._hub.cache(LocalQueue).get(workload.local_queue)
        queue = self._hub.cache(ClusterQueue).named(local.spec.cluster_queue) if local else None
        return [rule.name for rule in queue.check_rules] if queue else []

    def _candidates(self, workload: Workload, check: AdmissionCheck) -> Candidates | Why:
        settings, job = self._context.config, self._context.caches.job_of(workload)
        if isinstance(config := config_of(self._hub, check), Why):
            return config
        index = self._index_of(config, job_kind(workload))
        managed = index.where("set to managed", lambda each: self.sources.is_managed(each.name))
        all_managed = managed == index.everyone
        if isinstance(strategy := strategy_of(config, settings.multi_kueue, all_managed), Why):
            return strategy
        if isinstance(policy := worker_loss.loss_policy_for(workload, job, config, settings), Why):
            return policy
        if isinstance(pin := self._pin_on(workload, job), Why):
            return pin
        allowed = index.everyone
        if pin.as_written:
            allowed = index.where(encode(pin), lambda each: self._allows(pin, each.name))
        return Candidates(
            check.name,
            strategy,
            Workers(index, allowed, self._viewer(workload, index)),
            policy,
            worker_loss.action_for(job, config) != policy.action,
            pin.as_written,
            self.connections.leading_since,
            self._max_nominees,
            partial(recharge.admission_for, self._cache),
            self._cache.others_wait_for,
        )

    def _index_of(self, config: MultiKueueConfig, kind: str) -> FleetIndex:
        if (key := (config.name, kind)) not in self._indexes:
            view_of = partial(self._blank_view, kind=kind)
            self._indexes[key] = FleetIndex(config.spec.clusters, view_of, self.changes)
        return self._indexes[key]

    def _viewer(self, workload: Workload, index: FleetIndex) -> Callable[[str], ClusterView]:
        stored = self.workloads.store.get(workload.key)
        # Until its quota is written it has no offer anywhere, and sees what all others see.
        view_of = index.view_of
        if stored and stored.holds_quota:
            view_of = partial(self.cluster, uid=workload.uid, kind=job_kind(workload))
        if not awaits_worker(workload):
            return view_of
        usual = recharge.limits_on(self._cache, workload)
        return lambda name: (view := view_of(name)).with_limits(
            self._limits_if_resized(workload, view) or usual
        )

    def _blank_view(self, name: str, kind: str) -> ClusterView:
        by_kind = self._blank.setdefault(name, {})
        return by_kind.get(kind) or by_kind.setdefault(kind, self.cluster(name, "", kind))

    def _pin_on(self, workload: Workload, job: Job | None) -> Pin | Why:
        pin, worker = eligibility.pin_on(job), self.replicas.worker_for(workload)
        return pin.beside_replicas_on(worker) if worker and isinstance(pin, Pin) else pin

    def _allows(self, pin: Pin | Why, cluster: str) -> bool:
        registered = self._clusters.named(cluster)
        return isinstance(pin, Pin) and pin.allows(cluster, registered.labels if registered else {})

    def _limits_if_resized(self, workload: Workload, worker: ClusterView) -> recharge.Limits | None:
        resized = worker.resized(workload)
        return recharge.limits_on(self._cache, workload, resized) if resized else None

    def cluster(self, name: str, uid: str = "", kind: str = "") -> ClusterView:
        """Return one worker, with the objects there of the Workload that has this UID, if any."""
        connection, origin = self.connections.get(name), self.identity.origin
        view = connection.view(uid, kind) if connection else ClusterView(name, origin, synced=False)
        if connection is None or connection.removed:
            view = view.but(trouble=UNKNOWN_WORKER.message, removed=True)
        for c in self._cordoned[name]:
            view = view.but(cordon=eligibility.cordon_on(c), draining=eligibility.is_draining(c))
        return view

    def winner(self, workload: Workload, name: str = "") -> ClusterView:
        """Return the worker that a Workload is committed to, with the deadlines for its silence."""
        name, config = name or workload.status.cluster_name, self.config_of(workload)
        # Only a config that exists can take a worker out, so one that is replaced moves no job.
        view = self.cluster(name, workload.uid, job_kind(workload))
        view = view.but(in_config=config is None or name in config.spec.clusters)
        if any(each and each.unreadable for each in (self._clusters.named(name), *view.jobs)):
            return view  # What hubq cannot read never makes a worker count as lost.
        connection, since = self.connections.get(name), self.connections.leading_since
        contact = connection.contact(view) if connection else Contact(since, True)
        evict_at, release_at = worker_loss.deadlines(workload, contact, self._context.config)
        return view.but(evict_at=evict_at, release_at=release_at)

    def hub_view(self, uid: str, cluster: str) -> HubView | None:
        workload, registered = self.workloads.get(uid), self._clusters.named(cluster)
        if workload is None:
            return None
        job, check = self._context.caches.job_of(workload), self.check_of(workload)
        config, keep, limits = self.config_of(workload), timedelta(), None
        may_offer = (
            (config is None or cluster in config.spec.clusters)
            and (registered and not eligibility.cordon_on(registered))
            and self._allows(self._pin_on(workload, job), cluster)
        )
        if workload.finished and config and registered:
            keep = keep_finished.length_for(config, registered)
        if awaits_worker(workload):
            limits = self._limits_if_resized(workload, self.cluster(cluster))
            limits = limits or recharge.limits_on(self._cache, workload)
        admission_for = partial(recharge.admission_for, self._cache, workload)
        name = check.name if check and may_offer else None
        return HubView(workload, job, name, keep, limits, lambda copy: bool(admission_for(copy)))
