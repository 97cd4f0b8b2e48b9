"""`hubq hold`, `resume`, `priority` and `move`. Each edits only a job's labels or annotations."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Annotated

import anyio
import msgspec
import typer

from dispatcher.commands.common import options, output, overviews, steering, submissions
from dispatcher.commands.common.errors import Failure
from dispatcher.commands.common.options import Format, JobReferences, Namespace, Output, Selector
from dispatcher.commands.common.session import Session
from dispatcher.commands.common.steering import Edit, Steering
from dispatcher.jobs.base import Job
from dispatcher.kube.errors import KubeError
from dispatcher.overview.jobs import Submitted

_CONCURRENCY = 8


class Result(msgspec.Struct):
    namespace: str
    kind: str
    name: str
    changed: bool
    failed: bool
    message: str


async def hold(
    hub: Session,
    jobs: JobReferences = None,
    selector: Selector = "",
    namespace: Namespace = None,
    output_format: Output = Format.TEXT,
) -> None:
    found = await submissions.selected(hub, namespace, jobs, selector)
    await _steer(hub, found, steering.hold, output_format, by_name=bool(jobs))


async def resume(
    hub: Session,
    jobs: JobReferences = None,
    selector: Selector = "",
    namespace: Namespace = None,
    output_format: Output = Format.TEXT,
) -> None:
    """It also gives a job that has reached its time limit that time again."""
    found = await submissions.selected(hub, namespace, jobs, selector)
    await _steer(hub, found, steering.resume, output_format, by_name=bool(jobs))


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
    options.name(name)
    found = await submissions.selected(hub, namespace, jobs, selector)
    await _steer(hub, found, steering.with_priority(name), output_format, by_name=bool(jobs))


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
        return steering.move(job, submitted, to, workers.get(job.queue, {}))

    await _steer(hub, found, moved, output_format, by_name=bool(jobs))


async def _steer(
    hub: Session,
    found: Sequence[Submitted],
    how: Steering,
    output_format: Format,
    *,
    by_name: bool,
) -> None:
    """Edit each job. One that fails holds up no other, and makes the command fail in the end."""
    results: dict[int, Result] = {}
    room = anyio.Semaphore(_CONCURRENCY)
    turns = defaultdict[str, anyio.Lock](anyio.Lock)  # The replicas of a set share one object.

    async def steer(position: int, submitted: Submitted) -> None:
        kind, _, name = submitted.reference.partition("/")
        named = submitted.subject.namespace, kind, name
        async with turns[submitted.job.subject.uid if submitted.job else ""], room:
            try:
                changed, message = await steering.edit(hub, submitted, how, by_name)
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
