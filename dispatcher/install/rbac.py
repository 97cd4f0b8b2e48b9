"""The permissions of each program, and those that a hub needs on a worker."""

from collections.abc import Iterable, Sequence
from itertools import chain

from dispatcher.api import names
from dispatcher.api.config import Configuration
from dispatcher.api.core import (
    ApiService,
    ConfigMapName,
    CrdName,
    CustomResourceDefinition,
    Event,
    Lease,
    LimitRange,
    Namespace,
    PersistentVolumeClaimName,
    PriorityClass,
    ResourceQuota,
    RuntimeClass,
    Secret,
    ServiceAccountName,
    WebhookConfiguration,
)
from dispatcher.api.devices import ResourceClaimTemplateName
from dispatcher.api.documents import Json
from dispatcher.api.meta import Object, encode
from dispatcher.api.multikueue import ClusterProfile, MultiKueueCluster, MultiKueueConfig
from dispatcher.api.nodes import Node
from dispatcher.api.pods import Pod
from dispatcher.api.provisioning import (
    ProvisioningRequest,
    ProvisioningRequestConfig,
    StoredPodTemplate,
)
from dispatcher.api.queues import (
    AdmissionCheck,
    ClusterQueue,
    Cohort,
    LocalQueue,
    ResourceFlavor,
    WorkloadPriorityClass,
)
from dispatcher.api.topology import Topology
from dispatcher.api.workload import CRD_NAME, Workload
from dispatcher.install.log_relay import PROXY_SETTINGS
from dispatcher.jobs import kinds
from dispatcher.jobs.base import Job
from dispatcher.jobs.batch import BatchJob
from dispatcher.jobs.pod import PodJob
from dispatcher.jobs.trainjob import RUNTIMES, TrainingRuntime, TrainJob
from dispatcher.placement.capacity.model import QUOTA_KINDS
from dispatcher.queueing import devices

HUB_ACCESS = "hubq-hub-access"
DEPENDENCIES = f"{names.MANAGER}-dependencies"
# What a hub makes on a managed worker, other than dependencies.
POOL_KINDS: tuple[type[Object], ...] = (
    *(Namespace, LimitRange, PriorityClass),
    *(LocalQueue, ClusterQueue, ResourceFlavor, Topology),
)

_API = "rbac.authorization.k8s.io"
_READ = "get list watch"
_EVERYONE = {"subjects": [{"apiGroup": _API, "kind": "Group", "name": "system:authenticated"}]}
_REVIEWS = {
    "apiGroups": ["authorization.k8s.io"],
    "resources": ["subjectaccessreviews"],
    "verbs": ["create"],
}


def allow(verbs: str, of: Iterable[type[Object]], part: str = "", name: str = "") -> list[Json]:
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
    config = kinds.as_seen_by(program, config)
    enabled = kinds.enabled(config)
    jobs = kinds.stored(enabled)
    deletes_jobs = config.object_retention_policies.workloads.after_deactivated_by_kueue is not None
    deleted = [k for k in enabled if k is PodJob or k.may_delete_itself]
    others = [kind for kind in kinds.parents(config) if kind not in jobs]
    between = kinds.ANY_BETWEEN if config.hubq.kinds else kinds.intermediate(config)
    rules = [
        *allow(_READ, [Namespace, LimitRange, RuntimeClass, PriorityClass]),
        *allow(_READ, [WorkloadPriorityClass, LocalQueue, Cohort, Topology]),
        *allow(f"{_READ} patch", [ClusterQueue, ResourceFlavor, AdmissionCheck, *jobs]),
        *allow(f"{_READ} create patch delete", [Workload]),
        *allow("patch", [Workload, ClusterQueue, LocalQueue, Cohort, *jobs], part="status"),
        # An owner reference that blocks the job's deletion needs this, where that is enforced.
        *allow("update", jobs, part="finalizers"),
        *allow("delete", jobs if deletes_jobs else deleted),
        # These tell whose a pod or a job really is, and whether its operator has sent a request.
        *allow("get", [*others, *between]),
        *_beside_jobs(enabled),
        dict(_REVIEWS),
        # It sends pods to their nodes, and fails those whose node is gone.
        *allow("list watch", [Node]),
        *allow(f"{_READ} patch", [Pod]),
        *allow("patch", [Pod, AdmissionCheck], part="status"),
        *allow("list watch", [ProvisioningRequestConfig]),
        *allow(f"{_READ} create patch delete", [ProvisioningRequest, StoredPodTemplate]),
        *allow("create", [Event]),
        *allow(f"{_READ} patch", [WebhookConfiguration], name=program),
    ]
    if config.resources.device_class_mappings:
        rules += allow("list watch", devices.KINDS)
    if program == names.AGENT:
        rules += allow("delete", [Pod])
        rules += allow("list watch", [ConfigMapName, PersistentVolumeClaimName, ServiceAccountName])
    else:
        rules += allow(_READ, [MultiKueueCluster, MultiKueueConfig])
        rules += allow("patch", [Cohort])
        rules += allow("list watch", [CustomResourceDefinition], name=CRD_NAME)
        rules += allow("patch", [MultiKueueCluster], part="status")
    return rules


