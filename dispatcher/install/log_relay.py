"""Builds the manifests that make the hub's API server pass requests on to the manager's API."""

import re
from urllib.parse import urlsplit

from dispatcher.api import names
from dispatcher.api.documents import Json
from dispatcher.api.meta import DNS_NAME, Key

# An API server publishes here how an aggregated API can recognise its requests.
PROXY_SETTINGS = Key("kube-system", "extension-apiserver-authentication")
PROXY_AUTHORITY = "requestheader-client-ca-file"

_OUTSIDE = f"{names.MANAGER}-outside"


def api_services(namespace: str, service: str, port: int) -> list[Json]:
    """Return an APIService for each of the manager's groups. It fills in their `caBundle`."""
    return [
        {
            "apiVersion": "apiregistration.k8s.io/v1",
            "kind": "APIService",
            "metadata": {"name": name},
            "spec": {
                "group": name.partition(".")[2],
                "version": name.partition(".")[0],
                "groupPriorityMinimum": 100,
                "versionPriority": 10,
                "service": {"namespace": namespace, "name": service, "port": port},
                # Kueue leaves one of these names behind, in which this is true.
                "insecureSkipTLSVerify": False,
            },
        }
        for name in (names.LOGS_SERVICE, names.VISIBILITY_SERVICE)
    ]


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
    return [service, *api_services(namespace, _OUTSIDE, url.port or 443)]
