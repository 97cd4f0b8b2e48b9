"""The permissions of each program, and those that a hub needs on a worker."""

from collections.abc import Iterable

from dispatcher.api import names
from dispatcher.api.config import Configuration
from dispatcher.api.core import (
    ConfigMapName,
    Event,
    Lease,
    LimitRange,
    Namespace,
    PersistentVolumeClaimName,
    PriorityClass,
    RuntimeClass,
    Secret,
    ServiceAccountName,
    WebhookConfiguration,
)
from dispatcher.api.documents import Json
from dispatcher.api.meta import Object
from dispatcher.api.multikueue import MultiKueueCluster, MultiKueueConfig
from dispatcher.api.pods import Pod
from dispatcher.api.queues import (
    AdmissionCheck,
    ClusterQueue,
    Cohort,
    LocalQueue,
    ResourceFlavor,
    WorkloadPriorityClass,
)
from dispatcher.api.workload import Workload
from dispatcher.jobs import kinds
from dispatcher.placement.survey import SURVEYED

HUB_ACCESS = "hubq-hub-access"

_API = "rbac.authorization.k8s.io"
_READ = "get list watch"


def _allow(verbs: str, of: Iterable[type[Object]], part: str = "", name: str = "") -> list[Json]:
    groups: dict[str, list[str]] = {}
    for kind in of:
        plural = kind.resource.plural
        groups.setdefault(kind.resource.group, []).append(f"{plural}/{part}" if part else plural)
    return [
        {"apiGroups": [group], "resources": resources, "verbs": verbs.split()}
        | ({"resourceNames": [name]} if name else {})
        for group, resources in groups.items()
    ]


def _cluster_rules(program: names.Program, config: Configuration) -> list[Json]:
    jobs = kinds.enabled(config)
    deletes_jobs = config.object_retention_policies.workloads.after_deactivated_by_kueue is not None
    rules = [
        *_allow(_READ, [Namespace, LimitRange, RuntimeClass, PriorityClass]),
        *_allow(_READ, [WorkloadPriorityClass, LocalQueue, Cohort]),
        *_allow(f"{_READ} patch", [ClusterQueue, ResourceFlavor, AdmissionCheck, *jobs]),
        *_allow(f"{_READ} create patch delete", [Workload]),
        *_allow("patch", [Workload, ClusterQueue, LocalQueue, Cohort, *jobs], part="status"),
        # For an owner reference that blocks the job's deletion, where that is enforced.
        *_allow("update", jobs, part="finalizers"),
        *_allow("delete", [kind for kind in jobs if deletes_jobs or not kind.resumable]),
        *_allow("list", [Pod]),
        *_allow("create", [Event]),
        *_allow(f"{_READ} patch", [WebhookConfiguration], name=program),
    ]
    if program == names.AGENT:
        rules += _allow("delete", [Pod])
        rules += _allow(
            "list watch", [ConfigMapName, PersistentVolumeClaimName, ServiceAccountName]
        )
    else:
        rules += _allow(_READ, [MultiKueueCluster, MultiKueueConfig])
        rules += _allow("patch", [MultiKueueCluster, AdmissionCheck], part="status")
    return rules


def _namespace_rules(program: names.Program) -> list[Json]:
    own = _allow(f"{_READ} patch", [Secret], name=names.certificate_secret(program))
    if program == names.MANAGER:
        return own + _allow(_READ, [Secret])
    return own + _allow("create", [Lease]) + _allow(f"{_READ} patch", [Lease], name=names.BEAT)


def for_program(program: names.Program, config: Configuration) -> list[Json]:
    account = service_account(program, config.namespace)
    lease = config.leader_election.resource_name or program
    election = _allow("create", [Lease]) + _allow("get patch", [Lease], name=lease)
    roles = [
        _role(program, "", _cluster_rules(program, config)),
        _role(program, config.namespace, _namespace_rules(program)),
        _role(f"{program}-election", config.lease_namespace, election),
    ]
    return [account, *roles, *(binding(role, account) for role in roles)]


def hub_access(config: Configuration) -> Json:
    """The ClusterRole for the account whose kubeconfig a hub is given."""
    rules = _allow(f"{_READ} create patch delete", [Workload, *kinds.enabled(config)])
    rules += _allow("patch", [Workload], part="status")  # to open a copy's preemption gate
    rules += _allow("list watch", SURVEYED)
    rules += _allow(f"{_READ} patch", [Lease], name=names.BEAT)
    return _role(HUB_ACCESS, "", rules + _allow("list delete", [Pod]))


def secret_check() -> Json:
    """The ClusterRole that an operator may bind, for the agent to see which Secrets exist."""
    return _role(f"{names.AGENT}-secrets", "", _allow("list watch", [Secret]))


def service_account(name: str, namespace: str) -> Json:
    metadata = {"name": name, "namespace": namespace}
    return {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata}


def _role(name: str, namespace: str, rules: list[Json]) -> Json:
    return {
        "apiVersion": f"{_API}/v1",
        "kind": "Role" if namespace else "ClusterRole",
        "metadata": {"name": name} | ({"namespace": namespace} if namespace else {}),
        "rules": rules,
    }


def binding(role: Json, account: Json) -> Json:
    return {
        "apiVersion": f"{_API}/v1",
        "kind": f"{role['kind']}Binding",
        "metadata": dict(role["metadata"]),
        "roleRef": {"apiGroup": _API, "kind": role["kind"], "name": role["metadata"]["name"]},
        "subjects": [{"kind": "ServiceAccount", **account["metadata"]}],
    }
