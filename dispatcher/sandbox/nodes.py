"""The Nodes of a cluster in the sandbox, from a file that users can replace."""

from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta

from dispatcher.api import files, names
from dispatcher.api.config import MAX_FILE_BYTES
from dispatcher.api.declarations import Section
from dispatcher.api.documents import Json
from dispatcher.api.meta import DNS_LABEL, Object, decode_scalar, plain
from dispatcher.api.nodes import Node
from dispatcher.api.pods import ResourceList, Taint
from dispatcher.api.quantity import Quantity
from dispatcher.jobs.submission import new_condition
from dispatcher.kube.client import Client
from dispatcher.kube.clock import wall_clock
from dispatcher.sandbox.errors import SandboxError
from dispatcher.sandbox.processes import LOOPBACK

RACK = "sandbox.hubq.dev/rack"
DEFAULT_FILE = Path(__file__).with_suffix(".yaml")

_MAX_NODES = 1000
_Count = Annotated[int, Meta(ge=0, le=_MAX_NODES)]


class RawNode(Object, frozen=True):
    resource = Node.resource
    spec: Json = {}
    status: Json = {}


class NodeGroup(Section, frozen=True):
    name: Annotated[str, Meta(max_length=50, pattern=DNS_LABEL)]
    allocatable: ResourceList
    workers: tuple[str, ...] = ()
    count: _Count = 1
    max_count: _Count = 0
    rack_size: Annotated[int, Meta(ge=1)] = 1
    labels: dict[str, str] = {}
    taints: tuple[Taint, ...] = ()

    def node(self, position: int, kubelet_port: int) -> RawNode:
        is_alone = max(self.count, self.max_count) == 1
        name = self.name if is_alone else f"{self.name}-{position + 1}"
        own = {names.HOSTNAME: name, RACK: f"{self.name}-{position // self.rack_size + 1}"}
        allocatable = plain({"pods": Quantity(110)} | self.allocatable)
        status = {
            "capacity": allocatable,
            "allocatable": allocatable,
            "conditions": [new_condition("Ready", True, "StandIn", "", wall_clock())],
            "addresses": [{"type": "InternalIP", "address": LOOPBACK}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": kubelet_port}},
        }
        metadata = {"name": name, "labels": own | self.labels}
        return RawNode.of({"metadata": metadata, "spec": {"taints": self.taints}, "status": status})


class _File(Section, frozen=True):
    nodes: Annotated[tuple[NodeGroup, ...], Meta(min_length=1)]


class Layout(Section, frozen=True):
    """Without a scheduler, the stand-in kubelet binds each pod itself, whether or not it fits."""

    groups: tuple[NodeGroup, ...]
    has_scheduler: bool = False

    def of(self, worker: str) -> "Layout":
        meant = [each for each in self.groups if worker in (each.workers or [worker])]
        firsts = {each.name: each for each in reversed(meant)}
        return self.but(groups=tuple(each for each in meant if firsts[each.name] is each))


def read(path: Path = DEFAULT_FILE) -> tuple[NodeGroup, ...]:
    try:
        with path.open("rb") as file:
            documents = files.documents(file.read(MAX_FILE_BYTES + 1), MAX_FILE_BYTES)
        parts = [msgspec.convert(each, _File, dec_hook=decode_scalar) for each in documents or [{}]]
    except (OSError, files.BadFile, msgspec.ValidationError) as error:
        raise SandboxError(f"{path}: {error}") from None
    groups = tuple(group for each in parts for group in each.nodes)
    if sum(max(each.count, each.max_count) for each in groups) > _MAX_NODES:
        raise SandboxError(f"{path}: it has more than {_MAX_NODES} nodes")
    return groups


def single_node() -> Layout:
    return Layout(read()[:1])


def layout_file(kubeconfig: Path) -> Path:
    return kubeconfig.with_suffix(".nodes.json")


async def register(client: Client, node: RawNode) -> None:
    created = await client.create(node)
    # An API server taints a new node as not ready, and no controller here would lift that.
    await client.update(created.but(spec=created.spec | {"taints": node.spec["taints"] or None}))
