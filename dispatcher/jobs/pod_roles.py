"""Reads and checks what a Pod says of its group. Pods that are alike have one role in it."""

import hashlib
import re
from collections.abc import Iterator
from typing import TypeVar

import msgspec

from dispatcher.api import names
from dispatcher.api.documents import Json
from dispatcher.api.meta import DNS_LABEL, DNS_NAME, decode, encode
from dispatcher.api.pods import PodTemplate
from dispatcher.jobs.base import positive
from dispatcher.jobs.submission import Submission

S = TypeVar("S", bound=Submission)

# Each Pod of a group is an owner of the Workload, which must fit into one object.
MAX_GROUP_SIZE = 4096

_OF_CONTAINER = ("resources", "restartPolicy")
_CHARGED = ("resources", "overhead", "runtimeClassName", "resourceClaims")
_PLACING = ("nodeSelector", "affinity", "tolerations", "topologySpreadConstraints", "priority")


def digest(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:8]


def charge_of(spec: Json) -> str:
    """Return a digest of all that a pod is charged for."""
    containers = [
        [[each.get(field) or None for field in _OF_CONTAINER] for each in spec.get(part) or ()]
        for part in ("initContainers", "containers")
    ]
    return digest([containers, *map(spec.get, _CHARGED)])


def size_of(template: Json) -> str:
    """Return a digest of a template's resources, however their amounts are spelt."""
    spec = decode(encode(template), PodTemplate).spec
    parts = (
        *(each.resources for each in (*spec.init_containers, *spec.containers)),
        spec.resources,
    )
    sides = (side for each in parts if each for side in (each.requests, each.limits))
    return digest([{name: str(amount.value) for name, amount in each.items()} for each in sides])


def shape_of(spec: Json) -> str:
    """Return a digest of all that decides a pod's charge and its place."""
    return digest([charge_of(spec), *(spec.get(field) or None for field in _PLACING)])


def role_of(pod: Submission) -> str:
    return pod.annotations.get(names.ROLE) or shape_of(pod.at("spec", {}))


def marked(pod: S) -> S:
    """Record a new Pod's role, which its start would change, and its index."""
    index = pod.labels.get(pod.annotations.get(names.GROUP_INDEX_LABEL, ""))
    indexed = pod.with_labels({names.GROUP_INDEX: index}) if index else pod
    return indexed.with_annotation(names.ROLE, role_of(pod))


def flaws(pod: Submission) -> Iterator[str]:
    name, size = pod.labels.get(names.POD_GROUP), pod.annotations.get(names.GROUP_SIZE)
    if (name is None) != (size is None):
        yield f"the label {names.POD_GROUP} and the annotation {names.GROUP_SIZE} go together"
    if name is None or size is None:
        return
    if not re.fullmatch(DNS_NAME, name):
        yield f"the label {names.POD_GROUP} must be a name in lower case, and {name!r} is not"
    if not 0 < (positive(size) or 0) <= MAX_GROUP_SIZE:
        yield f"{names.GROUP_SIZE} must be a whole number from 1 to {MAX_GROUP_SIZE}"
    if len(role := role_of(pod)) > 63 or not re.fullmatch(DNS_LABEL, role):
        yield f"{names.ROLE} must be a DNS label, and {role[:64]!r} is not"
