"""Serves the gauges of ClusterQueues, and counts and times the calls to API servers."""

from collections.abc import Awaitable, Callable, Iterator
from functools import partial

from dispatcher.api.conditions import holding
from dispatcher.api.quantity import Quantity
from dispatcher.api.queues import ACTIVE, ClusterQueue
from dispatcher.control.context import Context
from dispatcher.kube.errors import Unavailable
from dispatcher.kube.transport import Request, Response, Sink, Transport
from dispatcher.queueing.cache import Cache
from dispatcher.telemetry.metrics import Metrics, Reading

# The label of the cluster that the process serves. No worker can have this name.
OWN_CLUSTER = "(own)"


class QueueGauges:
    def __init__(self, context: Context, cache: Cache) -> None:
        self._queues = context.cluster.cache(ClusterQueue)
        self._cache = cache
        serve = context.metrics.serve
        serve("kueue_pending_workloads", self._pending)
        serve("hubq_workloads_set_aside", self._set_aside)
        serve("kueue_cluster_queue_status", self._state)
        for part in ("reserving", "admitted"):
            serve(f"kueue_{part}_active_workloads", partial(self._count, f"{part}_workloads"))
        if context.config.metrics.enable_cluster_queue_resources:
            for field in ("nominal_quota", "borrowing_limit"):
                serve(f"kueue_cluster_queue_{field}", partial(self._quota, field))
            for part in ("reservation", "usage"):
                serve(f"kueue_cluster_queue_resource_{part}", partial(self._use, f"flavors_{part}"))

    def _pending(self) -> Iterator[Reading]:
        """Count the waiting Workloads. Those that were tried and did not fit are inadmissible."""
        for found in self._queues:
            queue, waiting = self._cache.trees.queue(found.name), found.status.pending_workloads
            buckets = queue.buckets.values() if _is_strict(found) else queue.active
            active = min(waiting or 0, sum(len(bucket.waiters) for bucket in buckets))
            yield (found.name, "active"), active
            yield (found.name, "inadmissible"), (waiting or 0) - active

    def _set_aside(self) -> Iterator[Reading]:
        unreadable = sum(why.reason == "Unreadable" for why in self._cache.set_aside.values())
        yield ("unreadable",), unreadable
        yield ("unwritable",), len(self._cache.set_aside) - unreadable

    def _state(self) -> Iterator[Reading]:
        for queue in self._queues:
            current = "active" if holding(queue.status.conditions, ACTIVE) else "pending"
            for state in ("pending", "active", "terminating"):
                yield (queue.name, state), state == ("terminating" if queue.deleting else current)

    def _count(self, field: str) -> Iterator[Reading]:
        for queue in self._queues:
            yield (queue.name,), getattr(queue.status, field) or 0

    def _quota(self, field: str) -> Iterator[Reading]:
        for queue in self._queues:
            for flavor in (each for group in queue.spec.resource_groups for each in group.flavors):
                for quota in flavor.resources:
                    yield from _amount(queue, flavor.name, quota.name, getattr(quota, field))

    def _use(self, field: str) -> Iterator[Reading]:
        for queue in self._queues:
            for flavor in getattr(queue.status, field):
                for usage in flavor.resources:
                    yield from _amount(queue, flavor.name, usage.name, usage.total)


def _is_strict(queue: ClusterQueue) -> bool:
    return queue.spec.queueing_strategy == "StrictFIFO"


def _amount(
    queue: ClusterQueue, flavor: str, resource: str, amount: Quantity | None
) -> Iterator[Reading]:
    if amount is not None:
        units = amount.amount(resource) / (1000 if resource == "cpu" else 1)
        yield (queue.spec.cohort_name, queue.name, flavor, resource), units


class MeteredTransport:
    def __init__(self, transport: Transport, metrics: Metrics, cluster: str) -> None:
        self._transport = transport
        self._metrics = metrics
        self._cluster = cluster

    async def send(self, request: Request) -> Response:
        with self._metrics.api_duration.labels(self._cluster).time():
            return await self._counted(request.method, self._transport.send(request))

    async def stream(self, request: Request, on_line: Callable[[bytes], None]) -> Response:
        return await self._counted("WATCH", self._transport.stream(request, on_line))

    async def pipe(self, request: Request, sink: Sink) -> Response:
        return await self._counted(request.method, self._transport.pipe(request, sink))

    async def _counted(self, method: str, call: Awaitable[Response]) -> Response:
        try:
            response = await call
        except Unavailable:
            self._metrics.api_calls.labels(self._cluster, method, "none").inc()
            raise
        self._metrics.api_calls.labels(self._cluster, method, response.status).inc()
        return response
