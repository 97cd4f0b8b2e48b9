"""The Workload: a job's request for quota, and the record of what became of it."""

import hashlib
from datetime import UTC, datetime
from functools import lru_cache
from typing import Annotated, Any, Literal, Self

import msgspec
from msgspec import Raw

from dispatcher.api import conditions, names
from dispatcher.api.conditions import Condition, Conditions, Why
from dispatcher.api.deflation import deflated
from dispatcher.api.documents import dig
from dispatcher.api.meta import (
    ABSENT,
    DNS_LABEL,
    Count,
    Instant,
    Key,
    Model,
    Name,
    Object,
    OwnerReference,
    Resource,
    decode,
    encode,
    keyed_by,
    queue_key,
    rules,
    schema,
    shared,
    shared_raw,
)
from dispatcher.api.pods import PodTemplate, ResourceList, Toleration

QUOTA_RESERVED = "QuotaReserved"
ADMITTED = "Admitted"
EVICTED = "Evicted"
PREEMPTED = "Preempted"
REQUEUED = "Requeued"
FINISHED = "Finished"
PODS_READY = "PodsReady"
DEACTIVATION_TARGET = "DeactivationTarget"
BLOCKED = "BlockedOnPreemptionGates"
AWAITS_REPLACEMENTS = "WaitingForReplacementPods"
UNREACHABLE = "hubq.dev/WorkerUnreachable"
POD_TROUBLE = "hubq.dev/PodTrouble"
# It lists the dependencies that the job's worker had already, and that the hub has left alone.
WORKERS_OWN = "hubq.dev/WorkersOwn"

MAX_POD_SETS = 18
MAX_CLUSTERS = 1000
CRD_NAME = f"workloads.{names.KUEUE_GROUP}"

# No API server has this kind. It names the Pods of a group as one job.
POD_GROUP = Resource("hubq.dev/v1", "PodGroup", "podgroups")

PodSetName = Annotated[str, schema(maxLength=63, pattern=DNS_LABEL)]
Positive = Annotated[int, schema(minimum=1, format="int32")]
PerPodSet = keyed_by("name", maxItems=MAX_POD_SETS)


class PodSet(Model, frozen=True):
    """A group of identical pods."""

    template: Raw
    name: PodSetName = "main"
    count: Count = 1
    min_count: Positive | None = None
    topology_request: Raw = ABSENT

    @property
    def pod(self) -> PodTemplate:
        """The parsed template. It can raise ValidationError, since no API server checks it."""
        return _pod_in(bytes(self.template))

    def compacted(self) -> "PodSet":
        """A raw field is a view of its Workload's JSON, and would keep that in memory."""
        wish = shared_raw(bytes(self.topology_request)) if self.topology_request else ABSENT
        template = shared_raw(bytes(self.template))
        # The encoder knows a default by identity, so sharing it would change what is written.
        name = self.name if self.name == "main" else shared(self.name)
        return self.but(name=name, template=template, topology_request=wish)


class PriorityClassRef(Model, frozen=True):
    """The class that `priority` came from."""

    group: Literal["kueue.x-k8s.io", "scheduling.k8s.io"]
    kind: Literal["WorkloadPriorityClass", "PriorityClass"]
    name: Name


class PreemptionGate(Model, frozen=True):
    name: str


class WorkloadSpec(Model, frozen=True):
    """What the job needs. With `active: false` it is stopped and kept out of its queue."""

    pod_sets: Annotated[
        tuple[PodSet, ...], keyed_by("name", minItems=1, maxItems=MAX_POD_SETS)
    ] = ()
    queue_name: Name = ""
    priority: Annotated[int, schema(format="int32")] | None = None
    priority_class_ref: PriorityClassRef | None = None
    active: bool = True
    maximum_execution_time_seconds: Positive | None = None
    preemption_gates: Annotated[tuple[PreemptionGate, ...], keyed_by("name", maxItems=8)] = ()


class PodSetAssignment(Model, frozen=True):
    """The flavor of each resource that a pod set uses, and its total charge."""

    name: PodSetName = "main"
    flavors: dict[str, str] = {}
    resource_usage: ResourceList = {}
    count: Count | None = None
    topology_assignment: Raw = Raw()
    delayed_topology_request: Literal["Pending", "Ready"] | None = None


class Admission(Model, frozen=True):
    """The quota that the Workload holds."""

    cluster_queue: Name = ""
    pod_set_assignments: Annotated[tuple[PodSetAssignment, ...], PerPodSet] = ()


class PodSetUpdate(Model, frozen=True):
    """Additions to a pod set's template, made when the job starts."""

    name: PodSetName
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    node_selector: dict[str, str] = {}
    tolerations: tuple[Toleration, ...] = ()


