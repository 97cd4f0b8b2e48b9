"""Workers ask their autoscalers for nodes."""

import anyio
import pytest

from dispatcher.api import names
from dispatcher.api.documents import dig
from dispatcher.api.workload import Workload
from dispatcher.install import queues
from dispatcher.jobs.submission import new_condition
from tests.simulation import nodes, pools
from tests.simulation.placement.test_nodes import GPU, fleet, nodes_of, played, pods_of
from tests.simulation.server import key_of
from tests.simulation.world import put


async def autoscale(scene, *workers, **settings):
    parameters = {
        "apiGroup": names.KUEUE_GROUP,
        "kind": "ProvisioningRequestConfig",
        "name": "gpus",
    }
    check = {"controllerName": names.PROVISIONING_REQUEST, "parameters": parameters}
    settings |= {"provisioningClassName": "atomic", "parameters": {"zone": "a", "size": "b"}}
    for worker in workers:
        put(worker, queues.kueue("AdmissionCheck", "nodes", spec=check))
        put(worker, queues.kueue("ProvisioningRequestConfig", "gpus", spec=settings))
        scene.world.quotas[worker] = 16
        scene.configure(worker, **queues.cluster_queue("", {GPU: 16}, ["nodes"])["spec"])
    await anyio.sleep(4)


def requests_on(worker):
    return list(worker.objects["provisioningrequests"].values())


async def answer(worker, condition, settle=3, **status):
    (request,) = requests_on(worker)
    status["conditions"] = [new_condition(condition, True, condition, "it says so", worker.clock())]
    worker.patch("provisioningrequests", key_of(request), {"status": status}, status=True)
    await anyio.sleep(settle)


def test_the_workers_race_and_the_losers_request_is_withdrawn_at_once():
    async def story(scene):
        detail = {"key": "pool", "valueFromProvisioningClassDetail": "Pool"}
        await autoscale(scene, scene.east, scene.west, podSetUpdates={"nodeSelector": [detail]})
        await scene.submit("train", 8, **{f"{names.PROVISIONING_PREFIX}zone": "z"})
        (request,), (template,) = (
            requests_on(scene.east),
            scene.world.all(scene.east, "podtemplates"),
        )
        assert request["spec"] == {
            "provisioningClassName": "atomic",
            "parameters": {"zone": "z", "size": "b"},
            "podSets": [{"podTemplateRef": {"name": template["metadata"]["name"]}, "count": 1}],
        }
        assert dig(template, "metadata.ownerReferences.0.uid") == request["metadata"]["uid"]
        assert "east: it has quota there and waits for admission checks (nodes: " in scene.why(
            "train"
        )

        put(scene.west, pools.node("new", {"pool": "p"}, **{GPU: 8}))
        await answer(scene.west, "Provisioned", settle=1, provisioningClassDetails={"Pool": "p"})

        assert not requests_on(scene.east) and not scene.east.objects["podtemplates"]
        (pod,) = pods_of(scene, "train")
        consumed = pod["metadata"]["annotations"][
            "autoscaling.x-k8s.io/consume-provisioning-request"
        ]
        assert consumed == requests_on(scene.west)[0]["metadata"]["name"]
        assert pod["spec"]["nodeSelector"] == {"pool": "p"}

    played(story, fleet("AllAtOnce", east=[[4]], west=[[4]]))


def test_best_fit_takes_free_room_first_and_then_asks_one_worker_at_a_time():
    async def story(scene):
        await autoscale(scene, scene.east, scene.west)
        for name in ("first", "second"):
            await scene.submit(name, 8)
        assert scene.offers == [("north", "first"), ("east", "second")]

        await anyio.sleep(310)
        assert not requests_on(scene.east) and len(requests_on(scene.west)) == 1
        await scene.delete("first", settle=35)
        assert scene.running == {"second": "north"} and not requests_on(scene.west)

    played(story, fleet(east=[[4]], west=[[4]], north=[[8]]))


def test_a_gang_is_placed_only_once_its_nodes_have_come():
    async def story(scene):
        await autoscale(scene, scene.east)
        await scene.submit("gang", 4, pods=2, pod_annotations=nodes.IN_ONE_RACK)
        (copy,) = scene.world.copies_on(scene.east)
        assert dig(copy, "status.admission.podSetAssignments.0.delayedTopologyRequest") == "Pending"

        await answer(scene.east, "Provisioned")
        assert "It waits for the new nodes: it needs 2 pods in one rack; 1 fit" in scene.why("gang")
        put(scene.east, pools.node("new", {nodes.RACK: "r9"}, **{GPU: 8}))
        await anyio.sleep(3)
        assert nodes_of(scene, "gang") == {"new": 2}

    played(story, fleet(topology=True, east=[[4], [4]]))


@pytest.mark.parametrize("failure", ["Failed", "BookingExpired"])
def test_a_request_that_fails_is_made_again_with_backoff_until_its_limit(failure):
    async def story(scene):
        await autoscale(
            scene, scene.east, retryStrategy={"backoffLimitCount": 1, "backoffBaseSeconds": 20}
        )
        await scene.submit("train", 8, on=scene.east)
        await answer(scene.east, failure, settle=15)
        assert not requests_on(scene.east)
        await anyio.sleep(10)
        assert requests_on(scene.east)[0]["metadata"]["name"].endswith("-nodes-2")

        await answer(scene.east, failure)
        (workload,) = map(Workload.of, scene.world.all(scene.east, "workloads"))
        assert not workload.spec.active and not requests_on(scene.east)

    played(story, fleet(east=[[4]]))


def test_capacity_that_is_revoked_stops_a_running_job_and_an_expired_booking_does_not():
    async def story(scene):
        await autoscale(scene, scene.east)
        await scene.submit("train", 4, on=scene.east)
        await answer(scene.east, "Provisioned")
        await answer(scene.east, "BookingExpired")
        assert scene.running == {"train": "east"}
        await answer(scene.east, "CapacityRevoked")
        assert scene.running == {}

    played(story, fleet(east=[[4]]))


def test_a_job_without_the_managed_resources_needs_no_request_and_a_check_needs_its_config():
    async def story(scene):
        await autoscale(scene, scene.east, managedResources=["example.com/tpu"])
        await scene.submit("train", 4)
        assert scene.running == {"train": "east"} and not requests_on(scene.east)

        scene.east.delete("provisioningrequestconfigs", ("", "gpus"))
        await scene.submit("next", 0, settle=12)
        assert "ProvisioningRequestConfig gpus does not exist" in scene.why("next")

    played(story, fleet(east=[[4]]))
