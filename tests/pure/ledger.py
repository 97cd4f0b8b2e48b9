"""Quota worked out from scratch and the slow way, to hold the scheduler's own books against."""

import math
from collections import Counter
from dataclasses import dataclass, field


@dataclass
class Account:
    """A cohort or a ClusterQueue. Quotas go by flavor and resource."""

    name: str
    parent: "Account | None"
    nominal: dict
    borrowing: dict = field(default_factory=dict)
    lending: dict = field(default_factory=dict)
    children: list = field(default_factory=list)

    def total(self, slot):
        return self.nominal[slot] + sum(c.total(slot) - c.retained(slot) for c in self.children)

    def retained(self, slot):
        return max(0, self.total(slot) - self.lending.get(slot, math.inf))

    def used(self, slot, charges):
        passed_up = (max(0, c.used(slot, charges) - c.retained(slot)) for c in self.children)
        return charges[self.name, slot] + sum(passed_up)

    def within_limits(self, charges):
        """Whether nothing in this subtree uses more than it has and may borrow."""
        for slot in self.nominal:
            may_borrow = self.borrowing.get(slot, math.inf) if self.parent else 0
            if self.used(slot, charges) > self.total(slot) + may_borrow:
                return False
        return all(child.within_limits(charges) for child in self.children)


def charges_of(workloads):
    charges = Counter()
    for workload in workloads:
        admission = workload.status.admission
        for pods in admission.pod_set_assignments:
            for resource, flavor in pods.flavors.items():
                charges[admission.cluster_queue, (flavor, resource)] += pods.resource_usage[
                    resource
                ].value
    return charges
