"""The section `resources` of the configuration, which says what pods are charged for."""

from typing import Literal

from dispatcher.api.declarations import Section
from dispatcher.api.devices import DeviceSelector
from dispatcher.api.documents import Json
from dispatcher.api.pods import ResourceList


class Transformation(Section, frozen=True):
    # The requested resource that the rule applies to.
    input: str
    # Whether that resource is still charged too.
    strategy: Literal["Retain", "Replace"] = "Retain"
    # Another resource, whose requested amount multiplies the input.
    multiply_by: str = ""
    # What is charged for each unit of the input.
    outputs: ResourceList = {}


class CounterSource(Section, frozen=True):
    # A counter that devices consume, such as a GPU's memory. It is charged in place of devices.
    name: str
    # The driver of those devices.
    driver: str
    # Which of them count, as `{cel: {expression: ...}}`.
    device_selector: DeviceSelector = DeviceSelector()


class DeviceSource(Section, frozen=True):
    counter: CounterSource | None = None
    # Kueue's alpha source. Devices are counted whole instead.
    capacity: Json = {}


class DeviceClassMapping(Section, frozen=True):
    # The resource that a ClusterQueue has quota for.
    name: str
    # The DeviceClasses whose devices are charged as that.
    device_class_names: tuple[str, ...] = ()
    sources: tuple[DeviceSource, ...] = ()


class ResourceRules(Section, frozen=True):
    # Whether a job waits if it requests a resource that its queue has no quota for.
    quota_check_strategy: Literal["BlockUndeclared", "IgnoreUndeclared"] = "BlockUndeclared"
    # Resources whose names begin with one of these are not charged.
    exclude_resource_prefixes: tuple[str, ...] = ()
    transformations: tuple[Transformation, ...] = ()
    device_class_mappings: tuple[DeviceClassMapping, ...] = ()
