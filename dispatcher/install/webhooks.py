"""Which requests the API server sends to hubq, and which edits it refuses itself.

A request is exempt only for who sends it. A label or a field manager proves nothing, and is looked
at first only because that is cheaper than asking the authorizer.
"""

from collections.abc import Iterator

from dispatcher.api import names
from dispatcher.api.config import Configuration
from dispatcher.api.core import WebhookConfiguration
from dispatcher.api.documents import Json
from dispatcher.api.meta import Resource, plain
from dispatcher.api.workload import Workload
from dispatcher.jobs import kinds
from dispatcher.jobs.deployment import Deployment
from dispatcher.jobs.submission import Submission
from dispatcher.placement import eligibility

_API = WebhookConfiguration.resource.api_version
# Otherwise AKS edits the namespace selector, and the program edits it back, for ever.
_NOT_FOR_AKS = {"admissions.enforcer/disabled": "true"}


def _may(verb: str, status_of: Resource) -> str:
    return (
        f"authorizer.group('{status_of.group}').resource('{status_of.plural}')"
        f".subresource('status').namespace(request.namespace).check('{verb}').allowed()"
    )


def _has_label(key: str) -> str:
    return f"object.metadata.?labels[?'{key}'].hasValue()"


def _differs(path: str) -> str:
    return f"object.{path} != oldObject.{path}"


# Whoever may write a Workload's status could hand out quota anyway.
_GIVES_QUOTA = _may("patch", Workload.resource)
_AS_HUBQ = f"request.?options.?fieldManager.orValue('') == '{names.FIELD_MANAGER}'"
_JUDGED = {
    "labels": (
        *(names.QUEUE, names.PRIORITY_CLASS, names.MAX_EXECUTION_TIME),
        *(names.MANAGED, names.POD_GROUP, names.SET),
    ),
    "annotations": (
        *(names.GATED_BY, names.ON_WORKER_LOST, names.SUBMITTED_BY, *eligibility.KEYS),
        *(names.GROUP_SIZE, names.ROLE, names.RETRIABLE, names.RUNTIME),
    ),
}
# Any change to the spec of one of these is judged, as is any to a kind that a configuration adds.
_ROLLED_OUT = ("StatefulSet", "LeaderWorkerSet", "RayService")
_SPEC_IS_SPARED = sorted(
    f"{each.group}/{each.kind}"
    for each in (Deployment.resource, *(kind.resource for kind in kinds.KINDS))
    if each.kind not in _ROLLED_OUT
)
_SUSPENDS = sorted({"?" + kind.suspend_path.replace(".", ".?") for kind in kinds.KINDS})
_MANAGERS = ("?spec.?managedBy", "?spec.?runPolicy.?managedBy")
_GATED = f"?spec.?schedulingGates.orValue([]).exists(gate, gate.name == '{names.ADMISSION_GATE}')"
# A manifest that is applied again changes `suspend` too. A job's owner may suspend it.
_STARTS_OR_STOPS = " || ".join(
    [
        *(
            f"{_differs(path)} && (!has(object.metadata.ownerReferences) || "
            f"object.{path}.orValue(false) != true)"
            for path in _SUSPENDS
        ),
        *map(_differs, (_GATED, *_MANAGERS)),
        f"!(request.kind.group + '/' + request.kind.kind in {_SPEC_IS_SPARED}) && "
        + _differs("?spec"),
    ]
)
# Other updates, hubq's own among them, neither wait for the webhook nor need it to be up.
_JUDGED_EDIT = " || ".join(
    [
        *(
            _differs(f"metadata.?{part}[?'{key}']")
            for part, keys in _JUDGED.items()
            for key in keys
        ),
        f"request.kind.kind == 'Deployment' && {_differs('spec.template.metadata')}",
        "object.metadata.?ownerReferences.orValue([]).exists(owner, "
        "owner.?controller.orValue(false) && "
        "!(owner in oldObject.metadata.?ownerReferences.orValue([])))",
        f"({_STARTS_OR_STOPS}) && !({_AS_HUBQ} && {_GIVES_QUOTA})",
    ]
)
_CONDITIONS = {
    "concerns-hubq": f"request.operation == 'CREATE' || {_JUDGED_EDIT}",
    # A hub creates its jobs suspended.
    "not-from-a-hub": f"!({_has_label(names.ORIGIN)} && {_GIVES_QUOTA})",
}
_FOLLOW_THE_JOB = {
    "queueName": f"the job's label {names.QUEUE}",
    "maximumExecutionTimeSeconds": f"the job's label {names.MAX_EXECUTION_TIME}",
    "podSets": "the job's pod templates",
    "priorityClassRef": f"the job's label {names.PRIORITY_CLASS}",
}
_BINDING_LABELS = {
    *(names.WORKLOAD_UID, names.ORIGIN, names.HUB, names.HUB_WORKLOAD, names.CYCLE),
    *(names.PREBUILT_WORKLOAD, "batch.kubernetes.io/controller-uid"),
    *(names.MANAGED, names.POD_GROUP),
    *(kind.name_label for kind in kinds.BUILT_IN if kind.name_label),
}


