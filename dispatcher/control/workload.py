"""Reconciles each job with its Workload. It asks `lifecycle.steps` and a runner what to write."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

import msgspec

from dispatcher.api import names
from dispatcher.api.actions import (
    Action,
    Deferred,
    Delete,
    Update,
    UpdateStatus,
    Wait,
    Write,
    stored_writes,
)
from dispatcher.api.conditions import Why
from dispatcher.api.core import Namespace, PriorityClass
from dispatcher.api.meta import Instant, Key, Object
from dispatcher.api.queues import ClusterQueue, LocalQueue, WorkloadPriorityClass
from dispatcher.api.workload import POD_GROUP, Workload
from dispatcher.control.context import Context, JobKey
from dispatcher.control.owners import Owners
from dispatcher.control.recorder import log_fields
from dispatcher.control.runner import Runner
from dispatcher.control.workload_queue import DEFER_SECONDS, WorkloadQueue
from dispatcher.jobs.base import Job
from dispatcher.jobs.composite import Composite
from dispatcher.jobs.pod_group import GroupOfPods
from dispatcher.jobs.trainjob import TrainJob
from dispatcher.kube import failures
from dispatcher.kube.errors import Conflict, KubeError, Refused, WebhookFailed
from dispatcher.kube.events import reference_to
from dispatcher.lifecycle import readiness, retention, status_text, steps
from dispatcher.lifecycle.steps import Case, RunnerStep
from dispatcher.placement.cycle.state import why_unreadable
from dispatcher.queueing import transitions
from dispatcher.queueing.changes import matters
from dispatcher.queueing.scheduler import Scheduler

RunnerChoice = Callable[[Workload, Job | None], Runner]

# After this many failures in a row, a write that gets no verdict is reported on its job.
_LASTING = 4
_RUNTIME_RECHECK_SECONDS = 10
_SURPLUS = Why("ExcessPodDeleted", "Its group has no room for it, or has finished")


class _Plan(NamedTuple):
    action: Action
    # The status line that the action may put on the job.
    status_line: Why | None = None


class WorkloadController:
    def __init__(
        self, context: Context, scheduler: Scheduler, queue: WorkloadQueue, runner_for: RunnerChoice
    ) -> None:
        self._context = context
        self._caches = caches = context.caches
        self._scheduler = scheduler
        self._runner_for = runner_for
        self._owners = Owners(context)
        self._queue = queue
        self._keys, self._low_priority = queue.keys, queue.low_priority
        context.controllers.start(queue.keys.run, self._reconcile, self._log_fields)
        # The keys whose last step failed or met something unreadable, with what was reported.
        self._problems: dict[JobKey, Why | None] = {}
        # The jobs that have a queue label and cannot have a Workload yet.
        self._without_workload: set[JobKey] = set()
        self._workloads = queue.by_key
        self._by_class = caches.workloads.index(_priority_classes)
        self._jobs_by_class = [store.index(_priority_classes) for store in caches.jobs.values()]
        for store in caches.setup:
            store.listen(self._on_setup)
        for store in caches.jobs.values():
            store.on_update(self._on_job)
        caches.workloads.on_update(self._on_workload)
        context.controllers.start(queue.enqueue_existing)

    def _log_fields(self, key: JobKey) -> dict[str, str]:
        return next(map(log_fields, self._workloads[key]), {})

    def _on_job(self, old: Job | None, new: Job | None) -> None:
        if changed := new or old:
            self._queue.enqueue_job(changed)

    def _on_workload(self, old: Workload | None, new: Workload | None) -> None:
        for workload in filter(None, (old, new)):
            self._queue.enqueue(workload)
        if new and not old and not new.owner:
            self._retry_jobs_without_workload(new.namespace)
        elif (
            old and not new and (group := JobKey(POD_GROUP.kind, old.key)) in self._without_workload
        ):
            self._keys.enqueue(group)  # The name that it needs is free now.

    def _on_setup(self, old: Object | None, new: Object | None) -> None:
        changed = new or old
        if old and new and not matters(old, new):
            return
        if isinstance(changed, Namespace):
            self._retry_jobs_without_workload(changed.name)
        elif isinstance(changed, PriorityClass | WorkloadPriorityClass):
            self._retry_jobs_without_workload()
        for workload in self._affected_by(changed):
            self._queue.enqueue_low_priority(workload)

    def _affected_by(self, changed: Object | None) -> Iterable[Workload]:
        cache = self._scheduler.cache
        match changed:
            case LocalQueue():
                return (each.workload for each in cache.members(changed.key))
            case ClusterQueue():
                return (each.workload for each in cache.under(changed.name))
            case WorkloadPriorityClass():
                jobs = (job for index in self._jobs_by_class for job in index[changed.name])
                keys = map(JobKey.of, jobs)
                return chain(self._by_class[changed.name], *(self._workloads[key] for key in keys))
            case _:
                return ()

    def _retry_jobs_without_workload(self, namespace: str = "") -> None:
        for key in self._without_workload:
            if namespace in ("", key.key.namespace):
                self._keys.enqueue(key)

    async def _reconcile(self, key: JobKey) -> None:
        with self._low_priority.turn(key) as has_turn:
            # A write that has failed is retried with backoff, and not through the low-priority
            # queue.
            try:
                await self._step(key, has_turn or key in self._problems)
            except msgspec.ValidationError as error:
                await self._report(key, Why("Unreadable", f"the job is malformed: {error}"))
                raise

    async def _step(self, key: JobKey, has_turn: bool) -> None:
        self._keys.cancel_timer(key)
        await self._confirm_job(key)
        job, workloads = self._caches.job(key), self._workloads[key]
        own = next((each for each in workloads if job and self._caches.job_of(each)), None)
        job = self._caches.job_of(own) if own else job
        for unreadable in filter(None, (_why_unreadable(job), *map(why_unreadable, workloads))):
            now = self._context.clock()
            if (
                job
                and own
                and not why_unreadable(own)
                and (stop := steps.despite_unreadable(job, own, now))
            ):
                return await self._write(key, stop)
            if self._problems.get(key) != unreadable:
                failures.report("reconcile", key, msgspec.ValidationError(unreadable.message))
            return await self._report(key, unreadable)
        if job and (upkeep := steps.upkeep(job, own)):
            await self._write(key, upkeep)
            for each in stored_writes(upkeep) if isinstance(upkeep, Delete) else ():
                self._context.events.post(reference_to(each.object), _SURPLUS)
            return None
        plans = [await self._plan_for(key, workload) for workload in workloads]
        self._without_workload.discard(key)
        if job and not own and await self._needs_workload(job):
            plans.append(await self._runtime_plan(key, job) or self._first_plan(key, job))
        if not any(isinstance(plan.action, Deferred) for plan in plans):
            self._low_priority.withdraw(key)
        for plan in plans:
            if await self._may_still_start(plan.action):
                await self._act(key, plan, has_turn)
        self._problems.pop(key, None)

    async def _confirm_job(self, key: JobKey) -> None:
        """Read a job live before acting as if it had been deleted, since a cache may lag."""
        if key.kind in self._caches.jobs and any(
            not (workload.finished or (workload.evicted and workload.holds_quota))
            and (workload.deleting or not self._caches.job_of(workload))
            and not self._caches.is_queued_by_others(workload)
            for workload in self._workloads[key]
        ):
            await self._caches.jobs.read(*key)

    async def _needs_workload(self, job: Job) -> bool:
        return not (job.is_external or await self._owners.has_queued_ancestor(job.namespace, job))

    async def _may_still_start(self, action: Action) -> bool:
        """Read a Workload live before gates are lifted, since its end may not touch a new Pod."""
        job = action.object if isinstance(action, Update) else None
        if not (isinstance(job, Composite) and job.workload and job.is_being_started):
            return True
        live = await self._context.cluster.read(Workload, job.workload.key)
        return live is not None and live.metadata == job.workload.metadata

    async def _runtime_plan(self, key: JobKey, job: Job) -> _Plan | None:
        """Record the runtime of a TrainJob that was submitted before it. No watch tells of that."""
        if not isinstance(job, TrainJob) or job.has_runtime or job.outcome:
            return None
        if not steps.manages(job, self._scheduler.setup):
            return None
        if runtime := await self._context.cluster.client.get(*job.runtime_in(job.namespace)):
            return _Plan(Update(job.with_runtime(runtime)))
        self._keys.enqueue_after(key, _RUNTIME_RECHECK_SECONDS)
        return None

    def _first_plan(self, key: JobKey, job: Job) -> _Plan:
        name = job.prebuilt_workload or (job.name if isinstance(job, GroupOfPods) else "")
        prebuilt = self._caches.workloads.get(Key(job.namespace, name))
        step = steps.first_step(job, prebuilt, self._scheduler.setup, self._context.clock())
        if steps.wants_queueing(job, self._scheduler.setup) and not job.outcome:
            self._without_workload.add(key)
        if not isinstance(step, Why):
            return _Plan(step)
        line = status_text.waiting(step)
        return _Plan(status_text.announcing(Wait(), job, line), line)

    async def _plan_for(self, key: JobKey, workload: Workload) -> _Plan:
        case, now = self._case(workload), self._context.clock()
        policy = self._context.config.wait_for_pods_ready
        step = steps.next_step(case, self._scheduler, now)
        if isinstance(step, RunnerStep):
            step = await self._ask_runner(step, workload, case.job, now)
        if workload.holds_quota:
            self._enqueue_at(key, readiness.next_deadline(workload, policy, now))
        elif (backoff_ends := transitions.requeue_at(workload)) and backoff_ends > now:
            self._enqueue_at(key, backoff_ends)
        if step == Wait() and not workload.holds_quota:
            step = self._expire(workload, case.job, now)
        line = status_text.status_line(workload)
        action = status_text.announcing(step, case.job, line)
        if isinstance(step, Wait) and action is not step:
            self._enqueue_at(key, step.until)
        return _Plan(action, line)

    def _expire(self, workload: Workload, job: Job | None, now: Instant) -> Action:
        if workload.finished and names.IN_USE in workload.metadata.finalizers:
            return Wait()  # Its job does not show the result yet.
        policy = self._context.config.object_retention_policies.workloads
        return retention.next_step(workload, job, policy, now)

    def _case(self, workload: Workload) -> Case:
        job = self._caches.job_of(workload)
        if job and (job.outcome or not job.deleting):
            return Case(workload, job)
        orphaned = names.JOB_UID in workload.labels and not workload.metadata.owner_references
        had_job = orphaned or bool(
            workload.owner and not self._caches.is_queued_by_others(workload)
        )
        return Case(workload, None, job_deleted=had_job)

    async def _ask_runner(
        self, step: RunnerStep, workload: Workload, job: Job | None, now: Instant
    ) -> Action:
        runner = self._runner_for(workload, job)
        match step:
            case RunnerStep.RUN:
                return self._run(runner, workload, job, now)
            case RunnerStep.STOP:
                stopping = await runner.stop(workload, job, now)
                return stopping or steps.once_stopped(self._case(workload), self._scheduler, now)
            case RunnerStep.REST:
                return runner.rest(job, now) if job else Wait()
            case RunnerStep.CONCLUDE:
                concluding = runner.conclude(workload, job, now) if job else None
                return concluding or steps.once_concluded(workload)

    def _run(self, runner: Runner, workload: Workload, job: Job | None, now: Instant) -> Action:
        """Return the next step of a run.

        An eviction comes first, and what only informs people last.
        """
        seen, policy = runner.observe(workload, job, now), self._context.config.wait_for_pods_ready
        news = readiness.next_step(workload, seen, policy, now)
        if isinstance(news, UpdateStatus):
            return news
        step = runner.run(workload, job, now)
        return news if news and isinstance(step, Deferred | Wait) else step

    def _enqueue_at(self, key: JobKey, when: Instant | None) -> None:
        if when:
            self._keys.enqueue_after(key, (when - self._context.clock()).total_seconds())

    async def _act(self, key: JobKey, plan: _Plan, has_turn: bool) -> None:
        match plan.action:
            case Wait(until):
                self._enqueue_at(key, until)
            case Deferred(write) if has_turn:
                await self._write(key, write, plan.status_line)
                # One deferred write may call for another.
                self._low_priority.enqueue_after(key, DEFER_SECONDS / 4)
            case Deferred():
                self._low_priority.enqueue_after(key, DEFER_SECONDS)
            case write:
                await self._write(key, write, plan.status_line)

    async def _write(self, key: JobKey, write: Write, status_line: Why | None = None) -> None:
        before = self._caches.job(key)
        try:
            await self._context.cluster.perform(write)
        except Conflict:
            raise
        except KubeError as error:
            self._problems.setdefault(key, None)
            is_final = isinstance(error, Refused | WebhookFailed)
            if is_final or self._keys.failures_of(key) >= _LASTING:
                what = "the job" if isinstance(write.object, Job) else "its Workload"
                reason = "WriteRefused" if isinstance(error, Refused) else "WriteFailed"
                with suppress(KubeError):
                    await self._report(key, Why(reason, f"hubq cannot write {what}: {error}"))
            raise
        if before and status_line and isinstance(job := write.object, Job):
            line = job.annotations.get(names.STATUS)
            if line == status_line.message != before.annotations.get(names.STATUS):
                self._context.events.post(reference_to(job.subject), status_line)

    async def _report(self, key: JobKey, problem: Why) -> None:
        """Report a problem in an Event and on the job, since its Workload cannot be written."""
        job, workloads = self._caches.job(key), self._workloads[key]
        if self._problems.get(key) != problem:
            self._problems[key] = problem
            for subject in [job.subject] if job else workloads:
                self._context.events.post(reference_to(subject), problem, warning=True)
        waits = not any(each.admitted or each.finished or each.unreadable for each in workloads)
        line = status_text.waiting(problem) if waits else None
        if (
            job
            and not job.unreadable
            and (told := status_text.with_problem(job, problem, line)) is not job
        ):
            await self._context.cluster.perform(Update(told))


def _why_unreadable(job: Job | None) -> Why | None:
    if job is None or not job.unreadable or job.deleting:
        return None
    return Why("Unreadable", f"hubq cannot read the job, and leaves it as it is ({job.unreadable})")


def _priority_classes(found: Workload | Job) -> list[str]:
    ref = found.spec.priority_class_ref if isinstance(found, Workload) else None
    name = ref.name if ref else found.labels.get(names.PRIORITY_CLASS)
    return [name] if name else []
