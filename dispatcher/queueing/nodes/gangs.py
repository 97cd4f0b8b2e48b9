"""Works out what a pod set asks of nodes, from its own wishes, its flavors and its queue."""

from collections.abc import Iterator, Mapping, Sequence

import msgspec

from dispatcher.api import names
from dispatcher.api.meta import decode, raw
from dispatcher.api.queues import ClusterQueue, ResourceFlavor, ResourceGroup
from dispatcher.api.topology import Domain, TopologyAssignment, TopologyRequest
from dispatcher.api.workload import Admission, PodSetAssignment, PodSetUpdate, Workload
from dispatcher.queueing.demand import Demand
from dispatcher.queueing.nodes.engine import Gang
from dispatcher.queueing.nodes.hosts import Labels, NodeFilter, PodShape
from dispatcher.queueing.nodes.occupancy import Assigned, Tenant
from dispatcher.queueing.setup import Setup

_ANYWHERE = TopologyRequest(unconstrained=True)
BY_HOST: tuple[str, ...] = (names.HOSTNAME,)


def fits_by_node(queue: ClusterQueue, flavor: str) -> bool:
    setting = queue.annotations.get(names.NODE_FIT, "")
    return setting.lower() == "true" or flavor in map(str.strip, setting.split(","))


def grows(queue: ClusterQueue, flavor: str, setup: Setup) -> bool:
    """True if an admission check asks an autoscaler for this flavor's nodes."""
    return any(
        rule.name in setup.provisioning_checks and flavor in (rule.on_flavors or [flavor])
        for rule in queue.check_rules
    )


def uses_nodes(queue: ClusterQueue, setup: Setup) -> bool:
    """True if any job that the queue admits may be placed on this cluster's nodes."""
    flavors = filter(None, map(setup.flavors.get, queue.flavor_names))
    return runs_here(queue, setup) and (
        queue.annotations.get(names.NODE_FIT, "false").lower() != "false"
        or any(rule.name in setup.provisioning_checks for rule in queue.check_rules)
        or any(each.spec.topology_name for each in flavors)
    )


def runs_here(queue: ClusterQueue, setup: Setup) -> bool:
    """The flavors of a queue that dispatches are only for accounting."""
    return setup.places_on_nodes and not setup.dispatches(queue)


def topology_mismatches(
    flavor: ResourceFlavor, demand: Demand, group: ResourceGroup, queue: ClusterQueue, setup: Setup
) -> Iterator[str]:
    """Yield why a pod set cannot have a flavor, by the topology that either has or lacks."""
    listed = (setup.flavors[each.name] for each in group.flavors)
    have_one = {bool(f.spec.topology_name) for f in listed if f.name not in demand.excluded_flavors}
    name, request = flavor.spec.topology_name, demand.topology
    if name and not setup.levels_of(name):
        yield f"has Topology {name}, which is not known"
    elif request is None:
        if name and False in have_one and not _packs_anyway(queue, flavor.name):
            yield f"is for jobs that ask for a topology, and pod set {demand.name} does not"
    elif name:
        levels = setup.levels_of(name)
        asked = [*filter(None, [request.level]), *(each.topology for each in request.slices)]
        if lacking := [each for each in asked if each not in levels]:
            yield f"has Topology {name}, which lacks the level {lacking[0]}"
        elif (depths := [levels.index(each) for each in asked]) != sorted(depths):
            yield f"has Topology {name}, in which pod set {demand.name} asks for slices above it"
    elif True in have_one:
        yield f"has no topology, which pod set {demand.name} asks for"


def _packs_anyway(queue: ClusterQueue, flavor: str) -> bool:
    """In a pool it is the hub's teams that decide who may use a flavor."""
    return names.POOL in queue.labels or fits_by_node(queue, flavor)


