"""Jobs that run where they were submitted, be that a worker or the hub."""

import pytest

from dispatcher.api import names
from dispatcher.api.queues import ClusterQueue, ResourceFlavor
from dispatcher.install import queues
from dispatcher.jobs.batch import BatchJob
from dispatcher.kube.errors import Unavailable
from tests.fleet.basics import eventually


@pytest.mark.parametrize("cluster", ["hub", pytest.param("east", marks=pytest.mark.slow)])
async def test_jobs_take_turns_by_priority_and_then_by_age(world, cluster):
    side = getattr(world, cluster)
    await side.resize(0, preemption={"withinClusterQueue": "Never"})
    submitted = []
    for name, priority in (("first", None), ("low", "low"), ("second", None), ("high", "high")):
        submitted.append(await side.submit(name, priority=priority, runs=0))
        await eventually(lambda: submitted[-1].workload)
    assert not any(job.created.dispatchable for job in submitted)

    await side.resize(1, preemption={"withinClusterQueue": "Never"})
    for job in submitted:
        assert (await job.ended()).succeeded
    started = sorted(submitted, key=lambda job: job.workload.admitted.last_transition_time)
    assert [job.name for job in started] == ["high", "first", "second", "low"]


async def test_a_preempted_job_is_restored_and_later_resumes(world):
    await world.east.resize(1)
    low = await world.east.submit("low", stops=1)
    await low.running()
    ((_, pod),) = low.pods
    assert (pod.labels[names.LOCAL_QUEUE], pod.labels[names.POD_SET]) == ("queue", "main")

    high = await world.east.submit("high", priority="high")
    await high.running()
    assert low.pods == []
    assert low.job.at("spec.template") == low.created.at("spec.template")

    await high.finish()
    await low.running()


async def test_a_deleted_job_holds_its_quota_until_its_pods_are_gone(world):
    await world.east.resize(1)
    target = await world.east.submit("doomed", stops=2)
    await target.running()
    successor = await world.east.submit("successor")

    await target.delete()
    await successor.running()
    assert target.pods == []


async def test_a_change_of_suspend_by_hand_is_reverted(world):
    await world.east.resize(1)
    runs = await world.east.submit("runs")
    await runs.running()
    waits = await world.east.submit("waits")

    for job, suspend in ((runs, True), (waits, False)):
        edited = await world.east.edit(
            BatchJob, job.name, lambda job, to=suspend: job.with_suspend(to)
        )
        await eventually(
            lambda job=job, at=edited: job.job.metadata.generation > at.metadata.generation
        )
        assert job.job.suspended is not suspend
    await runs.finish()
    await runs.delete()
    await waits.running()


@pytest.mark.slow
async def test_a_job_without_a_queue_label_needs_no_webhook(world):
    await world.east.resize(1)
    await world.east.stop_program()
    try:
        plain = await world.east.submit("plain", queue=None, runs=0)
        with pytest.raises(Unavailable, match="failed calling webhook"):
            await world.east.submit("queued")
    finally:
        await world.east.start_program()

    assert (await plain.ended()).succeeded
    assert world.east.workloads == []


async def test_a_queue_and_its_flavor_stay_until_nothing_uses_them(world):
    east, flavor = world.east, world.named("flavor")
    manifest = queues.cluster_queue(world.name, {"cpu": 1})
    manifest["spec"]["resourceGroups"][0]["flavors"][0]["name"] = flavor
    await east.apply(manifest, queues.local_queue("queue", world.name, world.name))
    assert flavor in await east.active(ClusterQueue, world.name, "FlavorNotFound")
    await east.apply(queues.kueue("ResourceFlavor", flavor))
    job = await east.submit("train")
    await job.running()

    await east.kubectl("delete", "--wait=false", f"cq/{world.name}", f"rf/{flavor}")
    await east.active(ClusterQueue, world.name, "Terminating")
    assert await east.get(ResourceFlavor, flavor)

    async def gone():
        return not await east.get(ClusterQueue, world.name) and not await east.get(
            ResourceFlavor, flavor
        )

    await job.finish()
    await eventually(gone)
