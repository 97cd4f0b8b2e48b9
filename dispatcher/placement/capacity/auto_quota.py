"""Computes an automated ClusterQueue's quota from that of the workers behind it."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from dispatcher.api import conditions, names
from dispatcher.api.conditions import Why
from dispatcher.api.meta import Instant, Key
from dispatcher.api.queues import ClusterQueue, Cohort
from dispatcher.placement.capacity.estimator import FitEstimator
from dispatcher.placement.views import ClusterView
from dispatcher.queueing.queue import Queue
from dispatcher.queueing.quota import FlavorResource, nominal_in, with_nominal

CONDITION = "MultiKueueManagerQuotaAutomation"
_MAX_NAMED = 20


class Capacity(NamedTuple):
    quota: Counter[FlavorResource]
    counted: list[str]
    # Why each of the other workers is not counted.
    left_out: dict[str, str]


def asked_by(queue: ClusterQueue | Cohort) -> str:
    """Return how a queue wants its quota managed. Any word but Automated keeps it as written."""
    return queue.annotations.get(names.QUOTA_MANAGEMENT, "")


def capacity_of(workers: Sequence[ClusterView], local_queues: Collection[Key]) -> Capacity:
    """Sum the workers' quota behind LocalQueues, whose names a job keeps on a worker."""
    capacity = Capacity(Counter(), [], {})
    for worker in workers:
        unusable = worker.cordon or worker.trouble or worker.quota_error
        queues = _queues_of(worker.quota, local_queues) if worker.quota and not unusable else set()
        for node in {node for queue in queues for node in queue.path()}:
            capacity.quota.update({slot: each.nominal for slot, each in node.quotas.items()})
        if queues:
            capacity.counted.append(worker.name)
        else:
            why = unusable or "it has no open queue for these LocalQueues"
            capacity.left_out[worker.name] = why
    return capacity


def _queues_of(worker: FitEstimator, local_queues: Collection[Key]) -> set[Queue]:
    """Return the queues to count. A pool stands for all, since it has all of the worker's nodes."""
    pooled = next(filter(worker.pool_behind, local_queues), None) if worker.pool else None
    return worker.open_queues([pooled] if pooled else local_queues)


def following(queue: ClusterQueue, capacity: Capacity | None) -> ClusterQueue:
    """Write the capacity into a queue. With None, its quota stays and is the operator's again."""
    if capacity is None:
        return queue.without_annotation(names.QUOTA_FROM)
    listed = queue.spec.resource_groups
    groups = with_nominal(listed, {slot: capacity.quota[slot] for slot in nominal_in(listed)})
    followed = queue.but(spec=queue.spec.but(resource_groups=groups))
    return followed.with_annotation(names.QUOTA_FROM, ",".join(capacity.counted))


def explained(queue: ClusterQueue, capacity: Capacity | None, now: Instant) -> ClusterQueue:
    current = tuple(each for each in queue.status.conditions if capacity or each.type != CONDITION)
    if capacity:
        why = Why("QuotaAutomated", _in_words(queue, capacity))
        current = conditions.updated(current, CONDITION, True, why, now, queue.metadata.generation)
    return queue.but(status=queue.status.but(conditions=current))


def _in_words(queue: ClusterQueue, capacity: Capacity) -> str:
    offered = {slot.flavor for slot in capacity.quota}
    remarks = [
        *(f"none of them has flavor {name}" for name in queue.flavor_names if name not in offered),
        *(f"{name} is left out: {why}" for name, why in capacity.left_out.items()),
    ]
    total = len(capacity.counted) + len(capacity.left_out)
    headline = f"The quota is that of {len(capacity.counted)} of {total} workers"
    return "; ".join([headline, *remarks[:_MAX_NAMED]])
