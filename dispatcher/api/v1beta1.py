"""Says what must change in a configuration or a manifest that was written for Kueue's `v1beta1`."""

from typing import Any, NamedTuple

from dispatcher.api.documents import dig

VERSION = "v1beta1"
CHANGE_VERSION = "hubq does not read v1beta1: change apiVersion to {}/v1beta2"

_CONFIG_GROUP = "config.kueue.x-k8s.io"
_CONFIG_KEYS = {
    "fairSharing.enable": "remove it, and the whole section unless it is true",
    "waitForPodsReady.enable": "remove it, and set a long timeout unless it is true",
    "queueVisibility": "remove it, since the visibility API needs no setting",
    "integrations.podOptions": "use managedJobsNamespaceSelector instead",
}


class Change(NamedTuple):
    kind: str
    path: str
    # The field's type in a schema.
    type: str
    advice: str
    # The value that must go, if the field itself stays.
    value: str = ""


_STOP = "use MayStopSearch instead"
CHANGES = (
    Change("ClusterQueue", "spec.cohort", "string", "rename it to cohortName"),
    Change(
        "ClusterQueue",
        "spec.admissionChecks",
        "array",
        "list them as admissionChecksStrategy.admissionChecks[].name",
    ),
    Change("ClusterQueue", "spec.flavorFungibility.whenCanBorrow", "string", _STOP, "Borrow"),
    Change("ClusterQueue", "spec.flavorFungibility.whenCanPreempt", "string", _STOP, "Preempt"),
    Change("AdmissionCheck", "spec.retryDelayMinutes", "integer", "remove it"),
    Change("MultiKueueCluster", "spec.kubeConfig", "object", "move it under clusterSource"),
    Change("MultiKueueCluster", "spec.clusterProfileRef", "object", "move it under clusterSource"),
)


def advice_on_config(document: Any) -> str:
    """Return all that must change, or nothing if the document shows no sign of `v1beta1`."""
    steps = [f"{key}: {how}" for key, how in _CONFIG_KEYS.items() if dig(document, key) is not None]
    if dig(document, "apiVersion") == f"{_CONFIG_GROUP}/{VERSION}":
        steps.insert(0, f"apiVersion: {CHANGE_VERSION.format(_CONFIG_GROUP)}")
        waits = dig(document, "waitForPodsReady.enable")
        if waits and dig(document, "waitForPodsReady.blockAdmission") is None:
            steps.append("waitForPodsReady.blockAdmission: set it to true, which was its default")
    return "; ".join(steps)
