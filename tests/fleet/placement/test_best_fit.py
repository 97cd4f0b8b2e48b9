"""Placement by the workers' quota: BestFit, preemption gates, and a hub quota that follows."""

import anyio
import pytest

from dispatcher.api import conditions, names
from dispatcher.api.core import Lease
from dispatcher.api.meta import Key
from dispatcher.api.multikueue import MultiKueueConfig
from dispatcher.api.queues import ClusterQueue
from dispatcher.api.workload import Workload
from dispatcher.placement.capacity import auto_quota
from tests.fleet.basics import eventually

BEST_FIT = {names.STRATEGY: "BestFit"}


def offers(world):
    created = (w for w in world.recorder.writes if w.old is None and isinstance(w.new, Workload))
    return [write.cluster for write in created if write.new.is_copy]


def preempted(world):
    workloads = (w for w in world.recorder.writes if isinstance(w.new, Workload) and w.new.evicted)
    return {(w.cluster, w.new.owner.name) for w in workloads if w.new.evicted.reason == "Preempted"}


@pytest.mark.slow
async def test_twenty_jobs_at_once_on_two_workers_of_five_make_ten_copies(world):
    await world.dispatch(east=5, west=5, annotations=BEST_FIT)
    jobs = []

    async def submit(name):
        jobs.append(await world.hub.submit(name))

    async with anyio.create_task_group() as tasks:
        for n in range(20):
            tasks.start_soon(submit, f"job-{n}")
    await eventually(lambda: len(world.east.pods) == len(world.west.pods) == 5)
    await world.quiet()
    waiting = [job for job in jobs if not job.workload.holds_quota]
    assert len(offers(world)) == len(waiting) == 10
    await waiting[0].says("east: needs 1 cpu, 0 free; west: needs 1 cpu, 0 free")

    first = next(job for job in jobs if job.pods)
    await first.running()
    await first.finish()
    await eventually(lambda: any(job.pods for job in waiting))
    assert len(offers(world)) == 11


async def test_a_job_that_fits_on_no_worker_leaves_the_hubs_quota_to_one_that_does(world):
    await world.dispatch(hub=20, east=10, west=10, north=None, annotations=BEST_FIT)
    for name in ("a", "b"):
        await (await world.hub.submit(name, cpu=7)).running()
    six = await world.hub.submit("six", cpu=6)
    await six.says(
        "east: needs 6 cpu, 3 free", f"north: no LocalQueue queue in namespace {world.name}"
    )
    assert await (await world.hub.submit("three", cpu=3)).running() is world.east
    assert not any(each.holds_quota for each in six.history)


async def test_the_hub_picks_victims_that_free_room_on_one_worker(world):
    await world.dispatch(hub=4, east=2, west=2, annotations=BEST_FIT)
    for name, worker in (("a", "east"), ("b", "west"), ("c", "east"), ("d", "west")):
        await (await world.hub.submit(name, annotations={names.CLUSTERS: worker})).running()
    assert (
        await (await world.hub.submit("urgent", cpu=2, priority="urgent")).running() is world.east
    )
    assert preempted(world) == {("hub", "a"), ("hub", "c")}


@pytest.mark.slow
async def test_the_offer_moves_on_from_a_silent_worker_and_from_one_that_disagrees(world):
    await world.dispatch(east=1, west=1, north=1, annotations=BEST_FIT)
    metadata = {"name": "settings", "namespace": world.name}
    await world.north.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata})
    for worker in world.workers:
        await worker.active(ClusterQueue, world.name, "Ready")
    async with world.east.without_program():
        volumes = [{"name": "a", "configMap": {"name": "settings"}}]
        assert await (await world.hub.submit("train", volumes=volumes)).running() is world.north
    assert offers(world)[:2] == ["east", "west"]


async def occupy(world):
    """West has the fewest victims."""
    await (await world.west.submit("w", cpu=2)).running()
    for name in ("e1", "e2"):
        await (await world.east.submit(name)).running()


@pytest.mark.parametrize("strategy", ["AllAtOnce", "BestFit"])
@pytest.mark.slow
async def test_one_job_preempts_on_one_worker(world, strategy):
    await world.dispatch(east=2, west=2, annotations={names.STRATEGY: strategy})
    await occupy(world)
    await (await world.hub.submit("urgent", cpu=2, priority="urgent")).running()
    await world.quiet()
    assert len({cluster for cluster, _ in preempted(world)}) == 1
    assert strategy == "AllAtOnce" or preempted(world) == {("west", "w")}


@pytest.mark.slow
async def test_a_worker_without_an_agent_gets_no_offer_that_would_preempt_out_of_its_turn(world):
    east = world.east
    await world.dispatch(east=2, west=2)
    await occupy(world)
    async with east.without_program():
        await east.client.delete(await east.client.get(Lease, Key("kueue-system", names.BEAT)))
        fenced = await world.hub.submit("fenced", annotations={names.ON_WORKER_LOST: "Fence"})
        await fenced.says("east: it has no hubq agent")
        await fenced.delete()

        job = await world.hub.submit("urgent", cpu=2, priority="urgent")
        assert await job.running() is world.west
    assert "east" not in offers(world)


@pytest.mark.slow
async def test_the_hubs_quota_follows_its_usable_workers_and_evicts_nobody(world):
    hub = world.hub

    async def quota_is(cpu):
        def as_expected(queue):
            (quota,) = queue.spec.resource_groups[0].flavors[0].resources
            return quota.nominal_quota.value == cpu

        return await hub.sees(ClusterQueue, world.name, as_expected)

    await world.dispatch(hub=1, east=3, west=1, north=None)
    cable = await world.cable_to(world.east)
    await hub.edit_spec(MultiKueueConfig, world.name, quota_management="Automated")
    await quota_is(4)
    await world.west.resize(2)
    await quota_is(5)
    far = await hub.submit("far", cpu=3)
    await far.running()

    cable.cut()
    await quota_is(2)
    assert await (await hub.submit("near", cpu=2)).running() is world.west
    queue = await hub.get(ClusterQueue, world.name)
    said = conditions.find(queue.status.conditions, auto_quota.CONDITION).message
    assert "that of 1 of 3 workers" in said and "north is left out: it has no open queue" in said

    cable.heal()
    await quota_is(5)
    assert (far.workload.cycle, len(far.pods_ever)) == (1, 1)
