"""The pods that have not ended, in as little memory as placement allows."""

from operator import attrgetter
from typing import Self

import msgspec

from dispatcher.api import names
from dispatcher.api.meta import Key, Metadata, Model, decode, shared
from dispatcher.api.nodes import BoundPodSpec
from dispatcher.api.pods import ENDED_PHASES, Pod
from dispatcher.queueing.nodes.hosts import Request, node_request
from dispatcher.queueing.pod_admission import request_of


class _Phase(Model, frozen=True):
    phase: str = ""


class _Seen(Model, frozen=True):
    metadata: Metadata = Metadata()
    spec: BoundPodSpec = BoundPodSpec()
    status: _Phase = _Phase()


class LivePod(Pod, frozen=True):
    """Only a Workload's pod that has no node yet is kept whole, and can be written."""

    request: Request = msgspec.field(default=(), name="$request")

    @classmethod
    def received(cls, source: bytes | msgspec.Raw) -> Self:
        seen = decode(source, _Seen)
        if seen.status.phase in ENDED_PHASES:
            return super().received(source)  # A reply must show that it has left the watch.
        had, node = seen.metadata, seen.spec.node_name
        kept = Metadata(had.name, had.namespace, had.uid, had.resource_version)
        if workload := had.annotations.get(names.WORKLOAD):
            if not node:
                return super().received(source)
            kept = kept.but(
                deletion_timestamp=had.deletion_timestamp,
                labels={key: shared(value) for key, value in had.labels.items()},
                annotations={names.WORKLOAD: shared(workload)},
                owner_references=shared(had.owner_references),
            )
        if not node:
            return cls(metadata=kept)
        return cls(
            metadata=kept, spec={"nodeName": node}, request=node_request(request_of(seen.spec))
        )

    @property
    def node(self) -> str:
        return str(self.spec.get("nodeName", ""))

    @property
    def workload(self) -> Key | None:
        name = self.annotations.get(names.WORKLOAD)
        return Key(self.namespace, name) if name else None

    def is_like(self, other: Self) -> bool:
        fields = attrgetter("spec", "request", "deleting", "labels", "workload", "owner")
        return fields(self) == fields(other)

    @property
    def is_gated(self) -> bool:
        return {"name": names.TOPOLOGY_GATE} in self.spec.get("schedulingGates", ())

    @property
    def is_unschedulable(self) -> bool:
        said = ((each.type, each.reason) for each in self.status.conditions)
        return ("PodScheduled", "Unschedulable") in said
