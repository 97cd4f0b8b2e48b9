"""What holds under every strategy: turns to preempt, reasons, and quota that follows the fleet."""

import anyio
import pytest

from dispatcher.api import names
from dispatcher.api.documents import dig
from dispatcher.install import queues
from tests.simulation.scene import play
from tests.simulation.world import FLEET, NAMESPACE, QUEUE, Layout, put

THREE = {"east": 2, "west": 2, "north": 2}
EVERYONE_AT_ONCE = {"multiKueue": {"incrementalDispatcherConfig": {"stepSize": 3}}}


async def occupy(scene):
    """West has the fewest victims."""
    await scene.submit("w", 2, on=scene.west, stops=10, settle=0)
    for worker in (scene.east, scene.north):
        for n in range(2):
            await scene.submit(f"{worker.name}{n}", on=worker, settle=1)


def nominate_everyone(scene, name):
    patch = {"status": {"nominatedClusterNames": list(THREE)}}
    scene.hub.patch("workloads", tuple(scene.workload(name).key), patch, status=True)


@pytest.mark.parametrize("kueue", [(), ("east",), ("west",), tuple(THREE)])
@pytest.mark.parametrize("strategy", ["AllAtOnce", "Incremental", "External", "BestFit"])
@pytest.mark.slow
def test_one_job_preempts_on_one_worker_and_at_once(strategy, kueue):
    async def story(scene):
        for name in kueue:
            scene.disguise_as_kueue(scene.world.workers[name])
        await scene.restart_manager()
        await occupy(scene)
        await scene.submit("urgent", 2, "high", settle=0.1)
        if strategy == "External":
            nominate_everyone(scene, "urgent")
        await anyio.sleep(0.5)
        assert scene.preempted == [("west", "w")]
        await scene.restart_manager(settle=15)
        assert scene.running["urgent"] == "west"
        assert scene.preempted == [("west", "w")]

    play(story, Layout(strategy, 100, THREE), EVERYONE_AT_ONCE)


@pytest.mark.parametrize("kueue", [False, True])
def test_nobody_is_preempted_while_a_nominee_has_room(kueue):
    async def story(scene):
        if kueue:
            scene.disguise_as_kueue(scene.east)
            await scene.restart_manager()
        await scene.submit("own", 2, on=scene.east)
        thaw = scene.freeze_agent(scene.west)
        await scene.submit("urgent", 2, "high", settle=2)
        thaw()
        await anyio.sleep(2)
        assert scene.running == {"own": "east", "urgent": "west"}
        assert not scene.preempted

    play(story, Layout("AllAtOnce", 100, {"east": 2, "west": 2}))


def test_kueue_gets_no_more_offers_at_once_than_it_has_room_for():
    async def story(scene):
        scene.disguise_as_kueue(scene.east)
        await scene.restart_manager()
        await scene.submit("own", on=scene.east)
        thaws = [scene.freeze_agent(worker) for worker in (scene.east, scene.west)]
        for n in range(3):
            await scene.submit(f"j{n}", 1, "high", settle=0)
        await anyio.sleep(1)
        assert [cluster for cluster, _ in scene.offers].count("east") == 1
        for thaw in thaws:
            thaw()
        await anyio.sleep(3)
        assert not scene.preempted and len(scene.running) == 4

    play(story, Layout("AllAtOnce", 100, {"east": 2, "west": 3}))


def test_an_offer_that_threatens_nobody_keeps_its_place_in_kueues_queue():
    async def story(scene):
        scene.disguise_as_kueue(scene.east)
        await scene.restart_manager()
        await scene.submit("first", 2, on=scene.east, runs=10, settle=1)
        await scene.submit("train", 2, settle=1)
        await scene.submit("later", 2, on=scene.east, settle=10)
        assert (scene.running, len(scene.offers)) == ({"train": "east"}, 1)

    play(story, Layout("AllAtOnce", 100, {"east": 2}))


@pytest.mark.parametrize("closed", ["is not active", "no LocalQueue"])
def test_kueue_gets_no_offer_until_its_queue_opens(closed):
    async def story(scene):
        scene.disguise_as_kueue(scene.east)
        await scene.restart_manager()
        await scene.submit("own", 2, on=scene.east)
        if closed == "no LocalQueue":
            scene.east.delete("localqueues", (NAMESPACE, QUEUE))
        else:
            scene.configure(scene.east, stopPolicy="Hold")
        await anyio.sleep(3)
        await scene.submit("urgent", 2, "high")
        assert closed in scene.why("urgent")
        assert not scene.offers

        scene.configure(scene.east, stopPolicy="None")
        if closed == "no LocalQueue":
            put(scene.east, queues.local_queue(QUEUE, NAMESPACE, QUEUE))
        await anyio.sleep(10)
        assert scene.running == {"urgent": "east"}

    play(story, Layout("AllAtOnce", 100, {"east": 2}))


