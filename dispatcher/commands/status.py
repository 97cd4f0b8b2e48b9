"""`hubq status`: the workers and the queues."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated

import anyio
import msgspec
import typer

from dispatcher.api import conditions
from dispatcher.api.multikueue import MultiKueueCluster
from dispatcher.api.quantity import amount_of
from dispatcher.api.queues import ACTIVE, ClusterQueue, LocalQueue
from dispatcher.api.reports import Allowance, FlavorAllowance
from dispatcher.api.workload import Workload
from dispatcher.commands.common import fleet, output, own_queues, tables
from dispatcher.commands.common.options import AllNamespaces, Format, Namespace, Output
from dispatcher.commands.common.session import Session
from dispatcher.commands.common.worker_rows import WorkerRow, worker_row
from dispatcher.kube.client import Scope
from dispatcher.kube.cluster import Cluster
from dispatcher.kube.errors import Forbidden, Unavailable
from dispatcher.queueing.quota import is_unlimited
from dispatcher.queueing.totals import totals, totals_by_flavor

_REFRESH_SECONDS = 1


class QueueRow(msgspec.Struct, rename="camel"):
    name: str
    health: str
    message: str
    waiting: int
    admitted: int
    quota: tuple[Allowance, ...]
    local_queues: list[str]
    flavors: tuple[FlavorAllowance, ...]


_Row = WorkerRow | QueueRow
_Cells = Sequence[object]


class FleetStatus(msgspec.Struct):
    warnings: list[str]
    workers: list[WorkerRow]
    queues: list[QueueRow]


async def status(
    hub: Session,
    watch: Annotated[
        bool, typer.Option("--watch", "-w", help="Show it anew as it changes.")
    ] = False,
    namespace: Namespace = None,
    all_namespaces: AllNamespaces = False,
    output_format: Output = Format.TEXT,
) -> None:
    """Whoever may not read the whole fleet is shown the queues of their namespace."""
    cluster, as_json = Cluster(hub.client), output_format is Format.JSON
    for kind in (MultiKueueCluster, ClusterQueue, Workload):
        cluster.watch(kind)
    namespace = "" if all_namespaces else namespace or hub.credentials.namespace
    cluster.watch(LocalQueue, Scope(namespace))
    try:
        await cluster.catch_up()
    except Forbidden:
        return await own_queues.show(hub, namespace or hub.credentials.namespace, watch, as_json)
    async with anyio.create_task_group() as tasks:
        if watch:
            tasks.start_soon(cluster.run)
        shown = None
        while watch or shown is None:
            warnings = [str(each.problem) for each in cluster.watchers.values() if each.problem][:1]
            if not warnings and await _lacks_manager(hub, watch):
                warnings = ["no manager runs, so this may be outdated"]
            if (current := _status(cluster, warnings)) != shown:
                text = output.as_json(current) if as_json else _tables(current)
                print(output.redrawn(text, watch and not as_json, is_first=not shown), flush=True)
                shown = current
            await anyio.sleep(_REFRESH_SECONDS * watch)


async def _lacks_manager(hub: Session, watch: bool) -> bool:
    with suppress(*([Unavailable] if watch else [])):
        return await fleet.manager_is_gone(hub)
    return False


def _status(hub: Cluster, warnings: list[str]) -> FleetStatus:
    jobs = Counter(map(fleet.runs_on, hub.cache(Workload)))
    local_queues: dict[str, list[str]] = {}
    for local in hub.cache(LocalQueue):
        local_queues.setdefault(local.spec.cluster_queue, []).append(str(local.key))
    workers = [worker_row(each, jobs[each.name]) for each in hub.cache(MultiKueueCluster)]
    queues = [_queue(q, sorted(local_queues.get(q.name, ()))) for q in hub.cache(ClusterQueue)]
    return FleetStatus(warnings, sorted(workers, key=_by_name), sorted(queues, key=_by_name))


def _by_name(row: WorkerRow | QueueRow) -> str:
    return row.name


def _queue(queue: ClusterQueue, local_queues: list[str]) -> QueueRow:
    active, counts = conditions.find(queue.status.conditions, ACTIVE), queue.status
    message = "" if active and active.holds else active.message if active else "nothing has seen it"
    return QueueRow(
        queue.name,
        "Inactive" if message else "Active",
        message,
        counts.pending_workloads or 0,
        counts.admitted_workloads or 0,
        totals([queue]),
        local_queues,
        totals_by_flavor([queue]),
    )


def _table(headings: Sequence[str], rows: Sequence[tuple[_Row, _Cells]]) -> str:
    """Draw rows with these cells before their quota, which has a line per flavor."""
    by_flavor = any(row.flavors for row, _ in rows)
    lines = []
    for row, before in rows:
        for flavor in row.flavors or [FlavorAllowance("", row.quota)]:
            quota = [each for each in flavor.quota if _is_worth_showing(each, row)]
            used, free = output.amounts(quota, "used"), output.amounts(quota, "free")
            lines.append((*before, *[flavor.flavor] * by_flavor, used, free))
            before = (tables.BLANK,) * len(before)
    return tables.table([*headings, *["FLAVOR"] * by_flavor, "USED", "FREE"], lines)


def _is_worth_showing(quota: Allowance, row: _Row) -> bool:
    """A pool lists every resource that any team has quota for, also those that it lacks."""
    whole = amount_of(quota.resource, quota.used.value + quota.free.value)
    is_lacking = not whole and isinstance(row, WorkerRow) and row.managed
    return not (is_lacking or is_unlimited(quota.resource, whole))


def _tables(status: FleetStatus) -> str:
    def agent(row: WorkerRow) -> str:
        name = "Kueue" if row.kueue else "none" if row.agent == "Absent" else row.agent_version
        return f"{name},managed".lstrip(",") if row.managed else name

    workers = [(w, (w.name, w.health, agent(w), w.jobs)) for w in status.workers]
    queues = [(q, (q.name, q.health, q.waiting, q.admitted)) for q in status.queues]
    local_queues = [(local, q.name) for q in status.queues for local in q.local_queues]
    largest = [
        (row.name, flavor, ",".join(f"{name}={size}" for name, size in sizes.items()))
        for row in status.workers
        for flavor, sizes in row.largest_pods.items()
    ]
    rows: list[WorkerRow | QueueRow] = [*status.workers, *status.queues]
    notes = [f"{row.name}: {row.message}" for row in rows if row.message]
    notes += (f"warning: {each}" for each in status.warnings)
    parts = (
        _table(["WORKER", "HEALTH", "AGENT", "JOBS"], workers)
        if status.workers
        else "There is no worker: add one with `hubq join`.",
        tables.table(["WORKER", "FLAVOR", "LARGEST POD THAT FITS"], largest) if largest else "",
        _table(["QUEUE", "HEALTH", "WAITING", "ADMITTED"], queues)
        if status.queues
        else "There is no ClusterQueue.",
        tables.table(["LOCAL QUEUE", "QUEUE"], local_queues) if local_queues else "",
        "\n".join(map(output.fitted, notes)),
    )
    return "\n\n".join(filter(None, parts))
