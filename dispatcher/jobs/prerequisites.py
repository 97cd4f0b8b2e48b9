"""Lists the objects that a Workload's pods refer to and cannot start without."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import msgspec

from dispatcher.api.core import (
    ConfigMapName,
    PersistentVolumeClaimName,
    SecretName,
    ServiceAccountName,
)
from dispatcher.api.meta import Key, Model, Object, decode
from dispatcher.api.workload import Workload

KINDS = (ConfigMapName, PersistentVolumeClaimName, ServiceAccountName, SecretName)


class Need(NamedTuple):
    kind: type[Object]
    key: Key

    def __str__(self) -> str:
        return f"{self.kind.resource.kind} {self.key.name}"


class _Reference(Model, frozen=True):
    name: str = ""
    secret_name: str = ""
    claim_name: str = ""
    optional: bool = False


class _Part(Model, frozen=True):
    """A volume, a container or a variable, or a part of one. Each has a few of these fields."""

    config_map: _Reference | None = None
    config_map_ref: _Reference | None = None
    config_map_key_ref: _Reference | None = None
    secret: _Reference | None = None
    secret_ref: _Reference | None = None
    secret_key_ref: _Reference | None = None
    persistent_volume_claim: _Reference | None = None
    projected: "_Part | None" = None
    value_from: "_Part | None" = None
    sources: "tuple[_Part, ...] | None" = None
    env: "tuple[_Part, ...]" = ()
    env_from: "tuple[_Part, ...]" = ()

    def needs(self) -> Iterator[tuple[type[Object], str]]:
        for kind, references in (
            (ConfigMapName, (self.config_map, self.config_map_ref, self.config_map_key_ref)),
            (SecretName, (self.secret, self.secret_ref, self.secret_key_ref)),
            (PersistentVolumeClaimName, (self.persistent_volume_claim,)),
        ):
            for each in references:
                if each and not each.optional:
                    yield kind, each.name or each.secret_name or each.claim_name
        inner = (self.projected, self.value_from, *(self.sources or ()), *self.env, *self.env_from)
        for part in filter(None, inner):
            yield from part.needs()


class _Spec(Model, frozen=True):
    service_account_name: str = ""
    volumes: tuple[_Part, ...] = ()
    containers: tuple[_Part, ...] = ()
    init_containers: tuple[_Part, ...] = ()


class _Template(Model, frozen=True):
    spec: _Spec = _Spec()


def needs_of(workload: Workload) -> tuple[Need, ...]:
    found: list[tuple[type[Object], str]] = []
    for pod_set in workload.spec.pod_sets:
        with suppress(msgspec.ValidationError):  # The cluster will refuse its job, and say why.
            spec = decode(pod_set.template, _Template).spec
            if spec.service_account_name != "default":
                found.append((ServiceAccountName, spec.service_account_name))
            parts = (*spec.volumes, *spec.init_containers, *spec.containers)
            found += (need for part in parts for need in part.needs())
    needs = (Need(kind, Key(workload.namespace, name)) for kind, name in found if name)
    return tuple(dict.fromkeys(needs))
