"""The rules of the dispatch cycle that only rare timing would reach on a real fleet."""

from datetime import timedelta

import pytest

from dispatcher.api import history, names
from dispatcher.api.actions import Delete, Update, UpdateStatus, Wait
from dispatcher.api.conditions import MAX_MESSAGE, Why
from dispatcher.api.config import Configuration
from dispatcher.api.quantity import Quantity
from dispatcher.api.workload import Admission
from dispatcher.jobs.batch import BatchJob
from dispatcher.jobs.workloads import adopted, workload_for
from dispatcher.lifecycle import steps as lifecycle
from dispatcher.placement import reasons
from dispatcher.placement.cycle import copies as identity
from dispatcher.placement.cycle import hub as cycle
from dispatcher.placement.cycle import state
from dispatcher.placement.cycle.copies import Ownership
from dispatcher.placement.cycle.state import DispatchState, LossPolicy
from dispatcher.placement.cycle.worker import (
    CheckPods,
    HubView,
    Launch,
    Offer,
    Withdraw,
    next_action,
    next_stop_step,
)
from dispatcher.placement.reasons import Shortage, WorkerReason, WorkerReasons
from dispatcher.placement.strategies import race
from dispatcher.placement.strategies.base import AllAtOnce, Incremental
from dispatcher.placement.views import Candidates, ClusterView, CreateFailure, why_ended
from dispatcher.queueing import transitions
from dispatcher.queueing.setup import Setup
from tests.pure.cluster import START as NOW

JOB = BatchJob.of(
    {
        "metadata": {
            "name": "train",
            "namespace": "ml",
            "uid": "job",
            "labels": {names.QUEUE: "q"},
        },
        "spec": {"suspend": True, "managedBy": names.MULTIKUEUE, "template": {}},
    }
)
RUNNING = JOB.with_suspend(False)
MARK = Ownership("us", "hub", 1)
QUOTA = Admission("q")
RESERVED = transitions.reserve(
    workload_for(JOB, (), NOW).with_metadata(uid="hub"), QUOTA, ["mk"], NOW
)
TERMS = LossPolicy(1, "Redispatch", 900)
OFFERED = state.with_state(RESERVED, DispatchState(loss_policy=TERMS), NOW).with_status(
    nominated_cluster_names=("east",)
)
STOPPED = {"conditions": [{"type": "Suspended", "status": "True"}]}
COMPLETE = {"conditions": [{"type": "Complete", "status": "True"}]}


def admitted_copy(mark=MARK, suffix="first"):
    copy = identity.copy_of(RESERVED, mark, "east", suffix, NOW).with_metadata(uid=suffix)
    return transitions.reserve(copy, QUOTA, [], NOW)


COPY = admitted_copy()


def remote(status=None, mark=MARK):
    return (
        identity.job_for(JOB, COPY, mark, "east")
        .with_metadata(uid="remote")
        .but_at({"status": status})
    )


def seek(workload, *copies, loss_policy=None):
    fleet = Candidates(
        "mk", AllAtOnce(), (ClusterView("east", copies=copies),), loss_policy or TERMS
    )
    return cycle.seek(workload, JOB, fleet, "us", lambda: False, NOW)


COMMITTED = seek(OFFERED, COPY).object
EVICTED = cycle.retry(COMMITTED, "moved", NOW)


def follow(**site):
    return cycle.follow(COMMITTED, RUNNING, ClusterView("east", **site), True, "us", NOW)


def errand(workload, job=RUNNING, **site):
    return next_action(
        HubView(workload, job, "mk"), ClusterView("east", has_agent=True, **site), "us", NOW
    )


def test_one_write_commits():
    status = COMMITTED.status
    assert (status.cluster_name, status.nominated_cluster_names) == ("east", ())
    assert COMMITTED.admitted and COMMITTED.check("mk").state == "Ready"
    assert state.state_of(COMMITTED).winner.copy == COPY.name


@pytest.mark.parametrize(
    "copy",
    [
        admitted_copy(MARK._replace(cycle=2)),
        admitted_copy(MARK._replace(origin="them")),
        admitted_copy(MARK._replace(workload_uid="predecessor")),
        transitions.reserve(cycle.retry(COPY, "and admitted again", NOW), QUOTA, [], NOW),
        COPY.with_spec(active=False),
    ],
    ids=["cycle", "origin", "uid", "evicted-once", "inactive"],
)
def test_only_a_fresh_copy_of_this_very_cycle_wins(copy):
    assert not isinstance(seek(OFFERED, copy), UpdateStatus)
    assert errand(OFFERED, copies=(copy,)) in (Delete(copy), Withdraw(copy, MARK, why_ended(copy)))


