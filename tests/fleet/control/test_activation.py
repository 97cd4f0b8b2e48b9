"""`spec.active`, on a hub and on a worker."""

import pytest

from dispatcher.api.meta import Metadata, raw
from dispatcher.api.workload import PodSet, Workload, WorkloadSpec
from tests.fleet.basics import eventually, pod_template


@pytest.fixture(params=["hub", pytest.param("worker", marks=pytest.mark.slow)])
async def side(request, world):
    """Where jobs are submitted. Its queue has no quota yet."""
    if request.param == "worker":
        await world.east.resize(0)
        world.grant = world.east.resize
        return world.east
    await world.dispatch(hub=0, east=10)
    world.grant = lambda cpu: world.hub.resize(cpu, [world.name])
    return world.hub


@pytest.mark.slow
async def test_an_inactive_workload_never_gets_quota(world, side):
    job = await side.submit("asleep")
    await job.set_active(False)
    spec = WorkloadSpec((PodSet(raw(pod_template())),), "queue", active=False)
    await side.client.create(Workload(metadata=Metadata("born-asleep", world.name), spec=spec))

    await world.grant(10)
    limits = [{"type": "Container", "defaultRequest": {"cpu": "100m"}}]
    metadata = {"name": "limits", "namespace": world.name}
    await side.apply(
        {"apiVersion": "v1", "kind": "LimitRange", "metadata": metadata, "spec": {"limits": limits}}
    )
    await (await side.submit("awake")).running()
    await side.restart()
    await (await side.submit("awake-too")).running()

    await job.says("spec.active is false")
    versions = [
        write.new for write in await world.recorder.history() if isinstance(write.new, Workload)
    ]
    asleep = [each for each in versions if "asleep" in each.name]
    assert {each.name for each in asleep} == {job.workload.name, "born-asleep"}
    assert not any(each.status.admission for each in asleep)


async def test_deactivating_stops_a_job_and_reactivating_runs_it_again(world, side):
    await world.grant(1)
    job = await side.submit("train", stops=1)
    await job.running()

    await job.set_active(False)
    await eventually(lambda: not job.workload.holds_quota and not job.pods and job.job.suspended)
    assert job.workload.evicted.reason == "Deactivated"
    assert not job.workload.holding("Requeued")

    await job.set_active(True)
    await job.running()
    assert job.workload.holding("Requeued").reason == "Reactivated"
    await job.finish()
    assert (await job.ended()).succeeded
