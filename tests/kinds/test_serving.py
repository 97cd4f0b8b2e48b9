"""What is particular to StatefulSets and LeaderWorkerSets."""

import pytest

from dispatcher.api.documents import dig
from dispatcher.api.pods import Pod
from tests.fleet.basics import eventually
from tests.kinds.run import Run, dispatch, give_quota
from tests.kinds.table import NAME

pytestmark = pytest.mark.slow
stateful_set = pytest.mark.parametrize("row", ["StatefulSet"], indirect=True)
leader_worker_set = pytest.mark.parametrize("row", ["LeaderWorkerSet"], indirect=True)


async def shows_ready(run, replicas):
    await run.side.sees(run.row.kind, NAME, lambda found: found.ready_replicas == replicas)


async def edit(run, changes):
    await run.side.edit(run.row.kind, NAME, lambda found: found.but_at(changes))


@stateful_set
async def test_a_stateful_set_shows_its_replicas_heals_rolls_out_and_scales(world, row):
    hub, east, _ = world.sides
    await dispatch(world, east=1)
    run = await Run(hub, row).submit()
    first, _ = await run.runs_on(east)
    await shows_ready(run, 2)

    await east.client.delete(first)
    await east.sees(Pod, first.name, lambda pod: pod and pod.uid != first.uid)
    await run.runs_on(east)

    def images():
        return [dig(pod.spec, "containers.0.image") for pod in run.pods_on(east)]

    await hub.kubectl("set", "image", f"statefulset/{NAME}", "main=second")
    await hub.kubectl("rollout", "status", f"statefulset/{NAME}", "--timeout=60s")
    assert images() == ["second"] * 2
    assert [each.cycle for each in run.workloads] == [1]

    larger = "set", "resources", f"statefulset/{NAME}", "--requests=cpu=1"
    assert "scale the StatefulSet to 0 first" in await hub.kubectl(*larger, check=False)
    await edit(run, {"spec.replicas": 3})
    await run.runs_on(east, 3)
    await shows_ready(run, 3)
    await edit(run, {"spec.replicas": 0})
    await run.stops()


@leader_worker_set
async def test_a_replica_is_withdrawn_and_the_others_run_on(world, row):
    hub, east, west = world.sides
    await dispatch(world, east=1, west=0)
    run = await Run(hub, row).submit()
    first = {pod.uid for pod in await run.runs_on(east)}
    await shows_ready(run, 2)

    await give_quota(west, 9)
    urgent = await east.submit("urgent", priority="high", cpu="500m")
    await urgent.running()
    await shows_ready(run, 1)
    left = {pod.uid for pod in await run.runs_on(east, 2)}
    assert left < first

    await urgent.finish()
    assert left < {pod.uid for pod in await run.runs_on(east)}
    await shows_ready(run, 2)


@leader_worker_set
async def test_a_leader_worker_set_scales_by_whole_replicas(world, row):
    hub, east, _ = world.sides
    await dispatch(world, east="1500m")
    run = await Run(hub, row).submit()
    first = {pod.name: pod.uid for pod in await run.runs_on(east)}

    await edit(run, {"spec.replicas": 4})
    await eventually(lambda: len(run.workloads) == 4)
    await run.runs_on(east, 6)
    await shows_ready(run, 3)

    await edit(run, {"spec.replicas": 1})
    await eventually(lambda: len(run.workloads) == 1)
    left = {pod.name: pod.uid for pod in await run.runs_on(east, 2)}
    assert left == {name: first[name] for name in (f"{NAME}-0", f"{NAME}-0-1")}
    await shows_ready(run, 1)
