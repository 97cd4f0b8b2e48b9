"""Sums up the free room on nodes, for `hubq status` and `hubq ui`."""

from collections import Counter
from collections.abc import Iterable, Iterator

from dispatcher.api.pods import ResourceList, Toleration
from dispatcher.api.quantity import Quantity
from dispatcher.api.queues import ClusterQueue
from dispatcher.api.reports import AlikeNodes
from dispatcher.api.workload import PodSetAssignment
from dispatcher.queueing.demand import Demand
from dispatcher.queueing.nodes import gangs
from dispatcher.queueing.nodes.hosts import Host
from dispatcher.queueing.setup import Setup

_SHOWN = ("cpu", "memory")
# With this limit, a report fits in a condition.
_MAX_GROUPS = 64


def largest_pods(queues: Iterable[ClusterQueue], setup: Setup) -> dict[str, ResourceList]:
    """Return by flavor what is free on the node with the most devices, or else the most CPU."""
    found: dict[str, ResourceList] = {}
    for flavor, resources, hosts in _by_flavor(queues, setup):
        had = [each for each in resources if any(h.allocatable.get(each) for h in hosts)]
        if most := max(([max(0, h.free.get(r, 0)) for r in had] for h in hosts), default=None):
            found[flavor] = {r: Quantity.of(r, size) for r, size in zip(had, most, strict=True)}
    return found


def alike_nodes(queues: Iterable[ClusterQueue], setup: Setup) -> tuple[AlikeNodes, ...]:
    counts = Counter(
        (flavor, resource, size, max(0, host.free.get(resource, 0)))
        for flavor, resources, hosts in _by_flavor(queues, setup)
        for resource in resources
        for host in hosts
        if resource not in _SHOWN and (size := host.allocatable.get(resource))
    )
    return tuple(AlikeNodes(*key, count) for key, count in sorted(counts.most_common(_MAX_GROUPS)))


def _by_flavor(
    queues: Iterable[ClusterQueue], setup: Setup
) -> Iterator[tuple[str, list[str], list[Host]]]:
    """Yield each flavor once, with the resources to show and the nodes that its jobs can use."""
    if setup.nodes is None:
        return
    nodes, seen = setup.nodes.settle(), set[str]()
    for queue in (each for each in queues if gangs.uses_nodes(each, setup)):
        covered = {name for group in queue.spec.resource_groups for name in group.covered_resources}
        resources = [*sorted(name for name in covered if "/" in name), *_SHOWN]
        for name in (each for each in queue.flavor_names if each not in seen):
            # A job tolerates its flavor's taints, and those that are named after its devices.
            keys = (*resources, *(each.key for each in setup.flavors[name].spec.node_taints))
            tolerations = tuple(Toleration(each, "Exists") for each in keys)
            pod = Demand("", 1, 1, (), tolerations, on_node=(("pods", 1),))
            gang = gangs.gang_of(pod, PodSetAssignment(flavors={"": name}), queue, setup)
            if hosts := [nodes.hosts[each] for each in nodes.rooms(gang.shape).pods]:
                seen.add(name)
                yield name, resources, hosts
