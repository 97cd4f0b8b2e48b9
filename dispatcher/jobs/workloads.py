"""Builds a job's Workload, and compares the two."""

import hashlib
from collections.abc import Sequence

import msgspec

from dispatcher.api import names
from dispatcher.api.actions import Update, Write
from dispatcher.api.conditions import Why
from dispatcher.api.documents import Json, dig, put
from dispatcher.api.meta import Instant, Metadata, decode, plain, raw
from dispatcher.api.workload import PodSet, Workload
from dispatcher.jobs.base import Job
from dispatcher.jobs.pod_group import GroupOfPods

OTHER_RESOURCES = "its pods' resources differ"
_MAX_STEM = 247


def workload_name(job: Job) -> str:
    """Return the name that Kueue would give the Workload, so that neither makes a second one."""
    if isinstance(job, GroupOfPods):
        return job.name
    kind, group = job.resource.kind, job.resource.group
    identity = "\n".join((kind, group, job.name, job.owners[0].uid))
    digest = hashlib.sha1(identity.encode(), usedforsecurity=False).hexdigest()
    return f"{f'{kind.lower()}-{job.name}'[:_MAX_STEM].rstrip('.')}-{digest[:5]}"


def workload_for(job: Job, labels_to_copy: Sequence[str], now: Instant) -> Workload:
    metadata = Metadata(
        name=workload_name(job),
        namespace=job.namespace,
        labels={key: job.labels[key] for key in labels_to_copy if key in job.labels},
        annotations={names.CREATED: now.isoformat()},
    )
    return adopted(in_step(Workload(metadata=metadata), job), job)


def uid_label(job: Job) -> dict[str, str]:
    """Return the label of a job's Workload. The replicas of a set have the same."""
    return {names.JOB_UID: job.uid if isinstance(job, GroupOfPods) else job.subject.uid}


def adopted(workload: Workload, job: Job) -> Workload:
    owners = {each.uid: each for each in (*workload.metadata.owner_references, *job.owners)}
    return workload.with_finalizer(names.IN_USE).with_metadata(
        owner_references=tuple(owners.values()),
        labels=workload.labels | uid_label(job),
        annotations=workload.annotations | job.workload_annotations,
    )


def adoption(workload: Workload, job: Job) -> Update:
    """Only hubq writes to a copy, unless it has admission checks, whose controllers may apply."""
    is_ours_alone = workload.is_copy and not workload.status.admission_checks
    return Update(adopted(workload, job), stops_field_tracking=is_ours_alone)


def release(workload: Workload) -> Update:
    """Take the finalizer off. A Workload that hubq has not made may be someone's manifest."""
    is_ours = names.POD_SETS_DIGEST in workload.annotations
    return Update(workload.without_finalizer(names.IN_USE), stops_field_tracking=is_ours)


def with_new_members(workload: Workload, job: Job) -> Workload:
    """Add to a group's Workload the Pods that replace others. Only its owners are started."""
    if not isinstance(job, GroupOfPods) or workload.deleting:
        return workload
    known = {each.uid for each in workload.metadata.owner_references}
    return workload if known.issuperset(each.uid for each in job.owners) else adopted(workload, job)


def with_hold_of(workload: Workload, job: Job) -> Workload:
    """Say on a Workload whether its job has any use for quota now."""
    why = "" if job.prebuilt_workload or job.is_external else job.why_on_hold
    if why == workload.annotations.get(names.ON_HOLD, ""):
        return workload
    if why:
        return workload.with_annotation(names.ON_HOLD, why)
    return workload.without_annotation(names.ON_HOLD)


def in_step(workload: Workload, job: Job) -> Workload:
    """Rewrite a Workload that holds no quota to what its job now asks for."""
    if job.prebuilt_workload:
        return workload.with_spec(queue_name=job.queue or workload.spec.queue_name)
    if names.ON_HOLD in (workload := with_hold_of(workload, job)).annotations:
        return workload.with_spec(queue_name=job.queue)
    annotations = {key: text for key, text in workload.annotations.items() if not _is_carried(key)}
    annotations |= {key: text for key, text in job.annotations.items() if _is_carried(key)}
    annotations.pop(names.GATED_BY, None)
    if job.gated_by:
        annotations[names.GATED_BY] = ",".join(sorted(job.gated_by))
    # Templates are not compared, since a server does not store them quite as they were sent.
    pod_sets = unstarted(job, workload).pod_sets()
    digest = _digest(pod_sets)
    if annotations.get(names.POD_SETS_DIGEST) != digest or _charges_differ(workload, job):
        workload = workload.with_spec(pod_sets=pod_sets)
    return workload.with_metadata(
        annotations=annotations | {names.POD_SETS_DIGEST: digest}
    ).with_spec(queue_name=job.queue, maximum_execution_time_seconds=job.max_execution_seconds)


