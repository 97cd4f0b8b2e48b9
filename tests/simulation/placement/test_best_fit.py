"""BestFit, story by story."""

import anyio
import pytest

from dispatcher.api import names
from tests.simulation.scene import play
from tests.simulation.world import FLEET, NAMESPACE, OUTSIDE_CHECK, QUEUE, Layout


def on_fleet(hub=100, settings=None, hub_preempts=True, checks=(FLEET,), **workers):
    layout = Layout("BestFit", hub, workers, hub_preempts=hub_preempts, checks=checks)

    def as_test(story):
        return lambda: play(story, layout, settings)

    return as_test


@on_fleet(east=5, west=5)
async def test_it_counts_its_offers_in_flight_and_sends_a_job_as_soon_as_there_is_room(scene):
    for n in range(20):
        await scene.submit(f"j{n:02}", settle=0)
    await anyio.sleep(20)
    assert len(scene.offers) == len(scene.running) == 10
    assert sum(scene.workload(f"j{n:02}").holds_quota for n in range(20)) == 10

    leaving, where = next(iter(scene.running.items()))
    await scene.delete(leaving, settle=1.6)  # its pod takes a second to stop
    assert len(scene.running) == 10
    assert [cluster for cluster, _ in scene.offers[10:]] == [where]


@on_fleet(east=2, west=2, north=2)
async def test_it_prefers_free_room_and_then_the_configs_order(scene):
    await scene.submit("own", 2, on=scene.east)
    await scene.submit("first", 1, "high")
    await scene.submit("second", 2, "high")
    assert scene.offers == [("west", "first"), ("north", "second")]
    assert not scene.preempted


@on_fleet(east=2, west=2, north=2)
async def test_where_all_must_preempt_it_takes_the_fewest_and_then_the_lowest_victims(scene):
    await scene.submit("one", 1, on=scene.east)
    await scene.submit("two", 1, on=scene.east)
    await scene.submit("middling", 2, "middle", on=scene.west)
    await scene.submit("lowly", 2, on=scene.north)
    for name in ("a", "b", "c"):
        await scene.submit(name, 2, "high", settle=0.2)
    await anyio.sleep(5)
    assert [cluster for cluster, _ in scene.offers] == ["north", "west", "east"]
    assert set(scene.running) == {"a", "b", "c"}


@on_fleet(hub=20, east=10, west=10)
async def test_a_job_that_fits_on_no_worker_holds_no_quota_and_preempts_nobody(scene):
    for name, size in (("a", 7), ("b", 7), ("six", 6), ("three", 3)):
        await scene.submit(name, size)
    assert set(scene.running) == {"a", "b", "three"}
    assert not scene.workload("six").holds_quota

    await scene.submit("huge", 11, "high")
    assert not scene.preempted
    assert "east: needs 11 cpu" in scene.why("huge")


@pytest.mark.parametrize("hub", [8, 100])
def test_the_hub_preempts_on_one_worker_whether_or_not_its_own_quota_is_short(hub):
    async def story(scene):
        for worker in (scene.east, scene.west):
            scene.configure(worker, preemption=None)
        # By the hub's order alone, the victims would be the two newest.
        for name, worker in (("a", "east"), ("b", "west"), ("c", "east"), ("d", "west")):
            priority = "middle" if name == "b" else "low"
            await scene.submit(name, 2, priority, **{names.CLUSTERS: worker})
        await scene.submit("urgent", 4, "high", settle=8)
        assert sorted(scene.preempted) == [("hub", "a"), ("hub", "c")]
        assert scene.running == {"urgent": "east", "b": "west", "d": "west"}

    play(story, Layout("BestFit", hub, {"east": 4, "west": 4}))


@on_fleet(east=4)
async def test_room_that_was_cleared_for_a_job_goes_to_no_lesser_one_meanwhile(scene):
    scene.configure(scene.east, preemption=None)
    await scene.submit("quick", 2)
    await scene.submit("slow", 2, stops=20)
    await scene.submit("urgent", 4, "high", settle=8)
    await scene.submit("small", 1, settle=0.5)
    await scene.restart_manager(settle=20)
    assert scene.running == {"urgent": "east"}
    assert sorted(scene.preempted) == [("hub", "quick"), ("hub", "slow")]


@on_fleet(hub=4, east=4)
async def test_the_hub_preempts_nobody_for_room_that_a_workers_own_job_keeps(scene):
    await scene.submit("own", 3, "high", on=scene.east)
    await scene.submit("ours", 1)
    await scene.submit("urgent", 4, "middle", settle=10)
    assert not scene.preempted
    assert "east: needs 4 cpu, 0 free" in scene.why("urgent")


