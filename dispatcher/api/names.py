"""The labels, annotations, finalizers and controller names that hubq reads or writes."""

from typing import Literal

KUEUE_GROUP = "kueue.x-k8s.io"
KUEUE_API = f"{KUEUE_GROUP}/v1beta2"

# Set by users, on jobs.
QUEUE = "kueue.x-k8s.io/queue-name"
PRIORITY_CLASS = "kueue.x-k8s.io/priority-class"
MAX_EXECUTION_TIME = "kueue.x-k8s.io/max-exec-time-seconds"
PREBUILT_WORKLOAD = "kueue.x-k8s.io/prebuilt-workload-name"
GATED_BY = "kueue.x-k8s.io/admission-gated-by"
MIN_PARALLELISM = "kueue.x-k8s.io/job-min-parallelism"
COMPLETIONS_FOLLOW = "kueue.x-k8s.io/job-completions-equal-parallelism"
ELASTIC = "kueue.x-k8s.io/elastic-job"
PROVISIONING_PREFIX = "provreq.kueue.x-k8s.io/"
CLUSTERS = "hubq.dev/clusters"
CLUSTER_SELECTOR = "hubq.dev/cluster-selector"
PINS = (CLUSTERS, CLUSTER_SELECTOR)
# Set by `hubq move`. Unlike a pin, these also evict a job from a worker that they rule out.
MOVE_TO = "hubq.dev/move-to"
AVOID_CLUSTERS = "hubq.dev/avoid-clusters"
# "true" makes a Job run all its completions again after an eviction.
START_AFRESH = "hubq.dev/start-afresh"
# Each is the time of the last `hubq hold` or `hubq resume`. The later one counts.
HELD_AT = "hubq.dev/held-at"
RESUME = "hubq.dev/resumed-at"
# "true" holds a job until its first resume.
HOLD = "hubq.dev/hold"

# Set by the webhook, on jobs.
SUBMITTED_BY = "hubq.dev/submitted-by"

# A LocalQueue or WorkloadPriorityClass of this name is given to new jobs that name none.
DEFAULT = "default"

# On Pods that are queued one by one. The first is both a label and a finalizer.
MANAGED = "kueue.x-k8s.io/managed"
SUSPENDING_PARENT = "kueue.x-k8s.io/pod-suspending-parent"
ADMISSION_GATE = "kueue.x-k8s.io/admission"
TOPOLOGY_GATE = "kueue.x-k8s.io/topology"

# On the Pods of a group. The first is a label.
POD_GROUP = "kueue.x-k8s.io/pod-group-name"
GROUP_SIZE = "kueue.x-k8s.io/pod-group-total-count"
ROLE = "kueue.x-k8s.io/role-hash"
FAST_ADMISSION = "kueue.x-k8s.io/pod-group-fast-admission"
SERVING = "kueue.x-k8s.io/pod-group-serving"
RETRIABLE = "kueue.x-k8s.io/retriable-in-group"
GROUP_INDEX = "kueue.x-k8s.io/pod-group-pod-index"
GROUP_INDEX_LABEL = "kueue.x-k8s.io/pod-group-pod-index-label"
# On such a Pod on a worker: its hub is about to delete it, so its end is no result.
STOPPING = "hubq.dev/stopping"

# On the templates of a StatefulSet or a LeaderWorkerSet: a label with its name, and a digest of
# what its owner has written.
SET = "hubq.dev/set"
REVISION = "hubq.dev/revision"
# On such a set on a worker: a digest of the hub's settings that it has been given.
PASSED_EDITS = "hubq.dev/passed-edits"
# On the Pods of a LeaderWorkerSet that a hub has sent: the UID of the hub's set.
HUB_SET = "hubq.dev/hub-set-uid"
# On a LeaderWorkerSet on a worker, followed by an index: the marks of a replica that may run there.
REPLICA_PREFIX = "hubq.dev/replica."
# On a TrainJob: its runtime, as it was when the job was queued.
RUNTIME = "hubq.dev/runtime"

# On pod templates.
UNCONSTRAINED = "kueue.x-k8s.io/podset-unconstrained-topology"
INDEX_OFFSET = "kueue.x-k8s.io/pod-index-offset"

