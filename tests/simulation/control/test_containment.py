"""A fault stays in its namespace, and what cannot be read is left alone."""

import anyio
import pytest

from dispatcher.api import names
from dispatcher.control.workload_queue import WorkloadQueue
from dispatcher.install import queues
from dispatcher.jobs.batch import BatchJob
from dispatcher.kube import failures
from dispatcher.webhook.handler import Sender
from tests.pure.cluster import resource_groups
from tests.simulation import faults
from tests.simulation.scene import play
from tests.simulation.world import LAB, NAMESPACE, QUEUE, Layout, put

ROOMY = Layout("AllAtOnce", 30, {"east": 30})


@pytest.mark.parametrize("message", [faults.WEBHOOK_DOWN, faults.OPAQUE], ids=["webhook", "opaque"])
@pytest.mark.parametrize("cluster", ["hub", "east"])
@pytest.mark.slow
def test_twenty_workloads_that_cannot_be_written_hold_up_no_other_namespace(cluster, message):
    async def story(scene):
        server, counted = scene.hub if cluster == "hub" else scene.east, failures.counts.total()
        scene.world.lab_broken_until = scene.world.now() + 400
        server.broken[LAB] = ["workloads/status"], message
        for n in range(20):
            await scene.submit(f"lab-{n}", namespace=LAB, settle=0)
        await anyio.sleep(3)
        await scene.submit("train", settle=2)
        assert scene.running == {"train": "east"}
        assert failures.counts.total() >= counted + 16

        if cluster == "hub":
            await anyio.sleep(80)
            assert message in scene.job("lab-19", LAB)["metadata"]["annotations"][names.STATUS]
        server.broken.clear()
        await anyio.sleep(80)
        assert len(scene.running) == 21

    play(story, ROOMY)


@pytest.mark.parametrize("way", range(3), ids=["version", "policy", "field"])
def test_a_job_whose_workload_cannot_be_read_runs_on_keeps_its_quota_and_says_so(way):
    async def story(scene):
        await scene.submit("train")
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(faults.unreadable_workload, scene.world, way, 60)
            await scene.submit("next", settle=10)
            await scene.restart_manager(settle=40)
            assert scene.running == {"train": "east"}
            assert "cannot read" in scene.job("train")["metadata"]["annotations"][names.PROBLEM]
        await anyio.sleep(3)
        assert names.PROBLEM not in scene.job("train")["metadata"]["annotations"]
        assert (scene.running, scene.workload("train").cycle) == ({"train": "east"}, 1)

    play(story, Layout("AllAtOnce", 1, {"east": 2}))


def test_a_losing_copy_goes_once_its_workload_can_be_read_again():
    async def story(scene):
        scene.cut_off(scene.west, 3)
        await scene.submit("train", settle=0.5)
        await faults.unreadable_workload(scene.world, 0, 20)
        await anyio.sleep(10)
        assert scene.world.copies_on(scene.west) == []

    play(story, Layout("AllAtOnce", 1, {"east": 1, "west": 1}))


def test_a_namespace_on_a_worker_wakes_jobs_only_if_it_can_change_their_outlook(monkeypatch):
    woken, wake = [], WorkloadQueue.enqueue
    monkeypatch.setattr(WorkloadQueue, "enqueue", lambda *given: woken.append(1) or wake(*given))

    def label(scene, namespace, **labels):
        scene.east.patch("namespaces", ("", namespace), {"metadata": {"labels": labels}})

    async def story(scene):
        label(scene, NAMESPACE, gpus="yes")
        scene.configure(scene.east, namespaceSelector={"matchLabels": {"gpus": "yes"}})
        await scene.submit("train", settle=15)
        woken.clear()
        put(scene.east, queues.namespace("unrelated"))
        label(scene, "unrelated", gpus="yes")
        label(scene, NAMESPACE, owner="someone")
        await anyio.sleep(2)
        assert woken == []

        label(scene, NAMESPACE, gpus=None)
        await anyio.sleep(2)
        assert woken

    play(story, ROOMY)


@pytest.mark.parametrize(("quota", "starts"), [(2, True), (1, False)])
def test_a_new_leader_waits_for_a_broken_namespace_only_if_both_need_the_same_quota(quota, starts):
    async def story(scene):
        scene.world.lab_broken_until = scene.world.now() + 400
        scene.hub.broken[LAB] = ["workloads/status"], faults.WEBHOOK_DOWN
        await scene.submit("lab", namespace=LAB)
        scene.hub.broken[LAB] = ["workloads/status", "workloads"], faults.WEBHOOK_DOWN
        await scene.restart_manager()
        await scene.submit("train", settle=10)
        assert bool(scene.running) == starts
        await anyio.sleep(60)
        assert scene.running == {"train": "east"}
        scene.hub.broken.clear()

    play(story, ROOMY._replace(hub=quota))


