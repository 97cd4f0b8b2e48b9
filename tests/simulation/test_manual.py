"""The architecture page's examples work with no other change than the line that it names."""

from dispatcher.api import names
from dispatcher.placement import strategies
from dispatcher.queueing import waiting
from tests import manual
from tests.simulation.scene import play
from tests.simulation.world import Layout

WORKERS = {"east": 4, "west": 4, "north": 4}


def test_the_example_of_a_strategy_places_jobs(monkeypatch):
    added = manual.example("A strategy", monkeypatch).LastWithRoom
    monkeypatch.setattr(strategies, "STRATEGIES", [*strategies.STRATEGIES, added])

    async def story(scene):
        for name in "abcd":
            await scene.submit(name, size=4)
        assert scene.running == {"a": "north", "b": "west", "c": "east"}
        await scene.delete("b", settle=15)
        assert scene.running["d"] == "west"

    play(story, Layout("LastWithRoom", 100, WORKERS))


def test_the_example_of_a_reason_keeps_a_job_waiting_and_says_so(monkeypatch):
    added = manual.example("A reason for waiting", monkeypatch).too_many_pods
    monkeypatch.setattr(waiting, "RULES", [*waiting.RULES, added])

    async def story(scene):
        await scene.submit("wide")
        scene.edit("wide", {"spec": {"parallelism": 3, "completions": 3}})
        await scene.submit("narrow", settle=30)
        assert list(scene.running) == ["narrow"]
        said = scene.job("wide")["metadata"]["annotations"][names.STATUS]
        assert said == "Waiting: it has 3 pods, and may have 2"

    play(story, Layout("AllAtOnce", 100, WORKERS))
