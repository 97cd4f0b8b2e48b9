"""A Job's way from the hub to a worker, and its result's way back."""

import pytest
import yaml

from dispatcher.api import names
from dispatcher.api.meta import Key
from dispatcher.api.queues import ClusterQueue
from dispatcher.api.workload import Workload
from dispatcher.install import queues
from dispatcher.jobs.batch import BatchJob
from dispatcher.kube.client import Scope
from dispatcher.kube.manifests import untyped
from tests import upstream
from tests.fleet.basics import UNKEPT, eventually, pod_template


async def test_a_job_runs_on_one_worker_and_completes_on_the_hub(world):
    await world.dispatch(east=4, west=4, north=4, annotations=UNKEPT)
    job = await world.hub.submit("train", job={"parallelism": 2, "completions": 2})

    worker = await job.running(pods=2)
    assert job.history[1].status.nominated_cluster_names == ("east", "west", "north")
    assert job.workload.status.cluster_name == worker.name
    await eventually(lambda: job.job.at("status.ready") == 2)
    await eventually(lambda: [side for side in world.workers if side.copies] == [worker])
    assert f"Dispatched to worker {worker.name}" in await world.hub.kubectl(
        "describe", "job", "train"
    )

    await job.finish()
    assert (await job.ended()).succeeded
    await eventually(lambda: job.job.at("status.succeeded") == 2 and not worker.copies)
    assert job.workload.finished.reason == "Succeeded"
    assert len(job.pods_ever) == 2
    await eventually(lambda: not job.workload.metadata.finalizers)
    reasons = {event.reason for event in await world.hub.events(job.workload.name)}
    assert reasons >= {"QuotaReserved", "Admitted"}


@pytest.mark.slow
async def test_field_tracking_ends_only_on_what_nobody_else_applies(world):
    async def is_tracked(side, found):
        stored = await side.client.document(found.resource, found.key)
        return "managedFields" in stored["metadata"]

    east, hub = world.east, world.hub
    await world.dispatch(east=2)
    plain, watched = await hub.submit("plain"), await hub.submit("watched")
    for job in (plain, watched):
        await job.running()
    assert [await is_tracked(east, each) for each in east.copies] == [False] * 4
    assert await is_tracked(hub, plain.workload)

    key = watched.workload.key
    bare = queues.kueue("Workload", key.name)
    bare["metadata"]["namespace"] = key.namespace
    held = bare | {"metadata": bare["metadata"] | {"finalizers": ["example.com/audit"]}}
    await hub.client.apply(Workload.resource, held, "auditor")
    for job in (plain, watched):
        await job.finish()
        await eventually(lambda job=job: names.IN_USE not in job.workload.metadata.finalizers)
    assert not await is_tracked(hub, plain.workload)
    assert await is_tracked(hub, plain.job)
    await hub.client.apply(Workload.resource, bare, "auditor")
    await eventually(lambda: not watched.workload.metadata.finalizers)


async def test_a_failure_reaches_the_hub(world):
    await world.dispatch(east=1)
    job = await world.hub.submit("doomed", runs=0, exits=1)

    assert not (await job.ended()).succeeded
    await eventually(lambda: job.job.outcome)
    assert job.job.holding("Failed")["reason"] == "BackoffLimitExceeded"
    assert job.job.at("status.failed") == 1
    assert job.workload.finished.reason == "Failed"


async def test_the_worker_gets_the_job_as_it_was_submitted(world):
    await world.dispatch(east=4)
    spec = {
        "ttlSecondsAfterFinished": 600,
        "completionMode": "Indexed",
        "completions": 1,
        "podFailurePolicy": {
            "rules": [{"action": "FailJob", "onExitCodes": {"operator": "In", "values": [3]}}]
        },
    }
    job = await world.hub.submit(
        "exact",
        priority="high",
        labels={"team": "a"},
        annotations={"note": "x, y"},
        job=spec,
        hostUsers=False,
    )
    await job.running()

    (remote,) = world.east.jobs
    assert remote.at("spec.podFailurePolicy") == job.job.at("spec.podFailurePolicy")
    assert remote.at("spec.template.spec.hostUsers") is False
    assert (remote.labels["team"], remote.annotations["note"]) == ("a", "x, y")
    assert remote.at("spec.ttlSecondsAfterFinished") is remote.at("spec.managedBy") is None
    assert [copy.priority for copy in world.east.workloads] == [10]


@pytest.mark.parametrize(
    "propagation",
    ["Background", *(pytest.param(p, marks=pytest.mark.slow) for p in ("Foreground", "Orphan"))],
)
async def test_deleting_a_job_stops_its_pods_and_only_then_frees_its_quota(world, propagation):
    await world.dispatch(hub=1, east=2)
    target = await world.hub.submit("doomed", stops=1)
    await target.running()
    successor = await world.hub.submit("successor")

    await target.delete(propagation)
    await eventually(lambda: successor.workload and successor.workload.holds_quota)
    await successor.running()
    assert target.pods == []
    await eventually(lambda: [job.name for job in world.east.jobs] == ["successor"])