CheckVerdict = Literal["Pending", "Ready", "Retry", "Rejected"]


class CheckState(Model, frozen=True):
    """One admission check's verdict. Retry evicts the Workload and Rejected deactivates it."""

    name: str
    state: CheckVerdict
    last_transition_time: Instant
    message: Annotated[str, schema(maxLength=conditions.MAX_MESSAGE)]
    requeue_after_seconds: Count | None = None
    retry_count: Count | None = None
    pod_set_updates: tuple[PodSetUpdate, ...] = ()


class ReclaimablePods(Model, frozen=True):
    """How many of a pod set's pods are no longer needed."""

    name: PodSetName
    count: Count


class RequeueState(Model, frozen=True):
    """The Workload's backoff: it stays out of its queue until `requeueAt`."""

    count: Count | None = None
    requeue_at: Instant | None = None


class PodSetRequest(Model, frozen=True):
    """What a pod set of a waiting Workload would be charged."""

    name: PodSetName
    resources: ResourceList = {}


class EvictionCount(Model, frozen=True):
    reason: str
    underlying_cause: str
    count: Count


class SchedulingStats(Model, frozen=True):
    """Evictions so far. One more than their sum is the number of the current cycle."""

    evictions: Annotated[tuple[EvictionCount, ...], keyed_by("reason", "underlyingCause")] = ()


class PreemptionGateState(Model, frozen=True):
    name: str
    position: Literal["Closed", "Open"]
    last_transition_time: Instant


class UnhealthyNode(Model, frozen=True):
    name: str


class WorkloadStatus(Model, frozen=True):
    """`nominatedClusterNames` are offered the Workload, and `clusterName` may have its pods."""

    conditions: Conditions = ()
    admission: Admission | None = None
    admission_checks: Annotated[tuple[CheckState, ...], keyed_by("name", maxItems=64)] = ()
    nominated_cluster_names: Annotated[tuple[str, ...], schema(maxItems=MAX_CLUSTERS)] = ()
    cluster_name: Annotated[
        str,
        schema(maxLength=256),
        rules(must_be_cleared_before_it_names_another_cluster="self == oldSelf"),
    ] = ""
    reclaimable_pods: Annotated[tuple[ReclaimablePods, ...], PerPodSet] = ()
    requeue_state: RequeueState | None = None
    resource_requests: Annotated[tuple[PodSetRequest, ...], PerPodSet] = ()
    accumulated_past_execution_time_seconds: Count | None = None
    scheduling_stats: SchedulingStats = SchedulingStats()
    preemption_gates: Annotated[tuple[PreemptionGateState, ...], keyed_by("name")] = ()
    unhealthy_nodes: Annotated[tuple[UnhealthyNode, ...], keyed_by("name")] = ()


