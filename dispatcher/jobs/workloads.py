"""The Workload that stands for a job."""

import hashlib
from collections.abc import Sequence

import msgspec

from dispatcher.api import names
from dispatcher.api.documents import Json
from dispatcher.api.meta import Instant, Metadata, decode
from dispatcher.api.workload import PodSet, Workload, WorkloadSpec
from dispatcher.jobs.base import Job

_LONGEST_STEM = 247


def workload_name(job: Job) -> str:
    """The same name as Kueue gives it, so that neither makes a second one for a job."""
    kind, group = job.resource.kind, job.resource.group
    identity = "\n".join((kind, group, job.name, job.uid))
    digest = hashlib.sha1(identity.encode(), usedforsecurity=False).hexdigest()
    return f"{f'{kind.lower()}-{job.name}'[:_LONGEST_STEM].rstrip('.')}-{digest[:5]}"


def workload_for(job: Job, now: Instant) -> Workload:
    metadata = Metadata(
        name=workload_name(job),
        namespace=job.namespace,
        annotations={names.CREATED: now.isoformat()},
    )
    spec = WorkloadSpec(pod_sets=job.pod_sets(), queue_name=job.queue)
    return adopted(Workload(metadata=metadata, spec=spec), job)


def adopted(workload: Workload, job: Job) -> Workload:
    others = tuple(ref for ref in workload.metadata.owner_references if ref.uid != job.uid)
    return workload.with_finalizer(names.IN_USE).with_metadata(
        owner_references=(*others, job.as_owner()),
        labels=workload.labels | {names.JOB_UID: job.uid},
    )


def in_step(workload: Workload, job: Job) -> Workload:
    """A Workload without quota, rewritten to what its job now asks for."""
    workload = workload.with_spec(queue_name=job.queue or workload.spec.queue_name)
    pod_sets = job.pod_sets()
    if job.prebuilt_workload or _whole(pod_sets) == _whole(workload.spec.pod_sets):
        return workload
    return workload.with_spec(pod_sets=pod_sets)


def drift(workload: Workload, job: Job) -> str | None:
    """How a job differs from what its Workload is charged for, if it does."""
    ours, theirs = workload.spec.pod_sets, job.pod_sets()
    if [each.count for each in ours] != [each.count for each in theirs]:
        return "its number of pods differs"
    try:
        same = [_charged(each) for each in ours] == [_charged(each) for each in theirs]
    except msgspec.ValidationError:
        same = False
    return None if same else "its pods' resources differ"


def _whole(pod_sets: Sequence[PodSet]) -> list[object]:
    return [(each.name, each.count, decode(each.template, Json)) for each in pod_sets]


def _charged(pod_set: PodSet) -> object:
    spec = pod_set.pod.spec
    containers = [
        (container.resources, container.restart_policy)
        for container in (*spec.init_containers, *spec.containers)
        if container.resources.requests or container.resources.limits
    ]
    return containers, spec.resources
