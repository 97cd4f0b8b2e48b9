"""Which jobs hubq takes, and what it tells those that need more than it does."""

import pytest

from dispatcher.api import names
from dispatcher.api.core import WebhookConfiguration
from dispatcher.api.queues import ClusterQueue
from dispatcher.install import queues
from dispatcher.jobs.batch import BatchJob
from dispatcher.jobs.pod import PodJob
from dispatcher.kube.errors import Refused, Unavailable
from tests.fleet.basics import eventually, pod_template
from tests.fleet.serving import deploy, rolled_out, submit_pod
from tests.pure.cluster import resource_groups

RACK = "kueue.x-k8s.io/podset-required-topology"


async def until_unlabelled_jobs_are(side, intercepted):
    await side.heeds(lambda said: said.startswith("true") == intercepted)


@pytest.mark.slow
async def test_a_default_queue_widens_the_webhook_to_its_namespace_alone(world):
    hub = world.hub
    await world.dispatch(east=3)
    default = queues.local_queue("default", world.name, world.name)
    for side in (hub, world.east):
        await world.temporarily(side, default)
        await until_unlabelled_jobs_are(side, intercepted=True)

    job = await hub.submit("train", queue=None)
    assert job.created.queue == "default"
    assert await job.running() is world.east
    assert await (await submit_pod(hub, "pod", queue=None)).running() is world.east
    await rolled_out(await deploy(hub, 1, queue=None), 1, others=2)
    await job.set_active(False)
    await job.says("Waiting")
    with pytest.raises(Refused, match="LocalQueue is named default"):
        await job.relabel(names.QUEUE, None)

    elsewhere = {"name": world.name, "namespace": "default"}
    plain = BatchJob.of({"metadata": elsewhere, "spec": {"template": pod_template(runs=0)}})
    await hub.stop_program()
    try:
        await hub.client.delete(await hub.client.create(plain))
        with pytest.raises(Unavailable, match="failed calling webhook"):
            await hub.submit("here", queue=None)
    finally:
        await hub.start_program()

    await world.remove(hub, default)
    await hub.sees(WebhookConfiguration, names.MANAGER, lambda found: len(found.webhooks) == 1)


@pytest.mark.slow
async def test_every_job_can_be_made_to_wait_for_a_queue(world):
    east = world.east
    only_here = {"matchLabels": {"kubernetes.io/metadata.name": world.name}}
    await east.restart(
        {"manageJobsWithoutQueueName": True, "managedJobsNamespaceSelector": only_here}
    )
    await east.resize(1)
    await until_unlabelled_jobs_are(east, intercepted=True)

    job = await east.submit("train", queue=None)
    pod = await submit_pod(east, "pod", queue=None)
    assert job.created.suspended and pod.created.suspended
    await job.says("names no queue")
    await job.relabel(names.QUEUE, "queue")
    await job.running()
    assert len(east.workloads) == 2


@pytest.mark.slow
async def test_with_only_deployments_enabled_a_plain_pod_is_left_alone(world):
    east = world.east
    await east.restart({"integrations": {"frameworks": ["deployment"]}})
    await east.resize(1)
    await submit_pod(east, "plain")
    await rolled_out(await deploy(east, 1), 1)
    assert (await east.get(PodJob, "plain")).pods_ready


async def test_a_new_job_gets_the_default_priority_and_its_workload_the_chosen_labels(world):
    east = world.east
    await world.temporarily(east, queues.kueue("WorkloadPriorityClass", "default", value=7))
    await east.resize(0)
    await east.active(ClusterQueue, world.name, "Ready")  # by now it has seen the class too
    job = await east.submit("train", labels={"project": "vision", "other": "x"})
    own = await east.submit("own", priority="low")
    await eventually(lambda: job.workload and own.workload)
    assert (job.workload.priority, own.workload.priority) == (7, -10)
    assert job.workload.labels.keys() == {"project", names.JOB_UID}


async def test_a_gated_job_waits_until_its_last_gate_is_taken_out(world):
    await world.dispatch(east=1)
    job = await world.hub.submit("train", annotations={names.GATED_BY: "a.io/x,b.io/y"})
    await job.says("a.io/x,b.io/y")

    async def gate(by):
        await world.hub.edit(BatchJob, "train", lambda job: job.with_annotation(names.GATED_BY, by))

    with pytest.raises(Refused, match="but not added"):
        await gate("a.io/x,c.io/z")
    await gate("b.io/y")
    await job.says("back: b.io/y")
    await gate("")
    await job.running()


def on_one_rack():
    template = pod_template()
    template["metadata"]["annotations"][RACK] = "rack"
    return {"job": {"template": template}}


@pytest.mark.parametrize(
    ("field", "asks"),
    [
        ("asks for a topology", on_one_rack()),
        ("deviceClassMappings", {"resourceClaims": [{"name": "gpu", "resourceClaimName": "gpu"}]}),
        (names.ELASTIC, {"annotations": {names.ELASTIC: "true"}}),
    ],
)
@pytest.mark.slow
async def test_a_job_that_needs_what_is_not_set_up_passes_the_hub_and_waits_on_its_worker(
    world, field, asks
):
    await world.dispatch(east=9)
    local = await world.east.submit("local", **asks)
    await local.says(field)
    assert field in local.workload.condition("QuotaReserved").message

    dispatched = await world.hub.submit("dispatched", **asks)
    await dispatched.says("east: ", field)
    (copy,) = world.east.copies
    assert copy.spec.pod_sets == dispatched.workload.spec.pod_sets
    assert bool(copy.spec.pod_sets[0].topology_request) == ("topology" in field)


async def test_a_queue_says_what_its_flavor_or_its_check_lacks(world):
    east, name = world.east, world.name
    await world.temporarily(
        east,
        queues.kueue("ResourceFlavor", name, spec={"nodeLabels": {"a": "b"}, "topologyName": name}),
        queues.kueue("AdmissionCheck", name, spec={"controllerName": names.PROVISIONING_REQUEST}),
    )
    await east.resize(0, **resource_groups({name: 1}))
    job = await east.submit("train")
    await job.says(f"Topology {name} of ResourceFlavor")
    await east.resize(1, [name])
    await job.says("cannot list ProvisioningRequests")
    await east.active(ClusterQueue, name, "AdmissionCheckInactive")
    await east.resize(1)
    await job.running()
