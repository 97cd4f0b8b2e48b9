"""What Kueue does and hubq does not. Each is named, rather than quietly done differently."""

from collections.abc import Iterator

from dispatcher.api import names
from dispatcher.api.conditions import Why
from dispatcher.api.workload import Workload
from dispatcher.jobs import topology


def lacking(feature: str, field: str) -> str:
    return f"{field} needs {feature}, which hubq does not support"


def to_queue(workload: Workload) -> Why | None:
    """What no cluster with hubq can even queue."""
    for pod_set in workload.spec.pod_sets:
        metadata = pod_set.pod.metadata
        if names.POD_GROUP in metadata.labels | metadata.annotations:
            return Why("Misconfigured", lacking("pod groups", names.POD_GROUP))
    return None


def to_run(workload: Workload) -> Why | None:
    """What a hub may still pass on, to a worker that runs Kueue."""
    need = next(_needs_to_run(workload), None)
    return Why("Misconfigured", lacking(*need)) if need else None


def _needs_to_run(workload: Workload) -> Iterator[tuple[str, str]]:
    if workload.annotations.get(names.ELASTIC) == "true":
        yield "elastic jobs", names.ELASTIC
    for pod_set in workload.spec.pod_sets:
        pod = pod_set.pod
        for key in pod.metadata.annotations:
            if key.startswith(f"{names.POD_SET}-") and "topology" in key:
                yield "topology-aware scheduling", key
        if topology.is_asked_for(pod_set.topology_request):
            yield "topology-aware scheduling", f"topologyRequest of pod set {pod_set.name}"
        if pod.spec.resource_claims:
            yield "dynamic resource allocation", f"resourceClaims of pod set {pod_set.name}"
