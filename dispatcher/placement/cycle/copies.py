"""Builds the copies and jobs that a hub creates on a worker, and recognises them again."""

import re
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import msgspec

from dispatcher.api import names
from dispatcher.api.conditions import Condition
from dispatcher.api.meta import Instant, Metadata, Object
from dispatcher.api.workload import (
    DEACTIVATION_TARGET,
    EVICTED,
    PodSetUpdate,
    PreemptionGate,
    Workload,
)
from dispatcher.jobs.base import Job
from dispatcher.jobs.pod_group import GroupOfPods
from dispatcher.jobs.submission import full_title
from dispatcher.placement.cycle import progress
from dispatcher.placement.cycle.state import state_of
from dispatcher.queueing.flavors import NO_FIT_REASONS

T = TypeVar("T", bound=Object)
J = TypeVar("J", bound=Job)

# The reasons for which a copy waits in vain. The last is older Kueue's word.
HOPELESS = ("Misconfigured", *NO_FIT_REASONS[1:], "Suspended", "Inadmissible")
# A copy's name goes into a label, with a dash and a suffix.
_MAX_STEM = 57
_SUFFIX_LENGTH = 5
_SUFFIX_LETTERS = "bcdfghjklmnpqrstvwxz0123456789"

# The priority label would make a stock worker rewrite the priority that the copy carries.
_HUB_ONLY = (
    names.JOB_UID,
    names.POD_SETS_DIGEST,
    names.STATUS,
    names.PROBLEM,
    names.CLASS_PRIORITY,
    names.SEAL,
    names.PRIORITY_CLASS,
    names.PREBUILT_WORKLOAD,
    names.PROGRESS_BEFORE,
    names.HOLD,
    names.ON_HOLD,
    names.HELD_AT,
    names.RESUME,
)
# A deployment tool knows its objects by these keys, and would prune them on a worker.
_TRACKING = re.compile(
    r"([^/]+\.)?(argocd\.argoproj\.io|fluxcd\.io|helm\.sh|applyset\.kubernetes\.io)/.*"
    r"|app\.kubernetes\.io/(instance|managed-by)"
    r"|config\.k8s\.io/owning-inventory"
    rf"|{re.escape(names.LAST_APPLIED)}"
)


class HubIdentity(NamedTuple):
    """Identifies a hub. Two hubs may have the same origin, but not the same UID."""

    origin: str
    uid: str = ""


class Ownership(NamedTuple):
    """The Workload and cycle that an object's labels claim. Only `is_ours` proves the claim."""

    origin: str
    workload_uid: str
    cycle: int

    def labels(self) -> dict[str, str]:
        return self.pod_labels() | {names.CYCLE: str(self.cycle)}

    def pod_labels(self) -> dict[str, str]:
        """Pods carry no cycle, because no pod of any cycle may be left when the next begins."""
        return {names.ORIGIN: self.origin, names.HUB_WORKLOAD: self.workload_uid}


def ownership_for(workload: Workload, origin: str) -> Ownership:
    """Return the ownership of a Workload's copies in its current cycle."""
    return Ownership(origin, workload.uid, workload.cycle)


def ownership_of(remote: Object) -> Ownership | None:
    labels = remote.labels
    cycle = labels.get(names.CYCLE, "")
    if names.ORIGIN in labels and names.HUB_WORKLOAD in labels and cycle.isdecimal():
        return Ownership(labels[names.ORIGIN], labels[names.HUB_WORKLOAD], int(cycle))
    return None


def is_ours(remote: Object, hub: HubIdentity, workload: Workload | None = None) -> bool:
    """Whether this hub created a copy or a job. `workload` is the one that its labels name.

    Anyone can copy labels, but a clone has another name. While the Workload exists, it says what
    the name must be. After that, the object's own record of its hub and its name does.
    """
    ownership = ownership_of(remote)
    if ownership is None or ownership.origin != hub.origin:
        return False
    if workload and isinstance(remote, Workload | GroupOfPods):  # A group has its copy's name.
        if not _is_named_after(remote, workload):
            return False
    elif workload and isinstance(remote, Job) and (named := job_named_by(workload)):
        return (remote.namespace, remote.title) == (workload.namespace, named)
    # An earlier release recorded neither. No other hub can have a Workload with this UID.
    same_hub = workload is not None or remote.labels.get(names.HUB, hub.uid) == hub.uid
    return same_hub and not is_clone(remote)


def is_clone(remote: Object) -> bool:
    """True if an object has a hub's labels, but not the name that the hub gave it."""
    if names.HUB not in remote.labels and names.CREATED_AS not in remote.annotations:
        return False
    return remote.annotations.get(names.CREATED_AS) != full_title(remote)


def signed(new: T, hub: HubIdentity) -> T:
    """Add the marks that prove an object to be this hub's after its Workload has gone."""
    return new.with_labels({names.HUB: hub.uid}).with_annotation(names.CREATED_AS, full_title(new))


