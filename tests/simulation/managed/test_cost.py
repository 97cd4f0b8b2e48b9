"""What a job or a team does not use costs nothing."""

from collections import Counter

import anyio
import pytest

from dispatcher.install import queues
from dispatcher.kube.client import PING
from tests.simulation import pools
from tests.simulation.dependencies import REFERENCES
from tests.simulation.scene import play
from tests.simulation.world import FLEET, QUEUE, Layout, put


def count_calls(scene):
    """Counts the managers' calls from now on, but those that keep connections alive."""
    calls = Counter()
    for server in scene.world.servers:

        def counting(request, server=server, handle=server.handle):
            is_idle = "/leases" in request.path or PING in request.query.get("fieldSelector", "")
            if scene.world.author.sender.is_manager and not is_idle:
                calls[server is scene.hub, request.method] += 1
            return handle(request)

        server.handle = counting
    return calls


def calls_for_ten_jobs(layout, observer=None, **details):
    counted = []

    async def story(scene):
        await scene.submit("first", runs=5, settle=40, **details)
        calls = count_calls(scene)
        if observer:
            scene.east.observers.append(lambda change: observer(change, scene.world.author))
        for number in range(10):
            await scene.submit(f"job-{number}", runs=5, settle=40, **details)
        counted.append(+calls)

    play(story, layout)
    return counted[0]


@pytest.mark.parametrize("strategy", ["BestFit", "AllAtOnce"])
@pytest.mark.slow
def test_a_job_without_dependencies_costs_no_more_calls_on_a_managed_worker(strategy):
    plain = Layout(strategy, 4, {"east": 4})
    before, now = map(calls_for_ten_jobs, (plain, plain._replace(managed=("east",))))
    assert before.total() > 100 and now.total() <= before.total()
    assert {k: n for k, n in now.items() if not k[0]} == {
        k: n for k, n in before.items() if not k[0]
    }


def test_a_dependency_costs_five_calls():
    """It is looked for, read and created, and at the end looked for and deleted if it is left."""
    layout = Layout("BestFit", 4, {"east": 4}, managed=("east",))
    collected = []

    def note_collected(change, author):
        """The worker's garbage collector may get there first, and may save the hub the deletion."""
        if change.plural == "secrets" and change.new is None and author is None:
            collected.append(change.old)

    with_one = calls_for_ten_jobs(layout, note_collected, pod_spec=REFERENCES["secrets", "key"])
    extra = with_one.total() - calls_for_ten_jobs(layout).total()
    assert 5 * 10 - len(collected) <= extra <= 5 * 10


@pytest.mark.parametrize(
    ("teams", "workers"), [(50, 5), pytest.param(1000, 100, marks=pytest.mark.slow)]
)
def test_teams_cost_workers_only_the_objects_that_their_jobs_use(teams, workers):
    sizes = {f"worker-{number}": 10 for number in range(workers)}

    async def story(scene):
        def made(plural):
            everywhere = (scene.world.all(each, plural) for each in scene.world.workers.values())
            return sum(bool(scene.people.referee.sender_of(o)) for each in everywhere for o in each)

        while made("clusterqueues") < workers:
            await anyio.sleep(1)
        await anyio.sleep(3)
        calls = count_calls(scene)
        for name in (f"team-{number}" for number in range(teams)):
            _, queue = pools.team(name, FLEET, "cpu=1", [queues.FLAVOR], namespace="")
            put(scene.hub, queues.namespace(name), queue, queues.local_queue(QUEUE, name, name))
        await anyio.sleep(5)
        assert [method for on_hub, method in calls if not on_hub] == []

        for number in range(3):
            await scene.submit(f"job-{number}", namespace=f"team-{number}", settle=1)

        assert len(scene.running) == 3
        assert [made(each) for each in ("namespaces", "localqueues", "clusterqueues")] == [
            3,
            3,
            workers,
        ]

    play(story, Layout("BestFit", 9999, sizes, cohort=True, managed=tuple(sizes), shares=True))
