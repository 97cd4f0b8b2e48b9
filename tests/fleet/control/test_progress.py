"""What follows admission: readiness, spare quota, time limits and retention."""

from datetime import timedelta

import anyio
import pytest

from dispatcher.api import names
from dispatcher.jobs.batch import BatchJob
from dispatcher.kube.errors import Refused
from dispatcher.queueing import transitions
from dispatcher.sandbox import kubelet
from tests.fleet.basics import FOREVER, eventually


@pytest.fixture(params=["dispatched", pytest.param("local", marks=pytest.mark.slow)])
async def here(request, world):
    """Where jobs are submitted. They have 3 CPUs, on east."""
    if request.param == "dispatched":
        await world.dispatch(hub=3, east=3)
        return world.hub
    await world.east.resize(3)
    return world.east


async def test_pods_that_are_no_longer_needed_free_their_quota(here):
    job = await here.submit("train", job={"parallelism": 3, "completions": 4})
    await job.running(pods=3)
    after = await here.submit("after", cpu=2)
    await job.finish(pods=2)
    await eventually(lambda: job.workload.status.reclaimable_pods)
    await job.running(pods=2)
    await after.says("Waiting")

    await job.finish(pods=1)
    await after.running()
    assert [each.count for each in job.workload.status.reclaimable_pods] == [2]
    assert job.workload.status.admission.pod_set_assignments[0].count == 3


async def test_a_job_that_starts_afresh_asks_for_all_its_pods_again(world):
    await world.dispatch(east=3, west=0)
    size, afresh = {"parallelism": 3, "completions": 3}, {names.START_AFRESH: "true"}
    job = await world.hub.submit("train", job=size, annotations=afresh)
    await job.running(pods=3)
    await job.finish(pods=2)
    await eventually(lambda: job.workload.status.reclaimable_pods)
    await world.west.resize(3)
    await world.east.submit("urgent", priority="high", cpu=3)

    assert await job.running(pods=3) is world.west
    assert job.workload.status.reclaimable_pods == ()


@pytest.mark.slow
async def test_a_job_is_deactivated_when_its_runs_add_up_to_its_maximum(here):
    with pytest.raises(Refused, match="a whole number above 0"):
        await here.submit("never", labels={names.MAX_EXECUTION_TIME: "0"})
    job = await here.submit("train", labels={names.MAX_EXECUTION_TIME: "8"})
    await job.running()
    with pytest.raises(Refused, match="only while the job is suspended"):
        await job.relabel(names.MAX_EXECUTION_TIME, "600")
    await anyio.sleep(1)  # what has run is counted in whole seconds
    await job.set_active(False)
    ran = await eventually(lambda: job.workload.status.accumulated_past_execution_time_seconds)
    await job.set_active(True)
    admitted = await eventually(lambda: job.workload.admitted)

    await job.says("Waiting", "maximum execution time of 8 s")
    evicted = job.workload.evicted
    assert evicted.reason == "DeactivatedDueToMaximumExecutionTimeExceeded"
    assert evicted.last_transition_time - admitted.last_transition_time >= timedelta(
        seconds=8 - ran
    )
    assert (job.pods, job.workload.status.accumulated_past_execution_time_seconds) == ([], None)
    await job.set_active(True)
    await job.running()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("submitted", "impatient"), [("hub", "hub"), ("east", "east"), ("hub", "east")]
)
async def test_pods_that_never_get_ready_back_off_and_are_given_up_on(world, submitted, impatient):
    backoff = {"backoffBaseSeconds": 1, "backoffLimitCount": 2}
    for name in {submitted, impatient}:
        timeout = "1s" if name == impatient else "1h"
        settings = {"waitForPodsReady": {"timeout": timeout, "requeuingStrategy": backoff}}
        await getattr(world, name).restart(settings)
    await world.dispatch(east=1)
    job = await getattr(world, submitted).submit("stuck", starts=FOREVER)

    await job.says("Waiting", "not ready in time", "backoffLimitCount")
    assert transitions.evictions(job.workload) == {
        ("PodsReadyTimeout", "WaitForStart"): 2,
        ("Deactivated", "RequeuingLimitExceeded"): 1,
    }
    delays = {
        each.status.requeue_state.count: (until, until - each.evicted.last_transition_time)
        for each in job.history
        if (until := transitions.requeue_at(each))
    }
    assert [round(delay.total_seconds()) for _, delay in delays.values()] == [1, 2]
    for each in job.history:
        if each.admitted and each.cycle > 1 and not each.evicted:
            assert each.admitted.last_transition_time >= delays[each.cycle - 1][0]


@pytest.mark.slow
async def test_blocked_admission_waits_for_ready_pods_and_a_job_has_time_to_recover(world):
    east = world.east
    await east.restart({"waitForPodsReady": {"blockAdmission": True, "recoveryTimeout": "1s"}})
    await east.resize(2)
    slow = await east.submit("slow", starts=FOREVER, job={"backoffLimit": 9})
    ((_, pod),) = await eventually(lambda: slow.pods)
    after = await east.submit("after")
    await after.says("until the pods of all admitted Workloads are ready")

    await slow.cut_short(kubelet.START_SECONDS)
    await after.running()
    await east.client.delete(pod)
    await slow.says("Waiting", "backs off")
    assert transitions.evictions(slow.workload) == {("PodsReadyTimeout", "WaitForRecovery"): 1}


async def test_a_check_can_ask_for_a_retry_later(world):
    check = await world.outside_check("capacity")
    await world.dispatch(checks=[check], east=1)
    job = await world.hub.submit("train")
    await eventually(lambda: job.workload and job.workload.holds_quota)
    await job.set_check(check, "Retry", "sold out", requeue_after_seconds=3)
    await job.says("backs off", "sold out")

    reserved = await eventually(lambda: job.workload.holding("QuotaReserved"))
    asked = next(each.check(check) for each in job.history if each.checks_in("Retry"))
    assert reserved.last_transition_time >= asked.last_transition_time + timedelta(seconds=3)
    assert job.workload.check(check).retry_count == 1


@pytest.mark.slow
async def test_retention_deletes_finished_workloads_and_jobs_that_hubq_deactivated(world, here):
    kept_for = {"afterFinished": "2s", "afterDeactivatedByKueue": "1s"}
    await here.restart({"objectRetentionPolicies": {"workloads": kept_for}})
    paused = await here.submit("paused")
    await paused.set_active(False)
    overdue = await here.submit("overdue", labels={names.MAX_EXECUTION_TIME: "1"})
    done = await here.submit("done", runs=0)
    await done.ended()

    await eventually(lambda: not (done.workload or overdue.workload or overdue.job))
    await world.quiet()
    assert (await here.get(BatchJob, "done")).outcome
    assert (len(done.pods_ever), here.workloads) == (1, [paused.workload])
