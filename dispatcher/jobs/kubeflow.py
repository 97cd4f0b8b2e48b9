"""The adapters for Kubeflow's PyTorchJob and MPIJob."""

from collections.abc import Sequence
from typing import ClassVar, Self

from dispatcher.api.meta import Model, Resource
from dispatcher.api.workload import PodSetUpdate
from dispatcher.jobs.base import Job, PodGroup
from dispatcher.jobs.submission import Status

_BY_REPLICA = (("podIndexLabel", "training.kubeflow.org/replica-index"),)
_CLEAN_UP = "spec.runPolicy.cleanPodPolicy"


class _Replicas(Model, frozen=True):
    active: int = 0


class _Status(Status, frozen=True):
    replica_statuses: dict[str, _Replicas] | None = None


class KubeflowJob(Job, frozen=True):
    replicas_path: ClassVar[str]
    roles: ClassVar[tuple[str, ...]]

    suspend_path = "spec.runPolicy.suspend"
    managed_by_path = "spec.runPolicy.managedBy"
    ttl_path = "spec.runPolicy.ttlSecondsAfterFinished"
    success_condition = "Succeeded"
    name_label = "training.kubeflow.org/job-name"

    @property
    def reported(self) -> _Status:
        return self.status_as(_Status)

    def pod_groups(self) -> list[PodGroup]:
        paths = {role: f"{self.replicas_path}.{role}" for role in self.roles}
        return [
            PodGroup(
                role, f"{path}.template", self.read(f"{path}.replicas", int, 1), ranks=_BY_REPLICA
            )
            for role, path in paths.items()
            if self.at(path)
        ]

    @property
    def pods_ready(self) -> bool:
        return self.reported.holding("Running") is not None

    @property
    def busy(self) -> bool:
        return any(each.active for each in (self.reported.replica_statuses or {}).values())

    def with_additions(self, additions: Sequence[PodSetUpdate]) -> Self:
        """Also make the operator stop the workers at the end, when their quota is gone."""
        started = super().with_additions(additions)
        leaves_pods = started.at(_CLEAN_UP, "None") == "None"
        return started.but_at({_CLEAN_UP: "Running"}) if leaves_pods else started

    def portable(self) -> Self:
        """On a worker, pods that have ended stay for their logs until the hub deletes the job."""
        job = super().portable()
        return job.but_at({_CLEAN_UP: "Running"}) if job.at(_CLEAN_UP) == "All" else job

    @property
    def pod_priority_class(self) -> str:
        named: str = self.at("spec.runPolicy.schedulingPolicy.priorityClass", "")
        return named or super().pod_priority_class


class PyTorchJob(KubeflowJob, frozen=True):
    resource = Resource("kubeflow.org/v1", "PyTorchJob", "pytorchjobs")
    framework = "kubeflow.org/pytorchjob"
    own_controller = "kubeflow.org/training-operator"
    replicas_path = "spec.pytorchReplicaSpecs"
    roles = ("Master", "Worker")
    oldest_operator = "training-operator 1.9"


class MPIJob(KubeflowJob, frozen=True):
    resource = Resource("kubeflow.org/v2beta1", "MPIJob", "mpijobs")
    framework = "kubeflow.org/mpijob"
    own_controller = "kubeflow.org/mpi-operator"
    replicas_path = "spec.mpiReplicaSpecs"
    roles = ("Launcher", "Worker")
    children = ("Job", "Pod")
    oldest_operator = "mpi-operator 0.6"