def job_named_by(workload: Workload) -> str:
    """Return a Workload's job as `Kind/name`, or nothing if that is no longer known."""
    owner, winner = workload.owner, state_of(workload).winner
    if owner:
        return f"{owner.qualified_kind}/{owner.name}"
    return f"{winner.kind}/{winner.job}" if winner else workload.annotations.get(names.FOR_JOB, "")


def may_adopt(job: Job, workload: Workload) -> bool:
    named = workload.annotations.get(names.FOR_JOB, job.title)
    if isinstance(job, GroupOfPods):
        return job.name == workload.name and named.startswith(f"{job.resource.kind}/")
    return named == job.title


def name_on_worker(job: Job, copy: Workload) -> str:
    return copy.name if isinstance(job, GroupOfPods) else job.name


def _is_named_after(copy: Object, workload: Workload) -> bool:
    """True if a copy has a name that hubq or Kueue would give a copy of this Workload."""
    named = copy.name == workload.name or copy.name[:-_SUFFIX_LENGTH] == _stem(workload)
    return named and copy.namespace == workload.namespace


def _stem(workload: Workload) -> str:
    return f"{workload.name[:_MAX_STEM].rstrip('.')}-"


def new_suffix(choose: Callable[[str], str]) -> str:
    return "".join(choose(_SUFFIX_LETTERS) for _ in range(_SUFFIX_LENGTH))


def copy_of(
    workload: Workload, ownership: Ownership, cluster: str, suffix: str, now: Instant
) -> Workload:
    """Build a copy.

    Its random suffix keeps a create that lands late from passing for the winner.
    """
    metadata = _metadata(workload, _stem(workload) + suffix, ownership, cluster)
    gated = (PreemptionGate(names.MULTIKUEUE),)
    sized = progress.without_spare_pods(workload)
    spec = sized.with_spec(priority_class_ref=None, preemption_gates=gated).document()["spec"]
    copy = Workload.of({"metadata": metadata, "spec": spec})
    if job := job_named_by(workload):
        copy = copy.with_annotation(names.FOR_JOB, job)
    loss_policy = state_of(workload).loss_policy
    if loss_policy and loss_policy.action == "Fence":
        copy = copy.with_annotation(names.FENCE_SECONDS, str(loss_policy.lease_seconds))
    return copy.with_annotation(names.CREATED, now.isoformat())


def offered_at(copy: Workload) -> Instant | None:
    """Return when a copy was offered, by the hub's clock."""
    try:
        offered: Instant = msgspec.convert(copy.annotations.get(names.CREATED), Instant)
    except msgspec.ValidationError:
        return None
    return offered


def job_for(job: J, copy: Workload, ownership: Ownership, cluster: str) -> J:
    naming = {names.PREBUILT_WORKLOAD: copy.name, names.QUEUE: copy.spec.queue_name}

    def marked(original: Object) -> Metadata:
        metadata = _metadata(original, original.name, ownership, cluster)
        return metadata.but(labels=metadata.labels | naming)

    new = job.for_worker(marked, ownership.pod_labels())
    # A pod can read these, in order to look for a checkpoint.
    run = {names.CYCLE: str(ownership.cycle), names.CLUSTER: cluster}
    new = new.with_additions(
        [PodSetUpdate(each.name, annotations=run) for each in new.pod_groups()]
    )
    return new.limited_to(copy.spec.pod_sets[0].count)


def _metadata(original: Object, name: str, ownership: Ownership, cluster: str) -> Metadata:
    return Metadata(
        name=name,
        namespace=original.namespace,
        labels=portable(original.labels) | ownership.labels(),
        annotations=portable(original.annotations) | {names.CLUSTER: cluster},
    )


def portable(entries: dict[str, str]) -> dict[str, str]:
    """Return the labels or annotations that go with an object to a worker."""
    keys = (key for key in entries if not (key in _HUB_ONLY or _TRACKING.fullmatch(key)))
    return {key: entries[key] for key in keys}


def has_ended(copy: Workload) -> bool:
    """True for good once a copy was evicted, deactivated, finished or deleted."""
    return bool(copy.cycle > 1 or not copy.spec.active or copy.finished or _was_deleted(copy))


def why_ended(copy: Workload) -> str:
    if _was_deleted(copy):
        return "its job or its copy was deleted"
    ending = ending_of(copy)
    return ending.message if ending else "its copy was deactivated"


def ending_of(copy: Workload) -> Condition | None:
    """Return the condition that says why a copy ended. A deactivation precedes its eviction."""
    return copy.finished or copy.holding(DEACTIVATION_TARGET) or copy.condition(EVICTED)


def _was_deleted(copy: Workload) -> bool:
    return copy.deleting or (copy.adopted and copy.owner is None)
