"""Takes each job and its Workload one step at a time. Every write wakes it for the next."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

import anyio
import msgspec

from dispatcher.api import names
from dispatcher.api.actions import Action, Later, Update, UpdateStatus, Wait, Write
from dispatcher.api.conditions import Why
from dispatcher.api.core import Namespace, PriorityClass
from dispatcher.api.meta import Instant, Key, Object
from dispatcher.api.queues import ClusterQueue, LocalQueue, WorkloadPriorityClass
from dispatcher.api.workload import Workload
from dispatcher.control import owners
from dispatcher.control.context import Context, JobKey
from dispatcher.control.recorder import log_fields
from dispatcher.control.runner import Runner
from dispatcher.jobs.base import Job
from dispatcher.kube import failures
from dispatcher.kube.controller import Controller
from dispatcher.kube.errors import KubeError, Refused, Stale, WebhookFailed
from dispatcher.kube.events import reference_to
from dispatcher.kube.low_priority import Leisure
from dispatcher.lifecycle import annotations, readiness, retention, status_text, steps
from dispatcher.lifecycle.steps import Ask, Case
from dispatcher.placement.cycle.state import why_unreadable
from dispatcher.queueing import transitions
from dispatcher.queueing.cache import matters
from dispatcher.queueing.scheduler import Scheduler

RunnerChoice = Callable[[Workload, Job | None], Runner]

_CONCURRENCY = 8
# How long a write that only informs people waits to be overtaken.
_PATIENCE_SECONDS = 0.4
# After this many failures in a row, a write that gets no verdict is reported on its job.
_LASTING = 4


class _Plan(NamedTuple):
    action: Action
    # The status line that the action may put on the job.
    standing: Why | None = None


class Reconciler:
    def __init__(self, context: Context, scheduler: Scheduler, runner_for: RunnerChoice) -> None:
        self._context = context
        self._caches = caches = context.caches
        self._scheduler = scheduler
        self._runner_for = runner_for
        self._controller: Controller[JobKey] = Controller(
            "reconcile", self._reconcile, _CONCURRENCY, self._log_fields, context.rush, _namespace
        )
        self._leisure: Leisure[JobKey] = Leisure(self._controller.wake, context.rush, _namespace)
        self._running = False
        # For keys whose last step failed, or met what cannot be read: what was reported of it.
        self._problems: dict[JobKey, Why | None] = {}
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
        if isinstance(changed, Namespace):
            self._wake_all(key for key in self._hindered if key.key.namespace == changed.name)
        elif isinstance(changed, PriorityClass | WorkloadPriorityClass):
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
            # A write that has failed is tried again with backoff, and not at leisure.
            await self._step(key, at_leisure or key in self._problems)

    async def _step(self, key: JobKey, at_leisure: bool) -> None:
        self._controller.cancel_timer(key)
        await self._confirm_job(key)
        job, workloads = self._caches.job(key), self._workloads[key]
        own = next((each for each in workloads if job and self._caches.job_of(each)), None)
        for unreadable in filter(None, map(why_unreadable, workloads)):
            if self._problems.get(key) != unreadable:
                failures.report("reconcile", key, msgspec.ValidationError(unreadable.message))
            return await self._report(key, unreadable)
        if job and (release := steps.let_go(job, own)):
            return await self._write(key, release)
        plans = [await self._plan_for(key, workload) for workload in workloads]
        self._hindered.discard(key)
        if job and not own and await self._needs_workload(job):
            plans.append(self._first_plan(key, job))
        if not any(isinstance(plan.action, Later) for plan in plans):
            self._leisure.withdraw(key)
        for plan in plans:
            await self._act(key, plan, at_leisure)
        self._problems.pop(key, None)

    async def _confirm_job(self, key: JobKey) -> None:
        """Whether a job was deleted is too grave to take from a cache that may lag."""
        if key.kind in self._caches.jobs and any(
            not (workload.finished or (workload.evicted and workload.holds_quota))
            and (workload.deleting or not self._caches.job_of(workload))
            for workload in self._workloads[key]
        ):
            await self._context.cluster.read(self._caches.jobs[key.kind].kind, key.key)

    async def _needs_workload(self, job: Job) -> bool:
        return not await owners.has_queued_ancestor(self._context, job.namespace, job)

    def _first_plan(self, key: JobKey, job: Job) -> _Plan:
        prebuilt = self._caches.workloads.get(Key(job.namespace, job.prebuilt_workload))
        step = steps.first_step(job, prebuilt, self._scheduler.setup, self._context.clock())
        if steps.wants_queueing(job, self._scheduler.setup) and not job.outcome:
            self._hindered.add(key)
        if not isinstance(step, Why):
            return _Plan(step)
        standing = status_text.waiting(step)
        return _Plan(annotations.announcing(Wait(), job, standing), standing)

    async def _plan_for(self, key: JobKey, workload: Workload) -> _Plan:
        case, now = self._case(workload), self._context.clock()
        config = self._context.config
        step = steps.next_step(case, self._scheduler, now)
        if isinstance(step, Ask):
            step = await self._ask(step, workload, case.job, now)
        if workload.holds_quota:
            self._wake_at(key, readiness.next_deadline(workload, config.wait_for_pods_ready, now))
        elif (backoff_ends := transitions.requeue_at(workload)) and backoff_ends > now:
            self._wake_at(key, backoff_ends)
        if step == Wait() and not workload.holds_quota:
            step = self._expire(workload, case.job, now)
        standing = status_text.standing(workload)
        action = annotations.announcing(step, case.job, standing)
        if isinstance(step, Wait) and action is not step:
            self._wake_at(key, step.until)
        return _Plan(action, standing)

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
                return stopping or steps.once_stopped(workload, self._scheduler, now)
            case Ask.REST:
                return runner.rest(job, now) if job else Wait()
            case Ask.CONCLUDE:
                concluding = runner.conclude(workload, job, now) if job else None
                return concluding or steps.once_concluded(workload)

    def _run(self, runner: Runner, workload: Workload, job: Job | None, now: Instant) -> Action:
        """What ends the run comes first, and what only informs people last."""
        seen, policy = runner.sight(workload, job, now), self._context.config.wait_for_pods_ready
        news = readiness.next_step(workload, seen, policy, now)
        if isinstance(news, UpdateStatus):
            return news
        step = runner.run(workload, job, now)
        return news if news and isinstance(step, Later | Wait) else step

    def _wake_at(self, key: JobKey, when: Instant | None) -> None:
        if when:
            self._controller.wake_in(key, (when - self._context.clock()).total_seconds())

    async def _act(self, key: JobKey, plan: _Plan, at_leisure: bool) -> None:
        match plan.action:
            case Wait(until):
                self._wake_at(key, until)
            case Later(write) if at_leisure:
                await self._write(key, write, plan.standing)
                self._leisure.ask(key, _PATIENCE_SECONDS / 4)  # one may call for another
            case Later():
                self._leisure.ask(key, _PATIENCE_SECONDS)
            case write:
                await self._write(key, write, plan.standing)

    async def _write(self, key: JobKey, write: Write, standing: Why | None = None) -> None:
        before = self._caches.job(key)
        try:
            await self._context.cluster.perform(write)
        except Stale:
            raise
        except KubeError as error:
            self._problems.setdefault(key, None)
            is_final = isinstance(error, Refused | WebhookFailed)
            if is_final or self._controller.failures_of(key) >= _LASTING:
                what = "the job" if isinstance(write.object, Job) else "its Workload"
                reason = "WriteRefused" if isinstance(error, Refused) else "WriteFailed"
                with suppress(KubeError):
                    await self._report(key, Why(reason, f"hubq cannot write {what}: {error}"))
            raise
        if before and standing and isinstance(job := write.object, Job):
            line = job.annotations.get(names.STATUS)
            if line == standing.message != before.annotations.get(names.STATUS):
                self._context.events.post(reference_to(job), standing)

    async def _report(self, key: JobKey, problem: Why) -> None:
        """Say what is wrong in an Event and on the job, since its Workload cannot."""
        job, workloads = self._caches.job(key), self._workloads[key]
        if self._problems.get(key) != problem:
            self._problems[key] = problem
            for subject in [job] if job else workloads:
                self._context.events.post(reference_to(subject), problem, warning=True)
        waits = not any(each.admitted or each.finished or each.unreadable for each in workloads)
        standing = status_text.waiting(problem) if waits else None
        if job and (told := annotations.with_problem(job, problem, standing)) is not job:
            await self._context.cluster.perform(Update(told))


def _namespace(key: JobKey) -> str:
    return key.key.namespace


def _is_at_rest(job: Job) -> bool:
    return (job.suspended or job.outcome is not None) and not job.deleting


def _priority_classes(found: Workload | Job) -> list[str]:
    ref = found.spec.priority_class_ref if isinstance(found, Workload) else None
    name = ref.name if ref else found.labels.get(names.PRIORITY_CLASS)
    return [name] if name else []