def _not_from_operator_of(kind: type[Submission]) -> str:
    """Exempt a job's operator, so that it can start pods that have quota while hubq is down."""
    resource = kind.resource
    return (
        f"!((request.operation == 'UPDATE' || {_has_label(names.WORKLOAD_UID)}) && "
        "(request.operation == 'UPDATE' ? oldObject : object).metadata.?ownerReferences.orValue([])"
        f".exists(owner, owner.?controller.orValue(false) && owner.kind == '{resource.kind}' && "
        f"owner.apiVersion.startsWith('{resource.group}/')) && {_may('update', resource)})"
    )


def _condition_for(kind: type[Submission]) -> str:
    prefix = "" if kind in kinds.stored(kinds.BUILT_IN) else f"{kind.resource.group}/"
    return f"{prefix}not-from-operator-of-{kind.resource.plural}"


def configuration(program: names.Program, config: Configuration, client: Json) -> Json:
    """Return the webhook configuration. The program adds `caBundle` and the unlabelled entry."""
    conditions = _CONDITIONS | {
        _condition_for(kind): _not_from_operator_of(kind)
        for kind in kinds.intercepted(config)
        if kind.children and kind is not Deployment
    }
    webhook = {
        "name": names.LABELLED_WEBHOOK,
        "clientConfig": client,
        "rules": [_rule(kind.resource, "CREATE", "UPDATE") for kind in kinds.intercepted(config)],
        "namespaceSelector": plain(config.managed_namespaces),
        "objectSelector": {"matchExpressions": [{"key": names.QUEUE, "operator": "Exists"}]},
        "matchConditions": [{"name": name, "expression": cel} for name, cel in conditions.items()],
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "failurePolicy": "Fail",
        "timeoutSeconds": 10,
    }
    return {
        "apiVersion": _API,
        "kind": WebhookConfiguration.resource.kind,
        "metadata": {"name": program, "annotations": dict(_NOT_FOR_AKS)},
        "webhooks": [webhook],
    }


def policies(program: names.Program, config: Configuration) -> list[Json]:
    return [
        *policy(f"{program}-workload-edits", _workload_edits(), {"": {}}),
        *policy(
            f"{program}-label-edits",
            _label_edits(config),
            {"-pods": _having(names.WORKLOAD_UID), "-jobs": _having(names.HUB_WORKLOAD)},
        ),
    ]


def _workload_edits() -> Json:
    """Refuse edits of a Workload that hubq would only undo, since they belong on its job."""
    made_by_hubq = f"oldObject.metadata.?annotations[?'{names.POD_SETS_DIGEST}'].hasValue()"
    return {
        "matchConstraints": {"resourceRules": [_rule(Workload.resource, "UPDATE")]},
        "matchConditions": [{"name": "by-hand", "expression": f"!({_AS_HUBQ}) && {made_by_hubq}"}],
        "validations": [
            {
                "expression": f"!({_differs(f'spec.?{field}')})",
                "message": f"spec.{field} follows {source}: edit that instead",
            }
            for field, source in _FOLLOW_THE_JOB.items()
        ],
    }


def _label_edits(config: Configuration) -> Json:
    """Refuse edits of the labels without which a pod runs uncounted or a hub loses its job."""
    kept = (
        f"{sorted(_BINDING_LABELS)}.all(key, !oldObject.metadata.?labels[?key].hasValue() || "
        "object.metadata.?labels[?key] == oldObject.metadata.?labels[?key])"
    )
    message = (
        "the labels that tie it to its job, its quota or its hub cannot change: delete it instead"
    )
    jobs = kinds.stored((*kinds.BUILT_IN, *kinds.added_by(config.own_kinds)))
    return {
        "matchConstraints": {"resourceRules": [_rule(kind.resource, "UPDATE") for kind in jobs]},
        # An API server converts a pod once for its conditions, and three times for validations.
        "matchConditions": [{"name": "labels-change", "expression": f"!({kept})"}],
        "validations": [{"expression": _GIVES_QUOTA, "message": message}],
    }


def _having(label: str) -> Json:
    selector = {"matchExpressions": [{"key": label, "operator": "Exists"}]}
    return {"matchResources": {"objectSelector": selector}}


def policy(name: str, spec: Json, bindings: dict[str, Json]) -> Iterator[Json]:
    kind, denying = "ValidatingAdmissionPolicy", {"policyName": name, "validationActions": ["Deny"]}
    yield {"apiVersion": _API, "kind": kind, "metadata": {"name": name}, "spec": spec}
    for suffix, scope in bindings.items():
        binding = {"metadata": {"name": name + suffix}, "spec": denying | scope}
        yield {"apiVersion": _API, "kind": f"{kind}Binding"} | binding


def _rule(resource: Resource, *operations: str) -> Json:
    return {
        "apiGroups": [resource.group],
        "apiVersions": [resource.version],
        "resources": [resource.plural],
        "operations": list(operations),
    }
