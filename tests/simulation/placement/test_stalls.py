"""No job waits for ever in silence: a worker gives it up, and an edit takes effect."""

import anyio
import pytest

from dispatcher.api import names
from dispatcher.api.documents import dig
from dispatcher.api.workload import POD_TROUBLE, Workload
from dispatcher.install import queues
from dispatcher.kube.transport import Response
from tests.simulation.controllers import Controllers
from tests.simulation.scene import play
from tests.simulation.world import NAMESPACE, QUEUE, Layout, put

EAST_FIRST = Layout("Incremental", 1, {"east": 1, "west": 1}, round_length="5m")
every_strategy = pytest.mark.parametrize("strategy", ["AllAtOnce", "Incremental", "BestFit"])


def test_a_worker_that_adopts_a_job_and_never_starts_it_gives_it_up():
    async def story(scene):
        handle = scene.east.handle

        def refusing_the_start(request):
            starts = request.method == "PATCH" and b'"suspend":false' in request.body
            return Response(403, b'{"message": "no job may start"}') if starts else handle(request)

        scene.east.handle = refusing_the_start
        await scene.submit("train", settle=50)
        assert (scene.running, scene.workload("train").status.cluster_name) == ({}, "east")
        await anyio.sleep(20)
        assert scene.running == {"train": "west"}

    play(story, EAST_FIRST)


def test_a_worker_that_creates_no_pod_gives_the_job_up(monkeypatch):
    run_pods = Controllers._run_pods

    def none_on_east(self, job, kind, template, size, suspended):
        if self._server.name != "east":
            return run_pods(self, job, kind, template, size, suspended)
        return {"terminating": 0}, None

    async def story(scene):
        await scene.submit("train", settle=30)
        assert "no pod of its Job" in scene.job("train")["metadata"]["annotations"][names.STATUS]
        await anyio.sleep(45)
        assert scene.running == {"train": "west"}

    monkeypatch.setattr(Controllers, "_run_pods", none_on_east)
    play(story, EAST_FIRST)


@pytest.mark.parametrize("kind", ["PriorityClass", "RuntimeClass"])
@every_strategy
def test_a_worker_that_lacks_a_class_of_the_pods_does_not_take_the_job(strategy, kind):
    async def story(scene):
        for server in (scene.hub, scene.west):
            server.create(f"{kind.lower()}es", {"metadata": {"name": "special"}, "value": 1})
        await anyio.sleep(1)
        field = f"{kind[0].lower()}{kind[1:]}Name"
        await scene.submit("train", pod_spec={field: "special"}, settle=10)
        assert (scene.running, scene.workload("train").cycle) == ({"train": "west"}, 1)

    play(story, EAST_FIRST._replace(strategy=strategy))


def in_pod(**spec):
    return {"spec": {"template": {"spec": spec}}}


@every_strategy
def test_a_node_selector_that_is_corrected_while_the_job_waits_takes_effect(strategy):
    async def story(scene):
        scene.set_flavors(scene.east, a100=1)
        await scene.submit("train", node_selector={"gpu": "a1000"})
        assert scene.running == {}
        scene.edit("train", in_pod(nodeSelector={"gpu": "a100"}))
        await anyio.sleep(5)
        assert scene.running == {"train": "east"}

    play(story, Layout(strategy, 1, {"east": 1}))


TOLERATION = {"key": "spot", "operator": "Exists"}
EDITS = {
    "toleration": (
        in_pod(tolerations=[TOLERATION]),
        lambda copy: dig(copy, "spec.podSets.0.template.spec.tolerations") == [TOLERATION],
    ),
    "parallelism": (
        {"spec": {"parallelism": 2}},
        lambda copy: dig(copy, "spec.podSets.0.count") == 2,
    ),
    "priority class": (
        {"metadata": {"labels": {names.PRIORITY_CLASS: "middle"}}},
        lambda copy: copy["spec"]["priority"] == 1,
    ),
    "time limit": (
        {"metadata": {"labels": {names.MAX_EXECUTION_TIME: "90"}}},
        lambda copy: dig(copy, "spec.maximumExecutionTimeSeconds") == 90,
    ),
    "policy": (
        {"metadata": {"annotations": {names.ON_WORKER_LOST: "Fence"}}},
        lambda copy: names.FENCE_SECONDS in copy["metadata"]["annotations"],
    ),
}


