"""The configuration file: Kueue's `Configuration`.

`docs/reference/configuration.md` is generated from these types and the comments on their fields.
"""

import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from dispatcher.api import files, v1beta1
from dispatcher.api.declarations import ExternalFramework, OwnKinds, Section
from dispatcher.api.documents import Json, dig
from dispatcher.api.duration import Duration
from dispatcher.api.meta import DNS_LABEL, DNS_NAME, decode_scalar
from dispatcher.api.multikueue import Exec
from dispatcher.api.own_settings import AllowedPlugin as AllowedPlugin
from dispatcher.api.own_settings import OwnSettings as OwnSettings
from dispatcher.api.own_settings import contradictions_in
from dispatcher.api.resource_rules import CounterSource as CounterSource
from dispatcher.api.resource_rules import DeviceClassMapping as DeviceClassMapping
from dispatcher.api.resource_rules import DeviceSource as DeviceSource
from dispatcher.api.resource_rules import ResourceRules as ResourceRules
from dispatcher.api.resource_rules import Transformation as Transformation
from dispatcher.api.selector import LabelSelector, Requirement

MAX_FILE_BYTES = 256 << 10

ALL_AT_ONCE = "kueue.x-k8s.io/multikueue-dispatcher-all-at-once"
INCREMENTAL = "kueue.x-k8s.io/multikueue-dispatcher-incremental"

# Keys that Kueue knows and that change nothing here.
INERT = (
    "clientConnection",
    "controller",
    "featureGates",
    "internalCertManagement",
    "leaderElection.resourceLock",
    "metrics.customLabels",
    "pprofBindAddress",
    "tls",
    "visibilityServer",
)

Framework = Literal[
    "batch/job",
    "deployment",
    "jobset.x-k8s.io/jobset",
    "kubeflow.org/jaxjob",
    "kubeflow.org/mpijob",
    "kubeflow.org/paddlejob",
    "kubeflow.org/pytorchjob",
    "kubeflow.org/tfjob",
    "kubeflow.org/xgboostjob",
    "leaderworkerset.x-k8s.io/leaderworkerset",
    "pod",
    "ray.io/raycluster",
    "ray.io/rayjob",
    "ray.io/rayservice",
    "sparkoperator.k8s.io/sparkapplication",
    "statefulset",
    "trainer.kubeflow.org/trainjob",
    "workload.codeflare.dev/appwrapper",
]
NamespaceName = Annotated[str, Meta(max_length=63, pattern=DNS_LABEL)]
NotNegative = Annotated[int, Meta(ge=0)]
UrlPath = Annotated[str, Meta(pattern=r"^/?[A-Za-z0-9_./-]+$")]


class ConfigError(Exception):
    """The file cannot be used. The message names the key."""


def address(text: str) -> tuple[str, int] | None:
    """Parse `HOST:PORT` or `:PORT`. Return None for `0`, which turns a server off."""
    if text == "0":
        return None
    parts = re.fullmatch(r"(?:\[([0-9a-fA-F:.]+)\]|([A-Za-z0-9.-]*)):([0-9]{1,5})", text)
    if parts is None or int(parts[3]) > 65535:
        raise ValueError(f"{text!r} is not HOST:PORT, :PORT or '0'")
    return parts[1] or parts[2], int(parts[3])


class WebhookSection(Section, frozen=True):
    # The interface on which the webhook and the log relay listen. Empty means all.
    host: str = ""
    # Their port.
    port: Annotated[int, Meta(ge=1, le=65535)] = 9443
    # A folder with your own `tls.crt`, `tls.key` and optionally `ca.crt`.
    cert_dir: str = ""


class Health(Section, frozen=True):
    # Where the probes are served. `"0"` turns them off.
    health_probe_bind_address: str = ":8081"
    # The path of the readiness probe.
    readiness_endpoint_name: UrlPath = "readyz"
    # The path of the liveness probe.
    liveness_endpoint_name: UrlPath = "healthz"


