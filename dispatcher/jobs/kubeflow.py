"""The kinds of Kubeflow's training operator and MPI operator. They differ only in their names."""

from collections.abc import Iterator
from typing import Any, ClassVar

from dispatcher.api.declarations import DeclaredPodSet, KindDeclaration, Replacement, StatusTest
from dispatcher.api.documents import Json
from dispatcher.api.meta import Resource
from dispatcher.jobs.declared import DeclaredJob

_CLEAN_UP = "spec.runPolicy.cleanPodPolicy"


class KubeflowJob(DeclaredJob, frozen=True):
    replicas_path: ClassVar[str]
    roles: ClassVar[tuple[str, ...]]

    own_controller = "kubeflow.org/training-operator"
    oldest_operator = "training-operator 1.9"

    def __init_subclass__(cls, **options: Any) -> None:
        paths = {role: f"{cls.replicas_path}.{role}" for role in cls.roles}
        cls.declaration = KindDeclaration(
            api_version=cls.resource.api_version,
            kind=cls.resource.kind,
            plural=cls.resource.plural,
            suspend="spec.runPolicy.suspend",
            managed_by="spec.runPolicy.managedBy",
            own_controller=cls.own_controller,
            pod_sets=tuple(
                DeclaredPodSet(f"{path}.template", f"{path}.replicas", role)
                for role, path in paths.items()
            ),
            succeeded=(StatusTest("Succeeded"),),
            failed=(StatusTest("Failed"),),
            ready=(StatusTest("Running"),),
            active=(StatusTest(path="status.replicaStatuses.*.active"),),
            ttl="spec.runPolicy.ttlSecondsAfterFinished",
            priority_class="spec.runPolicy.schedulingPolicy.priorityClass",
            children=cls.children,
            name_label="training.kubeflow.org/job-name",
            rank_label="training.kubeflow.org/replica-index",
            # The operator must stop the workers at the end, when their quota is gone.
            on_start=(Replacement(_CLEAN_UP, ("", "None"), by="Running"),),
            # On a worker, pods that have ended stay for their logs until the hub deletes the job.
            on_worker=(Replacement(_CLEAN_UP, ("All",), by="Running"),),
        )
        super().__init_subclass__(**options)

    def flaws(self) -> Iterator[str]:
        """The operator takes a role in any case, and would run pods that are not charged."""
        for role in sorted(self.read(self.replicas_path, Json, {}).keys() - set(self.roles)):
            yield f"{self.replicas_path} has the role {role!r}: use {', '.join(self.roles)}"
        yield from super().flaws()


class PyTorchJob(KubeflowJob, frozen=True):
    resource = Resource("kubeflow.org/v1", "PyTorchJob", "pytorchjobs")
    replicas_path = "spec.pytorchReplicaSpecs"
    roles = ("Master", "Worker")


class TFJob(KubeflowJob, frozen=True):
    resource = Resource("kubeflow.org/v1", "TFJob", "tfjobs")
    replicas_path = "spec.tfReplicaSpecs"
    roles = ("Chief", "Master", "PS", "Worker", "Evaluator")


class JAXJob(KubeflowJob, frozen=True):
    """Its operator ignores `managedBy`, so a dispatched one stays suspended on the hub."""

    resource = Resource("kubeflow.org/v1", "JAXJob", "jaxjobs")
    replicas_path = "spec.jaxReplicaSpecs"
    roles = ("Worker",)
    has_managed_by = False

    @property
    def is_kept_at_rest(self) -> bool:
        return self.reported.holding("Suspended") is not None

    @property
    def waiting(self) -> bool:
        return self.suspended and not self.busy


class XGBoostJob(KubeflowJob, frozen=True):
    resource = Resource("kubeflow.org/v1", "XGBoostJob", "xgboostjobs")
    replicas_path = "spec.xgbReplicaSpecs"
    roles = ("Master", "Worker")


class PaddleJob(KubeflowJob, frozen=True):
    resource = Resource("kubeflow.org/v1", "PaddleJob", "paddlejobs")
    replicas_path = "spec.paddleReplicaSpecs"
    roles = ("Master", "Worker")


class MPIJob(KubeflowJob, frozen=True):
    resource = Resource("kubeflow.org/v2beta1", "MPIJob", "mpijobs")
    replicas_path = "spec.mpiReplicaSpecs"
    roles = ("Launcher", "Worker")
    own_controller = "kubeflow.org/mpi-operator"
    children = ("Job", "Pod")
    oldest_operator = "mpi-operator 0.6"
