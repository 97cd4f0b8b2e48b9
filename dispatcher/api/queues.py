"""The objects that an operator sets up quota with."""

from typing import Annotated, Literal

from msgspec import Raw

from dispatcher.api import conditions, names
from dispatcher.api.conditions import Conditions, ConditionsStatus, Why
from dispatcher.api.meta import (
    Count,
    Immutable,
    Instant,
    Model,
    Name,
    Object,
    Resource,
    keyed_by,
    rules,
    schema,
)
from dispatcher.api.pods import ResourceList, Taint, Toleration
from dispatcher.api.quantity import Quantity
from dispatcher.api.selector import LabelSelector

ACTIVE = "Active"
READY = Why("Ready", "It can admit Workloads")

DEFAULT_FLAVOR = "default-flavor"
# Kueue's API has no word for a quota without a limit, so hubq writes these amounts.
UNLIMITED = {"cpu": Quantity("1T"), "memory": Quantity("1E"), "ephemeral-storage": Quantity("1E")}

StopPolicy = Literal["None", "Hold", "HoldAndDrain"]


def _cluster_scoped(kind: str, plural: str) -> Resource:
    return Resource(names.KUEUE_API, kind, plural, namespaced=False)


class ResourceFlavorSpec(Model, frozen=True):
    node_labels: Annotated[dict[str, str], schema(maxProperties=8)] = {}
    node_taints: Annotated[tuple[Taint, ...], schema(maxItems=8)] = ()
    tolerations: Annotated[tuple[Toleration, ...], schema(maxItems=8)] = ()
    topology_name: Name = ""


class ResourceFlavor(Object, frozen=True):
    """A kind of node that quota is counted for, such as one GPU model or spot capacity."""

    resource = _cluster_scoped("ResourceFlavor", "resourceflavors")

    spec: ResourceFlavorSpec = ResourceFlavorSpec()


class WorkloadPriorityClass(Object, frozen=True):
    """A priority for queueing and preemption that leaves the pods' own priority alone."""

    resource = _cluster_scoped("WorkloadPriorityClass", "workloadpriorityclasses")

    value: Annotated[int, schema(format="int32")]
    description: str = ""


class ResourceQuota(Model, frozen=True):
    """A limit that is left out is unlimited."""

    name: str
    nominal_quota: Quantity
    borrowing_limit: Quantity | None = None
    lending_limit: Quantity | None = None


class FlavorQuotas(Model, frozen=True):
    name: Name
    resources: Annotated[tuple[ResourceQuota, ...], keyed_by("name", minItems=1, maxItems=64)]


class ResourceGroup(Model, frozen=True):
    """Resources that a pod set takes from one flavor together. Flavors are tried in order."""

    covered_resources: Annotated[tuple[str, ...], schema(minItems=1, maxItems=64)]
    flavors: Annotated[tuple[FlavorQuotas, ...], keyed_by("name", minItems=1, maxItems=64)]


ResourceGroups = Annotated[tuple[ResourceGroup, ...], schema(maxItems=16)]


class BorrowWithinCohort(Model, frozen=True):
    policy: Literal["Never", "LowerPriority"] = "Never"
    max_priority_threshold: int | None = None


class Preemption(Model, frozen=True):
    """Whom a waiting Workload may evict to make room for itself."""

    within_cluster_queue: Literal["Never", "LowerPriority", "LowerOrNewerEqualPriority"] = "Never"
    reclaim_within_cohort: Literal["Never", "LowerPriority", "Any"] = "Never"
    borrow_within_cohort: BorrowWithinCohort = BorrowWithinCohort()

    @property
    def ever(self) -> bool:
        return not self.within_cluster_queue == self.reclaim_within_cohort == "Never"

    def may_evict(self, lower: bool) -> bool:
        """True if a policy can allow evicting a lower priority, or if not `lower`, any other."""
        policies = {self.within_cluster_queue, self.reclaim_within_cohort} - {"Never"}
        return bool(policies if lower else policies - {"LowerPriority"})


class FlavorFungibility(Model, frozen=True):
    """Whether a flavor that fits only by borrowing or preempting ends the search."""

    when_can_borrow: Literal["MayStopSearch", "TryNextFlavor"] = "MayStopSearch"
    when_can_preempt: Literal["MayStopSearch", "TryNextFlavor"] = "TryNextFlavor"
    preference: Literal["BorrowingOverPreemption", "PreemptionOverBorrowing"] | None = None


class CheckRule(Model, frozen=True):
    """An AdmissionCheck, for these flavors or, with none listed, for all."""

    name: str
    on_flavors: tuple[Name, ...] = ()


class ChecksStrategy(Model, frozen=True):
    admission_checks: Annotated[tuple[CheckRule, ...], keyed_by("name", maxItems=64)] = ()


class FairShare(Model, frozen=True):
    weight: Quantity = Quantity(1)


class AdmissionScope(Model, frozen=True):
    admission_mode: Literal["UsageBasedAdmissionFairSharing", "NoAdmissionFairSharing"]


