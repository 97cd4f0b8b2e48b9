"""Takes each job and its Workload one step at a time. Every write wakes it for the next."""

from collections.abc import Callable, Iterable
from itertools import chain

import anyio

from dispatcher.api import names
from dispatcher.api.actions import Action, Create, Later, Update, UpdateStatus, Wait, Write
from dispatcher.api.conditions import Why
from dispatcher.api.core import Namespace, PriorityClass
from dispatcher.api.meta import Instant, Key, Object
from dispatcher.api.queues import ClusterQueue, LocalQueue, WorkloadPriorityClass
from dispatcher.api.workload import Workload
from dispatcher.control import ancestry, lifecycle, progress, retention, story
from dispatcher.control.chronicle import log_fields
from dispatcher.control.context import Context, JobKey
from dispatcher.control.lifecycle import Ask, Case
from dispatcher.control.runner import Runner
from dispatcher.jobs.base import Job
from dispatcher.kube.controller import Controller
from dispatcher.kube.errors import Refused
from dispatcher.kube.events import reference_to
from dispatcher.kube.leisure import Leisure
from dispatcher.queueing import transitions
from dispatcher.queueing.books import matters
from dispatcher.queueing.scheduler import Scheduler

RunnerChoice = Callable[[Workload, Job | None], Runner]

_CONCURRENCY = 8
# How long a write that only informs people waits to be overtaken.
_PATIENCE_SECONDS = 0.4


