"""`hubq run`."""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated

import typer
import yaml
from typer import Option

from dispatcher.api import names
from dispatcher.api.quantity import Quantity
from dispatcher.commands import logs, wait
from dispatcher.commands.common import options, output, overviews, submissions
from dispatcher.commands.common.errors import Failure
from dispatcher.commands.common.options import Format, Namespace, Output
from dispatcher.commands.common.session import Session
from dispatcher.jobs.batch import BatchJob
from dispatcher.jobs.command import Command, job_for
from dispatcher.jobs.log_source import LogRequest
from dispatcher.kube.errors import KubeError
from dispatcher.overview.jobs import Submitted
from dispatcher.overview.queues import QueueOverview

_GPU = "nvidia.com/gpu"
# Kubernetes lets a Job with retries for each index have no more.
_MAX_TASKS = 100_000
_MAX_AT_ONCE = 100


def _quantity(text: str) -> str:
    with suppress(ValueError):
        if Quantity(text).value > 0:
            return text
    raise typer.BadParameter(f"{text[:100]!r} is not an amount such as 4, 500m or 16Gi")


def _pair(text: str) -> str:
    if not re.match(r"[^=\s]+=", text):
        raise typer.BadParameter(f"{text[:100]!r} is not NAME=VALUE")
    return text


def _named(meaning: str) -> object:
    return Option(metavar="NAME", parser=options.name, help=meaning)


async def run(
    hub: Session,
    image: Annotated[str, Option(metavar="REF", help="The container's image.")],
    command: Annotated[
        list[str] | None,
        typer.Argument(metavar="[-- COMMAND...]", help="Default: the image's own."),
    ] = None,
    gpus: Annotated[
        int, Option(metavar="N", min=0, max=10**6, help=f"Of {_GPU}, for each pod.")
    ] = 0,
    cpus: Annotated[str | None, Option(metavar="N", parser=_quantity, help="For each pod.")] = None,
    memory: Annotated[
        str | None, Option(metavar="SIZE", parser=_quantity, help="As in 16Gi.")
    ] = None,
    name: Annotated[str | None, _named("Default: after the command, with a random end.")] = None,
    queue: Annotated[str | None, _named("Default: `default`, or the namespace's only one.")] = None,
    flavor: Annotated[str | None, _named("The kind of node, such as a GPU model.")] = None,
    priority: Annotated[str | None, _named("A WorkloadPriorityClass.")] = None,
    time: Annotated[
        str | None,
        Option(
            "--time",
            "--time-limit",
            metavar="DURATION",
            parser=options.duration,
            help="Stop it once it has run this long.",
        ),
    ] = None,
    array: Annotated[
        int | None,
        Option(
            metavar="N",
            min=1,
            max=_MAX_TASKS,
            help="Run it N times, with $JOB_COMPLETION_INDEX from 0.",
        ),
    ] = None,
    parallelism: Annotated[
        int | None,
        Option(
            metavar="N",
            min=1,
            max=_MAX_TASKS,
            help="With --array: how many at once. Default: as its quota allows.",
        ),
    ] = None,
    retries: Annotated[int, Option(metavar="N", min=0, max=1000, help="Of a pod that fails.")] = 0,
    env: Annotated[
        list[str] | None,
        Option("--env", "-e", metavar="NAME=VALUE", parser=_pair, help="Repeatable."),
    ] = None,
    label: Annotated[
        list[str] | None,
        Option(metavar="KEY=VALUE", parser=_pair, help="For --selector. Repeatable."),
    ] = None,
    follow: Annotated[
        bool, Option("--follow", "-f", help="Stream its log, and exit as `hubq wait` does.")
    ] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Only print the Job.")] = False,
    namespace: Namespace = None,
    output_format: Output = Format.TEXT,
) -> None:
    """The command reaches the container as it is typed, through no shell."""
    if parallelism and not array:
        raise typer.BadParameter("it needs --array", param_hint="--parallelism")
    if memory and Quantity(memory).value < 2**20:
        raise typer.BadParameter(
            f"{memory} is less than 1Mi: write as in 16Gi", param_hint="--memory"
        )
    if image.split() != [image]:
        raise typer.BadParameter(f"{image[:100]!r} is not an image", param_hint="--image")
    seconds = math.ceil(options.seconds(time)) if time else None
    if seconds is not None and not 0 < seconds < 2**31:
        raise typer.BadParameter("it must be from a second to 68 years", param_hint="--time")
    namespace = namespace or hub.credentials.namespace
    chosen = _choose(await overviews.queues(hub, namespace), queue, namespace)
    asked = {_GPU: str(gpus) if gpus else None, "cpu": cpus, "memory": memory}
    resources = {resource: size for resource, size in asked.items() if size}
    at_once = min(array, parallelism or _at_once(chosen, flavor, resources)) if array else 1
    wanted = Command(
        image,
        command or (),
        resources,
        _pairs(env),
        _nodes_of(flavor, chosen),
        retries,
        array,
        at_once,
    )
    marks = {
        names.QUEUE: chosen.name,
        names.PRIORITY_CLASS: priority,
        names.MAX_EXECUTION_TIME: seconds,
    }
    manifest = job_for(
        wanted, name or "", namespace, _pairs(label) | {k: str(v) for k, v in marks.items() if v}
    )
    if dry_run:
        as_json = output_format is Format.JSON
        return print(
            output.as_json(manifest)
            if as_json
            else yaml.safe_dump(manifest, sort_keys=False).rstrip()
        )
    hub.client.on_warning = output.warn
    job = await hub.client.create(BatchJob.of(manifest))
    reference = f"job/{job.name}"
    if output_format is Format.JSON:
        output.record({"namespace": namespace, "kind": "job", "name": job.name})
    else:
        (output.remark if follow else output.say)(reference)
    if follow:
        await _follow(hub, Submitted(job, None), output_format, is_sweep=array is not None)
    return None