def test_no_job_is_launched_before_the_commit_or_twice_after_it():
    assert isinstance(errand(OFFERED), Offer)
    assert errand(OFFERED, copies=(COPY,)) == Wait()
    assert isinstance(errand(COMMITTED, copies=(COPY,)), Launch)
    assert errand(COMMITTED, copies=(adopted(COPY, remote()),)) == Wait()


def test_a_create_that_lands_late_does_not_pass_for_the_winner():
    late = admitted_copy(suffix="later")
    assert errand(COMMITTED, copies=(late,)) == Delete(late)
    assert follow(copies=(late,)).object.evicted


def test_an_eviction_keeps_the_cluster_until_its_pods_were_seen_gone():
    assert (EVICTED.status.cluster_name, EVICTED.holds_quota, EVICTED.cycle) == ("east", True, 2)
    assert cycle.recall(EVICTED, JOB, ClusterView("east", cleared=1), "us", NOW) == Wait()
    assert cycle.recall(EVICTED, JOB, ClusterView("east", cleared=2), "us", NOW) is None


def test_a_result_reached_during_an_eviction_stands():
    step = cycle.recall(EVICTED, JOB, ClusterView("east", jobs=(remote(COMPLETE),)), "us", NOW)
    assert step.object.finished.reason == "Succeeded"


def test_a_recall_disarms_the_copy_then_stops_the_job_then_deletes_it_as_it_was_seen():
    inactive = COPY.with_spec(active=False)
    assert next_stop_step(COPY, None, MARK) == Update(inactive)
    assert next_stop_step(inactive, remote().with_suspend(False), MARK).object.suspended
    assert next_stop_step(inactive, remote(STOPPED | {"terminating": 1}), MARK) == Wait()
    assert next_stop_step(inactive, remote(COMPLETE), MARK) == Wait()
    assert next_stop_step(inactive, remote(STOPPED), MARK) == Delete(
        remote(STOPPED), unchanged=True
    )
    assert next_stop_step(inactive, None, MARK).object is inactive
    assert next_stop_step(None, None, MARK) == CheckPods()


def test_a_recall_leaves_someone_elses_job_alone():
    for theirs in (JOB, remote(mark=MARK._replace(origin="them"))):
        assert next_stop_step(None, theirs.with_suspend(False), MARK) == CheckPods()


def test_copies_stay_until_the_result_is_on_the_hubs_job():
    done = remote(COMPLETE)
    finished = follow(copies=(COPY,), jobs=(done,)).object
    assert errand(finished, copies=(COPY,), jobs=(done,)) == Wait()
    shown = cycle.conclude(finished, RUNNING, ClusterView("east", jobs=(done,)), "us", NOW).object
    assert errand(finished, shown, copies=(COPY,), jobs=(done,)) == Delete(COPY)
    assert errand(finished, shown, jobs=(done,)) == Delete(done)


def test_a_silent_worker_keeps_its_job_until_it_counts_as_lost():
    soon = NOW + timedelta(seconds=1)
    assert follow(synced=False, lost_at=soon) == Wait(soon)
    assert "was lost" in follow(synced=False, lost_at=NOW).object.evicted.message


def test_a_worker_that_will_not_take_the_job_is_passed_over_for_longer_each_time():
    hesitant = CreateFailure(1, "webhook down", NOW, final=False)
    assert follow(copies=(COPY,), create_failure=hesitant) == Wait(NOW + cycle.LAUNCH_TIMEOUT)
    once = state.state_of(follow(copies=(COPY,), create_failure=hesitant.but(final=True)).object)
    twice = once.passing_over("east", "again", NOW)
    assert [(each.passed_over["east"].until - NOW).seconds for each in (once, twice)] == [5, 10]


def test_the_record_fits_its_condition_however_many_were_passed_over():
    many = state.DispatchState()
    for number in range(200):
        many = many.passing_over(f"worker-{number}", "x" * 999, NOW)
    written = state.with_state(RESERVED, many, NOW)
    assert len(written.condition(state.CONDITION).message) <= MAX_MESSAGE
    assert "worker-199" in state.state_of(written).passed_over


