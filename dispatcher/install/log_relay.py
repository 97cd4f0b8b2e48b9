"""Builds the manifests that make the hub's API server pass requests for logs to the manager."""

import re
from urllib.parse import urlsplit

from dispatcher.api import names
from dispatcher.api.documents import Json
from dispatcher.api.meta import DNS_NAME, Key

# An API server publishes here how an aggregated API can recognise its requests.
PROXY_SETTINGS = Key("kube-system", "extension-apiserver-authentication")
PROXY_AUTHORITY = "requestheader-client-ca-file"

_OUTSIDE = f"{names.MANAGER}-outside"


def api_service(namespace: str, service: str, port: int) -> Json:
    """Return the APIService. The manager fills in its `caBundle`."""
    spec = {
        "group": names.LOGS_GROUP,
        "version": names.LOGS_VERSION,
        "groupPriorityMinimum": 100,
        "versionPriority": 10,
        "service": {"namespace": namespace, "name": service, "port": port},
    }
    return {
        "apiVersion": "apiregistration.k8s.io/v1",
        "kind": "APIService",
        "metadata": {"name": names.LOGS_SERVICE},
        "spec": spec,
    }


def at_url(namespace: str, external_url: str) -> list[Json]:
    """Route to a manager outside the cluster by a Service. That cannot work for an IPv6 address."""
    url = urlsplit(external_url)
    if not re.fullmatch(DNS_NAME, url.hostname or ""):
        return []
    service = {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": _OUTSIDE, "namespace": namespace},
        "spec": {"type": "ExternalName", "externalName": url.hostname},
    }
    return [service, api_service(namespace, _OUTSIDE, url.port or 443)]
