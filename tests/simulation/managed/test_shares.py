"""Teams' shares hold across managed workers."""

import anyio
import pytest

from dispatcher.api import names
from dispatcher.api.queues import ClusterQueue
from dispatcher.install import queues
from tests import quota
from tests.simulation import pools
from tests.simulation.controllers import NODE
from tests.simulation.scene import play
from tests.simulation.world import FLEET, LAB, NAMESPACE, QUEUE, Layout, put

GPU = "nvidia.com/gpu"
every_strategy = pytest.mark.parametrize("strategy", ["BestFit", "AllAtOnce", "Incremental"])


def halves(strategy="BestFit", **workers):
    """Each of the two teams has half of these workers."""
    return Layout(strategy, 99, workers, cohort=True, managed=tuple(workers), shares=True)


def on(worker, **more):
    return {names.CLUSTERS: worker} | more


def share_of(scene, team):
    queue = ClusterQueue.of(scene.hub.objects["clusterqueues"]["", team])
    return quota.quota_in(queue)[queues.FLAVOR, "cpu"]


@every_strategy
def test_a_team_reclaims_on_one_worker_although_the_latest_borrowers_are_on_two(strategy):
    async def story(scene):
        for number, worker in enumerate(["east", "west"] * 2):
            await scene.submit(f"{worker}-{number}", 2, namespace=LAB, **on(worker))

        await scene.submit("owner", 4, settle=10)

        emptied = scene.running["owner"]
        assert {job.partition("-")[0] for _, job in scene.preempted} == {emptied}
        assert len(scene.preempted) == 2 and len(scene.running) == 3

    play(story, halves(strategy, east=4, west=4))


@every_strategy
def test_nobody_is_evicted_for_a_job_that_would_fit_on_no_worker_even_then(strategy):
    async def story(scene):
        for worker in ("east", "west"):
            await scene.submit(f"own-{worker}", 1, "high", **on(worker))
            await scene.submit(f"borrower-{worker}", 7, namespace=LAB, **on(worker))

        await scene.submit("wide", 4, pods=2, settle=30)

        assert scene.preempted == [] and "wide" not in scene.running

    play(story, halves(strategy, east=8, west=8, north=4))


@every_strategy
def test_an_urgent_job_displaces_one_of_its_own_team_on_any_worker(strategy):
    async def story(scene):
        await scene.submit("theirs", 2, namespace=LAB, **on("east"))
        await scene.submit("ours", 2, **on("west"))

        await scene.submit("urgent", 2, "high", settle=10)

        assert scene.running == {"theirs": "east", "urgent": "west"}

    play(story, halves(strategy, east=2, west=2))


def test_idle_quota_is_shared_by_weight():
    async def story(scene):
        for team, weight in ((QUEUE, "3"), (LAB, "1")):
            _, queue = pools.team(team, FLEET, "cpu=0", [queues.FLAVOR], weight=weight)
            queue["metadata"]["annotations"][names.SHARE] = None
            scene.hub.patch("clusterqueues", ("", team), queue)
        for team in (LAB, NAMESPACE):
            for number in range(8):
                await scene.submit(f"{team}-{number}", namespace=team, settle=1)
        await anyio.sleep(20)

        assert sorted(job.partition("-")[0] for job in scene.running) == [LAB] * 2 + [NAMESPACE] * 6

    play(story, halves(east=4, west=4), {"fairSharing": {}})


@pytest.mark.parametrize("how", ["cut off", "cordoned", "without nodes"])
def test_losing_a_worker_shrinks_the_shares_and_evicts_nobody_elsewhere(how):
    async def story(scene):
        for number in range(4):
            await scene.submit(f"lab-{number}", namespace=LAB, **on("east"))
        await scene.submit("stranded", 2, **on("west", **{names.ON_WORKER_LOST: "Wait"}))
        assert share_of(scene, LAB) == share_of(scene, QUEUE) == 4

        if how == "cut off":
            scene.cut_off(scene.west, 100)
        elif how == "cordoned":
            scene.people.annotate("west", names.CORDON, "NoDispatch")
        else:
            scene.people.set_nodes(scene.west, ready=False)
        await anyio.sleep(30)
        assert share_of(scene, LAB) == share_of(scene, QUEUE) == 2
        await scene.delete("stranded")
        await scene.submit("late", 2, settle=30)
        assert scene.preempted == [] and "late" not in scene.running

        for number in range(2):
            scene.hub.delete("jobs", (LAB, f"lab-{number}"))
        await anyio.sleep(80)
        assert "late" in scene.running

    play(story, halves(east=4, west=4))


