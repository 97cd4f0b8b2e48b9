"""Sums the quota and usage of several queues, from their status."""

from collections import Counter
from collections.abc import Collection

from dispatcher.api.quantity import Quantity
from dispatcher.api.queues import ClusterQueue, Cohort, LocalQueue
from dispatcher.api.reports import Allowance, FlavorAllowance
from dispatcher.queueing.quota import FlavorResource, is_unlimited, nominal_in

# With these limits, a report fits in a condition.
_MAX_RESOURCES = 64
_MAX_SLOTS = 128


def totals(nodes: Collection[ClusterQueue | Cohort]) -> tuple[Allowance, ...]:
    quota, used = _by_slot(nodes)
    return _allowances(quota, used, list(quota))


def totals_by_flavor(nodes: Collection[ClusterQueue | Cohort]) -> tuple[FlavorAllowance, ...]:
    """Leave out the flavors of which there is nothing. With only one listed, return none."""
    quota, used = _by_slot(nodes)
    present = {
        s.flavor
        for s, size in (quota + used).items()
        if used[s] or not is_unlimited(s.resource, size)
    }
    slots = [slot for slot in quota if slot.flavor in present][:_MAX_SLOTS]
    flavors = dict.fromkeys(slot.flavor for slot in slots)
    return tuple(
        FlavorAllowance(name, _allowances(quota, used, [s for s in slots if s.flavor == name]))
        for name in (flavors if len({slot.flavor for slot in quota}) > 1 else ())
    )


def reserved_in(queue: ClusterQueue | LocalQueue) -> Counter[FlavorResource]:
    return Counter(
        {
            FlavorResource(held.name, each.name): each.total.amount(each.name)
            for held in queue.status.flavors_reservation
            for each in held.resources
            if each.total
        }
    )


def _by_slot(
    nodes: Collection[ClusterQueue | Cohort],
) -> tuple[Counter[FlavorResource], Counter[FlavorResource]]:
    quota, used = Counter[FlavorResource](), Counter[FlavorResource]()
    for node in nodes:
        quota.update(nominal_in(node.spec.resource_groups))
        used.update(reserved_in(node) if isinstance(node, ClusterQueue) else {})
    return quota, used


def _allowances(
    quota: Counter[FlavorResource], used: Counter[FlavorResource], slots: list[FlavorResource]
) -> tuple[Allowance, ...]:
    def allowance(name: str) -> Allowance:
        whole, taken = (sum(each[s] for s in slots if s.resource == name) for each in (quota, used))
        return Allowance(name, Quantity.of(name, taken), Quantity.of(name, max(0, whole - taken)))

    return tuple(map(allowance, sorted({slot.resource for slot in slots})[:_MAX_RESOURCES]))
