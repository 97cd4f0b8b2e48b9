"""Which requests the API server sends to hubq."""

from dispatcher.api import names
from dispatcher.api.config import Configuration
from dispatcher.api.core import WebhookConfiguration
from dispatcher.api.documents import Json
from dispatcher.api.meta import plain
from dispatcher.jobs import kinds

_LABELS = "(has({0}.metadata.labels) ? {0}.metadata.labels : {{}})"
# So that updates which hubq has no say in, its own among them, neither wait for it nor need it.
_NEW_OR_RELABELLED = (
    f"request.operation == 'CREATE' || {_LABELS.format('object')} != {_LABELS.format('oldObject')}"
)


def configuration(program: names.Program, config: Configuration, client: Json) -> Json:
    """Without `caBundle`, which the process keeps."""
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
        for kind in kinds.enabled(config)
    ]
    webhook = {
        "name": "jobs.hubq.dev",
        "clientConfig": client,
        "rules": rules,
        "namespaceSelector": plain(config.managed_namespaces),
        "objectSelector": {"matchExpressions": queued},
        "matchConditions": [{"name": "new-or-relabelled", "expression": _NEW_OR_RELABELLED}],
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