def test_incremental_adds_a_step_of_usable_workers_each_round():
    sites = (
        ClusterView("a"),
        ClusterView("down", trouble="unreachable"),
        ClusterView("b"),
        ClusterView("c"),
        ClusterView("d"),
        ClusterView("e"),
    )
    minute = timedelta(minutes=1)
    fleet = Candidates("mk", Incremental(2, minute), sites, TERMS)
    workload, seen = RESERVED, []
    for elapsed in (0, 0.9, 1, 2, 3):
        workload, _ = race.nominated(workload, fleet, fleet.strategy, NOW + elapsed * minute)
        seen.append("".join(workload.status.nominated_cluster_names))
    assert seen == ["ab", "ab", "abcd", "abcde", "abcde"]


def test_a_copy_whose_job_was_deleted_with_its_pods_orphaned_gets_no_second_job():
    orphan = adopted(COPY, remote()).with_metadata(owner_references=())
    assert errand(COMMITTED, copies=(orphan,)) == Wait()
    assert "was deleted" in follow(copies=(orphan,)).object.evicted.message
    assert isinstance(lifecycle.first_step(remote(), orphan, Setup(Configuration()), NOW), Why)


def test_a_worker_that_never_starts_the_job_is_passed_over():
    site = ClusterView("east", copies=(COPY,), jobs=(remote(),))
    deadline = cycle.follow(COMMITTED, RUNNING, site, True, "us", NOW).until
    evicted = cycle.follow(COMMITTED, RUNNING, site, True, "us", deadline).object
    assert "nothing there starts the job" in state.state_of(evicted).passed_over["east"].why


def test_nominations_from_before_a_switch_to_incremental_start_a_round():
    fleet = Candidates(
        "mk",
        Incremental(1, timedelta(minutes=1)),
        (ClusterView("east"), ClusterView("west")),
        TERMS,
    )
    started, round_ends = race.nominated(OFFERED, fleet, fleet.strategy, NOW)
    widened, _ = race.nominated(started, fleet, fleet.strategy, round_ends)
    assert widened.status.nominated_cluster_names == ("east", "west")


def test_a_workload_remembers_its_last_ten_cycles():
    workload = transitions.release(EVICTED, True, NOW + timedelta(seconds=90))
    (first,) = history.past_cycles(workload)
    assert (first.number, first.cluster, first.seconds_run, first.message) == (
        1,
        "east",
        90,
        "moved",
    )

    for _ in range(11):
        reserved = transitions.reserve(workload, QUOTA, ["mk"], NOW)
        workload = transitions.release(cycle.retry(reserved, "\0" * 10**5, NOW), True, NOW)
    past = history.past_cycles(workload)
    assert [each.number for each in past] == list(range(3, 13))
    assert (past[-1].cluster, past[-1].seconds_run) == ("", None)


@pytest.mark.parametrize(
    "wording", ["{}", "No worker can run it ({})", "backs off (for now): no ({})"]
)
def test_each_workers_reason_can_be_read_back(wording):
    short = (Shortage("cpu", Quantity(2), Quantity(1)),)
    each = {
        "east": WorkerReason("NoRoom", shortages=short),
        "eu-1.gpu": WorkerReason("Declined", '"a": {b}; c'),
    }
    listed = WorkerReasons(each, more=3)
    stored = reasons.with_reasons(OFFERED, listed, NOW)

    assert str(listed) == 'east: needs 2 cpu, 1 free; eu-1.gpu: "a": {b}; c; and 3 more'
    assert reasons.behind(wording.format(listed), stored) == listed
    assert reasons.behind("needs 2 cpu (or 1)", stored) is None
    assert str(WorkerReason("FromALaterRelease")) == "FromALaterRelease"


def test_the_launch_has_a_short_head_start_on_the_other_writes_that_follow_a_commit():
    committed, moment = seek(OFFERED, COPY).object, timedelta(seconds=0.15)
    winner, loser = ClusterView("east", copies=(COPY,)), ClusterView("west", copies=(COPY,))
    hub = HubView(committed, JOB, "mk")

    def steps(now):
        return next_action(hub, loser, "us", now), cycle.follow(
            committed, JOB, winner, True, "us", now
        )

    assert isinstance(next_action(hub, winner, "us", NOW), Launch)
    assert steps(NOW) == (Wait(NOW + moment), Wait(NOW + moment))
    for now in (NOW + moment, NOW - timedelta(hours=1)):  # or on a node whose clock is behind
        assert steps(now) == (Delete(COPY), Update(JOB.dispatched()))
