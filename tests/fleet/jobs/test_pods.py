"""Plain Pods and Deployments, queued pod by pod."""

import os

import pytest

from dispatcher.api import names
from dispatcher.api.pods import Pod
from dispatcher.install import queues
from dispatcher.jobs.deployment import Deployment
from dispatcher.jobs.pod import PodJob
from dispatcher.kube.errors import Refused
from tests import upstream
from tests.fleet.basics import eventually
from tests.fleet.serving import deploy, rolled_out, submit_pod
from tests.fleet.submitted import Submitted
from tests.kinds.run import Run, dispatch
from tests.kinds.table import ROWS
from tests.kinds.test_pod_groups import member

RUNS = int(os.environ.get("HUBQ_RUNS", 1))


def removed_everywhere(world, name):
    return not any(
        name in each.name
        for side in world.sides
        for each in (*side.workloads, *world.recorder.current(side.name, Pod))
    )


@pytest.fixture(params=["dispatched", pytest.param("local", marks=pytest.mark.slow)])
async def sides(request, world):
    """Where pods are submitted, and where they run. That has 1 CPU."""
    if request.param == "dispatched":
        await world.dispatch(east=1)
        return world.hub, world.east
    await world.hub.resize(1)
    return world.hub, world.hub


async def test_pods_take_turns_behind_a_gate_and_show_their_results(sides):
    here, there = sides
    first = await submit_pod(here, "first")
    assert first.created.suspended
    assert await first.running() is there
    shown = await here.sees(PodJob, "first", lambda pod: pod.pods_ready)
    assert (shown.at("status.phase"), shown.suspended) == ("Running", here is not there)
    second = await submit_pod(here, "second", runs=0, exits=3)
    await second.says("Waiting", "needs 1 cpu")

    await first.finish()
    assert (await first.ended()).succeeded
    assert not (await second.ended()).succeeded
    failed = await here.sees(PodJob, "second", lambda pod: not pod.metadata.finalizers)
    assert failed.at("status.containerStatuses.0.state.terminated.exitCode") == 3
    assert [each.workload.finished.reason for each in (first, second)] == ["Succeeded", "Failed"]


@pytest.mark.parametrize("cause", ["preempted", "deactivated", "pod deleted", "workload deleted"])
@pytest.mark.slow
async def test_an_evicted_pod_is_removed_on_both_sides_with_its_workloads(world, sides, cause):
    here, there = sides
    victim = await submit_pod(here, "victim", stops=1)
    await victim.running()
    successor = await submit_pod(
        there, "successor", priority="high" if cause == "preempted" else None
    )
    if cause == "deactivated":
        await victim.set_active(False)
    elif cause != "preempted":
        await here.client.delete(victim.created if cause == "pod deleted" else victim.workload)

    await successor.running()
    await eventually(lambda: removed_everywhere(world, "victim"))
    assert len(victim.pods_ever) <= 1
    assert not any(each.finished and each.finished.reason == "Succeeded" for each in victim.history)
    if cause == "preempted":
        versions = [w.new for w in world.recorder.writes if w.cluster == there.name and w.new]
        assert any(b"WorkloadEvictedDueToPreempted" in each.source for each in versions)


async def test_a_pod_that_has_not_started_survives_an_eviction_and_a_worker_that_refuses_it(world):
    await world.dispatch(east=0, west=0)
    await submit_pod(world.east, "patient", queue=None)
    pod = await submit_pod(world.hub, "patient")
    await pod.says("east: needs")
    await pod.set_active(False)
    await pod.says("spec.active is false")
    await pod.set_active(True)

    await world.east.resize(1)
    await pod.says("someone else's Pod")
    await world.west.resize(1)
    assert await pod.running() is world.west


async def test_a_pod_whose_gate_is_lifted_by_hand_is_deleted(world):
    await world.hub.resize(0)
    pod = await submit_pod(world.hub, "impatient")
    await pod.says("Waiting")
    await world.hub.edit(PodJob, pod.name, lambda pod: pod.with_suspend(False))
    await eventually(lambda: removed_everywhere(world, "impatient"))


async def test_pod_edits_that_would_strand_it_are_refused(world):
    await world.hub.resize(1)
    running = await submit_pod(world.hub, "running")
    await running.running()
    for pod in (running, await submit_pod(world.hub, "waiting")):
        for label in (names.QUEUE, names.MANAGED):
            with pytest.raises(Refused, match=f"the label {label} can"):
                await pod.relabel(label, None)
    with pytest.raises(Refused, match=r"spec\.nodeName"):
        await submit_pod(world.hub, "placed", nodeName="node")


