"""Performs on one worker the actions that `placement.cycle.worker` returns."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta

from dispatcher.api.actions import Create, Delete, Update, UpdateStatus, Wait
from dispatcher.api.meta import Instant, Key, Object
from dispatcher.api.pods import Pod
from dispatcher.api.workload import Workload
from dispatcher.backoff import Backoff
from dispatcher.control import pods
from dispatcher.control.context import Context, JobKey
from dispatcher.control.job_stores import JobStores
from dispatcher.jobs import workloads
from dispatcher.jobs.base import Job
from dispatcher.jobs.composite import Composite
from dispatcher.jobs.leaderworkerset import LeaderWorkerReplica, LeaderWorkerSet
from dispatcher.jobs.pod_group import GroupOfPods
from dispatcher.jobs.prerequisites import needs_of
from dispatcher.jobs.trainjob import TrainJob
from dispatcher.kube.cluster import Cluster
from dispatcher.kube.errors import Conflict, KubeError, Refused, Unavailable
from dispatcher.lifecycle import spans
from dispatcher.placement.cycle import copies, state
from dispatcher.placement.cycle.copies import ownership_of
from dispatcher.placement.cycle.worker import (
    CheckPods,
    Keep,
    Launch,
    Offer,
    PassProgressOn,
    RemoteAction,
    SaveProgress,
    StopRemote,
    Withdraw,
    stop,
)
from dispatcher.placement.views import ClusterView, CreateFailure
from manager.managed.worker import ManagedWorker
from manager.remote import runtimes
from manager.remote.hub import Hub
from manager.remote.owned import OwnedObjects
from manager.remote.progress import ProgressWriter

_RECREATION_TIMEOUT = timedelta(seconds=10)
_NAME_RECHECK = timedelta(seconds=0.5)
# A create that is refused writes nothing, so it may be tried often.
_RETRY = Backoff(0.25, 8)


@dataclass
class Progress:
    """What a session remembers about one Workload. A new session finds all of it out again."""

    failure: CreateFailure | None = None
    failures: int = 0
    stopped_cycle: int = 0
    # Whether the Workload existed while it had objects on this worker.
    seen: bool = False
    # None unless its finished job is kept, and then whether its pods are known to have ended.
    pods_ended: bool | None = None
    pods_deleted: bool = False


class Executor:
    def __init__(
        self,
        name: str,
        worker: Cluster,
        jobs: JobStores,
        owned: OwnedObjects,
        hub: Hub,
        context: Context,
        managed: ManagedWorker | None,
    ) -> None:
        self._managed = managed
        self._progress_writer = ProgressWriter(name, worker, context)
        self._name = name
        self._worker = worker
        self._jobs = jobs
        self._owned = owned
        self._hub = hub
        self._context = context
        # The kinds whose pods this worker has been seen to resize, as GKE Autopilot does.
        self._resized: set[type[Job]] = set()

    async def perform(
        self, action: RemoteAction, view: ClusterView, progress: Progress
    ) -> Instant | None:
        """Perform one action, and return when to look again if no event would say so."""
        match action:
            case Offer():
                await self._offer(action, view, progress)
            case Withdraw(workload, copy, why):
                await self._worker.perform(Delete(copy))
                pause = state.backoff(workload, progress.failures + 1)
                self._note_failure(workload, progress, why, pause)
            case Launch():
                return await self._launch(action, view, progress)
            case Keep():
                return await self._keep(action, progress)
            case PassProgressOn():
                await self._progress_writer.pass_on(action)
            case SaveProgress():
                await self._progress_writer.save(action)
            case StopRemote():
                return await self._stop(action, view, progress)
            case Create() | Update() | UpdateStatus() | Delete():
                await self._worker.perform(action)
            case Wait(until):
                return until
        return None

    async def _offer(self, offer: Offer, view: ClusterView, progress: Progress) -> None:
        workload, job, context = offer.workload, offer.job, self._context
        ownership = copies.ownership_for(workload, self._hub.identity.origin)
        suffix = copies.new_suffix(context.random.choice)
        copy = copies.copy_of(workload, ownership, self._name, suffix, context.clock())
        if self._managed:
            with self._noting_failure(workload, progress):
                await self._managed.namespaces.prepare(workload)
            copy = self._managed.adapted_copy(copy, workload, view)
        if job and not view.has_agent:
            copy = workloads.as_kueue_would_write(copy, job)
        if job and type(job) in self._resized:
            with suppress(KubeError):  # The launch would meet the same error, and report it.
                job = workloads.unstarted(job, workload)
                draft = copies.job_for(job, copy, ownership, self._name)
                stored = await self._worker.client.create(draft, dry_run=True)
                copy = workloads.sized_like(copy, stored)
        await self._create(copy, workload, progress)
        if admission := workload.status.admission:
            context.metrics.offered.labels(admission.cluster_queue, self._name).inc()

    async def _launch(
        self, launch: Launch, view: ClusterView, progress: Progress
    ) -> Instant | None:
        workload, context = launch.workload, self._context
        if progress.failure and progress.failure.cycle == workload.cycle and progress.failure.final:
            return None  # The hub is about to pass this worker over.
        if (job := await self._with_dependencies(launch, view, progress)) is None:
            return None
        if isinstance(job, TrainJob):
            with self._noting_failure(workload, progress):
                pool = self._managed.pool_name if self._managed else ""
                job = await runtimes.prepared(self._worker.client, job, launch.copy, pool)
            if job is None:
                return context.clock() + _NAME_RECHECK
        elif isinstance(job, LeaderWorkerReplica):
            job = job.joining(self._worker.cache(LeaderWorkerSet).get(job.parent.key))
        job = job if view.has_agent else job.for_kueue()
        if launch.earlier:
            with self._noting_failure(workload, progress):
                job = await self._progress_writer.prepared(job, launch.earlier)
        try:
            await self._create(job, workload, progress)
        except Conflict:
            if isinstance(job, LeaderWorkerReplica) and job.parent.uid:
                raise  # Another replica has joined the set first.
            return await self._find_namesake(launch, progress)
        except Refused as refusal:
            context.tracing.emit(spans.launch(workload, self._name, context.clock(), str(refusal)))
            return None
        if not launch.copy.adopted:  # Otherwise only a replacement has joined its group.
            self._note_launch(workload, job)
        return None

    async def _with_dependencies(
        self, launch: Launch, view: ClusterView, progress: Progress
    ) -> Job | None:
        """Return the job as its worker needs it, or None while a dependency is missing."""
        workload, managed = launch.workload, self._managed
        if managed is None:
            if not (view.is_outdated(launch.copy) and needs_of(workload)):
                return launch.job
            self._note_not_created(workload, progress, "it has just ceased to be managed", True)
            return None
        if view.connecting:
            return None
        job = await managed.adapted_job(launch.job, launch.copy, view)
        managed.track(workload, launch.copy, job)
        obstacle = managed.dependencies.obstacle_for(workload.uid)
        if obstacle and obstacle.why:
            self._note_not_created(workload, progress, *obstacle)
        return None if obstacle else job

    def _note_launch(self, workload: Workload, job: Job) -> None:
        context = self._context
        context.tracing.emit(spans.launch(workload, self._name, context.clock()))
        kind = job.resource.qualified_kind
        stored = None if isinstance(job, Composite) else self._jobs[kind].get(job.key)
        if stored and workloads.drift(workload, stored) == workloads.OTHER_RESOURCES:
            self._resized.add(type(job))
        latency = spans.seconds_with_quota(workload, context.clock())
        context.metrics.dispatch_latency.labels(self._name).observe(latency)

    async def _find_namesake(self, launch: Launch, progress: Progress) -> Instant | None:
        """Find out whose job has the name, after a launch has met a conflict."""
        workload, job = launch.workload, launch.job
        holder, what = await self._jobs.read(*JobKey.of(job)), f"{job.resource.kind} {job.key}"
        if isinstance(job, GroupOfPods):
            why = "another Pod there has the name of one of its own"
            self._note_not_created(workload, progress, why, False)
            return self._context.clock() + _NAME_RECHECK
        if holder and not self._owned.is_ours(holder):
            self._note_not_created(workload, progress, f"someone else's {what} exists there", True)
        elif not holder or ownership_of(self._owned.marked(holder)) != ownership_of(job):
            why = f"an earlier {what} is still being removed there"
            self._note_not_created(workload, progress, why, False)
            return self._context.clock() + _NAME_RECHECK
        return None

    async def _keep(self, keep: Keep, progress: Progress) -> Instant | None:
        """Delete the pods that a finished job still runs, since it holds no quota."""
        now = self._context.clock()
        if progress.pods_ended is None:
            progress.pods_ended, progress.pods_deleted = not keep.job.may_leave_pods, False
        if progress.pods_ended or now < keep.pods_deadline:
            return keep.until if progress.pods_ended else min(keep.pods_deadline, keep.until)
        running = [pod for pod in await self._unfinished_pods(keep.workload) if not pod.deleting]
        if running and progress.pods_deleted:  # Its operator has made them again.
            await self._worker.perform(Delete(keep.job))
            return None
        for pod in running:
            with suppress(Conflict):
                await self._worker.client.delete(pod)
        progress.pods_ended, progress.pods_deleted = not running, bool(running)
        return min(now + _RECREATION_TIMEOUT, keep.until) if running else keep.until

    async def _stop(
        self, stopping: StopRemote, view: ClusterView, progress: Progress
    ) -> Instant | None:
        workload = stopping.workload
        winner, live = state.winner_of(workload), None
        if winner and winner.kind in self._jobs:
            live = await self._jobs.read(winner.kind, Key(workload.namespace, winner.job))
        step = stop(workload, view, live and self._owned.marked(live), stopping.hub_job)
        if not isinstance(step, CheckPods):
            return await self.perform(step, view, progress)
        unfinished = await self._unfinished_pods(workload)
        for orphan in (pod for pod in unfinished if not pod.deleting):
            with suppress(Conflict):
                await self._worker.client.delete(orphan)
        if unfinished:
            return pods.next_look(workload, self._context.clock())
        progress.stopped_cycle = workload.cycle
        self._hub.workloads.enqueue(workload.uid)
        return None

    async def _unfinished_pods(self, workload: Workload) -> list[Pod]:
        listed = await pods.on_worker(self._worker.client, workload, self._context.config)
        return [pod for pod in listed if not pod.finished]

    async def _create(self, new: Object, workload: Workload, progress: Progress) -> None:
        with self._noting_failure(
            workload, progress, new.name if isinstance(new, Workload) else ""
        ):
            await self._worker.perform(Create(copies.signed(new, self._hub.identity)))
        progress.failure = None  # The count stays, since the worker may still turn the copy down.

    @contextmanager
    def _noting_failure(
        self, workload: Workload, progress: Progress, copy: str = ""
    ) -> Iterator[None]:
        try:
            yield
        except (Refused, Unavailable) as error:
            why = str(error)
            if copy:  # Its random name would make each refusal look new.
                why = why.replace(f' "{copy}"', "").replace(copy, "it")
            self._note_not_created(workload, progress, why, isinstance(error, Refused))
            raise

    def _note_not_created(
        self, workload: Workload, progress: Progress, why: str, final: bool
    ) -> None:
        pause = timedelta(seconds=_RETRY.seconds(progress.failures + 1, workload.key))
        self._note_failure(workload, progress, why, pause, final)

    def _note_failure(
        self, workload: Workload, progress: Progress, why: str, pause: timedelta, final: bool = True
    ) -> None:
        earlier, now = progress.failure, self._context.clock()
        since = earlier.since if earlier and earlier.cycle == workload.cycle else now
        progress.failure = CreateFailure(workload.cycle, why, since, final, now + pause)
        progress.failures += 1
        self._hub.workloads.enqueue(workload.uid)
