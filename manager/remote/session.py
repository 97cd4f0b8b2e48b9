"""One connection to a worker: caches of what this hub has there, and the errands that change it."""

from collections.abc import Callable
from contextlib import suppress

import anyio

from dispatcher.api import names
from dispatcher.api.actions import Create, Delete, Update, UpdateStatus, Wait
from dispatcher.api.meta import Instant, Key, Object
from dispatcher.api.pods import Pod
from dispatcher.api.reports import AgentState
from dispatcher.api.spans import Position
from dispatcher.api.workload import Workload, WorkloadStatus
from dispatcher.control import pods
from dispatcher.control.context import Context
from dispatcher.control.recorder import log_fields
from dispatcher.control.runner import next_look_at_pods
from dispatcher.jobs import workloads
from dispatcher.jobs.base import Job
from dispatcher.kube.client import Scope
from dispatcher.kube.cluster import Cluster
from dispatcher.kube.controller import Controller
from dispatcher.kube.errors import Conflict, KubeError, NotFound, Refused, Unavailable
from dispatcher.lifecycle import status_text
from dispatcher.placement.capacity.model import QuotaModel
from dispatcher.placement.cycle import copies as identity
from dispatcher.placement.cycle import hub as cycle
from dispatcher.placement.cycle import worker as errands
from dispatcher.placement.cycle.copies import Ownership
from dispatcher.placement.cycle.state import why_unreadable
from dispatcher.placement.cycle.worker import (
    CheckPods,
    HubView,
    Keep,
    Launch,
    Offer,
    RemoteAction,
    StopRemote,
    Withdraw,
)
from dispatcher.placement.views import ClusterView
from manager.remote.heartbeat import HeartbeatAcker
from manager.remote.hub import Hub
from manager.remote.owned import OwnedObjects
from manager.remote.pod_health import PodHealthReporter
from manager.remote.quota_watch import QuotaWatcher
from manager.remote.setbacks import CreateFailures
from manager.remote.status import StatusReporter

_CONCURRENCY = 8
_NAME_RECHECK_SECONDS = 0.5


