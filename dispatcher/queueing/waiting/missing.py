"""Rules for a Workload that names something which this cluster lacks."""

from dispatcher.api import names
from dispatcher.api.conditions import Why
from dispatcher.api.workload import Workload
from dispatcher.queueing.setup import Setup


def queue(workload: Workload, setup: Setup) -> Why | None:
    namespace, name = key = workload.local_queue
    local = setup.local_queues.get(key)
    if not name:
        return Why("Misconfigured", f"it names no queue: give it the label {names.QUEUE}")
    if local is None:
        return Why("Misconfigured", f"LocalQueue {name} does not exist in namespace {namespace}")
    if local.unreadable:
        return Why("Misconfigured", f"hubq cannot read LocalQueue {name}: {local.unreadable}")
    stopped = local.spec.stop_policy != "None"
    return Why("Suspended", f"LocalQueue {name} is stopped") if stopped else None


def classes(workload: Workload, setup: Setup) -> Why | None:
    for spec in (pod_set.pod.spec for pod_set in workload.spec.pod_sets):
        for kind, name, known in (
            ("PriorityClass", spec.priority_class_name, setup.pod_classes),
            ("RuntimeClass", spec.runtime_class_name, setup.runtime_classes),
        ):
            if name and name not in known:
                message = f"its pods need {kind} {name}, which this cluster lacks"
                return Why("Misconfigured", message)
    return None


def devices(workload: Workload, setup: Setup) -> Why | None:
    for pod_set in (each for each in workload.spec.pod_sets if each.pod.spec.resource_claims):
        why = "its resourceClaims cannot be charged without resources.deviceClassMappings"
        if (
            why := setup.devices.shortage(workload.namespace, pod_set.pod.spec)
            if setup.devices
            else why
        ):
            return Why("Misconfigured", f"pod set {pod_set.name}: {why}")
    return None
