"""The work queue of jobs and their Workloads. Many parts add to it, so it is made before them."""

from itertools import chain

from dispatcher.api.workload import Workload
from dispatcher.control.context import Context, JobKey
from dispatcher.jobs.base import Job
from dispatcher.jobs.composite import Composite
from dispatcher.kube.controller import WorkQueue
from dispatcher.kube.low_priority import LowPriorityQueue
from dispatcher.kube.tasks import in_turns

_CONCURRENCY = 8
# How long a write that only informs people waits, in case another write overtakes it.
DEFER_SECONDS = 0.4


class WorkloadQueue:
    """It takes no keys until it runs, or a standby would collect one for every job."""

    def __init__(self, context: Context) -> None:
        self._caches = context.caches
        self._key_of = context.caches.key_of
        self._defer_seconds = 0.0
        self.by_key = context.caches.workloads.index(lambda each: [self._key_of(each)])
        self.keys = WorkQueue[JobKey]("reconcile", _CONCURRENCY, _namespace, context.load)
        self.low_priority = LowPriorityQueue(self.keys, context.load, context.controllers)

    def enqueue(self, workload: Workload) -> None:
        if self.keys.is_running:
            self.keys.enqueue(self._key_of(workload))

    def enqueue_job(self, job: Job) -> None:
        if self.keys.is_running:
            self.keys.enqueue(JobKey.of(job))

    def enqueue_low_priority(self, workload: Workload) -> None:
        """Enqueue a Workload behind all other work, unless it holds quota or a finalizer."""
        if workload.holds_quota or (workload.finished and workload.metadata.finalizers):
            self.enqueue(workload)
        elif self.keys.is_running:
            self.low_priority.enqueue_after(self._key_of(workload), self._defer_seconds)

    async def enqueue_existing(self) -> None:
        """Call this once the queue runs. The last leader has left most as they should be."""
        async for workload in in_turns(self._caches.workloads):
            if _is_on_a_worker(workload):  # It is enqueued as soon as that worker is listed.
                self.low_priority.enqueue_after(self._key_of(workload))
            else:
                self.enqueue_low_priority(workload)
        self._defer_seconds = DEFER_SECONDS
        async for job in in_turns(chain.from_iterable(self._caches.jobs.values())):
            workloads = self.by_key[JobKey.of(job)]
            if not (workloads and (_is_at_rest(job) or all(map(_is_on_a_worker, workloads)))):
                self.enqueue_job(job)


def _is_on_a_worker(workload: Workload) -> bool:
    return bool(workload.status.cluster_name) and workload.holds_quota and not workload.evicted


def _is_at_rest(job: Job) -> bool:
    is_idle = job.suspended or job.outcome is not None
    return is_idle and not (job.deleting or isinstance(job, Composite))


def _namespace(key: JobKey) -> str:
    return key.key.namespace