class RemoteSession:
    """Errands are queued here, by Workload, so that no other worker ever waits for this one."""

    def __init__(
        self,
        name: str,
        worker: Cluster,
        hub: Hub,
        context: Context,
        on_heard: Callable[[], None],
        on_state_change: Callable[[], None],
    ) -> None:
        self._name = name
        self._worker = worker
        self._hub = hub
        self._context = context
        self._on_heard = on_heard
        self._on_state_change = on_state_change
        self._origin = context.config.multi_kueue.origin
        self._controller: Controller[str] = Controller(
            f"worker {name}",
            self._errand,
            _CONCURRENCY,
            self._log_fields,
            context.load,
            self._namespace_of,
        )
        self._pod_health = PodHealthReporter(
            name, worker.client, context, self._launched, self._namespace_of
        )
        self._create_failures = CreateFailures()
        self._cleared: dict[str, int] = {}
        self._met: set[str] = set()
        # By kind: the site of any Workload that has nothing here.
        self._blank: dict[str, ClusterView] = {}
        # The Workloads whose finished job stays, each with whether its pods were seen to be over.
        self._kept: dict[str, bool] = {}
        # The kinds whose pods this worker has been seen to resize, as GKE Autopilot does.
        self._resized: set[type[Job]] = set()
        ours = {names.ORIGIN: self._origin}
        copies = worker.watch(Workload)  # the worker's own too, since they take up its quota
        self._job_stores = {
            kind: worker.watch(
                store.kind, Scope(labels=ours | store.kind.watched), tolerating=NotFound
            )
            for kind, store in context.caches.jobs.items()
        }
        self._owned = OwnedObjects(name, hub, copies, self._job_stores.values())
        copies.on_change(self._on_change)
        for store in self._job_stores.values():
            store.on_change(self._on_change)
        self._heartbeat = HeartbeatAcker(
            name, worker, context, hub.identity, on_heard, self._on_news
        )
        for watcher in worker.watchers.values():
            watcher.on_change_of_state = self._on_news
        self._quota_watcher = QuotaWatcher(
            worker, context.config, hub.identity, self._on_news, self._on_workload
        )
        self._reporter = StatusReporter(name, worker, self._heartbeat, context)

    @property
    def agent(self) -> AgentState | None:
        return self._heartbeat.agent if self._heartbeat.is_synced else None

    @property
    def is_clean(self) -> bool:
        """Whether it is known that nothing of this hub's is there."""
        watchers = (self._worker.watchers[store.kind] for store in self._job_stores.values())
        known = all(each.synced.is_set() or isinstance(each.problem, Refused) for each in watchers)
        return known and not self.uids()

    @property
    def quota_model(self) -> QuotaModel | None:
        """Not before it is known whether the worker has an agent, which it is read along with."""
        return self._quota_watcher.quota_model if self._heartbeat.is_synced else None

    async def run(self) -> None:
        """Call once the copies are listed."""
        self._enqueue_all()
        async with anyio.create_task_group() as tasks:
            for part in (self._controller, self._heartbeat, self._pod_health, self._reporter):
                tasks.start_soon(part.run)

    def enqueue(self, uid: str) -> None:
        self._controller.enqueue(uid)

    def review_kept(self) -> None:
        for uid in self._kept:
            self.enqueue(uid)

    def _enqueue_all(self) -> None:
        for uid in sorted({*self._hub.involving(self._name), *self.uids()}):
            self.enqueue(uid)
            self._hub.enqueue(uid)

    def uids(self) -> set[str]:
        return self._owned.uids()

    def site(self, uid: str, kind: str) -> ClusterView:
        """`kind` is that of the Workload's job."""
        blank = self._blank.get(kind) or self._blank.setdefault(kind, self._blank_site(kind))
        copies, jobs = self._owned.of(uid)
        create_failure, cleared = self._create_failures.of(uid), self._cleared.get(uid, 0)
        if copies or jobs or create_failure or cleared:
            return blank.but(
                copies=copies, jobs=jobs, create_failure=create_failure, cleared=cleared
            )
        return blank

    def _blank_site(self, kind: str) -> ClusterView:
        """A problem with one kind concerns no other."""
        store = self._job_stores.get(kind)
        watcher = self._worker.watchers[store.kind] if store is not None else None
        trouble = ""
        synced = watcher is None or watcher.synced.is_set()
        if watcher and watcher.problem and (isinstance(watcher.problem, Refused) or not synced):
            absent = isinstance(watcher.problem, NotFound)
            trouble = f"it has no CRD for {kind}" if absent else str(watcher.problem)
        return ClusterView(
            self._name,
            trouble=trouble,
            synced=synced,
            has_agent=self._heartbeat.has_agent,
            quota_model=self.quota_model,
            quota_error=self._quota_watcher.quota_error,
        )

    def _on_news(self) -> None:
        self._blank.clear()
        self._enqueue_all()
        self._on_state_change()

    def _on_workload(self, workload: Workload) -> None:
        if quota_model := self.quota_model:
            self._hub.note_change(self._name, quota_model, quota_model.hub_uid(workload))

    def _on_change(self, remote: Object) -> None:
        self._on_heard()
        for uid in self._owned.whose(remote):
            self.enqueue(uid)
            self._hub.enqueue(uid)
            if isinstance(remote, Job):
                self._pod_health.note(uid, remote)

    def _launched(self, uid: str) -> tuple[Workload, Job | None] | None:
        """The hub's Workload and its job here, if it is committed to this worker."""
        hub = self._hub.view(uid, self._name)
        if (
            not hub
            or hub.workload.status.cluster_name != self._name
            or why_unreadable(hub.workload)
        ):
            return None
        _, remote = cycle.on_worker(hub.workload, self.site(uid, hub.kind), self._origin)
        return hub.workload, remote

    def _namespace_of(self, uid: str) -> str:
        workload = self._hub.workload(uid)
        return workload.namespace if workload else ""

    def _log_fields(self, uid: str) -> dict[str, str]:
        hub = self._hub.view(uid, self._name)
        fields = log_fields(hub.workload) if hub else {"trace_id": Position(uid).trace_id}
        return fields | {"cluster": self._name}

    async def _errand(self, uid: str) -> None:
        hub, now = self._hub.view(uid, self._name), self._context.clock()
        site = self.site(uid, hub.kind if hub else "")
        if not site.synced or not self._may_touch(uid, hub, site):
            return
        status = hub.workload.status if hub and not hub.workload.finished else WorkloadStatus()
        if status.cluster_name != self._name:
            self._cleared.pop(uid, None)
            if self._name not in status.nominated_cluster_names:
                self._create_failures.forget(uid)
        action = errands.next_action(hub, site, self._origin, now)
        if not isinstance(action, Keep):
            self._kept.pop(uid, None)
        await self._run(uid, action, site, now)

    async def _run(self, uid: str, action: RemoteAction, site: ClusterView, now: Instant) -> None:
        match action:
            case Wait(until):
                if until:
                    self._controller.enqueue_after(uid, (until - now).total_seconds())
            case Offer():
                await self._offer(action, now)
            case Withdraw(copy, ownership, why):
                await self._worker.perform(Delete(copy))
                self._create_failures.turned_down(ownership, why, now)
                self._hub.enqueue(uid)
            case Launch():
                await self._launch(action)
            case StopRemote():
                with self._pod_health.following_eviction(uid):
                    await self._recall(action, site)
            case Keep():
                await self._keep(action, now)
            case Update() | UpdateStatus() | Delete():
                await self._worker.perform(action)

    async def _offer(self, offer: Offer, now: Instant) -> None:
        workload, job, ownership = offer.workload, offer.job, offer.ownership
        suffix = identity.new_suffix(self._context.random.choice)
        copy = identity.copy_of(workload, ownership, self._name, suffix, now)
        if job and type(job) in self._resized:
            with suppress(KubeError):  # the launch would meet the same, and report it
                draft = identity.job_for(
                    workloads.unstarted(job, workload), copy, ownership, self._name
                )
                stored = await self._worker.client.create(draft, dry_run=True)
                copy = workloads.sized_like(copy, stored)
        await self._create(copy, ownership)
        if admission := workload.status.admission:
            self._context.metrics.offered.labels(admission.cluster_queue, self._name).inc()

    async def _keep(self, keep: Keep, now: Instant) -> None:
        """It holds no quota, so it may stay only while nothing of it runs."""
        job, uid = keep.job, keep.workload.uid
        over = self._kept.setdefault(uid, not job.may_leave_pods)
        if not over and now >= keep.tidy_by:
            if await self._unfinished_pods(keep.workload):
                return await self._worker.perform(Delete(job))
            over = self._kept[uid] = True
        until = keep.until if over else min(keep.tidy_by, keep.until)
        self._controller.enqueue_after(uid, (until - now).total_seconds())

    def _may_touch(self, uid: str, hub: HubView | None, site: ClusterView) -> bool:
        """With `gcInterval: 0`, what belongs to a Workload that we never saw is left alone."""
        if hub and (site.copies or site.jobs):
            self._met.add(uid)
        elif not (site.copies or site.jobs):
            self._met.discard(uid)
        return bool(hub or uid in self._met or self._context.config.multi_kueue.gc_interval)

    async def _create(self, new: Object, ownership: Ownership) -> None:
        try:
            await self._worker.perform(Create(identity.signed(new, self._hub.identity)))
        except (Refused, Unavailable) as error:
            # Each copy has a new name, which would make each refusal look like news.
            why = str(error).replace(f' "{new.name}"', "").replace(new.name, "it")
            why = why if isinstance(new, Workload) else str(error)
            self._set_back(ownership, why, final=isinstance(error, Refused))
            raise
        self._create_failures.overcome(ownership.workload_uid)

    async def _launch(self, launch: Launch) -> None:
        job, ownership = launch.job, launch.ownership
        create_failure = self._create_failures.of(ownership.workload_uid)
        if create_failure and create_failure.cycle == ownership.cycle and create_failure.final:
            return  # the hub is about to pass this worker over
        try:
            await self._create(job, ownership)
        except Conflict:
            await self._name_is_taken(job, ownership)
        except Refused as refusal:
            self._trace(launch, str(refusal))
        else:
            self._trace(launch)
            stored = self._job_stores[job.resource.kind].get(job.key)
            if stored and workloads.drift(launch.workload, stored) == workloads.OTHER_RESOURCES:
                self._resized.add(type(job))
            latency = status_text.seconds_with_quota(launch.workload, self._context.clock())
            self._context.metrics.dispatch_latency.labels(self._name).observe(latency)

    async def _name_is_taken(self, job: Job, ownership: Ownership) -> None:
        holder = await self._worker.read(type(job), job.key)
        found = identity.ownership_of(self._owned.marked(holder)) if holder else None
        what = f"{job.resource.kind} {job.key}"
        if holder and not self._owned.is_ours(holder):
            self._set_back(ownership, f"someone else's {what} exists there", final=True)
        elif found != ownership:
            # A predecessor, which its own errand is removing.
            self._set_back(
                ownership, f"an earlier {what} is still being removed there", final=False
            )
            self._controller.enqueue_after(ownership.workload_uid, _NAME_RECHECK_SECONDS)

    async def _recall(self, recall: StopRemote, site: ClusterView) -> None:
        workload, winner = recall.workload, recall.winner
        ownership = Ownership(self._origin, workload.uid, winner.cycle)
        store, live = self._job_stores.get(winner.kind), None
        if store is not None:
            live = await self._worker.read(store.kind, Key(workload.namespace, winner.job))
        live = live and self._owned.marked(live)
        match step := errands.next_stop_step(site.copy_named(winner.copy), live, ownership):
            case Wait():
                pass
            case Update() | Delete():
                await self._worker.perform(step)
            case CheckPods():
                await self._check_pods(workload)

    async def _unfinished_pods(self, workload: Workload) -> list[Pod]:
        listed = await pods.on_worker(self._worker.client, workload, self._origin)
        return [pod for pod in listed if not pod.finished]

    async def _check_pods(self, workload: Workload) -> None:
        unfinished = await self._unfinished_pods(workload)
        for orphan in unfinished:
            if not orphan.deleting:
                with suppress(Conflict):
                    await self._worker.client.delete(orphan)
        if unfinished:
            now = self._context.clock()
            pause = next_look_at_pods(workload, now) - now
            self._controller.enqueue_after(workload.uid, pause.total_seconds())
        else:
            self._cleared[workload.uid] = workload.cycle
            self._hub.enqueue(workload.uid)

    def _set_back(self, ownership: Ownership, why: str, *, final: bool) -> None:
        self._create_failures.not_created(ownership, why, self._context.clock(), final=final)
        self._hub.enqueue(ownership.workload_uid)

    def _trace(self, launch: Launch, error: str = "") -> None:
        admitted, now = launch.workload.admitted, self._context.clock()
        since = admitted.last_transition_time if admitted else now
        position = status_text.position_of(launch.workload).under("launch")
        span = position.span(f"launch on {self._name}", since, now, {"cluster": self._name}, error)
        self._context.tracing.emit(span)
