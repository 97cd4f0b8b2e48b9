"""Takes each job and its Workload one step at a time. Every write wakes it for the next."""

from collections.abc import Callable, Iterable
from datetime import timedelta

from dispatcher.api import names
from dispatcher.api.actions import Action, Later, Update, Wait, Write
from dispatcher.api.conditions import Why
from dispatcher.api.core import Namespace, PriorityClass
from dispatcher.api.meta import Instant, Key, Object
from dispatcher.api.queues import ClusterQueue, LocalQueue, WorkloadPriorityClass
from dispatcher.api.workload import Workload
from dispatcher.control import lifecycle, story
from dispatcher.control.context import Context, JobKey
from dispatcher.control.lifecycle import Ask, Case
from dispatcher.control.runner import Runner
from dispatcher.jobs.base import Job
from dispatcher.kube.controller import Controller
from dispatcher.kube.errors import Refused
from dispatcher.kube.events import reference_to
from dispatcher.queueing import transitions
from dispatcher.queueing.books import matters
from dispatcher.queueing.scheduler import Scheduler

RunnerChoice = Callable[[Workload, Job | None], Runner]

_CONCURRENCY = 8
# How long a write that only informs people waits to be overtaken.
_PATIENCE = timedelta(seconds=0.4)


class Reconciler:
    def __init__(self, context: Context, scheduler: Scheduler, runner_for: RunnerChoice) -> None:
        self._context = context
        self._caches = caches = context.caches
        self._scheduler = scheduler
        self._runner_for = runner_for
        self._controller: Controller[JobKey] = Controller(
            "reconcile", self._reconcile, _CONCURRENCY
        )
        self._due: dict[JobKey, Instant] = {}
        self._refusals: dict[JobKey, str] = {}
        # Jobs that have a queue label and no Workload, for want of something else.
        self._hindered: set[JobKey] = set()
        self._workloads = caches.workloads.index(lambda workload: [caches.key_of(workload)])
        for store in caches.setup:
            store.listen(self._on_setup)
        for store in caches.jobs.values():
            store.on_change(self._on_job)
        caches.workloads.listen(self._on_workload)

    async def run(self) -> None:
        await self._controller.run()

    def wake(self, workload: Workload) -> None:
        self._controller.wake(self._caches.key_of(workload))

    def _on_job(self, job: Job) -> None:
        self._controller.wake(JobKey(job.resource.kind, job.key))

    def _on_workload(self, old: Workload | None, new: Workload | None) -> None:
        for workload in filter(None, (old, new)):
            self.wake(workload)
        if new and not old and not new.owner:
            self._wake_all(key for key in self._hindered if key.key.namespace == new.namespace)

    def _on_setup(self, old: Object | None, new: Object | None) -> None:
        changed = new or old
        if old and new and not matters(old, new):
            return
        if isinstance(changed, Namespace | PriorityClass | WorkloadPriorityClass):
            self._wake_all(self._hindered)
        self._wake_all(map(self._caches.key_of, self._affected_by(changed)))

    def _affected_by(self, changed: Object | None) -> Iterable[Workload]:
        books = self._scheduler.books
        match changed:
            case LocalQueue():
                return (each.workload for each in books.members(changed.key))
            case ClusterQueue():
                return (each.workload for each in books.under(changed.name))
            case WorkloadPriorityClass():
                return (each.workload for each in books.standings.values())
            case _:
                return ()

    def _wake_all(self, keys: Iterable[JobKey]) -> None:
        for key in keys:
            self._controller.wake(key)

    async def _reconcile(self, key: JobKey) -> None:
        self._controller.cancel_timer(key)
        await self._confirm_job(key)
        job, workloads = self._caches.job(key), self._workloads[key]
        actions = [await self._next_action(workload) for workload in workloads]
        self._hindered.discard(key)
        if job and not any(each.owner and each.owner.uid == job.uid for each in workloads):
            actions.append(self._first_action(key, job))
        if not any(isinstance(action, Later) for action in actions):
            self._due.pop(key, None)
        for action in actions:
            await self._act(key, action)
        self._refusals.pop(key, None)

    async def _confirm_job(self, key: JobKey) -> None:
        """Whether a job was deleted is too grave to take from a cache that may lag."""
        if key.kind in self._caches.jobs and any(
            not (workload.finished or (workload.evicted and workload.holds_quota))
            and (workload.deleting or not self._caches.job_of(workload))
            for workload in self._workloads[key]
        ):
            await self._context.cluster.read(self._caches.jobs[key.kind].kind, key.key)

    def _first_action(self, key: JobKey, job: Job) -> Action:
        prebuilt = self._caches.workloads.get(Key(job.namespace, job.prebuilt_workload))
        step = lifecycle.first_step(job, prebuilt, self._scheduler.setup, self._context.clock())
        if job.queue and not job.outcome:
            self._hindered.add(key)
        return _announcing(Wait(), job, story.waiting(step)) if isinstance(step, Why) else step

    async def _next_action(self, workload: Workload) -> Action:
        case, now = self._case(workload), self._context.clock()
        step = lifecycle.next_step(case, self._scheduler, now)
        if isinstance(step, Ask):
            step = await self._ask(step, workload, case.job, now)
        if isinstance(step, Wait) and not workload.holds_quota and not workload.finished:
            step = Wait(step.until or transitions.requeue_at(workload))
        return _announcing(step, case.job, story.standing(workload))

    def _case(self, workload: Workload) -> Case:
        job = self._caches.job_of(workload)
        if job and (job.outcome or not job.deleting):
            return Case(workload, job)
        orphaned = names.JOB_UID in workload.labels and not workload.metadata.owner_references
        return Case(
            workload, None, orphaned or self._caches.key_of(workload).kind in self._caches.jobs
        )

    async def _ask(self, ask: Ask, workload: Workload, job: Job | None, now: Instant) -> Action:
        runner = self._runner_for(workload, job)
        match ask:
            case Ask.RUN:
                return runner.run(workload, job, now)
            case Ask.STOP:
                stopping = await runner.stop(workload, job, now)
                return stopping or lifecycle.once_stopped(workload, self._scheduler, now)
            case Ask.REST:
                return runner.rest(job, now) if job else Wait()
            case Ask.CONCLUDE:
                concluding = runner.conclude(workload, job, now) if job else None
                return concluding or lifecycle.once_concluded(workload)

    async def _act(self, key: JobKey, action: Action) -> None:
        now = self._context.clock()
        match action:
            case Wait(until):
                if until:
                    self._controller.wake_in(key, (until - now).total_seconds())
            case Later(write):
                due = self._due.setdefault(key, now + _PATIENCE)
                if now < due:
                    self._controller.wake_in(key, (due - now).total_seconds())
                else:
                    self._due[key] = now + _PATIENCE / 4  # one may call for another, but no flood
                    await self._write(key, write)
            case _:
                await self._write(key, action)

    async def _write(self, key: JobKey, write: Write) -> None:
        try:
            await self._context.cluster.perform(write)
        except Refused as refusal:
            if self._refusals.get(key) != str(refusal):
                self._refusals[key] = str(refusal)
                about = reference_to(self._caches.job(key) or write.object)
                self._context.events.post(about, Why("WriteRefused", str(refusal)), warning=True)
            raise


def _announcing(action: Action, job: Job | None, standing: str | None) -> Action:
    """Keep the job's status annotation true: for free if the job is written anyway."""
    if job is None or standing is None or names.ORIGIN in job.labels:
        return action
    if job.annotations.get(names.STATUS) == standing:
        return action
    match action:
        case Update(Job() as changed):
            return Update(changed.with_annotation(names.STATUS, standing))
        case Wait():
            return Later(Update(job.with_annotation(names.STATUS, standing)))
        case _:
            return action
