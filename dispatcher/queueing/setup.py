"""Holds a cluster's flavors, checks, classes and LocalQueues, and says what follows from them."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple, TypeVar

from dispatcher.api import conditions, names
from dispatcher.api.conditions import Why
from dispatcher.api.config import Configuration
from dispatcher.api.core import LimitRange, Namespace, PriorityClass, RuntimeClass
from dispatcher.api.meta import Key, Object
from dispatcher.api.queues import (
    ACTIVE,
    AdmissionCheck,
    ClusterQueue,
    ClusterQueueSpec,
    LocalQueue,
    ResourceFlavor,
    ResourceQuota,
    WorkloadPriorityClass,
)
from dispatcher.api.topology import Topology
from dispatcher.api.workload import Admission, PriorityClassRef, Workload
from dispatcher.jobs.base import Job
from dispatcher.queueing.demand import Demand, demands_of
from dispatcher.queueing.devices import KINDS as DEVICE_KINDS
from dispatcher.queueing.devices import Devices
from dispatcher.queueing.nodes.occupancy import Occupancy

K = TypeVar("K")
V = TypeVar("V")


NODES_UNKNOWN = Why("PendingEvaluation", "waits until the cluster's nodes are listed")


class Priority(NamedTuple):
    value: int
    ref: PriorityClassRef | None


class Setup:
    def __init__(self, config: Configuration) -> None:
        self.config = config
        self.flavors: dict[str, ResourceFlavor] = {}
        self.checks: dict[str, AdmissionCheck] = {}
        self.local_queues: dict[Key, LocalQueue] = {}
        # The LocalQueues of each ClusterQueue.
        self.local_queues_of: defaultdict[str, dict[Key, None]] = defaultdict(dict)
        self.runtime_classes: dict[str, RuntimeClass] = {}
        self._namespaces: dict[str, Namespace] = {}
        self._limit_ranges: defaultdict[str, dict[str, LimitRange]] = defaultdict(dict)
        self._workload_classes: dict[str, WorkloadPriorityClass] = {}
        self.pod_classes: dict[str, PriorityClass] = {}
        self.devices = Devices(config.resources.device_class_mappings)
        self.topologies: dict[str, Topology] = {}
        # The admission checks that ask an autoscaler for nodes.
        self.provisioning_checks: set[str] = set()
        # False in the model of a worker whose nodes the hub knows nothing of.
        self.places_on_nodes = True
        # The nodes are watched only once a queue needs them.
        self.nodes: Occupancy | None = None
        self.why_no_nodes = NODES_UNKNOWN

    def apply(self, old: Object | None, new: Object | None) -> None:
        for state, present in ((old, False), (new, True)):
            if isinstance(state, DEVICE_KINDS):
                self.devices.apply(state, present)
            elif state:
                self._apply(state, present)

    def _apply(self, changed: Object, present: bool) -> None:
        def keep(table: dict[K, V], key: K, value: V) -> None:
            if present:
                table[key] = value
            else:
                table.pop(key, None)

        match changed:
            case ResourceFlavor():
                keep(self.flavors, changed.name, changed)
            case Topology():
                keep(self.topologies, changed.name, changed)
            case AdmissionCheck():
                keep(self.checks, changed.name, changed)
                self.provisioning_checks = {n for n, c in self.checks.items() if c.provisions}
            case LocalQueue():
                keep(self.local_queues, key := changed.key, changed)
                keep(self.local_queues_of[changed.spec.cluster_queue], key, None)
            case RuntimeClass():
                keep(self.runtime_classes, changed.name, changed)
            case Namespace():
                keep(self._namespaces, changed.name, changed)
            case LimitRange():
                keep(self._limit_ranges[changed.namespace], changed.name, changed)
            case WorkloadPriorityClass():
                keep(self._workload_classes, changed.name, changed)
            case PriorityClass():
                keep(self.pod_classes, changed.name, changed)
            case _:
                pass

    def namespace_labels(self, name: str) -> dict[str, str]:
        namespace = self._namespaces.get(name)
        return namespace.labels if namespace else {"kubernetes.io/metadata.name": name}

    def levels_of(self, topology: str) -> tuple[str, ...]:
        found = self.topologies.get(topology)
        return found.levels if found else ()

    def knows_namespace(self, name: str) -> bool:
        return name in self._namespaces

    def has_limit_ranges(self, namespace: str) -> bool:
        return bool(self._limit_ranges.get(namespace))

    def may_resize_pods(self, namespace: str) -> bool:
        overheads = (each.overhead.pod_fixed for each in self.runtime_classes.values())
        return self.has_limit_ranges(namespace) or any(overheads)

    def exclusion(self, queue: ClusterQueue, namespace: str) -> Why | None:
        selector = queue.spec.namespace_selector
        if selector is None:
            closed = f"ClusterQueue {queue.name} has no namespaceSelector; set {{}} to allow all"
            return Why("Misconfigured", closed)
        if not selector.matches(self.namespace_labels(namespace)):
            closed = f"the namespaceSelector of ClusterQueue {queue.name} excludes {namespace}"
            return Why("Misconfigured", closed)
        return None

    def demands_of(self, workload: Workload) -> tuple[Demand, ...] | Why:
        ranges = sorted(self._limit_ranges.get(workload.namespace, {}).items())
        limits = [limit for _, limit_range in ranges for limit in limit_range.spec.limits or ()]
        return demands_of(
            workload, limits, self.runtime_classes, self.config.resources, self.devices
        )

    def priority_of(self, job: Job) -> Priority | Why:
        if name := job.labels.get(names.PRIORITY_CLASS):
            return self.workload_priority(name)
        defaults = (each for each in self.pod_classes.values() if each.global_default)
        default = min(defaults, key=lambda each: each.value, default=None)
        name = job.pod_priority_class or (default.name if default else "")
        if not name:
            return Priority(0, None)
        if name not in self.pod_classes:
            return Why("Misconfigured", f"PriorityClass {name} does not exist")
        ref = PriorityClassRef("scheduling.k8s.io", "PriorityClass", name)
        return Priority(self.pod_classes[name].value, ref)

    def workload_priority(self, name: str) -> Priority | Why:
        if name not in self._workload_classes:
            return Why("Misconfigured", f"WorkloadPriorityClass {name} does not exist")
        ref = PriorityClassRef("kueue.x-k8s.io", "WorkloadPriorityClass", name)
        return Priority(self._workload_classes[name].value, ref)

    def faults(self, queue: ClusterQueue) -> Iterator[Why]:
        """Yield why a ClusterQueue is not active, the most basic reason first."""
        flavors = filter(None, map(self.flavors.get, queue.flavor_names))
        for each in (queue, *flavors):
            if each.unreadable:
                what = f"{each.resource.kind} {each.name}"
                yield Why("Unreadable", f"hubq cannot read {what}: {each.unreadable}")
        if queue.deleting:
            yield Why("Terminating", "it is being deleted")
        if queue.spec.stop_policy != "None":
            yield Why("Stopped", f"its stopPolicy is {queue.spec.stop_policy}")
        for name in queue.flavor_names:
            if name not in self.flavors:
                yield Why("FlavorNotFound", f"ResourceFlavor {name} does not exist")
        if queue.spec.concurrent_admission_policy:
            yield Why(
                "Unsupported", lacking("concurrent admission", "spec.concurrentAdmissionPolicy")
            )
        yield from self._topology_faults(queue)
        yield from self._check_faults(queue)
        for contradiction in _contradictions(queue.spec, self.dispatches(queue)):
            yield Why("InvalidSpec", contradiction)

    def dispatches(self, queue: ClusterQueue) -> bool:
        return any(check.dispatches for check in self._checks_of(queue))

    def _checks_of(self, queue: ClusterQueue) -> list[AdmissionCheck]:
        return [self.checks[rule.name] for rule in queue.check_rules if rule.name in self.checks]

    def _topology_faults(self, queue: ClusterQueue) -> Iterator[Why]:
        flavors = () if self.dispatches(queue) else map(self.flavors.get, queue.flavor_names)
        for flavor in (each for each in flavors if each and each.spec.topology_name):
            what = f"Topology {flavor.spec.topology_name} of ResourceFlavor {flavor.name}"
            if (topology := self.topologies.get(flavor.spec.topology_name)) is None:
                yield Why("TopologyNotFound", f"{what} does not exist")
            elif topology.flaw:
                yield Why("InvalidTopology", f"{what} cannot be used: {topology.flaw}")

    def _check_faults(self, queue: ClusterQueue) -> Iterator[Why]:
        for rule in queue.check_rules:
            if rule.name not in self.checks:
                yield Why("AdmissionCheckNotFound", f"AdmissionCheck {rule.name} does not exist")
        checks = self._checks_of(queue)
        for check in checks:
            if not check.active:
                state = conditions.find(check.status.conditions, ACTIVE)
                cause = state.message if state else f"{check.spec.controller_name} has not seen it"
                message = f"AdmissionCheck {check.name} is not active: {cause}"
                yield Why("AdmissionCheckInactive", message)
        dispatching = [check.name for check in checks if check.dispatches]
        for name in (c.name for c in checks if dispatching and c.name in self.provisioning_checks):
            message = f"AdmissionCheck {name} asks for nodes, so it belongs on the workers"
            yield Why("MultiKueueWithProvisioningRequest", message)
        if len(dispatching) > 1:
            message = f"it has more than one MultiKueue check: {', '.join(dispatching)}"
            yield Why("MultipleMultiKueueAdmissionChecks", message)
        for name in set(dispatching) - set(checks_for(queue, None)):
            message = f"the MultiKueue check {name} does not cover all its flavors"
            yield Why("MultiKueueAdmissionCheckAppliedPerFlavor", message)


def lacking(feature: str, field: str) -> str:
    return f"{field} needs {feature}, which hubq does not support"


def checks_for(queue: ClusterQueue, admission: Admission | None) -> list[str]:
    """Return the checks on any assigned flavor, or before an admission those on every flavor."""
    rules, listed = queue.check_rules, set(queue.flavor_names)
    assignments = admission.pod_set_assignments if admission else ()
    assigned = {name for each in assignments for name in each.flavors.values()}
    everywhere = {rule.name for rule in rules if listed <= set(rule.on_flavors or listed)}
    return [r.name for r in rules if r.name in everywhere or assigned.intersection(r.on_flavors)]


def _contradictions(spec: ClusterQueueSpec, dispatches: bool) -> Iterator[str]:
    groups = spec.resource_groups
    covered = [name for group in groups for name in group.covered_resources]
    flavors = [flavor.name for group in groups for flavor in group.flavors]
    for listed in (covered, flavors):
        for name, times in Counter(listed).items():
            if times > 1:
                yield f"{name} is listed more than once in resourceGroups"
    for group in groups:
        for flavor in group.flavors:
            if {each.name for each in flavor.resources} != set(group.covered_resources):
                yield f"flavor {flavor.name} must list exactly its group's coveredResources"
            for each in flavor.resources:
                for problem in _quota_contradictions(each, bool(spec.cohort_name), dispatches):
                    yield f"{each.name} in flavor {flavor.name}: {problem}"
    if spec.fair_sharing.weight.value < 0:
        yield "fairSharing.weight is negative"


def _quota_contradictions(quota: ResourceQuota, in_cohort: bool, dispatches: bool) -> Iterator[str]:
    limits = [limit for limit in (quota.borrowing_limit, quota.lending_limit) if limit]
    if any(each.value < 0 for each in (quota.nominal_quota, *limits)):
        yield "a quota or limit is negative"
    if limits and not in_cohort:
        yield "borrowingLimit and lendingLimit need a cohortName"
    lends = quota.lending_limit.value if quota.lending_limit else 0
    if lends > quota.nominal_quota.value and not dispatches:  # Its quota may follow its workers.
        yield "lendingLimit is above nominalQuota"