def _beside_jobs(jobs: Sequence[type[Job]]) -> list[Json]:
    has_crds = any("." in kind.resource.group for kind in kinds.stored(jobs))
    return [
        *allow("list watch", [CrdName] if has_crds else []),
        *allow("get", RUNTIMES if TrainJob in jobs else []),
    ]


def _namespace_rules(program: names.Program) -> list[Json]:
    own = allow(f"{_READ} patch", [Secret], name=names.certificate_secret(program))
    if program == names.MANAGER:
        # It renews the tokens in the Secrets.
        return own + allow(f"{_READ} patch", [Secret]) + allow("list watch", [ClusterProfile])
    leases = (allow(f"{_READ} patch", [Lease], name=n) for n in (names.BEAT, names.NODES_LEASE))
    return own + allow("create", [Lease]) + list(chain(*leases))


def for_program(program: names.Program, config: Configuration) -> list[Json]:
    account = service_account(program, config.namespace)
    lease = config.leader_election.resource_name or program
    election = allow("create", [Lease]) + allow(f"{_READ} patch", [Lease], name=lease)
    roles = [
        role(program, "", _cluster_rules(program, config)),
        role(program, config.namespace, _namespace_rules(program)),
        role(f"{program}-election", config.lease_namespace, election),
    ]
    return [account, *roles, *(binding(each, account) for each in roles)]


def for_log_relay(config: Configuration) -> list[Json]:
    """Return the relay's roles. Anyone may ask it, and it checks their rights in the namespace."""
    account = service_account(names.MANAGER, config.namespace)
    rules = allow(f"{_READ} patch", [ApiService], name=names.LOGS_SERVICE)
    rules += allow(f"{_READ} patch", [ApiService], name=names.VISIBILITY_SERVICE)
    relaying = role(f"{names.MANAGER}-logs", "", rules)
    logs = {
        "apiGroups": [names.LOGS_GROUP],
        "resources": ["dispatches/log", "overviews"],
        "verbs": ["get"],
    }
    asking = role("hubq-logs", "", [logs])
    built_in = role(f"{PROXY_SETTINGS.name}-reader", PROXY_SETTINGS.namespace, [])
    own_name = {"metadata": relaying["metadata"] | {"namespace": PROXY_SETTINGS.namespace}}
    return [
        relaying,
        asking,
        binding(relaying, account),
        binding(asking, account) | _EVERYONE,
        binding(built_in, account) | own_name,
    ]


def for_viewers() -> Json:
    """Return the role that lets view, edit and admin run `hubq jobs` and `hubq explain`."""
    positions = {
        "apiGroups": [names.VISIBILITY_GROUP],
        "resources": ["clusterqueues/pendingworkloads", "localqueues/pendingworkloads"],
        "verbs": ["get"],
    }
    viewing = role("hubq-view", "", [*allow(_READ, [Workload, LocalQueue]), positions])
    labels = {f"{_API}/aggregate-to-{name}": "true" for name in ("view", "edit", "admin")}
    return viewing | {"metadata": viewing["metadata"] | {"labels": labels}}


