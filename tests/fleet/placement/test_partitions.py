"""The link between the hub and a worker goes silent, and later delivers what it held."""

import anyio
import pytest

from dispatcher.api import names
from dispatcher.api.core import Lease
from dispatcher.api.meta import Key
from dispatcher.api.multikueue import MultiKueueCluster
from dispatcher.kube.errors import Refused
from dispatcher.placement.cycle.state import state_of
from tests.fleet.basics import SETTINGS, UNKEPT, eventually

LOST_AFTER = 7


async def impatient(world, seconds=LOST_AFTER):
    multi_kueue = SETTINGS["multiKueue"] | {"workerLostTimeout": f"{seconds}s"}
    await world.hub.restart({"multiKueue": multi_kueue, "hubq": {"fenceMargin": "5s"}})


async def on_east(world, name, policy=None, **pod):
    annotations = {names.ON_WORKER_LOST: policy} if policy else {}
    job = await world.hub.submit(
        name, annotations=annotations, terminationGracePeriodSeconds=2, **pod
    )
    assert await job.running() is world.east
    return job


def places(job):
    return [side.name for side, _ in job.pods]


@pytest.mark.slow
async def test_a_short_silence_touches_no_pod_and_slows_no_other_job(world):
    hub, now = world.hub, anyio.current_time
    await impatient(world, 16)
    cable = await world.cable_to(world.east)
    await world.dispatch(east=9, west=0)
    old = await on_east(world, "old")
    await anyio.sleep(16)
    await world.west.resize(1)

    cable.cut()
    cut_at = now()
    new = await hub.submit("new")
    assert await new.running() is world.west
    waited = new.workload.admitted.last_transition_time - new.workload.created
    assert waited.total_seconds() < 4  # far less than any call to east takes to fail
    await hub.active(MultiKueueCluster, "east", "ClientConnectionFailed")
    assert now() - cut_at < 15

    cable.heal()
    healed_at = now()
    await on_east(world, "next")
    assert now() - healed_at < 10
    assert (len(old.pods_ever), old.workload.cycle, places(old)) == (1, 1, ["east"])


@pytest.mark.slow
async def test_under_redispatch_the_job_moves_and_the_old_copy_goes_when_the_link_heals(world):
    await impatient(world)
    cable = await world.cable_to(world.east)
    await world.dispatch(east=1, west=0)
    job = await on_east(world, "train")
    await world.west.resize(1)
    world.written_off.add("east")

    cable.cut()
    await eventually(lambda: places(job) == ["east", "west"])
    cable.heal()
    await eventually(lambda: places(job) == ["west"] and not world.east.copies)
    await job.finish()
    assert (await job.ended()).succeeded
    assert len(job.pods_ever) == job.workload.cycle == 2


async def test_under_fence_the_job_moves_without_overlap_and_under_wait_it_stays(world):
    await impatient(world)
    cable = await world.cable_to(world.east)
    await world.dispatch(east=2, west=0, annotations=UNKEPT | {names.ON_WORKER_LOST: "Fence"})
    fenced, waits = await on_east(world, "fenced", stops=2), await on_east(world, "waits", "Wait")
    await world.west.resize(2)

    cable.cut()
    await eventually(lambda: places(fenced) == ["west"])
    await waits.says("Dispatched to worker east, which cannot be reached", "is Wait")
    await waits.finish()
    await eventually(lambda: not waits.pods)
    assert not waits.job.outcome

    cable.heal()
    assert (await waits.ended()).succeeded
    await eventually(lambda: not world.east.copies)
    assert (len(waits.pods_ever), len(fenced.pods_ever), places(fenced)) == (1, 2, ["west"])


@pytest.mark.slow
async def test_a_hub_outage_stops_only_fence_jobs(world):
    await impatient(world)
    await world.dispatch(east=3)
    fenced = await on_east(world, "fenced", "Fence")
    others = [await on_east(world, policy.lower(), policy) for policy in ("Redispatch", "Wait")]
    await anyio.sleep(LOST_AFTER)
    assert len(fenced.pods_ever) == len(fenced.pods) == 1

    await world.hub.stop_program()
    await eventually(lambda: not fenced.pods)
    await world.hub.start_program()
    await fenced.running()
    assert [(len(job.pods_ever), job.workload.cycle) for job in others] == [(1, 1)] * 2
    assert any("not heard from" in each.evicted.message for each in fenced.history if each.evicted)


@pytest.mark.slow
async def test_a_fence_job_goes_only_to_a_worker_with_an_agent(world):
    east = world.east
    with pytest.raises(Refused, match="'fence' is not one of Redispatch, Wait, Fence"):
        await world.hub.submit("typo", annotations={names.ON_WORKER_LOST: "fence"})
    await world.dispatch(east=1)
    await east.stop_program()
    try:
        await east.client.delete(await east.client.get(Lease, Key("kueue-system", names.BEAT)))
        job = await world.hub.submit("train", annotations={names.ON_WORKER_LOST: "Fence"})
        await job.says("east: it has no hubq agent")
    finally:
        await east.start_program()
    await job.running()
    assert state_of(job.workload).loss_policy.action == "Fence"


@pytest.mark.slow
async def test_a_job_deleted_during_a_cut_is_removed_after_a_restart_and_the_heal(world):
    cable = await world.cable_to(world.east)
    await world.dispatch(east=1)
    job = await on_east(world, "train")

    cable.cut()
    await job.delete()
    await eventually(lambda: job.workload.evicted)
    await world.hub.restart()
    assert job.pods and job.workload.holds_quota

    cable.heal()
    await eventually(lambda: not (world.east.copies or job.pods or job.workload), seconds=10)


@pytest.mark.slow
async def test_a_job_with_no_time_to_live_that_finishes_during_a_cut_ran_once(world):
    cable = await world.cable_to(world.east)
    await world.dispatch(east=1)
    job = await on_east(world, "train", job={"ttlSecondsAfterFinished": 0})

    cable.cut()
    await job.finish()
    await world.hub.active(MultiKueueCluster, "east", "ClientConnectionFailed")
    cable.heal()

    await eventually(lambda: not job.job)
    shown = [w.new for w in world.recorder.writes if w.new and w.new.uid == job.uid]
    assert shown[-1].holding("Complete")
    assert len(job.pods_ever) == 1
