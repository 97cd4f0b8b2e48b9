"""A worker's LocalQueue as a hub holds it. There may be a thousand on each of as many workers."""

from typing import Self

from msgspec import Raw
from msgspec.structs import replace

from dispatcher.api import names
from dispatcher.api.meta import Key, Metadata, Model, decode, queue_key, shared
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
        namespace, name = queue_key(seen.metadata.namespace, seen.metadata.name)
        uid, version = seen.metadata.uid, seen.metadata.resource_version
        metadata = replace(
            _UNLABELLED, name=name, namespace=namespace, uid=uid, resource_version=version
        )
        if names.POOL in seen.metadata.labels:
            marks = {names.CREATED_AS: seen.metadata.annotations.get(names.CREATED_AS, "")}
            metadata = metadata.but(labels=seen.metadata.labels, annotations=marks)
        return cls(metadata=metadata, spec=shared(seen.spec))

    @property
    def key(self) -> Key:
        return queue_key(self.metadata.namespace, self.metadata.name)
