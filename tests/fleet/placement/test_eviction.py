"""A job that moves never runs in two places."""

from itertools import groupby

import pytest

from dispatcher.api import names
from dispatcher.api.multikueue import MultiKueueCluster, MultiKueueConfig
from dispatcher.install import queues
from dispatcher.jobs.batch import BatchJob
from tests.fleet.basics import eventually
from tests.fleet.relay import lagging


@pytest.mark.parametrize(
    "lag", [0, pytest.param(1.0, marks=pytest.mark.slow)], ids=["current", "lagging"]
)
@pytest.mark.slow
async def test_a_preempted_job_moves_three_times_and_its_pods_never_overlap(world, lag):
    await world.dispatch(east=1, west=1, north=1)
    if lag:
        port = await world.cleanups.enter_async_context(lagging(world.hub.plane, lag))
        await world.hub.restart(port=port)
    job = await world.hub.submit("train", stops=3)

    visited, intruder = [await job.running()], None
    for move in range(3):
        if intruder:
            await intruder.delete()
        intruder = await visited[-1].submit(f"urgent-{move}", priority="urgent")
        await job.says(f"Stopping on worker {visited[-1].name}", "Preempted")
        assert [side for side, _ in job.pods] == [visited[-1]]
        assert job.nominated == []
        assert await intruder.running() is visited[-1]
        visited.append(await job.running())
        assert visited[-1] is not visited[-2]

    await job.finish()
    assert (await job.ended()).succeeded
    assert len(job.pods_ever) == job.workload.cycle == 4
    named = [name for name, _ in groupby(each.status.cluster_name for each in job.history)]
    assert named == [name for side in visited for name in ("", side.name)]


async def test_a_higher_priority_on_the_hub_preempts_and_starts_once_the_pods_are_gone(world):
    await world.dispatch(hub=1, east=1, west=1)
    low = await world.hub.submit("low", priority="low", stops=1)
    await low.running()

    high = await world.hub.submit("high", priority="high")
    await high.says("waits for preempted Workloads")
    await high.running()
    assert low.pods == []
    assert low.workload.holding("Preempted").reason == "InClusterQueue"
    await eventually(lambda: low.job.holding("Suspended") and not low.job.at("status.active"))

    await high.finish()
    await low.running()
    await eventually(lambda: low.job.at("status.ready") == 1 and not low.job.holding("Suspended"))


@pytest.mark.slow
async def test_an_eviction_carries_on_across_a_restart_of_the_manager(world):
    await world.dispatch(east=1, west=0)
    job = await world.hub.submit("train", stops=4)
    await job.running()
    await world.west.resize(1)

    await world.east.submit("urgent", priority="urgent")
    await eventually(lambda: job.workload.evicted)
    await world.hub.restart()

    assert await job.running() is world.west
    assert job.workload.cycle == 2


@pytest.mark.slow
async def test_a_job_that_finishes_while_the_manager_is_down_is_not_run_again(world):
    await world.dispatch(east=1, west=1)
    job = await world.hub.submit("train")
    worker = await job.running()

    await world.hub.stop_program()
    await job.finish()
    await eventually(lambda: worker.jobs[0].outcome)
    await job.set_active(False)
    await world.hub.start_program()

    assert (await job.ended()).succeeded
    assert len(job.pods_ever) == 1


async def test_counters_on_the_hub_never_fall_when_a_job_starts_afresh(world):
    await world.dispatch(east=1)
    afresh = {names.START_AFRESH: "true"}
    job = await world.hub.submit("sweep", job={"completions": 2}, annotations=afresh)
    await job.running()
    await job.finish()
    await eventually(lambda: job.job.at("status.succeeded") == 1)

    await job.set_active(False)
    await eventually(lambda: not job.workload.holds_quota)
    await job.set_active(True)
    for done in (1, 2):
        await eventually(lambda done=done: len(job.pods_ever) == 2 + done)
        await job.running()
        await eventually(lambda: job.job.at("status.active") == 1)
        assert job.job.at("status.succeeded") == 1
        await job.finish()
    assert (await job.ended()).succeeded


@pytest.mark.parametrize("propagation", ["Background", "Orphan"])
@pytest.mark.slow
async def test_a_job_deleted_on_its_worker_runs_again_once_its_pods_are_gone(world, propagation):
    await world.dispatch(east=2)
    job = await world.hub.submit("train", stops=1)
    await job.running()

    await world.east.client.delete(world.east.jobs[0], propagation=propagation)
    await eventually(lambda: len(job.pods_ever) == 2)
    await job.running()


@pytest.mark.slow
async def test_a_deleted_workload_stops_its_job_which_then_queues_anew(world):
    await world.dispatch(east=2)
    job = await world.hub.submit("train", stops=1)
    await job.running()
    first = job.workload

    await world.hub.client.delete(first)
    await eventually(lambda: len(job.pods_ever) == 2)
    assert [side for side, _ in job.pods] == [world.east]
    assert job.workload.uid != first.uid


async def test_a_job_whose_parallelism_changes_is_queued_for_what_it_now_needs(world):
    await world.dispatch(east=3)
    job = await world.hub.submit("train", job={"completions": 5})
    await job.running()

    await world.hub.edit(BatchJob, "train", lambda job: job.but_at({"spec.parallelism": 3}))
    await job.running(pods=3)
    assert job.workload.status.admission.pod_set_assignments[0].count == 3


@pytest.mark.slow
async def test_a_worker_taken_out_of_the_config_is_drained(world):
    await world.dispatch(east=1, west=0)
    job = await world.hub.submit("train", stops=1)
    await job.running()
    await world.west.resize(1)

    await world.hub.edit_spec(MultiKueueConfig, world.name, clusters=("west",))
    await eventually(lambda: job.workload.status.cluster_name == "west")
    await job.running()


@pytest.mark.slow
async def test_a_worker_whose_registration_is_deleted_is_cleaned_before_it_is_let_go(world):
    name, east = world.named("east"), world.east.plane
    kubeconfig = east.kubeconfig_with(await east.token_for_hub())
    secret, cluster = queues.worker(name, kubeconfig, "kueue-system")
    await world.temporarily(world.hub, secret, cluster)
    await world.dispatch(east=1, west=0, clusters=[name, "west"])
    job = await world.hub.submit("train", stops=1)
    await job.running()
    await world.west.resize(1)

    await world.remove(world.hub, secret)
    await world.hub.active(MultiKueueCluster, name, "BadKubeConfig")
    await world.remove(world.hub, cluster)
    await eventually(lambda: job.workload.status.cluster_name == "west")
    await eventually(lambda: not world.east.copies)
