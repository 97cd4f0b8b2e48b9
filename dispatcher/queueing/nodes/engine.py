"""Finds nodes for all of a Workload's pods at once."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from typing import NamedTuple

from dispatcher.api.topology import TopologyRequest
from dispatcher.queueing.nodes.domains import Tree
from dispatcher.queueing.nodes.hosts import Nodes, PodShape, Request, room_in

# By pod set, its pods by node.
Placement = dict[str, Counter[str]]

# Packing several pod sets is a hard problem, so the search for a way gives up after this.
_MAX_STEPS = 2000
_MAX_NODES_SEARCHED = 24


class Gang(NamedTuple):
    """One pod set, as far as nodes are concerned."""

    name: str
    pods: int
    shape: PodShape
    # Without a topology request, its pods are packed.
    topology: TopologyRequest | None = None
    # The short names of the nodes that are kept for another Workload.
    avoided: frozenset[str] = frozenset()

    @property
    def levels(self) -> tuple[str, ...]:
        return self.shape.filter.levels


class Failure(NamedTuple):
    gang: Gang
    # The most of its pods that could be placed.
    fitting: int


def place(nodes: Nodes, gangs: Sequence[Gang], *, idle: bool = False) -> Placement | Failure:
    """Place the pod sets on what is free, or with `idle` on the nodes without their Workloads."""
    attempt = _Attempt(nodes, idle)
    for gang in gangs:
        if (total := sum(attempt.rooms(gang).values())) < gang.pods and gang.topology is None:
            return Failure(gang, total)
    for gang in (each for each in gangs if each.topology and each.name not in attempt.placed):
        if failure := attempt.by_topology(*_with_leader(gang, gangs)):
            return failure
    return attempt.packed([each for each in gangs if each.topology is None]) or attempt.placed


def _with_leader(gang: Gang, gangs: Sequence[Gang]) -> tuple[Gang, Gang | None]:
    """Return a group's workers and its single leader, or a pod set that is in no group."""
    name = gang.topology.pod_set_group_name if gang.topology else ""
    group = [
        each
        for each in gangs
        if name and each.topology and each.topology.pod_set_group_name == name
    ]
    leader, *workers = sorted(group or [gang], key=lambda each: each.pods)
    return (workers[0], leader) if len(workers) == 1 and leader.pods == 1 else (gang, None)


class _Attempt:
    """Each pod set sees what those before it have taken. The nodes themselves stay as they are."""

    def __init__(self, nodes: Nodes, idle: bool) -> None:
        self.placed: Placement = {}
        self._nodes, self._idle = nodes, idle
        self._left: dict[str, dict[str, int]] = {}

    def rooms(self, gang: Gang) -> Mapping[str, int]:
        rooms, hosts = self._nodes.rooms(gang.shape, idle=self._idle).pods, self._nodes.hosts
        if gang.avoided and not self._idle:
            rooms = {
                n: room for n, room in rooms.items() if hosts[n].short_name not in gang.avoided
            }
        changed = {n: room_in(self._left[n], gang.shape.request) for n in self._left if n in rooms}
        return {n: room for n, room in (rooms | changed).items() if room} if changed else rooms

    def _free(self, node: str) -> Mapping[str, int]:
        host = self._nodes.hosts[node]
        return self._left.get(node) or (host.base if self._idle else host.free)

    def _take(self, gang: Gang, pods: Counter[str]) -> None:
        self.placed[gang.name] = pods
        for node, number in pods.items():
            self._left[node] = _less(self._free(node), gang.shape.request, number)

    def _give_back(self, gang: Gang) -> None:
        for node, number in self.placed.pop(gang.name).items():
            self._left[node] = _less(self._free(node), gang.shape.request, -number)

    def by_topology(self, gang: Gang, leader: Gang | None) -> Failure | None:
        assert gang.topology is not None
        rooms, costs = self.rooms(gang), None
        if leader:
            beside = {n: _less(self._free(n), leader.shape.request, 1) for n in self.rooms(leader)}
            costs = {
                node: rooms[node] - room_in(free, gang.shape.request) if node in rooms else 0
                for node, free in beside.items()
            }
        tree = Tree(self._nodes.hosts, rooms, gang.levels, gang.topology, costs)
        if (found := tree.place(gang.pods)) is None:
            return Failure(leader, 0) if leader and not costs else Failure(gang, tree.most)
        self._take(gang, found[0])
        if leader:
            self._take(leader, Counter([found[1]]))
        return None

    def packed(self, gangs: list[Gang]) -> Failure | None:
        """Place the pod set with the least room to spare first. If that fails, try other ways."""
        if len(gangs) > 1:
            gangs.sort(key=lambda each: sum(self.rooms(each).values()) / each.pods)
        for position, gang in enumerate(gangs):
            pods = _first_fill(self._tightest_first(gang), gang.pods)
            if pods.total() < gang.pods:
                for earlier in gangs[:position]:
                    self._give_back(earlier)
                return (
                    None
                    if position and self._search(gangs, count())
                    else Failure(gang, pods.total())
                )
            self._take(gang, pods)
        return None

    def _tightest_first(self, gang: Gang) -> list[tuple[str, int]]:
        """Order the nodes so that whole ones stay free, and GPUs are left to pods that use them."""
        wanted = dict(gang.shape.request)

        def rank(entry: tuple[str, int]) -> tuple[bool, int, str]:
            node, room = entry
            free = self._free(node).items()
            return any(n > 0 and "/" in name and name not in wanted for name, n in free), room, node

        return sorted(self.rooms(gang).items(), key=rank)

    def _search(self, gangs: Sequence[Gang], steps: Iterator[int]) -> bool:
        if not gangs:
            return True
        gang, *others = gangs
        for pods in _fills(self._tightest_first(gang)[-_MAX_NODES_SEARCHED:], gang.pods):
            if next(steps) > _MAX_STEPS:
                break
            self._take(gang, pods)
            if self._search(others, steps):
                return True
            self._give_back(gang)
        return False


def _first_fill(rooms: Sequence[tuple[str, int]], wanted: int) -> Counter[str]:
    pods: Counter[str] = Counter()
    for node, room in rooms:
        if not wanted:
            break
        pods[node] = min(room, wanted)
        wanted -= pods[node]
    return pods


def _fills(rooms: Sequence[tuple[str, int]], wanted: int) -> Iterator[Counter[str]]:
    """Yield every way to share out the pods."""
    if not wanted:
        yield Counter()
    elif rooms:
        (node, room), *others = rooms
        fewest = max(0, wanted - sum(room for _, room in others))
        for here in range(min(room, wanted), fewest - 1, -1):
            yield from (Counter({node: here}) + rest for rest in _fills(others, wanted - here))


def _less(free: Mapping[str, int], request: Request, pods: int) -> dict[str, int]:
    return {**free, **{name: free.get(name, 0) - amount * pods for name, amount in request}}
