"""Works out what a Workload's pods will request once the cluster has created them."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import msgspec

from dispatcher.api import names
from dispatcher.api.conditions import Why
from dispatcher.api.config import ResourceRules
from dispatcher.api.core import Limit, RuntimeClass
from dispatcher.api.meta import decode, encode
from dispatcher.api.pods import NodeSelectorTerm, PodSpec, Toleration
from dispatcher.api.quantity import amount_of
from dispatcher.api.queues import ResourceGroup
from dispatcher.api.topology import TopologyRequest
from dispatcher.api.workload import Workload
from dispatcher.jobs import topology
from dispatcher.queueing import pod_admission
from dispatcher.queueing.devices import Devices
from dispatcher.queueing.nodes.hosts import Request, node_request
from dispatcher.queueing.pod_admission import Amounts, InvalidPod

_NONE = frozenset[str]()


class Demand(NamedTuple):
    """What one pod set requests. Workloads with equal demands fit, or fail to fit, alike."""

    name: str
    pods: int
    fewest_pods: int
    per_pod: tuple[tuple[str, int], ...]
    tolerations: tuple[Toleration, ...] = ()
    node_selector: tuple[tuple[str, str], ...] = ()
    node_terms: tuple[NodeSelectorTerm, ...] = ()
    excluded_flavors: frozenset[str] = frozenset()
    on_node: Request = ()
    topology: TopologyRequest | None = None
    # The short names of the nodes that are kept for another Workload.
    avoided_nodes: frozenset[str] = frozenset()

    def total(self, resource: str) -> int:
        return dict(self.per_pod, pods=1).get(resource, 0) * self.pods


def demands_of(
    workload: Workload,
    limits: Sequence[Limit],
    runtime_classes: Mapping[str, RuntimeClass],
    rules: ResourceRules,
    devices: Devices | None = None,
) -> tuple[Demand, ...] | Why:
    """Return a demand for each pod set. `limits` are the items of the namespace's LimitRanges."""
    reclaimed = {each.name: each.count for each in workload.status.reclaimable_pods}
    demands = []
    for pod_set in workload.spec.pod_sets:
        try:
            spec = pod_set.pod.spec
            runtime = runtime_classes.get(spec.runtime_class_name)
            spec, charged = _admitted(encode((spec, limits, runtime)))
            on_node, wish = charged, topology.asked_by(pod_set)
            if devices:
                charged = devices.charge(workload.namespace, spec, on_node)
                on_node = {n: v for n, v in on_node.items() if n not in devices.extended_resources}
        except (InvalidPod, msgspec.ValidationError) as problem:
            return Why("Misconfigured", f"pod set {pod_set.name}: {problem}")
        request = _counted(charged, rules)
        pods = max(0, pod_set.count - reclaimed.get(pod_set.name, 0))
        demands.append(
            Demand(
                pod_set.name,
                pods,
                min(pods, pod_set.min_count or pods),
                tuple(sorted((name, amount_of(name, value)) for name, value in request.items())),
                spec.tolerations,
                tuple(sorted(spec.node_selector.items())),
                spec.node_terms,
                excluded_flavors(workload),
                node_request(on_node),
                wish,
                avoided_nodes(workload),
            )
        )
    return tuple(demands) or Why("Misconfigured", "it has no pod sets")


@lru_cache(maxsize=1024)
def _admitted(given: bytes) -> tuple[PodSpec, Amounts]:
    """The arguments come as JSON, which is equal for jobs that differ only in what they run."""
    spec = pod_admission.admitted(*decode(given, tuple[PodSpec, list[Limit], RuntimeClass | None]))
    return spec, pod_admission.request_of(spec)


def at_least(
    ours: Sequence[Demand], theirs: Sequence[Demand], groups: Sequence[ResourceGroup]
) -> Sequence[Demand]:
    """Raise a hub's demands to a worker's, in the resources that the hub's queue covers."""
    if not theirs:
        return ours
    covered, raised = {name for group in groups for name in group.covered_resources}, []
    for own, other in zip(ours, theirs, strict=True):
        per_pod = dict(own.per_pod)
        per_pod |= {n: max(size, per_pod.get(n, 0)) for n, size in other.per_pod if n in covered}
        raised.append(own._replace(per_pod=tuple(sorted(per_pod.items()))))
    return raised


def excluded_flavors(workload: Workload) -> frozenset[str]:
    """Return the flavors that a copy may not be given, because its hub could not charge them."""
    return _listed(workload, names.EXCLUDED_FLAVORS)


def excluding(workload: Workload, flavors: frozenset[str]) -> Workload:
    return _listing(workload, names.EXCLUDED_FLAVORS, flavors)


def avoided_nodes(workload: Workload) -> frozenset[str]:
    return _listed(workload, names.AVOID_NODES)


def avoiding(workload: Workload, nodes: frozenset[str]) -> Workload:
    return _listing(workload, names.AVOID_NODES, nodes)


def _listed(workload: Workload, annotation: str) -> frozenset[str]:
    text = workload.metadata.annotations.get(annotation)
    return frozenset(filter(None, text.split(","))) if text else _NONE


def _listing(workload: Workload, annotation: str, entries: frozenset[str]) -> Workload:
    if entries == _listed(workload, annotation):
        return workload
    if not entries:
        return workload.without_annotation(annotation)
    return workload.with_annotation(annotation, ",".join(sorted(entries)))


def _counted(request: Amounts, rules: ResourceRules) -> Amounts:
    excluded = rules.exclude_resource_prefixes
    request = {name: value for name, value in request.items() if not name.startswith(excluded)}
    kept, produced = dict(request), []
    for rule in rules.transformations:
        if rule.input in request:
            units = request[rule.input] * request.get(rule.multiply_by, 1)
            produced.append({name: units * each.value for name, each in rule.outputs.items()})
            if rule.strategy == "Replace":
                kept.pop(rule.input, None)
    return pod_admission.add(kept, *produced)
