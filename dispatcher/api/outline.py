"""A worker's LocalQueue as a hub holds it. There may be a thousand on each of a hundred workers."""

from typing import Self

from msgspec import Raw

from dispatcher.api import names
from dispatcher.api.meta import Metadata, Model, decode, shared
from dispatcher.api.queues import LocalQueue, LocalQueueSpec

_UNLABELLED = Metadata()


class _Identity(Model, frozen=True):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}


class _Outline(Model, frozen=True):
    metadata: _Identity = _Identity()
    spec: LocalQueueSpec = LocalQueueSpec()


class LocalQueueOutline(LocalQueue, frozen=True):
    """Only a LocalQueue's name, spec and marks, to save memory. It cannot be written."""

    @classmethod
    def received(cls, source: bytes | Raw) -> Self:
        seen = decode(source, _Outline)
        name, namespace = map(shared, (seen.metadata.name, seen.metadata.namespace))
        metadata = _UNLABELLED.but(
            name=name,
            namespace=namespace,
            uid=seen.metadata.uid,
            resource_version=seen.metadata.resource_version,
        )
        if names.POOL in seen.metadata.labels:
            marks = {names.CREATED_AS: seen.metadata.annotations.get(names.CREATED_AS, "")}
            metadata = metadata.but(labels=seen.metadata.labels, annotations=marks)
        return cls(metadata=metadata, spec=shared(seen.spec))
