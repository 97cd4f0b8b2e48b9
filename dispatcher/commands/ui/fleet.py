"""The data for the pages of the workers and of the teams."""

from collections import Counter
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import suppress
from datetime import timedelta
from typing import Annotated

import anyio
import msgspec
from msgspec import Meta

from dispatcher.api import conditions, reports
from dispatcher.api.meta import Model, Object
from dispatcher.api.multikueue import MultiKueueCluster
from dispatcher.api.quantity import Quantity
from dispatcher.api.queues import ACTIVE, ClusterQueue, Cohort
from dispatcher.api.reports import AlikeNodes, FlavorAllowance
from dispatcher.commands.common import overviews, past
from dispatcher.commands.common.errors import Failure
from dispatcher.commands.common.session import Session
from dispatcher.commands.common.worker_rows import worker_row
from dispatcher.control.overview import Choices
from dispatcher.history.messages import UsageQuery, UsageReport
from dispatcher.history.observing import unit_of
from dispatcher.kube.client import Scope
from dispatcher.kube.clock import wall_clock
from dispatcher.kube.cluster import Cluster
from dispatcher.kube.errors import Forbidden, KubeError, NotFound, Refused
from dispatcher.overview import queues
from dispatcher.overview.jobs import is_gpu
from dispatcher.overview.pages import LivePage, LiveQuery
from dispatcher.overview.queues import QueueOverview
from dispatcher.queueing.queue import Queue, queues_under
from dispatcher.queueing.quota import FlavorResource, Node, is_unlimited

_MAX_NAMESPACES = 20
_USAGE_SECONDS = 7


class UsageChart(Model, frozen=True):
    days: Annotated[int, Meta(ge=1, le=366)]


class Meter(msgspec.Struct, rename="camel"):
    """Quota and its use, in cores, GiB or devices."""

    flavor: str
    resource: str
    is_gpu: bool
    quota: float
    used: float


class WorkerCard(msgspec.Struct):
    name: str
    health: str
    message: str
    about: list[str]
    # This is None if the manager does not answer.
    jobs: int | None
    meters: list[Meter]
    nodes: tuple[AlikeNodes, ...]


class Team(msgspec.Struct, rename="camel"):
    name: str
    depth: int
    is_cohort: bool
    problem: str
    running: int
    waiting: int
    meters: list[Meter]


class FleetData:
    def __init__(self, hub: Session) -> None:
        self._hub = hub
        self._cluster = Cluster(hub.client)
        for kind in (MultiKueueCluster, ClusterQueue, Cohort):
            self._cluster.watch(kind, tolerating=Refused)

    async def run(self) -> None:
        await self._cluster.run()

    async def _require(self, *kinds: type[Object]) -> None:
        """Raise if these caches are not current. A watch alone would not notice a silent hub."""
        await self._hub.client.version(kinds[0], Scope())
        for watcher in map(self._cluster.watchers.__getitem__, kinds):
            await watcher.synced.wait()
            if watcher.problem:
                await watcher.relist()

    async def workers(self) -> dict[str, object]:
        await self._require(MultiKueueCluster)
        counts = None
        with suppress(KubeError):
            counts = await overviews.ask(self._hub, "", "page", LiveQuery(limit=0), LivePage)
        clusters = sorted(self._cluster.cache(MultiKueueCluster), key=lambda each: each.name)
        cards = [_card(each, counts) for each in clusters]
        return {"workers": cards, "states": counts.states if counts else None}

    async def teams(self) -> dict[str, object]:
        """Someone who may not read the quota tree is shown the queues of their own namespaces."""
        try:
            await self._require(ClusterQueue, Cohort)
        except Forbidden:
            return {"teams": [each async for each in self._own_teams()], "isWhole": False}
        trees = queues.trees_of(self._cluster.cache(ClusterQueue), self._cluster.cache(Cohort))
        roots = sorted({queue.root for queue in trees.queues.values()}, key=lambda each: each.name)
        return {"teams": [team for root in roots for team in _teams(root, 0)], "isWhole": True}

    async def _own_teams(self) -> AsyncIterator[Team]:
        namespaces = [self._hub.credentials.namespace]
        with suppress(NotFound):
            namespaces = (await overviews.ask(self._hub, "", "choices", {}, Choices)).namespaces
        for namespace in namespaces[:_MAX_NAMESPACES]:
            for queue in await overviews.queues(self._hub, namespace):
                yield _own_team(namespace, queue)

    async def usage(self, chart: UsageChart) -> dict[str, object]:
        query = UsageQuery("team", wall_clock() - timedelta(days=chart.days), over_time=True)
        try:
            with anyio.fail_after(_USAGE_SECONDS):
                report = await past.ask(self._hub, "", query, UsageReport)
        except TimeoutError:
            raise Failure("the history is too slow to answer") from None
        except past.NoHistory:
            return {"report": None}
        resources = {each for row in report.rows for each in row.hours}
        return {"report": report, "gpus": sorted(filter(is_gpu, resources))}


