"""Reads and checks the topology that a pod template asks for."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from msgspec import DecodeError, Raw, ValidationError, convert, json

from dispatcher.api import names
from dispatcher.api.documents import Json, dig
from dispatcher.api.meta import ABSENT, decode, raw
from dispatcher.api.topology import TopologyRequest
from dispatcher.api.workload import PodSet

# How a kind numbers its pods, so that neighbours in rank can be neighbours in the network.
Ranks = tuple[tuple[str, str | int], ...]

# Each annotation, with its field in a pod set's `topologyRequest`, and that field's type.
_FIELDS: dict[str, tuple[str, type]] = {
    "required-topology": ("required", str),
    "preferred-topology": ("preferred", str),
    "unconstrained-topology": ("unconstrained", bool),
    "slice-required-topology": ("podSetSliceRequiredTopology", str),
    "slice-required-topology-constraints": ("podsetSliceRequiredTopologyConstraints", list),
    "slice-size": ("podSetSliceSize", int),
    "group-name": ("podSetGroupName", str),
}
_FORMS = {bool: "true or false", int: "a whole number", list: "a list in JSON"}
_MAX_NESTING = 3


def request_in(template: Json, ranks: Ranks) -> Raw:
    annotations = convert(dig(template, "metadata.annotations", {}), dict[str, str])
    request: Json = {}
    for suffix, (field, kind) in _FIELDS.items():
        if (text := annotations.get(key := f"{names.POD_SET}-{suffix}")) is not None:
            try:
                request[field] = text if kind is str else decode(text, kind)
            except DecodeError:
                raise ValidationError(f"{key} must be {_FORMS[kind]}") from None
    return raw(request | dict(ranks)) if request else ABSENT


def is_asked_for(request: Raw) -> bool:
    """True if a request asks for a topology. Kueue's may only say how the pods are numbered."""
    fields = json.decode(request or b"{}")
    return bool(fields) and any(dig(fields, field) is not None for field, _ in _FIELDS.values())


def asked_by(pod_set: PodSet) -> TopologyRequest | None:
    """Return a pod set's request if it asks for a topology. It can raise ValidationError."""
    request = (
        decode(pod_set.topology_request, TopologyRequest) if pod_set.topology_request else None
    )
    for flaw in _flaws_in(request) if request else ():
        raise ValidationError(flaw)
    return request if request and request.is_asked_for else None


def flaws(pod_sets: Sequence[PodSet]) -> Iterator[str]:
    """Yield what is wrong with the topology that a job asks for."""
    groups: dict[str, list[tuple[int, TopologyRequest]]] = {}
    for pod_set in (each for each in pod_sets if each.topology_request):
        request = decode(pod_set.topology_request, TopologyRequest)
        yield from (f"pod set {pod_set.name}: {each}" for each in _flaws_in(request))
        if any(each.size > pod_set.count > 0 for each in request.slices):
            yield f"pod set {pod_set.name}: a slice is larger than its {pod_set.count} pods"
        if request.pod_set_group_name:
            groups.setdefault(request.pod_set_group_name, []).append((pod_set.count, request))
    for name, members in groups.items():
        levels = {(request.required, request.preferred) for _, request in members}
        if len(members) != 2 or 1 not in (count for count, _ in members):
            yield f"group {name} must have two pod sets, and one of them a single pod"
        elif len(levels) != 1 or levels == {("", "")}:
            yield f"the pod sets of group {name} must require or prefer the same level"
        elif name.isdecimal() or any(request.slices for _, request in members):
            yield f"group {name} must have a name that is not a number, and no slices"


def _flaws_in(request: TopologyRequest) -> Iterator[str]:
    nested, slices = request.podset_slice_required_topology_constraints, request.slices
    level, size = request.pod_set_slice_required_topology, request.pod_set_slice_size
    if sum(map(bool, (request.required, request.preferred, request.unconstrained))) > 1:
        yield "only one of a required, a preferred and an unconstrained topology can be asked for"
    if bool(level) != (size is not None) or (level and nested):
        yield "slices need both a level and a size, or else only the list of constraints"
    elif len(slices) > _MAX_NESTING or len({each.topology for each in slices}) < len(slices):
        yield f"slices can be nested {_MAX_NESTING} deep, each at a level of its own"
    elif any(each.size < 1 for each in slices):
        yield "the size of a slice must be at least 1"
    elif any(outer.size % inner.size for outer, inner in pairwise(slices)):
        yield "the size of each nested slice must divide that of the one before it"