def gang_of(
    demand: Demand,
    given: PodSetAssignment,
    queue: ClusterQueue,
    setup: Setup,
    updates: Sequence[PodSetUpdate] = (),
) -> Gang:
    """`updates` are those of the admission checks, which can narrow the nodes."""
    flavors = [setup.flavors[name] for name in flavors_in(given) if name in setup.flavors]
    topology, levels = demand.topology, BY_HOST
    for flavor in (each for each in flavors if each.spec.topology_name):
        if topology or not _packs_anyway(queue, flavor.name):
            topology, levels = topology or _ANYWHERE, setup.levels_of(flavor.spec.topology_name)
    own = [each for each in updates if each.name == demand.name]
    selectors = (*(f.spec.node_labels for f in flavors), *(each.node_selector for each in own))
    tolerations = (*(f.spec.tolerations for f in flavors), *(each.tolerations for each in own))
    tolerated = (*demand.tolerations, *(toleration for each in tolerations for toleration in each))
    node_filter = NodeFilter(
        tuple(
            sorted({*demand.node_selector, *(pair for each in selectors for pair in each.items())})
        ),
        demand.node_terms,
        # A node that would expel its pods after a while is no place in a topology.
        tuple(each for each in tolerated if topology is None or each.toleration_seconds is None),
        levels,
        _more_specific(flavors, queue, setup.flavors) if names.POOL in queue.labels else (),
    )
    pods = demand.pods if given.count is None else min(demand.pods, given.count)
    shape = PodShape(demand.on_node, node_filter)
    return Gang(demand.name, pods, shape, topology, demand.avoided_nodes)


def flavors_in(given: PodSetAssignment) -> list[str]:
    return sorted(set(given.flavors.values()))


def is_for_nodes(gang: Gang, given: PodSetAssignment, queue: ClusterQueue) -> bool:
    """False if quota alone admits the pod set."""
    by_node = bool(given.flavors) and all(fits_by_node(queue, each) for each in flavors_in(given))
    return gang.pods > 0 and (gang.topology is not None or by_node)


def _more_specific(
    own: Sequence[ResourceFlavor], pool: ClusterQueue, flavors: Mapping[str, ResourceFlavor]
) -> tuple[Labels, ...]:
    """Return the labels of the flavors that a pool lists first. A node counts for only one."""
    found: list[Labels] = []
    for group in pool.spec.resource_groups:
        listed = [each.name for each in group.flavors]
        for flavor in (each for each in own if each.name in listed):
            ahead = (flavors[n] for n in listed[: listed.index(flavor.name)] if n in flavors)
            ours = flavor.spec.node_labels.items()
            found += (tuple(sorted(each.spec.node_labels.items() - ours)) for each in ahead)
    return tuple(filter(None, found))


def assignment_in(given: PodSetAssignment) -> TopologyAssignment | None:
    try:
        return decode(given.topology_assignment or b"null", TopologyAssignment | None)  # type: ignore[arg-type]
    except msgspec.ValidationError:  # Its pods then count wherever they are bound.
        return None


def assigning(
    given: PodSetAssignment, levels: Sequence[str], pods: Mapping[Domain, int]
) -> PodSetAssignment:
    delayed = given.delayed_topology_request and "Ready"
    assignment = raw(TopologyAssignment.of(levels, pods))
    return given.but(topology_assignment=assignment, delayed_topology_request=delayed)


def gangs_of(
    workload: Workload, admission: Admission, queue: ClusterQueue | None, setup: Setup
) -> Iterator[tuple[Gang, PodSetAssignment]]:
    """Yield the pod sets of a Workload with this admission, less the pods that it can spare."""
    demands = setup.demands_of(workload)
    by_name = {each.name: each for each in demands if isinstance(each, Demand)}
    updates = [each for check in workload.checks_in("Ready") for each in check.pod_set_updates]
    for given in (each for each in admission.pod_set_assignments if each.name in by_name):
        demand = by_name[given.name]._replace(avoided_nodes=frozenset())
        yield gang_of(demand, given, queue or ClusterQueue(), setup, updates), given


def tenant_of(
    workload: Workload, admission: Admission, queue: ClusterQueue | None, setup: Setup
) -> Tenant:
    pod_sets = []
    for gang, given in gangs_of(workload, admission, queue, setup):
        found, is_binding = assignment_in(given), gang.topology is not None
        # One that was admitted by quota alone is followed from now on, by where its pods are.
        if found or (queue and not is_binding and is_for_nodes(gang, given, queue)):
            levels, pods = (found.levels, found.pods()) if found else (BY_HOST, {})
            is_binding = is_binding or levels != BY_HOST
            pod_sets.append(Assigned(gang.name, gang.shape, levels, pods, gang.pods, is_binding))
    owner = workload.owner
    job = (
        f"{owner.qualified_kind}/{owner.name}"
        if owner
        else workload.annotations.get(names.FOR_JOB, "")
    )
    return Tenant(job, tuple(pod_sets), is_nominated=workload.status.admission is None)
