"""JobSets, Kubeflow's and Ray's jobs. The tests play their operators."""

import pytest

from dispatcher.api import names
from dispatcher.api.meta import encode, plain
from dispatcher.api.pods import Pod
from dispatcher.api.queues import LocalQueue
from dispatcher.install import queues
from dispatcher.jobs.base import Outcome
from dispatcher.jobs.batch import BatchJob
from dispatcher.jobs.jobset import JobSet
from dispatcher.jobs.kubeflow import MPIJob, PyTorchJob
from dispatcher.jobs.ray import RayCluster, RayJob
from dispatcher.kube.clock import wall_clock
from dispatcher.kube.errors import Refused
from dispatcher.sandbox.small_crd import small_crd
from tests.fleet.basics import UNKEPT, eventually, pod_template
from tests.fleet.operators import ML_KINDS, SCRIPTS, replicated
from tests.fleet.submitted import Submitted

every_kind = pytest.mark.parametrize("kind", ML_KINDS, ids=lambda kind: kind.resource.kind)


async def resize(side, cpu, checks=()):
    quota = {"cpu": cpu, "memory": "1Ti"}
    await side.apply(
        queues.cluster_queue(side.world.name, quota, checks),
        queues.local_queue("queue", side.world.name, side.world.name),
    )


async def dispatch(world, annotations=UNKEPT, **workers):
    await world.dispatch(annotations=annotations, **workers)
    await resize(world.hub, 100, [world.name])
    for name, cpu in workers.items():
        await resize(getattr(world, name), cpu)


async def report(side, job, status):
    await side.edit(job.kind, job.name, lambda found: found.but_at({"status": status}), status=True)


async def started(side, job):
    return await side.sees(job.kind, job.name, lambda found: found and not found.suspended)


async def suspended(side, job):
    return await side.sees(job.kind, job.name, lambda found: found.suspended)


@every_kind
async def test_it_is_dispatched_mirrored_and_moved_only_once_it_has_stopped(world, kind):
    script, hub, east, west = SCRIPTS[kind], world.hub, world.east, world.west
    await dispatch(world, east=9, west=0)
    job = await hub.create(kind, "train", script.spec)
    assert job.created.suspended and job.created.dispatchable
    remote = await started(east, job)
    assert not remote.managed_by and not remote.at(job.kind.ttl_path)
    assert all(each.pod.metadata.labels[names.HUB_WORKLOAD] for each in remote.pod_sets())

    await report(east, job, script.ready)
    await hub.sees(job.kind, job.name, lambda found: found.pods_ready and not found.suspended)
    await eventually(lambda: job.workload.holding("PodsReady"))

    await resize(west, 9)
    await east.submit("urgent", priority="high", cpu=9)
    await suspended(east, job)
    await suspended(hub, job)
    await job.says("Stopping on worker east")
    assert world.west.copies == []

    await report(east, job, script.suspended)
    assert (await started(west, job)).uid != remote.uid
    if script.succeeded:
        await report(west, job, script.succeeded)
        assert (await job.ended()).succeeded
    else:
        await job.delete()
    await west.sees(job.kind, job.name, lambda found: found is None)
    assert await world.east.get(kind, job.name) is None
    pod_sets = job.history[0].spec.pod_sets
    assert [(each.name, each.count) for each in pod_sets] == SCRIPTS[kind].pod_sets


@pytest.mark.parametrize("kind", ML_KINDS[:-1], ids=lambda kind: kind.resource.kind)
@pytest.mark.slow
async def test_on_its_own_cluster_it_is_started_restored_and_can_fail(world, kind):
    east, script = world.east, SCRIPTS[kind]
    await resize(east, 3)
    job = await east.create(kind, "train", script.spec)
    running = await started(east, job)
    labels = [each.pod.metadata.labels[names.POD_SET] for each in running.pod_sets()]
    assert labels == [name for name, _ in script.pod_sets]
    await report(east, job, script.ready)

    urgent = await east.submit("urgent", priority="high", cpu=3)
    await suspended(east, job)
    await urgent.says("waits for preempted")
    await report(east, job, script.suspended)
    await urgent.running()
    restored = await east.get(kind, job.name)
    assert [plain(each.pod) for each in restored.pod_sets()] == [
        plain(each.pod) for each in job.created.pod_sets()
    ]

    await urgent.finish()
    await started(east, job)
    await report(east, job, script.failed)
    assert (await eventually(lambda: job.workload.finished)).reason == "Failed"


