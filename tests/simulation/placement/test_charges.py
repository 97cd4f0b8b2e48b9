"""The hub charges the flavor that a job runs on, and what its pods request there."""

import anyio
import pytest

from dispatcher.api import names
from dispatcher.install import queues
from tests.pure.cluster import resource_groups
from tests.simulation.scene import play
from tests.simulation.world import Layout

TWO = {"east": 4, "west": 4}
every_strategy = pytest.mark.parametrize("strategy", ["AllAtOnce", "Incremental", "BestFit"])
ON_WEST = {names.CLUSTERS: "west"}


async def two_models(scene, a100, h100):
    """East has a100, and west h100."""
    scene.set_flavors(scene.hub, a100=a100, h100=h100)
    scene.set_flavors(scene.east, a100=4)
    scene.set_flavors(scene.west, h100=4)
    await anyio.sleep(2)


@pytest.mark.parametrize("kueue", [False, True])
@every_strategy
def test_the_hubs_quota_for_each_flavor_is_a_limit(strategy, kueue):
    async def story(scene):
        if kueue:
            scene.disguise_as_kueue(scene.west)
            await scene.restart_manager()
        await two_models(scene, a100=4, h100=1)
        await scene.submit("first", **ON_WEST)
        await scene.submit("second", **ON_WEST, settle=30)
        assert (scene.running, scene.charge("first")) == ({"first": "west"}, ("h100", 1))

        await scene.delete("first", settle=60)
        assert (scene.running, scene.charge("second")) == ({"second": "west"}, ("h100", 1))

    play(story, Layout(strategy, 5, TWO))


def test_so_it_is_where_an_external_dispatcher_nominates():
    async def story(scene):
        await two_models(scene, a100=4, h100=1)
        for name in ("first", "second"):
            await scene.submit(name)
            patch = {"status": {"nominatedClusterNames": ["west"]}}
            scene.hub.patch("workloads", tuple(scene.workload(name).key), patch, status=True)
            await anyio.sleep(10)
        assert (scene.running, scene.charge("first")) == ({"first": "west"}, ("h100", 1))

    play(story, Layout("External", 5, TWO))


@every_strategy
def test_a_job_goes_to_the_worker_whose_flavor_the_hub_has_quota_for(strategy):
    async def story(scene):
        await two_models(scene, a100=0, h100=2)
        for name in ("first", "second"):
            await scene.submit(name, settle=8)
        assert scene.running == {"first": "west", "second": "west"}

    play(story, Layout(strategy, 2, TWO))


@every_strategy
def test_a_team_reclaims_the_flavor_that_a_borrower_really_runs_on(strategy):
    async def story(scene):
        await two_models(scene, a100=4, h100=0)
        scene.configure(scene.hub, cohortName="all")
        owned = resource_groups({"h100": 4})
        reclaiming = {"reclaimWithinCohort": "Any"}
        scene.add_queue("owner", 4, cohortName="all", preemption=reclaiming, **owned)
        await anyio.sleep(2)
        await scene.submit("borrower", 4, **ON_WEST)
        assert scene.charge("borrower") == ("h100", 4)

        await scene.submit("rightful", 4, queue="owner", settle=10, **ON_WEST)
        assert scene.running == {"rightful": "west"}

    play(story, Layout(strategy, 4, TWO))


@every_strategy
def test_what_a_workers_limit_range_adds_is_charged_on_the_hub_too(strategy):
    async def story(scene):
        scene.default_request(scene.east, 2)
        for name in ("first", "second"):
            await scene.submit(name, resources={}, settle=10)
        assert (scene.running, scene.charge("first")) == ({"first": "east"}, (queues.FLAVOR, 2))

    play(story, Layout(strategy, 3, {"east": 4}))


