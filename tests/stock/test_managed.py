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
