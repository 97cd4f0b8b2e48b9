"""The objects of a job as Kueue's manager leaves them."""

from dispatcher.api import names
from dispatcher.api.meta import Metadata
from dispatcher.api.workload import Workload
from dispatcher.jobs.workloads import workload_for
from dispatcher.kube.clock import wall_clock
from dispatcher.queueing import transitions
from tests.bench.floor import ADMISSION
from tests.fleet.basics import eventually

ORIGIN = {names.ORIGIN: "multikueue"}


def workload_of(job, now):
    """Without hubq's annotations."""
    return workload_for(job, (), now).with_metadata(annotations={}).with_spec(priority=-10)


def admitted(workload, queue, check, now, **status):
    admission = Workload.of({"status": {"admission": ADMISSION}}).status.admission
    reserved = transitions.reserve(workload, admission.but(cluster_queue=queue), [check], now)
    return transitions.admit(reserved.with_check(check, "Ready", "", now), now).with_status(
        **status
    )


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


async def dispatched(world, name, worker):
    job, hub = await waiting(world, name), world.hub
    await worker.client.create(copy_of(job.workload))
    await worker.client.create(remote_job(job.created, job.workload))
    placed = admitted(job.workload, world.name, world.name, wall_clock(), cluster_name=worker.name)
    await hub.client.update(placed, status=True)
    await hub.edit(job.kind, name, lambda found: found.with_suspend(False))
    return job