class StrictRequirement(Requirement, frozen=True, forbid_unknown_fields=True):
    def __post_init__(self) -> None:
        if bool(self.values) != (self.operator in ("In", "NotIn")):
            raise ValueError("In and NotIn need values, and the other operators take none")


class StrictSelector(LabelSelector, frozen=True, forbid_unknown_fields=True):
    match_expressions: tuple[StrictRequirement, ...] = ()


class LocalQueueMetrics(Section, frozen=True):
    # Whether there are metrics for LocalQueues.
    enable: bool = True
    # The LocalQueues that have them, by their labels. Unset means all.
    local_queue_selector: StrictSelector | None = None

    def covers(self, labels: dict[str, str]) -> bool:
        return self.enable and (self.local_queue_selector or LabelSelector()).matches(labels)


class Metrics(Section, frozen=True):
    # Where the metrics are served, without authentication. `"0"` turns them off.
    bind_address: str = ":8443"
    # Adds each ClusterQueue's quota and usage to the metrics.
    enable_cluster_queue_resources: bool = False
    custom_labels: tuple[Json, ...] = ()
    local_queue_metrics: LocalQueueMetrics = LocalQueueMetrics()


class LeaderElection(Section, frozen=True):
    # Only the replica that holds a Lease runs the controllers. All serve the webhook.
    leader_elect: bool = True
    # The name of that Lease, if not the program's.
    resource_name: Annotated[str, Meta(max_length=253, pattern=DNS_NAME)] | None = None
    # Its namespace, if not `namespace`.
    resource_namespace: Annotated[str, Meta(max_length=63, pattern=f"^$|{DNS_LABEL}")] = ""
    resource_lock: str = "leases"
    # How long a standby waits for a silent leader. One that gets SIGTERM hands over at once.
    lease_duration: Duration = Duration(seconds=15)
    # A leader that cannot renew its Lease for this long exits.
    renew_deadline: Duration = Duration(seconds=10)
    # How often the Lease is renewed or tried.
    retry_period: Duration = Duration(seconds=2)


class Integrations(Section, frozen=True):
    # The kinds of job that are queued.
    frameworks: tuple[Framework, ...] = ("batch/job",)
    # Kinds that make their own Workloads, as `Kind.version.group`. Their children are not queued.
    external_frameworks: tuple[str, ...] = ()
    # The labels that a new Workload takes from its job.
    label_keys_to_copy: tuple[str, ...] = ()


class IncrementalDispatcher(Section, frozen=True):
    # How many workers the strategy `Incremental` adds in each round.
    step_size: Annotated[int, Meta(ge=1)] = 3


class AccessProvider(Section, frozen=True):
    # The name under which ClusterProfiles list it. The first that a profile lists is used.
    name: Annotated[str, Meta(min_length=1)]
    # The command that prints a worker's token, in the form of a kubeconfig's `exec`.
    exec_config: Exec


class ClusterProfileAccess(Section, frozen=True):
    access_providers: tuple[AccessProvider, ...] = ()
    # The former name of `accessProviders`.
    credentials_providers: tuple[AccessProvider, ...] = ()

    @property
    def providers(self) -> tuple[AccessProvider, ...]:
        return self.access_providers + self.credentials_providers


class MultiKueue(Section, frozen=True):
    # Marks what this hub creates on workers. Give each hub that shares a worker its own.
    origin: Annotated[
        str, Meta(max_length=63, pattern=r"^[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$")
    ] = "multikueue"
    # Only `0` matters: it spares the strays whose Workload this manager never saw.
    gc_interval: Duration = Duration(minutes=1)
    # How long a worker may be silent before it counts as lost.
    worker_lost_timeout: Duration = Duration(minutes=15)
    # The default strategy. Or `...-incremental`; a name in another domain means `External`.
    dispatcher_name: Annotated[str, Meta(min_length=1)] = ALL_AT_ONCE
    incremental_dispatcher_config: IncrementalDispatcher = IncrementalDispatcher()
    external_frameworks: tuple[ExternalFramework, ...] = ()
    cluster_profile: ClusterProfileAccess = ClusterProfileAccess()


