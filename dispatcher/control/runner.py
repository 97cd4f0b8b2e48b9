"""A runner starts a Workload's job, stops it, and says when its pods are gone."""

from contextlib import suppress
from typing import Protocol

from dispatcher.api import names
from dispatcher.api.actions import Action, Update, UpdateStatus, Wait
from dispatcher.api.conditions import Why
from dispatcher.api.meta import Instant
from dispatcher.api.workload import Workload
from dispatcher.control import pods
from dispatcher.control.context import Context, JobKey
from dispatcher.jobs import workloads
from dispatcher.jobs.base import Job
from dispatcher.jobs.batch import BatchJob
from dispatcher.kube.errors import Conflict
from dispatcher.lifecycle.readiness import Observation
from dispatcher.queueing import injection, transitions
from dispatcher.queueing.nodes.reassignment import awaits_nodes
from dispatcher.queueing.placer import Placer, Proposal
from dispatcher.queueing.setup import Setup


class Runner(Protocol):
    def run(self, workload: Workload, job: Job | None, now: Instant) -> Action:
        """Admit a Workload that holds quota when its checks allow, start its job and follow it."""

    def observe(self, workload: Workload, job: Job | None, now: Instant) -> Observation:
        """Return the Workload's job as it is in the cluster that runs it."""

    async def stop(self, workload: Workload, job: Job | None, now: Instant) -> Action | None:
        """Return the next step in stopping an evicted Workload, or None once its pods are gone."""

    def rest(self, job: Job, now: Instant) -> Action:
        """Return the next step for a suspended job whose Workload holds no quota."""

    def conclude(self, workload: Workload, job: Job, now: Instant) -> Action | None:
        """Return the next step for a finished Workload, or None once its job shows the result."""


class LocalRunner:
    """Runs a job in the cluster that it is in."""

    def __init__(self, context: Context, setup: Setup) -> None:
        self._cluster = context.cluster
        self._caches = context.caches
        self._setup = setup

    def run(self, workload: Workload, job: Job | None, now: Instant) -> Action:
        if job and job.outcome:
            return Wait(job.pods_stay_until)
        if job and not (
            job.suspended or (workload.admitted and job.was_started_for(workload.name))
        ):
            return workloads.halt(job, workload, now)
        if not workload.admitted:
            ready = not (workload.checks_in("Pending") or awaits_nodes(workload))
            return UpdateStatus(transitions.admit(workload, now)) if ready else Wait()
        if job is None or not job.has_pods_to_start:
            return Wait()
        additions = injection.additions(workload, job, self._setup)
        if isinstance(additions, Why):
            return UpdateStatus(transitions.finish(workload, additions, now))
        if job.with_additions(additions) is not job and job.unfrozen() is not job:
            return UpdateStatus(job.unfrozen())
        started = workloads.fitted(job, workload).with_additions(additions).with_suspend(False)
        # Unlike some operators, Kubernetes' Job controller never applies.
        is_never_applied = workload.is_copy and isinstance(job, BatchJob)
        return Update(injection.steered(started, workload), stops_field_tracking=is_never_applied)

    def observe(self, workload: Workload, job: Job | None, now: Instant) -> Observation:
        return Observation(job)

    async def stop(self, workload: Workload, job: Job | None, now: Instant) -> Action | None:
        if not workload.admitted:
            return None
        if job and job.outcome:
            return Wait(job.pods_stay_until)  # A finished job cannot be suspended.
        if self._caches.is_queued_by_others(workload):
            return Wait()  # Its own integration stops it and gives the quota back.
        if job:
            # The reply to the write that started it may have been lost.
            live = await self._caches.jobs.read(*JobKey.of(job))
            if live is None or live.metadata.resource_version != job.metadata.resource_version:
                return Wait(now)
            if (step := _stop(workload, job, now)) and not isinstance(step, Wait):
                return step
            evicted_at = workload.evicted.last_transition_time if workload.evicted else now
            if step and now < evicted_at + pods.STOP_SLACK:
                return Wait(evicted_at + pods.STOP_SLACK)
        listed = await pods.here(self._cluster.client, workload, self._caches.jobs.kinds)
        if job is None and workload.is_copy and names.REPLICA_INDEX in workload.annotations:
            # Its set stays for the other replicas, so nothing else would delete these.
            for pod in (each for each in listed if not (each.finished or each.deleting)):
                with suppress(Conflict):
                    await self._cluster.client.delete(pod)
        if all(pod.finished for pod in listed) and not (job and _stop(workload, job, now)):
            return None
        trouble = pods.why_not_gone(workload, listed, now)
        if trouble and (noted := pods.with_trouble(workload, trouble, now)) != workload:
            return UpdateStatus(noted)
        return Wait(pods.next_look(workload, now))

    def rest(self, job: Job, now: Instant) -> Action:
        return Wait()

    def conclude(self, workload: Workload, job: Job, now: Instant) -> Action | None:
        return None if job.outcome or job.suspended else workloads.halt(job, workload, now)


def _stop(workload: Workload, job: Job, now: Instant) -> Action | None:
    if not job.suspended:
        return workloads.halt(job, workload, now)
    seal = f"{workload.uid}/{workload.cycle}"
    if not job.was_started_for(workload.name):
        # A write that starts it may be under way. It is conditional, so any other write ends it.
        return None if (sealed := job.sealed(seal)) is job else Update(sealed)
    if not job.stopped:
        return Wait()
    restored = workloads.as_submitted(job, workload)
    if workload.is_copy or restored is job:  # A copy's job is never started again.
        return None
    if job.unfrozen() is not job:
        return UpdateStatus(job.unfrozen())
    return Update(restored.with_annotation(names.SEAL, seal))


class LocalPlacer(Placer):
    """Keeps local quota from a job that can only be dispatched."""

    def __init__(self, context: Context) -> None:
        self._caches = context.caches

    def why_unplaceable(self, proposal: Proposal) -> Why | None:
        if not self._awaits_dispatch(proposal.workload):
            return None
        return Why(
            "Misconfigured",
            f"ClusterQueue {proposal.cluster_queue} runs jobs in this cluster, but the "
            f"job's managedBy is {names.MULTIKUEUE} and cannot be changed: submit it again, or "
            "move it to a queue that dispatches",
        )

    def _awaits_dispatch(self, workload: Workload) -> bool:
        job = self._caches.job_of(workload)
        return job is not None and not job.may_run_here
