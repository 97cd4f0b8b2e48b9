"""Yields the objections to submissions and edits that hubq could not honour."""

import re
from collections.abc import Iterator

from dispatcher.api import names
from dispatcher.api.conditions import Why
from dispatcher.api.meta import DNS_NAME
from dispatcher.jobs import kinds, topology
from dispatcher.jobs.base import Job, positive
from dispatcher.jobs.deployment import Deployment
from dispatcher.jobs.pod import PodJob
from dispatcher.jobs.serving import ServingSet
from dispatcher.jobs.submission import Submission
from dispatcher.placement import eligibility
from dispatcher.placement.cycle import worker_loss


def to_creating(new: Submission) -> Iterator[str]:
    yield from _to_labels(new, {})
    yield from _to_annotations(new)
    if job := kinds.first_job_of(new):
        yield from job.flaws()
        yield from topology.flaws(job.pod_sets())


def to_changing(old: Submission, new: Submission, has_default_queue: bool) -> Iterator[str]:
    yield from _to_labels(new, old.labels)
    yield from (each for each in _to_annotations(new) if each not in _to_annotations(old))
    if old.queue and not new.queue and has_default_queue:
        yield f"the label {names.QUEUE} cannot be removed where a LocalQueue is named default"
    if names.PRIORITY_CLASS in old.labels and names.PRIORITY_CLASS not in new.labels:
        yield f"the label {names.PRIORITY_CLASS} can be changed, but not removed"
    if isinstance(old, Deployment | ServingSet):
        yield from _to_relabelling_a_service(old, new)
    if isinstance(old, ServingSet) and isinstance(new, ServingSet) and old.replicas:
        yield from _to_changing_a_set(old, new)
    if isinstance(old, Job) and isinstance(new, Job):
        yield from _to_changing_a_job(old, new)


def to_changing_a_part(old: Submission, new: Submission) -> Iterator[str]:
    """These hold also for a Pod or a StatefulSet that belongs to another job."""
    if isinstance(old, ServingSet) and isinstance(new, ServingSet) and old.owner:
        yield from _to_changing_a_set(old, new)
    if not (
        isinstance(old, PodJob)
        and isinstance(new, PodJob)
        and old.watched.items() <= old.labels.items()
    ):
        return
    if old.suspended and not new.suspended:
        yield f"the scheduling gate {names.ADMISSION_GATE} is lifted only when the pod has quota"
    for label in (names.MANAGED, names.POD_GROUP, names.SET):
        if old.labels.get(label) != new.labels.get(label):
            yield f"the label {label} cannot be changed or removed"
    for annotation in (names.GROUP_SIZE, names.ROLE) if names.POD_GROUP in old.labels else ():
        if old.annotations.get(annotation) != new.annotations.get(annotation):
            yield f"the annotation {annotation} cannot be changed or removed"
    if old.annotations.get(names.RETRIABLE) == "false" != new.annotations.get(names.RETRIABLE):
        yield f"{names.RETRIABLE} cannot be taken back"


def _to_annotations(submitted: Submission) -> list[str]:
    settings = (worker_loss.action_on(submitted), eligibility.pin_on(submitted))
    return [each.message for each in settings if isinstance(each, Why)]


def _to_labels(new: Submission, before: dict[str, str]) -> Iterator[str]:
    changed = dict(new.labels.items() - before.items())
    for label in (names.QUEUE, names.PRIORITY_CLASS):
        if label in changed and not re.fullmatch(DNS_NAME, changed[label]):
            yield f"the label {label} must be a name in lower case, and {changed[label]!r} is not"
    if names.MAX_EXECUTION_TIME in changed and not positive(changed[names.MAX_EXECUTION_TIME]):
        yield f"the label {names.MAX_EXECUTION_TIME} must be a whole number above 0"


def _to_relabelling_a_service(old: Deployment | ServingSet, new: Submission) -> Iterator[str]:
    kind = old.resource.kind
    if old.queue and not new.queue:
        yield f"the label {names.QUEUE} cannot be removed from a {kind}"
    added = new.labels.keys() - old.labels.keys()
    added_priority = names.PRIORITY_CLASS in added and isinstance(old, Deployment)
    if isinstance(old, ServingSet) and new.queue and not old.queue and old.has_unqueued_pods:
        yield f"its pods have started without a queue: scale the {kind} to 0 first"
    if old.ready_replicas and (old.queue != new.queue or added_priority):
        label = names.QUEUE if old.queue != new.queue else names.PRIORITY_CLASS
        yield (
            f"the label {label} can change only while no replica is ready, and "
            f"status.readyReplicas is {old.ready_replicas}: scale the {kind} to 0 first"
        )


def _to_changing_a_set(old: ServingSet, new: ServingSet) -> Iterator[str]:
    """A rollout runs old and new pods side by side, and one Workload must cover both."""
    if old.is_held and old.needs != new.needs:
        yield (
            "its pods' resources, nodes and group size can change only while it has no replicas: "
            f"scale the {'LeaderWorkerSet' if old.owner else old.resource.kind} to 0 first"
        )


def _to_changing_a_job(old: Job, new: Job) -> Iterator[str]:
    for label in (names.QUEUE, names.MAX_EXECUTION_TIME):
        if old.labels.get(label) != new.labels.get(label) and not old.waiting:
            yield f"the label {label} can change only while the job is suspended"
    if old.queue and not new.queue and new.dispatchable:
        yield f"the label {names.QUEUE} cannot be removed: nothing else would run this job"
    if new.gated_by - old.gated_by:
        yield f"entries can be taken out of {names.GATED_BY}, but not added"
    if new.queue and not old.queue:
        yield from new.flaws()