class Reconciler:
    def __init__(self, context: Context, scheduler: Scheduler, runner_for: RunnerChoice) -> None:
        self._context = context
        self._caches = caches = context.caches
        self._scheduler = scheduler
        self._runner_for = runner_for
        self._controller: Controller[JobKey] = Controller(
            "reconcile", self._reconcile, _CONCURRENCY, self._log_fields, context.rush
        )
        self._leisure: Leisure[JobKey] = Leisure(self._controller.wake, context.rush)
        self._running = False
        self._refusals: dict[JobKey, str] = {}
        # Jobs that have a queue label and no Workload, for want of something else.
        self._hindered: set[JobKey] = set()
        self._workloads = caches.workloads.index(lambda workload: [caches.key_of(workload)])
        self._by_class = caches.workloads.index(_priority_classes)
        self._jobs_by_class = [store.index(_priority_classes) for store in caches.jobs.values()]
        for store in caches.setup:
            store.listen(self._on_setup)
        for store in caches.jobs.values():
            store.on_change(self._on_job)
        caches.workloads.listen(self._on_workload)

    async def run(self) -> None:
        self._running = True
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._controller.run)
            tasks.start_soon(self._leisure.run)

    def wake(self, workload: Workload) -> None:
        self._controller.wake(self._caches.key_of(workload))

    def review(self, workload: Workload) -> None:
        """At leisure, unless it holds quota or its job has yet to be concluded."""
        if workload.holds_quota or (workload.finished and workload.metadata.finalizers):
            self.wake(workload)
        else:
            self._leisure.ask(self._caches.key_of(workload), _PATIENCE_SECONDS * self._running)

    def explain(self, workload: Workload) -> None:
        """Its reason for waiting has changed. Whoever opens a gate waits for that."""
        if workload.spec.preemption_gates:
            self.wake(workload)
        else:
            self.review(workload)

    def _log_fields(self, key: JobKey) -> dict[str, str]:
        return next(map(log_fields, self._workloads[key]), {})

    def _on_job(self, job: Job) -> None:
        key = JobKey(job.resource.kind, job.key)
        if self._running or key not in self._workloads or not _is_at_rest(job):
            self._controller.wake(key)

    def _on_workload(self, old: Workload | None, new: Workload | None) -> None:
        for workload in filter(None, (old, new)):
            if self._running:
                self.wake(workload)
            else:  # most were left as they should be by the last leader
                self.review(workload)
        if new and not old and not new.owner:
            self._wake_all(key for key in self._hindered if key.key.namespace == new.namespace)

    def _on_setup(self, old: Object | None, new: Object | None) -> None:
        changed = new or old
        if old and new and not matters(old, new):
            return
        if isinstance(changed, Namespace | PriorityClass | WorkloadPriorityClass):
            self._wake_all(self._hindered)
        for workload in self._affected_by(changed):
            self.review(workload)

    def _affected_by(self, changed: Object | None) -> Iterable[Workload]:
        books = self._scheduler.books
        match changed:
            case LocalQueue():
                return (each.workload for each in books.members(changed.key))
            case ClusterQueue():
                return (each.workload for each in books.under(changed.name))
            case WorkloadPriorityClass():
                jobs = (job for index in self._jobs_by_class for job in index[changed.name])
                keys = (JobKey(job.resource.kind, job.key) for job in jobs)
                return chain(self._by_class[changed.name], *(self._workloads[key] for key in keys))
            case _:
                return ()

    def _wake_all(self, keys: Iterable[JobKey]) -> None:
        for key in keys:
            self._controller.wake(key)

    async def _reconcile(self, key: JobKey) -> None:
        with self._leisure.turn(key) as at_leisure:
            await self._step(key, at_leisure)

    async def _step(self, key: JobKey, at_leisure: bool) -> None:
        self._controller.cancel_timer(key)
        await self._confirm_job(key)
        job, workloads = self._caches.job(key), self._workloads[key]
        own = next((each for each in workloads if job and self._caches.job_of(each)), None)
        if job and (release := lifecycle.let_go(job, own)):
            return await self._write(key, release)
        actions = [await self._next_action(key, workload) for workload in workloads]
        self._hindered.discard(key)
        if job and not own and await self._needs_workload(job):
            actions.append(self._first_action(key, job))
        if not any(isinstance(action, Later) for action in actions):
            self._leisure.withdraw(key)
        for action in actions:
            await self._act(key, action, at_leisure)
        self._refusals.pop(key, None)

    async def _confirm_job(self, key: JobKey) -> None:
        """Whether a job was deleted is too grave to take from a cache that may lag."""
        if key.kind in self._caches.jobs and any(
            not (workload.finished or (workload.evicted and workload.holds_quota))
            and (workload.deleting or not self._caches.job_of(workload))
            for workload in self._workloads[key]
        ):
            await self._context.cluster.read(self._caches.jobs[key.kind].kind, key.key)

    async def _needs_workload(self, job: Job) -> bool:
        return not await ancestry.has_queued_ancestor(self._context, job.namespace, job)

    def _first_action(self, key: JobKey, job: Job) -> Action:
        prebuilt = self._caches.workloads.get(Key(job.namespace, job.prebuilt_workload))
        step = lifecycle.first_step(job, prebuilt, self._scheduler.setup, self._context.clock())
        if lifecycle.wants_queueing(job, self._scheduler.setup) and not job.outcome:
            self._hindered.add(key)
        return _announcing(Wait(), job, story.waiting(step)) if isinstance(step, Why) else step

    async def _next_action(self, key: JobKey, workload: Workload) -> Action:
        case, now = self._case(workload), self._context.clock()
        config = self._context.config
        step = lifecycle.next_step(case, self._scheduler, now)
        if isinstance(step, Ask):
            step = await self._ask(step, workload, case.job, now)
        if workload.holds_quota:
            self._wake_at(key, progress.next_deadline(workload, config.wait_for_pods_ready, now))
        elif (backoff_ends := transitions.requeue_at(workload)) and backoff_ends > now:
            self._wake_at(key, backoff_ends)
        if step == Wait() and not workload.holds_quota:
            step = self._expire(workload, case.job, now)
        return _announcing(step, case.job, story.standing(workload))

    def _expire(self, workload: Workload, job: Job | None, now: Instant) -> Action:
        if workload.finished and names.IN_USE in workload.metadata.finalizers:
            return Wait()  # its job does not show the result yet
        policy = self._context.config.object_retention_policies.workloads
        return retention.next_step(workload, job, policy, now)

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
                return self._run(runner, workload, job, now)
            case Ask.STOP:
                stopping = await runner.stop(workload, job, now)
                return stopping or lifecycle.once_stopped(workload, self._scheduler, now)
            case Ask.REST:
                return runner.rest(job, now) if job else Wait()
            case Ask.CONCLUDE:
                concluding = runner.conclude(workload, job, now) if job else None
                return concluding or lifecycle.once_concluded(workload)

    def _run(self, runner: Runner, workload: Workload, job: Job | None, now: Instant) -> Action:
        """What ends the run comes first, and what only informs people last."""
        seen, policy = runner.sight(workload, job, now), self._context.config.wait_for_pods_ready
        news = progress.next_step(workload, seen, policy, now)
        if isinstance(news, UpdateStatus):
            return news
        step = runner.run(workload, job, now)
        return news if news and isinstance(step, Later | Wait) else step

    def _wake_at(self, key: JobKey, when: Instant | None) -> None:
        if when:
            self._controller.wake_in(key, (when - self._context.clock()).total_seconds())

    async def _act(self, key: JobKey, action: Action, at_leisure: bool) -> None:
        match action:
            case Wait(until):
                self._wake_at(key, until)
            case Later(write) if at_leisure:
                await self._write(key, write)
                self._leisure.ask(key, _PATIENCE_SECONDS / 4)  # one may call for another
            case Later():
                self._leisure.ask(key, _PATIENCE_SECONDS)
            case _:
                await self._write(key, action)

    async def _write(self, key: JobKey, write: Write) -> None:
        try:
            await self._context.cluster.perform(write)
        except Refused as refusal:
            if self._refusals.get(key) != str(refusal):
                self._refusals[key] = str(refusal)
                await self._report(key, write, Why("WriteRefused", str(refusal)))
            raise

    async def _report(self, key: JobKey, write: Write, refusal: Why) -> None:
        job = self._caches.job(key)
        self._context.events.post(reference_to(job or write.object), refusal, warning=True)
        if job and isinstance(write, Create):  # there is no Workload to say why it waits
            explained = job.with_annotation(names.STATUS, story.waiting(refusal))
            await self._context.cluster.perform(Update(explained))


def _is_at_rest(job: Job) -> bool:
    return (job.suspended or job.outcome is not None) and not job.deleting


def _priority_classes(found: Workload | Job) -> list[str]:
    ref = found.spec.priority_class_ref if isinstance(found, Workload) else None
    name = ref.name if ref else found.labels.get(names.PRIORITY_CLASS)
    return [name] if name else []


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
