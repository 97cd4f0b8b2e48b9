"""Asks the autoscaler for a Workload's nodes, and turns its answer into a check's state."""

import hashlib
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from dispatcher.api import conditions, names
from dispatcher.api.actions import Create, Delete, Update, UpdateStatus, Write
from dispatcher.api.documents import Json, dig, put
from dispatcher.api.meta import Instant, Metadata, Object, OwnerReference, decode, encode, plain
from dispatcher.api.pods import Named, PodSpec
from dispatcher.api.provisioning import (
    ProvisioningRequest,
    ProvisioningSettings,
    RequestedPods,
    RequestSpec,
    StoredPodTemplate,
)
from dispatcher.api.workload import CheckState, PodSet, PodSetAssignment, PodSetUpdate, Workload
from dispatcher.queueing.pod_admission import asked_by
from dispatcher.queueing.setup import Setup

_CONSUME = "autoscaling.x-k8s.io/consume-provisioning-request"
_CLASS = "autoscaling.x-k8s.io/provisioning-class-name"
_MAX_NAME = 253


class Present(NamedTuple):
    """What a Workload has in the cluster, by name."""

    requests: Mapping[str, ProvisioningRequest]
    templates: Mapping[str, StoredPodTemplate]


class _Wanted(NamedTuple):
    check: CheckState
    settings: ProvisioningSettings
    request: ProvisioningRequest
    templates: dict[str, Json]
    pod_sets: list[str]


def next_write(
    workload: Workload | None,
    settings: Mapping[str, ProvisioningSettings | None],
    present: Present,
    setup: Setup,
    now: Instant,
) -> Write | None:
    """`settings` are those of each check that provisions, or None while its own are missing."""
    if workload is None or not workload.holds_quota or workload.evicted or workload.deleting:
        return next(_removals(present, {}), None)
    checks = [each for each in workload.status.admission_checks if each.name in settings]
    if not all(settings[each.name] for each in checks):
        return None  # What is being provisioned stays, while someone mends the check.
    wanted = [
        _wanted(workload, each, own, setup) for each in checks if (own := settings[each.name])
    ]
    by_name = {each.request.name: each for each in wanted if each.pod_sets}
    for write in () if workload.admitted else _removals(present, by_name):
        return write
    return next(filter(None, (_next_for(workload, each, present, now) for each in wanted)), None)


def _removals(present: Present, wanted: Mapping[str, _Wanted]) -> Iterator[Delete]:
    """A name comes again after an eviction, so a request must also be of this cycle."""
    for name, request in present.requests.items():
        new = wanted[name].request if name in wanted else None
        is_current = new and (new.spec, _cycle_of(new)) == (request.spec, _cycle_of(request))
        if not (is_current or request.deleting or (new and request.unreadable)):
            yield Delete(request)
    cycles = {name: _cycle_of(each.request) for each in wanted.values() for name in each.templates}
    for name, template in present.templates.items():
        if cycles.get(name) != _cycle_of(template) and not template.deleting:
            yield Delete(template)


def _cycle_of(found: Object) -> str:
    return found.annotations.get(names.CYCLE, "")


def _next_for(workload: Workload, wanted: _Wanted, present: Present, now: Instant) -> Write | None:
    check, request = wanted.check, present.requests.get(wanted.request.name)
    if check.state in ("Retry", "Rejected"):
        return None
    if not wanted.pod_sets:
        return _if_changed(
            workload, workload.with_check(check.name, "Ready", "It needs no nodes", now)
        )
    if request is None and check.state == "Ready":
        return None
    # The templates come first, since an autoscaler fails a request that lacks one.
    for name, template in wanted.templates.items():
        found = present.templates.get(name)
        if found is None and request is None:
            return Create(
                StoredPodTemplate(
                    metadata=wanted.request.metadata.but(name=name), template=template
                )
            )
        if found and request and found.metadata.owner_references != (_owner(request),):
            return Update(found.with_metadata(owner_references=(_owner(request),)))
    if request is None:
        return Create(wanted.request)
    return (
        None if request.deleting else _if_changed(workload, _judged(workload, wanted, request, now))
    )


def _if_changed(workload: Workload, changed: Workload) -> UpdateStatus | None:
    return None if changed == workload else UpdateStatus(changed)


def _judged(
    workload: Workload, wanted: _Wanted, request: ProvisioningRequest, now: Instant
) -> Workload:
    check, retries, said = wanted.check, wanted.settings.retry_strategy, request.status.conditions
    failed = conditions.holding(said, "Failed")
    if not failed and (revoked := conditions.holding(said, "CapacityRevoked")):
        return workload.with_check(check.name, "Rejected", revoked.message or revoked.reason, now)
    if failed := failed or (
        None if workload.admitted else conditions.holding(said, "BookingExpired")
    ):
        earlier, message = check.retry_count or 0, failed.message or failed.reason
        if earlier >= retries.backoff_limit_count:
            return workload.with_check(check.name, "Rejected", message, now)
        pause = min(retries.backoff_base_seconds << min(earlier, 31), retries.backoff_max_seconds)
        return _with_state(workload, check.but(requeue_after_seconds=pause)).with_check(
            check.name, "Retry", message, now
        )
    provisioned = conditions.find(said, "Provisioned")
    if check.state == "Ready":
        return workload
    if provisioned and provisioned.holds:
        ready = check.but(pod_set_updates=tuple(_updates(wanted, request)))
        return _with_state(workload, ready).with_check(
            check.name, "Ready", provisioned.message, now
        )
    is_accepted = provisioned and conditions.holding(said, "Accepted")
    message = provisioned.message if provisioned and is_accepted else ""
    return workload.with_check(
        check.name, "Pending", message or f"It waits for ProvisioningRequest {request.name}", now
    )


