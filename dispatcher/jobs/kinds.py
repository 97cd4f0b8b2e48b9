"""The kinds of job: those that hubq has an adapter for, and those that a configuration adds."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

from dispatcher.api import names
from dispatcher.api.config import Configuration
from dispatcher.api.declarations import ExternalFramework, OwnKinds
from dispatcher.api.meta import Key, Object
from dispatcher.api.pods import Pod
from dispatcher.jobs import declared, external
from dispatcher.jobs.appwrapper import AppWrapper
from dispatcher.jobs.base import Job
from dispatcher.jobs.batch import BatchJob
from dispatcher.jobs.composite import Composite
from dispatcher.jobs.deployment import Deployment, ReplicaSet
from dispatcher.jobs.jobset import JobSet
from dispatcher.jobs.kubeflow import JAXJob, MPIJob, PaddleJob, PyTorchJob, TFJob, XGBoostJob
from dispatcher.jobs.leaderworkerset import LeaderWorkerReplica
from dispatcher.jobs.pod import PodJob
from dispatcher.jobs.pod_group import GroupOfPods
from dispatcher.jobs.ray import RayCluster, RayJob, RayService
from dispatcher.jobs.serving import ServingSet
from dispatcher.jobs.spark import SparkApplication
from dispatcher.jobs.statefulset import StatefulSetJob
from dispatcher.jobs.submission import Submission
from dispatcher.jobs.trainjob import TrainJob

P = TypeVar("P", bound=Pod)

# Each job of these kinds is one stored object.
KINDS: tuple[type[Job], ...] = (
    *(BatchJob, PodJob, JobSet, PyTorchJob, MPIJob, RayJob, RayCluster),
    *(TFJob, JAXJob, XGBoostJob, PaddleJob, TrainJob, RayService, AppWrapper, SparkApplication),
)
COMPOSITE_KINDS: tuple[type[Composite], ...] = (GroupOfPods, StatefulSetJob, LeaderWorkerReplica)
BUILT_IN: tuple[type[Job], ...] = (*KINDS, *COMPOSITE_KINDS)

_BY_NAME = {kind.resource.qualified_kind: kind for kind in BUILT_IN}
_IMPLY_PODS = {Deployment.framework, StatefulSetJob.framework, LeaderWorkerReplica.framework}


def added_by(own: OwnKinds) -> tuple[type[Job], ...]:
    externals = (external.kind_for(each.resource) for each in own.external)
    return (*map(declared.kind_for, own.declared), *externals)


def with_own(built_in: Iterable[type[Job]], own: OwnKinds) -> tuple[type[Job], ...]:
    """Add the configured kinds, each of which replaces a built-in namesake."""
    listed = (*built_in, *added_by(own))
    return tuple({kind.resource.qualified_kind: kind for kind in listed}.values())


def enabled(config: Configuration) -> tuple[type[Job], ...]:
    """Return the kinds whose jobs hubq follows."""
    frameworks = set(config.integrations.frameworks)
    if frameworks & _IMPLY_PODS:
        frameworks.add("pod")
    return with_own((kind for kind in BUILT_IN if kind.framework in frameworks), config.own_kinds)


def stored(jobs: Iterable[type[Job]]) -> list[type[Submission]]:
    """Return the kinds of the objects that such jobs consist of."""
    found: list[type[Submission] | None] = []
    for kind in jobs:
        found += (kind.parent_kind, PodJob) if issubclass(kind, Composite) else (kind,)
    return list(dict.fromkeys(filter(None, found)))


def intercepted(config: Configuration) -> tuple[type[Submission], ...]:
    """Return the kinds that the webhook sees."""
    queued = stored(kind for kind in enabled(config) if not kind.is_external)
    deployments = Deployment.framework in config.integrations.frameworks
    return (*queued, Deployment) if deployments else tuple(queued)


def unsupported(config: Configuration) -> list[str]:
    known = {Deployment.framework, *(kind.framework for kind in BUILT_IN)}
    return [name for name in config.integrations.frameworks if name not in known]


def as_seen_by(program: names.Program, config: Configuration) -> Configuration:
    """On a worker, a hub's external framework is like any kind that makes its own Workloads."""
    sent = tuple(each.name for each in config.multi_kueue.external_frameworks)
    if program == names.MANAGER or not sent:
        return config
    own = tuple(dict.fromkeys((*config.integrations.external_frameworks, *sent)))
    return config.but(
        integrations=config.integrations.but(external_frameworks=own),
        multi_kueue=config.multi_kueue.but(external_frameworks=()),
    )


def place_of(
    pod: PodJob, among: Sequence[type[Composite]] = COMPOSITE_KINDS
) -> tuple[type[Composite], Key] | None:
    """Return the job that a Pod is a member of. A set comes first: it may name a group too."""
    keys = ((kind, kind.key_for(pod)) for kind in reversed(among))
    return next(((kind, key) for kind, key in keys if key), None)


def first_job_of(submitted: Submission) -> Job | None:
    """Return an object as a job, or a set's first job. A Deployment has none."""
    if not isinstance(submitted, ServingSet):
        return submitted if isinstance(submitted, Job) else None
    kind = next(each for each in COMPOSITE_KINDS if each.parent_kind is type(submitted))
    keys = kind.keys_in(submitted) or [Key("", "")]
    return kind.of_parts(keys[0], submitted, ())


def parents(config: Configuration) -> list[type[Submission]]:
    """Return the kinds whose quota covers the objects that they create."""
    others = map(ExternalFramework, config.integrations.external_frameworks)
    return stored((*enabled(config), *(external.kind_for(each.resource) for each in others)))


def parent_kind(child: Object) -> type[Job] | None:
    """Return the kind of an object's controller, if that is a job which creates such objects."""
    kind = _BY_NAME.get(child.owner.qualified_kind) if child.owner else None
    return kind if kind and kind.may_create(child.resource.kind) else None


ANY_BETWEEN: list[type[Submission]] = [*stored(BUILT_IN), Deployment, ReplicaSet]


def intermediate(config: Configuration) -> list[type[Submission]]:
    """Return the kinds that are not enabled, but stand between an enabled job and its pods."""
    known = parents(config)
    others = [kind for kind in ANY_BETWEEN if kind not in known]
    found: list[type[Submission]] = []
    for parent in known:  # This list grows while it is read.
        for kind in others:
            is_for_pods = kind is PodJob and not parent.children_of_pods
            if parent.may_create(kind.resource.kind) and not is_for_pods and kind not in found:
                found.append(kind)
                known.append(kind)
    return found


def spelling(qualified_kind: str) -> str:
    """Return a kind as commands spell it, which is with its group only if it has a namesake."""
    kind = qualified_kind.partition(".")[0]
    return (qualified_kind if kind in _BY_NAME else kind).lower()


def pods_of(job: str, labelled: Iterable[P], own: Iterable[type[Job]] = ()) -> list[P]:
    """Drop a clone's pods from those that have a job's labels. `job` is `Kind/name`."""
    kind_name, _, name = job.partition("/")
    configured = (each for each in own if each.resource.qualified_kind == kind_name)
    kind = next(configured, _BY_NAME.get(kind_name))
    return [pod for pod in labelled if kind is None or kind.is_origin_of(pod, name)]