async def _follow(
    hub: Session, submitted: Submitted, output_format: Format, *, is_sweep: bool
) -> None:
    namespace, reference = submitted.subject.namespace, submitted.reference
    # With retries, a later pod may be the one that succeeds.
    request = LogRequest(
        follow=True,
        all_pods=is_sweep or bool(submitted.job and submitted.job.at("spec.backoffLimit")),
    )
    try:
        await logs.stream(hub, namespace, reference, request, output_format)
    except (Failure, KubeError) as failure:  # The result matters more than the log.
        output.warn(str(failure))
    with wait.failing_as_unknown():
        found = await submissions.find(hub, namespace, reference)
        verdicts = await wait.verdicts_on(hub, [found], wait.Goal.COMPLETE, math.inf)
    wait.raise_for(verdicts)


def _pairs(texts: list[str] | None) -> dict[str, str]:
    return dict(each.split("=", 1) for each in texts or ())


def _choose(queues: list[QueueOverview], name: str | None, namespace: str) -> QueueOverview:
    by_name = {each.name: each for each in queues}
    if found := by_name.get(name or (queues[0].name if len(queues) == 1 else names.DEFAULT)):
        return found
    if not queues:
        raise Failure(
            f"namespace {namespace} has no LocalQueue: choose your team's with --namespace"
        )
    lacking = f"has no LocalQueue {name}" if name else "has several queues"
    raise Failure(f"namespace {namespace} {lacking}: give --queue with one of {', '.join(by_name)}")


def _nodes_of(flavor: str | None, queue: QueueOverview) -> Mapping[str, str]:
    if flavor is None:
        return {}
    if not queue.flavors:
        raise Failure(f"the hub does not tell the flavors of queue {queue.name}: see `hubq status`")
    if flavor not in queue.flavors:
        raise Failure(f"queue {queue.name} has no flavor {flavor}, only {', '.join(queue.flavors)}")
    if not queue.flavors[flavor] and len(queue.flavors) > 1:
        raise Failure(
            f"flavor {flavor} has no node labels, so it cannot be asked for: leave out --flavor"
        )
    return queue.flavors[flavor]


def _at_once(queue: QueueOverview, flavor: str | None, resources: Mapping[str, str]) -> int:
    """All of these start together on one worker, so ask for no more than the queue's own quota."""
    if resources and not queue.flavors:
        raise Failure(f"the hub does not tell the quota of queue {queue.name}: give --parallelism")
    counts = [_MAX_AT_ONCE]
    for resource, size in resources.items():
        usable = (a for a in queue.amounts if a.resource == resource and flavor in (None, a.flavor))
        own = max((each.quota.value for each in usable if each.quota), default=0)
        largest = queue.largest.get(resource, Quantity(0)).value
        counts.append(int((min(own, largest) or largest) // Quantity(size).value))
    return max(1, min(counts))
