"""The work queue of jobs and their Workloads. Many parts add to it, so it is made before them."""

from dispatcher.api.workload import Workload
from dispatcher.control.context import Context, JobKey
from dispatcher.kube.controller import WorkQueue
from dispatcher.kube.low_priority import LowPriorityQueue

_CONCURRENCY = 8
# How long a write that only informs people waits, in case another write overtakes it.
DEFER_SECONDS = 0.4


class WorkloadQueue:
    def __init__(self, context: Context) -> None:
        self._key_of = context.caches.key_of
        self.keys = WorkQueue[JobKey]("reconcile", _CONCURRENCY, _namespace, context.load)
        self.low_priority = LowPriorityQueue(self.keys, context.load, context.controllers)

    def enqueue(self, workload: Workload) -> None:
        self.keys.enqueue(self._key_of(workload))

    def enqueue_low_priority(self, workload: Workload) -> None:
        """Enqueue a Workload behind all other work, unless it holds quota or a finalizer."""
        if workload.holds_quota or (workload.finished and workload.metadata.finalizers):
            self.enqueue(workload)
        else:
            seconds = DEFER_SECONDS if self.keys.is_running else 0
            self.low_priority.enqueue_after(self._key_of(workload), seconds)


def _namespace(key: JobKey) -> str:
    return key.key.namespace
