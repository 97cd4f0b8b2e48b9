"""A mistake is named on the job, holds up no other job, and can be mended."""

import json

import pytest
import yaml

from dispatcher.api import names
from dispatcher.api.meta import encode
from dispatcher.api.multikueue import MultiKueueCluster
from dispatcher.api.queues import AdmissionCheck, ClusterQueue, LocalQueue
from dispatcher.install import queues
from dispatcher.jobs.batch import BatchJob
from dispatcher.kube.errors import Refused
from tests.fleet.basics import eventually, pod_template
from tests.fleet.submitted import Submitted


def reason(job):
    return job.workload.condition("QuotaReserved").reason


async def another_job_runs(world, queue="queue"):
    other = await world.hub.submit("other", queue, runs=0)
    assert (await other.ended()).succeeded


@pytest.mark.slow
async def test_a_job_submitted_before_its_local_queue(world):
    await world.dispatch(hub=1, east=1)
    metadata = {"name": "early", "labels": {names.QUEUE: "later"}}
    manifest = {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": metadata,
        "spec": {"template": pod_template()},
    }
    output = await world.hub.kubectl("create", "-f", "-", stdin=yaml.safe_dump(manifest).encode())
    assert f"Warning: LocalQueue {world.name}/later does not exist" in output
    job = Submitted(world.hub, await world.hub.get(BatchJob, "early"))

    await job.says("LocalQueue later does not exist")
    assert reason(job) == "Misconfigured"
    await another_job_runs(world)

    await world.hub.apply(queues.local_queue("later", world.name, world.named("later")))
    await job.says(f"ClusterQueue {world.named('later')} does not exist")
    await world.hub.active(LocalQueue, "later", "ClusterQueueDoesNotExist")

    await world.hub.resize(1, [world.name], queue="later")
    await job.says("east: LocalQueue later does not exist")
    await world.east.resize(1, queue="later")
    assert await job.running() is world.east


async def test_a_mistyped_queue_label(world):
    await world.dispatch(east=1)
    job = await world.hub.submit("typo", queue="qeueu")
    await job.says("LocalQueue qeueu does not exist")

    await job.relabel(names.QUEUE, "queue")
    assert await job.running() is world.east


@pytest.mark.slow
async def test_a_job_marked_for_dispatch_says_why_a_queue_on_the_hub_cannot_run_it(world):
    await world.dispatch(east=1)
    job = await world.hub.submit("early", queue="local")
    await world.hub.resize(1, queue="local")

    await job.says("runs jobs in this cluster", "managedBy")
    await another_job_runs(world, "local")
    await job.relabel(names.QUEUE, "queue")
    assert await job.running() is world.east


async def test_a_job_for_the_hub_is_rejected_by_a_queue_that_dispatches(world):
    await world.dispatch(east=1)
    await world.hub.resize(0, queue="local")
    job = await world.hub.submit("homebody", queue="local")

    await job.relabel(names.QUEUE, "queue")
    await job.says("spec.active is false", "spec.managedBy is not")


async def test_a_request_above_all_quota_on_the_hub(world):
    await world.dispatch(hub=2, east=8)
    job = await world.hub.submit("huge", cpu=8, priority="high")

    await job.says(f"needs 8 cpu, but ClusterQueue {world.name} has at most 2 cpu")
    assert reason(job) == "ExceedsMaxQuota"
    await another_job_runs(world)
    await world.hub.resize(8, [world.name])
    await job.running()


@pytest.mark.slow
async def test_a_request_above_every_workers_quota_gives_way_and_preempts_nobody(world):
    await world.dispatch(hub=8, east=2, west=2)
    job = await world.hub.submit("huge", cpu=8, priority="high")
    await job.says("east: needs 8 cpu", "west: needs 8 cpu", "at most 2 cpu")

    other = await world.hub.submit("other")
    await other.running()
    await job.says("backs off until", "No worker can run it")
    await job.says("preempts nobody")
    assert other.workload.cycle == 1

    await other.finish()
    await world.west.resize(8)
    assert await job.running() is world.west


@pytest.mark.slow
async def test_a_namespace_that_is_missing_on_the_worker(world):
    await world.dispatch(hub=2, east=2)
    lonely = world.named("lonely")
    await world.hub.apply(queues.namespace(lonely), queues.local_queue("queue", lonely, world.name))
    metadata = {"name": "lost", "namespace": lonely, "labels": {names.QUEUE: "queue"}}
    job = BatchJob.of({"metadata": metadata, "spec": {"template": pod_template(runs=0)}})
    await world.hub.client.create(job)

    async def named():
        found = await world.hub.client.get(BatchJob, job.key)
        return f'east: namespaces "{lonely}" not found' in found.annotations.get(names.STATUS, "")

    async def finished():
        return (await world.hub.client.get(BatchJob, job.key)).outcome

    await eventually(named)
    await another_job_runs(world)
    await world.east.apply(
        queues.namespace(lonely), queues.local_queue("queue", lonely, world.name)
    )
    assert (await eventually(finished)).succeeded