async def test_a_jobset_gives_back_the_quota_of_its_finished_jobs(world):
    await dispatch(world, east=2)
    job = await world.hub.create(JobSet, "train", SCRIPTS[JobSet].spec)
    await started(world.east, job)
    after = await world.hub.submit("after", cpu="1500m")
    workers, driver = replicated("succeeded")[0], replicated("active ready")[1]
    await report(world.east, job, {"replicatedJobsStatus": [workers, driver]})
    await after.running()
    (spare,) = await eventually(lambda: job.workload.status.reclaimable_pods)
    assert (spare.name, spare.count) == ("workers", 3)
    await report(world.east, job, SCRIPTS[JobSet].succeeded)
    assert await job.ended() == Outcome(True, "scripted")


async def test_what_an_operator_creates_for_a_queued_job_is_left_alone(world):
    await dispatch(world, east=9)
    job = await world.hub.create(RayJob, "train", SCRIPTS[RayJob].spec)
    parent = await started(world.east, job)
    inherited = parent.metadata.but(name="child", owner_references=(parent.as_owner(),))
    fresh = inherited.but(uid="", resource_version="", creation_timestamp=None)
    spec = SCRIPTS[RayCluster].spec
    cluster = await world.east.client.create(RayCluster.of({"metadata": fresh, "spec": spec}))
    submitter = await world.east.client.create(
        BatchJob.of(
            {
                "metadata": fresh.but(labels={names.QUEUE: "queue"}),
                "spec": {"template": pod_template(runs=0)},
            }
        )
    )

    await world.east.sees(BatchJob, "child", lambda found: found.outcome)
    await world.quiet()
    assert not submitter.suspended
    assert await world.east.get(RayCluster, "child") == cluster
    assert len(world.east.workloads) == 1
    await world.east.client.delete(cluster)


@pytest.mark.slow
async def test_a_missing_crd_affects_only_its_kind_until_it_arrives(world):
    north = world.north
    await dispatch(world, north=9)
    job = await world.hub.create(MPIJob, "train", SCRIPTS[MPIJob].spec)
    await job.says("north: it has no CRD for MPIJob")
    assert await (await world.hub.submit("plain")).running() is north

    await world.temporarily(north, small_crd(MPIJob))
    # For up to 30 s more, its API server refuses owner references to a kind that is new.
    await eventually(
        lambda: any(each.owner and each.owner.kind == "MPIJob" for each in north.workloads), 90
    )
    await started(north, job)
    await report(north, job, SCRIPTS[MPIJob].succeeded)
    await north.sees(MPIJob, job.name, lambda found: found is None)


async def test_a_job_that_no_workload_could_stand_for_is_refused_or_says_why(world):
    await resize(world.east, 9)
    await world.east.active(LocalQueue, "queue", "Ready")
    ray = SCRIPTS[RayJob].spec
    for kind, spec, complaint in (
        (RayJob, ray | {"shutdownAfterJobFinishes": False}, "spec.shutdownAfterJobFinishes"),
        (RayJob, ray | {"clusterSelector": {"a": "b"}}, "spec.clusterSelector"),
        (RayCluster, SCRIPTS[RayCluster].spec | {"enableInTreeAutoscaling": True}, "Autoscaling"),
        (JobSet, {"replicatedJobs": [{"name": f"j{n}"} for n in range(19)]}, "19 pod templates"),
        (JobSet, {"replicatedJobs": [{"name": "j", "replicas": "two"}]}, "spec.replicatedJobs"),
        (MPIJob, SCRIPTS[MPIJob].spec | {"runPolicy": "fast"}, "spec.runPolicy.suspend"),
    ):
        with pytest.raises(Refused, match=complaint):
            await world.east.create(kind, "flawed", spec)

    odd = await world.east.create(JobSet, "odd", {"replicatedJobs": [{"name": "under_score"}]})
    await odd.says("Waiting", "under_score")

    waiting = await world.east.create(RayJob, "edited", ray, queue="none")
    await waiting.says("LocalQueue none")
    unbounded = {"spec.shutdownAfterJobFinishes": False}
    await world.east.edit(RayJob, "edited", lambda found: found.but_at(unbounded))
    await waiting.says("spec.shutdownAfterJobFinishes")


