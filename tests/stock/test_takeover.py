"""hubq replaces Kueue on the hub while jobs run.

Without `HUBQ_KUEUE`, a script leaves the objects that Kueue would.
"""

from contextlib import asynccontextmanager

import pytest

from dispatcher.api import names
from dispatcher.api.pods import Pod
from dispatcher.api.workload import Workload
from dispatcher.sandbox import kubelet
from tests import kueue
from tests.fleet.basics import UNKEPT, eventually
from tests.stock import leftovers

pytestmark = pytest.mark.slow


async def under_kueue(world, running, waiting=()):
    """Returns these jobs, once hubq has the hub again."""
    hub = world.hub
    await hub.stop_program()
    await kueue.remove_hubq(hub.plane)
    try:
        return await (by_kueue if kueue.BINARY else by_script)(world, running, waiting)
    finally:
        await kueue.reinstall_hubq(hub.plane)
        await hub.start_program()


async def by_kueue(world, running, waiting):
    # Its webhook would add this, but answers before it knows the queues.
    details = {"priority": "low", "stops": 1, "job": {"managedBy": names.MULTIKUEUE}}
    await kueue.start(world.hub.plane)
    try:
        jobs = [await world.hub.submit(name, **details) for name in running]
        await eventually(lambda: all(job.job and job.job.at("status.ready") for job in jobs))
        jobs += [await world.hub.submit(name, **details) for name in waiting]
        await eventually(lambda: all(job.workload for job in jobs))
        await world.quiet()
        return jobs
    finally:
        await kueue.stop(world.hub.plane)


async def by_script(world, running, waiting):
    jobs = [await leftovers.dispatched(world, name, world.east) for name in running]
    await eventually(lambda: len(world.east.pods) == len(running))
    return jobs + [await leftovers.waiting(world, name) for name in waiting]


def pods_ever(world):
    created = (w for w in world.recorder.writes if w.old is None and isinstance(w.new, Pod))
    return [(write.cluster, write.new.owner.name) for write in created]


@pytest.mark.parametrize("strategy", ["AllAtOnce", "BestFit"])
async def test_kueues_jobs_run_on_undisturbed_and_those_that_waited_follow(world, strategy):
    await world.dispatch(hub=2, east=2, annotations=UNKEPT | {names.STRATEGY: strategy})
    first, second, third = await under_kueue(world, ["first", "second"], ["third"])
    assert not any(names.CYCLE in each.labels for each in world.east.jobs)

    await first.says("Dispatched to worker east")
    await third.says("Waiting")
    await world.hub.restart()
    await world.quiet()
    assert sorted(pods_ever(world)) == [("east", "first"), ("east", "second")]
    assert not any(pod.deleting for pod in world.east.pods)

    (pod,) = (each for each in world.east.pods if each.owner.name == "first")
    await world.east.edit(Pod, pod.name, lambda pod: pod.with_annotation(kubelet.RUN_SECONDS, "0"))
    assert (await first.ended()).succeeded
    assert await third.running() is world.east
    await eventually(lambda: {job.name for job in world.east.jobs} == {"second", "third"})
    assert first.workload.cycle == second.workload.cycle == 1
    assert len(pods_ever(world)) == 3


@pytest.mark.parametrize("where", ["hub", "east"])
async def test_one_of_kueues_jobs_that_is_preempted_moves_once_its_pods_are_gone(world, where):
    await world.dispatch(hub=1, east=1, west=0)
    (job,) = await under_kueue(world, ["train"])
    await job.says("Dispatched to worker east")
    (inherited,) = world.east.pods

    await world.west.resize(1)
    urgent = await getattr(world, where).submit("urgent", priority="urgent")
    await eventually(lambda: job.workload.cycle == 2)
    if where == "hub":
        await urgent.running()
        await urgent.finish()
    await job.running()

    writes = world.recorder.writes
    gone = min(
        w.revision
        for w in writes
        if isinstance(w.old, Pod) and w.old.uid == inherited.uid and (not w.new or w.new.finished)
    )
    released = min(
        w.revision
        for w in writes
        if isinstance(w.new, Workload) and w.new.uid == job.workload.uid and w.new.cycle == 2
        if not w.new.holds_quota
    )
    assert gone < released
    assert [name for _, name in pods_ever(world)].count("train") == 2


@asynccontextmanager
async def hub_left_by_a_script(world):
    """For moments at which the real Kueue cannot be stopped."""
    async with world.hub.without_program():
        await kueue.remove_hubq(world.hub.plane)
        yield
        await kueue.reinstall_hubq(world.hub.plane)


async def test_a_job_that_kueue_had_launched_and_not_yet_recorded_is_found(world):
    await world.dispatch(west=1, east=1)
    async with hub_left_by_a_script(world):
        job = await leftovers.offered(world, "train", [world.west, world.east])
        await world.east.client.create(leftovers.remote_job(job.created, job.workload))
        await eventually(lambda: world.east.pods)

    await job.says("Dispatched to worker east")
    await eventually(lambda: not world.west.copies)
    assert pods_ever(world) == [("east", "train")]


async def test_a_job_that_kueue_had_only_offered_runs_once(world):
    await world.dispatch(west=1, east=1)
    async with hub_left_by_a_script(world):
        job = await leftovers.offered(world, "train", [world.west, world.east])

    await job.running()
    await eventually(lambda: len(world.east.workloads + world.west.workloads) == 1)
    assert len(pods_ever(world)) == 1


async def test_an_eviction_that_kueue_had_begun_finds_the_job_and_stops_it_first(world):
    await world.dispatch(east=2)
    async with hub_left_by_a_script(world):
        job = await leftovers.dispatched(world, "train", world.east)
        (inherited,) = await eventually(lambda: world.east.pods)
        await job.edit_workload(leftovers.evicted, status=True)

    await job.running()
    assert [pod.uid == inherited.uid for pod in world.east.pods] == [False]


async def test_what_another_hub_has_on_a_worker_is_left_alone(world):
    await world.dispatch(east=2, annotations=UNKEPT)
    job = await world.hub.submit("train")
    await job.running()
    foreign = leftovers.copy_of(job.workload).with_labels({names.ORIGIN: "another-hub"})
    foreign = await world.east.client.create(foreign)

    await job.delete()
    await eventually(lambda: [each.uid for each in world.east.copies] == [foreign.uid])
    await world.quiet()
    assert names.CYCLE not in world.east.workloads[0].labels
    await world.east.client.delete(foreign)