def test_a_job_on_a_lost_worker_takes_no_room_from_the_rest():
    async def story(scene):
        await scene.submit("stranded", 4, **on("west", **{names.ON_WORKER_LOST: "Wait"}))
        scene.cut_off(scene.west, 100)
        await anyio.sleep(30)

        await scene.submit("next", 4, namespace=LAB, settle=5)

        assert scene.running["next"] == "east"

    play(story, halves(east=4, west=4))


def test_a_restart_changes_no_share():
    async def story(scene):
        await scene.submit("train")
        before = dict(scene.hub.objects["clusterqueues"]), dict(scene.hub.objects["cohorts"])
        await scene.restart_manager(settle=20)
        assert (scene.hub.objects["clusterqueues"], scene.hub.objects["cohorts"]) == before

    play(story, halves(east=4, west=4))


def test_a_team_stays_on_its_flavor_although_the_pool_has_another_free():
    async def story(scene):
        for name in ("a100", "h100"):
            spec = {"nodeLabels": {"gpu": name}}
            put(scene.hub, queues.kueue("ResourceFlavor", name, spec=spec))
            put(scene.east, pools.node(name, {"gpu": name}, cpu=2))
        for team, flavor in ((QUEUE, "h100"), (LAB, "a100")):
            scene.hub.patch(
                "clusterqueues", ("", team), pools.team(team, FLEET, "cpu=100%", [flavor])[1]
            )
        await anyio.sleep(3)

        for name in ("first", "second"):
            await scene.submit(name, 2)

        assert scene.running == {"first": "east"} and scene.charge("first") == ("h100", 2)

    play(story, halves(east=4))


@every_strategy
@pytest.mark.parametrize("how", ["lacks a ConfigMap", "has a check that never answers"])
@pytest.mark.parametrize("order", [("east", "west"), ("west", "east")], ids="-".join)
@pytest.mark.slow
def test_a_job_that_is_stuck_on_one_flavor_moves_to_a_pool_with_another(strategy, how, order):
    async def story(scene):
        scene.set_flavors(scene.hub, a100=2, h100=2)
        scene.set_flavors(scene.west, h100=2)
        if how != "lacks a ConfigMap":
            scene.add_check(scene.west)
        needs = "settings" if how == "lacks a ConfigMap" else None
        await scene.submit("train", needs_config_map=needs)
        assert scene.offers[0] == ("west", "train") and scene.running == {}

        put(scene.east, pools.node("a100", {"gpu": "a100"}, cpu=2))
        await anyio.sleep(400)

        assert scene.running == {"train": "east"}

    play(story, Layout(strategy, 4, dict.fromkeys(order, 2), managed=("east",)))


def test_so_it_does_when_it_has_backed_off_for_longer_than_its_workers_are_passed_over():
    async def story(scene):
        scene.set_flavors(scene.hub, a100=2, h100=2)
        for worker in (scene.west, scene.north):
            scene.set_flavors(worker, h100=2)
        put(scene.east, pools.node("a100", {"gpu": "a100"}, cpu=2))
        scene.people.annotate("east", names.CORDON, "NoDispatch")
        await scene.submit("train", needs_config_map="settings")
        earlier = [{"reason": "AdmissionCheck", "underlyingCause": "NoWorkerCanRun", "count": 4}]
        stats = {"status": {"schedulingStats": {"evictions": earlier}}}
        scene.hub.patch("workloads", tuple(scene.workload("train").key), stats, status=True)
        scene.people.annotate("east", names.CORDON, None)
        await anyio.sleep(60)

        assert scene.running == {"train": "east"}

    play(story, Layout("BestFit", 4, {"west": 2, "north": 2, "east": 2}, managed=("east",)))


def give(scene, team, quota, flavors=(queues.FLAVOR,)):
    _, queue = pools.team(team, FLEET, quota, flavors)
    queue["metadata"]["annotations"].setdefault(names.SHARE, None)
    scene.hub.patch("clusterqueues", ("", team), queue)


def add_gpus(scene):
    gpus = {"status": {"allocatable": {GPU: "4"}}, "metadata": {"labels": {"gpu": "a100"}}}
    scene.east.patch("nodes", ("", NODE), gpus)
    put(scene.hub, queues.kueue("ResourceFlavor", "a100", spec={"nodeLabels": {"gpu": "a100"}}))