@pytest.mark.slow
async def test_a_finished_job_keeps_its_logs_and_loses_only_a_pod_that_still_runs(world):
    east, script = world.east, SCRIPTS[PyTorchJob]
    await dispatch(world, annotations={}, east=9)
    tidy, untidy = [await world.hub.create(PyTorchJob, name, script.spec) for name in ("a", "b")]
    for job in (tidy, untidy):
        remote = await started(east, job)
    marks = {key: remote.labels[key] for key in (names.ORIGIN, names.HUB_WORKLOAD)}
    metadata = {
        "name": "left",
        "namespace": world.name,
        "labels": marks,
        "ownerReferences": [plain(remote.as_owner())],
    }
    await east.client.create(
        Pod.of({"metadata": metadata, "spec": pod_template()["spec"] | {"restartPolicy": "Always"}})
    )
    done = pod_template(runs=0)
    master = (
        done["metadata"]
        | metadata
        | {"name": "b-master-0", "labels": marks | {PyTorchJob.name_label: "b"}}
    )
    await east.client.create(Pod.of({"metadata": master, "spec": done["spec"]}))
    await east.sees(Pod, "b-master-0", lambda pod: pod.finished)
    world.written_off.add("east")  # that pod outlives its quota

    for job in (tidy, untidy):
        await report(east, job, script.succeeded)
        await job.ended()

    await eventually(lambda: not east.pods)
    assert await east.get(PyTorchJob, "a") and await east.get(PyTorchJob, "b")
    assert "it exited with 0" in await world.hub.hubq("logs", "pytorchjob/b", "-n", world.name)


async def test_an_interactive_ray_job_gets_its_id_from_the_hub_and_can_be_evicted_without_one(
    world,
):
    hub, east = world.hub, world.east
    await dispatch(world, east=9)
    spec = SCRIPTS[RayJob].spec | {"submissionMode": "InteractiveMode"}
    job = await hub.create(RayJob, "train", spec)
    first = await started(east, job)
    await report(east, job, {"jobDeploymentStatus": "Waiting"})

    await job.set_active(False)
    await east.sees(RayJob, "train", lambda found: found.suspended and found.at("spec.jobId"))
    await report(east, job, SCRIPTS[RayJob].suspended)
    await job.set_active(True)
    second = await east.sees(RayJob, "train", lambda found: found and found.uid != first.uid)
    assert not second.at("spec.jobId")

    await hub.edit(RayJob, "train", lambda found: found.but_at({"spec.jobId": "mine"}))
    await east.sees(RayJob, "train", lambda found: found.at("spec.jobId") == "mine")
    await report(east, job, SCRIPTS[RayJob].succeeded)
    await job.ended()


@pytest.mark.slow
async def test_a_ray_job_holds_its_quota_for_its_ttl_and_can_then_delete_itself(world):
    await dispatch(world, east=9)
    ending = {"ttlSecondsAfterFinished": 4, "deletionPolicy": "DeleteSelf"}
    job = await world.hub.create(RayJob, "train", SCRIPTS[RayJob].spec | ending)
    assert (await started(world.east, job)).at("spec.ttlSecondsAfterFinished") == 4
    now = wall_clock()
    await report(world.east, job, SCRIPTS[RayJob].succeeded | {"endTime": now.isoformat()})

    assert (await job.ended()).succeeded and job.workload.holds_quota
    await world.hub.sees(RayJob, "train", lambda found: found is None)
    assert (wall_clock() - now).total_seconds() > 4


async def test_a_ray_services_cluster_is_not_dispatched_and_says_why(world):
    await dispatch(world, east=9)
    service = {"apiVersion": "ray.io/v1", "kind": "RayService", "name": "serve", "uid": "1"}
    metadata = {
        "name": "serve-abcde",
        "namespace": world.name,
        "labels": {names.QUEUE: "queue"},
        "ownerReferences": [service | {"controller": True}],
    }
    cluster = RayCluster.of({"metadata": metadata, "spec": SCRIPTS[RayCluster].spec})
    job = Submitted(world.hub, await world.hub.client.create(cluster))
    await job.says("RayService serve can serve only from a RayCluster beside it")
    assert world.east.copies == []


async def test_a_status_that_cannot_be_read_is_reported_and_moves_nothing(world):
    await dispatch(world, east=9, west=0)
    job = await world.hub.create(PyTorchJob, "train", SCRIPTS[PyTorchJob].spec)
    remote = await started(world.east, job)
    await resize(world.west, 9)

    await report(world.east, job, {"replicaStatuses": {"Worker": {"active": "three"}}})
    await job.says("hubq cannot read the job: status: Expected `int`, got `str`")
    await world.quiet()
    assert (await world.east.get(PyTorchJob, job.name)).uid == remote.uid
    assert (job.workload.cycle, world.west.copies) == (1, [])

    mended = encode({"status": SCRIPTS[PyTorchJob].succeeded | {"replicaStatuses": None}}).decode()
    await world.east.kubectl(
        "patch", "pytorchjob", job.name, "--subresource=status", "--type=merge", "-p", mended
    )
    assert (await job.ended()).succeeded
