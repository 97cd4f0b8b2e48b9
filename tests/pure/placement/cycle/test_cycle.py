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
from dispatcher.lifecycle.steps import first_step
from dispatcher.placement import explain, reasons
from dispatcher.placement.candidates import Candidates, Workers
from dispatcher.placement.cycle import hub, state
from dispatcher.placement.cycle.copies import Ownership, copy_of, job_for, why_ended
from dispatcher.placement.cycle.state import LossPolicy
from dispatcher.placement.cycle.worker import CheckPods, Launch, Offer, Withdraw, next_action, stop
from dispatcher.placement.reasons import Shortage, WorkerReason, WorkerReasons
from dispatcher.placement.strategies.race import AllAtOnce, Incremental
from dispatcher.placement.views import ClusterView, CreateFailure, HubView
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
OURS = Ownership("us", "hub", 1)
QUOTA = Admission("q")
RESERVED = transitions.reserve(
    workload_for(JOB, (), NOW).with_metadata(uid="hub"), QUOTA, ["mk"], NOW
)
POLICY = LossPolicy(1, "Redispatch", 900)
OFFERED = state.with_state(RESERVED, NOW, loss_policy=POLICY).with_status(
    nominated_cluster_names=("east",)
)
STOPPED = {"conditions": [{"type": "Suspended", "status": "True"}]}
COMPLETE = {"conditions": [{"type": "Complete", "status": "True"}]}


def admitted_copy(ownership=OURS, suffix="first"):
    copy = copy_of(RESERVED, ownership, "east", suffix, NOW).with_metadata(uid=suffix)
    return transitions.reserve(copy, QUOTA, [], NOW)


COPY = admitted_copy()


def remote(status=None, ownership=OURS):
    return (
        job_for(JOB, COPY, ownership, "east").with_metadata(uid="remote").but_at({"status": status})
    )


def view(name, **details):
    return ClusterView(name, "us", **details)


def place(workload, *copies, loss_policy=None):
    candidates = Candidates(
        "mk", AllAtOnce(), Workers.of([view("east", copies=copies)]), loss_policy or POLICY
    )
    return hub.place(workload, JOB, candidates, NOW)


COMMITTED = place(OFFERED, COPY).object
EVICTED = hub.evict(COMMITTED, "moved", NOW).object


def mirror(**details):
    return hub.mirror(COMMITTED, RUNNING, view("east", **details), NOW)


def stop_step(copy, live_job):
    return stop(EVICTED, view("east", copies=(copy,) if copy else ()), live_job)


def on_east(workload, job=RUNNING, **details):
    return next_action(HubView(workload, job, "mk"), view("east", has_agent=True, **details), NOW)


def test_one_write_commits():
    status = COMMITTED.status
    assert (status.cluster_name, status.nominated_cluster_names) == ("east", ())
    assert COMMITTED.admitted and COMMITTED.check("mk").state == "Ready"
    assert state.state_of(COMMITTED).winner.copy == COPY.name


@pytest.mark.parametrize(
    "copy",
    [
        admitted_copy(OURS._replace(cycle=2)),
        admitted_copy(OURS._replace(origin="them")),
        admitted_copy(OURS._replace(workload_uid="predecessor")),
        transitions.reserve(hub.evict(COPY, "and admitted again", NOW).object, QUOTA, [], NOW),
        COPY.with_spec(active=False),
    ],
    ids=["cycle", "origin", "uid", "evicted-once", "inactive"],
)
def test_only_a_fresh_copy_of_this_very_cycle_wins(copy):
    assert not isinstance(place(OFFERED, copy), UpdateStatus)
    assert on_east(OFFERED, copies=(copy,)) in (
        Delete(copy),
        Withdraw(OFFERED, copy, why_ended(copy)),
    )


def test_no_job_is_launched_before_the_commit_or_twice_after_it():
    assert isinstance(on_east(OFFERED), Offer)
    assert on_east(OFFERED, copies=(COPY,)) == Wait()
    assert isinstance(on_east(COMMITTED, copies=(COPY,)), Launch)
    assert on_east(COMMITTED, copies=(adopted(COPY, remote()),)) == Wait()


def test_a_create_that_lands_late_does_not_pass_for_the_winner():
    late = admitted_copy(suffix="later")
    assert on_east(COMMITTED, copies=(late,)) == Delete(late)
    assert mirror(copies=(late,)).object.evicted


def test_an_eviction_keeps_the_cluster_until_its_pods_were_seen_gone():
    assert (EVICTED.status.cluster_name, EVICTED.holds_quota, EVICTED.cycle) == ("east", True, 2)
    assert hub.await_stop(EVICTED, JOB, view("east", stopped_cycle=1), NOW) == Wait()
    assert hub.await_stop(EVICTED, JOB, view("east", stopped_cycle=2), NOW) is None


def test_a_result_reached_during_an_eviction_stands():
    step = hub.await_stop(EVICTED, JOB, view("east", jobs=(remote(COMPLETE),)), NOW)
    assert step.object.finished.reason == "Succeeded"


def test_a_stop_deactivates_the_copy_then_stops_the_job_then_deletes_it_as_it_was_seen():
    inactive = COPY.with_spec(active=False)
    assert stop_step(COPY, None) == Update(inactive)
    assert stop_step(inactive, remote().with_suspend(False)).object.suspended
    assert stop_step(inactive, remote(STOPPED | {"terminating": 1})) == Wait()
    assert stop_step(inactive, remote(COMPLETE)) == Wait()
    assert stop_step(inactive, remote(STOPPED)) == Delete(remote(STOPPED), unchanged=True)
    assert stop_step(inactive, None).object is inactive
    assert stop_step(None, None) == CheckPods()


