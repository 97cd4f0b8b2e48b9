"""What makes the hub's API server pass requests for logs on to the manager."""

import re
from urllib.parse import urlsplit

from dispatcher.api import names
from dispatcher.api.documents import Json
from dispatcher.api.meta import DNS_NAME, Key

# Where an API server says how its requests to an aggregated API can be known.
PROXY_SETTINGS = Key("kube-system", "extension-apiserver-authentication")
PROXY_AUTHORITY = "requestheader-client-ca-file"

_OUTSIDE = f"{names.MANAGER}-outside"


def api_service(namespace: str, service: str, port: int) -> Json:
    """Without `caBundle`, which the manager keeps."""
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
    """An APIService takes no URL, and a Service cannot stand for an IPv6 address."""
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
