"""An event costs what it changed, however many queues wait."""

from contextlib import nullcontext
from functools import partial

import anyio
import pytest

from dispatcher.api import names
from dispatcher.placement import explain
from dispatcher.placement.capacity.estimator import FitEstimator
from dispatcher.queueing.round import Round
from manager.clusters import connection
from tests.simulation import simulate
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


def test_a_new_leader_keeps_a_decision_through_the_sealing_of_its_rivals(monkeypatch):
    decided, reserve = [], Round._reserve

    def noting(self, workload, *others):
        decided.extend([] if workload.is_copy else [workload.owner.name])
        return reserve(self, workload, *others)

    async def story(scene):
        for name in ("running", "next", "rival"):
            await scene.submit(name)
        await scene.restart_manager()
        monkeypatch.setattr(Round, "_reserve", noting)
        await scene.delete("running")
        assert (scene.running, decided) == ({"next": "east"}, ["next"])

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


def test_all_at_once_offers_no_more_copies_than_its_cap_and_those_where_there_is_room():
    async def story(scene):
        await anyio.sleep(2)
        await scene.submit("train", size=2)
        assert len(scene.offers) == 2 and scene.running == {"train": "w4"}

    sizes = {f"w{n}": 2 if n == 4 else 1 for n in range(6)}
    play(story, Layout("AllAtOnce", 9, sizes), {"hubq": {"maxNominees": 2}})


@pytest.mark.slow
def test_workers_are_listed_a_few_at_a_time_and_silent_ones_keep_no_other_waiting():
    async def story(scene):
        (manager,), workers = scene.world.managers, list(scene.world.workers.values())
        listing, most = set(), []

        def counting(request, worker, handle):
            if scene.world.author.sender is manager and "limit" in request.query:
                is_first = request.path.endswith("/workloads")
                (listing.add if is_first else listing.discard)(worker)
                most.append(len(listing))
            return handle(request)

        for worker in workers:
            worker.handle = partial(counting, worker=worker, handle=worker.handle)
        for worker in workers[:20]:
            scene.cut_off(worker, 30)
        await scene.restart_manager(settle=1)
        await scene.submit("train", size=2, settle=2)
        assert scene.running == {"train": "w47"} and 1 < max(most) <= 16

    play(story, Layout("BestFit", 9, {f"w{n}": 2 if n == 47 else 1 for n in range(48)}))


@pytest.mark.slow
def test_distant_workers_are_connected_in_seconds():
    async def story(scene):
        (manager,) = scene.world.managers
        for worker in scene.world.workers.values():
            manager.weather[worker].delay = 0.05
        await scene.restart_manager(settle=1)
        await scene.submit("train", size=2, settle=4)
        assert scene.running == {"train": "w47"}

    play(story, Layout("BestFit", 9, {f"w{n}": 2 if n == 47 else 1 for n in range(48)}))


def test_jobs_that_wait_run_or_have_finished_cause_no_writes_while_nothing_changes():
    async def story(scene):
        await scene.submit("done", runs=1, settle=10)
        await scene.submit("running", runs=9000)
        await scene.submit("waiting", settle=30)
        written = []
        for server in scene.world.servers:
            server.observers.append(lambda change: written.append(change.plural))
        await anyio.sleep(1000)
        assert set(written) == {"leases"}

    play(story, FULL._replace(hub=9, keep_finished="1h"))


@pytest.mark.parametrize("has_flavors", [False, True], ids=["one flavor", "two flavors"])
def test_a_job_that_finishes_on_one_worker_asks_few_others(monkeypatch, has_flavors):
    monkeypatch.setattr(explain, "MAX_WORKERS", 1)
    asked, estimate_alike = set(), FitEstimator.estimate_alike

    def noting(estimator, *question):
        asked.add(estimator)
        return estimate_alike(estimator, *question)

    async def story(scene):
        for server in scene.world.servers if has_flavors else ():
            scene.set_flavors(server, a=99 if server is scene.hub else 1, b=0)
        for n in range(12):
            await scene.submit(f"job-{n}", settle=1)
        (leaving,) = (job for job, worker in scene.running.items() if worker == "w7")
        monkeypatch.setattr(FitEstimator, "estimate_alike", noting)
        await scene.delete(leaving)
        assert scene.running["job-10"] == "w7"
        # The other is the one whose reason is shown, and which stands for all that are full.
        assert len(asked) == 2

    monkeypatch.setattr(simulate, "checking_the_index", nullcontext)
    play(story, Layout("BestFit", 99, {f"w{n}": 1 for n in range(10)}))


def test_a_change_of_quota_between_its_list_and_its_watch_is_not_lost(monkeypatch):
    monkeypatch.setattr(connection, "_WATCH_PAUSE_SECONDS", 20)

    async def story(scene):
        await scene.submit("small")
        await scene.submit("large", size=2)
        scene.resize(scene.east, 3)
        await anyio.sleep(5)
        assert scene.running == {"small": "east"}
        await anyio.sleep(15)
        assert scene.running == {"small": "east", "large": "east"}

    play(story, FULL._replace(hub=9))