async def test_a_job_submitted_again_under_its_name_takes_over_from_its_predecessor(world):
    await world.dispatch(east=2)
    first = await world.hub.submit("same", stops=1)
    await first.running()

    await first.delete()
    second = await world.hub.submit("same")
    await second.running()
    assert second.workload.cycle == 1


async def test_someone_elses_job_of_the_same_name_is_left_alone(world):
    await world.dispatch(east=1, west=0)
    theirs = await world.east.submit("train", queue=None, job={"suspend": True})
    ours = await world.hub.submit("train")

    await ours.says("east: someone else's Job")
    await world.west.resize(1)
    assert await ours.running() is world.west
    assert theirs.job.metadata.generation == 1


async def test_the_hubs_ttl_applies_to_a_job_that_ran_on_a_worker(world):
    await world.dispatch(east=1)
    job = await world.hub.submit("brief", runs=0, job={"ttlSecondsAfterFinished": 0})

    await eventually(lambda: job.history and not job.job and not job.workload)
    assert job.history[-1].finished.reason == "Succeeded"
    assert len(job.pods_ever) == 1


async def test_a_cronjobs_jobs_are_dispatched(world):
    await world.dispatch(east=1)
    template = {
        "metadata": {"labels": {names.QUEUE: "queue"}},
        "spec": {"template": pod_template(runs=0)},
    }
    metadata = {"name": "nightly", "namespace": world.name}
    spec = {"schedule": "0 0 1 1 *", "jobTemplate": template}
    cron = {"apiVersion": "batch/v1", "kind": "CronJob", "metadata": metadata, "spec": spec}
    await world.temporarily(world.hub, cron)

    # Having last run long ago, it has missed a turn, which its controller makes up for at once.
    past = '{"status": {"lastScheduleTime": "2020-01-01T00:00:00Z"}}'
    await world.hub.kubectl(
        "patch", "cronjob", "nightly", "--subresource=status", "--type=merge", "-p", past
    )

    async def succeeded():
        found = await world.hub.get(untyped("batch/v1", "CronJob"), "nightly")
        return found.stored()["status"].get("lastSuccessfulTime")

    await eventually(succeeded)
    (job,) = world.hub.jobs
    assert (job.owner.kind, job.annotations[names.STATUS]) == (
        "CronJob",
        "Dispatched to worker east",
    )


async def test_kueues_own_examples_work_unchanged(world):
    setup = upstream.path("examples/multikueue/multikueue-setup.yaml")
    sample = upstream.path("examples/jobs/sample-job.yaml")
    hub, east = world.hub, world.east
    kubeconfig = east.plane.kubeconfig_with(await east.plane.token_for_hub())
    secret, _ = queues.worker("worker1", kubeconfig, "kueue-system")
    await world.temporarily(hub, secret)
    on_worker = upstream.path("examples/admin/single-clusterqueue-setup.yaml")
    await east.kubectl("apply", "--namespace=default", "-f", on_worker)
    await hub.kubectl("apply", "--namespace=default", "-f", setup)
    world.cleanups.push_async_callback(hub.kubectl, "delete", "mkc", "multikueue-test-worker1")

    created = yaml.safe_load(
        await hub.kubectl("create", "--namespace=default", "-f", sample, "-oyaml")
    )
    key = Key("default", created["metadata"]["name"])

    async def ready_on_hub():
        job = await hub.client.get(BatchJob, key)
        return job.at("status.ready") == 3 and job

    job = await eventually(ready_on_hub)
    assert job.annotations[names.STATUS] == "Dispatched to worker multikueue-test-worker1"
    await hub.client.delete(job)

    async def clean():
        return not (await east.client.list(Workload, Scope("default"))).objects

    await eventually(clean)


@pytest.mark.slow
async def test_kubectl_shows_queues_workloads_and_workers(world):
    await world.dispatch(hub=2, east=2)
    runs, waits = await world.hub.submit("runs", cpu="1500m"), await world.hub.submit("waits")
    await runs.running()
    await waits.says("Waiting: needs 1 cpu", f"more than is free in ClusterQueue {world.name}")

    async def counted():
        status = (await world.hub.get(ClusterQueue, world.name)).status
        return (status.pending_workloads, status.admitted_workloads) == (1, 1) and status

    status = await eventually(counted)
    assert str(status.flavors_usage[0].resources[0].total) == "1500m"
    assert status.flavors_reservation == status.flavors_usage

    async def row(*arguments):
        return (await world.hub.kubectl("get", "--no-headers", *arguments)).split()

    assert (await row("lq", "queue")) == ["queue", world.name, "1", "1"]
    assert (await row("kwl", runs.workload.name))[1:4] == ["queue", world.name, "True"]
    assert (await row("mkc", "east"))[:2] == ["east", "True"]
    assert (await row("wpc", "high")) == ["high", "10"]
    assert "Waiting" in {event.reason for event in await world.hub.events("waits")}
    await world.quiet()
