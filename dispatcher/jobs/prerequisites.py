"""Lists the objects that pods refer to, and says which of them they cannot start without."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

import msgspec

from dispatcher.api.core import (
    ConfigMapName,
    PersistentVolumeClaimName,
    SecretName,
    ServiceAccountName,
)
from dispatcher.api.devices import ResourceClaimTemplateName
from dispatcher.api.meta import Key, Model, Object, decode, encode
from dispatcher.api.pods import ClaimReference
from dispatcher.api.workload import Workload
from dispatcher.jobs.base import Job

KINDS = (ConfigMapName, PersistentVolumeClaimName, ServiceAccountName, SecretName)
DEFAULT_ACCOUNT = "default"


class Need(NamedTuple):
    kind: type[Object]
    key: Key

    def __str__(self) -> str:
        return f"{self.kind.resource.kind} {self.key.name}"


class References(NamedTuple):
    """All that a job's pods refer to."""

    # Each object, and whether a pod waits for it.
    required: dict[Need, bool]
    # The ServiceAccounts whose image pull Secrets are used, since their pods name none.
    pulling_as: frozenset[Key]

    def within(self, allowed: set[Need]) -> "References":
        accounts = (key for key in self.pulling_as if Need(ServiceAccountName, key) in allowed)
        return References(
            {n: w for n, w in self.required.items() if n in allowed}, frozenset(accounts)
        )


class _Reference(Model, frozen=True):
    name: str = ""
    secret_name: str = ""
    claim_name: str = ""
    optional: bool = False


_Named = tuple[type[Object], str, bool]


class _Part(Model, frozen=True):
    """A volume, a container or a variable, or a part of one. Each has a few of these fields."""

    config_map: _Reference | None = None
    config_map_ref: _Reference | None = None
    config_map_key_ref: _Reference | None = None
    secret: _Reference | None = None
    secret_ref: _Reference | None = None
    secret_key_ref: _Reference | None = None
    node_publish_secret_ref: _Reference | None = None
    azure_file: _Reference | None = None
    persistent_volume_claim: _Reference | None = None
    projected: "_Part | None" = None
    value_from: "_Part | None" = None
    sources: "tuple[_Part, ...] | None" = None
    env: "tuple[_Part, ...]" = ()
    env_from: "tuple[_Part, ...]" = ()
    # These kinds of volume log in to their storage with a Secret.
    csi: "_Part | None" = None
    cephfs: "_Part | None" = None
    cinder: "_Part | None" = None
    flex_volume: "_Part | None" = None
    iscsi: "_Part | None" = None
    rbd: "_Part | None" = None
    scale_io: "_Part | None" = msgspec.field(default=None, name="scaleIO")
    storageos: "_Part | None" = None

    def named(self) -> Iterator[_Named]:
        for field in self.__struct_fields__:
            value = getattr(self, field)
            if isinstance(value, _Reference):
                name = value.name or value.secret_name or value.claim_name
                yield _kind_in(field), name, not value.optional
            elif value:
                for part in value if isinstance(value, tuple) else (value,):
                    yield from part.named()


def _kind_in(field: str) -> type[Object]:
    if field.startswith("config_map"):
        return ConfigMapName
    return PersistentVolumeClaimName if field == "persistent_volume_claim" else SecretName


class _Spec(Model, frozen=True):
    service_account_name: str = ""
    # This is the older name of the field above.
    service_account: str = ""
    image_pull_secrets: tuple[_Reference, ...] = ()
    volumes: tuple[_Part, ...] = ()
    containers: tuple[_Part, ...] = ()
    init_containers: tuple[_Part, ...] = ()
    resource_claims: tuple[ClaimReference, ...] = ()


class _Template(Model, frozen=True):
    spec: _Spec = _Spec()


def needs_of(workload: Workload) -> tuple[Need, ...]:
    """Return what a Workload's pods cannot start without."""
    templates = (bytes(pod_set.template) for pod_set in workload.spec.pod_sets)
    found = _references(workload.namespace, templates).required
    return tuple(need for need in found if found[need] and need.kind in KINDS)


def has_claims(workload: Workload) -> bool:
    return any(b'"resourceClaims"' in bytes(each.template) for each in workload.spec.pod_sets)


def claim_templates_of(workload: Workload) -> References:
    """A worker needs these even before it admits a Workload, in order to charge its devices."""
    templates = [bytes(each.template) for each in workload.spec.pod_sets] * has_claims(workload)
    found = _references(workload.namespace, templates)
    return found.within({need for need in found.required if need.kind is ResourceClaimTemplateName})


def references_of(job: Job, workload: Workload | None = None) -> References:
    """Only its Workload tells what pods an external framework's job has."""
    templates = job.all_templates()
    if job.is_external and workload:
        templates = [bytes(each.template) for each in workload.spec.pod_sets]
    if added := job.added_by_operator():
        beside = {"containers": added, "imagePullSecrets": [{}]}  # They use no account's Secrets.
        templates.append(encode({"spec": beside}))
    return _references(job.namespace, templates)


def referred_to_by(workload: Workload, job: Job | None) -> set[Need]:
    """Return all that a job refers to now, or did when it was given quota."""
    templates = (bytes(pod_set.template) for pod_set in workload.spec.pod_sets)
    now = references_of(job).required if job else {}
    return {*_references(workload.namespace, templates).required, *now}


def _references(namespace: str, templates: Iterable[bytes]) -> References:
    required: dict[Need, bool] = {}
    accounts = set()
    for named, account in map(_named_in, templates):
        for kind, name, waits in named:
            need = Need(kind, Key(namespace, name))
            required[need] = waits or required.get(need, False)
        if account:
            accounts.add(Key(namespace, account))
    return References(required, frozenset(accounts))


@lru_cache(maxsize=256)
def _named_in(template: bytes) -> tuple[tuple[_Named, ...], str]:
    """Return what a template names, and its account if that one's pull Secrets are used."""
    with suppress(msgspec.ValidationError):  # The cluster will refuse its job, and say why.
        spec = decode(template, _Template).spec
        account = spec.service_account_name or spec.service_account or DEFAULT_ACCOUNT
        named: list[_Named] = [(ServiceAccountName, account, True)] * (account != DEFAULT_ACCOUNT)
        for part in (*spec.volumes, *spec.init_containers, *spec.containers):
            named += part.named()
        claims = (each.resource_claim_template_name for each in spec.resource_claims)
        named += ((ResourceClaimTemplateName, name, True) for name in claims)
        # A kubelet goes on without a pull Secret that is missing.
        named += ((SecretName, each.name, False) for each in spec.image_pull_secrets)
        return tuple(each for each in named if each[1]), "" if spec.image_pull_secrets else account
    return (), ""