# On Nodes.
HOSTNAME = "kubernetes.io/hostname"

# On a ClusterQueue: "true", or the flavors whose jobs must fit on its cluster's nodes.
# On a managed worker's MultiKueueCluster or on a ResourceFlavor, "false" turns that off.
NODE_FIT = "hubq.dev/node-fit"
# On a copy: the short names of the nodes that its hub keeps for another job.
AVOID_NODES = "hubq.dev/avoid-nodes"
# On a pod that is not pinned to its node: the hostname that it was meant for.
MEANT_FOR = "hubq.dev/meant-for"
# The Lease in which an agent tells of its nodes, and the annotation that holds the summary.
NODES_LEASE = "hubq-nodes"
NODE_SUMMARY = "hubq.dev/node-summary"
# On a heartbeat: its own time, which an agent that knows nothing of nodes does not keep up.
KNOWS_NODES = "hubq.dev/knows-nodes"

# Set by operators, on a MultiKueueConfig.
STRATEGY = "hubq.dev/strategy"
ROUND_TIMEOUT = "hubq.dev/round-timeout"
KEEP_FINISHED = "hubq.dev/keep-finished"
# Set on a MultiKueueConfig, or on a job.
ON_WORKER_LOST = "hubq.dev/on-worker-lost"

# Set by operators, on a MultiKueueCluster.
CORDON = "hubq.dev/cordon"
# Set there by the `hubq` command: what it made on the worker, and what it asks of the manager.
ACCOUNT = "hubq.dev/account"
CLUSTER_ID = "hubq.dev/cluster-id"
EXAMINE = "hubq.dev/examine"
LEAVE = "hubq.dev/leave"
# "true" on a managed worker, and "false" on one that was managed and still has hubq's objects.
MANAGED_WORKER = "hubq.dev/managed"
# The namespaces that the hub may use on a worker, and the quota that a managed one lends.
NAMESPACES = "hubq.dev/namespaces"
QUOTA = "hubq.dev/quota"

# Set by anyone on a ConfigMap, Secret or ServiceAccount: "true" keeps it from being copied.
KEEP_ON_HUB = "hubq.dev/keep-on-hub"

# On a Namespace: "false" keeps its jobs' logs out of the history.
KEEP_LOGS = "hubq.dev/keep-logs"

# Set by operators, on a ClusterQueue or a Cohort: Automated or Manual.
QUOTA_MANAGEMENT = "hubq.dev/quota-management"
# On one whose quota is automated: the workers that it is the sum of.
QUOTA_FROM = "hubq.dev/quota-from"
# On a Cohort whose quota is automated: all that the fleet has.
CAPACITY = "hubq.dev/capacity"
# Set by operators, on a ClusterQueue in such a Cohort: its percentages of that.
SHARE = "hubq.dev/share"
# On such a queue: when its share last shrank while it had jobs, and what the share was.
SHRUNK_AT = "hubq.dev/shrunk-at"
SHARE_BEFORE = "hubq.dev/share-before"

# On a job: where it runs or why it waits, for `kubectl describe`.
STATUS = "hubq.dev/status"
# On a job, for as long as hubq cannot read its Workload, or cannot write to either.
PROBLEM = "hubq.dev/problem"

# On Workloads.
JOB_UID = "kueue.x-k8s.io/job-uid"
CREATED = "hubq.dev/created"
POD_SETS_DIGEST = "hubq.dev/pod-sets-digest"
# The priority that its class gave it. A different `spec.priority` was set by a person.
CLASS_PRIORITY = "hubq.dev/class-priority"
# It is there for as long as the Workload is inactive because its job is held.
HELD = "hubq.dev/held"
# It says why the Workload's job has no use for quota now, as when a group lacks pods.
ON_HOLD = "hubq.dev/on-hold"
IS_GROUP = "kueue.x-k8s.io/is-group-workload"
REPLICA_INDEX = "kueue.x-k8s.io/component-workload-index"
IN_USE = "kueue.x-k8s.io/resource-in-use"

