"""Asks the manager how jobs and queues stand, and without it works out what it can."""

from collections.abc import Sequence
from contextlib import suppress
from typing import TypeVar

import msgspec

from dispatcher.api import names
from dispatcher.api.config import Configuration
from dispatcher.api.meta import Key, Object, decode, encode
from dispatcher.api.queues import ClusterQueue, Cohort, LocalQueue
from dispatcher.api.selector import parse_selector
from dispatcher.api.workload import Workload
from dispatcher.commands.common import job_kinds
from dispatcher.commands.common.session import Session
from dispatcher.control import overview
from dispatcher.control.job_stores import JobStores
from dispatcher.control.overview import OVERVIEW, JobListing, Standing
from dispatcher.jobs import kinds
from dispatcher.jobs.base import Job
from dispatcher.jobs.composite import Composite
from dispatcher.jobs.pod import PodJob
from dispatcher.kube.client import Scope
from dispatcher.kube.clock import wall_clock
from dispatcher.kube.cluster import Cluster
from dispatcher.kube.errors import Forbidden, KubeError, NotFound, Refused
from dispatcher.overview import jobs as job_overview
from dispatcher.overview import queues as queue_overview
from dispatcher.overview.jobs import JobRow, Submitted
from dispatcher.overview.queues import QueueOverview

T = TypeVar("T")

_SECONDS = 15


async def rows(hub: Session, namespace: str, selector: str = "") -> list[JobRow]:
    served = await _asked(hub, namespace, "jobs", JobListing, selector=selector)
    others = [
        kind
        for kind in (kinds.BUILT_IN if served else await job_kinds.known(hub))
        if not (served and kind.resource.qualified_kind in served.kinds)
    ]
    found = await submitted_in(hub, namespace, selector, others, with_workloads=served is None)
    needs_places = served is None and any(each.state == "Waiting" for each in found)
    # A place among only those that the user may read would be false.
    cluster = await _listed(hub, Workload, LocalQueue) if needs_places else None
    places = await overview.positions_in(cluster, namespace, Configuration()) if cluster else {}
    now = wall_clock()
    own = {
        (r.namespace, r.kind, r.name): r
        for r in (job_overview.row_of(s, places, now) for s in found)
    }
    own |= {(r.namespace, r.kind, r.name): r for r in served.rows} if served else {}
    return list(own.values())


async def submitted_in(
    hub: Session,
    namespace: str,
    selector: str,
    of_kinds: Sequence[type[Job]],
    *,
    with_workloads: bool = True,
) -> list[Submitted]:
    """List the jobs in a namespace, also those that have no Workload yet or any more."""
    workloads = await hub.all(Workload, Scope(namespace)) if with_workloads else []
    cluster = Cluster(hub.client)
    stores = JobStores(cluster, of_kinds, Scope(namespace, having=(names.QUEUE,)), Refused)
    if PodJob not in of_kinds:
        cluster.watchers.pop(PodJob, None)  # The Pods of a set have no queue label.
    await cluster.catch_up()
    jobs = (job for store in stores.values() for job in store)
    wanted = parse_selector(selector)
    return [s for s in job_overview.paired(workloads, jobs) if wanted.matches(s.subject.labels)]


async def queues(hub: Session, namespace: str) -> list[QueueOverview]:
    if (served := await _asked(hub, namespace, "queues", list[QueueOverview])) is not None:
        return served
    if cluster := await _listed(hub, *overview.QUEUE_KINDS):
        return overview.queues_in(cluster, namespace)
    return list(map(queue_overview.of_local_queue, await hub.all(LocalQueue, Scope(namespace))))


async def standing(hub: Session, workload: Workload) -> Standing:
    if served := await _asked(
        hub, workload.namespace, "standing", Standing, workload=workload.name
    ):
        return served
    cluster = await _listed(hub, Workload, LocalQueue, ClusterQueue, Cohort)
    if cluster is None:
        return Standing()
    places = await overview.positions_in(cluster, workload.namespace, Configuration())
    return overview.standing_of(cluster, workload, places)


async def namesakes(hub: Session, kind: type[Object], name: str) -> list[str]:
    """Return the namespaces in which the user may read a job of this name."""
    if not issubclass(kind, Composite):
        with suppress(KubeError):
            return sorted(each.namespace for each in await hub.all(kind, Scope(name=name)))
    return (
        await _asked(hub, "", "namesakes", list[str], kind=kind.resource.qualified_kind, name=name)
        or []
    )


async def ask(hub: Session, namespace: str, part: str, query: object, shape: type[T]) -> T:
    """Ask the manager for what nothing else can tell."""
    key, as_json = Key(namespace, part), {"query": encode(query).decode()}
    return decode(await hub.client.ask(OVERVIEW, key, as_json, 2 * _SECONDS), shape)


async def _asked(
    hub: Session, namespace: str, part: str, shape: type[T], /, **query: str
) -> T | None:
    """Return None if no manager serves it. An older one does not, and a hub may not aggregate."""
    with suppress(KubeError, msgspec.DecodeError):
        return decode(await hub.client.ask(OVERVIEW, Key(namespace, part), query, _SECONDS), shape)
    return None


async def _listed(hub: Session, *wanted: type[Object]) -> Cluster | None:
    """List these kinds in all namespaces, or return None if the user may not."""
    cluster = Cluster(hub.client)
    for kind in wanted:
        cluster.watch(kind)
    with suppress(Forbidden, NotFound):
        await cluster.catch_up()
        return cluster
    return None