def test_the_turn_passes_from_a_worker_that_does_not_use_it():
    async def story(scene):
        await occupy(scene)
        scene.west.observers.append(freeze_when_blocked := freezer(scene))
        await scene.submit("urgent", 2, "high", settle=8)
        assert {cluster for cluster, _ in scene.preempted} == {"east"}
        assert scene.running["urgent"] == "east"
        scene.west.observers.remove(freeze_when_blocked)
        scene.world.agents["west"][0].resume()

    def freezer(scene):
        return lambda change: "BlockedOn" in str(change.new) and scene.freeze_agent(scene.west)

    play(story, Layout("AllAtOnce", 100, THREE))


@pytest.mark.parametrize("strategy", ["AllAtOnce", "BestFit"])
def test_a_reason_has_figures_but_no_write_for_each_change_of_them(strategy):
    async def story(scene):
        await scene.submit("fixture", 2, on=scene.east)
        await scene.submit("large", 8)
        assert "east: needs 8 nvidia.com/gpu, 6 free" in scene.why("large")
        before = scene.writes["large"]
        for n in range(40):
            await scene.submit(f"j{n}", 1 + n % 3, on=scene.east, runs=2)
        await scene.submit("lodger", 3, on=scene.east, settle=200)
        assert "east: needs 8 nvidia.com/gpu, 3 free" in scene.why("large")
        assert scene.writes["large"] - before <= 6

        before = scene.writes["large"]
        await scene.restart_manager()
        assert scene.writes["large"] - before <= 1

    play(story, Layout(strategy, 100, {"east": 8}, "nvidia.com/gpu"))


def hub_queue(scene):
    return scene.hub.objects["clusterqueues"]["", QUEUE]


def hub_quota(scene):
    return int(dig(hub_queue(scene), "spec.resourceGroups.0.flavors.0.resources.0.nominalQuota"))


@pytest.mark.parametrize("strategy", ["AllAtOnce", "BestFit"])
def test_a_worker_that_drops_out_of_the_quota_takes_its_jobs_along(strategy):
    async def story(scene):
        scene.configure(scene.hub, cohortName="all")
        scene.add_queue("other", 0, cohortName="all", preemption={"reclaimWithinCohort": "Any"})
        await scene.submit("far", 3, **{names.CLUSTERS: "east"})
        assert hub_quota(scene) == 5

        scene.cut_off(scene.east, 30)
        await anyio.sleep(12)
        assert hub_quota(scene) == 2
        assert "east is left out" in str(hub_queue(scene)["status"]["conditions"])
        await scene.submit("near", 2, queue="other")
        await scene.delete("near")
        await scene.submit("near", 2, "high")
        assert scene.running == {"far": "east", "near": "west"}

        await anyio.sleep(20)
        assert (hub_quota(scene), scene.preempted, scene.workload("far").cycle) == (5, [], 1)

    play(
        story,
        Layout(strategy, None, {"east": 3, "west": 2}),
        {"multiKueue": {"workerLostTimeout": "15m"}},
    )


def test_automated_quota_is_not_rewritten_by_a_restart_and_is_left_alone_once_manual():
    async def story(scene):
        generation = hub_queue(scene)["metadata"]["generation"]
        scene.cut_off(scene.west, 3)
        await scene.restart_manager(settle=10)
        assert hub_queue(scene)["metadata"]["generation"] == generation

        scene.configure(scene.west, stopPolicy="Hold")
        await anyio.sleep(1)
        assert hub_quota(scene) == 3

        manual = {"spec": {"quotaManagement": "Manual"}}
        scene.hub.patch("multikueueconfigs", ("", FLEET), manual)
        scene.configure(scene.west, stopPolicy=None)
        await anyio.sleep(1)
        assert hub_quota(scene) == 3
        assert "QuotaAutomat" not in str(hub_queue(scene))
        assert names.QUOTA_FROM not in str(hub_queue(scene))

    play(story, Layout("AllAtOnce", None, {"east": 3, "west": 2}))