@pytest.mark.parametrize("plural", ["clusterqueues", "cohorts"])
def test_nothing_is_reclaimed_from_a_team_whose_quota_cannot_be_read(plural):
    async def story(scene):
        for name, spec in (("all", {}), (QUEUE, {"parentName": "all"} | resource_groups(2))):
            put(scene.hub, queues.kueue("Cohort", name, spec=spec))
        scene.configure(scene.hub, cohortName=QUEUE)
        scene.add_queue("other", 4, cohortName="all", preemption={"reclaimWithinCohort": "Any"})
        await scene.submit("train", 4)
        garbled = {"spec": resource_groups(2, borrowingLimit="1e1.5")}
        scene.hub.patch(plural, ("", QUEUE), garbled)
        await scene.submit("next", 4, queue="other", settle=20)
        assert (scene.running, scene.preempted) == ({"train": "east"}, [])

        scene.hub.patch(plural, ("", QUEUE), {"spec": resource_groups(2)})
        await anyio.sleep(2)
        assert scene.running == {"train": "east", "next": "east"}

    play(story, Layout("AllAtOnce", 2, {"east": 8}))


def test_an_eviction_whose_copy_cannot_be_read_leaves_it_alone_and_says_so():
    async def story(scene):
        await scene.submit("train")
        (copy,) = scene.east.objects["workloads"]
        scene.east.patch("workloads", copy, {"status": {"unhealthyNodes": "later"}}, status=True)
        await scene.submit("urgent", priority="high", settle=40)
        said = scene.job("train")["metadata"]["annotations"][names.STATUS]
        assert "hubq cannot stop it there" in said and "unhealthyNodes" in said

        scene.east.patch("workloads", copy, {"status": {"unhealthyNodes": None}}, status=True)
        await anyio.sleep(15)
        assert scene.running == {"urgent": "east"}

    play(story, Layout("AllAtOnce", 1, {"east": 2}))


def garble_status(server, name):
    """As an operator would that writes a field in another form, whatever else it reports."""
    patch = server.patch

    def garbling(plural, key, change, status=False):
        if status and (plural, key[1]) == ("jobs", name):
            change = {"status": change["status"] | {"ready": "some"}}
        return patch(plural, key, change, status)

    server.patch = garbling
    server.patch("jobs", (NAMESPACE, name), {"status": {}}, status=True)
    return lambda: delattr(server, "patch")


def test_a_job_whose_status_cannot_be_read_is_still_fenced():
    async def story(scene):
        await scene.submit("train", **{names.ON_WORKER_LOST: "Fence"})
        assert scene.running == {"train": "east"}
        scene.resize(scene.west, 2)
        undo = garble_status(scene.east, "train")
        await anyio.sleep(60)
        assert scene.running == {"train": "east"}

        scene.cut_off(scene.east, 90)
        await anyio.sleep(80)
        assert scene.running == {"train": "west"}
        undo()

    play(story, Layout("AllAtOnce", 1, {"east": 2, "west": 0}))


def test_a_job_whose_status_cannot_be_read_on_its_worker_can_be_deleted():
    async def story(scene):
        await scene.submit("train")
        garble_status(scene.east, "train")
        await scene.submit("next")
        await scene.delete("train", settle=15)
        assert scene.running == {"next": "east"}

    play(story, Layout("AllAtOnce", 1, {"east": 2}))


def test_a_finished_job_is_kept_for_its_logs_though_its_status_cannot_be_read():
    async def story(scene):
        await scene.submit("train", runs=1, settle=10)
        scene.east.patch("jobs", (NAMESPACE, "train"), {"status": {"ready": "some"}}, status=True)
        await anyio.sleep(20)
        assert (NAMESPACE, "train") in scene.east.objects["jobs"]
        await anyio.sleep(40)
        assert not scene.east.objects["jobs"]

    play(story, Layout("AllAtOnce", 1, {"east": 2}, keep_finished="1m"))


def test_the_webhook_lets_a_job_whose_status_cannot_be_read_be_edited():
    async def story(scene):
        await scene.submit("train")
        old = BatchJob.of(scene.job("train") | {"status": {"ready": "some"}})
        new = old.with_labels({"run": "second"})
        verdict = await scene.world.managers[0].webhook.judge(NAMESPACE, old, new, Sender())
        assert (verdict.job, verdict.refusal) == (new, "")

    play(story, Layout("AllAtOnce", 1, {"east": 2}))
