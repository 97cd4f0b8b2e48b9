"""A cluster's nodes, and how many pods of a shape fit on each. A change costs only its node."""

import base64
import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from operator import attrgetter
from typing import NamedTuple, Self

from dispatcher.api import names
from dispatcher.api.meta import shared
from dispatcher.api.nodes import Node
from dispatcher.api.pods import NodeSelectorTerm, Taint, Toleration
from dispatcher.api.quantity import amount_of
from dispatcher.api.selector import satisfies
from dispatcher.api.topology import Domain

# What one pod takes of a node. It always has ("pods", 1), and no amount is 0.
Request = tuple[tuple[str, int], ...]
Labels = tuple[tuple[str, str], ...]

SHORT_NAME_LENGTH = 6
_MAX_SHAPES = 128


def short_name(hostname: str) -> str:
    """Return a digest that stands for a hostname where thousands must fit in an annotation."""
    digest = hashlib.blake2s(hostname.encode(), digest_size=6).digest()
    return base64.b64encode(digest).decode()[:SHORT_NAME_LENGTH]


def node_request(requested: Mapping[str, Fraction]) -> Request:
    amounts = {name: amount_of(name, value) for name, value in requested.items()} | {"pods": 1}
    return shared(tuple(sorted(each for each in amounts.items() if each[1] > 0)))