def was_edited(workload: Workload, job: Job) -> bool:
    """True if the templates of a job that has not started differ from those in its Workload."""
    digest = workload.annotations.get(names.POD_SETS_DIGEST)
    # A job without `managedBy` stays suspended on a hub while it runs on a worker.
    waits = job.suspended if job.has_managed_by else not workload.admitted
    if digest is None or not waits or job.was_started_for(workload.name):
        return False
    return digest != _digest(job.pod_sets())


def _digest(pod_sets: Sequence[PodSet]) -> str:
    return hashlib.sha256(msgspec.json.encode(plain(pod_sets), order="sorted")).hexdigest()[:16]


def _is_carried(annotation: str) -> bool:
    return annotation == names.ELASTIC or annotation.startswith(names.PROVISIONING_PREFIX)


def drift(workload: Workload, job: Job) -> str | None:
    """Say how a job differs from what its Workload is charged for, if it does."""
    if job.max_execution_seconds != workload.spec.maximum_execution_time_seconds:
        return "its maximum execution time differs"
    return _charges_differ(workload, job)


def _charges_differ(workload: Workload, job: Job) -> str | None:
    ours, theirs = workload.spec.pod_sets, job.pod_sets()
    sizes = [each.count for each in ours]
    if job.was_started_for(workload.name):
        sizes = [_granted(workload, each) for each in ours]
    if sizes != [each.count for each in theirs]:
        return "its number of pods differs"
    try:
        same = [_charged(each) for each in ours] == [_charged(each) for each in theirs]
    except msgspec.ValidationError:
        same = False
    return None if same else OTHER_RESOURCES


def sized_like(workload: Workload, job: Job) -> Workload:
    """Give a Workload a job's containers and resources. The rest of its templates stays."""
    theirs, pod_sets = {each.name: each.template for each in job.pod_sets()}, []
    for pod_set in workload.spec.pod_sets:
        template = decode(pod_set.template, Json)
        other = decode(theirs.get(pod_set.name, pod_set.template), Json)
        for path in ("spec.containers", "spec.initContainers", "spec.resources"):
            put(template, path, dig(other, path))
        pod_sets.append(pod_set.but(template=raw(template)))
    return workload.with_spec(pod_sets=tuple(pod_sets))


def as_kueue_would_write(workload: Workload, job: Job) -> Workload:
    pod_sets = (
        each.but(template=raw(job.template_for_kueue(decode(each.template, Json))))
        for each in workload.spec.pod_sets
    )
    return workload.with_spec(pod_sets=tuple(pod_sets))


def fitted(job: Job, workload: Workload) -> Job:
    """Shrink a job to the number of pods that it was admitted with."""
    for pod_set in workload.spec.pod_sets:
        if (granted := _granted(workload, pod_set)) < pod_set.count:
            return job.resized(granted)
    return job


def as_submitted(job: Job, workload: Workload) -> Job:
    """Undo what starting a job has changed. A size that someone has set since is kept."""
    restored = job.restored(workload.spec.pod_sets)
    for pod_set, group in zip(workload.spec.pod_sets, job.pod_groups(), strict=False):
        if group.size == _granted(workload, pod_set) < pod_set.count:
            return restored.resized(pod_set.count)
    return restored


def unstarted(job: Job, workload: Workload) -> Job:
    """Remove from a hub's job what Kueue has added there, which belongs on its worker."""
    return job.restored(workload.spec.pod_sets) if job.was_started_for(workload.name) else job


def halt(job: Job, workload: Workload | None, now: Instant) -> Write:
    """Return the next write that stops a job which may not run."""
    why = Why("NotAdmitted", "Its Workload is not admitted")
    if workload is None:
        why = Why("NoMatchingWorkload", "It has no Workload")
    elif workload.deleting:
        why = Why("WorkloadDeleted", "Its Workload was deleted")
    elif evicted := workload.evicted:
        why = Why(f"WorkloadEvictedDueTo{evicted.reason}", evicted.message)
    return job.halt(why, now)


def _granted(workload: Workload, pod_set: PodSet) -> int:
    """Return the size that a pod set runs at, which a partial admission makes smaller."""
    admission = workload.status.admission
    assignments = admission.pod_set_assignments if admission and pod_set.min_count else ()
    counts = (each.count for each in assignments if each.name == pod_set.name)
    return next(counts, None) or pod_set.count


def _charged(pod_set: PodSet) -> object:
    spec = pod_set.pod.spec
    containers = [
        (container.resources, container.restart_policy)
        for container in (*spec.init_containers, *spec.containers)
        if container.resources.requests or container.resources.limits
    ]
    return containers, spec.resources
