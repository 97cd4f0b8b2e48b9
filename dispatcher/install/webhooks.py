"""Which requests the API server sends to hubq."""

from dispatcher.api import names
from dispatcher.api.config import Configuration
from dispatcher.api.core import WebhookConfiguration
from dispatcher.api.documents import Json
from dispatcher.api.meta import plain
from dispatcher.jobs import kinds

_JUDGED = {
    "labels": (names.QUEUE, names.PRIORITY_CLASS, names.MAX_EXECUTION_TIME, names.MANAGED),
    "annotations": (names.GATED_BY, names.ON_WORKER_LOST, *names.PINS),
}
_SUSPENDS = sorted({kind.suspend_path.replace(".", ".?") for kind in kinds.KINDS})
# As a manifest does when it is applied again. Operators suspend only what they own.
_SUSPEND_EDIT = (
    f"request.?options.?fieldManager.orValue('') != '{names.FIELD_MANAGER}' && "
    "!has(object.metadata.ownerReferences) && "
    f"({' || '.join(f'object.?{path} != oldObject.?{path}' for path in _SUSPENDS)})"
)
# So that updates which hubq has no say in, its own among them, neither wait for it nor need it.
_JUDGED_EDIT = " || ".join(
    [
        *(
            f"object.metadata.?{part}[?'{key}'] != oldObject.metadata.?{part}[?'{key}']"
            for part, keys in _JUDGED.items()
            for key in keys
        ),
        "request.kind.kind == 'Deployment' && "
        "object.spec.template.metadata != oldObject.spec.template.metadata",
        _SUSPEND_EDIT,
    ]
)
# The pods of a job that has quota are created with this label.
_UNSTARTED = f"!object.metadata.?labels[?'{names.WORKLOAD_UID}'].hasValue()"
_CONCERNS_US = f"request.operation == 'CREATE' ? {_UNSTARTED} : ({_JUDGED_EDIT})"


def configuration(program: names.Program, config: Configuration, client: Json) -> Json:
    """Without `caBundle`, and the entry for unlabelled jobs, which the process keeps."""
    queued = [
        {"key": names.QUEUE, "operator": "Exists"},
        # A hub creates its jobs suspended.
        {"key": names.ORIGIN, "operator": "DoesNotExist"},
    ]
    rules = [
        {
            "apiGroups": [kind.resource.group],
            "apiVersions": [kind.resource.version],
            "resources": [kind.resource.plural],
            "operations": ["CREATE", "UPDATE"],
        }
        for kind in kinds.intercepted(config)
    ]
    webhook = {
        "name": names.LABELLED_WEBHOOK,
        "clientConfig": client,
        "rules": rules,
        "namespaceSelector": plain(config.managed_namespaces),
        "objectSelector": {"matchExpressions": queued},
        "matchConditions": [{"name": "concerns-hubq", "expression": _CONCERNS_US}],
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "failurePolicy": "Fail",
        "timeoutSeconds": 10,
    }
    resource = WebhookConfiguration.resource
    return {
        "apiVersion": resource.api_version,
        "kind": resource.kind,
        "metadata": {"name": program},
        "webhooks": [webhook],
    }