@on_fleet(hub_preempts=False, east=2)
async def test_priority_decides_who_gets_the_room_that_comes_free(scene):
    await scene.submit("occupant", 2, "high")
    for priority in ("low", "high", "middle"):
        await scene.submit(priority, 2, priority)
    for leaving, following in (("occupant", "high"), ("high", "middle"), ("middle", "low")):
        await scene.delete(leaving)
        assert set(scene.running) == {following}


@on_fleet(east=3, west=3)
async def test_nothing_passes_the_head_of_a_strict_queue_on_the_hub(scene):
    scene.configure(scene.hub, queueingStrategy="StrictFIFO")
    for name, size in (("a", 2), ("b", 2), ("head", 2), ("small", 1)):
        await scene.submit(name, size)
    await scene.restart_manager()
    assert set(scene.running) == {"a", "b"}
    assert "waits behind" in scene.why("small")
    await scene.delete("b")
    assert set(scene.running) == {"a", "head", "small"}


@on_fleet(hub=2, settings={"fairSharing": {}}, east=4)
async def test_fair_sharing_decides_between_queues(scene):
    scene.configure(scene.hub, cohortName="all")
    scene.add_queue("other", 2, cohortName="all")
    scene.add_queue("lender", 50, cohortName="all")
    for n in range(6):
        await scene.submit(f"greedy{n}", settle=1)
    await scene.submit("modest", queue="other")
    await scene.delete("greedy0")
    assert set(scene.running) == {"greedy1", "greedy2", "greedy3", "modest"}


@on_fleet(east=2, west=2)
async def test_the_offer_moves_on_from_a_worker_whose_agent_is_silent(scene):
    thaw = scene.freeze_agent(scene.east)
    await scene.submit("train", settle=5)
    assert scene.running == {"train": "west"}
    assert not scene.world.copies_on(scene.east)
    thaw()


@pytest.mark.parametrize(
    ("silence", "runs_on", "victims"), [(8, "east", []), (30, "west", [("west", "own")])]
)
def test_only_a_long_silence_makes_another_worker_preempt(silence, runs_on, victims):
    async def story(scene):
        await scene.submit("own", 2, on=scene.west)
        thaw = scene.freeze_agent(scene.east)
        await scene.submit("urgent", 2, "high", settle=silence)
        thaw()
        await anyio.sleep(15)
        assert (scene.running["urgent"], scene.preempted) == (runs_on, victims)

    play(story, Layout("BestFit", 100, {"east": 2, "west": 2}))


@on_fleet(east=2, west=2)
async def test_the_offer_moves_on_from_a_worker_that_has_just_been_cut_off(scene):
    scene.cut_off(scene.east, 30)
    await scene.submit("train", settle=5)
    assert scene.running == {"train": "west"}
    await anyio.sleep(30)


@on_fleet(east=2, west=2)
async def test_the_offer_moves_on_from_a_worker_that_disagrees(scene):
    await scene.submit("train", settle=0, needs_config_map="settings")
    scene.west.create("configmaps", {"metadata": {"name": "settings", "namespace": NAMESPACE}})
    await anyio.sleep(3)
    assert scene.offers == [("east", "train"), ("west", "train")]
    assert scene.running == {"train": "west"}


@on_fleet(east=1)
async def test_a_job_that_its_only_worker_turns_down_makes_way_and_runs_once_it_can(scene):
    await scene.submit("needy", needs_config_map="settings")
    assert "east: its pods need ConfigMap settings" in scene.why("needy")
    await scene.submit("plain", runs=5)
    assert set(scene.running) == {"plain"}
    scene.east.create("configmaps", {"metadata": {"name": "settings", "namespace": NAMESPACE}})
    await anyio.sleep(10)
    assert set(scene.running) == {"needy"}


@on_fleet(checks=(FLEET, OUTSIDE_CHECK), east=1)
async def test_room_is_kept_for_a_job_while_its_other_checks_are_made(scene):
    for name in ("a", "b"):
        await scene.submit(name, settle=0)
    await anyio.sleep(5)
    assert len(scene.offers) == len(scene.running) == 1
    assert [scene.workload(name).cycle for name in ("a", "b")] == [1, 1]


@on_fleet(east=2, west=2)
async def test_a_worker_whose_queues_the_hub_may_not_read_is_not_used(scene):
    scene.hide(scene.east, "clusterqueues")
    scene.hide(scene.west, "cohorts")
    await scene.restart_manager()
    await scene.submit("a", 2)
    await scene.submit("b", 2)
    assert scene.running == {"a": "west"}
    assert "east: the hub cannot read its ClusterQueues" in scene.why("b")


@on_fleet(east=2, west=2)
async def test_a_job_goes_as_soon_as_a_queue_grows_or_appears(scene):
    scene.west.delete("localqueues", (NAMESPACE, QUEUE))
    await scene.submit("train", 3)
    assert "west: no LocalQueue queue in namespace ml" in scene.why("train")
    scene.resize(scene.east, 3)
    await anyio.sleep(0.5)
    assert scene.running == {"train": "east"}


