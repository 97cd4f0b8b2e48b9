"""Warns of a job that is larger than its queue or any of its workers could ever admit."""

from dispatcher.api.conditions import Why
from dispatcher.api.core import LimitRange, RuntimeClass
from dispatcher.api.meta import Instant, Key
from dispatcher.api.queues import ClusterQueue, LocalQueue
from dispatcher.api.workload import Workload, WorkloadSpec
from dispatcher.control import overview
from dispatcher.control.context import Context
from dispatcher.jobs.base import Job
from dispatcher.overview import queues
from dispatcher.overview.queues import Limit
from dispatcher.placement import eligibility
from dispatcher.queueing.demand import demands_of
from dispatcher.queueing.quota import nominal_in
from dispatcher.queueing.quota_trees import QuotaTrees

# Building the quota trees takes long in a large fleet, so their limits are used for this long.
_FRESH_SECONDS = 1


class SizeCheck:
    def __init__(self, context: Context, *, on_hub: bool) -> None:
        self._context = context
        self._cluster = cluster = context.cluster
        self._on_hub = on_hub
        self._limit_ranges = cluster.cache(LimitRange).index(lambda each: [each.namespace])
        self._trees: tuple[Instant, QuotaTrees] | None = None

    def warning_for(self, namespace: str, job: Job) -> str:
        cluster = self._cluster
        local = cluster.cache(LocalQueue).get(Key(namespace, job.queue))
        queue = cluster.cache(ClusterQueue).named(local.spec.cluster_queue) if local else None
        if queue is None or queue.unreadable or job.prebuilt_workload:
            return ""
        demands = demands_of(
            Workload(spec=WorkloadSpec(job.pod_sets())),
            [limit for each in self._limit_ranges[namespace] for limit in each.spec.limits or ()],
            {each.name: each for each in cluster.cache(RuntimeClass)},
            self._context.config.resources,
        )
        if isinstance(demands, Why):
            return f"this job cannot start: {demands.message}"
        flavors, pin = overview.flavors_in(cluster), eligibility.pin_on(job)
        dispatching = queue if self._on_hub else None
        if any(overview.workers_behind(cluster, dispatching)):  # A hub charges a job whole.
            demands = tuple(each._replace(fewest_pods=each.pods) for each in demands)
        own = Limit(f"ClusterQueue {queue.name}", nominal_in(queue.spec.resource_groups))
        if queue.spec.cohort_name and queues.why_too_large(demands, [own], flavors):
            own = self._limit_with_borrowing(queue)
        workers = overview.workers_behind(cluster, dispatching)
        allowed = (w for w in workers if isinstance(pin, Why) or pin.allows(w.name, w.labels))
        why = queues.why_too_large_anywhere(demands, own, allowed, flavors)
        return why and f"this job will never fit: {why}"

    def _limit_with_borrowing(self, queue: ClusterQueue) -> Limit:
        now = self._context.clock()
        is_fresh = self._trees and 0 <= (now - self._trees[0]).total_seconds() < _FRESH_SECONDS
        if (
            self._trees is None
            or not is_fresh
            or self._trees[1].queue(queue.name).spec != queue.spec
        ):
            self._trees = now, overview.trees_in(self._cluster)
        return queues.limit_of(self._trees[1].queue(queue.name))
