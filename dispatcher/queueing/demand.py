"""What a Workload's pods ask for, worked out as the cluster would when it creates them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

import msgspec

from dispatcher.api.conditions import Why
from dispatcher.api.config import ResourceRules
from dispatcher.api.core import Limit
from dispatcher.api.pods import NodeSelectorTerm, PodSpec, ResourceList, Resources, Toleration
from dispatcher.api.quantity import amount_of
from dispatcher.api.workload import PodSet, Workload

Amounts = dict[str, Fraction]


class Demand(NamedTuple):
    """One pod set. Workloads with equal demands fit, or fail to fit, alike."""

    name: str
    pods: int
    fewest_pods: int
    per_pod: tuple[tuple[str, int], ...]
    tolerations: tuple[Toleration, ...] = ()
    node_selector: tuple[tuple[str, str], ...] = ()
    node_terms: tuple[NodeSelectorTerm, ...] = ()


class _Invalid(Exception):
    pass


def demands_of(
    workload: Workload,
    limits: Sequence[Limit],
    overheads: Mapping[str, ResourceList],
    rules: ResourceRules,
) -> tuple[Demand, ...] | Why:
    """`limits` are those of the namespace's LimitRanges, and `overheads` go by RuntimeClass."""
    reclaimed = {each.name: each.count for each in workload.status.reclaimable_pods}
    demands = []
    for pod_set in workload.spec.pod_sets:
        try:
            spec = pod_set.pod.spec
            request = _counted(_pod_request(spec, limits, overheads), rules)
        except (_Invalid, msgspec.ValidationError) as problem:
            return Why("Misconfigured", f"pod set {pod_set.name}: {problem}")
        demands.append(_demand(pod_set, spec, request, reclaimed.get(pod_set.name, 0)))
    return tuple(demands) or Why("Misconfigured", "it has no pod sets")


def _demand(pod_set: PodSet, spec: PodSpec, request: Amounts, reclaimed: int) -> Demand:
    pods = max(0, pod_set.count - reclaimed)
    return Demand(
        pod_set.name,
        pods,
        min(pods, pod_set.min_count or pods),
        tuple(sorted((name, amount_of(name, value)) for name, value in request.items())),
        spec.tolerations,
        tuple(sorted(spec.node_selector.items())),
        spec.node_terms,
    )


def _pod_request(
    spec: PodSpec, limits: Sequence[Limit], overheads: Mapping[str, ResourceList]
) -> Amounts:
    per_container = [limit for limit in limits if limit.type == "Container"]
    per_pod = [limit for limit in limits if limit.type == "Pod"]

    sidecars: Amounts = {}
    peak: Amounts = {}
    for container in spec.init_containers:
        request = _filled(container.resources, per_container, f"container {container.name}")
        if container.restart_policy == "Always":
            sidecars = _sum(sidecars, request)
        else:
            peak = _max(peak, _sum(sidecars, request))
    apps = (
        _filled(each.resources, per_container, f"container {each.name}") for each in spec.containers
    )
    total = _max(peak, _sum(sidecars, *apps))

    if spec.resources:
        # A pod-level limit stands in for a request only where no container makes one.
        implied = {name for name in total if name not in spec.resources.requests}
        total |= {
            name: value
            for name, value in _filled(spec.resources, per_pod, "the pod").items()
            if (name in ("cpu", "memory") and name not in implied) or name.startswith("hugepages-")
        }
    total = _sum(total, _values(spec.overhead or overheads.get(spec.runtime_class_name, {})))
    if "pods" in total:
        raise _Invalid("no container may request the resource pods")
    for problem in _breaches(total, per_pod):
        raise _Invalid(f"the pod {problem}")
    return total


def _filled(given: Resources, limits: Sequence[Limit], who: str) -> Amounts:
    ceiling, request = given.limits, given.requests
    for limit in limits:
        ceiling, request = limit.default | ceiling, limit.default_request | request
    amounts = _values(ceiling | request)
    for name, value in amounts.items():
        if value < 0:
            raise _Invalid(f"{who} requests a negative amount of {name}")
        if name in ceiling and value > ceiling[name].value:
            raise _Invalid(f"{who} requests more {name} than its limit of {ceiling[name]}")
    for problem in _breaches(amounts, limits):
        raise _Invalid(f"{who} {problem}")
    return amounts


def _breaches(request: Amounts, limits: Sequence[Limit]) -> Iterator[str]:
    for limit in limits:
        for name, value in request.items():
            if name in limit.max and value > limit.max[name].value:
                yield f"requests more {name} than a LimitRange's maximum of {limit.max[name]}"
            if name in limit.min and value < limit.min[name].value:
                yield f"requests less {name} than a LimitRange's minimum of {limit.min[name]}"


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
    return _sum(kept, *produced)


def _values(resources: ResourceList) -> Amounts:
    return {name: quantity.value for name, quantity in resources.items()}


def _sum(*parts: Amounts) -> Amounts:
    total: Amounts = {}
    for name, value in _items(parts):
        total[name] = total[name] + value if name in total else value
    return total


def _max(*parts: Amounts) -> Amounts:
    return dict(sorted(_items(parts), key=lambda item: item[1]))


def _items(parts: Iterable[Amounts]) -> Iterator[tuple[str, Fraction]]:
    return (item for part in parts for item in part.items())
