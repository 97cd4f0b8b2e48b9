"""ProvisioningRequests, which ask a cluster's autoscaler for nodes, and their settings."""

from typing import Annotated, Literal

from dispatcher.api import names
from dispatcher.api.conditions import Conditions
from dispatcher.api.documents import Json
from dispatcher.api.meta import Count, Model, Name, Object, Resource, schema
from dispatcher.api.pods import Named


class RetryStrategy(Model, frozen=True):
    """The pause after a failure doubles each time."""

    backoff_limit_count: Count = 3
    backoff_base_seconds: Count = 60
    backoff_max_seconds: Count = 1800


class SelectorFromDetail(Model, frozen=True):
    key: str
    value_from_provisioning_class_detail: str


class DetailUpdates(Model, frozen=True):
    node_selector: Annotated[tuple[SelectorFromDetail, ...], schema(maxItems=8)] = ()


class ProvisioningSettings(Model, frozen=True):
    """Only pod sets that ask for one of `managedResources` are provisioned, or with none, all."""

    provisioning_class_name: Name = ""
    parameters: Annotated[dict[str, str], schema(maxProperties=100)] = {}
    managed_resources: Annotated[tuple[str, ...], schema(maxItems=100)] = ()
    retry_strategy: RetryStrategy = RetryStrategy()
    pod_set_updates: DetailUpdates = DetailUpdates()
    pod_set_merge_policy: (
        Literal["IdenticalPodTemplates", "IdenticalWorkloadSchedulingRequirements"] | None
    ) = None


class ProvisioningRequestConfig(Object, frozen=True):
    """What an admission check asks the cluster's autoscaler for."""

    resource = Resource(
        names.KUEUE_API, "ProvisioningRequestConfig", "provisioningrequestconfigs", namespaced=False
    )
    spec: ProvisioningSettings = ProvisioningSettings()


class RequestedPods(Model, frozen=True):
    pod_template_ref: Named
    count: int


class RequestSpec(Model, frozen=True):
    provisioning_class_name: str = ""
    parameters: dict[str, str] = {}
    pod_sets: tuple[RequestedPods, ...] = ()


class RequestStatus(Model, frozen=True):
    conditions: Conditions = ()
    provisioning_class_details: dict[str, str] = {}


class ProvisioningRequest(Object, frozen=True):
    resource = Resource("autoscaling.x-k8s.io/v1", "ProvisioningRequest", "provisioningrequests")
    spec: RequestSpec = RequestSpec()
    status: RequestStatus = RequestStatus()


class StoredPodTemplate(Object, frozen=True):
    resource = Resource("v1", "PodTemplate", "podtemplates")
    template: Json = {}
