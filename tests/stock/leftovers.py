"""The objects of a job as Kueue's manager leaves them."""

from dispatcher.api import names
from dispatcher.api.conditions import Why
from dispatcher.api.meta import Metadata, raw
from dispatcher.api.workload import PriorityClassRef, Workload
from dispatcher.jobs.workloads import workload_for
from dispatcher.kube.clock import wall_clock
from dispatcher.queueing import transitions
from tests.bench.floor import ADMISSION
from tests.fleet.basics import eventually

ORIGIN = {names.ORIGIN: "multikueue"}


def workload_of(job, now):
    """Without hubq's annotations, and with the topology request that Kueue gives every Job."""
    workload = workload_for(job, (), now).with_metadata(annotations={})
    ranked = raw({"podIndexLabel": "batch.kubernetes.io/job-completion-index"})
    pod_sets = tuple(each.but(topology_request=ranked) for each in workload.spec.pod_sets)
    low = PriorityClassRef(names.KUEUE_GROUP, "WorkloadPriorityClass", "low")
    return workload.with_spec(priority=-10, priority_class_ref=low, pod_sets=pod_sets)


def reserved(world, workload, **status):
    admission = Workload.of({"status": {"admission": ADMISSION}}).status.admission
    admission = admission.but(cluster_queue=world.name)
    return transitions.reserve(workload, admission, [world.name], wall_clock()).with_status(
        **status
    )


def evicted(workload):
    """Kueue forgets the worker in the write that evicts."""
    why = Why("Preempted", "Preempted by Kueue")
    return transitions.evict(workload, why, wall_clock()).with_status(cluster_name="")


def copy_of(workload):
    """It has its Workload's name, and no mark but the origin."""
    return Workload(
        metadata=Metadata(workload.name, workload.namespace, labels=ORIGIN), spec=workload.spec
    )


def remote_job(job, workload):
    labels, annotations = job.labels | ORIGIN, {names.PREBUILT_WORKLOAD: workload.name}
    metadata = Metadata(job.name, job.namespace, labels=labels, annotations=annotations)
    return job.recreated(metadata, {})


async def waiting(world, name):
    held = {"suspend": True, "managedBy": names.MULTIKUEUE}
    job = await world.hub.submit(name, priority="low", stops=1, job=held)
    await world.hub.client.create(workload_of(job.created, wall_clock()))
    await eventually(lambda: job.workload)
    return job


async def offered(world, name, workers):
    job, nominees = await waiting(world, name), tuple(each.name for each in workers)
    await job.edit_workload(lambda w: reserved(world, w, nominated_cluster_names=nominees), True)
    for worker in workers:
        await worker.client.create(copy_of(job.workload))
    return job


async def dispatched(world, name, worker):
    def placed(workload):
        ready = workload.with_check(world.name, "Ready", "", wall_clock())
        admitted = transitions.admit(ready, wall_clock())
        return admitted.with_status(cluster_name=worker.name, nominated_cluster_names=())

    job = await offered(world, name, [worker])
    await worker.client.create(remote_job(job.created, job.workload))
    await job.edit_workload(placed, status=True)
    await world.hub.edit(job.kind, name, lambda found: found.with_suspend(False))
    return job
