"""Finds the largest pod that would fit now, for `hubq status`."""

from collections.abc import Iterable

from dispatcher.api.pods import ResourceList, Toleration
from dispatcher.api.quantity import Quantity
from dispatcher.api.queues import ClusterQueue
from dispatcher.api.workload import PodSetAssignment
from dispatcher.queueing.demand import Demand
from dispatcher.queueing.nodes import gangs
from dispatcher.queueing.setup import Setup

_SHOWN = ("cpu", "memory")


def largest_pods(queues: Iterable[ClusterQueue], setup: Setup) -> dict[str, ResourceList]:
    """Return by flavor what is free on the node with the most devices, or else the most CPU."""
    if setup.nodes is None:
        return {}
    nodes, found = setup.nodes.settle(), dict[str, ResourceList]()
    for queue in (each for each in queues if gangs.uses_nodes(each, setup)):
        covered = {name for group in queue.spec.resource_groups for name in group.covered_resources}
        resources = [*sorted(name for name in covered if "/" in name), *_SHOWN]
        for name in (each for each in queue.flavor_names if each not in found):
            # A job tolerates its flavor's taints, and those that are named after its devices.
            keys = (*resources, *(each.key for each in setup.flavors[name].spec.node_taints))
            tolerations = tuple(Toleration(each, "Exists") for each in keys)
            pod = Demand("", 1, 1, (), tolerations, on_node=(("pods", 1),))
            gang = gangs.gang_of(pod, PodSetAssignment(flavors={"": name}), queue, setup)
            hosts = [nodes.hosts[each] for each in nodes.rooms(gang.shape).pods]
            had = [each for each in resources if any(h.allocatable.get(each) for h in hosts)]
            if most := max(([max(0, h.free.get(r, 0)) for r in had] for h in hosts), default=None):
                found[name] = {r: Quantity.of(r, size) for r, size in zip(had, most, strict=True)}
    return found
