"""Holds, resumes, reprioritises and moves a job, by editing its labels or annotations."""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from dispatcher.api import names
from dispatcher.api.actions import Update
from dispatcher.api.conditions import Why
from dispatcher.commands.common import job_kinds
from dispatcher.commands.common.errors import Failure
from dispatcher.commands.common.session import Session
from dispatcher.jobs.base import Job
from dispatcher.kube.clock import wall_clock
from dispatcher.kube.cluster import Cluster
from dispatcher.kube.errors import Conflict
from dispatcher.lifecycle import hold as holding
from dispatcher.overview.jobs import ENDED, Submitted
from dispatcher.placement import eligibility

_ATTEMPTS = 10


class Edit(NamedTuple):
    job: Job
    # The rest of a sentence that begins with the job's name.
    message: str


# It raises Failure for a job that it cannot be done to.
Steering = Callable[[Job, Submitted], Edit]


def hold(job: Job, _: Submitted) -> Edit:
    if holding.is_held(job):
        return Edit(job, "is held already")
    _require_restartable(job)
    return Edit(_annotated(job, holding.request(job, names.HELD_AT, wall_clock())), "is held")


def resume(job: Job, submitted: Submitted) -> Edit:
    resumed = _annotated(job, holding.request(job, names.RESUME, wall_clock()))
    is_resumable = holding.is_held(job) or submitted.was_given_up
    if submitted.workload and holding.is_paused_by_admin(submitted.workload):
        if is_resumable:
            return Edit(resumed, "is no longer held, but an admin has deactivated its Workload")
        raise Failure("an admin has deactivated its Workload, and only an admin can undo that")
    return Edit(resumed, "is resumed") if is_resumable else Edit(job, "is not held")


def with_priority(name: str) -> Steering:
    label = {names.PRIORITY_CLASS: name}
    return lambda job, _: Edit(job.with_labels(label), f"has the priority class {name}")


def move(
    job: Job, submitted: Submitted, to: str | None, workers: dict[str, dict[str, str]]
) -> Edit:
    here = submitted.workload.status.cluster_name if submitted.workload else ""
    if not job.dispatchable:
        raise Failure("it is not dispatched to workers")
    changed = job.without_annotation(names.AVOID_CLUSTERS).without_annotation(names.MOVE_TO)
    if not (here or to) and changed.annotations != job.annotations:
        return Edit(changed, "may run on any of its workers again")
    if not (here or to):
        raise Failure("it is on no worker yet: choose one with --to")
    changed = changed.with_annotation(names.MOVE_TO if to else names.AVOID_CLUSTERS, to or here)
    pin = eligibility.pin_on(changed)
    if workers and (isinstance(pin, Why) or not any(pin.allows(*each) for each in workers.items())):
        asked = pin.message if isinstance(pin, Why) else pin.as_written
        raise Failure(f"none of its workers ({', '.join(list(workers)[:20])}) would match {asked}")
    if here == to:
        return Edit(changed, f"is on {to} already")
    return Edit(
        changed, f"moves from {here} to {to or 'another worker'}" if here else f"will run on {to}"
    )


def _require_restartable(job: Job) -> None:
    if not (job.resumable or job.suspended):
        raise Failure("a Pod that runs in this cluster cannot start again: delete it instead")


def _annotated(job: Job, annotations: dict[str, str]) -> Job:
    return job.with_metadata(annotations=job.annotations | annotations)


async def edit(
    hub: Session, submitted: Submitted, steering: Steering, by_name: bool
) -> tuple[bool, str]:
    job = submitted.job
    if job is None:
        raise Failure("name its job, and not its Workload")
    if job.is_external:
        raise Failure("its own controller keeps its Workload, so hubq cannot steer it")
    if submitted.state in ENDED:
        if by_name:
            raise Failure("it has ended")
        return False, "has ended"
    for _ in range(_ATTEMPTS):
        changed, message = steering(job, submitted)
        with suppress(Conflict):
            await Cluster(hub.client).perform(Update(changed))
            return changed.metadata != job.metadata, message
        current = await job_kinds.read(hub, type(job), job.key)
        if current is None or current.uid != job.uid:
            raise Failure("it has been deleted")
        job = current
    raise Failure("it keeps changing: try again")
