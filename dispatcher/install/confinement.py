"""The admission policy that narrows what a hub's account may write on a worker.

Roles cannot say "in every namespace but these", nor "only the objects that you have made".
"""

from collections.abc import Iterator, Sequence

from dispatcher.api import names
from dispatcher.api.core import ConfigMap, ResourceQuota, Secret, ServiceAccountName
from dispatcher.api.devices import ResourceClaimTemplateName
from dispatcher.api.documents import Json
from dispatcher.api.meta import Key, Object
from dispatcher.api.workload import Workload
from dispatcher.install import rbac, webhooks
from dispatcher.jobs import kinds
from dispatcher.jobs.base import Job
from dispatcher.jobs.batch import BatchJob
from dispatcher.jobs.trainjob import TrainingRuntime
from dispatcher.kube import tokens
from dispatcher.placement.managed.settings import (
    NOT_THE_HUBS,
    SYSTEM_PREFIXES,
    SYSTEM_SUFFIX,
    AllowedNamespaces,
)

OUTSIDE = "the hub may not use this namespace: see `hubq join --namespaces`"

_OWNED: tuple[type[Object], ...] = (
    *rbac.POOL_KINDS,
    *(Secret, ConfigMap, ServiceAccountName, ResourceClaimTemplateName, TrainingRuntime),
)
_VARIABLES = {
    "what": "request.resource.resource + "
    "(request.?subResource.orValue('') == 'token' ? '/token' : '')",
    "subject": "object != null ? object : oldObject",
    "space": "variables.what == 'namespaces' ? "
    "variables.subject.metadata.name : request.?namespace.orValue('')",
}


def policy(
    account: Key, hub: str, pool: str, allowed: AllowedNamespaces, jobs: Sequence[type[Job]] = ()
) -> Iterator[Json]:
    """Yield the policy and its binding. All that is quoted into it is a checked name."""
    username = f"system:serviceaccount:{account.namespace}:{account.name}"
    spec = {
        "matchConstraints": {"resourceRules": _rules(jobs)},
        "matchConditions": [
            {"name": "the-hub", "expression": f"request.userInfo.username == '{username}'"}
        ],
        "variables": [{"name": name, "expression": cel} for name, cel in _VARIABLES.items()],
        "validations": [
            {"expression": " || ".join(any_of), "message": message, "reason": "Forbidden"}
            for message, any_of in _checks(account, hub, pool, allowed).items()
        ],
    }
    return webhooks.policy(account.name, spec, {"": {}})


def _checks(account: Key, hub: str, pool: str, allowed: AllowedNamespaces) -> dict[str, list[str]]:
    """Return each refusal's message, with the conditions of which one lets a write pass."""

    def is_ours(subject: str) -> str:
        return f"{subject}.metadata.?labels[?'{names.POOL}'].orValue('') == '{pool}'"

    is_dispatched = f"oldObject.metadata.?labels[?'{names.HUB_WORKLOAD}'].hasValue()"
    is_dispatched += f" && oldObject.metadata.labels[?'{names.HUB}'].orValue('{hub}') == '{hub}'"
    return {
        NOT_THE_HUBS: [
            f"!(variables.what in {[kind.resource.plural for kind in _OWNED]})",
            f"[object, oldObject].all(each, each == null || {is_ours('each')})",
        ],
        OUTSIDE: [
            "variables.space == ''",
            "variables.what in ['resourcequotas', 'serviceaccounts/token']",
            # A job that is there already can be stopped, although its namespace is now closed.
            f"oldObject != null && ({is_ours('oldObject')} || {is_dispatched})",
            f"variables.space != '{account.namespace}' && ({_allowing(allowed)})",
        ],
        "the hub may count only in a namespace that it has made": [
            "variables.what != 'resourcequotas'",
            f"variables.subject.metadata.name == '{names.COUNTING_QUOTA}' && "
            + is_ours("namespaceObject"),
        ],
        "the hub may not make a service account's token": [
            "variables.what != 'secrets'",
            "object == null",
            "object.?type.orValue('') != 'kubernetes.io/service-account-token'",
        ],
        "the hub may not set the default priority": [
            "variables.what != 'priorityclasses'",
            "object == null",
            "!object.?globalDefault.orValue(false)",
        ],
        f"the hub's token may last at most {tokens.LIFETIME.days} days": [
            "variables.what != 'serviceaccounts/token'",
            f"object.spec.expirationSeconds <= {int(tokens.LIFETIME.total_seconds())}",
        ],
    }


def _allowing(allowed: AllowedNamespaces) -> str:
    """Return `AllowedNamespaces.allows` in CEL."""

    def begins(prefixes: tuple[str, ...]) -> str:
        return f"{list(prefixes)}.exists(prefix, variables.space.startsWith(prefix))"

    is_system = f"{begins(SYSTEM_PREFIXES)} || variables.space.endsWith('{SYSTEM_SUFFIX}')"
    alternatives = [f"variables.space in {list(allowed.names)}"] if allowed.names else []
    if allowed.prefixes or not allowed.names:
        alternatives.append(f"(!({is_system}) && {begins(allowed.prefixes or ('',))})")
    return " || ".join(alternatives)


def _rules(jobs: Sequence[type[Job]]) -> list[Json]:
    written: list[type[Object]] = [
        *_OWNED,
        ResourceQuota,
        Workload,
        *kinds.stored((*kinds.BUILT_IN, *jobs)),
    ]
    resources = [kind.resource for kind in written]
    resources += [
        Workload.resource._replace(plural="workloads/status"),
        BatchJob.resource._replace(plural="jobs/status"),
        ServiceAccountName.resource._replace(plural="serviceaccounts/token"),
    ]
    groups = {
        each.group: [r.plural for r in resources if r.group == each.group] for each in resources
    }
    writes = {"apiVersions": ["*"], "operations": ["CREATE", "UPDATE", "DELETE"]}
    return [writes | {"apiGroups": [group], "resources": groups[group]} for group in groups]
