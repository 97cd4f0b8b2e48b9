"""Writes the agent's heartbeat, and stops each `Fence` copy whose hub no longer acks it."""

from contextlib import suppress
from datetime import timedelta
from importlib.metadata import version

from dispatcher.api import names
from dispatcher.api.actions import Action, Create, Update, UpdateStatus, Wait
from dispatcher.api.conditions import Why
from dispatcher.api.core import Lease, LeaseSpec, micro_time
from dispatcher.api.meta import Instant, Key, Metadata
from dispatcher.api.workload import DEACTIVATION_TARGET, Workload
from dispatcher.control import pods
from dispatcher.control.context import Context
from dispatcher.control.runner import LocalRunner
from dispatcher.jobs.base import Job
from dispatcher.kube.errors import Conflict
from dispatcher.placement.cycle import fence, worker_loss
from dispatcher.queueing.setup import Setup

_VERSION = version("hubq")
_HEARTBEATS_PER_LEASE = 5
_MIN_PERIOD = 0.5
_EXPIRED = Why("LeaseExpired", "Its hub was not heard from for workerLostTimeout")


class Fence:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._heartbeats = context.cluster.cache(Lease)
        self._heartbeat_queue = context.controllers.add("Lease", self._send_heartbeat)
        self._copy_queue = context.controllers.add(
            "fence", self._check, concurrency=8, namespace_of=lambda key: key.namespace
        )
        self._last_heartbeat: Instant | None = None
        workloads = context.caches.workloads
        self._by_length = workloads.index(lambda each: filter(None, [fence.length_of(each)]))
        workloads.on_change(self._on_workload)
        self._heartbeats.on_change(lambda _: self._heartbeat_queue.enqueue(names.BEAT))
        self._heartbeat_queue.enqueue(names.BEAT)

    def time_left(self, workload: Workload) -> timedelta | None:
        return fence.time_left(workload, self._heartbeats.named(names.BEAT), self._context.clock())

    def _on_workload(self, workload: Workload) -> None:
        if fence.is_fenced(workload):
            self._copy_queue.enqueue(workload.key)

    async def _check(self, key: Key) -> None:
        copy = self._context.caches.workloads.get(key)
        if not copy or copy.finished or not copy.spec.active or copy.holding(DEACTIVATION_TARGET):
            return
        left = self.time_left(copy)
        if left:
            self._copy_queue.enqueue_after(key, left.total_seconds())
        elif left is not None:
            # This is final even if the copy has no job, since one that was sent long ago may
            # arrive.
            target = copy.with_condition(DEACTIVATION_TARGET, True, _EXPIRED, self._context.clock())
            await self._context.cluster.perform(UpdateStatus(target))

    async def _send_heartbeat(self, name: str) -> None:
        stored, now = self._heartbeats.named(name), self._context.clock()
        if stored and self._last_heartbeat:
            wait = self._period(stored) - abs((now - self._last_heartbeat).total_seconds())
            if wait > 0:
                return self._heartbeat_queue.enqueue_after(name, wait)
        spec = LeaseSpec(names.AGENT, renew_time=micro_time(now))
        fresh = Lease(metadata=Metadata(name, self._context.config.namespace))
        heartbeat = (stored or fresh).but(spec=spec).with_annotation(names.VERSION, _VERSION)
        heartbeat = heartbeat.with_annotation(names.KNOWS_NODES, micro_time(now))
        await self._context.cluster.perform(Update(heartbeat) if stored else Create(heartbeat))
        self._last_heartbeat = now

    def _period(self, stored: Lease) -> float:
        leases = [length.total_seconds() for length in self._by_length]
        leases += [ack.lease_seconds for ack in fence.recent_acks(stored)]
        periods = [seconds / _HEARTBEATS_PER_LEASE for seconds in leases]
        return max(_MIN_PERIOD, min([fence.MAX_HEARTBEAT_PERIOD.total_seconds(), *periods]))


class FencedRunner(LocalRunner):
    """Starts a `Fence` job only under a valid lease, and stops it as fast as its hub reckons."""

    def __init__(self, context: Context, setup: Setup, guard: Fence) -> None:
        super().__init__(context, setup)
        self._guard = guard

    def run(self, workload: Workload, job: Job | None, now: Instant) -> Action:
        if job and job.has_pods_to_start and self._guard.time_left(workload) == timedelta():
            return Wait(now + timedelta(seconds=1))  # The copy is about to be deactivated.
        return super().run(workload, job, now)

    async def stop(self, workload: Workload, job: Job | None, now: Instant) -> Action | None:
        step = await super().stop(workload, job, now)
        if isinstance(step, Wait) and fence.is_fenced(workload):
            await self._shorten_grace(workload, orphaned=job is None)
        return step

    async def _shorten_grace(self, copy: Workload, orphaned: bool) -> None:
        """Stop pods within the grace period that the hub counts on, and delete orphans too."""
        client, grace = self._cluster.client, int(worker_loss.grace_period(copy).total_seconds())
        for pod in await pods.here(client, copy, self._caches.jobs.kinds):
            # A pod's job must delete it first, or the job would count it as failed.
            allowed = pod.metadata.deletion_grace_period_seconds
            if not pod.finished and (orphaned if allowed is None else allowed > max(1, grace)):
                with suppress(Conflict):
                    # A grace period of 0 would delete the pod by force.
                    await client.delete(pod, grace_seconds=max(1, grace))
