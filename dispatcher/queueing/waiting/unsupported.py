"""Rules for a Workload that asks for a feature of Kueue's which hubq lacks."""

from collections.abc import Iterator
from contextlib import suppress

from msgspec import ValidationError

from dispatcher.api import names
from dispatcher.api.conditions import Why
from dispatcher.api.workload import Workload
from dispatcher.jobs import topology
from dispatcher.queueing.setup import Setup, lacking


def to_queue(workload: Workload, setup: Setup) -> Why | None:
    with suppress(ValidationError):  # A malformed pod gets its reason when its demand is counted.
        for metadata in (pod_set.pod.metadata for pod_set in workload.spec.pod_sets):
            if names.POD_GROUP in metadata.labels | metadata.annotations:
                return Why("Misconfigured", lacking("pod groups", names.POD_GROUP))
    return None


def to_run(workload: Workload, setup: Setup) -> Why | None:
    """A hub may still pass such a Workload on to a worker that runs Kueue."""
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