# On the pods of a started job.
POD_SET = "kueue.x-k8s.io/podset"
LOCAL_QUEUE = "kueue.x-k8s.io/local-queue-name"
CLUSTER_QUEUE = "kueue.x-k8s.io/cluster-queue-name"
DISPATCHED_POD = "kueue.x-k8s.io/multikueue-worker-workload-pod"
WORKLOAD = "kueue.x-k8s.io/workload"
WORKLOAD_UID = "hubq.dev/workload-uid"

# On what a hub creates on a worker.
ORIGIN = "kueue.x-k8s.io/multikueue-origin"
HUB_WORKLOAD = "hubq.dev/hub-workload-uid"
CYCLE = "hubq.dev/cycle"
CLUSTER = "hubq.dev/cluster"
FENCE_SECONDS = "hubq.dev/fence-seconds"
# The UID of the hub's namespace kube-system, which tells apart hubs that have the same origin.
HUB = "hubq.dev/hub"
# The kind, namespace and name that the hub created it under. A clone keeps it, and differs.
CREATED_AS = "hubq.dev/created-as"
# On a copy: the one job that may adopt it, and the flavors that its hub has no quota for.
FOR_JOB = "hubq.dev/for-job"
EXCLUDED_FLAVORS = "hubq.dev/excluded-flavors"
# On a Job that has moved: how many of its completions were done, and how many pods had failed.
PROGRESS_BEFORE = "hubq.dev/progress-before"
# On a copy whose ConfigMaps, Secrets and ServiceAccount the hub sends once it has won.
HUB_PROVIDES = "hubq.dev/hub-provides"
# On all else that a hub makes on a managed worker: the name of its ClusterQueue there.
POOL = "hubq.dev/pool"
# The ResourceQuota that tells a hub for a moment whether a namespace there is empty.
COUNTING_QUOTA = "hubq-count"
# On a dependency there: the UID and the version of the hub's object.
COPIED_FROM = "hubq.dev/copied-from"

# On a Workload or a job. It is set only to make a write fail that may still be under way.
SEAL = "hubq.dev/seal"

# The Lease that an agent writes its heartbeat into, and the annotation with its version.
BEAT = "hubq-beat"
VERSION = "hubq.dev/version"

# The controller of a MultiKueue check, the `managedBy` of its jobs, and the gate on its copies.
MULTIKUEUE = "kueue.x-k8s.io/multikueue"
PROVISIONING_REQUEST = "kueue.x-k8s.io/provisioning-request"

LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"

# The ClusterRole that lists a hub's own kinds of job for everyone, and the annotation that does.
KINDS_ROLE = "hubq-kinds"
KINDS = "hubq.dev/kinds"

# On all that the Helm chart installs.
CHART_ROLE = "hubq.dev/chart-role"

FIELD_MANAGER = "hubq"

Program = Literal["hubq-manager", "hubq-agent"]
MANAGER: Program = "hubq-manager"
AGENT: Program = "hubq-agent"
# The history server, and the Secret through which the manager finds and trusts it.
HISTORY = "hubq-history"
HISTORY_URL = "hubq.dev/history-url"
# The variable that holds the URL of its database, if that is not a file.
DATABASE_VARIABLE = "HUBQ_HISTORY_DATABASE_URL"
WEBHOOK_PATH = "/admit"
LABELLED_WEBHOOK = "jobs.hubq.dev"
UNLABELLED_WEBHOOK = "unlabelled.jobs.hubq.dev"

# The aggregated API that relays logs, and its APIService.
LOGS_GROUP = "logs.hubq.dev"
LOGS_VERSION = "v1alpha1"
LOGS_API = f"{LOGS_GROUP}/{LOGS_VERSION}"
LOGS_SERVICE = f"{LOGS_VERSION}.{LOGS_GROUP}"
VISIBILITY_GROUP = f"visibility.{KUEUE_GROUP}"
VISIBILITY_API = f"{VISIBILITY_GROUP}/v1beta2"
VISIBILITY_SERVICE = f"v1beta2.{VISIBILITY_GROUP}"


def certificate_secret(program: Program) -> str:
    return f"{program}-webhook-certificate"
