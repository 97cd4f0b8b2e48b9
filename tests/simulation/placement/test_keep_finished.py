"""How long a finished job stays on its worker."""

import anyio
import pytest

from dispatcher.api import names
from dispatcher.api.documents import dig
from tests.simulation.scene import play
from tests.simulation.world import FLEET, NAMESPACE, Layout

KEEPING = Layout("AllAtOnce", hub=1, workers={"east": 1, "west": 0}, keep_finished="2m")


def kept(scene):
    return [job["metadata"]["name"] for job in scene.world.all(scene.east, "jobs")]


def test_it_stays_for_its_time_through_a_restart_and_holds_no_quota():
    async def story(scene):
        await scene.submit("done", runs=1, settle=10)
        await scene.submit("next")
        assert scene.running == {"next": "east"}

        await scene.restart_manager(settle=95)
        assert kept(scene) == ["done", "next"]
        await anyio.sleep(20)
        assert kept(scene) == ["next"]
        assert len(scene.world.copies_on(scene.east)) == 1

    play(story, KEEPING)


ENDS = {
    "its job is deleted": lambda hub: hub.delete("jobs", (NAMESPACE, "done")),
    "its job is deleted, and its Workload orphaned": lambda hub: hub.delete(
        "jobs", (NAMESPACE, "done"), {"propagationPolicy": "Orphan"}
    ),
    "its Workload is deleted": lambda hub: hub.delete(
        "workloads", next(iter(hub.objects["workloads"]))
    ),
    "the setting is lowered": lambda hub: hub.patch(
        "multikueueconfigs", ("", FLEET), {"metadata": {"annotations": {names.KEEP_FINISHED: "0s"}}}
    ),
    "its worker is struck off": lambda hub: hub.patch(
        "multikueueconfigs", ("", FLEET), {"spec": {"clusters": ["west"]}}
    ),
    "its worker is leaving": lambda hub: hub.patch(
        "multikueueclusters", ("", "east"), {"metadata": {"annotations": {names.LEAVE: "true"}}}
    ),
}


@pytest.mark.parametrize("end", ENDS.values(), ids=ENDS)
def test_it_goes_at_once_when(end):
    async def story(scene):
        await scene.submit("done", runs=1, settle=10)
        assert kept(scene) == ["done"]
        end(scene.hub)
        await anyio.sleep(2)
        assert kept(scene) == scene.world.copies_on(scene.east) == []

    play(story, KEEPING)


def test_a_misspelt_setting_is_named_and_costs_no_log():
    async def story(scene):
        await scene.submit("done", runs=1, settle=10)
        typo = {"metadata": {"annotations": {names.KEEP_FINISHED: "1 day"}}}
        scene.hub.patch("multikueueconfigs", ("", FLEET), typo)
        await anyio.sleep(2)

        check = scene.hub.objects["admissionchecks"]["", FLEET]
        assert "'1 day' is not a duration" in dig(check, "status.conditions.0.message")
        assert kept(scene) == ["done"]

    play(story, KEEPING)
