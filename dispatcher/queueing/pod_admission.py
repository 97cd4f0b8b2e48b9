"""Predicts how an API server changes or refuses a pod, as far as quota and nodes go."""

from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import NamedTuple

from dispatcher.api.core import Limit, RuntimeClass
from dispatcher.api.pods import Container, PodSpec, ResourceList, Resources
from dispatcher.api.quantity import Quantity, amount_of

Amounts = dict[str, Fraction]

# Kubernetes counts each resource in 64 bits.
_MAX = 2**63 - 1


class InvalidPod(Exception):
    """An API server would refuse the pod, or no scheduler could count it."""


class _Size(NamedTuple):
    requests: Amounts
    limits: Amounts


def admitted(spec: PodSpec, limits: Sequence[Limit], runtime: RuntimeClass | None) -> PodSpec:
    """Return the pod as it would be stored under these LimitRange items and its RuntimeClass."""
    per_container = [limit for limit in limits if limit.type == "Container"]
    spec = _with_defaults(spec, per_container)
    for container in (*spec.init_containers, *spec.containers):
        _check(f"container {container.name}", container.resources, per_container)
    if spec.resources:
        _check("the pod", spec.resources, ())
        for problem in _outgrown(spec, spec.resources):
            raise InvalidPod(problem)
    whole = _Size(_total(spec, "requests"), _total(spec, "limits"))
    for problem in _breaches(whole, [limit for limit in limits if limit.type == "Pod"]):
        raise InvalidPod(f"the pod {problem}")
    return _with_runtime(spec, runtime) if runtime else spec


def request_of(spec: PodSpec) -> Amounts:
    """Return what a scheduler sets aside for a pod that has been admitted."""
    return add(_total(spec, "requests"), _values(spec.overhead))


def asked_by(template: PodSpec) -> Amounts:
    """Return what a pod template requests by itself. A limit alone counts as a request."""
    return request_of(_with_defaults(template, ()))


def add(*parts: Amounts) -> Amounts:
    total: Amounts = {}
    for part in parts:
        for name, value in part.items():
            total[name] = total[name] + value if name in total else value
    return total


def _with_defaults(spec: PodSpec, limits: Sequence[Limit]) -> PodSpec:
    """Fill in requests. A container's own limit becomes its request before any LimitRange does."""
    spec = _filled(spec, {}, {})
    if spec.resources and spec.resources.limits:
        # The pod's own limit stands in for its request only where no container makes one.
        implied = {
            name: Quantity.of(name, amount_of(name, value))
            for name, value in _of_containers(spec, "requests").items()
            if name in ("cpu", "memory")
        }
        requests = spec.resources.limits | implied | spec.resources.requests
        spec = spec.but(resources=spec.resources.but(requests=requests))
    for limit in limits:
        spec = _filled(spec, limit.default_request, limit.default)
    return spec


def _filled(spec: PodSpec, requests: ResourceList, limits: ResourceList) -> PodSpec:
    def fill(container: Container) -> Container:
        own = container.resources
        ceiling = limits | own.limits
        return container.but(resources=Resources(ceiling | requests | own.requests, ceiling))

    return spec.but(
        containers=tuple(map(fill, spec.containers)),
        init_containers=tuple(map(fill, spec.init_containers)),
    )


def _with_runtime(spec: PodSpec, runtime: RuntimeClass) -> PodSpec:
    for key, value in runtime.scheduling.node_selector.items():
        if spec.node_selector.get(key, value) != value:
            raise InvalidPod(
                f"its nodeSelector conflicts with RuntimeClass {runtime.name} on {key}"
            )
    return spec.but(
        overhead=spec.overhead or runtime.overhead.pod_fixed,
        node_selector=spec.node_selector | runtime.scheduling.node_selector,
        tolerations=(*spec.tolerations, *runtime.scheduling.tolerations),
    )


def _total(spec: PodSpec, side: str) -> Amounts:
    own = _values(getattr(spec.resources, side)) if spec.resources else {}
    pod_level = (name for name in own if name in ("cpu", "memory") or name.startswith("hugepages-"))
    return _of_containers(spec, side) | {name: own[name] for name in pod_level}


def _of_containers(spec: PodSpec, side: str) -> Amounts:
    """Sum the containers. Each init container runs alone, beside the sidecars before it."""
    sidecars: Amounts = {}
    stages = []
    for container in spec.init_containers:
        stages.append(add(sidecars, _values(getattr(container.resources, side))))
        if container.restart_policy == "Always":
            sidecars = stages[-1]
    stages.append(add(sidecars, *(_values(getattr(c.resources, side)) for c in spec.containers)))
    amounts = (item for stage in stages for item in stage.items())
    return dict(sorted(amounts, key=lambda item: item[1]))


def _check(who: str, resources: Resources, limits: Sequence[Limit]) -> None:
    for name, amount in resources.requests.items():
        ceiling = resources.limits.get(name)
        if name == "pods":
            raise InvalidPod("no container may request the resource pods")
        if amount.value < 0:
            raise InvalidPod(f"{who} requests a negative amount of {name}")
        if amount.value > _MAX:
            raise InvalidPod(f"{who} requests {amount} {name}, more than Kubernetes can count")
        if ceiling and amount.value > ceiling.value:
            raise InvalidPod(f"{who} requests more {name} than its limit of {ceiling}")
    for problem in _breaches(_Size(_values(resources.requests), _values(resources.limits)), limits):
        raise InvalidPod(f"{who} {problem}")


def _outgrown(spec: PodSpec, own: Resources) -> Iterator[str]:
    """Yield each way in which the containers ask for more than their pod does."""
    together = _of_containers(spec, "requests")
    for name, amount in (own.limits | own.requests).items():
        if together.get(name, 0) > amount.value:
            yield f"its containers together request more {name} than the pod's {amount}"
    for container in spec.containers:
        for name, limit in container.resources.limits.items():
            if limit.value > own.limits.get(name, limit).value:
                yield f"container {container.name} has a higher limit of {name} than the pod"


def _breaches(size: _Size, limits: Sequence[Limit]) -> Iterator[str]:
    requests, ceilings = size
    for limit in limits:
        for name, least in limit.min.items():
            if name not in requests or requests[name] < least.value:
                yield f"requests less {name} than a LimitRange's minimum of {least}"
            if ceilings.get(name, least.value) < least.value:
                yield f"has a limit of {name} below a LimitRange's minimum of {least}"
        for name, most in limit.max.items():
            if requests.get(name, 0) > most.value:
                yield f"requests more {name} than a LimitRange's maximum of {most}"
            if name not in ceilings or ceilings[name] > most.value:
                yield f"needs a limit of {name} within a LimitRange's maximum of {most}"
        for name, ratio in limit.max_limit_request_ratio.items():
            if not 0 < ceilings.get(name, 0) <= requests.get(name, 0) * ratio.value:
                yield f"needs a limit of {name} within {ratio} times its request, by a LimitRange"


def _values(resources: ResourceList) -> Amounts:
    return {name: quantity.value for name, quantity in resources.items()}
