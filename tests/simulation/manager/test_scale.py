"""An event costs what it changed, however many queues wait."""

import anyio
import pytest

from dispatcher.api import names
from dispatcher.queueing.round import Round
from tests.simulation.scene import play
from tests.simulation.world import Layout

FULL = Layout("BestFit", 1, {"east": 1})


async def waiting_in_many_queues(scene, count):
    """The later a queue's name, the longer its job has waited. All have quota on the hub."""
    await scene.submit("running")
    for n in range(count):
        scene.add_queue(f"q{n:02}", 1)
    await anyio.sleep(1)
    for n in reversed(range(count)):
        priority = "low" if n != 3 else "middle"
        await scene.submit(f"job-{n}", priority=priority, queue=f"q{n:02}", settle=1)


@pytest.fixture
def rounds(monkeypatch):
    """Gains an entry for each round that a scheduler plays."""
    played, play_round = [], Round.run
    monkeypatch.setattr(Round, "run", lambda *given: played.append(1) or play_round(*given))
    return played


def test_room_on_a_worker_goes_to_the_highest_and_oldest_and_costs_few_rounds(rounds):
    async def story(scene):
        scene.configure(scene.east, preemption=None)
        await waiting_in_many_queues(scene, 30)
        await anyio.sleep(70)
        for leaving, successor in (("running", "job-3"), ("job-3", "job-29"), ("job-29", "job-28")):
            rounds.clear()
            await scene.delete(leaving)
            assert scene.running == {successor: "east"}
            assert len(rounds) < 15

    play(story, FULL)


def test_a_new_leader_seals_only_a_tree_that_it_gives_quota_in():
    async def story(scene):
        def sealed():
            workloads = scene.world.all(scene.hub, "workloads")
            marked = (each for each in workloads if names.SEAL in each["metadata"]["annotations"])
            return [each["metadata"]["ownerReferences"][0]["name"] for each in marked]

        scene.configure(scene.east, preemption=None)
        await waiting_in_many_queues(scene, 5)
        await scene.submit("behind", queue="q03")
        await scene.restart_manager()
        assert sealed() == []
        await scene.delete("running")
        assert (scene.running, sealed()) == ({"job-3": "east"}, ["behind"])

    play(story, FULL)


def test_best_fit_turns_to_the_next_worker_once_offers_pile_up_on_the_first():
    async def story(scene):
        resume = scene.freeze_agent(scene.east)
        for n in range(12):
            await scene.submit(f"job-{n}", settle=0.1)
        await anyio.sleep(1)
        assert [worker for worker, _ in scene.offers] == ["east"] * 8 + ["west"] * 4
        resume()

    play(story, Layout("BestFit", 12, {"east": 12, "west": 12}))


def test_checking_the_figures_of_a_long_line_costs_a_round_only_for_its_head(rounds):
    async def story(scene):
        await scene.submit("own", on=scene.east)
        for n in range(20):
            await scene.submit(f"job-{n}", settle=1)
        assert "needs 1 cpu, 0 free" in scene.why("job-19")
        await anyio.sleep(200)
        rounds.clear()
        await anyio.sleep(200)
        assert len(rounds) == 1

    play(story, FULL)