def _card(cluster: MultiKueueCluster, counts: LivePage | None) -> WorkerCard:
    jobs = counts.workers.get(cluster.name, 0) if counts else None
    row, report = worker_row(cluster, jobs or 0), reports.report_on(cluster)
    meters = [
        (
            FlavorResource(flavor.flavor, each.resource),
            _sum(each.resource, each.used, each.free),
            each.used.amount(each.resource),
        )
        for flavor in row.flavors
        or [FlavorAllowance(report.only_flavor if report else "", row.quota)]
        for each in flavor.quota
    ]
    agent = "Kueue" if row.kueue else f"hubq {row.agent_version}" if row.agent_version else ""
    about = [each for each in (agent, "managed" * row.managed) if each]
    nodes = report.nodes if report and row.agent else ()
    return WorkerCard(row.name, row.health, row.message, about, jobs, _meters(meters), nodes)


def _sum(resource: str, *parts: Quantity) -> int:
    return sum(each.amount(resource) for each in parts)


def _meters(amounts: Iterable[tuple[FlavorResource, int, int]]) -> list[Meter]:
    """Keep the GPUs, or else the CPUs, of which there is a quota or a use."""
    meters = [
        Meter(flavor, name, is_gpu(name), quota / unit_of(name), used / unit_of(name))
        for (flavor, name), quota, used in amounts
        if (quota or used) and not is_unlimited(name, quota)
    ]
    return [m for m in meters if m.is_gpu] or [m for m in meters if m.resource == "cpu"]


def _teams(node: Node, depth: int) -> Iterator[Team]:
    below = list(queues_under(node))
    statuses = [each.object.status for each in below if each.object]
    quota, used = Counter[FlavorResource](), Counter[FlavorResource]()
    for each in node.subtree():
        quota.update({slot: its.nominal for slot, its in each.quotas.items()})
    for each in below:
        used.update(each.used)
    running = sum(each.admitted_workloads or 0 for each in statuses)
    queued = sum((s.pending_workloads or 0) + (s.reserving_workloads or 0) for s in statuses)
    is_queue = isinstance(node, Queue)
    active = conditions.find(statuses[0].conditions, ACTIVE) if is_queue and statuses else None
    problem = active.message if active and not active.holds else ""
    meters = _meters((slot, quota[slot], used[slot]) for slot in sorted(quota))
    yield Team(node.name, depth, not is_queue, problem, running, queued - running, meters)
    for child in sorted(node.children, key=lambda each: each.name):
        yield from _teams(child, depth + 1)


def _own_team(namespace: str, queue: QueueOverview) -> Team:
    amounts = (
        (FlavorResource(a.flavor, a.resource), _sum(a.resource, a.quota), _sum(a.resource, a.used))
        for a in queue.amounts
        if a.quota is not None
    )
    name = f"{namespace}/{queue.name}"
    return Team(name, 0, False, queue.problem, queue.running, queue.waiting, _meters(amounts))
