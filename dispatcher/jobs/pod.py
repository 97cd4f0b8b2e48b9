"""A Pod that is queued by itself. It waits behind a scheduling gate, and cannot be restarted."""

from collections.abc import Iterator
from typing import Self

from dispatcher.api import names, pods
from dispatcher.api.actions import Delete, UpdateStatus, Write
from dispatcher.api.conditions import Why
from dispatcher.api.documents import Json
from dispatcher.api.meta import Instant, members
from dispatcher.jobs import pod_roles
from dispatcher.jobs.base import Job, Outcome, PodGroup
from dispatcher.jobs.submission import Status, new_condition

_TERMINATION_TARGET = "TerminationTarget"
_ENDS = {"Succeeded": True, "Failed": False}
# A cluster works these out as it admits a pod, and refuses one that brings other values.
_COMPUTED = ("spec.priority", "spec.preemptionPolicy", "spec.overhead", "spec.ephemeralContainers")
_VOLATILE = (
    names.STATUS,
    names.SEAL,
    names.PROBLEM,
    names.LAST_APPLIED,
    names.HOLD,
    names.HELD_AT,
    names.MOVE_TO,
    names.RESUME,
    names.AVOID_CLUSTERS,
)
_MIRRORED = (
    "phase",
    "reason",
    "message",
    "startTime",
    "hostIP",
    "hostIPs",
    "podIP",
    "podIPs",
    "initContainerStatuses",
    "containerStatuses",
)


class _Status(Status, frozen=True):
    phase: str = "Pending"
    message: str = ""


class PodJob(Job, frozen=True):
    resource = pods.Pod.resource
    framework = "pod"
    resumable = False
    may_leave_pods = False
    watched = {names.MANAGED: "true"}
    children = ()
    has_managed_by = False

    @classmethod
    def is_origin_of(cls, pod: pods.Pod, name: str) -> bool:
        return pod.name == name

    @property
    def reported(self) -> _Status:
        return self.status_as(_Status)

    def pod_groups(self) -> list[PodGroup]:
        return [PodGroup("main", "", 1)]

    def template(self, group: PodGroup) -> Json:
        annotations = {key: text for key, text in self.annotations.items() if key not in _VOLATILE}
        metadata = {"labels": self.labels, "annotations": annotations}
        return {"metadata": metadata, "spec": self.with_suspend(False).at("spec")}

    def flaws(self) -> Iterator[str]:
        if self.at("spec.nodeName"):
            yield "with spec.nodeName it would start at once, without quota"
        yield from pod_roles.flaws(self)

    @property
    def tied_to_a_node(self) -> bool:
        """True for pods such as a node's own daemons, which nobody means to queue."""
        return bool(self.at("spec.nodeName") or (self.owner and self.owner.kind == "DaemonSet"))

    @property
    def pods_ready(self) -> bool:
        return self.reported.holding("Ready") is not None

    @property
    def busy(self) -> bool:
        return not self.suspended

    @property
    def outcome(self) -> Outcome | None:
        """The pod's result. A deleted pod also ends in a final phase, but that is no result."""
        status = self.reported
        # The finalizer is taken off a pod that is deleted before it has finished.
        finished_first = names.MANAGED in self.metadata.finalizers
        killed = self.deleting and (status.holding(_TERMINATION_TARGET) or not finished_first)
        if status.phase not in _ENDS or killed:
            return None
        return Outcome(_ENDS[status.phase], status.message)

    # The gate stands in for both `suspend` and `managedBy`.

    @property
    def suspended(self) -> bool:
        return names.ADMISSION_GATE in self._gates

    @property
    def waiting(self) -> bool:
        return self.suspended and self.reported.phase == "Pending"

    @property
    def held_by_others(self) -> str:
        gates = ", ".join(self.with_suspend(False)._gates)
        return gates and f"its scheduling gates must be lifted first: {gates}"

    def with_suspend(self, suspend: bool) -> Self:
        """Add or lift the gate. Kubernetes lets it be added only as the pod is created."""
        ours = (names.ADMISSION_GATE, names.TOPOLOGY_GATE)
        others = [gate for gate in self._gates if gate not in ours]
        gates = [*others, names.ADMISSION_GATE] if suspend else others
        return self.but_at({"spec.schedulingGates": [{"name": gate} for gate in gates] or None})

    def held(self) -> Self:
        gated = self.with_suspend(True).with_labels(self.watched)
        if names.POD_GROUP in self.labels:
            gated = pod_roles.marked(gated).with_topology_gate(["main"])
        # A Deployment's pods have no result that the finalizer would have to keep.
        serves = names.SUSPENDING_PARENT in self.annotations
        return gated if serves else gated.with_finalizer(names.MANAGED)

    @property
    def is_halted(self) -> bool:
        return self.reported.holding(_TERMINATION_TARGET) is not None

    def halt(self, why: Why, now: Instant) -> Write:
        if self.is_halted:
            return Delete(self, unchanged=True)
        return UpdateStatus(self.as_halted(why, now))

    def as_halted(self, why: Why, now: Instant) -> Self:
        target = new_condition(_TERMINATION_TARGET, True, why.reason, why.message, now)
        others = (each for each in self._conditions if each["type"] != _TERMINATION_TARGET)
        return self.but_at({"status.conditions": [*others, target]})

    def portable(self) -> Self:
        return self.but_at(dict.fromkeys(_COMPUTED))

    def mirroring(self, remote: Self, now: Instant) -> Self:
        return self.showing(remote)

    def showing(self, remote: Self) -> Self:
        if remote.reported.phase in _ENDS and not remote.outcome:
            return self
        # The hub's cluster autoscaler would add a node for a pod that is shown as unschedulable.
        own = () if remote.holding("PodScheduled") else ("PodScheduled",)
        conditions = [each for each in self._conditions if each["type"] in own] + [
            {key: value for key, value in each.items() if key != "observedGeneration"}
            for each in remote._conditions
            if each["type"] not in (*own, _TERMINATION_TARGET)
        ]
        changes = {f"status.{field}": remote.at(f"status.{field}") for field in _MIRRORED}
        return self.but_at(changes | {"status.conditions": conditions or None})

    @property
    def mirrored_digest(self) -> int:
        """A number that is the same for a Pod and its twin once their statuses are."""
        parts = members(self.status or b"{}")
        conditions = (c for c in self.reported.conditions or () if c.type != "PodScheduled")
        return hash((*conditions, *(bytes(parts.get(field, b"")) for field in _MIRRORED)))

    def at_rest(self, now: Instant) -> Self:
        """Only a pod that was held or moved has run, and waits again."""
        if not (self.suspended and self.at("status.containerStatuses")) or self.outcome:
            return self
        cleared = {f"status.{field}": None for field in (*_MIRRORED, "conditions")}
        return self.but_at(cleared | {"status.phase": "Pending"})

    def ended(self, outcome: Outcome, now: Instant) -> Self:
        phase = "Succeeded" if outcome.succeeded else "Failed"
        unready = new_condition("Ready", False, "PodCompleted", "", now)
        status = {"phase": phase, "message": outcome.message, "conditions": [unready]}
        return self.but_at({f"status.{field}": value for field, value in status.items()})

    @property
    def _gates(self) -> list[str]:
        return [gate["name"] for gate in self.at("spec.schedulingGates", [])]

    @property
    def _conditions(self) -> list[Json]:
        return list(self.at("status.conditions", []))