def _with_state(workload: Workload, changed: CheckState) -> Workload:
    checks = (changed if c.name == changed.name else c for c in workload.status.admission_checks)
    return workload.with_status(admission_checks=tuple(checks))


def _updates(wanted: _Wanted, request: ProvisioningRequest) -> Iterator[PodSetUpdate]:
    annotations = {_CONSUME: request.name, _CLASS: request.spec.provisioning_class_name}
    details = request.status.provisioning_class_details
    selector = {
        each.key: details[each.value_from_provisioning_class_detail]
        for each in wanted.settings.pod_set_updates.node_selector
        if each.value_from_provisioning_class_detail in details
    }
    return (PodSetUpdate(name, {}, annotations, selector) for name in wanted.pod_sets)


def _wanted(
    workload: Workload, check: CheckState, settings: ProvisioningSettings, setup: Setup
) -> _Wanted:
    name = _fitted(f"{workload.name}-{check.name}", f"-{(check.retry_count or 0) + 1}")
    templates: dict[str, Json] = {}
    counts: dict[object, RequestedPods] = {}
    provisioned = list(_provisioned(workload, settings))
    for pod_set, given in provisioned:
        template = _with_flavors(pod_set, given, setup)
        own = RequestedPods(Named(_fitted(f"ppt-{name}-{pod_set.name}")), 0)
        first = counts.setdefault(key := _merge_key(template, pod_set.name, settings), own)
        counts[key] = first.but(count=first.count + (given.count or pod_set.count))
        templates.setdefault(first.pod_template_ref.name, template)
    parameters = settings.parameters | {
        key.removeprefix(names.PROVISIONING_PREFIX): value
        for key, value in workload.annotations.items()
        if key.startswith(names.PROVISIONING_PREFIX)
    }
    metadata = Metadata(
        name,
        workload.namespace,
        labels={names.MANAGED: "true"},
        annotations={
            names.WORKLOAD: workload.name,
            names.CYCLE: f"{workload.uid}/{workload.cycle}",
        },
        owner_references=(_owner(workload),),
    )
    spec = RequestSpec(settings.provisioning_class_name, parameters, tuple(counts.values()))
    request = ProvisioningRequest(metadata=metadata, spec=spec)
    return _Wanted(check, settings, request, templates, [each.name for each, _ in provisioned])


def _provisioned(
    workload: Workload, settings: ProvisioningSettings
) -> Iterator[tuple[PodSet, PodSetAssignment]]:
    admission, managed = workload.status.admission, set(settings.managed_resources)
    by_name = {each.name: each for each in admission.pod_set_assignments} if admission else {}
    for pod_set in workload.spec.pod_sets:
        given = by_name.get(pod_set.name)
        is_managed = not managed or not managed.isdisjoint(asked_by(pod_set.pod.spec))
        if given and is_managed and pod_set.count and given.count != 0:
            yield pod_set, given


def _with_flavors(pod_set: PodSet, given: PodSetAssignment, setup: Setup) -> Json:
    template = decode(pod_set.template, Json)
    for flavor in filter(None, map(setup.flavors.get, dict.fromkeys(given.flavors.values()))):
        selector = dig(template, "spec.nodeSelector", {}) | flavor.spec.node_labels
        tolerations = dig(template, "spec.tolerations", []) + plain(flavor.spec.tolerations)
        put(template, "spec.nodeSelector", selector or None)
        put(template, "spec.tolerations", tolerations or None)
    return template


def _merge_key(template: Json, name: str, settings: ProvisioningSettings) -> object:
    """Return a key that is equal for pod sets which are asked for as one."""
    if settings.pod_set_merge_policy is None:
        return name
    if settings.pod_set_merge_policy == "IdenticalPodTemplates":
        return encode(template)
    fields = ("nodeSelector", "tolerations", "affinity", "resourceClaims")
    requests = asked_by(decode(encode(dig(template, "spec", {})), PodSpec))
    return frozenset(requests.items()), encode([dig(template, f"spec.{each}") for each in fields])


def _owner(found: Object) -> OwnerReference:
    return found.as_owner().but(block_owner_deletion=False)


def _fitted(stem: str, suffix: str = "") -> str:
    if len(stem + suffix) <= _MAX_NAME:
        return stem + suffix
    digest = hashlib.sha256(stem.encode()).hexdigest()[:8]
    return f"{stem[: _MAX_NAME - len(suffix) - 9].rstrip('.-')}-{digest}{suffix}"
