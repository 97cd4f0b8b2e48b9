"""Reads the topology that a pod template asks for. hubq only carries it to a Kueue worker."""

from msgspec import DecodeError, Raw, ValidationError, convert, json

from dispatcher.api import names
from dispatcher.api.documents import Json, dig
from dispatcher.api.meta import ABSENT, decode, raw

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


def request_in(template: Json, ranks: Ranks) -> Raw:
    annotations = convert(dig(template, "metadata.annotations", {}), dict[str, str])
    request: Json = {}
    for suffix, (field, kind) in _FIELDS.items():
        if (text := annotations.get(key := f"{names.POD_SET}-{suffix}")) is not None:
            try:
                request[field] = text if kind is str else decode(text, kind)
            except DecodeError as error:
                raise ValidationError(f"{key}: {error}") from None
    return raw(request | dict(ranks)) if request else ABSENT


def is_asked_for(request: Raw) -> bool:
    """True if a request asks for a topology. Kueue's may only say how the pods are numbered."""
    fields = json.decode(request or b"{}")
    return bool(fields) and any(dig(fields, field) is not None for field, _ in _FIELDS.values())
