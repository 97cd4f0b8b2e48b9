"""Works out what a pod is charged for the devices that it claims. It allocates none."""

from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import islice
from typing import Any

from dispatcher.api.config import DeviceClassMapping
from dispatcher.api.devices import (
    Device,
    DeviceClass,
    DeviceSelector,
    ExactRequest,
    ResourceClaimTemplate,
    ResourceSlice,
)
from dispatcher.api.meta import Key, Object
from dispatcher.api.pods import PodSpec
from dispatcher.queueing.device_selectors import matches
from dispatcher.queueing.pod_admission import Amounts, InvalidPod, add

KINDS = (ResourceClaimTemplate, DeviceClass, ResourceSlice)


class Devices:
    """Without any mapping it charges nothing, and its kinds need not be watched."""

    def __init__(self, mappings: Sequence[DeviceClassMapping]) -> None:
        self._mappings = {name: each for each in mappings for name in each.device_class_names}
        self._templates: dict[Key, ResourceClaimTemplate] = {}
        self._classes: dict[str, DeviceClass] = {}
        self._slices: dict[str, ResourceSlice] = {}
        # By request: the largest counter that one of its devices consumes, and if enough exist.
        self._counters: dict[ExactRequest, Fraction | None] = {}
        self._enough: dict[ExactRequest, bool] = {}

    def __bool__(self) -> bool:
        return bool(self._mappings)

    def apply(self, changed: Object, present: bool) -> None:
        tables: dict[type[Object], dict[Any, Any]] = {
            ResourceClaimTemplate: self._templates,
            DeviceClass: self._classes,
            ResourceSlice: self._slices,
        }
        table, key = tables[type(changed)], changed.key if changed.namespace else changed.name
        table.pop(key, None)
        table |= {key: changed} if present else {}
        self._counters.clear()
        self._enough.clear()

    @property
    def extended_resources(self) -> dict[str, str]:
        """The resources that stand for a DeviceClass, each with the name that it is charged as."""
        oldest_first = sorted(
            self._classes.values(), key=lambda c: str(c.metadata.creation_timestamp)
        )
        return {
            name: self._mappings[each.name].name if each.name in self._mappings else name
            for each in oldest_first
            if (name := each.spec.extended_resource_name)
        }

    def charge(self, namespace: str, spec: PodSpec, requested: Amounts) -> Amounts:
        """Add a pod's devices to what it requests. It raises InvalidPod."""
        renamed = self.extended_resources
        parts = [{renamed.get(name, name): amount} for name, amount in requested.items()]
        for request in self._requests(namespace, spec):
            mapping = self._mappings[request.device_class_name]
            by_counter = any(each.counter for each in mapping.sources)
            # A hub has no devices. Its charge follows the worker's once that has admitted the job.
            size = self._counter(request) or Fraction(0) if by_counter else Fraction(1)
            parts.append({mapping.name: size * request.count})
        return add(*parts)

    def shortage(self, namespace: str, spec: PodSpec) -> str:
        """Say which of a pod's claims this cluster's devices could never meet."""
        for request in self._requests(namespace, spec):
            name = request.device_class_name
            if request.selectors and request not in self._enough:
                found = islice(self._matching(request), request.count)
                self._enough[request] = sum(1 for _ in found) == request.count
            if not self._enough.get(request, True):
                return f"fewer than {request.count} devices of class {name} match its selectors"
            if any(s.counter for s in self._mappings[name].sources) and not self._counter(request):
                return f"no device of class {name} that it could have consumes the counter"
        return ""

    def _requests(self, namespace: str, spec: PodSpec) -> Iterator[ExactRequest]:
        for claim in spec.resource_claims:
            if not (name := claim.resource_claim_template_name):
                raise InvalidPod(
                    f"claim {claim.name} must name a template, so that it can be charged"
                )
            if (template := self._templates.get(Key(namespace, name))) is None:
                raise InvalidPod(f"ResourceClaimTemplate {name} does not exist")
            if template.unreadable:
                raise InvalidPod(
                    f"hubq cannot read ResourceClaimTemplate {name}: {template.unreadable}"
                )
            for exact in (each.exactly for each in template.spec.spec.devices.requests):
                if exact and exact.admin_access:
                    continue
                if exact is None or exact.allocation_mode != "ExactCount":
                    raise InvalidPod(f"ResourceClaimTemplate {name} must ask for an exact count")
                if exact.device_class_name not in self._mappings:
                    unmapped = f"DeviceClass {exact.device_class_name}"
                    raise InvalidPod(f"{unmapped} is in none of resources.deviceClassMappings")
                yield exact

    def _counter(self, request: ExactRequest) -> Fraction | None:
        if request not in self._counters:
            sources = filter(
                None, (s.counter for s in self._mappings[request.device_class_name].sources)
            )
            consumed = (
                each.counters[source.name].value.value
                for source in sources
                for device in self._matching(request, source.device_selector, driver=source.driver)
                for each in device.consumes_counters
                if source.name in each.counters
            )
            self._counters[request] = max(consumed, default=None)
        return self._counters[request]

    def _matching(
        self, request: ExactRequest, *more: DeviceSelector, driver: str = ""
    ) -> Iterator[Device]:
        its_class = self._classes.get(request.device_class_name)
        selectors = (*(its_class.spec.selectors if its_class else ()), *more, *request.selectors)
        for spec in (
            each.spec for each in self._slices.values() if driver in ("", each.spec.driver)
        ):
            yield from (each for each in spec.devices if matches(selectors, spec.driver, each))
