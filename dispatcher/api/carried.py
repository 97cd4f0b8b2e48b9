"""Kinds that hubq does not act on. It serves them so that a Kueue setup can be applied whole."""

from msgspec import Raw

from dispatcher.api import names
from dispatcher.api.meta import Object, Resource


class Topology(Object, frozen=True):
    """Stored, and not used: hubq has no topology-aware scheduling."""

    resource = Resource(names.KUEUE_API, "Topology", "topologies", namespaced=False)

    spec: Raw = Raw()


class ProvisioningRequestConfig(Object, frozen=True):
    """Stored, and not used: hubq makes no ProvisioningRequests."""

    resource = Resource(
        names.KUEUE_API, "ProvisioningRequestConfig", "provisioningrequestconfigs", namespaced=False
    )

    spec: Raw = Raw()
