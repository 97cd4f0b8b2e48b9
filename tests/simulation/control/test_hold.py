"""A job is held and resumed by its annotations."""

import anyio

from dispatcher.api import names
from tests.simulation.scene import play
from tests.simulation.server import key_of
from tests.simulation.world import NAMESPACE, Layout

ONE = Layout("AllAtOnce", 4, {"east": 4})
KEY = NAMESPACE, "train"


async def runs_after(scene, deed):
    deed("jobs", KEY)
    await anyio.sleep(5)
    return "train" in scene.running


def test_a_manifest_that_holds_its_job_does_not_undo_a_resume():
    async def story(scene):
        held = {"metadata": {"annotations": {names.HOLD: "true"}}}
        await scene.submit("train", **held["metadata"]["annotations"])
        assert scene.offers == [] and "it is held" in scene.why("train")

        assert await runs_after(scene, scene.people.resume)
        assert await runs_after(scene, lambda *key: scene.hub.patch(*key, held))
        assert not await runs_after(scene, scene.people.hold)
        assert not await runs_after(scene, lambda *key: scene.hub.patch(*key, held))

    play(story, ONE)


def test_retention_spares_a_job_that_is_held():
    async def story(scene):
        await scene.submit("train")
        scene.people.hold("jobs", KEY)
        await anyio.sleep(100)
        assert await runs_after(scene, scene.people.resume)

    retention = {"workloads": {"afterDeactivatedByKueue": "20s"}}
    play(story, ONE, {"objectRetentionPolicies": retention})


def test_a_hold_and_a_resume_do_not_undo_what_an_admin_has_paused():
    async def story(scene):
        await scene.submit("train")
        (workload,) = scene.world.all(scene.hub, "workloads")
        scene.hub.patch("workloads", key_of(workload), {"spec": {"active": False}})

        assert not await runs_after(scene, scene.people.hold)
        assert not await runs_after(scene, scene.people.resume)

    play(story, ONE)


def test_a_resume_gives_a_job_its_time_again_once():
    async def story(scene):
        await scene.submit("train", settle=0)
        scene.edit("train", {"metadata": {"labels": {names.MAX_EXECUTION_TIME: "20"}}})
        await anyio.sleep(40)
        assert scene.running == {}
        scene.offers.clear()

        assert await runs_after(scene, scene.people.resume)
        await anyio.sleep(60)
        assert scene.running == {} and len(scene.offers) == 1

    play(story, ONE)