@pytest.mark.parametrize(("edit", "has_it"), EDITS.values(), ids=EDITS)
def test_an_edit_of_a_job_that_is_on_offer_reaches_the_worker(edit, has_it):
    async def story(scene):
        await scene.submit("own", 2, "high", on=scene.east)
        await scene.submit("train")
        assert list(map(has_it, scene.world.copies_on(scene.east))) == [False]
        scene.edit("train", edit)
        await anyio.sleep(5)
        assert list(map(has_it, scene.world.copies_on(scene.east))) == [True]

    play(story, Layout("AllAtOnce", 2, {"east": 2}))


def test_a_priority_that_is_set_on_a_workload_stays_until_the_job_gets_another_class():
    async def story(scene):
        await scene.submit("first", priority="middle")
        await scene.submit("second", priority="middle")
        scene.hub.patch("workloads", tuple(scene.workload("second").key), {"spec": {"priority": 7}})
        await scene.restart_manager(settle=10)
        assert (scene.running, scene.workload("second").priority) == ({"second": "east"}, 7)

        scene.edit("second", {"metadata": {"labels": {names.PRIORITY_CLASS: "high"}}})
        await anyio.sleep(2)
        assert scene.workload("second").priority == 2

    play(story, Layout("AllAtOnce", 1, {"east": 1}))


def test_counts_follow_a_local_queue_that_is_made_again_for_another_cluster_queue():
    async def story(scene):
        def pending(name):
            return scene.hub.objects["clusterqueues"]["", name]["status"]["pendingWorkloads"]

        scene.add_queue("other", 0)
        await scene.submit("train", 2)
        assert (pending(QUEUE), pending("other")) == (1, 0)
        scene.hub.delete("localqueues", (NAMESPACE, QUEUE))
        put(scene.hub, queues.local_queue(QUEUE, NAMESPACE, "other"))
        await anyio.sleep(3)
        assert (pending(QUEUE), pending("other")) == (0, 1)

    play(story, Layout("AllAtOnce", 1, {"east": 2}))


@pytest.mark.parametrize("where", ["hub", "east"])
def test_an_eviction_that_waits_for_a_pod_on_a_silent_node_says_what_to_do(monkeypatch, where):
    async def story(scene):
        home = scene.hub if where == "hub" else scene.east
        await scene.submit("train", on=home, pod_spec={"terminationGracePeriodSeconds": 5})
        with monkeypatch.context() as silent_node:
            silent_node.setattr(Controllers, "_run_pod", lambda *_: None)
            await scene.submit("urgent", priority="high", on=home, settle=60)
            annotations = home.objects["jobs"][NAMESPACE, "train"]["metadata"]["annotations"]
            assert "run `kubectl delete node node`" in annotations[names.STATUS]
        (pod,) = scene.east.objects["pods"]
        scene.east.delete("pods", pod, {"gracePeriodSeconds": 0})
        await anyio.sleep(15)
        assert scene.running == {"urgent": "east"}

    play(story, Layout("AllAtOnce", 1, {"east": 1}))


def test_a_pod_that_has_outlived_its_job_holds_its_quota_and_is_named():
    async def story(scene):
        await scene.submit("own", on=scene.east, runs=60)
        scene.east.delete("jobs", (NAMESPACE, "own"), {"propagationPolicy": "Orphan"})
        await anyio.sleep(30)
        (workload,) = map(Workload.of, scene.world.all(scene.east, "workloads"))
        assert workload.holds_quota
        assert "nothing stops pod own-" in workload.holding(POD_TROUBLE).message

    play(story, Layout("AllAtOnce", 1, {"east": 1}))


def test_a_class_that_is_missing_by_the_time_a_job_has_quota_does_not_keep_evicting_it():
    async def story(scene):
        await scene.submit("first", 2)
        plural, document = scene.people.draft(scene.hub)
        del document["metadata"]["labels"][names.PRIORITY_CLASS]
        await scene.people.create(scene.hub, plural, document)
        await anyio.sleep(2)
        name = document["metadata"]["name"]
        scene.edit(name, {"metadata": {"labels": {names.PRIORITY_CLASS: "deleted"}}})
        await scene.delete("first")
        assert (scene.workload(name).status.cluster_name, scene.workload(name).cycle) == ("east", 1)

    play(story, Layout("AllAtOnce", 2, {"east": 2}))


def test_a_job_that_leaves_its_queue_no_longer_says_that_it_waits():
    async def story(scene):
        await scene.submit("own", 9, on=scene.east)
        scene.east.patch("jobs", (NAMESPACE, "own"), {"metadata": {"labels": {names.QUEUE: None}}})
        await anyio.sleep(2)
        (job,) = scene.world.all(scene.east, "jobs")
        assert names.STATUS not in dig(job, "metadata.annotations", {})

    play(story, Layout("AllAtOnce", 1, {"east": 1}))
