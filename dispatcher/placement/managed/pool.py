"""Works out a managed worker's ResourceFlavors and ClusterQueue from its nodes."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import product
from typing import NamedTuple

from dispatcher.api import names
from dispatcher.api.actions import Create, Delete, Update, Write
from dispatcher.api.amounts import Amount
from dispatcher.api.meta import Metadata, Object
from dispatcher.api.nodes import BoundPod, Node
from dispatcher.api.pods import Taint
from dispatcher.api.quantity import Quantity, amount_of
from dispatcher.api.queues import (
    ClusterQueue,
    ClusterQueueSpec,
    FlavorQuotas,
    ResourceFlavor,
    ResourceFlavorSpec,
    ResourceGroup,
    ResourceQuota,
)
from dispatcher.api.selector import LabelSelector
from dispatcher.api.topology import Topology
from dispatcher.placement.managed.settings import is_made_by, marked
from dispatcher.queueing.pod_admission import request_of
from dispatcher.queueing.quota import FlavorResource, Usage

# A resource group can hold this many.
_MAX_RESOURCES = 64
_BASIC = ("cpu", "memory", "ephemeral-storage")
# These repeat what the condition Ready says, a little later.
_UNREADY = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")


class Group(NamedTuple):
    """Flavors that offer the same resources. A node lends these to only one of them."""

    resources: frozenset[str]
    flavors: frozenset[str]


class Quota(NamedTuple):
    groups: tuple[ResourceGroup, ...]
    # What is wrong with the stated amounts.
    problems: tuple[str, ...]
    # The quota that is stated as more than the nodes have, which an autoscaler must add.
    growing: frozenset[FlavorResource] = frozenset()


def groups_of(queue: ClusterQueue) -> tuple[Group, ...]:
    return tuple(
        Group(frozenset(group.covered_resources), frozenset(each.name for each in group.flavors))
        for group in queue.spec.resource_groups
    )


def merged(groups: Iterable[Group]) -> list[Group]:
    """Join the groups of several queues that share a resource or a flavor."""
    result: list[Group] = []
    for group in groups:
        for other in [
            g for g in result if g.resources & group.resources or g.flavors & group.flavors
        ]:
            result.remove(other)
            group = Group(group.resources | other.resources, group.flavors | other.flavors)
        result.append(group)
    return sorted(result, key=lambda each: ("cpu" not in each.resources, min(each.resources)))


def taken_by(pod: BoundPod) -> Counter[str]:
    requests = {name: amount_of(name, value) for name, value in request_of(pod.spec).items()}
    return Counter(requests | {"pods": 1})


class Load(NamedTuple):
    """What is in use on a worker."""

    # By node, what the pods outside the pool request.
    others: Mapping[str, Counter[str]] = {}
    # By flavor, what the pool's own jobs hold.
    own: Usage = {}


def quota_of(
    groups: Sequence[Group],
    flavors: Mapping[str, ResourceFlavorSpec],
    nodes: Sequence[Node],
    load: Load,
    stated: Sequence[Amount],
) -> Quota:
    known = {*_BASIC}.union(*(g.resources for g in groups), *(n.status.allocatable for n in nodes))
    problems = [
        f"{a} is of a resource that no node has and no queue lists"
        for a in stated
        if a.resource not in known
    ]
    groups = _covering(groups, nodes, stated)
    ordered = [(group, _most_specific_first(group, flavors)) for group in groups]
    whole, free = (_summed(ordered, flavors, nodes, taken) for taken in ({}, load.others))
    amounts, growing = dict(free), set()
    for amount in sorted(stated, key=lambda each: bool(each.flavor)):
        slots = _slots_for(amount, groups, free)
        is_clear = len(slots) == 1 or (amount.is_percentage and bool(slots))
        for slot in slots:
            size = amount.out_of(free[slot]) if is_clear else 0
            growing |= {slot} if size > whole[slot] else set()
            # More than the nodes have is an autoscaler's limit, which others' pods count against.
            amounts[slot] = max(0, min(size, free[slot] + max(0, size - whole[slot])))
        if not is_clear:
            several = f"could be of {' or '.join(slot.flavor for slot in slots)}, so it lends none"
            problems.append(
                f"{amount} {several if slots else 'is of a flavor that no queue lists'}"
            )
    amounts = _less_overflow(amounts, load.own, flavors)
    listed = (as_group(its, group.resources, amounts) for group, its in ordered if its)
    return Quota(tuple(listed), tuple(problems), frozenset(growing))


def _summed(
    ordered: Sequence[tuple[Group, Sequence[str]]],
    flavors: Mapping[str, ResourceFlavorSpec],
    nodes: Sequence[Node],
    taken: Mapping[str, Counter[str]],
) -> Counter[FlavorResource]:
    total: Counter[FlavorResource] = Counter()
    for node, (group, listed) in product(nodes, ordered):
        matching = (n for n in listed if flavors[n].node_labels.items() <= node.labels.items())
        if name := next(matching, ""):
            free = _free_on(node, flavors[name], taken.get(node.name, Counter()))
            total.update({FlavorResource(name, r): free[r] for r in free.keys() & group.resources})
    return total


def _less_overflow(
    amounts: Usage, held: Usage, flavors: Mapping[str, ResourceFlavorSpec]
) -> dict[FlavorResource, int]:
    """Allow for jobs that run on nodes which a more specific flavor has since taken over."""
    left = dict(amounts)
    for slot, over in (Counter(held) - Counter(amounts)).items():
        labels = flavors[slot.flavor].node_labels.items() if slot.flavor in flavors else None
        for name in (
            n for n in flavors if labels is None or labels < flavors[n].node_labels.items()
        ):
            heir = slot._replace(flavor=name)
            left[heir] = max(0, left.get(heir, 0) - over)
    return left


def as_group(
    flavors: Sequence[str], resources: Iterable[str], amounts: Mapping[FlavorResource, int]
) -> ResourceGroup:
    covered = tuple(sorted(resources))

    def quota(flavor: str, resource: str) -> ResourceQuota:
        amount = amounts.get(FlavorResource(flavor, resource), 0)
        return ResourceQuota(resource, Quantity.of(resource, amount))

    listed = (FlavorQuotas(name, tuple(quota(name, each) for each in covered)) for name in flavors)
    return ResourceGroup(covered, tuple(listed))


def is_for_jobs(resource: str) -> bool:
    return resource in _BASIC or "/" in resource or resource.startswith("hugepages-")


def _covering(
    groups: Sequence[Group], nodes: Sequence[Node], stated: Sequence[Amount]
) -> list[Group]:
    """Add the resources that no hub queue covers, or the worker would refuse a job for them."""
    present = {
        name for node in nodes for name, size in node.status.allocatable.items() if size.value
    }
    wanted = {*filter(is_for_jobs, present), *(each.resource for each in stated)}
    first, *others = groups
    room = max(0, _MAX_RESOURCES - len(first.resources))
    added = sorted(wanted.difference(*(each.resources for each in groups)))[:room]
    return [first._replace(resources=first.resources.union(added)), *others]


def _most_specific_first(group: Group, flavors: Mapping[str, ResourceFlavorSpec]) -> list[str]:
    return sorted(group.flavors & flavors.keys(), key=lambda n: (-len(flavors[n].node_labels), n))


def _free_on(node: Node, flavor: ResourceFlavorSpec, taken: Counter[str]) -> dict[str, int]:
    """Return what a node has for the pool. One that takes no pods has 0 of each resource."""
    closed = node.spec.unschedulable or any(
        _repels(each, node, flavor) for each in node.spec.taints
    )
    return {
        name: max(0, size.amount(name) - taken[name]) if node.ready and not closed else 0
        for name, size in node.status.allocatable.items()
        if size.value
    }


def _repels(taint: Taint, node: Node, flavor: ResourceFlavorSpec) -> bool:
    """False for a taint that the flavor knows, or that is named after a device, as a GPU's is."""
    is_known = taint in flavor.node_taints or any(t.tolerates(taint) for t in flavor.tolerations)
    is_usual = taint.key in _UNREADY or taint.key in node.status.allocatable
    return taint.effect != "PreferNoSchedule" and not (is_known or is_usual)


