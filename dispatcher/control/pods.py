"""Lists the pods of a Workload's job. Labels find them, and their owners prove whose they are."""

from collections.abc import Iterable
from datetime import timedelta

from dispatcher.api import names
from dispatcher.api.conditions import Why
from dispatcher.api.config import Configuration
from dispatcher.api.meta import Instant
from dispatcher.api.pods import Pod
from dispatcher.api.workload import POD_TROUBLE, Workload
from dispatcher.jobs import kinds, pod_problems
from dispatcher.jobs.base import Job
from dispatcher.kube.client import Client, Scope
from dispatcher.placement.cycle.copies import job_named_by, ownership_for
from dispatcher.placement.cycle.state import INHERITED, winner_of

# How long past its grace period a pod may take to go before its node is suspected.
STOP_SLACK = timedelta(seconds=15)


async def here(client: Client, workload: Workload, known: Iterable[type[Job]] = ()) -> list[Pod]:
    """List the pods of a Workload in its own cluster. `known` has the configured kinds."""
    scope = Scope(workload.namespace, labels={names.WORKLOAD_UID: workload.uid})
    return await _listed(client, scope, workload, known)


async def on_worker(worker: Client, workload: Workload, config: Configuration) -> list[Pod]:
    """List the pods of a hub's Workload on a worker, also if the hub could not label them."""
    winner, known = winner_of(workload), kinds.added_by(config.own_kinds)
    ownership = ownership_for(workload, config.multi_kueue.origin)
    scope = Scope(workload.namespace, labels=ownership.pod_labels())
    externals = (each.resource.qualified_kind for each in known if each.is_external)
    if winner and (winner.cycle == INHERITED or winner.kind in externals):
        started_for = {names.WORKLOAD: winner.copy}
        scope = Scope(workload.namespace, having=(names.POD_SET,), annotations=started_for)
    return await _listed(worker, scope, workload, known)


def next_look(workload: Workload, now: Instant) -> Instant:
    """Return when to list an evicted job's pods again: often at first, and then less so."""
    since = workload.evicted.last_transition_time if workload.evicted else now
    return now + min(max((now - since) / 4, timedelta(seconds=0.2)), timedelta(seconds=10))


def why_not_gone(workload: Workload, pods: list[Pod], now: Instant) -> Why | None:
    """Say why an evicted Workload's pods are overdue. Both clusters' clocks must agree on that."""
    since = workload.evicted.last_transition_time if workload.evicted else now

    def is_overdue(pod: Pod) -> bool:
        grace = min(pod.metadata.deletion_grace_period_seconds or 0, 2**31)
        due = pod.metadata.deletion_timestamp
        return due is not None and now > max(due, since + timedelta(seconds=grace)) + STOP_SLACK

    unfinished = [pod for pod in pods if not pod.finished]
    ignored = [pod for pod in unfinished if not pod.deleting and now > since + STOP_SLACK]
    overdue = list(filter(is_overdue, unfinished))
    return pod_problems.of_overdue(overdue) or pod_problems.of_ignored(ignored)


def with_trouble(workload: Workload, trouble: Why | None, now: Instant) -> Workload:
    """Set or clear the condition PodTrouble. Its time moves whenever its reason changes."""
    before = workload.condition(POD_TROUBLE)
    if before and (trouble is None or trouble.reason != before.reason):
        workload = workload.without_condition(POD_TROUBLE)
    return workload.with_condition(POD_TROUBLE, True, trouble, now) if trouble else workload


async def _listed(
    client: Client, scope: Scope, workload: Workload, known: Iterable[type[Job]]
) -> list[Pod]:
    return kinds.pods_of(job_named_by(workload), (await client.list(Pod, scope)).objects, known)
