"""The quota tree: ClusterQueues are its leaves, and cohorts let them lend and borrow."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from fractions import Fraction
from typing import NamedTuple

from dispatcher.api.quantity import Quantity
from dispatcher.api.queues import UNLIMITED, FairShare, FlavorQuotas, ResourceGroups


class FlavorResource(NamedTuple):
    flavor: str
    resource: str


Usage = Mapping[FlavorResource, int]
Share = Fraction | float


class Quota(NamedTuple):
    nominal: int = 0
    borrowing_limit: int | None = None
    lending_limit: int | None = None


_NO_QUOTA = Quota()


def is_unlimited(resource: str, amount: int) -> bool:
    return resource in UNLIMITED and amount >= UNLIMITED[resource].amount(resource)


def nominal_in(groups: ResourceGroups) -> Counter[FlavorResource]:
    flavors = (flavor for group in groups for flavor in group.flavors)
    return Counter(
        {
            FlavorResource(flavor.name, each.name): each.nominal_quota.amount(each.name)
            for flavor in flavors
            for each in flavor.resources
        }
    )


def with_nominal(groups: ResourceGroups, sizes: Mapping[FlavorResource, int]) -> ResourceGroups:
    def resized(flavor: FlavorQuotas) -> FlavorQuotas:
        quotas = (
            each
            if (size := sizes.get(FlavorResource(flavor.name, each.name))) is None
            else each.but(nominal_quota=Quantity.of(each.name, size))
            for each in flavor.resources
        )
        return flavor.but(resources=tuple(quotas))

    return tuple(group.but(flavors=tuple(map(resized, group.flavors))) for group in groups)


class Node:
    def __init__(self, name: str) -> None:
        self.name = name
        self.parent: Node | None = None
        self.children: dict[Node, None] = {}
        self.quotas: dict[FlavorResource, Quota] = {}
        self.weight = Fraction(1)
        # Why its object cannot be read. Its quota is then unknown, and not 0.
        self.unreadable = ""
        # Its own quota and what its children lend it.
        self.total: Counter[FlavorResource] = Counter()
        # For a queue, its reservations. For a cohort, what its children use of `total`.
        self.used: Counter[FlavorResource] = Counter()

    def configure(self, groups: ResourceGroups, share: FairShare) -> None:
        """Set the quota and the weight. Call `recount` on the root after this or `move_under`."""
        self.weight = share.weight.value
        self.quotas = {
            FlavorResource(flavor.name, each.name): Quota(
                each.nominal_quota.amount(each.name),
                each.borrowing_limit.amount(each.name) if each.borrowing_limit else None,
                each.lending_limit.amount(each.name) if each.lending_limit else None,
            )
            for group in groups
            for flavor in group.flavors
            for each in flavor.resources
        }

    def move_under(self, parent: "Node | None") -> None:
        if self.parent:
            del self.parent.children[self]
        self.parent = parent
        if parent:
            parent.children[self] = None

    def recount(self) -> None:
        self.total = Counter({slot: quota.nominal for slot, quota in self.quotas.items()})
        self._forget_children()
        for child in self.children:
            child.recount()
            for slot, total in child.total.items():
                self.total[slot] += total - child.retained(slot)
            for slot, used in child.used.items():
                self.used[slot] += max(0, used - child.retained(slot))

    def _forget_children(self) -> None:
        self.used = Counter()

    def path(self) -> list["Node"]:
        """Return the nodes from this one up to its root."""
        nodes = [self]
        while nodes[-1].parent:
            nodes.append(nodes[-1].parent)
        return nodes

    @property
    def root(self) -> "Node":
        return self.path()[-1]

    def subtree(self) -> Iterator["Node"]:
        yield self
        for child in self.children:
            yield from child.subtree()

    def retained(self, slot: FlavorResource) -> int:
        """Return the part of its quota that this node does not lend."""
        limit = self.quotas.get(slot, _NO_QUOTA).lending_limit
        return 0 if limit is None else max(0, self.total[slot] - limit)

    def free(self, slot: FlavorResource) -> int:
        return max(0, self._room(slot, idle=False))

    def capacity(self, slot: FlavorResource) -> int:
        """Return what would be free if nothing ran anywhere in the tree."""
        return self._room(slot, idle=True)

    def _room(self, slot: FlavorResource, idle: bool) -> int:
        total, used = self.total[slot], 0 if idle else self.used[slot]
        if self.parent is None:
            return total - used
        retained = self.retained(slot)
        shared = self.parent._room(slot, idle)
        limit = self.quotas.get(slot, _NO_QUOTA).borrowing_limit
        if limit is not None:
            shared = min(shared, total + limit - max(used, retained))
        return max(0, retained - used) + max(0, shared)

    def fits(self, usage: Usage) -> bool:
        return all(amount <= self.free(slot) for slot, amount in usage.items())

    def charge(self, usage: Usage, sign: int = 1) -> None:
        for slot, amount in usage.items():
            node: Node | None = self
            change = sign * amount
            while node and change:
                retained, before = node.retained(slot), node.used[slot]
                node.used[slot] = before + change
                change = max(0, before + change - retained) - max(0, before - retained)
                node = node.parent

    @contextmanager
    def charged(self, usage: Usage, sign: int = 1) -> Iterator[None]:
        """Charge a usage only while the block runs, to see what would happen."""
        self.charge(usage, sign)
        try:
            yield
        finally:
            self.charge(usage, -sign)

    def borrows(self, slots: Usage | set[FlavorResource]) -> bool:
        return any(self.used[slot] > self.total[slot] for slot in slots)

    def borrowing_height(self, usage: Usage) -> int:
        """Return how many levels up this usage must borrow from, or 0 if it need not borrow."""
        if self.parent is None:
            return 0
        with self.charged(usage):
            below_root = self.path()[:-1]
            own = (height for height, node in enumerate(below_root) if not node.borrows(usage))
            return next(own, len(below_root))

    def share(self) -> Share:
        """Return the largest part of any lendable resource that it borrows, over its weight."""
        if self.parent is None:
            return Fraction(0)
        borrowed: Counter[str] = Counter()
        for slot, used in self.used.items():
            borrowed[slot.resource] += max(0, used - self.total[slot])
        if not borrowed.total():
            return Fraction(0)
        if not self.weight:
            return math.inf
        lendable: Counter[str] = Counter()
        for slot in self.root.total:
            if borrowed[slot.resource]:
                lendable[slot.resource] += self.parent.capacity(slot)
        parts = (Fraction(borrowed[name], most) for name, most in lendable.items() if most)
        return max(parts, default=Fraction(0)) / self.weight