def _slots_for(
    amount: Amount, groups: Sequence[Group], offered: Mapping[FlavorResource, int]
) -> list[FlavorResource]:
    """Return the quota that an amount may mean. Without a flavor, the nodes here decide."""
    flavors = (
        name for group in groups if amount.resource in group.resources for name in group.flavors
    )
    slots = [FlavorResource(name, amount.resource) for name in sorted(flavors)]
    if amount.flavor:
        return [slot for slot in slots if slot.flavor == amount.flavor]
    return [slot for slot in slots if slot in offered] or slots


def flavors_for(
    pool: str,
    on_hub: Mapping[str, ResourceFlavor],
    on_worker: Mapping[str, ResourceFlavor],
    topologies: Collection[str] = (),
) -> dict[str, ResourceFlavorSpec]:
    """Return each hub flavor as the worker is to have it. One of its own stays as it is."""
    own = {name: each.spec for name, each in on_worker.items() if not is_made_by(each, pool)}
    specs = {name: each.spec for name, each in on_hub.items()}
    usable = {
        n: s if s.topology_name in topologies else s.but(topology_name="") for n, s in specs.items()
    }
    return {name: own.get(name, spec) for name, spec in usable.items()}


def node_fit(
    worker: Object, flavors: Iterable[ResourceFlavor], quota: Quota, devices: Collection[str]
) -> str | None:
    """Return the pool's setting: the flavors whose jobs must fit on the nodes that there are.

    `devices` are the resources that no node lists, so that their quota is always stated.
    """
    growing = {each.flavor for each in quota.growing if each.resource not in devices}

    def is_off(found: Object) -> bool:
        return found.annotations.get(names.NODE_FIT, "").lower() == "false"

    fixed = (each.name for each in flavors if not (is_off(each) or each.name in growing))
    return None if is_off(worker) else ",".join(sorted(fixed))


