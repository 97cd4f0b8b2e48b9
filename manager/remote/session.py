"""One live connection to a worker: its caches, and its queue of Workloads to reconcile there."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial

from dispatcher.api import names
from dispatcher.api.actions import Delete
from dispatcher.api.meta import Object
from dispatcher.api.reports import AgentState
from dispatcher.api.spans import Position
from dispatcher.api.workload import Workload, WorkloadStatus
from dispatcher.control.context import Context
from dispatcher.control.job_stores import JobStores
from dispatcher.control.recorder import log_fields
from dispatcher.jobs import kinds
from dispatcher.jobs.base import Job
from dispatcher.kube.client import Scope
from dispatcher.kube.cluster import Cluster
from dispatcher.kube.controller import WorkQueue
from dispatcher.kube.errors import NotFound, Refused
from dispatcher.placement.capacity.changes import FleetChanges
from dispatcher.placement.capacity.model import QuotaModel
from dispatcher.placement.cycle.state import job_kind, why_unreadable
from dispatcher.placement.cycle.worker import Keep, RemoteAction, StopRemote, next_action
from dispatcher.placement.managed.settings import pool_name
from dispatcher.placement.views import ClusterView
from manager.managed.worker import ManagedWorker
from manager.remote.executor import Executor, Progress
from manager.remote.heartbeat import HeartbeatAcker
from manager.remote.hub import Hub
from manager.remote.owned import OwnedObjects
from manager.remote.pod_health import PodHealthReporter
from manager.remote.quota_watch import QuotaWatcher
from manager.remote.status import StatusReporter

_CONCURRENCY = 8
_LOG_RECHECK_SECONDS = 0.05


class RemoteSession:
    """Each worker has a queue of its own, so a silent one delays no other. Keys are hub UIDs."""

    def __init__(
        self,
        name: str,
        worker: Cluster,
        hub: Hub,
        context: Context,
        on_heard: Callable[[], None],
        on_state_change: Callable[[], None],
        is_managed: bool = False,
    ) -> None:
        self._name = name
        # Until then it only fills its caches, which a standby does for as long as it stands by.
        self._has_begun = False
        self._worker = worker
        self.client = worker.client
        self._hub = hub
        self._context = context
        self._on_heard = on_heard
        self._on_state_change = on_state_change
        self._queue = WorkQueue(f"worker {name}", _CONCURRENCY, self._namespace_of, context.load)
        worker.controllers.start(self._queue.run, self._reconcile, self._log_fields)
        self._pod_health = PodHealthReporter(
            name, worker, context, self._launched, self._namespace_of
        )
        self._progress: dict[str, Progress] = {}
        # By kind of job: the view that any Workload has if it has nothing on this worker.
        self._blank: dict[str, ClusterView] = {}
        # The worker's own Workloads are watched too, since they take up its quota.
        copies = worker.watch(Workload)
        self._jobs = JobStores(
            worker, context.caches.jobs.kinds, Scope(labels={names.ORIGIN: hub.identity.origin})
        )
        for kind, submitted in context.caches.jobs.items():
            # A CRD that the worker lacks is looked for only while the hub has such jobs.
            self._jobs.watchers_of(kind)[0].may_appear = partial(bool, submitted)
            for watcher in self._jobs.watchers_of(kind):
                watcher.rests_when_empty = True
        self.owned = OwnedObjects(name, hub, copies, self._jobs.values())
        copies.on_change(self._on_object)
        for store in self._jobs.values():
            store.on_change(self._on_object)
        self._heartbeat = HeartbeatAcker(
            name, worker, context, hub.identity, on_heard, self.on_worker_change
        )
        for watcher in worker.watchers.values():
            watcher.listeners.append(self.on_worker_change)
        pool = pool_name(hub.identity.uid, name) if is_managed else ""
        self._quota = QuotaWatcher(
            worker, context.config, hub, pool, self.on_worker_change, self._on_usage
        )
        self.may_watch_quota = self._quota.may_watch
        self.managed: ManagedWorker | None = None
        if pool:
            self.managed = ManagedWorker(
                name, pool, worker, hub.sources, context, hub.workloads.get, self.enqueue
            )
            self.managed.on_sync(self.on_worker_change)
        self._executor = Executor(name, worker, self._jobs, self.owned, hub, context, self.managed)
        StatusReporter(name, worker, self._heartbeat, self._quota, context, pool)

    async def catch_up(self) -> None:
        """Make the caches show all that the last leader did to copies and jobs on the worker."""
        await self._worker.watchers[Workload].catch_up()
        for watcher in (self._worker.watchers[kind] for kind in kinds.stored(self._jobs.kinds)):
            if watcher.synced.is_set() or not watcher.problem:  # The others are still trying.
                await watcher.catch_up()

    def begin(self) -> None:
        """Call this once the replica leads and the copies are listed, and then run the worker."""
        self._has_begun = True
        self._quota.report_to(self._hub.changes, self._name)
        self._enqueue_all()
        for kind, store in self._jobs.items():
            self.look_for(kind)
            for job in store:
                self._on_object(job)

    def end(self) -> None:
        self._quota.report_to(FleetChanges(), self._name)

    @property
    def is_warm(self) -> bool:
        watchers = self._worker.watchers.values()
        return self.may_watch_quota.is_set() and all(each.has_outcome for each in watchers)

    @property
    def agent(self) -> AgentState | None:
        return self._heartbeat.agent if self._heartbeat.is_synced else None

    @property
    def is_clean(self) -> bool:
        """True if it is known that nothing of this hub's is on the worker."""
        watchers = (each for kind in self._jobs for each in self._jobs.watchers_of(kind))
        known = all(each.synced.is_set() or isinstance(each.problem, Refused) for each in watchers)
        return known and not self.owned.uids()

    @property
    def quota_model(self) -> QuotaModel | None:
        """The model, or None until all else that an estimate depends on is known too."""
        is_known = self._heartbeat.is_synced and (self.managed is None or self.managed.has_outcome)
        return self._quota.model if is_known else None

    def view(self, uid: str, kind: str) -> ClusterView:
        """Return this worker as one Workload sees it. `kind` is that of the Workload's job."""
        view, (copies, jobs) = self._blank_view(kind), self.owned.of(uid)
        for job in (each for each in jobs if each.unreadable):
            view = view.but(synced=False, trouble=f"hubq cannot read the job: {job.unreadable}")
        if progress := self._progress.get(uid):
            view = view.but(failure=progress.failure, stopped_cycle=progress.stopped_cycle)
        return view.but(copies=copies, jobs=jobs) if copies or jobs else view

    def _blank_view(self, kind: str) -> ClusterView:
        return self._blank.get(kind) or self._blank.setdefault(kind, self._new_blank_view(kind))

    def _new_blank_view(self, kind: str) -> ClusterView:
        watchers, trouble, model = self._jobs.watchers_of(kind), "", self.quota_model
        synced = all(each.synced.is_set() for each in watchers)
        if watchers and self._jobs[kind].kind.needs_agent and self.agent == "Absent":
            trouble = f"it has no hubq agent, which a {kind} needs"
        for problem in filter(None, (each.problem for each in watchers)):
            if isinstance(problem, Refused) or not synced:
                absent = isinstance(problem, NotFound)
                trouble = f"it has no CRD for {kind}" if absent else str(problem)
        return ClusterView(
            self._name,
            self._hub.identity.origin,
            trouble,
            synced,
            has_agent=self._heartbeat.has_agent,
            quota=model.estimator if model else None,
            quota_error=self._quota.error,
            managed=self.managed,
        )

    def enqueue(self, uid: str) -> None:
        self._queue.enqueue(uid)

    def look_for(self, kind: str) -> None:
        """Call this when the hub has got its first job of a kind, or may send one here."""
        for watcher in self._jobs.watchers_of(kind):
            watcher.wake()

    def enqueue_kept(self) -> None:
        """Enqueue the Workloads whose finished jobs are kept here, after a setting has changed."""
        for uid, progress in self._progress.items():
            if progress.pods_ended is not None:
                self.enqueue(uid)

    def _enqueue_all(self) -> None:
        involved = (workload.uid for workload in self._hub.workloads.by_cluster[self._name])
        for uid in sorted({*involved, *self.owned.uids()}):
            self.enqueue(uid)
            self._hub.workloads.enqueue(uid)

    def on_worker_change(self) -> None:
        self._blank.clear()
        if self._has_begun:
            self._enqueue_all()
            self._on_state_change()

    def _on_usage(self, workload: Workload | None) -> None:
        if self._has_begun and (model := self.quota_model):
            uid = model.usage.hub_uid(workload) if workload else ""
            self._hub.events.on_usage_change(self._name, model, uid)

    def _on_object(self, remote: Object) -> None:
        self._on_heard()
        for uid in self.owned.whose(remote) if self._has_begun else ():
            self.enqueue(uid)
            self._hub.workloads.enqueue(uid)
            if isinstance(remote, Job):
                self._pod_health.note(uid, remote)

    async def _reconcile(self, uid: str) -> None:
        progress = self._progress.setdefault(uid, Progress())
        try:
            await self._step(uid, progress)
        finally:
            if progress == Progress():
                del self._progress[uid]

    async def _step(self, uid: str, progress: Progress) -> None:
        hub, now = self._hub.view(uid, self._name), self._context.clock()
        kind = job_kind(hub.workload) if hub else ""
        self.look_for(kind)
        if not self._blank_view(kind).synced:
            return None
        view = self.view(uid, kind)
        progress.seen = bool(view.copies or view.jobs) and (hub is not None or progress.seen)
        status = hub.workload.status if hub and not hub.workload.finished else WorkloadStatus()
        if status.cluster_name != self._name:
            progress.stopped_cycle = 0
            if self._name not in status.nominated_cluster_names:
                progress.failure, progress.failures = None, 0
        if self.managed:
            self.managed.follow(uid, hub.workload if hub else None, view)
        action = next_action(hub, view, now)
        if not isinstance(action, Keep):
            progress.pods_ended = None
        if not (hub or progress.seen or self._context.config.multi_kueue.gc_interval):
            return None  # With `gcInterval: 0`, the objects of a Workload that we never saw stay.
        if _may_remove_pods(action) and self._hub.needs_pods_of(uid):
            return self._queue.enqueue_after(uid, _LOG_RECHECK_SECONDS)
        stops = isinstance(action, StopRemote)
        with self._pod_health.following_eviction(uid) if stops else nullcontext():
            until = await self._executor.perform(action, view, progress)
        if until:
            self._queue.enqueue_after(uid, (until - self._context.clock()).total_seconds())

    def _launched(self, uid: str) -> tuple[Workload, Job | None] | None:
        """Return the hub's Workload and its job here, if it is committed to this worker."""
        workload = self._hub.workloads.get(uid)
        if not workload or workload.status.cluster_name != self._name or why_unreadable(workload):
            return None
        return workload, self.view(uid, job_kind(workload)).winner(workload)[1]

    def _namespace_of(self, uid: str) -> str:
        return workload.namespace if (workload := self._hub.workloads.get(uid)) else ""

    def _log_fields(self, uid: str) -> dict[str, str]:
        workload = self._hub.workloads.get(uid)
        fields = log_fields(workload) if workload else {"trace_id": Position(uid).trace_id}
        return fields | {"cluster": self._name}


def _may_remove_pods(action: RemoteAction) -> bool:
    match action:
        case StopRemote() | Delete(Job()):
            return True
        case Keep(job=job):
            return job.may_leave_pods
        case _:
            return False
