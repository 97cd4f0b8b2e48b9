"""The built-in kinds that hubq reads or writes, other than pods and jobs."""

from typing import Self

from msgspec import Raw, field

from dispatcher.api.documents import Json
from dispatcher.api.meta import Instant, Metadata, Model, Object, Resource, decode, encode, members
from dispatcher.api.pods import ResourceList, Toleration
from dispatcher.api.selector import LabelSelector

# The annotation on a Secret that holds a service account's token.
TOKEN_OF = "kubernetes.io/service-account.name"


class LocalReference(Model, frozen=True):
    name: str = ""


class Namespace(Object, frozen=True):
    resource = Resource("v1", "Namespace", "namespaces", namespaced=False)


class Secret(Object, frozen=True):
    resource = Resource("v1", "Secret", "secrets")

    data: dict[str, bytes] = {}

    def __repr__(self) -> str:
        return f"Secret({self.key})"


class ConfigMap(Object, frozen=True):
    resource = Resource("v1", "ConfigMap", "configmaps")

    data: dict[str, str] = {}


class OnlyName(Object, frozen=True):
    """An object whose content is not fetched, because only its existence matters."""

    metadata_only = True

    @classmethod
    def received(cls, source: bytes | Raw) -> Self:
        """Drop the annotations of other tools, since kubectl's holds a Secret's whole content."""
        metadata = decode(members(source).get("metadata", b"{}"), Metadata)
        kept = {
            key: text
            for key, text in metadata.annotations.items()
            if key.startswith("hubq.dev/") or key == TOKEN_OF
        }
        return super().received(encode({"metadata": metadata.but(annotations=kept)}))


class SecretName(OnlyName, frozen=True):
    resource = Secret.resource


class ConfigMapName(OnlyName, frozen=True):
    resource = ConfigMap.resource


class PersistentVolumeClaimName(OnlyName, frozen=True):
    resource = Resource("v1", "PersistentVolumeClaim", "persistentvolumeclaims")


class ServiceAccountName(OnlyName, frozen=True):
    resource = Resource("v1", "ServiceAccount", "serviceaccounts")


class ServiceAccount(Object, frozen=True):
    resource = ServiceAccountName.resource

    image_pull_secrets: tuple[LocalReference, ...] = ()


class Limit(Model, frozen=True):
    type: str
    min: ResourceList = {}
    max: ResourceList = {}
    default: ResourceList = {}
    default_request: ResourceList = {}
    max_limit_request_ratio: ResourceList = {}


class LimitRangeSpec(Model, frozen=True):
    limits: tuple[Limit, ...] | None = None


class LimitRange(Object, frozen=True):
    resource = Resource("v1", "LimitRange", "limitranges")

    spec: LimitRangeSpec = LimitRangeSpec()


class ResourceQuota(Object, frozen=True):
    resource = Resource("v1", "ResourceQuota", "resourcequotas")


class Overhead(Model, frozen=True):
    pod_fixed: ResourceList = {}


class RuntimeScheduling(Model, frozen=True):
    node_selector: dict[str, str] = {}
    tolerations: tuple[Toleration, ...] = ()


class RuntimeClass(Object, frozen=True):
    resource = Resource("node.k8s.io/v1", "RuntimeClass", "runtimeclasses", namespaced=False)

    overhead: Overhead = Overhead()
    scheduling: RuntimeScheduling = RuntimeScheduling()


class PriorityClass(Object, frozen=True):
    resource = Resource(
        "scheduling.k8s.io/v1", "PriorityClass", "priorityclasses", namespaced=False
    )

    value: int = 0
    global_default: bool = False


class LeaseSpec(Model, frozen=True):
    holder_identity: str = ""
    lease_duration_seconds: int = 0
    # This is text because the server insists on exactly six decimals.
    renew_time: str | None = None
    lease_transitions: int = 0


def micro_time(now: Instant) -> str:
    return now.strftime("%Y-%m-%dT%H:%M:%S.%fZ")


class Lease(Object, frozen=True):
    resource = Resource("coordination.k8s.io/v1", "Lease", "leases")

    spec: LeaseSpec = LeaseSpec()


class ObjectReference(Model, frozen=True):
    api_version: str = ""
    kind: str = ""
    namespace: str = ""
    name: str = ""
    uid: str = ""


class Event(Object, frozen=True):
    resource = Resource("v1", "Event", "events")

    involved_object: ObjectReference
    type: str = ""
    reason: str = ""
    message: str = ""
    first_timestamp: Instant | None = None
    last_timestamp: Instant | None = None
    count: int = 0
    reporting_component: str = ""


class ServiceReference(Model, frozen=True):
    namespace: str
    name: str
    path: str = ""
    port: int | None = None


class WebhookClient(Model, frozen=True):
    url: str = ""
    service: ServiceReference | None = None
    ca_bundle: bytes = b""


class Webhook(Model, frozen=True):
    name: str
    client_config: WebhookClient
    rules: tuple[Json, ...] = ()
    namespace_selector: LabelSelector = LabelSelector()
    object_selector: LabelSelector = LabelSelector()
    match_conditions: tuple[Json, ...] = ()
    admission_review_versions: tuple[str, ...] = ()
    side_effects: str = ""
    failure_policy: str = ""
    timeout_seconds: int | None = None


class WebhookConfiguration(Object, frozen=True):
    resource = Resource(
        "admissionregistration.k8s.io/v1",
        "MutatingWebhookConfiguration",
        "mutatingwebhookconfigurations",
        namespaced=False,
    )

    webhooks: tuple[Webhook, ...] = ()


class ApiServiceSpec(Model, frozen=True):
    service: ServiceReference | None = None
    ca_bundle: bytes = b""
    insecure_skip_tls_verify: bool = field(default=False, name="insecureSkipTLSVerify")


class ApiService(Object, frozen=True):
    resource = Resource("apiregistration.k8s.io/v1", "APIService", "apiservices", namespaced=False)

    spec: ApiServiceSpec = ApiServiceSpec()
    status: Json = {}


class CustomResourceDefinition(Object, frozen=True):
    resource = Resource(
        "apiextensions.k8s.io/v1",
        "CustomResourceDefinition",
        "customresourcedefinitions",
        namespaced=False,
    )


class CrdName(OnlyName, frozen=True):
    resource = CustomResourceDefinition.resource
