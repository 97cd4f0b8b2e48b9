"""Placement by nodes, racks, autoscalers and devices, with pods that the real scheduler binds."""

import pytest

from dispatcher.api import names
from dispatcher.api.documents import dig
from dispatcher.api.provisioning import ProvisioningRequest
from dispatcher.api.queues import LocalQueue
from dispatcher.install import queues
from dispatcher.jobs.pod import PodJob
from dispatcher.kube.client import Scope
from dispatcher.kube.errors import Refused
from dispatcher.sandbox import kubelet, nodes
from tests.fleet.basics import eventually, pod_template
from tests.fleet.managed.operator import GPU
from tests.scheduled.conftest import DEVICES

pytestmark = pytest.mark.slow

ONE_RACK = {f"{names.POD_SET}-required-topology": nodes.RACK}
INDEX = "batch.kubernetes.io/job-completion-index"


def gang(pods, gpus, wishes=None, **spec):
    template = pod_template(**spec)
    template["metadata"]["annotations"] |= wishes or {}
    template["spec"]["containers"][0]["resources"] = {"limits": {GPU: gpus}}
    size = {"parallelism": pods, "completions": pods, "completionMode": "Indexed"}
    return size | {"template": template, "backoffLimit": 9}


def nodes_of(job):
    return [
        pod.spec.get("nodeName") for _, pod in sorted(job.pods, key=lambda p: p[1].labels[INDEX])
    ]


async def add_flavor(world, side, kind=None):
    name, levels = (
        world.named(kind or "any"),
        [{"nodeLabel": each} for each in (nodes.RACK, names.HOSTNAME)],
    )
    reserved = {"key": "sandbox.hubq.dev/reserved", "operator": "Exists"}
    spec = {
        "nodeLabels": {"sandbox.hubq.dev/kind": kind} if kind else {},
        "tolerations": [reserved],
    }
    await world.temporarily(
        side,
        queues.kueue("Topology", name, spec={"levels": levels}),
        queues.kueue("ResourceFlavor", name, spec=spec | {"topologyName": name}),
    )
    return name


@pytest.mark.parametrize("wishes", [None, ONE_RACK], ids=["node fit", "topology"])
async def test_a_job_that_names_its_node_runs_there_and_takes_its_room(world, operator, wishes):
    flavor = await add_flavor(world, world.hub, "h100")
    await operator.manage(world.west)
    await operator.add_team("--quota", f"{GPU}=100%", flavors=[flavor])
    named = await world.hub.submit("named", job=gang(1, 8, wishes, nodeName="h100-2"))
    await named.running()
    others = await world.hub.submit("others", job=gang(2, 8))
    await others.running(pods=2)
    assert (nodes_of(named), sorted(nodes_of(others))) == (["h100-2"], ["h100-1", "h100-3"])
    with pytest.raises(Refused, match="slice-size must be a whole number"):
        await world.hub.submit("sliced", job=gang(1, 1, {f"{names.POD_SET}-slice-size": "x"}))


async def test_gangs_find_racks_small_jobs_are_packed_and_a_failed_node_is_replaced(
    world, operator
):
    hub, east, west = world.hub, world.east, world.west
    flavor = await add_flavor(world, hub, "h100")
    await operator.manage(east, west)
    await operator.add_team("--quota", f"{GPU}=100%", flavors=[flavor])
    with pytest.raises(Refused, match="only one of"):
        await hub.submit("both", job=gang(1, 1, ONE_RACK | {names.UNCONSTRAINED: "true"}))

    racked = await hub.submit("racked", job=gang(4, 4, ONE_RACK))
    assert await racked.running(pods=4) is west
    assert nodes_of(racked) == ["h100-1", "h100-1", "h100-2", "h100-2"]

    on_east = {names.CLUSTERS: operator.name_of(east)}
    small = [await hub.submit(f"small-{n}", job=gang(1, 2), annotations=on_east) for n in range(2)]
    template = gang(1, 2)["template"]
    lone = await hub.create(
        PodJob, "lone", template["spec"], annotations=on_east | template["metadata"]["annotations"]
    )
    for each in (*small, lone):
        await each.running()
    assert len({pod.spec["nodeName"] for pod in east.pods}) == 1
    spread = await hub.submit("spread", job=gang(1, 4), annotations=on_east)
    await spread.running()
    large = await hub.submit("large", job=gang(1, 6), annotations=on_east)
    await large.says("needs 6 GPUs on one node; the most free on one is 4")

    async def largest():
        rows = (await hub.hubq.json("status"))["workers"]
        row = next(each for each in rows if each["name"] == operator.name_of(east))
        return row["largestPods"].get(flavor, {}).get(GPU) == "4"

    await eventually(largest)
    assert "LARGEST POD THAT FITS" in await hub.hubq("status")

    fail = "annotate", "node", "h100-1"
    world.cleanups.push_async_callback(west.kubectl, *fail, f"{kubelet.FAILED}-")
    await west.kubectl(*fail, f"{kubelet.FAILED}=true")
    await eventually(lambda: nodes_of(racked) == ["h100-3", "h100-3", "h100-2", "h100-2"])
    assert racked.workload.cycle == 1


