"""Sums the quota and usage of several queues for each resource, from their status."""

from collections import Counter
from collections.abc import Iterable

from dispatcher.api.quantity import Quantity
from dispatcher.api.queues import ClusterQueue, Cohort
from dispatcher.api.reports import Allowance

_MAX_RESOURCES = 64


def totals(nodes: Iterable[ClusterQueue | Cohort]) -> tuple[Allowance, ...]:
    quota: Counter[str] = Counter()
    used: Counter[str] = Counter()
    for node in nodes:
        for flavor in (each for group in node.spec.resource_groups for each in group.flavors):
            quota.update({r.name: r.nominal_quota.amount(r.name) for r in flavor.resources})
        for held in node.status.flavors_reservation if isinstance(node, ClusterQueue) else ():
            used.update({r.name: r.total.amount(r.name) for r in held.resources if r.total})
    return tuple(
        Allowance(
            name, Quantity.of(name, used[name]), Quantity.of(name, max(0, amount - used[name]))
        )
        for name, amount in sorted(quota.items())[:_MAX_RESOURCES]
    )