@pytest.mark.parametrize("settings", [{}, {"fairSharing": {}}])
def test_a_job_without_gpus_gives_way_to_their_owner_and_to_nobody_else(settings):
    async def story(scene):
        add_gpus(scene)
        give(scene, QUEUE, f"{GPU}=4")
        give(scene, LAB, f"{GPU}=0")
        await scene.submit("cpus", 4, namespace=LAB)
        await scene.submit("alike", 1, "high", settle=10)
        assert scene.running == {"cpus": "east"}
        await scene.delete("alike")

        await scene.submit("owner", settle=30, resources={"requests": {"cpu": "1", GPU: "1"}})

        assert scene.running == {"owner": "east"}

    play(story, halves(east=4), settings)


def test_a_second_shrink_does_not_protect_who_has_borrowed_since_the_first():
    async def story(scene):
        await scene.submit("old", 1, namespace=LAB, **on("east"))
        scene.people.annotate("west", names.CORDON, "NoDispatch")
        await anyio.sleep(3)
        await scene.submit("borrower", 6, namespace=LAB)
        scene.east.patch("nodes", ("", NODE), {"status": {"allocatable": {"cpu": "7900m"}}})
        await anyio.sleep(3)

        await scene.submit("owner", 3, settle=10)

        assert scene.running.keys() == {"old", "owner"}

    play(story, halves(east=8, west=8))


def test_what_an_operator_takes_from_a_team_can_be_reclaimed_at_once():
    async def story(scene):
        for team, share in ((LAB, "100%"), (QUEUE, "0%")):
            give(scene, team, f"cpu={share}")
        await scene.submit("large", 4, namespace=LAB)
        for team in (LAB, QUEUE):
            scene.hub.patch(
                "clusterqueues", ("", team), {"metadata": {"annotations": {names.SHARE: "cpu=50%"}}}
            )

        await scene.submit("owner", 2, settle=10)

        assert scene.running == {"owner": "east"}

    play(story, halves(east=4))


def test_a_node_is_not_promised_again_when_a_new_flavor_takes_it_over():
    async def story(scene):
        await scene.submit("first", 4)
        add_gpus(scene)
        give(scene, LAB, "a100:cpu=100%", ["a100"])
        await scene.submit("second", 4, namespace=LAB, settle=10)
        assert scene.running == {"first": "east"}

        await scene.delete("first", settle=10)

        assert scene.running == {"second": "east"}

    play(story, halves(east=4))


def test_a_job_is_not_led_on_by_a_flavor_that_its_queue_has_only_for_gpus():
    def group(resource, flavor):
        listed = {"name": flavor, "resources": [{"name": resource, "nominalQuota": "4"}]}
        return {"coveredResources": [resource], "flavors": [listed]}

    async def story(scene):
        add_gpus(scene)
        scene.configure(scene.hub, resourceGroups=[group("cpu", queues.FLAVOR), group(GPU, "a100")])
        put(scene.hub, *pools.team("new", FLEET, f"a100:{GPU}=1", ["a100", queues.FLAVOR]))
        await anyio.sleep(3)

        await scene.submit("train", settle=60)

        assert scene.workload("train").cycle == 1 and "at most 0 cpu" in scene.why("train")

    play(story, Layout("BestFit", 99, {"east": 4}, managed=("east",)))


@every_strategy
def test_a_job_for_the_workers_own_queue_waits_while_the_pool_has_the_nodes(strategy):
    async def story(scene):
        put(scene.hub, queues.namespace(pools.OWN), queues.local_queue(QUEUE, pools.OWN, QUEUE))
        await scene.submit("team", 4)
        await scene.submit("earlier-queue", 4, namespace=pools.OWN)
        assert scene.running == {"team": "east"}

        await scene.delete("team")

        assert scene.running == {"earlier-queue": "east"}

    play(story, Layout(strategy, 99, {"east": 4}, managed=("east",)))


def test_a_job_without_gpus_goes_to_nodes_without_gpus_while_those_have_room():
    async def story(scene):
        add_gpus(scene)
        put(scene.west, pools.node("second", {"gpu": "a100"}, cpu=4, **{GPU: 4}))
        give(scene, QUEUE, f"a100:{GPU}=100%", ["a100", queues.FLAVOR])
        await anyio.sleep(3)
        for name in ("first", "second"):
            await scene.submit(name, 2)
        assert [scene.charge(name)[0] for name in ("first", "second")] == [queues.FLAVOR, "a100"]

    play(story, halves(east=4, west=2))
