"""What is particular to a job that consists of several Pods."""

import pytest

from dispatcher.api import names
from dispatcher.jobs.pod import PodJob
from tests.fleet.basics import eventually
from tests.kinds.run import Run, dispatch, give_quota
from tests.kinds.table import ROWS, group_of, templates

pytestmark = pytest.mark.slow


def member(name, size=2, **annotations):
    pod = group_of(size, templates(annotations))[0]
    return pod | {"metadata": pod["metadata"] | {"name": name}}


async def shows(side, name, phase):
    return await side.sees(PodJob, name, lambda pod: pod and pod.reported.phase == phase)


async def test_it_starts_whole_on_one_worker_and_a_replacement_follows_it_there(world):
    hub, east, west = world.sides
    await dispatch(world, east="250m", west="500m")
    run = await Run(hub, ROWS["PodGroup"]).submit([member("a")])
    waits = "its group has 1 of its 2 pods"
    await hub.sees(PodJob, "a", lambda pod: waits in str(pod.annotations))
    assert not east.copies + west.copies

    await run.submit([member("b")])
    first = {pod.name: pod.uid for pod in await run.runs_on(west)}
    await give_quota(east, 9)
    await run.end_pods(west, ["a"], code=1)
    await shows(hub, "a", "Failed")
    await run.submit([member("again"), member("surplus")])
    await hub.sees(PodJob, "surplus", lambda pod: pod is None)
    second = {pod.name: pod.uid for pod in await run.runs_on(west)}
    assert second.keys() == {"again", "b"} and second["b"] == first["b"]

    await run.end_pods(west)
    (workload,) = await eventually(lambda: [each for each in run.workloads if each.finished])
    assert (workload.finished.reason, workload.cycle) == ("Succeeded", 1)
    for name in ("a", "again", "b"):
        await hub.sees(PodJob, name, lambda pod: pod.outcome and not pod.metadata.finalizers)


async def test_a_preempted_group_keeps_its_successes_and_its_replacements_start_elsewhere(world):
    hub, east, west = world.sides
    await dispatch(world, east=1, west=0)
    run = await Run(hub, ROWS["PodGroup"]).submit([member(name, 3) for name in "abc"])
    await run.runs_on(east, 3)
    await run.end_pods(east, ["a"])
    await shows(hub, "a", "Succeeded")

    await give_quota(west, "500m")
    await (await east.submit("urgent", priority="high", cpu=1)).running()
    for name in "bc":
        await hub.sees(PodJob, name, lambda pod: pod is None)
    await run.submit([member(name, 3) for name in "de"])
    assert {pod.name for pod in await run.runs_on(west, 2)} == {"d", "e"}
    await run.end_pods(west)
    await hub.hubq("wait", "podgroup/train", "-n", world.name, "--timeout", "30s")


@pytest.mark.parametrize("home", ["hub", "east"])
async def test_a_group_that_is_not_retriable_fails_with_its_pod(world, home):
    await dispatch(world, east=1)
    side, final = getattr(world, home), {names.RETRIABLE: "false"}
    run = await Run(side, ROWS["PodGroup"]).submit([member("a", **final), member("b")])
    await run.runs_on(world.east)
    await run.end_pods(world.east, ["a"], code=1)
    await run.end_pods(world.east, ["b"])
    (workload,) = await eventually(lambda: [each for each in run.workloads if each.finished])
    assert "Pod a has failed" in workload.finished.message


@pytest.mark.parametrize("home", ["hub", "east"])
async def test_a_group_that_is_not_retriable_waits_for_no_pod_that_was_deleted(world, home):
    await dispatch(world, east=1)
    side, final = getattr(world, home), {names.RETRIABLE: "false"}
    run = await Run(side, ROWS["PodGroup"]).submit([member("a"), member("b", **final)])
    await run.runs_on(world.east)
    await side.kubectl("delete", "pod", "a")
    await run.end_pods(world.east, ["b"])
    (workload,) = await eventually(lambda: [each for each in run.workloads if each.finished])
    assert "A Pod was evicted or deleted" in workload.finished.message
    await side.holds_nothing("queue")


async def test_pods_that_disagree_about_their_group_say_so_and_hold_up_no_other(world):
    await dispatch(world, east=1)
    await Run(world.hub, ROWS["PodGroup"]).submit([member("a", 2), member("b", 3)])
    await world.hub.sees(PodJob, "b", lambda pod: "differ in their queue" in str(pod.annotations))
    assert (await (await world.hub.submit("plain", runs=0)).ended()).succeeded