def for_own_kinds(config: Configuration) -> list[Json]:
    """Return a role that anyone may read, from which commands learn the configured kinds."""
    name, account = names.KINDS_ROLE, service_account(names.MANAGER, config.namespace)
    itself = {"apiGroups": [_API], "resources": ["clusterroles"], "resourceNames": [name]}
    reading = role(name, "", [itself | {"verbs": ["get"]}])
    listed = {"annotations": {names.KINDS: encode(config.own_kinds).decode()}}
    return [
        reading | {"metadata": reading["metadata"] | listed},
        binding(reading, account) | _EVERYONE,
    ]


def hub_access(config: Configuration) -> Json:
    """Return the ClusterRole for the account whose kubeconfig a hub is given."""
    return role(HUB_ACCESS, "", hub_rules(kinds.enabled(config)))


def hub_rules(jobs: Sequence[type[Job]]) -> list[Json]:
    return [
        *allow(f"{_READ} create patch delete", [Workload, *kinds.stored(jobs)]),
        *_beside_jobs(jobs),
        *allow("patch", [Workload], part="status"),  # This opens a copy's preemption gate.
        *allow("patch", [BatchJob], part="status"),  # A Job that moves keeps its progress.
        *allow("list watch", QUOTA_KINDS),
        *allow(f"{_READ} patch", [Lease], name=names.BEAT),
        *allow("list watch", [Lease], name=names.NODES_LEASE),
        *allow("list delete", [Pod]),
        *allow("get", [Pod], part="log"),
        *allow("list", [Event]),
        # These tell before a drain whether a job's pods would find what they need here.
        *allow("get", [ConfigMapName, PersistentVolumeClaimName, ServiceAccountName]),
        *allow("get", [PriorityClass, RuntimeClass]),
    ]


def removal_rules() -> list[Json]:
    """Return what a hub needs to remove all that it has made on a managed worker."""
    return [
        *allow("list delete", POOL_KINDS),
        *allow("get create delete", [ResourceQuota]),
    ]


def managing_rules(jobs: Sequence[type[Job]]) -> list[Json]:
    """Return what else a hub needs on a managed worker. An admission policy narrows the writes."""
    return [
        *allow("list watch", [Node, Pod]),
        *allow("get watch create patch", POOL_KINDS),
        # A patch can copy a Secret's content into an error, before any policy sees the request.
        *allow("create update delete", [Secret, ConfigMapName, ServiceAccountName]),
        *allow("get create update delete", [ResourceClaimTemplateName]),
        *allow("create", [TrainingRuntime] if TrainJob in jobs else []),
    ]


def for_dependencies(namespace: str) -> list[Json]:
    """Return the role that lets the manager read what jobs refer to, and its binding."""
    rules = allow(_READ, [Secret, ConfigMapName, ServiceAccountName, ResourceClaimTemplateName])
    reading = role(DEPENDENCIES, "", rules)
    return [reading, binding(reading, service_account(names.MANAGER, namespace))]


def secret_check() -> Json:
    """Return the ClusterRole that an operator may bind to let the agent see which Secrets exist."""
    return role(f"{names.AGENT}-secrets", "", allow("list watch", [Secret]))


def service_account(name: str, namespace: str) -> Json:
    metadata = {"name": name, "namespace": namespace}
    return {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata}


def role(name: str, namespace: str, rules: list[Json]) -> Json:
    return {
        "apiVersion": f"{_API}/v1",
        "kind": "Role" if namespace else "ClusterRole",
        "metadata": {"name": name} | ({"namespace": namespace} if namespace else {}),
        "rules": rules,
    }


def binding(granted: Json, account: Json) -> Json:
    return {
        "apiVersion": f"{_API}/v1",
        "kind": f"{granted['kind']}Binding",
        "metadata": dict(granted["metadata"]),
        "roleRef": {"apiGroup": _API, "kind": granted["kind"], "name": granted["metadata"]["name"]},
        "subjects": [{"kind": "ServiceAccount", **account["metadata"]}],
    }
