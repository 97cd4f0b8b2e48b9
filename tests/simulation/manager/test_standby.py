"""A standby follows everything, writes nothing, and takes over with what it has."""

import gc

import anyio
import pytest

from dispatcher.api import names
from dispatcher.api.documents import dig
from dispatcher.control import catch_up
from dispatcher.kube.controller import WorkQueue
from dispatcher.queueing.cache import Cache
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


@pytest.mark.parametrize("layout", [TWO, POOLS], ids=["unmanaged", "managed"])
def test_a_standby_keeps_nothing_of_the_jobs_that_come_and_go(layout):
    def kept():
        gc.collect()
        found = gc.get_objects()
        queues = (each for each in found if isinstance(each, WorkQueue) and not each.is_running)
        reasons = (each.changed_reasons for each in found if isinstance(each, Cache))
        return sum(len(each._wanted | each._timers._due.keys()) for each in queues), *map(
            len, reasons
        )

    async def pass_through(scene, names):
        for name in names:
            await scene.submit(name, runs=1)
            await scene.submit(f"{name}-behind", runs=1, settle=10)
            assert dig(scene.job(name), "status.succeeded") == 1
            await scene.delete(name)
            await scene.delete(f"{name}-behind")

    async def story(scene):
        await pass_through(scene, "a")
        before = kept()
        await pass_through(scene, "bcd")
        assert kept() == before

    play(story, layout)