async def test_a_pod_is_sent_once_its_other_gates_are_lifted_and_may_be_filled_in_there(world):
    await world.dispatch(east=1)
    limits = [{"type": "Container", "default": {"cpu": 2}}]
    metadata = {"name": "usual", "namespace": world.name}
    await world.east.apply(
        {"apiVersion": "v1", "kind": "LimitRange", "metadata": metadata, "spec": {"limits": limits}}
    )
    pod = await submit_pod(world.hub, "pod", schedulingGates=[{"name": "example.com/x"}])
    await pod.says("lifted first: example.com/x")
    ours = {"spec.schedulingGates": [{"name": names.ADMISSION_GATE}]}
    await world.hub.edit(PodJob, "pod", lambda pod: pod.but_at(ours))
    await pod.running()
    assert world.east.pods[0].spec["containers"][0]["resources"]["limits"] == {"cpu": "2"}


@pytest.mark.slow
async def test_a_deployment_shows_ready_replicas_scales_and_rolls_across_workers(world):
    hub = world.hub
    await world.dispatch(east=2, west=2)
    deployment = await deploy(hub, 2)
    await rolled_out(deployment, 2)

    await hub.edit(Deployment, "serve", lambda found: found.but_at({"spec.replicas": 3}))
    await rolled_out(deployment, 3)
    assert world.east.pods and world.west.pods

    def images():
        return [pod.spec["containers"][0]["image"] for side in world.workers for pod in side.pods]

    await hub.kubectl("set", "image", "deployment/serve", "main=next")
    await rolled_out(deployment, 3)
    await eventually(lambda: images() == ["next"] * 3)

    await hub.edit(Deployment, "serve", lambda found: found.but_at({"spec.replicas": 1}))
    await rolled_out(deployment, 1)
    await eventually(lambda: images() == ["next"])


async def test_a_preempted_replica_is_replaced_on_another_worker(world):
    await world.dispatch(east=1, west=0)
    deployment = await deploy(world.hub, 1)
    await rolled_out(deployment, 1)
    await world.west.resize(1)
    await world.east.submit("urgent", priority="high")
    await eventually(lambda: world.west.pods)
    await rolled_out(deployment, 1)


@pytest.mark.parametrize("run", range(RUNS))
async def test_a_deployment_changes_its_queue_only_while_no_replica_is_ready(world, run):
    """The old pods hold quota on both sides and never become ready. Only the recorder is read for
    Workloads, since any of them may vanish between a list and a get."""
    hub, east = world.hub, world.east
    await world.dispatch(east=1)
    await east.resize(3, queue="roomy")
    await hub.resize(3, [world.name], queue="roomy")
    await east.resize(3, [await world.outside_check("never", east)])
    deployment = await deploy(hub, 2)
    await eventually(lambda: sum(each.holds_quota for each in east.workloads) == 2)

    await deployment.relabel(names.QUEUE, "roomy")
    await rolled_out(deployment, 2)
    for side in (hub, east):
        await eventually(
            lambda side=side: [each.spec.queue_name for each in side.workloads] == ["roomy"] * 2
        )
        await side.holds_nothing("queue")
    assert all(each.admitted for each in hub.workloads)

    with pytest.raises(Refused, match=r"status\.readyReplicas is 2"):
        await deployment.relabel(names.QUEUE, "queue")
    with pytest.raises(Refused, match="cannot be removed"):
        await deployment.relabel(names.QUEUE, None)


async def test_a_rollback_keeps_a_deployment_in_its_queue(world):
    hub = world.hub
    await hub.resize(0)
    await hub.resize(2, queue="roomy")
    deployment = await deploy(hub, 1)
    await eventually(lambda: hub.workloads)
    await deployment.relabel(names.QUEUE, "roomy")
    await rolled_out(deployment, 1)

    await hub.kubectl("rollout", "undo", "deployment/serve")
    template = (await hub.get(Deployment, "serve")).at("spec.template.metadata.labels")
    assert template[names.QUEUE] == "roomy"


@pytest.mark.slow
async def test_kueues_pod_and_deployment_run_unchanged(world):
    hub = world.hub
    await world.dispatch(east=4)
    for side in (hub, world.east):
        await side.apply(queues.local_queue("user-queue", world.name, world.name))
    await hub.kubectl("create", "-f", upstream.path("examples/serving"))
    await hub.sees(Deployment, "nginx-deployment", lambda found: found.ready_replicas == 3)
    done = await eventually(lambda: [each for each in hub.workloads if each.finished])
    assert (await Submitted(hub, await hub.get(PodJob, done[0].owner.name)).ended()).succeeded


async def test_a_group_waits_until_it_is_whole_and_then_runs_on_one_worker(world):
    hub, east, west = world.sides[:3]
    await dispatch(world, east="250m", west="500m")
    run = await Run(hub, ROWS["PodGroup"]).submit([member("a")])
    await hub.sees(PodJob, "a", lambda pod: "has 1 of its 2 pods" in str(pod.annotations))
    assert not east.copies + west.copies

    await run.submit([member("b")])
    await run.runs_on(west)
    await run.end_pods(west)
    await hub.hubq("wait", "podgroup/train", "-n", world.name, "--timeout", "30s")