class ClusterQueueSpec(Model, frozen=True):
    """Without a `namespaceSelector` no namespace may use the queue; `{}` lets all."""

    resource_groups: ResourceGroups = ()
    cohort_name: Name = ""
    namespace_selector: LabelSelector | None = None
    queueing_strategy: Literal["StrictFIFO", "BestEffortFIFO"] = "BestEffortFIFO"
    flavor_fungibility: Annotated[
        FlavorFungibility,
        rules(
            preference_needs_both_policies_to_be_TryNextFlavor="!has(self.preference) || "
            "(self.whenCanBorrow == 'TryNextFlavor' && self.whenCanPreempt == 'TryNextFlavor')"
        ),
    ] = FlavorFungibility()
    preemption: Annotated[
        Preemption,
        rules(
            borrowWithinCohort_needs_reclaimWithinCohort="self.reclaimWithinCohort != 'Never' || "
            "!has(self.borrowWithinCohort) || self.borrowWithinCohort.policy == 'Never'"
        ),
    ] = Preemption()
    admission_checks_strategy: ChecksStrategy = ChecksStrategy()
    stop_policy: StopPolicy = "None"
    fair_sharing: FairShare = FairShare()
    admission_scope: AdmissionScope | None = None
    concurrent_admission_policy: Raw = Raw()

    @property
    def orders_by_usage(self) -> bool:
        return self.admission_scope == AdmissionScope("UsageBasedAdmissionFairSharing")


class ResourceUsage(Model, frozen=True):
    name: str
    total: Quantity | None = None
    borrowed: Quantity | None = None


class FlavorUsage(Model, frozen=True):
    name: str
    resources: Annotated[tuple[ResourceUsage, ...], keyed_by("name")]


class PastUsage(Model, frozen=True):
    consumed_resources: ResourceList
    last_update: Instant


class FairShareStatus(Model, frozen=True):
    weighted_share: int
    admission_fair_sharing_status: PastUsage | None = None


class QueueStatus(Model, frozen=True):
    """`reserving` and `flavorsReservation` count all that holds quota, admitted or not."""

    conditions: Conditions = ()
    pending_workloads: Count | None = None
    reserving_workloads: Count | None = None
    admitted_workloads: Count | None = None
    flavors_reservation: Annotated[tuple[FlavorUsage, ...], keyed_by("name")] = ()
    flavors_usage: Annotated[tuple[FlavorUsage, ...], keyed_by("name")] = ()
    fair_sharing: FairShareStatus | None = None


class ClusterQueue(Object, frozen=True):
    """A pool of quota, and the rules for who gets it."""

    resource = _cluster_scoped("ClusterQueue", "clusterqueues")

    spec: ClusterQueueSpec = ClusterQueueSpec()
    status: QueueStatus = QueueStatus()

    @property
    def flavor_names(self) -> list[str]:
        return [flavor.name for group in self.spec.resource_groups for flavor in group.flavors]

    @property
    def check_rules(self) -> tuple[CheckRule, ...]:
        return self.spec.admission_checks_strategy.admission_checks


class LocalQueueSpec(Model, frozen=True):
    cluster_queue: Annotated[Name, Immutable] = ""
    stop_policy: StopPolicy = "None"
    fair_sharing: FairShare = FairShare()


class LocalQueue(Object, frozen=True):
    """A namespace's way into a ClusterQueue. Jobs name it in their queue label."""

    resource = Resource(names.KUEUE_API, "LocalQueue", "localqueues")

    spec: LocalQueueSpec = LocalQueueSpec()
    status: QueueStatus = QueueStatus()


class CohortSpec(Model, frozen=True):
    parent_name: Name = ""
    resource_groups: ResourceGroups = ()
    fair_sharing: FairShare = FairShare()


class CohortStatus(Model, frozen=True):
    fair_sharing: FairShareStatus | None = None


class Cohort(Object, frozen=True):
    """Queues and cohorts that lend each other unused quota. It may add quota of its own."""

    resource = _cluster_scoped("Cohort", "cohorts")

    spec: CohortSpec = CohortSpec()
    status: CohortStatus = CohortStatus()


class CheckParameters(Model, frozen=True):
    api_group: str
    kind: str
    name: Name


class AdmissionCheckSpec(Model, frozen=True):
    controller_name: Annotated[str, schema(minLength=1, maxLength=253), Immutable]
    parameters: CheckParameters | None = None


class AdmissionCheck(Object, frozen=True):
    """A controller whose consent a Workload needs once it has quota."""

    resource = _cluster_scoped("AdmissionCheck", "admissionchecks")

    spec: AdmissionCheckSpec
    status: ConditionsStatus = ConditionsStatus()

    @property
    def dispatches(self) -> bool:
        return self.spec.controller_name == names.MULTIKUEUE

    @property
    def provisions(self) -> bool:
        return self.spec.controller_name == names.PROVISIONING_REQUEST

    @property
    def active(self) -> bool:
        return conditions.holding(self.status.conditions, ACTIVE) is not None
