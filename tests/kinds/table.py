"""One row for each kind: a small job of it, and what its operator reports at each stage."""

from collections.abc import Callable
from typing import NamedTuple

from msgspec import convert

from dispatcher.api import names
from dispatcher.api.declarations import KindDeclaration
from dispatcher.jobs import declared
from dispatcher.jobs.appwrapper import AppWrapper
from dispatcher.jobs.batch import BatchJob
from dispatcher.jobs.jobset import JobSet
from dispatcher.jobs.kubeflow import JAXJob, MPIJob, PaddleJob, PyTorchJob, TFJob, XGBoostJob
from dispatcher.jobs.leaderworkerset import LeaderWorkerSet
from dispatcher.jobs.pod import PodJob
from dispatcher.jobs.ray import RayCluster, RayJob, RayService
from dispatcher.jobs.spark import SparkApplication
from dispatcher.jobs.statefulset import StatefulSet
from dispatcher.jobs.trainjob import TrainingRuntime, TrainJob
from tests.fleet.basics import pod_template
from tests.fleet.operators import SCRIPTS, true

NAME, SETTINGS_MAP = "train", "settings"
# It has the name of Kubernetes' own kind, in another group.
DECLARATION = {
    "apiVersion": "example.com/v1",
    "kind": "Job",
    "suspend": "spec.paused",
    "managedBy": "spec.managedBy",
    "podSets": [
        {
            "template": "spec.tasks.*.template",
            "count": "spec.tasks.*.replicas",
            "namePath": "spec.tasks.*.name",
        }
    ],
    "succeeded": [{"path": "status.phase", "values": ["Completed"]}],
    "failed": [{"path": "status.phase", "values": ["Failed", "Aborted"]}],
    "ready": [{"path": "status.phase", "values": ["Running"]}],
    "active": [{"path": "status.running"}],
    "nameLabel": "example.com/job-name",
}
Declared = declared.kind_for(convert(DECLARATION, KindDeclaration))


class Row(NamedTuple):
    kind: type
    # It makes the job's objects, without their metadata, from a function that makes a template.
    objects: Callable
    # The name and count of each pod set. A pod group's have no fixed names.
    pod_sets: list
    # The name of its operator, unless Kubernetes itself runs it.
    operator: str = ""
    # By stage: the status that the operator reports.
    statuses: dict = {}
    # What the operator's pods have besides the labels of their template.
    pod_labels: dict = {}
    heeds_managed_by: bool = True
    ends: bool = True
    workloads: int = 1
    # How commands name it.
    word: str = ""

    @property
    def reference(self):
        return f"{self.word or self.kind.resource.kind.lower()}/{NAME}"

    @property
    def pods(self):
        return self.workloads * sum(count for _, count in self.pod_sets)


def templates(annotations=None):
    """Each pod needs a ConfigMap, and runs until the test ends it."""

    def template(container="main", restarts="Never"):
        made = pod_template(cpu="250m", restartPolicy=restarts)
        made["metadata"]["annotations"] |= annotations or {}
        needs = {"name": container, "envFrom": [{"configMapRef": {"name": SETTINGS_MAP}}]}
        made["spec"]["containers"][0] |= needs
        return made

    return template


def one(spec):
    return lambda pod: [{"spec": spec(pod)}]


def stages(script):
    return {each: getattr(script, each) for each in ("ready", "suspended", "succeeded")}


def kubeflow(kind, container, roles, operator="training-operator"):
    def spec(pod):
        replicas = {
            role: {"replicas": count, "restartPolicy": "Never", "template": pod(container)}
            for role, count in roles.items()
        }
        return {kind.replicas_path.removeprefix("spec."): replicas}

    pod_sets = [(role.lower(), count) for role, count in roles.items()]
    return Row(kind, one(spec), pod_sets, operator, stages(SCRIPTS[PyTorchJob]))


def group_of(size, pod, name=NAME):
    made = pod()
    made["metadata"]["annotations"][names.GROUP_SIZE] = str(size)
    marks = made["metadata"] | {"labels": {names.POD_GROUP: name}}
    return [made | {"metadata": marks | {"name": f"{name}-{n}"}} for n in range(size)]


def indexed(pods, pod):
    return {"parallelism": pods, "completions": pods, "completionMode": "Indexed", "template": pod}


def jobs_in(name, state):
    counts = dict.fromkeys(("active", "ready", "succeeded", "failed", "suspended"), 0)
    return [counts | dict.fromkeys(state.split(), 1) | {"name": name}]


def job_set_stages(field, name, success):
    return {
        "ready": {field: jobs_in(name, "active ready")},
        "suspended": true("Suspended") | {field: jobs_in(name, "suspended")},
        "succeeded": true(success) | {field: jobs_in(name, "succeeded")},
    }


def train_job(pod):
    step = {"labels": {"trainer.kubeflow.org/trainjob-ancestor-step": "trainer"}}
    nodes = {"name": "node", "template": {"metadata": step, "spec": {"template": pod("node")}}}
    runtime = {
        "apiVersion": TrainingRuntime.resource.api_version,
        "kind": TrainingRuntime.resource.kind,
        "metadata": {"labels": {"trainer.kubeflow.org/framework": "torch"}},
        "spec": {"mlPolicy": {"torch": {}}, "template": {"spec": {"replicatedJobs": [nodes]}}},
    }
    reference = {"name": NAME, "kind": runtime["kind"]}
    return [runtime, {"spec": {"runtimeRef": reference, "trainer": {"numNodes": 2}}}]


