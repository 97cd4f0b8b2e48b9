"""Makes the queues for `hubq join --queue` on both sides, and keeps any that exist."""

from collections import Counter

from dispatcher.api import names
from dispatcher.api.documents import dig, put
from dispatcher.api.meta import Key
from dispatcher.api.multikueue import MultiKueueConfig
from dispatcher.api.quantity import Quantity
from dispatcher.api.queues import ClusterQueue, LocalQueue, ResourceQuota
from dispatcher.commands.common.changes import Changes
from dispatcher.commands.common.errors import Failure
from dispatcher.commands.common.session import Session
from dispatcher.install import account, queues, teams
from dispatcher.kube.manifests import untyped

_Node = untyped("v1", "Node", namespaced=False)
_BASIC = ("cpu", "memory", "ephemeral-storage")

Quota = dict[str, str]


async def capacity_of(worker: Session, key: Key, is_managed: bool | None) -> Quota:
    """Return what a worker's nodes can allocate, or nothing if its own LocalQueue is used."""
    if not is_managed and await worker.client.get(LocalQueue, key):
        return {}
    total: Counter[str] = Counter()
    for node in (each.stored() for each in await worker.all(_Node)):
        for name, amount in (
            {} if dig(node, "spec.unschedulable") else dig(node, "status.allocatable", {}).items()
        ):
            if name in _BASIC or "/" in name:
                total[name] += Quantity(amount).amount(name)
    if not (+total or is_managed):
        raise Failure(
            "the worker has no node to take a quota from: leave out --queue, and create its queues"
        )
    return {name: str(Quantity.of(name, amount)) for name, amount in sorted((+total).items())}


async def open_on_worker(worker: Changes, key: Key, fleet: str, quota: Quota) -> None:
    if quota:
        await _open(worker, key, fleet, quota, checks=[], annotations={})


async def open_on_hub(hub: Changes, key: Key, fleet: str, check: str, quota: Quota) -> None:
    """Make the hub's queues, with a quota that follows the fleet.

    Others' queues stay as they are.
    """
    local = await hub.client.get(LocalQueue, key)
    if local is None:
        config = await hub.client.get(MultiKueueConfig, Key("", fleet))
        is_manual = config is not None and config.spec.quota_management == "Manual"
        automated = {} if is_manual else {names.QUOTA_MANAGEMENT: "Automated"}
        await _open(hub, key, fleet, quota or dict.fromkeys(_BASIC, "0"), [check], automated)
    elif local.spec.cluster_queue != fleet:
        return
    queue = await hub.client.get(ClusterQueue, Key("", fleet))
    if queue and account.is_from_join(queue):
        await hub.edit(
            ClusterQueue, Key("", fleet), lambda each: _covering(each, quota), "covers more"
        )


async def open_in_cohort(hub: Changes, key: Key, fleet: teams.Fleet, quota: Quota) -> None:
    """Make a queue that has no share of its own, and borrows all that the teams leave idle."""
    local = await hub.client.get(LocalQueue, key)
    if local and local.spec.cluster_queue != fleet.name:
        return
    await hub.ensure(queues.namespace(key.namespace))
    if fleet.flavors == [queues.FLAVOR]:
        await hub.ensure(account.marked(queues.kueue("ResourceFlavor", queues.FLAVOR)))
    await widen(hub, fleet._replace(resources={*fleet.resources, *quota}), create=True)
    await hub.ensure(account.marked(queues.local_queue(key.name, key.namespace, fleet.name)))


async def widen(hub: Changes, fleet: teams.Fleet, *, create: bool = False) -> None:
    """Let the queue that `open_in_cohort` makes borrow every flavor and resource of the fleet."""
    earlier = await hub.client.get(ClusterQueue, Key("", fleet.name))
    if (create and earlier is None) or (
        earlier and earlier.spec.cohort_name == fleet.name and account.is_from_join(earlier)
    ):
        covered = {
            name
            for g in (earlier.spec.resource_groups if earlier else ())
            for name in g.covered_resources
        }
        fleet = fleet._replace(resources={*fleet.resources, *covered})
        await hub.ensure(teams.cohort(fleet))
        await hub.apply(account.marked(teams.cluster_queue(teams.Team(fleet.name), fleet)))


async def _open(
    side: Changes, key: Key, name: str, quota: Quota, checks: list[str], annotations: dict[str, str]
) -> None:
    await side.ensure(queues.namespace(key.namespace))
    cluster_queue = queues.cluster_queue(name, quota, checks)
    put(cluster_queue, "metadata.annotations", annotations or None)
    for manifest in (
        queues.kueue("ResourceFlavor", queues.FLAVOR),
        cluster_queue,
        queues.local_queue(key.name, key.namespace, name),
    ):
        await side.ensure(account.marked(manifest))


def _covering(queue: ClusterQueue, quota: Quota) -> ClusterQueue:
    """Add to a queue the resources that a new worker has and the earlier ones lacked."""
    group, *others = queue.spec.resource_groups
    covered = {name for each in queue.spec.resource_groups for name in each.covered_resources}
    new = tuple(ResourceQuota(name, Quantity(quota[name])) for name in quota if name not in covered)
    widened = group.but(
        covered_resources=(*group.covered_resources, *(each.name for each in new)),
        flavors=tuple(each.but(resources=(*each.resources, *new)) for each in group.flavors),
    )
    return queue.but(spec=queue.spec.but(resource_groups=(widened, *others)))
