"""A Job that moves goes on from where it was."""

import anyio
import pytest

from dispatcher.api import names
from dispatcher.api.documents import dig
from dispatcher.jobs.batch import BatchJob
from dispatcher.placement.cycle import progress
from tests.simulation.controllers import index_of
from tests.simulation.people import sweep
from tests.simulation.scene import play
from tests.simulation.server import Refusal
from tests.simulation.world import NAMESPACE, Layout, Violation

# East is tried first.
TWO = Layout("Incremental", 8, {"east": 4, "west": 4})
KEY = NAMESPACE, "sweep"


def indexes_on(scene, worker):
    pods = scene.world.all(worker, "pods")
    return sorted(index_of(each) for each in pods if each["status"]["phase"] == "Running")


async def half_done(scene, completions=4, pods=2, **wishes):
    """Its first pods have finished, and the next run."""
    await scene.submit(
        "sweep", pods=pods, runs=60, job_spec=sweep(completions), settle=65, **wishes
    )


async def move(scene, settle=10):
    scene.people.move("jobs", KEY, "east")
    await anyio.sleep(settle)


async def a_sweep_moves(scene):
    await half_done(scene)
    await move(scene)
    assert indexes_on(scene, scene.west) == [2, 3]
    await anyio.sleep(60)
    assert scene.job("sweep")["status"]["completedIndexes"] == "0-3"


def test_finished_indexes_do_not_run_again():
    play(a_sweep_moves, TWO)


def test_the_simulation_notices_if_they_do(monkeypatch):
    monkeypatch.setattr(progress, "carried", lambda *_: None)
    with pytest.raises(Violation, match="runs a finished index again"):
        play(a_sweep_moves, TWO)


@pytest.mark.parametrize("writes", range(1, 24))
@pytest.mark.slow
def test_that_holds_after_a_crash_at_any_write(writes):
    async def story(scene):
        (manager,) = scene.world.managers
        await scene.submit("sweep", pods=2, runs=60, job_spec=sweep(4), settle=0.1)
        # The hub has seen nothing of the first two indexes when the job is evicted.
        scene.world.note_trouble(manager, 200, scene.east)
        await anyio.sleep(55)
        manager.weather[scene.east].watch_lag = 30
        await anyio.sleep(6)
        manager.writes_to_live = writes
        manager.weather[scene.east].watch_lag = 0
        await move(scene, settle=45)
        assert indexes_on(scene, scene.west) == [2, 3]

    play(story, TWO)


def test_it_is_charged_only_for_the_pods_that_it_still_needs():
    async def story(scene):
        scene.resize(scene.west, 1)
        await half_done(scene, completions=5, pods=4)
        await move(scene)
        assert indexes_on(scene, scene.west) == [4] and scene.charge("sweep")[1] == 1

    play(story, TWO)


def test_a_plain_job_keeps_its_completions():
    async def story(scene):
        await scene.submit("sweep", pods=2, runs=60, job_spec={"completions": 3}, settle=65)
        await move(scene, settle=75)
        assert scene.workload("sweep").finished.reason == "Succeeded"
        assert len(scene.world.all(scene.west, "pods")) <= 1

    play(story, TWO)


def test_failures_still_count_against_the_limit():
    async def story(scene):
        await scene.submit("sweep", runs=60, exits=1, job_spec=sweep(1), settle=125)
        await move(scene, settle=75)
        assert scene.workload("sweep").finished.reason == "Failed"
        assert scene.job("sweep")["status"]["failed"] == 3

    play(story, TWO)


def test_after_a_lost_worker_it_keeps_what_the_hub_had_seen():
    async def story(scene):
        await half_done(scene, completions=6)
        scene.cut_off(scene.east, 200)
        await anyio.sleep(30)
        assert indexes_on(scene, scene.west) == [2, 3]

    play(story, TWO)


def test_an_annotation_asks_for_a_fresh_start():
    async def story(scene):
        await half_done(scene, completions=3, **{names.START_AFRESH: "true"})
        await move(scene)
        assert indexes_on(scene, scene.west) == [0, 1] and scene.charge("sweep")[1] == 2

    play(story, TWO)


def refuse_status(scene, how):
    def refuse(request, plural, _):
        if request.path.endswith("/sweep/status"):
            raise Refusal(403, "forbidden")
        if plural == "selfsubjectaccessreviews" and how == "even to be asked":
            raise Refusal(403, "forbidden")

    scene.west.allows_all, scene.west.authorize = how != "by its roles", refuse


@pytest.mark.parametrize("how", ["by its roles", "by a policy"])
def test_a_worker_that_refuses_the_status_still_runs_the_job(how):
    async def story(scene):
        await half_done(scene)
        refuse_status(scene, how)
        scene.world.layout = scene.world.layout._replace(mixes_releases=True)  # This excuses it.
        await move(scene)
        assert indexes_on(scene, scene.west) == [0, 1]
        assert scene.job("sweep")["status"]["completedIndexes"] == "0,1"

    play(story, TWO)


@pytest.mark.parametrize("how", ["by its roles", "by a policy", "even to be asked"])
def test_a_job_that_was_shrunk_passes_over_such_a_worker(how):
    async def story(scene):
        await scene.submit("sweep", pods=2, runs=200, job_spec=sweep(3), settle=205)
        refuse_status(scene, how)
        await move(scene, settle=80)
        assert scene.running == {} and scene.workload("sweep").cycle > 2

    play(story, TWO)


def test_a_token_that_is_refused_for_a_moment_loses_no_work():
    async def story(scene):
        refusals = [Refusal(401, "expired")] * 3

        def refuse(request, *_):
            if request.path.endswith("/sweep/status") and refusals:
                raise refusals.pop()

        await half_done(scene)
        scene.west.authorize = refuse
        await move(scene)
        assert indexes_on(scene, scene.west) == [2, 3] and not refusals

    play(story, TWO)


def test_indexes_that_a_job_no_longer_has_do_not_count_as_done():
    spec = {"completionMode": "Indexed", "completions": 2, "parallelism": 2}
    job = BatchJob.of({"spec": spec, "status": {"succeeded": 2, "completedIndexes": "2,3"}})
    assert (job.completions, job.pods_needed()) == ((0, 2), {})


def test_a_pod_can_read_its_cycle_and_its_worker_and_is_not_ready_for_earlier_work():
    async def story(scene):
        await half_done(scene)
        await move(scene)
        for pod in scene.world.all(scene.west, "pods"):
            annotations = dig(pod, "metadata.annotations")
            assert (annotations[names.CYCLE], annotations[names.CLUSTER]) == ("2", "west")
        (job,) = scene.world.all(scene.west, "jobs")
        assert BatchJob.of(job).pods_ready
        assert not BatchJob.of(job).but_at({"status.ready": 0}).pods_ready

    play(story, TWO)