def ray(pod):
    workers = {"groupName": "gpus", "replicas": 1, "minReplicas": 1, "maxReplicas": 1}
    return {
        "headGroupSpec": {"template": pod()},
        "workerGroupSpecs": [workers | {"template": pod()}],
    }


def spark(pod):
    def role():
        made = pod()
        given = {"envFrom": made["spec"]["containers"][0]["envFrom"], "memory": "512m"}
        return given | {"coreRequest": "250m", "annotations": made["metadata"]["annotations"]}

    return {
        "type": "Scala",
        "mode": "cluster",
        "sparkVersion": "4.0.0",
        "image": "spark",
        "mainClass": "Main",
        "mainApplicationFile": "local:///main.jar",
        "driver": role(),
        "executor": role() | {"instances": 1},
    }


def spark_state(state, **more):
    return {"applicationState": {"state": state}, "driverInfo": {}} | more


def stateful_set(pod):
    template, labels = pod(restarts="Always"), {"app": NAME}
    template["metadata"]["labels"] = labels
    return {"replicas": 2, "selector": {"matchLabels": labels}, "template": template}


def leader_worker_set(pod):
    both = {f"{role}Template": pod(restarts="Always") for role in ("leader", "worker")}
    return {"replicas": 2, "leaderWorkerTemplate": both | {"size": 2}}


def wrapper(pod):
    job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "wrapped"}}
    return {"components": [{"template": job | {"spec": indexed(2, pod())}}]}


def holds(*types):
    return {"conditions": [true(each)["conditions"][0] for each in types]}


RAY_PODS, OF_RAY = [("head", 1), ("gpus", 1)], {"ray.io/cluster": f"{NAME}-abcde"}
ROWS = {
    "Job": Row(BatchJob, one(lambda pod: indexed(2, pod())), [("main", 2)]),
    "Pod": Row(PodJob, lambda pod: [pod()], [("main", 1)]),
    "PodGroup": Row(PodJob, lambda pod: group_of(2, pod), [(None, 2)], word="podgroup"),
    "StatefulSet": Row(StatefulSet, one(stateful_set), [("main", 2)], ends=False),
    "LeaderWorkerSet": Row(
        LeaderWorkerSet,
        one(leader_worker_set),
        [("leader", 1), ("worker", 1)],
        "lws",
        ends=False,
        workloads=2,
    ),
    "JobSet": Row(
        JobSet,
        one(
            lambda pod: {"replicatedJobs": [{"name": "a", "template": {"spec": indexed(2, pod())}}]}
        ),
        [("a", 2)],
        "jobset",
        job_set_stages("replicatedJobsStatus", "a", "Completed"),
    ),
    "PyTorchJob": kubeflow(PyTorchJob, "pytorch", {"Master": 1, "Worker": 1}),
    "TFJob": kubeflow(TFJob, "tensorflow", {"Chief": 1, "Worker": 1}),
    "JAXJob": kubeflow(JAXJob, "jax", {"Worker": 2})._replace(heeds_managed_by=False),
    "XGBoostJob": kubeflow(XGBoostJob, "xgboost", {"Master": 1, "Worker": 1}),
    "PaddleJob": kubeflow(PaddleJob, "paddle", {"Worker": 2}),
    "MPIJob": kubeflow(MPIJob, "main", {"Launcher": 1, "Worker": 1}, "mpi-operator"),
    "TrainJob": Row(
        TrainJob,
        train_job,
        [("node", 2)],
        "trainer",
        job_set_stages("jobsStatus", "node", "Complete"),
    ),
    "RayCluster": Row(
        RayCluster, one(ray), RAY_PODS, "kuberay", stages(SCRIPTS[RayCluster]), ends=False
    ),
    "RayJob": Row(
        RayJob,
        one(
            lambda pod: {
                "entrypoint": "true",
                "rayClusterSpec": ray(pod),
                "submitterPodTemplate": pod(),
                "shutdownAfterJobFinishes": True,
            }
        ),
        [*RAY_PODS, ("submitter", 1)],
        "kuberay",
        stages(SCRIPTS[RayJob]),
        OF_RAY,
    ),
    "RayService": Row(
        RayService,
        one(lambda pod: {"rayClusterConfig": ray(pod), "serveConfigV2": "applications: []"}),
        RAY_PODS,
        "kuberay",
        {"ready": true("Ready"), "suspended": true("Suspended")},
        OF_RAY,
        ends=False,
    ),
    "AppWrapper": Row(
        AppWrapper,
        one(wrapper),
        [(f"{NAME}-0", 2)],
        "appwrapper",
        {
            "ready": {"phase": "Running"} | holds("QuotaReserved", "PodsReady"),
            "suspended": {"phase": "Suspended"},
            "succeeded": {"phase": "Succeeded"},
        },
    ),
    "SparkApplication": Row(
        SparkApplication,
        one(spark),
        [("driver", 1), ("executor", 1)],
        "spark-operator",
        {
            "ready": spark_state("RUNNING", executorState={"one": "RUNNING"}),
            "suspended": spark_state("SUSPENDED"),
            "succeeded": spark_state("COMPLETED"),
        },
    ),
    "declared": Row(
        Declared,
        one(lambda pod: {"tasks": [{"name": n, "template": pod()} for n in ("a", "b")]}),
        [("a", 1), ("b", 1)],
        "declared",
        {
            "ready": {"phase": "Running", "running": 2},
            "suspended": {"phase": "Paused"},
            "succeeded": {"phase": "Completed"},
        },
        word="job.example.com",
    ),
}
