"""The parts of a pod that decide what it is charged and where it may run."""

from typing import Literal

from dispatcher.api.documents import Json
from dispatcher.api.meta import Metadata, Model, Object, Resource
from dispatcher.api.quantity import Quantity

ResourceList = dict[str, Quantity]

ENDED_PHASES = ("Succeeded", "Failed")


class Resources(Model, frozen=True):
    requests: ResourceList = {}
    limits: ResourceList = {}


class Container(Model, frozen=True):
    name: str = ""
    resources: Resources = Resources()
    restart_policy: str = ""


class Taint(Model, frozen=True):
    key: str
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"]
    value: str = ""
    time_added: str = ""


class Toleration(Model, frozen=True):
    key: str = ""
    operator: str = ""
    value: str = ""
    effect: str = ""
    toleration_seconds: int | None = None

    def tolerates(self, taint: Taint) -> bool:
        return (
            self.effect in ("", taint.effect)
            and self.key in ("", taint.key)
            and (self.operator == "Exists" or self.value == taint.value)
        )


class NodeRequirement(Model, frozen=True):
    key: str
    operator: str
    values: tuple[str, ...] = ()


class NodeSelectorTerm(Model, frozen=True):
    match_expressions: tuple[NodeRequirement, ...] = ()
    match_fields: tuple[NodeRequirement, ...] = ()


class NodeSelector(Model, frozen=True):
    node_selector_terms: tuple[NodeSelectorTerm, ...] = ()


class NodeAffinity(Model, frozen=True):
    required_during_scheduling_ignored_during_execution: NodeSelector = NodeSelector()


class Affinity(Model, frozen=True):
    node_affinity: NodeAffinity = NodeAffinity()


class Named(Model, frozen=True):
    name: str


class ClaimReference(Named, frozen=True):
    resource_claim_name: str = ""
    resource_claim_template_name: str = ""


class PodSpec(Model, frozen=True):
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    resources: Resources | None = None
    overhead: ResourceList = {}
    resource_claims: tuple[ClaimReference, ...] = ()
    runtime_class_name: str = ""
    priority_class_name: str = ""
    node_selector: dict[str, str] = {}
    affinity: Affinity = Affinity()
    tolerations: tuple[Toleration, ...] = ()
    termination_grace_period_seconds: int = 30
    node_name: str = ""

    @property
    def node_terms(self) -> tuple[NodeSelectorTerm, ...]:
        """The terms of which a node must meet one. A `nodeName` narrows each of them."""
        required = self.affinity.node_affinity.required_during_scheduling_ignored_during_execution
        if self.node_name:
            named = NodeRequirement("metadata.name", "In", (self.node_name,))
            terms = required.node_selector_terms or (NodeSelectorTerm(),)
            return tuple(each.but(match_fields=(*each.match_fields, named)) for each in terms)
        return required.node_selector_terms


class PodTemplate(Model, frozen=True):
    metadata: Metadata = Metadata()
    spec: PodSpec = PodSpec()


class StateDetail(Model, frozen=True):
    reason: str = ""
    message: str = ""
    exit_code: int = 0


class ContainerState(Model, frozen=True):
    waiting: StateDetail | None = None
    terminated: StateDetail | None = None


class ContainerStatus(Model, frozen=True):
    name: str
    state: ContainerState = ContainerState()
    last_state: ContainerState = ContainerState()


class PodCondition(Model, frozen=True):
    type: str
    status: str
    reason: str = ""
    message: str = ""


class PodStatus(Model, frozen=True):
    phase: str = "Pending"
    reason: str = ""
    message: str = ""
    conditions: tuple[PodCondition, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()


class Pod(Object, frozen=True):
    resource = Resource("v1", "Pod", "pods")

    spec: Json = {}
    status: PodStatus = PodStatus()

    @property
    def finished(self) -> bool:
        """True also for a deleted pod that has no node, since it will never start."""
        never_started = self.deleting and not self.spec.get("nodeName")
        return never_started or self.status.phase in ENDED_PHASES

    @property
    def ready(self) -> bool:
        return any((each.type, each.status) == ("Ready", "True") for each in self.status.conditions)

    @property
    def born(self) -> float:
        created = self.metadata.creation_timestamp
        return created.timestamp() if created else 0
