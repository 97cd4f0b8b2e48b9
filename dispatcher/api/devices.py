"""The kinds of dynamic resource allocation, with the fields that quota depends on."""

from dispatcher.api.core import OnlyName
from dispatcher.api.documents import Json
from dispatcher.api.meta import Model, Object, Resource
from dispatcher.api.quantity import Quantity

_API = "resource.k8s.io/v1"


class Expression(Model, frozen=True):
    expression: str


class DeviceSelector(Model, frozen=True):
    cel: Expression | None = None


class ExactRequest(Model, frozen=True):
    device_class_name: str
    allocation_mode: str = "ExactCount"
    count: int = 1
    admin_access: bool = False
    selectors: tuple[DeviceSelector, ...] = ()


class DeviceRequest(Model, frozen=True):
    name: str = ""
    exactly: ExactRequest | None = None


class _Requests(Model, frozen=True):
    requests: tuple[DeviceRequest, ...] = ()


class _ClaimSpec(Model, frozen=True):
    devices: _Requests = _Requests()


class _TemplateSpec(Model, frozen=True):
    spec: _ClaimSpec = _ClaimSpec()


class ResourceClaimTemplate(Object, frozen=True):
    resource = Resource(_API, "ResourceClaimTemplate", "resourceclaimtemplates")
    spec: _TemplateSpec = _TemplateSpec()


class ResourceClaimTemplateName(OnlyName, frozen=True):
    resource = ResourceClaimTemplate.resource


class _ClassSpec(Model, frozen=True):
    selectors: tuple[DeviceSelector, ...] = ()
    extended_resource_name: str = ""


class DeviceClass(Object, frozen=True):
    resource = Resource(_API, "DeviceClass", "deviceclasses", namespaced=False)
    spec: _ClassSpec = _ClassSpec()


class _Amount(Model, frozen=True):
    value: Quantity


class _Consumption(Model, frozen=True):
    counters: dict[str, _Amount] = {}


class Device(Model, frozen=True):
    # Each has one of the keys `bool`, `int`, `string` and `version`.
    attributes: dict[str, Json] = {}
    capacity: dict[str, _Amount] = {}
    consumes_counters: tuple[_Consumption, ...] = ()


class _SliceSpec(Model, frozen=True):
    driver: str = ""
    devices: tuple[Device, ...] = ()


class ResourceSlice(Object, frozen=True):
    resource = Resource(_API, "ResourceSlice", "resourceslices", namespaced=False)
    spec: _SliceSpec = _SliceSpec()
