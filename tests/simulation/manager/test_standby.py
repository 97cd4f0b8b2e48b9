"""A standby follows everything, writes nothing, and takes over with what it has."""

from datetime import timedelta

import anyio
import pytest

from dispatcher.api import names
from dispatcher.control import catch_up
from dispatcher.placement.cycle.state import PassedOver, with_state
from manager.clusters.connection import ClusterConnection
from manager.clusters.controller import ClusterController
from tests.fleet.basics import pod_template
from tests.simulation.scene import play
from tests.simulation.server import SUBMISSION
from tests.simulation.world import LOST_AFTER, NAMESPACE, QUEUE, Layout

TWO = Layout("BestFit", 1, {"east": 1, "west": 1}, standby=True)
POOLS = TWO._replace(managed=("east", "west"))


def leader_and_standby(scene):
    return sorted(scene.world.managers, key=lambda each: not each.leads)


def record_lists(scene, process, servers):
    """Return a set that gains each kind which the process lists in full from now on."""
    listed = set()

    def recording(handle):
        def record(request):
            is_full = "limit" in request.query and "fieldSelector" not in request.query
            if is_full and scene.world.author.sender is process:
                listed.add(request.path.rpartition("/")[2])
            return handle(request)

        return record

    for server in servers:
        server.handle = recording(server.handle)
    return listed


@pytest.mark.parametrize("layout", [TWO, POOLS], ids=["unmanaged", "managed"])
def test_a_standby_dispatches_within_seconds_and_lists_only_copies_and_jobs_again(layout):
    async def story(scene):
        await scene.submit("first")
        await scene.submit("second")
        leader, standby = leader_and_standby(scene)
        listed = record_lists(scene, standby, scene.world.workers.values())
        leader.terminate()
        await scene.delete("first", settle=7)
        assert standby.leads and list(scene.running) == ["second"]
        assert listed - {"pods"} == {"workloads", "jobs"}

    play(story, layout)


def test_on_a_large_hub_it_lists_no_workload_or_job_again(monkeypatch):
    monkeypatch.setattr(catch_up, "LARGE", 2)

    async def story(scene):
        for name in ("first", "second"):
            await scene.submit(name)
        leader, standby = leader_and_standby(scene)
        listed = record_lists(scene, standby, [scene.hub])
        leader.terminate()
        await anyio.sleep(5)
        assert standby.leads and "clusterqueues" in listed
        assert not listed & {"workloads", "jobs"}

    play(story, TWO)


@pytest.mark.parametrize("large", [1, catch_up.LARGE])
def test_a_standby_whose_watches_lag_neither_gives_out_taken_quota_nor_moves_a_job(
    monkeypatch, large
):
    monkeypatch.setattr(catch_up, "LARGE", large)

    async def story(scene):
        leader, standby = leader_and_standby(scene)
        scene.configure(scene.hub, preemption=None)
        await scene.submit("too-large", size=2)
        for server in scene.world.servers:
            standby.weather[server].watch_lag = 600
        await scene.submit("first")
        for server in scene.world.servers:
            standby.weather[server].watch_lag = 0
        running = scene.running
        leader.terminate()
        await scene.submit("second", priority="high", settle=10)
        assert standby.leads and scene.running == running and len(scene.offers) == 1
        assert "needs 1 cpu" in scene.why("second")
        for wire in standby.wires.values():
            wire.hang_up()

    play(story, TWO)


