"""The history, story by story."""

import anyio
import pytest

from dispatcher.api import names
from dispatcher.history import merging
from manager.history import backlog
from tests.history_server.history import at, log
from tests.simulation.managed.test_cost import calls_for_ten_jobs
from tests.simulation.scene import play
from tests.simulation.wire import Wire
from tests.simulation.world import NAMESPACE, Layout, Violation

LAYOUT = Layout("AllAtOnce", 100, {"east": 2, "west": 0}, history=True)


def with_history(story):
    return lambda: play(story, LAYOUT)


def recorded(scene, name):
    return next((each for each in scene.world.history.jobs if each.name == name), None)


def logs_of(scene, name):
    uid = recorded(scene, name).uid
    return sorted(each.cycle for each in scene.world.history.logs if each.job == uid and each.text)


@with_history
async def test_a_preemption_by_a_worker_counts_as_one_and_each_run_keeps_its_log(scene):
    await scene.submit("train", 2, runs=30, settle=10)
    await scene.submit("own", 2, "high", on=scene.east, runs=20, settle=70)
    first, second = recorded(scene, "train").cycles
    assert (first.preempted, second.preempted, second.reason) == (True, False, "Succeeded")
    assert "east: needs 2 cpu" in second.waits[-1].message and 18 <= second.seconds_waited <= 23
    assert logs_of(scene, "train") == [1, 2]
    (east,) = scene.world.history.usage()
    assert east.hours_lost["cpu"] * 3600 == pytest.approx(2 * 11, abs=4)
    assert east.hours["cpu"] * 3600 == pytest.approx(2 * 41, abs=6)


@with_history
async def test_a_log_is_taken_before_pods_that_stop_at_once_are_gone(scene):
    await scene.submit("train", stops=0)
    await scene.delete("train")
    assert (recorded(scene, "train").state, logs_of(scene, "train")) == ("Deleted", [1])


def test_a_log_that_does_not_come_holds_an_eviction_up_for_a_second(monkeypatch):
    monkeypatch.setattr(Wire, "pipe", lambda *_: anyio.sleep_forever())

    async def story(scene):
        await scene.submit("train", stops=0)
        await scene.delete("train", settle=0.8)
        assert "train" in scene.running
        await anyio.sleep(0.7)
        assert not scene.running

    play(story, LAYOUT)


@with_history
async def test_a_namespace_that_opts_out_has_no_logs_kept_and_loses_those_that_were(scene):
    await scene.submit("before", runs=1, settle=6)
    assert logs_of(scene, "before") == [1]
    scene.hub.patch(
        "namespaces", ("", NAMESPACE), {"metadata": {"labels": {names.KEEP_LOGS: "false"}}}
    )
    await scene.submit("after", runs=1, settle=6)
    assert recorded(scene, "after").state == "Succeeded" and not scene.world.history.logs


@with_history
async def test_jobs_that_come_and_go_while_the_database_is_down_run_and_are_recorded_later(scene):
    scene.world.history.is_down = True
    await scene.submit("train", settle=1)
    assert "train" in scene.running
    await scene.delete("train", settle=300)
    scene.world.history.is_down = False
    await anyio.sleep(10)
    assert (logs_of(scene, "train"), scene.world.history.gaps) == ([1], [])


def test_a_backlog_that_overflows_leaves_a_gap(monkeypatch):
    monkeypatch.setattr(backlog, "MAX_DELETED_JOBS", 1)

    async def story(scene):
        await scene.submit("dropped")
        scene.world.history.is_down = True
        await scene.submit("kept")
        for name in ("kept", "dropped"):
            await scene.delete(name)
        scene.world.history.is_down = False
        await anyio.sleep(10)
        assert [recorded(scene, each).state for each in ("kept", "dropped")] == [
            "Deleted",
            "Unknown",
        ]
        assert len(scene.world.history.gaps) == 1

    play(story, LAYOUT)


@with_history
async def test_a_database_that_comes_back_empty_is_told_of_every_job_again(scene):
    history = scene.world.history
    await scene.submit("train")
    history.is_down = True
    await scene.submit("meanwhile")
    await scene.delete("meanwhile")
    history.lose_everything()
    history.is_down = False
    await anyio.sleep(12)
    assert (recorded(scene, "train").state, logs_of(scene, "meanwhile")) == ("Running", [1])


@with_history
async def test_a_sweep_that_is_first_seen_near_its_end_does_not_pass_for_measured(scene):
    await scene.submit("sweep", pods=2, runs=5, job_spec={"completions": 3}, settle=8)
    assert not recorded(scene, "sweep").cycles[0].is_unmeasured
    scene.world.history.lose_everything()
    await anyio.sleep(15)
    assert recorded(scene, "sweep").cycles[0].is_unmeasured


def test_logs_that_wait_to_be_sent_go_when_their_namespace_opts_out():
    waiting = backlog.Backlog(lambda workload: "", 0, at(0))
    for namespace in ("ml", "lab"):
        waiting.add_logs([log(namespace, 1, b"text", namespace=namespace)])
    waiting.forget_logs_in("uid-lab")
    assert [each.job for each in waiting.next_batch(at(0)).logs] == ["uid-ml"]


@pytest.mark.slow
def test_a_history_costs_a_job_two_calls_for_its_log():
    with_it, without = map(calls_for_ten_jobs, (LAYOUT, LAYOUT._replace(history=False)))
    assert with_it - without == {(False, "GET"): 2 * 10}


def test_the_simulation_notices_a_run_that_is_lost_without_a_gap(monkeypatch):
    monkeypatch.setattr(merging, "MAX_CYCLES", 1)

    async def story(scene):
        await scene.submit("train", 2, runs=10)
        await scene.submit("own", 2, "high", on=scene.east, runs=1, settle=30)

    with pytest.raises(Violation, match="without a gap"):
        play(story, LAYOUT)
