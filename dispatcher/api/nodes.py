"""Nodes and the pods on them, with only the fields that quota and placement depend on."""

from typing import Self

from msgspec import Raw

from dispatcher.api.core import Lease
from dispatcher.api.meta import Metadata, Model, Object, Resource, decode
from dispatcher.api.pods import Pod, PodCondition, PodSpec, ResourceList, Taint


class _Outline(Object, frozen=True):
    """An object without its source and annotations, to save memory. It cannot be written."""

    @classmethod
    def received(cls, source: bytes | Raw) -> Self:
        seen = decode(source, cls)
        kept = seen.metadata
        labels = {} if cls.resource.namespaced else kept.labels
        metadata = Metadata(kept.name, kept.namespace, kept.uid, kept.resource_version)
        return seen.but(metadata=metadata.but(labels=labels))


class NodeSpec(Model, frozen=True):
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()


class NodeStatus(Model, frozen=True):
    allocatable: ResourceList = {}
    conditions: tuple[PodCondition, ...] = ()


class Node(_Outline, frozen=True):
    resource = Resource("v1", "Node", "nodes", namespaced=False)

    spec: NodeSpec = NodeSpec()
    status: NodeStatus = NodeStatus()

    @property
    def ready(self) -> bool:
        return any((each.type, each.status) == ("Ready", "True") for each in self.status.conditions)


class BoundPodSpec(PodSpec, frozen=True):
    node_name: str = ""


class BoundPod(_Outline, frozen=True):
    resource = Pod.resource

    spec: BoundPodSpec = BoundPodSpec()


class NodesLease(Lease, frozen=True):
    """The Lease that holds an agent's summary of its nodes. It has a cache of its own."""