def room_in(free: Mapping[str, int], request: Request) -> int:
    return max(0, min([free.get(resource, 0) // amount for resource, amount in request]))


@dataclass(eq=False, slots=True)
class Host:
    name: str
    short_name: str
    labels: Mapping[str, str]
    taints: tuple[Taint, ...]
    allocatable: Mapping[str, int]
    # Why it takes no pod at all, as the end of "3 nodes are ...".
    closed: str = ""
    free: dict[str, int] = field(default_factory=dict)
    # What would be free without the Workloads that were assigned to nodes.
    base: dict[str, int] = field(default_factory=dict)

    @classmethod
    def of(cls, node: Node) -> Self:
        closed = "cordoned" if node.spec.unschedulable else "" if node.ready else "not Ready"
        return cls(
            node.name,
            short_name(node.labels.get(names.HOSTNAME, node.name)),
            node.labels,
            tuple(
                each.but(time_added="")
                for each in node.spec.taints
                if each.effect != "PreferNoSchedule"
            ),
            {name: size.amount(name) for name, size in node.status.allocatable.items()},
            "unreadable" if node.unreadable else closed,
        )

    def is_like(self, other: "Host") -> bool:
        fields = attrgetter("labels", "taints", "allocatable", "closed")
        return fields(self) == fields(other)

    @property
    def is_overdrawn(self) -> bool:
        return min(self.free.values(), default=0) < 0

    def domain_at(self, levels: Iterable[str]) -> Domain:
        return tuple([self.labels.get(each, "") for each in levels])


class NodeFilter(NamedTuple):
    """The nodes that a pod may run on."""

    labels: Labels = ()
    terms: tuple[NodeSelectorTerm, ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    # The labels that a node must have, with any value.
    levels: tuple[str, ...] = ()
    # A node that has all of any of these belongs to another flavor.
    unlike: tuple[Labels, ...] = ()

    def why_not(self, host: Host, known: frozenset[str] | None = None) -> str:
        """Say why a node is ruled out. With `known`, no other label counts against it."""
        labels = host.labels
        for key, value in self.labels:
            if labels.get(key) != value and (known is None or key in known):
                return "not selected"
        if self.unlike and any(labels.items() >= set(other) for other in self.unlike):
            return "not selected"
        if self.terms and not any(_meets(host, term, known) for term in self.terms):
            return "not selected"
        for level in self.levels:
            if not labels.get(level):
                return f"without the label {level}"
        if host.closed:
            return host.closed
        for taint in host.taints:
            if not any(each.tolerates(taint) for each in self.tolerations):
                return f"tainted with {taint.key}"
        return ""


def _meets(host: Host, term: NodeSelectorTerm, known: frozenset[str] | None) -> bool:
    by_label = (each for each in term.match_expressions if known is None or each.key in known)
    by_name = term.match_fields if known is None else ()
    return all(satisfies(host.labels.get(e.key), e.operator, e.values) for e in by_label) and all(
        satisfies(host.name, each.operator, each.values) for each in by_name
    )


class PodShape(NamedTuple):
    request: Request
    filter: NodeFilter


@dataclass
class Rooms:
    """For one shape of pod, by node: how many fit if any does, and why a node is ruled out."""

    pods: dict[str, int] = field(default_factory=dict)
    excluded: dict[str, str] = field(default_factory=dict)
    # How much of the journal of changes this shows.
    seen: int = 0


class Nodes:
    def __init__(self, known_labels: frozenset[str] | None = None) -> None:
        """`known_labels` is set for nodes from a summary, which leaves other labels out."""
        self.hosts: dict[str, Host] = {}
        self.known_labels = known_labels
        # Pods and promises can name a node that is not known.
        self._charges: defaultdict[tuple[str, bool], Counter[str]] = defaultdict(Counter)
        self._journal: list[str] = []
        self._rooms: dict[tuple[PodShape, bool], Rooms] = {}
        self._domains: dict[tuple[str, ...], dict[Domain, list[Host]]] = {}

    def put(self, name: str, host: Host | None) -> None:
        old = self.hosts.pop(name, None)
        for levels, index in self._domains.items():
            if old:
                index[old.domain_at(levels)].remove(old)
                if not index[old.domain_at(levels)]:
                    del index[old.domain_at(levels)]
            if host:
                index.setdefault(host.domain_at(levels), []).append(host)
        if host:
            self.hosts[name] = host
            host.free, host.base = (self._left(host, is_base) for is_base in (False, True))
        self._note(name)

    def _left(self, host: Host, is_base: bool) -> dict[str, int]:
        left = Counter(host.allocatable)
        left.subtract(self._charges.get((host.name, is_base), {}))
        return dict(left)

    def charge(self, name: str, request: Request, pods: int, *, base: bool = False) -> None:
        """Take room for this many pods from a node's `free`, or else from its `base`."""
        charged, host = self._charges[name, base], self.hosts.get(name)
        left = {} if host is None else host.base if base else host.free
        for resource, amount in request:
            charged[resource] += amount * pods
            left[resource] = left.get(resource, 0) - amount * pods
        if not any(charged.values()):
            del self._charges[name, base]
        self._note(name)

    def _note(self, name: str) -> None:
        self._journal.append(name)
        if len(self._journal) > 4 * len(self.hosts) + 1000:  # Counting afresh is cheaper by now.
            self._journal.clear()
            self._rooms.clear()

    def rooms(self, shape: PodShape, *, idle: bool = False) -> Rooms:
        """Count the pods that fit now, or with `idle` in each node's `base`. Do not change it."""
        rooms = self._rooms.pop((shape, idle), None)
        changed = dict.fromkeys(self._journal[rooms.seen :]) if rooms else self.hosts
        rooms = self._rooms[shape, idle] = rooms or Rooms()
        for name in changed:
            rooms.pods.pop(name, None)
            rooms.excluded.pop(name, None)
            if (host := self.hosts.get(name)) is None:
                continue
            if why := shape.filter.why_not(host, self.known_labels):
                rooms.excluded[name] = why
            elif room := room_in(host.base if idle else host.free, shape.request):
                rooms.pods[name] = room
        rooms.seen = len(self._journal)
        if len(self._rooms) > _MAX_SHAPES:
            del self._rooms[next(iter(self._rooms))]
        return rooms

    def in_domain(self, levels: tuple[str, ...], domain: Domain) -> list[Host]:
        if (index := self._domains.get(levels)) is None:
            index = self._domains[levels] = {}
            for host in self.hosts.values():
                index.setdefault(host.domain_at(levels), []).append(host)
        if self.known_labels is not None and levels == (names.HOSTNAME,) and domain not in index:
            domain = (short_name(domain[0]),)  # A summary has no other hostnames.
        return index.get(domain, [])
