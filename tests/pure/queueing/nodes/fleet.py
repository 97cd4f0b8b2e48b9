"""Small fleets of nodes, and gangs to place on them."""

from dispatcher.api import names
from dispatcher.api.topology import SliceRule, TopologyRequest
from dispatcher.queueing.nodes.engine import Gang
from dispatcher.queueing.nodes.hosts import Host, NodeFilter, Nodes, PodShape, short_name

GPU = "nvidia.com/gpu"
LEVELS = ("block", "rack", names.HOSTNAME)


def host(name, gpus, block="b", rack="r", cpus=100, taints=(), **labels):
    labels |= {"block": block, "rack": rack, names.HOSTNAME: name}
    return Host(name, short_name(name), labels, taints, {GPU: gpus, "cpu": cpus, "pods": 110})


def nodes_of(*hosts):
    nodes = Nodes()
    for each in hosts:
        nodes.put(each.name, each)
    return nodes


def gang(pods, gpus=1, cpus=0, name="main", levels=LEVELS, slices=(), **wishes):
    request = tuple((r, n) for r, n in ((GPU, gpus), ("cpu", cpus), ("pods", 1)) if n)
    rules = tuple(SliceRule(*each) for each in slices)
    topology = TopologyRequest(podset_slice_required_topology_constraints=rules, **wishes)
    shape = PodShape(request, NodeFilter(levels=levels))
    return Gang(name, pods, shape, topology if wishes or slices else None)