@every_strategy
def test_a_job_that_only_its_worker_gives_a_request_runs_on_a_flavor_with_quota(strategy):
    async def story(scene):
        scene.set_flavors(scene.hub, a100=2, h100=0)
        scene.set_flavors(scene.east, h100=2, a100=2)
        scene.default_request(scene.east, 1)
        await anyio.sleep(2)
        await scene.submit("train", resources={})
        assert (scene.running, scene.charge("train")) == ({"train": "east"}, ("a100", 1))

    play(story, Layout(strategy, 2, {"east": 4}))


@pytest.mark.parametrize("strategy", ["AllAtOnce", "BestFit"])
def test_a_job_preempts_on_the_flavor_that_has_room_instead_of_waiting_on_a_full_one(strategy):
    async def story(scene):
        await two_models(scene, a100=4, h100=4)
        await scene.submit("own", 4, "high", on=scene.east)
        await scene.submit("low", 4)
        await scene.submit("urgent", 4, "high", settle=8)
        assert scene.running == {"own": "east", "urgent": "west"}
        assert scene.workload("urgent").cycle == 1

    play(story, Layout(strategy, 8, TWO))


@pytest.mark.parametrize("kueue", [False, True])
@pytest.mark.parametrize("strategy", ["AllAtOnce", "BestFit"])
def test_nobody_is_preempted_for_a_size_that_the_hub_could_not_charge(strategy, kueue):
    async def story(scene):
        if kueue:
            scene.disguise_as_kueue(scene.east)
            await scene.restart_manager()
        scene.default_request(scene.east, 4)
        for server in (scene.hub, scene.west):
            scene.default_request(server, 1)
        await scene.submit("first", 1, "high", **ON_WEST)
        await scene.submit("own", 4, on=scene.east)
        await scene.submit("large", priority="middle", resources={}, settle=60)
        assert (scene.running, scene.preempted) == ({"first": "west", "own": "east"}, [])

        scene.resize(scene.hub, 5)
        await anyio.sleep(30)
        assert scene.running == {"first": "west", "large": "east"}

    play(story, Layout(strategy, 4, {"east": 4, "west": 1}))


@every_strategy
def test_a_job_that_only_its_worker_gives_a_request_can_preempt_on_the_hub(strategy):
    async def story(scene):
        scene.default_request(scene.east, 2)
        await scene.submit("low", 2)
        await scene.submit("urgent", priority="high", resources={}, settle=10)
        assert scene.running == {"urgent": "east"}

    play(story, Layout(strategy, 2, {"east": 8}))


def test_a_reservation_for_a_larger_size_shrinks_if_another_worker_wins():
    async def story(scene):
        scene.default_request(scene.east, 2)
        for server in (scene.hub, scene.west):
            scene.default_request(server, 1)
        await scene.submit("own", 4, on=scene.west)
        thaw = scene.freeze_agent(scene.east)
        await scene.submit("train", resources={})
        assert scene.charge("train") == (queues.FLAVOR, 2)
        await scene.delete("own", on=scene.west)
        thaw()
        assert (scene.running, scene.charge("train")) == ({"train": "west"}, (queues.FLAVOR, 1))

    play(story, Layout("AllAtOnce", 2, TWO))


@pytest.mark.parametrize("east", [{"a100": 3}, {"h100": 2, "a100": 3}])
def test_a_preemptor_counts_on_room_in_the_flavor_that_it_will_be_charged(east):
    """Room in h100 is free but of no use, and a100 has room for only one of the two."""

    async def story(scene):
        scene.set_flavors(scene.hub, a100=6, h100=0)
        scene.set_flavors(scene.east, **east)
        scene.configure(scene.east, preemption={"withinClusterQueue": "Never"})
        scene.set_flavors(scene.west, h100=2)
        await anyio.sleep(2)
        await scene.submit("low", 2, stops=20)
        await scene.submit("first", 2, "high")
        await scene.submit("second", 2, "high", settle=5)
        assert "waits for preempted" in scene.why("first")
        assert "no worker can take it now" in scene.why("second")

        await anyio.sleep(20)
        assert (scene.running, scene.charge("first")) == ({"first": "east"}, ("a100", 2))

    play(story, Layout("BestFit", 6, TWO))
