"""Time limits, backoff and retention, at times that no test could wait for."""

from datetime import timedelta

import pytest

from dispatcher.api.actions import Deferred, Delete, Wait
from dispatcher.api.conditions import Why
from dispatcher.api.config import WaitForPodsReady, WorkloadRetention
from dispatcher.api.duration import Duration
from dispatcher.api.workload import RequeueState
from dispatcher.lifecycle import readiness, retention
from dispatcher.lifecycle.readiness import Observation
from dispatcher.placement.cycle.copies import why_ended
from dispatcher.queueing import transitions
from tests.pure.placement.cycle.test_cycle import COMMITTED, COMPLETE, COPY, NOW, RUNNING

USUAL = WaitForPodsReady()
READY = RUNNING.but_at({"status.ready": 1})
HOUR = timedelta(hours=1)


def step(workload, job, after, policy=USUAL, copy=None):
    return readiness.next_step(workload, Observation(job, copy), policy, NOW + after)


def test_pods_have_half_an_hour_to_get_ready():
    assert readiness.next_deadline(COMMITTED, USUAL, NOW) == NOW + HOUR / 2
    assert step(COMMITTED, RUNNING, HOUR / 3) is None
    assert step(COMMITTED, RUNNING, HOUR / 2).object.evicted.reason == "PodsReadyTimeout"


def test_no_job_times_out_for_what_the_hub_has_not_seen_or_not_written():
    assert step(COMMITTED, None, HOUR) is None
    assert isinstance(step(COMMITTED, READY, HOUR), Deferred)
    assert step(COMMITTED, RUNNING.but_at({"status": COMPLETE}), HOUR) is None


def test_an_offer_that_never_gets_its_job_gives_its_quota_back():
    assert step(COPY, None, HOUR).object.evicted


@pytest.mark.parametrize(
    ("earlier", "seconds"), [(0, 60), (1, 120), (5, 1920), (6, 3600), (999, 3600)]
)
def test_the_backoff_doubles_up_to_its_maximum(earlier, seconds):
    workload = COMMITTED.with_status(requeue_state=RequeueState(earlier))
    state = step(workload, RUNNING, HOUR).object.status.requeue_state
    assert state.count == earlier + 1
    assert seconds <= (state.requeue_at - NOW - HOUR).total_seconds() <= seconds * 1.01


def test_pods_that_were_ready_may_recover_and_a_timeout_of_zero_waits_for_ever():
    started = step(COMMITTED, READY, timedelta()).write.object
    ailing = step(started, RUNNING, HOUR).write.object
    assert readiness.next_deadline(ailing, USUAL, NOW) == NOW + 1.5 * HOUR
    assert step(ailing, RUNNING, 99 * HOUR, USUAL.but(recovery_timeout=Duration())) is None
    assert step(ailing, READY, 1.1 * HOUR).write.object.holding("PodsReady").reason == "Recovered"


def test_a_verdict_counts_from_the_write_that_deactivates_the_copy():
    verdict = Why(transitions.OUT_OF_TIME, "its time is up")
    copy = COPY.with_condition("DeactivationTarget", True, verdict, NOW).with_spec(active=False)
    assert why_ended(copy) == "its time is up"
    told = step(COMMITTED, READY, timedelta(), copy=copy).object
    assert told.holding("DeactivationTarget").reason == transitions.OUT_OF_TIME


def test_failed_indexes_are_done_and_spare_pods_never_grow_fewer():
    sized = {"spec.parallelism": 6, "spec.completions": 8}
    job = RUNNING.but_at(sized | {"status": {"succeeded": 1, "failedIndexes": "0,4-6", "ready": 1}})
    workload = COMMITTED.with_spec(pod_sets=job.pod_sets())
    reported = step(workload, job, timedelta()).write.object
    assert reported.holding("PodsReady")
    assert [each.count for each in reported.status.reclaimable_pods] == [3]
    assert step(reported, job.but_at({"status": {"succeeded": 3, "ready": 6}}), timedelta()) is None


def test_a_finished_workload_is_kept_for_its_time_and_for_as_long_as_its_job_could_run():
    policy = WorkloadRetention(after_finished=Duration(hours=1))
    finished = transitions.finish(COMMITTED, Why("Succeeded", ""), NOW)
    done = RUNNING.but_at({"status": COMPLETE})
    assert retention.next_step(finished, done, policy, NOW) == Wait(NOW + HOUR)
    assert retention.next_step(finished, done, policy, NOW + HOUR) == Delete(finished, True)
    assert retention.next_step(finished, RUNNING, policy, NOW + HOUR) == Wait()
    assert retention.next_step(finished, done, WorkloadRetention(), NOW + HOUR) == Wait()
