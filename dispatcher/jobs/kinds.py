"""The kinds that hubq has an adapter for."""

from dispatcher.api.config import Configuration
from dispatcher.jobs.base import Job
from dispatcher.jobs.batch import BatchJob
from dispatcher.jobs.deployment import Deployment
from dispatcher.jobs.jobset import JobSet
from dispatcher.jobs.kubeflow import MPIJob, PyTorchJob
from dispatcher.jobs.pod import PodJob
from dispatcher.jobs.ray import RayCluster, RayJob
from dispatcher.jobs.submission import Submission

KINDS: tuple[type[Job], ...] = (BatchJob, PodJob, JobSet, PyTorchJob, MPIJob, RayJob, RayCluster)


def enabled(config: Configuration) -> tuple[type[Job], ...]:
    """Those that get Workloads."""
    frameworks = set(config.integrations.frameworks)
    if Deployment.framework in frameworks:
        frameworks.add(PodJob.framework)
    return tuple(kind for kind in KINDS if kind.framework in frameworks)


def intercepted(config: Configuration) -> tuple[type[Submission], ...]:
    """Those that the webhook sees."""
    deployments = Deployment.framework in config.integrations.frameworks
    return (*enabled(config), Deployment) if deployments else enabled(config)


def unsupported(config: Configuration) -> list[str]:
    known = {Deployment.framework, *(kind.framework for kind in KINDS)}
    return [name for name in config.integrations.frameworks if name not in known]
