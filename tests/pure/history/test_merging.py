"""Views of a job merge into one, whatever is sent twice."""

from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dispatcher.history import merging
from dispatcher.history.records import Charge, Charges, CycleRecord, Wait
from dispatcher.history.usage import Usage
from tests.history_server.history import GPU, at, job, run


def gpu_hours(cycle):
    usage = Usage("team", 0, at(10_000).timestamp(), None)
    usage.add(job("a"), cycle, 0)
    return sum(each.seconds for each in usage.sums.values()) / 3600


@given(st.lists(st.tuples(st.integers(1, 9), st.integers(0, 64)), min_size=1, max_size=60))
def test_many_changes_of_a_charge_are_folded_without_changing_the_sum(stretches):
    cycles, hour = (), 0
    for length, gpus in stretches:
        seen = run(0, None).but(charges=(Charges(at(hour), (Charge("h100", GPU, gpus),)),))
        cycles, hour = merging.merged_cycles(cycles, [seen]), hour + length
        assert (
            merging.merged_cycles(cycles, [seen]) == cycles == merging.merged_cycles(cycles, cycles)
        )
    assert len(cycles[0].charges) <= 16
    exact = sum(length * gpus for length, gpus in stretches)
    assert gpu_hours(cycles[0].but(ended=at(hour))) == pytest.approx(exact)


def test_of_many_reasons_for_waiting_the_longest_are_kept():
    cycles, time = (), at(0)
    for number in range(30):
        waiting = CycleRecord(1, waits=(Wait(time, f"Reason{number}", ""),))
        cycles = merging.merged_cycles(cycles, [waiting])
        time += timedelta(hours=1) if number == 3 else timedelta(seconds=1)
    reasons = [each.reason for each in cycles[0].waits]
    assert len(reasons) == 8 and {"Reason3", "Reason29"} <= set(reasons)


def test_a_cycle_whose_end_was_missed_is_ended_as_unknown_by_the_next():
    first, _ = merging.merged_cycles([run(0, None)], [run(5, None, number=3)])
    assert (first.ended, first.is_unmeasured) == (at(0), True)


def test_a_run_that_succeeds_as_it_is_preempted_has_lost_nothing():
    stopping = run(0, None, reason="Preempted", preempted=True)
    (cycle,) = merging.merged_cycles([stopping], [run(0, 1, reason="Succeeded")])
    assert not cycle.preempted


def test_what_only_the_job_object_knew_outlives_it():
    earlier = job("train", run(0, None), labels={"a": "b"}, progress=(1, 2))
    orphan = job("train", run(0, 1), user="", kind="workload")
    merged = merging.merged(earlier, orphan)
    assert (merged.kind, merged.user, merged.labels, merged.progress) == (
        "job",
        "ann",
        {"a": "b"},
        (1, 2),
    )