class RequeuingStrategy(Section, frozen=True):
    # With `Creation`, a job whose pods were not ready in time keeps its place in the queue.
    timestamp: Literal["Eviction", "Creation"] = "Eviction"
    # After this many such evictions the job is deactivated.
    backoff_limit_count: NotNegative | None = None
    # The first backoff, which doubles each time.
    backoff_base_seconds: NotNegative = 60
    # The longest backoff.
    backoff_max_seconds: NotNegative = 3600


class WaitForPodsReady(Section, frozen=True):
    # A job whose pods are not all ready this long after its admission is evicted.
    timeout: Duration = Duration(minutes=30)
    # The same for pods that cease to be ready. Unset means `timeout`, and `0s` no limit.
    recovery_timeout: Duration | None = None
    # No quota is given out while a Workload holds some without ready pods.
    block_admission: bool = False
    requeuing_strategy: RequeuingStrategy = RequeuingStrategy()


ShareTest = Literal["LessThanOrEqualToFinalShare", "LessThanInitialShare"]


class FairSharing(Section, frozen=True):
    # The tests by which a borrower may preempt another, in order.
    preemption_strategies: Annotated[tuple[ShareTest, ...], Meta(min_length=1)] = (
        "LessThanOrEqualToFinalShare",
        "LessThanInitialShare",
    )


class AdmissionFairSharing(Section, frozen=True):
    # How fast a LocalQueue's past usage is forgotten.
    usage_half_life_time: Duration = Duration()
    # How often that usage is sampled.
    usage_sampling_interval: Duration = Duration(minutes=5)
    # The weight of each resource in it, if not 1.
    resource_weights: dict[str, Annotated[float, Meta(ge=0)]] = {}


class WorkloadRetention(Section, frozen=True):
    # After this time a finished Workload is deleted. Its job stays.
    after_finished: Duration | None = None
    # After this time a Workload that hubq has deactivated is deleted, **with its job**.
    after_deactivated_by_kueue: Duration | None = None


class Retention(Section, frozen=True):
    workloads: WorkloadRetention = WorkloadRetention()


class ClientConnection(Section, frozen=True):
    qps: float = 0
    burst: int = 0


class ControllerTuning(Section, frozen=True):
    group_kind_concurrency: dict[str, int] = {}
    cache_sync_timeout: int | str = 0


class CertManagement(Section, frozen=True):
    enable: bool = True
    webhook_service_name: str = ""
    webhook_secret_name: str = ""


class Tls(Section, frozen=True):
    min_version: str = ""
    cipher_suites: tuple[str, ...] = ()
    curve_preferences: tuple[int, ...] = ()


class VisibilityServer(Section, frozen=True):
    bind_address: str = ""
    bind_port: int = 0


class Configuration(Section, frozen=True):
    api_version: Literal["config.kueue.x-k8s.io/v1beta2"] = "config.kueue.x-k8s.io/v1beta2"
    kind: Literal["Configuration"] = "Configuration"
    # Holds the program, its certificate and the workers' Secrets.
    namespace: NamespaceName = "kueue-system"
    webhook: WebhookSection = WebhookSection()
    health: Health = Health()
    metrics: Metrics = Metrics()
    leader_election: LeaderElection = LeaderElection()
    integrations: Integrations = Integrations()
    # The namespaces whose jobs are queued. Unset means all but `kube-system` and `namespace`.
    managed_jobs_namespace_selector: StrictSelector | None = None
    # Holds back jobs without a queue label too, until they are given one.
    manage_jobs_without_queue_name: bool = False
    multi_kueue: MultiKueue = MultiKueue()
    wait_for_pods_ready: WaitForPodsReady = WaitForPodsReady()
    # If set, even to `{}`, a cohort's spare quota is shared out by weight.
    fair_sharing: FairSharing | None = None
    # If set, a ClusterQueue can serve first the LocalQueue that has used least.
    admission_fair_sharing: AdmissionFairSharing | None = None
    resources: ResourceRules = ResourceRules()
    object_retention_policies: Retention = Retention()
    hubq: OwnSettings = OwnSettings()
    client_connection: ClientConnection = ClientConnection()
    controller: ControllerTuning = ControllerTuning()
    feature_gates: dict[str, bool] = {}
    internal_cert_management: CertManagement = CertManagement()
    pprof_bind_address: str = ""
    tls: Tls = Tls()
    visibility_server: VisibilityServer = VisibilityServer()

    @property
    def managed_namespaces(self) -> LabelSelector:
        """The namespaces whose jobs are queued. Never the two that must work while hubq is down."""
        chosen = self.managed_jobs_namespace_selector or LabelSelector()
        own = Requirement("kubernetes.io/metadata.name", "NotIn", ("kube-system", self.namespace))
        return LabelSelector(chosen.match_labels, (*chosen.match_expressions, own))

    @property
    def own_kinds(self) -> OwnKinds:
        return OwnKinds(self.hubq.kinds, self.multi_kueue.external_frameworks)

    @property
    def lease_namespace(self) -> str:
        return self.leader_election.resource_namespace or self.namespace


