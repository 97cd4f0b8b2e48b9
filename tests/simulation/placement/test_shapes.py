"""Pod groups and sets in scripted stories, and proof that the checks on them can fail."""

import anyio
import pytest

from dispatcher.api import names
from dispatcher.api.documents import dig
from dispatcher.api.workload import Workload
from dispatcher.jobs.pod_group import GroupOfPods
from dispatcher.jobs.serving import Replica
from tests.fleet.basics import pod_template
from tests.simulation.scene import play
from tests.simulation.server import SUBMISSION, key_of, merged
from tests.simulation.shapes import MEMBER
from tests.simulation.world import NAMESPACE, QUEUE, Layout, Violation

GROUPS = Layout("AllAtOnce", 9, {"east": 4}, kinds=("pods",))
SETS = Layout("AllAtOnce", 9, {"east": 4, "west": 0}, kinds=("leaderworkersets", "jobs"))


def queued(name, **labels):
    labels |= {SUBMISSION: "model", names.QUEUE: QUEUE}
    return {"name": name, "namespace": NAMESPACE, "labels": labels}


def running_on(server):
    started = (p for p in server.objects["pods"].values() if dig(p, "spec.nodeName"))
    return {key_of(pod)[1] for pod in started if pod["status"]["phase"] == "Running"}


async def add_member(scene, name):
    marks = queued(name, **{names.POD_GROUP: "sweep", MEMBER: name})
    marks["annotations"] = {names.GROUP_SIZE: "2"}
    pod = merged(pod_template(runs=3600), {"metadata": marks})
    await scene.people.create(scene.east, "pods", pod)
    await anyio.sleep(5)


async def a_group_arrives_slowly_and_has_a_pod_too_many(scene):
    for name in "abc":
        await add_member(scene, name)
    assert running_on(scene.east) == {"a", "b"}


async def serve(scene, replicas):
    template = merged(pod_template(runs=1e6), {"metadata": {"labels": {SUBMISSION: "model"}}})
    spec = {"replicas": replicas, "leaderWorkerTemplate": {"size": 2, "workerTemplate": template}}
    model = {"metadata": queued("model"), "spec": spec}
    await scene.people.create(scene.hub, "leaderworkersets", model)
    await anyio.sleep(5)


async def a_replica_is_preempted_and_comes_back(scene):
    def ready():
        return dig(
            scene.hub.objects["leaderworkersets"][NAMESPACE, "model"], "status.readyReplicas"
        )

    await serve(scene, 2)
    assert ready() == 2
    scene.resize(scene.west, 4)
    await scene.submit("urgent", 2, "high", on=scene.east, runs=20, settle=10)
    assert (ready(), len(running_on(scene.east)), running_on(scene.west)) == (1, 3, set())
    await anyio.sleep(30)
    assert (ready(), len(running_on(scene.east))) == (2, 4)


async def the_workers_of_a_replica_are_scaled_by_hand(scene):
    await serve(scene, 1)
    scene.east.patch("statefulsets", (NAMESPACE, "model-0"), {"spec": {"replicas": 3}})
    await anyio.sleep(5)
    assert running_on(scene.east) == {"model-0", "model-0-1"}


def test_a_replica_waits_for_the_worker_of_the_others_and_the_hub_counts_those_that_serve():
    play(a_replica_is_preempted_and_comes_back, SETS)


def test_a_replica_that_is_scaled_away_does_not_queue_again_before_its_workload_goes():
    async def story(scene):
        await serve(scene, 2)
        cycles = set()
        scene.hub.observers.append(
            lambda c: c.plural == "workloads" and c.new and cycles.add(Workload.of(c.new).cycle)
        )
        scene.hub.patch("leaderworkersets", (NAMESPACE, "model"), {"spec": {"replicas": 1}})
        await anyio.sleep(10)
        assert len(scene.hub.objects["workloads"]) == 1 and max(cycles) == 2

    play(story, SETS)


every_live_member = property(lambda job: [each for each in job.members if each.is_live])


@pytest.mark.parametrize(
    ("story", "layout", "sabotage", "complaint"),
    [
        (
            a_group_arrives_slowly_and_has_a_pod_too_many,
            GROUPS,
            (GroupOfPods, "why_on_hold", ""),
            "starts whole",
        ),
        (
            the_workers_of_a_replica_are_scaled_by_hand,
            SETS,
            (Replica, "wanted", every_live_member),
            "the charge is true",
        ),
    ],
)
def test_a_check_fails_only_without_its_safeguard(monkeypatch, story, layout, sabotage, complaint):
    play(story, layout)
    monkeypatch.setattr(*sabotage)
    with pytest.raises(Violation, match=complaint):
        play(story, layout)