@on_fleet(hub=2, settings={"fairSharing": {}}, east=4)
async def test_a_job_that_the_hub_preempted_does_not_strike_back_on_the_worker(scene):
    reclaiming = {"cohortName": "all", "preemption": {"reclaimWithinCohort": "Any"}}
    scene.configure(scene.hub, **reclaiming)
    scene.add_queue("other", 2, **reclaiming)
    scene.add_queue("lender", 4, cohortName="all")
    for name in ("first", "second"):
        await scene.submit(name, 2, "high")
    await scene.submit("modest", 2, queue="other", settle=30)
    assert scene.preempted == [("hub", "second")]
    assert set(scene.running) == {"first", "modest"}


@on_fleet(east=4)
async def test_the_hub_clears_no_room_that_a_workers_own_backlog_would_take(scene):
    scene.configure(scene.east, preemption=None)
    await scene.submit("ours", 4)
    await scene.submit("own", 4, on=scene.east)
    await scene.submit("urgent", 4, "high", settle=10)
    assert not scene.preempted

    await scene.delete("ours")
    assert scene.running == {"own": "east"}
    assert scene.offers == [("east", "ours")]


@on_fleet(hub=2, east=2)
async def test_a_short_silence_does_not_cost_a_job_its_right_to_preempt(scene):
    scene.configure(scene.east, preemption=None)
    await scene.submit("lowly", 2)
    await scene.submit("urgent", 2, "high", settle=0)
    scene.east.observers.append(
        freeze := lambda change: change.old is None and scene.freeze_agent(scene.east)
    )
    await anyio.sleep(9)
    scene.east.observers.remove(freeze)
    scene.world.agents["east"][0].resume()
    await anyio.sleep(30)
    assert scene.workload("urgent").cycle > 1
    assert set(scene.running) == {"urgent"}


@on_fleet(east=2)
async def test_an_offer_that_was_turned_down_keeps_no_room_from_another_queue(scene):
    scene.add_queue("other", 10)
    await scene.submit("needy", 2, needs_config_map="settings")
    await scene.submit("plain", 2, queue="other")
    assert set(scene.running) == {"plain"}


@on_fleet(east=2, west=2)
async def test_a_job_does_not_wait_for_slow_victims_once_there_is_room_elsewhere(scene):
    await scene.submit("slow", 2, on=scene.east, stops=25)
    await scene.submit("senior", 2, "high", on=scene.west)
    await scene.submit("urgent", 2, "high", settle=6)
    await scene.delete("senior", on=scene.west, settle=2)
    assert scene.running == {"urgent": "west"}


@pytest.mark.parametrize(("checked", "moves_after"), [(["east"], 30), (["east", "west"], 300)])
def test_a_workers_admission_checks_have_a_limited_time(checked, moves_after):
    async def story(scene):
        for name in checked:
            scene.add_check(scene.world.workers[name])
        await anyio.sleep(2)
        await scene.submit("train", settle=moves_after - 1)
        assert scene.offers == [("east", "train")]
        await anyio.sleep(2)
        assert scene.offers[1:] == [("west", "train")]

    play(story, Layout("BestFit", 100, {"east": 2, "west": 2}))


@on_fleet(east=2, west=2)
async def test_a_worker_that_cannot_list_jobs_holds_up_no_preemption_elsewhere(scene):
    scene.hide(scene.east, "jobs", status=500)
    await scene.restart_manager()
    await scene.submit("own", 2, on=scene.west)
    await scene.submit("urgent", 2, "high")
    assert scene.running == {"urgent": "west"}


@on_fleet(east=1, west=8)
async def test_room_for_all_its_pods_is_better_than_room_for_some(scene):
    await scene.submit("wide", pods=8, **{names.MIN_PARALLELISM: "1"})
    assert scene.running == {"wide": "west"}


@on_fleet(hub=None, east=4, west=4)
async def test_the_hub_charges_and_preempts_in_the_flavor_that_the_worker_has(scene):
    scene.set_flavors(scene.hub, a100=0, h100=0)
    for worker, flavor in ((scene.east, "a100"), (scene.west, "h100")):
        scene.set_flavors(worker, **{flavor: 4})
        scene.configure(worker, preemption=None)
    await anyio.sleep(2)
    await scene.submit("easygoing", 4, **{names.CLUSTERS: "west"})
    await scene.submit("picky", 4, "high", node_selector={"gpu": "a100"})
    assert scene.running == {"easygoing": "west", "picky": "east"}

    await scene.submit("urgent", 4, "high")
    assert scene.running == {"urgent": "west", "picky": "east"}