class Workload(Object, frozen=True):
    """A job's request for quota, and the record of what became of it."""

    resource = Resource(names.KUEUE_API, "Workload", "workloads")

    spec: WorkloadSpec = WorkloadSpec()
    status: WorkloadStatus = WorkloadStatus()

    def compacted(self) -> Self:
        """Deflate the JSON of one that waits or is over. Only a write needs it."""
        metadata, status = self.metadata, self.status
        is_over = self.finished and not metadata.finalizers
        if not (is_over or (status.conditions and not status.admission)):
            return self
        namespace, queue = self.local_queue
        job_uid = metadata.labels.get(names.JOB_UID)
        return self.but(
            metadata=metadata.but(
                namespace=namespace,
                finalizers=shared(metadata.finalizers),
                owner_references=tuple(_compacted(o, job_uid) for o in metadata.owner_references),
            ),
            spec=self.spec.but(
                pod_sets=tuple(map(PodSet.compacted, self.spec.pod_sets)), queue_name=queue
            ),
            status=status.but(
                conditions=tuple(map(Condition.compacted, status.conditions)),
                admission_checks=tuple(c.but(name=shared(c.name)) for c in status.admission_checks),
                resource_requests=_requests_in(encode(status.resource_requests)),
            ),
            source=deflated(Workload, self.source),
        )

    def holding(self, type: str) -> Condition | None:
        return conditions.holding(self.status.conditions, type)

    def condition(self, type: str) -> Condition | None:
        return conditions.find(self.status.conditions, type)

    @property
    def finished(self) -> Condition | None:
        return self.holding(FINISHED)

    @property
    def admitted(self) -> Condition | None:
        return self.holding(ADMITTED)

    @property
    def evicted(self) -> Condition | None:
        """This condition holds from an eviction until the next reservation."""
        return self.holding(EVICTED)

    @property
    def holds_quota(self) -> bool:
        return self.status.admission is not None and not self.finished

    @property
    def cycle(self) -> int:
        return 1 + sum(entry.count for entry in self.status.scheduling_stats.evictions)

    @property
    def priority(self) -> int:
        return self.spec.priority or 0

    @property
    def local_queue(self) -> Key:
        return queue_key(self.metadata.namespace, self.spec.queue_name)

    @property
    def owner(self) -> OwnerReference | None:
        """Its job. That may be a group of Pods or one replica of a set, and so no stored object."""
        references, annotations = self.metadata.owner_references, self.metadata.annotations
        for owner in references:
            if owner.controller:
                index = annotations.get(names.REPLICA_INDEX)
                if index is None:
                    return owner
                return owner.but(name=f"{owner.name}-{index}", uid=f"{owner.uid}-{index}")
        if references and references[0].kind == "Pod" and names.IS_GROUP in annotations:
            return OwnerReference(*POD_GROUP[:2], self.name, group_uid(self.key), controller=True)
        return None

    @property
    def job_uid(self) -> str:
        """Its label knows the job even after a deletion has orphaned it."""
        return owner.uid if (owner := self.owner) else self.labels.get(names.JOB_UID, "")

    @property
    def is_copy(self) -> bool:
        return names.ORIGIN in self.labels

    @property
    def adopted(self) -> bool:
        """True if it has or had a job. Orphaning removes the owner and leaves the label."""
        return self.owner is not None or names.JOB_UID in self.labels

    @property
    def created(self) -> Instant:
        """The time of creation, finer than the whole seconds of `creationTimestamp`."""
        stamped = self.metadata.creation_timestamp or datetime.fromtimestamp(0, UTC)
        try:
            precise: Instant = msgspec.convert(self.annotations.get(names.CREATED), Instant)
        except msgspec.ValidationError:
            return stamped
        # Anyone can write an annotation, and another cluster's clock may be off.
        return precise if abs((precise - stamped).total_seconds()) < 2 else stamped

    def check(self, name: str) -> CheckState | None:
        return next((check for check in self.status.admission_checks if check.name == name), None)

    def checks_in(self, *states: CheckVerdict) -> list[CheckState]:
        return [check for check in self.status.admission_checks if check.state in states]

    def with_spec(self, **changes: Any) -> Self:
        return self.but(spec=self.spec.but(**changes))

    def with_status(self, **changes: Any) -> Self:
        return self.but(status=self.status.but(**changes))

    def with_condition(self, type: str, holds: bool, why: Why, now: Instant) -> Self:
        current = self.status.conditions
        return self.with_status(conditions=conditions.updated(current, type, holds, why, now))

    def without_condition(self, type: str) -> Self:
        return self.with_status(conditions=conditions.without(self.status.conditions, type))

    def with_check(self, name: str, state: CheckVerdict, message: str, now: Instant) -> Self:
        def changed(check: CheckState) -> CheckState:
            since = check.last_transition_time if check.state == state else now
            text = message[: conditions.MAX_MESSAGE]
            return check.but(state=state, message=text, last_transition_time=since)

        checks = self.status.admission_checks
        return self.with_status(
            admission_checks=tuple(changed(c) if c.name == name else c for c in checks)
        )


def _compacted(owner: OwnerReference, job_uid: str | None) -> OwnerReference:
    """The UID is the same text as a label has, so one string will do."""
    api_version, kind = shared((owner.api_version, owner.kind))
    uid = job_uid if job_uid == owner.uid else owner.uid
    return owner.but(api_version=api_version, kind=kind, uid=uid)


@lru_cache(maxsize=256)
def _pod_in(template: bytes) -> PodTemplate:
    return decode(template, PodTemplate)


@lru_cache(maxsize=1024)
def _requests_in(source: bytes) -> tuple[PodSetRequest, ...]:
    return decode(source, tuple[PodSetRequest, ...])


def group_uid(key: Key) -> str:
    return hashlib.sha256(str(key).encode()).hexdigest()[:32]


def max_nominees(crd: Object | None) -> int:
    """Return how many nominees the installed CRD allows. Kueue's allows fewer than hubq's."""
    field = "schema.openAPIV3Schema.properties.status.properties.nominatedClusterNames.maxItems"
    versions = dig(crd.stored(), "spec.versions", ()) if crd else ()
    limits = (dig(each, field) for each in versions if each["name"] == Workload.resource.version)
    return next(limits, None) or MAX_CLUSTERS


# These aliases keep the names of the first release working.
MOST_CLUSTERS, MOST_POD_SETS, most_nominees = MAX_CLUSTERS, MAX_POD_SETS, max_nominees
