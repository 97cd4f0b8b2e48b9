"""Yields the objections to submissions and edits that hubq could not honour."""

import re
from collections.abc import Iterator

from dispatcher.api import names
from dispatcher.api.conditions import Why
from dispatcher.api.meta import DNS_NAME
from dispatcher.jobs import topology
from dispatcher.jobs.base import Job, positive
from dispatcher.jobs.deployment import Deployment
from dispatcher.jobs.submission import Submission
from dispatcher.placement import eligibility
from dispatcher.placement.cycle import worker_loss


def to_creating(new: Submission) -> Iterator[str]:
    yield from _to_labels(new, {})
    yield from _to_annotations(new)
    if isinstance(new, Job):
        yield from new.flaws()
        yield from topology.flaws(new.pod_sets())


def to_changing(old: Submission, new: Submission, has_default_queue: bool) -> Iterator[str]:
    yield from _to_labels(new, old.labels)
    yield from (each for each in _to_annotations(new) if each not in _to_annotations(old))
    if old.queue and not new.queue and has_default_queue:
        yield f"the label {names.QUEUE} cannot be removed where a LocalQueue is named default"
    if names.PRIORITY_CLASS in old.labels and names.PRIORITY_CLASS not in new.labels:
        yield f"the label {names.PRIORITY_CLASS} can be changed, but not removed"
    if isinstance(old, Deployment):
        yield from _to_changing_a_deployment(old, new)
    if isinstance(old, Job) and isinstance(new, Job):
        yield from _to_changing_a_job(old, new)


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


def _to_changing_a_deployment(old: Deployment, new: Submission) -> Iterator[str]:
    if old.queue and not new.queue:
        yield f"the label {names.QUEUE} cannot be removed from a Deployment"
    added_priority = names.PRIORITY_CLASS in new.labels.keys() - old.labels.keys()
    if old.ready_replicas and (old.queue != new.queue or added_priority):
        label = names.QUEUE if old.queue != new.queue else names.PRIORITY_CLASS
        yield (
            f"the label {label} can change only while no replica is ready, and "
            f"status.readyReplicas is {old.ready_replicas}: scale the Deployment to 0 first"
        )


def _to_changing_a_job(old: Job, new: Job) -> Iterator[str]:
    for label in (names.QUEUE, names.MAX_EXECUTION_TIME):
        if old.labels.get(label) != new.labels.get(label) and not old.waiting:
            yield f"the label {label} can change only while the job is suspended"
    if old.queue and not new.queue and new.dispatchable:
        yield f"the label {names.QUEUE} cannot be removed: nothing else would run this job"
    for label, _ in old.watched.items() & old.labels.items() - new.labels.items():
        yield f"the label {label} cannot be changed or removed"
    if old.suspended and not (new.suspended or new.resumable):
        yield f"the scheduling gate {names.ADMISSION_GATE} is lifted only when the pod has quota"
    if new.gated_by - old.gated_by:
        yield f"entries can be taken out of {names.GATED_BY}, but not added"
    if new.queue and not old.queue:
        yield from new.flaws()
