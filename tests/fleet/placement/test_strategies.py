"""Which workers are offered a job."""

import pytest

from dispatcher.api import names
from dispatcher.api.queues import AdmissionCheck
from dispatcher.install import queues
from dispatcher.kube.errors import Refused
from dispatcher.placement.cycle.state import state_of
from tests.fleet.basics import eventually


@pytest.mark.slow
async def test_incremental_widens_in_config_order_and_its_round_survives_a_restart(world):
    annotations = {names.STRATEGY: "Incremental", names.ROUND_TIMEOUT: "6s"}
    await world.dispatch(annotations=annotations, north=1, west=1, east=1)
    await (await world.north.submit("occupant")).running()
    job = await world.hub.submit("train")
    await job.says("north: needs 1 cpu", "west: its round has not come")
    first_round = state_of(job.workload).round_started

    await world.hub.restart()
    assert await job.running() is world.west

    nominations = [each for each in job.history if each.status.nominated_cluster_names]
    assert {each.status.nominated_cluster_names for each in nominations} == {
        ("north",),
        ("north", "west"),
    }
    first, second = sorted({state_of(each).round_started for each in nominations})
    assert first == first_round
    assert (second - first).total_seconds() >= 6


@pytest.mark.slow
async def test_an_external_dispatcher_chooses_anew_after_each_eviction(world):
    await world.dispatch(annotations={names.STRATEGY: "External"}, east=0, west=1, north=1)
    job = await world.hub.submit("train")

    async def nominate(*clusters):
        await job.edit_workload(
            lambda each: each.with_status(nominated_cluster_names=clusters), status=True
        )

    await job.says("the external dispatcher has nominated no worker")
    assert not any(side.copies for side in world.workers)

    await nominate("east")
    await job.says("east: needs 1 cpu")
    await nominate("west")
    assert await job.running() is world.west
    await eventually(lambda: not world.east.copies)

    await world.west.submit("urgent", priority="urgent")
    await job.says("the external dispatcher has nominated no worker")
    await nominate("north")
    assert await job.running() is world.north


async def test_a_strategy_that_does_not_exist_is_named_on_the_check(world):
    await world.dispatch(annotations={names.STRATEGY: "Fastest"}, clusters=["east"])
    message = await world.hub.active(AdmissionCheck, world.name, "BadConfig")
    assert "'Fastest' is not one of AllAtOnce" in message


async def test_a_config_and_the_nominations_hold_a_thousand_clusters(world):
    absent = [f"cluster-{n}" for n in range(999)]
    await world.dispatch(
        east=1, clusters=[*absent, "east"], annotations={names.STRATEGY: "External"}
    )
    job = await world.hub.submit("train")
    await eventually(lambda: job.workload and job.workload.holds_quota)

    everyone = (*absent, "east")
    await job.edit_workload(lambda w: w.with_status(nominated_cluster_names=everyone), status=True)
    assert await job.running() is world.east
    with pytest.raises(Refused, match="at most 1000"):
        await world.hub.apply(*queues.fleet(world.name, [*everyone, "west"]))
