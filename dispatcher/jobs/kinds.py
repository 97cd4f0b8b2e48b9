"""The kinds that hubq has an adapter for."""

from collections.abc import Iterable
from typing import TypeVar

from dispatcher.api.config import Configuration
from dispatcher.api.meta import Object
from dispatcher.api.pods import Pod
from dispatcher.jobs.base import Job
from dispatcher.jobs.batch import BatchJob
from dispatcher.jobs.deployment import Deployment
from dispatcher.jobs.jobset import JobSet
from dispatcher.jobs.kubeflow import MPIJob, PyTorchJob
from dispatcher.jobs.pod import PodJob
from dispatcher.jobs.ray import RayCluster, RayJob
from dispatcher.jobs.submission import Submission

P = TypeVar("P", bound=Pod)

KINDS: tuple[type[Job], ...] = (BatchJob, PodJob, JobSet, PyTorchJob, MPIJob, RayJob, RayCluster)


def enabled(config: Configuration) -> tuple[type[Job], ...]:
    """Return the kinds that get Workloads."""
    frameworks = set(config.integrations.frameworks)
    if Deployment.framework in frameworks:
        frameworks.add(PodJob.framework)
    return tuple(kind for kind in KINDS if kind.framework in frameworks)


def intercepted(config: Configuration) -> tuple[type[Submission], ...]:
    """Return the kinds that the webhook sees."""
    deployments = Deployment.framework in config.integrations.frameworks
    return (*enabled(config), Deployment) if deployments else enabled(config)


def unsupported(config: Configuration) -> list[str]:
    known = {Deployment.framework, *(kind.framework for kind in KINDS)}
    return [name for name in config.integrations.frameworks if name not in known]


def parent_kind(child: Object) -> type[Job] | None:
    """Return the kind of an object's controller, if that is a job which creates such objects."""
    owner = child.owner
    parents = (kind for kind in KINDS if owner and owner.is_a(kind.resource))
    return next((kind for kind in parents if child.resource.kind in kind.children), None)


def intermediate(config: Configuration) -> list[type[Job]]:
    """Return the kinds that are not enabled, but stand between an enabled job and its pods."""
    queued = enabled(config)
    created = {name for kind in queued for name in kind.children} - {Pod.resource.kind}
    return [kind for kind in KINDS if kind.resource.kind in created and kind not in queued]


def pods_of(job: str, labelled: Iterable[P]) -> list[P]:
    """Drop a clone's pods from those that have a job's labels. `job` is `Kind/name`."""
    kind_name, _, name = job.partition("/")
    kind = next((each for each in KINDS if each.resource.kind == kind_name), None)
    return [pod for pod in labelled if kind is None or kind.is_origin_of(pod, name)]
