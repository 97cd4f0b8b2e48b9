"""Stands in for the CRD of an operator or an autoscaler that is not installed."""

from dispatcher.api.documents import Json
from dispatcher.api.meta import Object


def small_crd(kind: type[Object]) -> Json:
    """Return a CRD that accepts any fields."""
    resource = kind.resource
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    version = {"name": resource.version, "served": True, "storage": True, "schema": schema}
    approval = {"api-approved.kubernetes.io": "unapproved"}  # A group under k8s.io needs this.
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{resource.plural}.{resource.group}", "annotations": approval},
        "spec": {
            "group": resource.group,
            "scope": "Namespaced",
            "names": {"kind": resource.kind, "plural": resource.plural},
            "versions": [version | {"subresources": {"status": {}}}],
        },
    }
