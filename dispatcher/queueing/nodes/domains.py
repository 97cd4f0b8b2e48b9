"""Places a pod set by its topology request: it chooses the domains from the top down."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter

from dispatcher.api import names
from dispatcher.api.topology import Domain, TopologyRequest
from dispatcher.queueing.nodes.hosts import Host


@dataclass(eq=False, slots=True)
class _Branch:
    path: Domain
    # The pods that fit in whole slices, and that fit at all.
    room: int = 0
    pods: int = 0
    # The fewest pods that a group's leader would displace here, or None if it does not fit.
    leader_cost: int | None = None
    children: dict[str, "_Branch"] = field(default_factory=dict)


Shares = list[tuple[_Branch, int]]

_TIGHTEST = attrgetter("room", "pods", "path")


class Tree:
    """The domains that have room for one pod set. Each leaf is a node, whatever the last level."""

    def __init__(
        self,
        hosts: Mapping[str, Host],
        rooms: Mapping[str, int],
        levels: tuple[str, ...],
        request: TopologyRequest,
        leader_costs: Mapping[str, int] | None = None,
    ) -> None:
        """`leader_costs` is given for a group: by node, the pods that its leader would displace."""
        self._request, self._leaf_depth = request, len(levels) + 1
        self._hosts, self._levels = hosts, levels
        self._leader_costs = leader_costs
        # By depth, where the top level is 1: the size of the slices that must not be cut there.
        self._slices = {levels.index(each.topology) + 1: each.size for each in request.slices}
        self._slice_size = next(iter(self._slices.values()), 1)
        lowest = 1 if request.slices and not request.unconstrained else len(levels)
        self._start = levels.index(request.level) + 1 if request.level else lowest
        self._start = min([self._start, *self._slices])
        self._root = _Branch(())
        for name in {**rooms, **(leader_costs or {})}:
            branch = self._root
            for value in (*hosts[name].domain_at(levels), name):
                if (child := branch.children.get(value)) is None:
                    child = branch.children[value] = _Branch((*branch.path, value))
                branch = child
            branch.room = branch.pods = rooms.get(name, 0)
            branch.leader_cost = leader_costs.get(name) if leader_costs else None
        self._add_up(self._root)

    def _add_up(self, branch: _Branch) -> None:
        for child in branch.children.values():
            if child.children:
                self._add_up(child)
            branch.room += child.room
            branch.pods += child.pods
        branch.room -= branch.room % self._slices.get(len(branch.path), 1)
        if self._leader_costs:
            costs = (each.leader_cost for each in branch.children.values())
            branch.leader_cost = min((each for each in costs if each is not None), default=None)

    @property
    def most(self) -> int:
        """The most pods that the request could be given."""
        within = self._at(self._start) if self._request.required else [self._root]
        return max([0, *map(self._room_beside_leader, within)])

    def place(self, count: int) -> tuple[Counter[str], str] | None:
        """Return the pods by node, and the node of the leader if there is one."""
        for chosen in self._choices(count):
            leader = self._seat_leader(chosen, count) if self._leader_costs is not None else ""
            if (pods := self._fill_slices(chosen, count)) is not None:
                return pods, leader
        return None

    def _choices(self, count: int) -> Iterator[list[_Branch]]:
        """Yield the domains to place all pods in, the best first."""
        request, whole = self._request, count - count % self._slice_size
        for depth in range(self._start, 0, -1) if request.preferred else [self._start]:
            enough = (each for each in self._at(depth) if self._room_beside_leader(each) >= whole)
            yield from ([each] for each in sorted(enough, key=_TIGHTEST) if each.pods >= count)
        has_room = self._room_beside_leader(self._root) >= whole and self._root.pods >= count
        if has_room and not request.required:
            yield self._at(1 if request.preferred else self._start)

    def _room_beside_leader(self, branch: _Branch) -> int:
        if self._leader_costs is None:
            return branch.room
        return -1 if branch.leader_cost is None else branch.room - branch.leader_cost

    def _seat_leader(self, chosen: list[_Branch], count: int) -> str:
        """Give the leader the first node of its workers that leaves them room, or else any."""
        spare, filled = sum(each.room for each in chosen) - count, self._fill(chosen, count)
        leaves = _descendants(chosen, self._leaf_depth)
        seats = (
            each for each in leaves if each.leader_cost is not None and each.leader_cost <= spare
        )
        seat = min(seats, key=lambda each: (each.path[-1] not in filled, each.path))
        cost, branch = seat.leader_cost or 0, self._root
        for value in seat.path:
            branch = branch.children[value]
            branch.room -= cost
            branch.pods -= cost
        return seat.path[-1]

    def _fill_slices(self, chosen: list[_Branch], count: int) -> Counter[str] | None:
        """Place the whole slices, and then any pods that are left over as a smaller one."""
        rest = count % self._slice_size
        pods = self._fill(chosen, count - rest)
        if not rest:
            return pods
        leaves = _descendants(chosen, self._leaf_depth)
        left = {each.path[-1]: each.pods - pods[each.path[-1]] for each in leaves}
        outer, *inner = self._request.slices
        request = TopologyRequest(
            outer.topology, podset_slice_required_topology_constraints=tuple(inner)
        )
        placed = Tree(self._hosts, +Counter(left), self._levels, request).place(rest)
        return placed and pods + placed[0]

    def _fill(self, chosen: list[_Branch], count: int) -> Counter[str]:
        depth, shares = len(chosen[0].path), self._share(chosen, count, self._packs)
        pooled_until = min(self._slices, default=self._leaf_depth - 1)
        while depth < self._leaf_depth:
            depth += 1
            if depth <= pooled_until:
                pool = _descendants((branch for branch, _ in shares), depth)
                shares = self._share(pool, count, self._packs)
            else:
                packs = self._packs or depth > max(self._slices, default=0)
                shares = [
                    share
                    for branch, pods in shares
                    for share in self._share(list(branch.children.values()), pods, packs)
                ]
        return Counter({branch.path[-1]: pods for branch, pods in shares})

    @property
    def _packs(self) -> bool:
        """A request that names no level fills the tightest domains, and any other the fewest."""
        return not self._request.level

    def _share(self, branches: list[_Branch], count: int, packs: bool) -> Shares:
        shares: Shares = []
        ordered = sorted(branches, key=_TIGHTEST)
        ordered = ordered if packs else sorted(ordered, key=lambda each: -each.room)
        for position, branch in enumerate(ordered):
            if not packs and branch.room >= count:
                branch = min((b for b in ordered[position:] if b.room >= count), key=_TIGHTEST)
            if taken := min(branch.room, count):
                shares.append((branch, taken))
            if not (count := count - taken):
                break
        return shares

    def _at(self, depth: int) -> list[_Branch]:
        return _descendants([self._root], depth)


def _descendants(branches: Iterable[_Branch], depth: int) -> list[_Branch]:
    found = list(branches)
    while found and len(found[0].path) < depth:
        found = [child for each in found for child in each.children.values()]
    return found


def by_domain(
    hosts: Mapping[str, Host], pods: Mapping[str, int], levels: Sequence[str]
) -> tuple[tuple[str, ...], Counter[Domain]]:
    """Return the levels that an assignment names, and the pods in the order of their paths."""
    named = (names.HOSTNAME,) if names.HOSTNAME in levels else tuple(levels)
    domains: Counter[Domain] = Counter()
    for name in sorted(pods, key=lambda each: hosts[each].domain_at(levels)):
        domains[hosts[name].domain_at(named)] += pods[name]
    return named, domains
