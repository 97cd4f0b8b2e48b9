"""A managed worker that runs Kueue."""

import pytest

from dispatcher.api import names
from dispatcher.api.documents import dig
from dispatcher.api.queues import ClusterQueue
from dispatcher.install import queues
from tests import kueue
from tests.fleet.basics import eventually
from tests.fleet.managed.operator import GPU, Operator, core
from tests.fleet.managed.test_dependencies import holds, mounting
from tests.fleet.managed.test_pool import with_gpus
from tests.fleet.world import world_in

pytestmark = pytest.mark.skipif(not kueue.BINARY, reason="HUBQ_KUEUE names no build of Kueue")


@pytest.fixture
async def world(fleet):
    async with world_in(fleet, only_on_hub=True) as world:
        world.expect_denials = True
        yield world


async def test_teams_share_it_by_flavor_and_it_is_left_clean(world):
    hub, east, operator = world.hub, world.east, Operator(world)
    a100, h100 = [await operator.add_flavor(each, model=each) for each in ("a100", "h100")]
    for model in ("a100", "h100"):
        await operator.add_node(east, model, 4, model=model)
    assert "runs Kueue" in await operator.join(east, "--managed")
    await operator.add_team("--quota", f"{GPU}=0", flavors=[h100])
    await operator.add_team("--quota", f"{GPU}=100%", queue="owner", flavors=[h100])
    await operator.add_team("--quota", f"{GPU}=100%", queue="idle", flavors=[a100])
    await hub.apply(
        core("Secret", "key", world.name),
        queues.kueue("WorkloadPriorityClass", world.name, value=1),
    )

    borrower = await hub.submit(
        "borrower", priority=world.name, job=with_gpus(4, **mounting("key"))
    )
    assert await borrower.running() is east
    ((_, pod),) = borrower.pods
    assert dig(pod.spec, "nodeSelector") == {f"{world.name}/model": "h100"}
    await holds(operator, east, {"secret/key"})

    owner = await hub.submit("owner", queue="owner", job=with_gpus(4))
    assert await owner.running() is east
    await holds(operator, east, set())
    await owner.finish()
    assert await borrower.running() is east
    assert borrower.workload.cycle == 2

    pool = await operator.pool_on(east)
    assert "stays, since" not in await hub.hubq("leave", operator.name_of(east))
    await east.sees(ClusterQueue, pool, lambda found: found is None)

    async def is_clean():
        made = "get", "namespaces,resourceflavors", "-l", f"{names.POOL}={pool}", "-o", "name"
        return not await east.kubectl(*made)

    await eventually(is_clean)


async def test_the_pods_of_kueues_own_queues_count_as_usage_and_the_pools_do_not(world):
    east, operator = world.east, Operator(world)
    await east.apply(queues.namespace(world.name))
    await east.resize(8, queue="own")
    await operator.manage(east)
    await operator.add_team("--quota", "cpu=8")

    await (await world.hub.submit("sent", cpu=3)).running()
    await east.submit("own", queue="own", cpu=2)

    await operator.sees_quota(east, "cpu", {queues.FLAVOR: 6})


async def test_it_gets_the_hubs_topology_and_runs_jobs_with_and_without_one(world):
    hub, east, operator, name = world.hub, world.east, Operator(world), world.name
    rack, levels = f"{name}/rack", [{"nodeLabel": f"{name}/rack"}, {"nodeLabel": names.HOSTNAME}]
    spec = {"nodeLabels": {f"{name}/model": "near"}, "topologyName": name}
    await world.temporarily(
        hub,
        queues.kueue("Topology", name, spec={"levels": levels}),
        queues.kueue("ResourceFlavor", name, spec=spec),
    )
    other = await operator.add_flavor("other", model="other")
    node = await operator.add_node(east, "near", 4, model="near", rack="r1")
    await east.kubectl("patch", "node", node, "-p", '{"spec": {"taints": null}}')
    await operator.join(east, "--managed")
    await operator.add_team("--quota", f"{GPU}=100%", flavors=[name])
    await operator.add_team("--quota", f"{GPU}=100%", queue="idle", flavors=[other])

    racked = with_gpus(2)
    racked["template"]["metadata"]["annotations"][f"{names.POD_SET}-required-topology"] = rack
    for job in (
        await hub.submit("racked", job=racked),
        await hub.submit("plain", job=with_gpus(2)),
    ):
        assert await job.running() is east
        assert [pod.spec["nodeName"] for _, pod in job.pods] == [node]
    await hub.delete_all()
    await hub.hubq("leave", operator.name_of(east))

    async def is_gone():  # Kueue keeps a finalizer on it for as long as a flavor names it.
        return name not in await east.kubectl("get", "topologies")

    await eventually(is_gone)
