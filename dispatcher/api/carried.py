"""These aliases keep the names of the first release working."""

from dispatcher.api.provisioning import ProvisioningRequestConfig
from dispatcher.api.topology import Topology

__all__ = ["ProvisioningRequestConfig", "Topology"]
