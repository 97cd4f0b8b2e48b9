"""Manifests for a simple queue setup."""

import base64
from collections.abc import Mapping, Sequence
from typing import Any

from dispatcher.api import names
from dispatcher.api.documents import Json
from dispatcher.api.multikueue import KUBECONFIG_KEY
from dispatcher.api.queues import DEFAULT_FLAVOR

FLAVOR = DEFAULT_FLAVOR


def kueue(kind: str, name: str, namespace: str = "", **body: Any) -> Json:
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    return {"apiVersion": names.KUEUE_API, "kind": kind, "metadata": metadata, **body}


def namespace(name: str) -> Json:
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}


def cluster_queue(
    name: str, quota: Mapping[str, int | str], checks: Sequence[str] = (), **spec: Any
) -> Json:
    resources = [{"name": resource, "nominalQuota": amount} for resource, amount in quota.items()]
    group = {"coveredResources": list(quota), "flavors": [{"name": FLAVOR, "resources": resources}]}
    defaults: Json = {
        "namespaceSelector": {},
        "resourceGroups": [group],
        "preemption": {"withinClusterQueue": "LowerPriority"},
    }
    if checks:
        rules = [{"name": each} for each in checks]
        defaults["admissionChecksStrategy"] = {"admissionChecks": rules}
    return kueue("ClusterQueue", name, spec=defaults | spec)


def local_queue(name: str, namespace: str, cluster_queue: str) -> Json:
    return kueue("LocalQueue", name, namespace, spec={"clusterQueue": cluster_queue})


def fleet(name: str, workers: Sequence[str]) -> list[Json]:
    """Return a MultiKueueConfig and its AdmissionCheck."""
    parameters = {"apiGroup": names.KUEUE_GROUP, "kind": "MultiKueueConfig", "name": name}
    check = {"controllerName": names.MULTIKUEUE, "parameters": parameters}
    return [
        kueue("MultiKueueConfig", name, spec={"clusters": list(workers)}),
        kueue("AdmissionCheck", name, spec=check),
    ]


def worker(name: str, kubeconfig: str, manager_namespace: str, secret_name: str = "") -> list[Json]:
    """Return a MultiKueueCluster and its Secret."""
    secret_name = secret_name or f"{name}-secret"
    secret = {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": secret_name, "namespace": manager_namespace},
        "data": {KUBECONFIG_KEY: base64.b64encode(kubeconfig.encode()).decode()},
    }
    source = {"kubeConfig": {"location": secret_name}}
    return [secret, kueue("MultiKueueCluster", name, spec={"clusterSource": source})]