def test_a_stop_leaves_someone_elses_job_alone():
    for theirs in (JOB, remote(ownership=OURS._replace(origin="them"))):
        assert stop_step(None, theirs.with_suspend(False)) == CheckPods()


def test_copies_stay_until_the_result_is_on_the_hubs_job():
    done = remote(COMPLETE)
    finished = mirror(copies=(COPY,), jobs=(done,)).object
    assert on_east(finished, copies=(COPY,), jobs=(done,)) == Wait()
    shown = hub.conclude(finished, RUNNING, view("east", jobs=(done,)), NOW).object
    assert on_east(finished, shown, copies=(COPY,), jobs=(done,)) == Delete(COPY)
    assert on_east(finished, shown, jobs=(done,)) == Delete(done)


def test_a_silent_worker_keeps_its_job_until_it_counts_as_lost():
    soon = NOW + timedelta(seconds=1)
    assert mirror(synced=False, evict_at=soon) == Wait(soon)
    assert "was lost" in mirror(synced=False, evict_at=NOW).object.evicted.message


def test_a_worker_that_will_not_take_the_job_is_passed_over_for_longer_each_time():
    hesitant = CreateFailure(1, "webhook down", NOW, final=False)
    assert mirror(copies=(COPY,), failure=hesitant) == Wait(NOW + hub.LAUNCH_TIMEOUT)
    once = mirror(copies=(COPY,), failure=hesitant.but(final=True)).object
    twice = state.passing_over(once, "east", "again", NOW)
    entries = [state.state_of(each).passed_over["east"] for each in (once, twice)]
    assert [(each.until - NOW).seconds for each in entries] == [5, 10]


def test_an_offer_without_an_answer_is_the_reason_only_while_it_will_be_made_again():
    def diagnosis(**details):
        silence = CreateFailure(1, "east did not answer", NOW, final=False)
        worker = view("east", has_agent=True, quota_error="forbidden", failure=silence, **details)
        reason, hopeless = explain.of_nominee(OFFERED, worker)
        return reason.code, hopeless

    assert diagnosis() == ("NotCreated", False)
    assert diagnosis(too_large=True) == ("LargerThere", True)
    assert diagnosis(copies=(COPY,)) == ("Admitted", False)


def test_the_record_fits_its_condition_however_many_were_passed_over():
    written = RESERVED
    for number in range(200):
        written = state.passing_over(written, f"worker-{number}", "x" * 999, NOW)
    assert len(written.condition(state.CONDITION).message) <= MAX_MESSAGE
    assert "worker-199" in state.state_of(written).passed_over


def test_incremental_adds_a_step_of_usable_workers_each_round():
    workers = (
        view("a"),
        view("down", trouble="unreachable"),
        view("b"),
        view("c"),
        view("d"),
        view("e"),
    )
    minute = timedelta(minutes=1)
    candidates = Candidates("mk", Incremental(2, minute), Workers.of(workers), POLICY)
    workload, seen = RESERVED, []
    for elapsed in (0, 0.9, 1, 2, 3):
        workload = candidates.strategy.choose(
            workload, candidates, True, NOW + elapsed * minute
        ).workload
        seen.append("".join(workload.status.nominated_cluster_names))
    assert seen == ["ab", "ab", "abcd", "abcde", "abcde"]


def test_a_copy_whose_job_was_deleted_with_its_pods_orphaned_gets_no_second_job():
    orphan = adopted(COPY, remote()).with_metadata(owner_references=())
    assert on_east(COMMITTED, copies=(orphan,)) == Wait()
    assert "was deleted" in mirror(copies=(orphan,)).object.evicted.message
    assert isinstance(first_step(remote(), orphan, Setup(Configuration()), NOW), Why)


def test_a_worker_that_never_starts_the_job_is_passed_over():
    details = view("east", copies=(COPY,), jobs=(remote(),))
    deadline = hub.mirror(COMMITTED, RUNNING, details, NOW).until
    evicted = hub.mirror(COMMITTED, RUNNING, details, deadline).object
    assert "nothing there starts the job" in state.state_of(evicted).passed_over["east"].why


def test_nominations_from_before_a_switch_to_incremental_start_a_round():
    candidates = Candidates(
        "mk",
        Incremental(1, timedelta(minutes=1)),
        Workers.of([view("east"), view("west")]),
        POLICY,
    )
    started = candidates.strategy.choose(OFFERED, candidates, True, NOW)
    widened = candidates.strategy.choose(
        started.workload, candidates, True, started.look_again
    ).workload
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
        workload = transitions.release(hub.evict(reserved, "\0" * 10**5, NOW).object, True, NOW)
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
    committed, moment = place(OFFERED, COPY).object, timedelta(seconds=0.15)
    winner, loser = view("east", copies=(COPY,)), view("west", copies=(COPY,))
    on_hub = HubView(committed, JOB, "mk")

    def steps(now):
        return next_action(on_hub, loser, now), hub.mirror(committed, JOB, winner, now)

    assert isinstance(next_action(on_hub, winner, NOW), Launch)
    assert steps(NOW) == (Wait(NOW + moment), Wait(NOW + moment))
    for now in (NOW + moment, NOW - timedelta(hours=1)):  # or on a node whose clock is behind
        assert steps(now) == (Delete(COPY), Update(JOB.dispatched()))
