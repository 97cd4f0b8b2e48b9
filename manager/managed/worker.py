"""All that a session does only for a managed worker."""

from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from itertools import chain

from dispatcher.api import names
from dispatcher.api.core import SecretName, ServiceAccount
from dispatcher.api.meta import Key, Object
from dispatcher.api.multikueue import MultiKueueCluster
from dispatcher.api.nodes import BoundPod, Node
from dispatcher.api.queues import ClusterQueue, LocalQueue
from dispatcher.api.workload import PodSetUpdate, Workload
from dispatcher.control.context import Context
from dispatcher.jobs.base import Job
from dispatcher.jobs.prerequisites import DEFAULT_ACCOUNT, Need, claim_templates_of, referred_to_by
from dispatcher.kube.cluster import Cluster
from dispatcher.placement.managed import dependencies, flavors
from dispatcher.placement.managed.settings import AllowedNamespaces
from dispatcher.placement.reasons import WorkerReason
from dispatcher.placement.views import ClusterView
from manager.managed import namespaces
from manager.managed.dependencies import DependencyController
from manager.managed.pool import PoolController
from manager.managed.presence import Presence
from manager.managed.sources import HubSources

LACKS = "Lacks"

_KINDS: tuple[type[Object], ...] = (Node, BoundPod, *namespaces.KINDS)

_allowed_by = lru_cache(maxsize=1024)(AllowedNamespaces.parse)


class ManagedWorker:
    def __init__(
        self,
        name: str,
        pool: str,
        worker: Cluster,
        sources: HubSources,
        context: Context,
        workload_of: Callable[[str], Workload | None],
        enqueue: Callable[[str], None],
    ) -> None:
        """Make this once the worker's queues are watched. The callables take a Workload's UID."""
        self._name = name
        self.pool_name = pool
        self._worker = worker
        self._caches = context.caches
        self._watchers = worker.watchers
        self._sources = sources
        self._hub = context.cluster
        self.pool = PoolController(name, pool, worker, sources, context)
        self.namespaces = namespaces.NamespaceController(name, pool, worker, sources, context)
        self.dependencies = DependencyController(
            name, pool, worker, sources, context, workload_of, enqueue
        )
        self._presence = Presence(name, pool, worker, sources)

    def on_sync(self, listener: Callable[[], None]) -> None:
        for kind in _KINDS:
            self._watchers[kind].listeners.append(listener)

    @property
    def has_outcome(self) -> bool:
        """True once every first list has either arrived or failed."""
        return self._sources.has_outcome and all(self._watchers[k].has_outcome for k in _KINDS)

    def access_problems(self) -> Iterator[str]:
        for watcher in (self._watchers[kind] for kind in _KINDS):
            if not watcher.is_known:
                plural = watcher.store.kind.resource.plural
                yield f"the hub cannot list its {plural}: {watcher.problem}"

    # What `ClusterView` asks.

    def why_not_ready_for(self, workload: Workload) -> WorkerReason | None:
        try:
            allowed = _allowed_by(self._setting(names.NAMESPACES))
        except ValueError as error:
            return WorkerReason("Closed", f"its {names.NAMESPACES} is wrong: {error}")
        if not allowed.allows(workload.namespace):
            return WorkerReason(
                "Closed", f"the hub may not use namespace {workload.namespace} there"
            )
        lacking = [
            WorkerReason(LACKS, dependencies.lacking(need, why))
            for need, why in self._sources.not_copied(workload).items()
            if not self._presence.has(need)
        ]
        closed = (WorkerReason("Closed", each) for each in self.access_problems())
        return next(chain(closed, lacking), None)

    @property
    def lends_all(self) -> bool:
        return not self._setting(names.QUOTA)

    def _setting(self, key: str) -> str:
        cluster = self._hub.cache(MultiKueueCluster).named(self._name)
        return cluster.annotations.get(key, "") if cluster else ""

    def hub_queue(self, workload: Workload) -> ClusterQueue | None:
        admission, local = (
            workload.status.admission,
            self._hub.cache(LocalQueue).get(workload.local_queue),
        )
        name = admission.cluster_queue if admission else local.spec.cluster_queue if local else ""
        return self._hub.cache(ClusterQueue).named(name)

    # What the session sends.

    def adapted_copy(self, copy: Workload, workload: Workload, view: ClusterView) -> Workload:
        pool = view.quota.pool_behind(workload.local_queue) if view.quota else None
        if view.quota and pool and not view.has_agent:
            copy = flavors.steered(copy, workload, pool, view.quota.flavors)
        return copy.with_annotation(names.HUB_PROVIDES, "true")

    async def adapted_job(self, job: Job, copy: Workload, view: ClusterView) -> Job:
        pool, admission = view.quota.pool if view.quota else None, copy.status.admission
        if view.quota and pool and admission and admission.cluster_queue == pool.name:
            job = flavors.kept_apart(job, copy, pool, view.quota.flavors)
            job = job if view.has_agent else flavors.with_topology_wishes(job, copy)
            # This label tells the pool's pods from others. An older Kueue does not set it.
            label = {names.CLUSTER_QUEUE: pool.name}
            job = job.with_additions([PodSetUpdate(g.name, labels=label) for g in job.pod_groups()])
        inherited = self._sources.pull_secrets_of(account := Key(job.namespace, DEFAULT_ACCOUNT))
        own = await self._worker.client.get(ServiceAccount, account) if inherited else None
        if own and own.image_pull_secrets:
            return job  # A pod that names any pull Secret gets none from its account.
        return dependencies.with_pull_secrets(job, inherited)

    def follow(self, uid: str, workload: Workload | None, view: ClusterView) -> None:
        """Tell the dependencies of the job that a Workload has on the worker, if it has one."""
        has_won = workload is not None and workload.status.cluster_name == self._name
        copy, job = view.winner(workload) if workload and has_won else (None, None)
        offers = view.copies_of(workload) if workload and not workload.status.cluster_name else ()
        if workload and offers and (templates := claim_templates_of(workload)).required:
            self.dependencies.track_offer(uid, offers[0], templates)
        elif workload is None or copy is None:
            self.dependencies.forget(uid)
        elif job:
            self.track(workload, copy, job)

    def track(self, workload: Workload, copy: Workload, job: Job) -> None:
        self.dependencies.track(workload.uid, copy, job, partial(self._may_be_sent, workload))

    def _may_be_sent(self, workload: Workload) -> set[Need]:
        """Return what the hub's own job refers to. A worker gets no more by editing its one."""
        inherited = self._sources.pull_secrets_of(Key(workload.namespace, DEFAULT_ACCOUNT))
        pulling = (Need(SecretName, Key(workload.namespace, name)) for name in inherited)
        return {*referred_to_by(workload, self._caches.job_of(workload)), *pulling}