@pytest.mark.slow
async def test_a_missing_secret_and_a_broken_kubeconfig(world):
    hub, name, east = world.hub, world.named("worker"), world.east.plane
    token = await east.token_for_hub()
    good = east.kubeconfig_with(token)
    secret, cluster = queues.worker(name, good, "kueue-system")
    await world.temporarily(hub, cluster)
    await world.dispatch(east=1, clusters=[name])
    await hub.apply(*queues.fleet(world.named("sound"), ["west"]))
    await hub.resize(1, [world.named("sound")], queue="sound")
    await world.west.resize(1, queue="sound")
    job = await hub.submit("train")

    await job.says(f"Secret kueue-system/{name}-secret does not exist")
    await hub.active(MultiKueueCluster, name, "BadKubeConfig")
    await hub.active(AdmissionCheck, world.name, "NoUsableClusters")
    await hub.active(ClusterQueue, world.name, "AdmissionCheckInactive")
    await another_job_runs(world, "sound")

    for kubeconfig, why, phrase in (
        (good.replace("token: ", "token: ["), "InsecureKubeConfig", "not valid YAML (line"),
        (
            good.replace("token:", "tokenFile:"),
            "InsecureKubeConfig",
            "user.tokenFile is not allowed",
        ),
        (east.kubeconfig_with("wrong"), "ClientConnectionFailed", "Unauthorized"),
        (
            east.kubeconfig_with(token, world.west.plane.port),
            "ClientConnectionFailed",
            "certificate",
        ),
    ):
        await hub.apply(queues.worker(name, kubeconfig, "kueue-system")[0])
        assert token not in await job.says(phrase)
        assert phrase in await hub.active(MultiKueueCluster, name, why)

    await world.temporarily(hub, secret)
    assert await job.running() is world.east
    assert token not in world.log(hub)


async def test_a_broken_worker_delays_no_job_that_another_can_run(world):
    await world.dispatch(east=1, clusters=["nowhere", "east"])
    assert await (await world.hub.submit("train")).running() is world.east
    message = await world.hub.active(AdmissionCheck, world.name, "SomeActiveClusters")
    assert "nowhere: no MultiKueueCluster" in message


async def test_a_missing_priority_class(world):
    await world.dispatch(east=1)
    job = await world.hub.submit("train", priority=world.name)
    await job.says(f"WorkloadPriorityClass {world.name} does not exist")

    await world.hub.apply(queues.kueue("WorkloadPriorityClass", world.name, value=7))
    await job.running()
    assert job.workload.priority == 7


async def test_edits_that_cannot_be_honoured_are_refused_with_the_reason(world):
    await world.dispatch(east=1)
    with pytest.raises(Refused, match="must be a name in lower case"):
        await world.hub.submit("shouting", queue="My_Queue")
    job = await world.hub.submit("train", priority="low")
    await job.running()

    with pytest.raises(Refused, match="only while the job is suspended"):
        await job.relabel(names.QUEUE, "another")
    with pytest.raises(Refused, match="WorkloadPriorityClass hihg does not exist"):
        await job.relabel(names.PRIORITY_CLASS, "hihg")
    with pytest.raises(Refused, match="changed, but not removed"):
        await job.relabel(names.PRIORITY_CLASS, None)


@pytest.mark.slow
async def test_a_worker_that_keeps_refusing_the_offer_causes_no_writes(world):
    await world.dispatch(east=1)
    metadata = {"name": "none", "namespace": world.name}
    hard = {"count/workloads.kueue.x-k8s.io": "0"}
    quota = {
        "apiVersion": "v1",
        "kind": "ResourceQuota",
        "metadata": metadata,
        "spec": {"hard": hard},
    }
    await world.east.apply(quota)
    status = json.dumps({"status": {"hard": hard, "used": hard}})
    await world.east.kubectl(
        "patch", "quota/none", "--subresource=status", "--type=merge", "-p", status
    )
    job = await world.hub.submit("train")

    await job.says("east: ", "exceeded quota")
    await world.quiet()
    assert len({each.check(world.name).message for each in job.history[1:]}) <= 3
    await world.remove(world.east, quota)
    await job.running()


async def test_a_v1beta1_manifest_is_told_all_that_it_must_change(world):
    spec = {
        "cohort": "a",
        "admissionChecks": ["b"],
        "flavorFungibility": {"whenCanBorrow": "Borrow"},
    }
    for kind, old, advice in (
        ("ClusterQueue", spec, ("cohortName", "admissionChecksStrategy", "MayStopSearch")),
        ("MultiKueueCluster", {"kubeConfig": {"location": "a"}}, ("under clusterSource",)),
        ("ResourceFlavor", {}, ()),
    ):
        manifest = queues.kueue(kind, world.name, spec=old)
        source = encode(manifest | {"apiVersion": "kueue.x-k8s.io/v1beta1"})
        said = await world.hub.kubectl("apply", "-f-", stdin=source, check=False)
        assert all(each in said for each in ("change apiVersion", *advice)), said
        assert not await world.hub.kubectl("get", kind, world.name, "--ignore-not-found")
