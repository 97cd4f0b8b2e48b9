"""What a hub creates on a worker, and how it knows it again."""

import re
from typing import NamedTuple

import msgspec

from dispatcher.api import names
from dispatcher.api.meta import Instant, Metadata, Object
from dispatcher.api.workload import PreemptionGate, Workload
from dispatcher.jobs.base import Job
from dispatcher.placement.record import record_of

# A copy's name goes into a label, with a dash and a suffix of five.
_LONGEST_STEM = 57

# The priority label would make a stock worker rewrite the priority that the copy carries.
_HUB_ONLY = (
    names.JOB_UID,
    names.POD_SETS_DIGEST,
    names.STATUS,
    names.SEAL,
    names.PRIORITY_CLASS,
    names.PREBUILT_WORKLOAD,
)
# By these a deployment tool knows what it manages. On a worker it would prune what carries them.
_TRACKING = re.compile(
    r"([^/]+\.)?(argocd\.argoproj\.io|fluxcd\.io|helm\.sh|applyset\.kubernetes\.io)/.*"
    r"|app\.kubernetes\.io/(instance|managed-by)"
    r"|config\.k8s\.io/owning-inventory"
    rf"|{re.escape(names.LAST_APPLIED)}"
)


class Mark(NamedTuple):
    """Whose a copy or a job on a worker is. "Ours" is equality of marks, and nothing else."""

    origin: str
    workload_uid: str
    cycle: int

    def labels(self) -> dict[str, str]:
        return self.pod_labels() | {names.CYCLE: str(self.cycle)}

    def pod_labels(self) -> dict[str, str]:
        """Without the cycle: no pod of any cycle may be left when the next begins."""
        return {names.ORIGIN: self.origin, names.HUB_WORKLOAD: self.workload_uid}


def mark_for(workload: Workload, origin: str) -> Mark:
    """That of its copies in the current cycle."""
    return Mark(origin, workload.uid, workload.cycle)


def mark_on(remote: Object) -> Mark | None:
    labels = remote.labels
    cycle = labels.get(names.CYCLE, "")
    if names.ORIGIN in labels and names.HUB_WORKLOAD in labels and cycle.isdecimal():
        return Mark(labels[names.ORIGIN], labels[names.HUB_WORKLOAD], int(cycle))
    return None


def copy_of(workload: Workload, mark: Mark, cluster: str, suffix: str, now: Instant) -> Workload:
    """The random suffix keeps a create that lands late from passing for the copy that won."""
    name = f"{workload.name[:_LONGEST_STEM].rstrip('.')}-{suffix}"
    metadata = _metadata(workload, name, mark, cluster)
    gated = (PreemptionGate(names.MULTIKUEUE),)
    spec = workload.with_spec(priority_class_ref=None, preemption_gates=gated).document()["spec"]
    copy = Workload.of({"metadata": metadata, "spec": spec})
    terms = record_of(workload).terms
    if terms and terms.policy == "Fence":
        copy = copy.with_annotation(names.FENCE_SECONDS, str(terms.lease_seconds))
    return copy.with_annotation(names.CREATED, now.isoformat())


def offered_at(copy: Workload) -> Instant | None:
    """By the hub's clock."""
    try:
        offered: Instant = msgspec.convert(copy.annotations.get(names.CREATED), Instant)
    except msgspec.ValidationError:
        return None
    return offered


def job_for(job: Job, copy: Workload, mark: Mark, cluster: str) -> Job:
    metadata = _metadata(job, job.name, mark, cluster)
    naming = {names.PREBUILT_WORKLOAD: copy.name, names.QUEUE: copy.spec.queue_name}
    return job.recreated(metadata.but(labels=metadata.labels | naming), mark.pod_labels())


def _metadata(original: Object, name: str, mark: Mark, cluster: str) -> Metadata:
    def shared(entries: dict[str, str]) -> dict[str, str]:
        return {
            key: value
            for key, value in entries.items()
            if not (key in _HUB_ONLY or _TRACKING.fullmatch(key))
        }

    return Metadata(
        name=name,
        namespace=original.namespace,
        labels=shared(original.labels) | mark.labels(),
        annotations=shared(original.annotations) | {names.CLUSTER: cluster},
    )
