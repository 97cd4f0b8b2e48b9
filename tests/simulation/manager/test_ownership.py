"""A hub touches only what it has created, whatever carries its labels."""

import anyio
import pytest

from dispatcher.api import names
from tests.simulation.scene import play
from tests.simulation.world import NAMESPACE, Layout


@pytest.mark.parametrize("queued", [False, True])
def test_clones_of_a_dispatched_job_and_the_job_itself_are_left_alone(queued):
    async def story(scene):
        await scene.submit("train")
        for _ in range(6):
            await scene.people.tenant.clone(["jobs"], queued)
        await scene.people.tenant.clone(["workloads"])
        jobs = set(scene.east.objects["jobs"])
        assert {name[0] for _, name in jobs} == {"a", "t", "z"}

        await scene.restart_manager(settle=20)
        assert set(scene.east.objects["jobs"]) == jobs
        assert (scene.running["train"], scene.workload("train").cycle) == ("east", 1)

        await scene.delete("train", settle=20)
        assert set(scene.east.objects["jobs"]) == jobs - {(NAMESPACE, "train")}
        assert scene.world.all(scene.hub, "workloads") == []

    play(story, Layout("AllAtOnce", 1, {"east": 9}))


@pytest.mark.parametrize("policy", ["Redispatch", "Fence"])
def test_two_hubs_with_one_origin_share_a_worker(policy):
    async def story(scene):
        _, twin = scene.world.hubs
        await scene.submit("ours", **{names.ON_WORKER_LOST: policy})
        await scene.submit("theirs", on=twin, **{names.ON_WORKER_LOST: policy})
        await scene.restart_manager(settle=90)
        assert scene.running == {"ours": "east", "theirs": "east"}
        assert len(scene.offers) == 2

    play(story, Layout("AllAtOnce", 1, {"east": 2}, namesake=True))


def test_a_namesakes_echo_does_not_keep_this_hubs_fence_job_running():
    async def story(scene):
        await scene.submit("ours", **{names.ON_WORKER_LOST: "Fence"})
        scene.cut_off(scene.east, 40)
        await anyio.sleep(20)
        assert scene.running == {}

    play(story, Layout("AllAtOnce", 1, {"east": 2}, namesake=True))


@pytest.mark.parametrize("owner", ["none", "stale"])
def test_a_job_with_hubqs_labels_or_a_stale_owner_waits_for_quota(owner):
    async def story(scene):
        await scene.submit("parent", 2, "high")
        await scene.people.tenant.forge(scene.hub, owner)
        await anyio.sleep(5)
        assert scene.running == {"parent": "east"}
        assert len(scene.world.all(scene.hub, "workloads")) == 2

    play(story, Layout("AllAtOnce", 2, {"east": 2}))
