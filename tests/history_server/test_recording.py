"""No cycle is counted twice, and what is missing shows as a gap."""

from dispatcher.history.records import CycleRecord, Gap
from tests.history_server.history import GPU, at, job, log, run


def test_a_cycle_counts_once_however_often_and_from_whomever_it_arrives(history):
    history.record(job("train", run(0, None)), hours=1)
    done = job("train", run(0, 2))
    batch = history.record(done, hours=2)
    assert history.deliver(batch) == 200
    history.record(done)
    history.take_over(hours=3)
    history.record(job("train", run(0, 2.5)))
    (row,) = history.usage().rows
    assert (row.hours, row.runs, history.names()) == ({GPU: 16}, 1, ["train"])


def test_a_batch_that_arrives_after_a_later_one_changes_nothing(history):
    late = history.record(job("train", run(0, None), state="Placing"))
    history.record(job("train", run(0, None)))
    assert history.deliver(late) == 200
    assert history.job("train").state == "Running"


def test_the_end_of_a_cycle_may_come_from_a_leader_that_never_saw_it_run(history):
    history.record(job("train", run(0, None)), hours=1)
    history.take_over(hours=4)
    summary = CycleRecord(1, started=at(0), ended=at(3), reason="Preempted", preempted=True)
    history.record(job("train", summary, run(3, None, number=2, worker="west")))
    assert history.hours(by="worker") == {"east": 24, "west": 8}
    (row,) = history.usage().rows
    assert (row.hours_lost, row.unmeasured_runs) == ({GPU: 24}, 0)


def test_a_job_that_went_during_a_crash_is_unknown_and_not_zero(history):
    history.record(job("gone", run(0, None)), job("stays", run(0, None, gpus=1)), hours=1)
    history.take_over(hours=5)
    history.record(is_complete=False)
    assert history.job("gone").state == "Running"
    history.record(job("stays", run(0, None, gpus=1)))

    assert (history.job("gone").state, history.job("stays").state) == ("Unknown", "Running")
    report = history.usage()
    assert report.coverage.gaps == [Gap(at(1), at(5))]
    assert (report.rows[0].hours, report.rows[0].unmeasured_runs) == ({GPU: 8 + 5}, 1)
    assert history.usage(0, 0.5).coverage.gaps == []


def test_a_run_that_was_never_seen_has_no_hours_but_is_counted(history):
    missed = CycleRecord(1, worker="east", started=at(0), ended=at(1))
    history.record(job("train", missed, run(1, 2, number=2, worker="west")), hours=2)
    east, west = history.usage(by="worker").rows
    assert (east.hours, east.unmeasured_runs, west.unmeasured_runs) == ({}, 1, 0)


def test_a_handover_leaves_a_gap_only_if_nobody_takes_over_for_long(history):
    history.record(hours=1, is_last=True)
    history.take_over(hours=1.01)
    history.record(hours=2, is_last=True)
    history.take_over(hours=3)
    history.record()
    assert history.usage().coverage.gaps == [Gap(at(2), at(3))]


def test_a_leader_between_two_others_that_delivered_nothing_leaves_a_gap(history):
    history.record(hours=1, is_last=True)
    history.take_over(hours=1.01)
    history.take_over(hours=1.05)
    history.record()
    assert history.usage().coverage.gaps == [Gap(at(1), at(1.05))]


def test_a_job_that_is_deleted_while_it_cannot_be_read_stops_counting(history):
    history.record(job("train", run(0, None)), hours=1)
    history.record(job("train", ended=at(2), state="Deleted"), hours=9)
    assert history.hours() == {"vision": 16}


def test_a_silent_manager_is_a_gap_in_which_no_hours_accrue(history):
    history.record(job("train", run(0, None)), hours=1)
    history.now = at(3)
    assert (history.hours(), history.usage().coverage.gaps) == ({"vision": 8}, [Gap(at(1), at(3))])


def test_a_database_that_has_lost_batches_asks_for_a_new_recording(history):
    batch = history.record()
    assert history.deliver(batch.but(number=9, acknowledged=8)) == 409
    assert history.deliver(batch.but(recording="other", number=2, acknowledged=1)) == 409


def test_whole_days_expire_and_a_workload_that_lingers_is_not_counted_anew(history):
    old, long = job("old", run(1, 2)), job("long", run(20, 50, gpus=1))
    history.record(
        old, long, job("runs", run(0, None, gpus=0)), hours=60, logs=(log("old", 1, b"a"),)
    )
    history.configure(retention="1d")
    assert not history.api.expire_some()
    history.record(old, long)
    assert (history.names(), history.logs("old", 1)) == (["long"], [])
    assert history.job("runs").state == "Running"
    assert (history.hours(), history.usage().coverage.begins) == ({"vision": 26}, at(24))


def test_logs_keep_to_the_limits_for_a_job_and_for_all(history):
    history.configure(logs={"perJob": 250, "total": 400})
    for cycle in (1, 2, 3):
        history.record(hours=cycle, logs=(log("a", cycle, b"a" * 100),))
    assert [bool(history.logs("a", cycle)) for cycle in (1, 2, 3)] == [False, True, True]
    history.record(hours=4, logs=(log("b", 1, b"\0\xff" * 60), log("b", 1, b"b" * 120, 1)))
    assert [bool(history.logs("a", cycle)) for cycle in (2, 3)] == [False, True]
    assert history.logs("b", 1) == [b"\0\xff" * 60, b"b" * 120]


def test_a_second_try_replaces_a_log_only_with_a_log_and_opting_out_removes_it(history):
    for text in (b"first", b"second", b""):
        history.record(logs=(log("a", 1, text), log("b", 1, text, namespace="lab")))
    history.record(without_logs=("uid-lab",))
    assert (history.logs("a", 1), history.logs("b", 1)) == ([b"second"], [])


def test_the_longest_names_and_labels_can_be_stored(history):
    labels = {f"{n:03}{'éx' * 100}/{n}": "v" * 63 for n in range(99)}
    history.record(job("n" * 253, run(0, 1), user="€" * 256, labels=labels))
    assert history.job("n" * 253).labels == labels
    history.record(job("last", run(0, 1), labels=labels | {"z": "z"}))
    assert history.names(selector="z=z") == ["last"]