def test_a_crd_that_a_worker_gains_after_the_takeover_is_noticed():
    async def story(scene):
        serves_all = scene.east.handle
        scene.hide(scene.east, "pytorchjobs", 404)
        for each in scene.world.managers:
            each.terminate(downtime=1)
        await anyio.sleep(20)
        template, labels = pod_template(runs=3600), {SUBMISSION: "train"}
        template["metadata"]["labels"] = labels
        metadata = {
            "name": "train",
            "namespace": NAMESPACE,
            "labels": labels | {names.QUEUE: QUEUE},
        }
        spec = {"pytorchReplicaSpecs": {"Worker": {"replicas": 1, "template": template}}}
        await scene.people.create(scene.hub, "pytorchjobs", {"metadata": metadata, "spec": spec})
        await anyio.sleep(5)
        assert "no CRD" in scene.why("train")
        leader_and_standby(scene)[0].terminate()
        await anyio.sleep(10)
        scene.east.handle = serves_all
        await anyio.sleep(15)
        assert scene.running == {"train": "east"}

    play(story, TWO._replace(workers={"east": 1}, kinds=("jobs", "pytorchjobs")))


def test_an_edit_of_the_lease_costs_no_renewal():
    async def story(scene):
        leader, _ = leader_and_standby(scene)
        since = leader.leading_since
        (key,) = scene.hub.objects["leases"]
        scene.hub.patch("leases", key, {"metadata": {"labels": {"backed-up": "true"}}})
        await anyio.sleep(20)
        assert leader.leading_since == since

    timing = {"leaderElect": True, "retryPeriod": "4s", "renewDeadline": "6s"}
    play(story, TWO, {"leaderElection": timing})


def test_a_workers_silence_counts_from_the_takeover_and_not_from_what_the_standby_heard():
    async def story(scene):
        await scene.submit("train")
        leader, standby = leader_and_standby(scene)
        worker, until = scene.world.workers[scene.running["train"]], scene.world.now() + 90
        scene.world.note_trouble(standby, 120, worker)
        standby.weather[worker].requests_stop_until = until
        standby.weather[worker].replies_stop_until = until
        await anyio.sleep(3 * LOST_AFTER)
        leader.terminate()
        await anyio.sleep(LOST_AFTER - 1)
        assert standby.leads and scene.workload("train").cycle == 1
        await anyio.sleep(10)
        assert scene.workload("train").cycle == 2

    play(story, TWO)


def test_a_standby_leads_as_soon_as_the_leader_has_resigned():
    async def story(scene):
        leader, standby = leader_and_standby(scene)
        leader.terminate()
        await anyio.sleep(0.5)
        assert standby.leads

    timing = {"leaderElect": True, "retryPeriod": "4s", "renewDeadline": "6s"}
    play(story, TWO, {"leaderElection": timing})


def test_a_job_whose_backoff_ended_under_the_last_leader_does_not_wait_behind_another():
    async def story(scene):
        await scene.submit("own", priority="high", on=scene.east)
        for name, seconds in (("older", 200), ("younger", 5)):
            await scene.submit(name, settle=1)
            workload, now = scene.workload(name), scene.hub.clock()
            backoff = {"east": PassedOver(now + timedelta(seconds=seconds), 1, "it refused")}
            status = with_state(workload, now, passed_over=backoff).document()["status"]
            scene.hub.patch("workloads", tuple(workload.key), {"status": status}, status=True)
        leader, standby = leader_and_standby(scene)
        scene.world.note_trouble(leader, 300)
        leader.pause()
        await scene.delete("own", on=scene.east, settle=40)
        assert standby.leads and scene.running == {"younger": "east"}
        leader.kill()

    play(story, TWO._replace(workers={"east": 1}))


def test_a_worker_that_is_slow_for_good_keeps_a_standby_unready_for_four_minutes(monkeypatch):
    async def story(scene):
        _, standby = leader_and_standby(scene)
        monkeypatch.setattr(ClusterConnection, "has_outcome", False)
        warm, wait = [], ClusterController._wait_until_warm
        monkeypatch.setattr(
            ClusterController,
            "_wait_until_warm",
            lambda self, leadership: warm.append(leadership.is_warm) or wait(self, leadership),
        )
        standby.terminate(downtime=1)
        await anyio.sleep(235)
        assert not warm[0].is_set()
        await anyio.sleep(10)
        assert warm[0].is_set() and not standby.leads

    play(story, TWO)
