"""`hubq join --queue`: enough of a queue on both sides for a first job. What exists is kept."""

from collections import Counter

from dispatcher.api.documents import dig
from dispatcher.api.meta import Key
from dispatcher.api.multikueue import MultiKueueConfig
from dispatcher.api.quantity import Quantity
from dispatcher.api.queues import ClusterQueue, LocalQueue, ResourceQuota
from dispatcher.commands.changes import Changes
from dispatcher.commands.session import Session
from dispatcher.commands.target import Failure
from dispatcher.install import account, queues
from dispatcher.kube.manifests import untyped

_Node = untyped("v1", "Node", namespaced=False)
_BASIC = ("cpu", "memory", "ephemeral-storage")

Quota = dict[str, str]


async def capacity_of(worker: Session, key: Key) -> Quota:
    """What its nodes have now. Nothing, if the LocalQueue is there already."""
    if await worker.client.get(LocalQueue, key):
        return {}
    total: Counter[str] = Counter()
    for node in (each.stored() for each in await worker.all(_Node)):
        for name, amount in (
            {} if dig(node, "spec.unschedulable") else dig(node, "status.allocatable", {}).items()
        ):
            if name in _BASIC or "/" in name:
                total[name] += Quantity(amount).amount(name)
    if not +total:
        raise Failure(
            "the worker has no node to take a quota from: leave out --queue, and create its queues"
        )
    return {name: str(Quantity.of(name, amount)) for name, amount in sorted((+total).items())}


async def open_on_worker(worker: Changes, key: Key, fleet: str, quota: Quota) -> None:
    if quota:
        await _open(worker, key, fleet, quota, checks=[])


async def open_on_hub(hub: Changes, key: Key, fleet: str, check: str, quota: Quota) -> None:
    """Its quota follows the fleet, if the fleet is one that a join made."""
    local = await hub.client.get(LocalQueue, key)
    if local is None:
        await _open(hub, key, fleet, quota or dict.fromkeys(_BASIC, "0"), [check])
    elif local.spec.cluster_queue != fleet:
        return
    queue = await hub.client.get(ClusterQueue, Key("", fleet))
    if account.is_from_join(queue) if queue else local is None:
        await hub.edit(
            ClusterQueue, Key("", fleet), lambda each: _covering(each, quota), "covers more"
        )
        await hub.edit(MultiKueueConfig, Key("", fleet), _automated, "now sets the queue's quota")


async def _open(side: Changes, key: Key, name: str, quota: Quota, checks: list[str]) -> None:
    await side.ensure(queues.namespace(key.namespace))
    for manifest in (
        queues.kueue("ResourceFlavor", queues.FLAVOR),
        queues.cluster_queue(name, quota, checks),
        queues.local_queue(key.name, key.namespace, name),
    ):
        await side.ensure(account.marked(manifest))


def _automated(config: MultiKueueConfig) -> MultiKueueConfig:
    if config.spec.quota_management or not account.is_from_join(config):
        return config
    return config.but(spec=config.spec.but(quota_management="Automated"))


def _covering(queue: ClusterQueue, quota: Quota) -> ClusterQueue:
    """A later worker may have a resource that the first lacked."""
    group, *others = queue.spec.resource_groups
    covered = {name for each in queue.spec.resource_groups for name in each.covered_resources}
    new = tuple(ResourceQuota(name, Quantity(quota[name])) for name in quota if name not in covered)
    widened = group.but(
        covered_resources=(*group.covered_resources, *(each.name for each in new)),
        flavors=tuple(each.but(resources=(*each.resources, *new)) for each in group.flavors),
    )
    return queue.but(spec=queue.spec.but(resource_groups=(widened, *others)))
