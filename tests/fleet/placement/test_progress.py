"""A real Job controller goes on from the status that the hub gives a Job which has moved."""

import pytest

from dispatcher.api import names
from dispatcher.api.pods import Pod
from dispatcher.jobs.batch import BatchJob
from dispatcher.sandbox import kubelet
from tests.fleet.basics import eventually

INDEX = "batch.kubernetes.io/job-completion-index"


def indexes_of(job):
    return sorted(int(pod.labels[INDEX]) for _, pod in job.pods if not pod.deleting)


async def end(job, index, exit_code=0):
    script = {kubelet.RUN_SECONDS: "0", kubelet.EXIT_CODE: str(exit_code)}
    ((side, pod),) = (each for each in job.pods if each[1].labels[INDEX] == str(index))
    await side.edit(Pod, pod.name, lambda it: it.with_metadata(annotations=it.annotations | script))


async def keeps_its_progress(world, source, target):
    """The target has room for only the two pods that are left."""
    await world.dispatch(**{source.name: 4, target.name: 0})
    spec = {"completionMode": "Indexed", "completions": 4, "parallelism": 4, "backoffLimit": None}
    job = await world.hub.submit("sweep", job=spec | {"backoffLimitPerIndex": 0})
    await job.running(pods=4)
    await end(job, 0)
    await end(job, 2, exit_code=1)
    await source.sees(
        BatchJob, "sweep", lambda it: it.reported.succeeded == it.reported.failed == 1
    )
    await target.resize(2)

    await world.hub.hubq("move", "-n", world.name, "job/sweep")

    await eventually(lambda: job.workload.status.cluster_name == target.name)
    assert await job.running(pods=2) is target and indexes_of(job) == [1, 3]
    for _, pod in job.pods:
        assert (pod.annotations[names.CYCLE], pod.annotations[names.CLUSTER]) == ("2", target.name)
    await job.finish()
    assert not (await job.ended()).succeeded
    status = (await world.hub.get(BatchJob, "sweep")).at("status")
    assert [status[key] for key in ("completedIndexes", "failedIndexes", "failed")] == [
        "0,1,3",
        "2",
        1,
    ]
    assert len(job.pods_ever) == 6


async def test_a_sweep_that_moves_runs_only_the_indexes_that_are_left(world):
    await keeps_its_progress(world, world.east, world.west)


@pytest.mark.slow
async def test_a_plain_jobs_failures_count_against_its_limit_on_the_next_worker(world):
    await world.dispatch(east=1, west=1)
    job = await world.hub.submit("flaky", exits=1, job={"backoffLimit": 1})
    first = await job.running()
    await job.finish()
    await first.sees(BatchJob, "flaky", lambda it: it.reported.failed)

    await world.hub.hubq("move", "-n", world.name, "job/flaky")
    await eventually(lambda: job.workload.status.cluster_name not in ("", first.name))
    await job.running()
    await job.finish()

    assert not (await job.ended()).succeeded
