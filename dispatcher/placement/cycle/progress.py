"""Carries a job's finished work from one worker to the next.

The status of the hub's job is the record. It is brought up to date before a stopped job is deleted
on its worker. The next worker's job is created naming a Workload that does not exist, so that
nothing starts it. It is given that status, and only then the name of its copy.
"""

from dispatcher.api import names
from dispatcher.api.workload import ReclaimablePods, Workload
from dispatcher.jobs.base import Job

_NO_WORKLOAD = "hubq-awaits-progress"


def spare_pods(workload: Workload, job: Job | None) -> tuple[ReclaimablePods, ...]:
    """Return the pods that the next run of a dispatched job will not need."""
    needed = job.pods_needed() if job and job.keeps_progress else {}
    spare = (
        # A job may have done all its work, and still need a run in order to be declared complete.
        ReclaimablePods(each.name, each.count - max(1, needed.get(each.name, each.count)))
        for each in workload.spec.pod_sets
    )
    return tuple(each for each in spare if each.count > 0)


def without_spare_pods(workload: Workload) -> Workload:
    """Shrink the pod sets, for a copy. It cannot be created with a status."""
    spare = {each.name: each.count for each in workload.status.reclaimable_pods}
    pod_sets = []
    for pod_set in workload.spec.pod_sets:
        count = max(1, pod_set.count - spare[pod_set.name]) if pod_set.name in spare else None
        fewest = pod_set.min_count if count and (pod_set.min_count or count) < count else None
        pod_sets.append(pod_set.but(count=count, min_count=fewest) if count else pod_set)
    return workload.with_spec(pod_sets=tuple(pod_sets)) if spare else workload


def carried(source: Job, target: Job) -> Job | None:
    """Return `target` with the progress of `source`, or None if it has that already."""
    merged = target.with_progress_of(source)
    return None if merged is target else merged


def held_back(new: Job, earlier: Job) -> Job:
    return new.continuing(earlier).with_labels({names.PREBUILT_WORKLOAD: _NO_WORKLOAD})


def is_held_back(remote: Job) -> bool:
    return remote.prebuilt_workload == _NO_WORKLOAD


def let_go(remote: Job, copy: Workload) -> Job:
    return remote.with_labels({names.PREBUILT_WORKLOAD: copy.name})
