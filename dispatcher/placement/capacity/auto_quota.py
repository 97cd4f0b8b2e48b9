"""Computes an automated ClusterQueue's quota from that of the workers behind it."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from dispatcher.api import conditions, names
from dispatcher.api.conditions import Why
from dispatcher.api.meta import Instant, Key
from dispatcher.api.quantity import Quantity
from dispatcher.api.queues import ClusterQueue, FlavorQuotas, ResourceQuota
from dispatcher.placement.views import ClusterView
from dispatcher.queueing.quota import FlavorResource

CONDITION = "MultiKueueManagerQuotaAutomation"
_MAX_NAMED = 20


class Capacity(NamedTuple):
    quota: Counter[FlavorResource]
    counted: list[str]
    # Why each of the other workers is not counted.
    left_out: dict[str, str]


def asked_by(queue: ClusterQueue) -> str:
    """Return how a queue wants its quota managed. Any word but Automated keeps it as written."""
    return queue.annotations.get(names.QUOTA_MANAGEMENT, "")


def capacity_of(workers: Sequence[ClusterView], local_queues: Iterable[Key]) -> Capacity:
    """Sum the workers' quota behind LocalQueues, whose names a job keeps on a worker."""
    capacity = Capacity(Counter(), [], {})
    for worker in workers:
        unusable = worker.cordon or worker.trouble or worker.quota_error
        queues = worker.quota.open_queues(local_queues) if worker.quota and not unusable else set()
        for node in {node for queue in queues for node in queue.path()}:
            capacity.quota.update({slot: each.nominal for slot, each in node.quotas.items()})
        if queues:
            capacity.counted.append(worker.name)
        else:
            why = unusable or "it has no open queue for these LocalQueues"
            capacity.left_out[worker.name] = why
    return capacity


def following(queue: ClusterQueue, capacity: Capacity | None) -> ClusterQueue:
    """Write the capacity into a queue. With None, its quota stays and is the operator's again."""
    if capacity is None:
        return queue.without_annotation(names.QUOTA_FROM)

    def summed(flavor: FlavorQuotas, quota: ResourceQuota) -> ResourceQuota:
        amount = capacity.quota[FlavorResource(flavor.name, quota.name)]
        unchanged = quota.nominal_quota.amount(quota.name) == amount
        return quota if unchanged else quota.but(nominal_quota=Quantity.of(quota.name, amount))

    def resized(flavor: FlavorQuotas) -> FlavorQuotas:
        return flavor.but(resources=tuple(summed(flavor, each) for each in flavor.resources))

    groups = tuple(
        group.but(flavors=tuple(map(resized, group.flavors)))
        for group in queue.spec.resource_groups
    )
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