def topology_writes(
    pool: str,
    wanted: Mapping[str, Topology],
    on_worker: Mapping[str, Topology],
    flavors: Iterable[ResourceFlavor],
) -> Iterator[Write]:
    """One that a flavor there still names stays, or the pool would not be Active."""
    kept = {*wanted, *(each.spec.topology_name for each in flavors)}
    for name, topology in sorted(wanted.items()):
        if (found := on_worker.get(name)) is None:
            yield Create(marked(Topology(metadata=Metadata(name), spec=topology.spec), pool))
        elif found.spec != topology.spec and is_made_by(found, pool):
            yield Update(found.but(spec=topology.spec))
    for name, found in on_worker.items():
        if name not in kept and is_made_by(found, pool) and not found.deleting:
            yield Delete(found)


def writes(
    pool: str,
    flavors: Mapping[str, ResourceFlavorSpec],
    groups: tuple[ResourceGroup, ...],
    on_worker: Mapping[str, ResourceFlavor],
    queue: ClusterQueue | None,
    by_node: str | None = None,
) -> Iterator[Write]:
    """Yield the writes in an order that never has the queue list a flavor which is missing."""
    for name, spec in sorted(flavors.items()):
        if (found := on_worker.get(name)) is None:
            yield Create(marked(ResourceFlavor(metadata=Metadata(name), spec=spec), pool))
        elif found.spec != spec:
            yield Update(found.but(spec=spec))
    # The pool preempts nobody, since only the hub knows which team is entitled to what.
    new = ClusterQueue(
        metadata=Metadata(pool), spec=ClusterQueueSpec(namespace_selector=LabelSelector())
    )
    wanted = (queue or marked(new, pool)).without_annotation(names.NODE_FIT)
    wanted = wanted if by_node is None else wanted.with_annotation(names.NODE_FIT, by_node)
    wanted = wanted.but(spec=wanted.spec.but(resource_groups=groups))
    if queue is None:
        yield Create(wanted)
    elif wanted != queue and is_made_by(queue, pool):
        yield Update(wanted)
    for name, found in on_worker.items():
        if name not in flavors and is_made_by(found, pool) and not found.deleting:
            yield Delete(found)