async def test_a_local_queue_of_the_hub_places_by_topology(world):
    hub, name = world.hub, world.name
    flavor, queue = await add_flavor(world, hub), queues.cluster_queue(name, {GPU: 32})
    queue["spec"]["resourceGroups"][0]["flavors"][0]["name"] = flavor
    await world.temporarily(hub, queue, queues.local_queue("queue", name, name))
    await hub.active(LocalQueue, "queue", "Ready")

    first = await hub.submit("first", job=gang(3, 1, ONE_RACK))
    assert await first.running(pods=3) is hub
    assert {pod.spec["nodeSelector"][names.HOSTNAME] for _, pod in first.pods} == {"stand-in"}
    second = await hub.submit("second", job=gang(2, 1, ONE_RACK))
    await second.says("needs 2 pods in one rack; 1 fits in the best rack")


async def test_workers_race_for_new_nodes_and_the_gang_is_placed_once_they_come(world):
    hub, east, west, name = world.hub, world.east, world.west, world.name
    config = {"apiGroup": names.KUEUE_GROUP, "kind": "ProvisioningRequestConfig", "name": name}
    for side, seconds in ((east, "600"), (west, "2")):
        flavor = await add_flavor(world, side, "spot")
        settings = {"provisioningClassName": "atomic", "parameters": {"seconds": seconds}}
        check = {"controllerName": names.PROVISIONING_REQUEST, "parameters": config}
        await world.temporarily(
            side,
            queues.kueue("ProvisioningRequestConfig", name, spec=settings),
            queues.kueue("AdmissionCheck", name, spec=check),
        )
        queue = queues.cluster_queue(name, {GPU: 32}, [name])
        queue["spec"]["resourceGroups"][0]["flavors"][0]["name"] = flavor
        await world.temporarily(side, queue, queues.local_queue("queue", name, name))
    await world.dispatch(east=None, west=None)
    await hub.apply(queues.cluster_queue(name, {GPU: 32}, [name]))

    async def requests_on(side):
        return (await side.client.list(ProvisioningRequest, Scope(name))).objects

    job = await hub.submit("gang", job=gang(2, 8, ONE_RACK))
    await eventually(lambda: requests_on(east))
    assert await job.running(pods=2) is west and nodes_of(job) == ["spot-1", "spot-2"]
    assert not await requests_on(east)

    await job.finish()
    await job.ended()

    async def has_scaled_down():
        return "spot" not in await west.kubectl("get", "nodes")

    await eventually(has_scaled_down)


async def test_devices_are_charged_on_both_sides_and_their_template_goes_with_the_job(
    world, operator
):
    hub, east, device = world.hub, world.east, DEVICES["name"]
    (its_class,), head = DEVICES["deviceClassNames"], {"apiVersion": "resource.k8s.io/v1"}
    wanted = {"requests": [{"name": "a", "exactly": {"deviceClassName": its_class, "count": 2}}]}
    template = queues.kueue(
        "ResourceClaimTemplate", "two", world.name, spec={"spec": {"devices": wanted}}
    )
    await hub.apply(template | head)
    await operator.join(east, "--managed", "--quota", f"{device}=3")
    await operator.add_team("--quota", f"{device}=3")
    claims = {"resourceClaims": [{"name": "a", "resourceClaimTemplateName": "two"}]}

    first = await hub.submit("first", **claims)
    await eventually(lambda: east.pods)
    for workload in (first.workload, *east.workloads):
        usage = dig(workload.stored(), "status.admission.podSetAssignments.0.resourceUsage")
        assert usage[device] == "2"
    assert await operator.made_on(east, "resourceclaimtemplates") == {
        "resourceclaimtemplate.resource.k8s.io/two"
    }
    await (await hub.submit("second", **claims)).says(f"needs 2 {device}")
    await (
        await hub.submit(
            "third", **{"resourceClaims": [{"name": "a", "resourceClaimTemplateName": "typo"}]}
        )
    ).says("typo does not exist")
