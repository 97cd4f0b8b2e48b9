"""The ML kinds without their operators: small CRDs, jobs, and the status of each stage."""

from typing import NamedTuple

from dispatcher.jobs.jobset import JobSet
from dispatcher.jobs.kubeflow import MPIJob, PyTorchJob
from dispatcher.jobs.ray import RayCluster, RayJob

ML_KINDS = (JobSet, PyTorchJob, MPIJob, RayJob, RayCluster)


def true(type):
    since = "2026-01-01T00:00:00Z"
    condition = {"type": type, "status": "True", "reason": type, "lastTransitionTime": since}
    return {"conditions": [condition | {"message": "scripted"}]}


def replicated(state):
    counts = dict.fromkeys(("active", "ready", "succeeded", "failed", "suspended"), 0)
    return [
        counts | dict.fromkeys(state.split(), 1) | {"name": name} for name in ("workers", "driver")
    ]


class Script(NamedTuple):
    spec: dict
    # The name and count of each pod set.
    pod_sets: list
    ready: dict
    suspended: dict
    succeeded: dict | None
    failed: dict | None


POD = {
    "spec": {
        "containers": [{"name": "main", "image": "main", "resources": {"requests": {"cpu": 0.5}}}]
    }
}
RAY = {
    "headGroupSpec": {"template": POD},
    "workerGroupSpecs": [{"groupName": "GPUs", "replicas": 2, "numOfHosts": 2, "template": POD}],
}


def kubeflow(field, leader):
    return Script(
        {field: {leader: {"template": POD}, "Worker": {"replicas": 3, "template": POD}}},
        [(leader.lower(), 1), ("worker", 3)],
        true("Running") | {"replicaStatuses": {"Worker": {"active": 3}}},
        true("Suspended") | {"replicaStatuses": {"Worker": {}}},
        true("Succeeded") | {"replicaStatuses": {}},
        true("Failed") | {"replicaStatuses": {}},
    )


SCRIPTS = {
    JobSet: Script(
        {
            "replicatedJobs": [
                {
                    "name": "workers",
                    "template": {"spec": {"parallelism": 5, "completions": 3, "template": POD}},
                },
                {"name": "driver", "template": {"spec": {"template": POD}}},
            ]
        },
        [("workers", 3), ("driver", 1)],
        {"replicatedJobsStatus": replicated("active ready")},
        true("Suspended") | {"replicatedJobsStatus": replicated("suspended")},
        true("Completed") | {"replicatedJobsStatus": replicated("succeeded")},
        true("Failed"),
    ),
    PyTorchJob: kubeflow("pytorchReplicaSpecs", "Master"),
    MPIJob: kubeflow("mpiReplicaSpecs", "Launcher"),
    RayJob: Script(
        {"rayClusterSpec": RAY, "shutdownAfterJobFinishes": True},
        [("head", 1), ("gpus", 4), ("submitter", 1)],
        {"jobDeploymentStatus": "Running", "rayClusterStatus": {"state": "ready"}},
        {"jobDeploymentStatus": "Suspended"},
        {"jobDeploymentStatus": "Complete", "jobStatus": "SUCCEEDED"},
        {"jobDeploymentStatus": "Complete", "jobStatus": "FAILED"},
    ),
    RayCluster: Script(
        RAY, [("head", 1), ("gpus", 4)], {"state": "ready"}, {"state": "suspended"}, None, None
    ),
}
