"""`hubq hold`, `resume`, `priority` and `move`. Each edits only a job's labels or annotations."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Annotated, NamedTuple

import anyio
import msgspec
import typer

from dispatcher.api import names
from dispatcher.api.conditions import Why
from dispatcher.commands.common import options, output, overviews, submissions
from dispatcher.commands.common.errors import Failure
from dispatcher.commands.common.options import Format, JobReferences, Namespace, Output, Selector
from dispatcher.commands.common.session import Session
from dispatcher.jobs.base import Job
from dispatcher.kube.clock import wall_clock
from dispatcher.kube.errors import Conflict, KubeError
from dispatcher.lifecycle import hold as holding
from dispatcher.overview.jobs import Submitted
from dispatcher.placement import eligibility

_CONCURRENCY = 8
_ATTEMPTS = 10


class Edit(NamedTuple):
    job: Job
    # The rest of a sentence that begins with the job's name.
    message: str


class Result(msgspec.Struct):
    namespace: str
    kind: str
    name: str
    changed: bool
    failed: bool
    message: str


# It raises Failure for a job that it cannot be done to.
Steering = Callable[[Job, Submitted], Edit]


async def hold(
    hub: Session,
    jobs: JobReferences = None,
    selector: Selector = "",
    namespace: Namespace = None,
    output_format: Output = Format.TEXT,
) -> None:
    found = await submissions.selected(hub, namespace, jobs, selector)
    await _steer(hub, found, _hold, output_format, by_name=bool(jobs))


def _hold(job: Job, _: Submitted) -> Edit:
    if holding.is_held(job):
        return Edit(job, "is held already")
    _require_restartable(job)
    return Edit(_annotated(job, holding.request(job, names.HELD_AT, wall_clock())), "is held")


async def resume(
    hub: Session,
    jobs: JobReferences = None,
    selector: Selector = "",
    namespace: Namespace = None,
    output_format: Output = Format.TEXT,
) -> None:
    """It also gives a job that has reached its time limit that time again."""
    found = await submissions.selected(hub, namespace, jobs, selector)
    await _steer(hub, found, _resume, output_format, by_name=bool(jobs))


def _resume(job: Job, submitted: Submitted) -> Edit:
    resumed = _annotated(job, holding.request(job, names.RESUME, wall_clock()))
    is_resumable = holding.is_held(job) or submitted.was_given_up
    if submitted.workload and holding.is_paused_by_admin(submitted.workload):
        if is_resumable:
            return Edit(resumed, "is no longer held, but an admin has deactivated its Workload")
        raise Failure("an admin has deactivated its Workload, and only an admin can undo that")
    return Edit(resumed, "is resumed") if is_resumable else Edit(job, "is not held")


async def priority(
    hub: Session,
    arguments: Annotated[
        list[str],
        typer.Argument(
            metavar="[job/NAME]... CLASS",
            autocompletion=options.job_names,
            help="The jobs, and last a WorkloadPriorityClass.",
        ),
    ],
    selector: Selector = "",
    namespace: Namespace = None,
    output_format: Output = Format.TEXT,
) -> None:
    *jobs, name = arguments
    if "/" in name or not (jobs or selector):
        raise typer.BadParameter("give the jobs, and then the name of a WorkloadPriorityClass")
    label = {names.PRIORITY_CLASS: options.name(name)}

    def relabelled(job: Job, _: Submitted) -> Edit:
        return Edit(job.with_labels(label), f"has the priority class {name}")

    found = await submissions.selected(hub, namespace, jobs, selector)
    await _steer(hub, found, relabelled, output_format, by_name=bool(jobs))


async def move(
    hub: Session,
    jobs: JobReferences = None,
    to: Annotated[
        str | None,
        typer.Option(metavar="WORKER", parser=options.name, help="Default: any other with room."),
    ] = None,
    selector: Selector = "",
    namespace: Namespace = None,
    output_format: Output = Format.TEXT,
) -> None:
    """A job stays off the worker that it has left, until it is moved again."""
    found = await submissions.selected(hub, namespace, jobs, selector)
    queues = await overviews.queues(hub, namespace or hub.credentials.namespace)
    workers = {each.name: each.workers for each in queues}

    def moved(job: Job, submitted: Submitted) -> Edit:
        return _move(job, submitted, to, workers.get(job.queue, {}))

    await _steer(hub, found, moved, output_format, by_name=bool(jobs))


def _move(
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


async def _steer(
    hub: Session,
    found: Sequence[Submitted],
    steering: Steering,
    output_format: Format,
    *,
    by_name: bool,
) -> None:
    """Edit each job. One that fails holds up no other, and makes the command fail in the end."""
    results: dict[int, Result] = {}
    room = anyio.Semaphore(_CONCURRENCY)

    async def steer(position: int, submitted: Submitted) -> None:
        kind, _, name = submitted.reference.partition("/")
        named = submitted.subject.namespace, kind, name
        async with room:
            try:
                changed, message = await _edit(hub, submitted, steering, by_name)
                results[position] = Result(*named, changed, False, message)
            except (Failure, KubeError) as error:
                results[position] = Result(
                    *named, False, True, str(error).rpartition("denied the request: ")[2]
                )

    async with anyio.create_task_group() as tasks:
        for each in enumerate(found):
            tasks.start_soon(steer, *each)
    ordered = [results[position] for position in sorted(results)]
    if output_format is Format.JSON:
        print(output.as_json({"jobs": ordered}))
    for result in (each for each in ordered if not each.failed and output_format is Format.TEXT):
        output.say(f"{result.kind}/{result.name} {result.message}.")
    if failures := [f"{each.kind}/{each.name}: {each.message}" for each in ordered if each.failed]:
        for line in failures[:-1]:
            output.remark(f"hubq: {line}")
        raise Failure(failures[-1])


async def _edit(
    hub: Session, submitted: Submitted, steering: Steering, by_name: bool
) -> tuple[bool, str]:
    job = submitted.job
    if job is None:
        raise Failure("name its job, and not its Workload")
    if submitted.state in ("Succeeded", "Failed", "Abandoned"):
        if by_name:
            raise Failure("it has ended")
        return False, "has ended"
    for _ in range(_ATTEMPTS):
        changed, message = steering(job, submitted)
        with suppress(Conflict):
            await hub.client.update(changed)
            return changed.metadata != job.metadata, message
        current = await hub.client.get(type(job), job.key)
        if current is None or current.uid != job.uid:
            raise Failure("it has been deleted")
        job = current
    raise Failure("it keeps changing: try again")