def parse(source: bytes) -> tuple[Configuration, list[str]]:
    """Return the configuration in a file, and those of its keys that have no effect."""
    document = document_in(source)
    if advice := v1beta1.advice_on_config(document):
        raise ConfigError(advice)
    try:
        config = msgspec.convert(document, Configuration, dec_hook=decode_scalar)
    except msgspec.ValidationError as error:
        raise ConfigError(_with_path_first(str(error))) from None
    for path, problem in _contradictions(config):
        raise ConfigError(f"{path}: {problem}")
    return config, [path for path in INERT if dig(document, path) is not None]


def document_in(source: bytes) -> Any:
    """Return the one Configuration document in a file, as it is written."""
    try:
        documents = files.documents(source, MAX_FILE_BYTES)
    except files.BadFile as error:
        raise ConfigError(str(error)) from None
    if len(documents) > 1:
        documents = [each for each in documents if dig(each, "kind") == "Configuration"]
        if len(documents) != 1:
            raise ConfigError(f"{len(documents)} of its documents are a Configuration, not one")
    return documents[0] if documents else {}


def _with_path_first(complaint: str) -> str:
    problem, _, place = complaint.partition(" - at `$")
    path = place.strip(".`")
    if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", problem, re.DOTALL):
        return f"{f'{path}.{unknown[1]}'.lstrip('.')}: unknown key"
    return f"{path}: {problem}" if path else problem


def _contradictions(config: Configuration) -> Iterator[tuple[str, str]]:
    for path, text in (
        ("health.healthProbeBindAddress", config.health.health_probe_bind_address),
        ("metrics.bindAddress", config.metrics.bind_address),
        ("hubq.history.bindAddress", config.hubq.history.bind_address),
    ):
        try:
            address(text)
        except ValueError as error:
            yield path, str(error)
    yield from contradictions_in(config.hubq.history)
    yield from config.own_kinds.mistakes(config.integrations.external_frameworks)
    election = config.leader_election
    if not election.lease_duration > election.renew_deadline > election.retry_period > Duration():
        yield "leaderElection", "needs leaseDuration > renewDeadline > retryPeriod > 0"
    if not config.multi_kueue.worker_lost_timeout:
        yield "multiKueue.workerLostTimeout", "must be more than 0"
    if not config.wait_for_pods_ready.timeout:
        yield "waitForPodsReady.timeout", "must be more than 0"
    if config.admission_fair_sharing and not config.admission_fair_sharing.usage_sampling_interval:
        yield "admissionFairSharing.usageSamplingInterval", "must be more than 0"
    dispatcher = config.multi_kueue.dispatcher_name
    if dispatcher.startswith("kueue.x-k8s.io/") and dispatcher not in (ALL_AT_ONCE, INCREMENTAL):
        yield (
            "multiKueue.dispatcherName",
            f"use {ALL_AT_ONCE}, {INCREMENTAL}, or your own dispatcher's name in your own domain",
        )


# This alias keeps the name of the first release working.
LARGEST_FILE = MAX_FILE_BYTES
