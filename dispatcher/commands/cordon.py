"""`hubq cordon`, `hubq drain` and `hubq uncordon`."""

from contextlib import suppress

import anyio

from dispatcher.api import names
from dispatcher.api.meta import Key
from dispatcher.api.multikueue import MultiKueueCluster
from dispatcher.api.workload import Workload
from dispatcher.commands.common import fleet, options, output
from dispatcher.commands.common.changes import Changes
from dispatcher.commands.common.errors import Failure
from dispatcher.commands.common.options import DryRun, Timeout, Worker
from dispatcher.commands.common.session import Session, until
from dispatcher.kube.cluster import Cluster
from dispatcher.kube.errors import Forbidden

_MAX_NAMED = 5


async def cordon(hub: Session, name: Worker, dry_run: DryRun = False) -> None:
    changes = Changes(hub.client, "hub", dry_run)
    await fleet.registered(hub, name)
    await _mark(changes, name, "NoDispatch")
    if not dry_run:
        output.say(f"{name} is cordoned: it gets no new jobs, and those that run there go on.")


async def uncordon(hub: Session, name: Worker, dry_run: DryRun = False) -> None:
    def opened(cluster: MultiKueueCluster) -> MultiKueueCluster:
        return cluster.without_annotation(names.CORDON).without_annotation(names.LEAVE)

    await fleet.registered(hub, name)
    await Changes(hub.client, "hub", dry_run).edit(MultiKueueCluster, Key("", name), opened)
    if not dry_run:
        output.say(f"{name} takes jobs again.")


async def drain(
    hub: Session, name: Worker, timeout: Timeout = "10m", dry_run: DryRun = False
) -> None:
    """Each queues again, for any other worker."""
    seconds = options.seconds(timeout)
    changes, cluster = Changes(hub.client, "hub", dry_run), await fleet.registered(hub, name)
    deadline = anyio.current_time() + seconds
    if dry_run:
        await _mark(changes, name, "Drain")
        running = [each for each in await hub.all(Workload) if fleet.runs_on(each) == name]
        if running:
            await _warn_of_unmovable(hub, name, seconds)
        return changes.say(f"would move {_in_words(running)}" if running else "no job runs there")
    if cluster.annotations.get(names.CORDON) != "Drain":
        await _mark(changes, name, "NoDispatch")
    # Its answer also shows that the manager has seen the cordon, and sends nothing more.
    await _warn_of_unmovable(hub, name, seconds)
    await _mark(changes, name, "Drain")
    if left := await _until_empty(hub, name, deadline - anyio.current_time()):
        trouble = fleet.trouble_with(await fleet.registered(hub, name))
        way_out = f"it cannot be reached ({trouble}), and `hubq leave --force` gives up on it"
        raise Failure(
            f"{name} still has {_in_words(left)}: "
            + (way_out if trouble else "the drain goes on; wait for it with a longer --timeout")
        )
    output.say(f"{name} is drained: no job runs there.")


async def _warn_of_unmovable(hub: Session, name: str, seconds: float) -> None:
    examination, timeout = None, min(max(seconds, 2), fleet.EXAMINATION_SECONDS)
    with suppress(Forbidden):  # A dry run needs only the right to read.
        examination = await fleet.examine(hub, name, timeout)
    for job in examination.cornered if examination else ():
        output.warn(job)
    if examination is None:
        output.warn("the manager has not said whether the jobs fit elsewhere")


async def _mark(changes: Changes, name: str, cordon: str) -> None:
    await changes.edit(
        MultiKueueCluster, Key("", name), lambda each: each.with_annotation(names.CORDON, cordon)
    )


async def _until_empty(hub: Session, name: str, seconds: float) -> list[Workload]:
    """Wait until no job runs on a worker, and return the Workloads that are left."""
    cluster = Cluster(hub.client)
    by_worker = cluster.watch(Workload).index(lambda workload: [fleet.runs_on(workload)])
    await cluster.catch_up()
    shown = ""

    async def is_empty() -> bool:
        nonlocal shown
        if by_worker[name] and shown != (progress := _in_words(by_worker[name])):
            shown = progress
            output.say(f"Waiting for {progress}")
        return not by_worker[name]

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(cluster.run)
        await until(is_empty, seconds)
        tasks.cancel_scope.cancel()
    return by_worker[name]


def _in_words(workloads: list[Workload]) -> str:
    jobs = sorted(f"{each.namespace}/{(each.owner or each).name}" for each in workloads)
    named = ", ".join(jobs[:_MAX_NAMED] + ["..."] * (len(jobs) > _MAX_NAMED))
    return f"{output.counted(len(jobs), 'job')} ({named})"
