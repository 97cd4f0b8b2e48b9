"""Restarts and changes of leader, with timing that only a simulation can arrange."""

import anyio
import pytest

from dispatcher.api.meta import Metadata
from dispatcher.api.workload import Workload, WorkloadSpec
from dispatcher.control.leader_barrier import LeaderBarrier
from dispatcher.kube.client import Term
from dispatcher.kube.election import Election
from dispatcher.kube.transport import Response
from tests.pure.cluster import pod_set
from tests.simulation.simulate import simulate
from tests.simulation.validation import holding
from tests.simulation.world import NAMESPACE, QUEUE, Layout, Violation

SEEDS = range(12)
PLAIN = Layout("AllAtOnce", 2, {"east": 2})


def with_two_managers(story):
    """Plays the story in those fleets that have two, and returns what it found in each."""
    found = []

    async def mischief(world, people):
        if len(world.managers) == 2:
            await anyio.sleep(world.random.uniform(1, 7))
            leader, standby = sorted(world.managers, key=lambda each: each.leading_since)
            found.append(await story(world, people, leader, standby))

    for seed in SEEDS:
        simulate(seed, mischief=mischief)
    assert found
    return found


def test_a_standby_leads_within_the_lease_time_of_a_crash():
    async def crash(world, people, leader, standby):
        leader.downtime, crashed = 60, world.now()
        leader.kill()
        await anyio.sleep(20)
        return standby.leading_since - crashed

    assert all(5 < seconds <= 15.2 for seconds in with_two_managers(crash))


async def pause_while_busy(world, people, leader, standby):
    """Returns how many writes the old leader made as it woke."""
    await people.submit(world.hub)
    leader.pause()
    for _ in range(3):
        await people.submit(world.hub)
    await anyio.sleep(20)
    before = leader.writes_sent
    leader.resume()
    await anyio.sleep(1)
    return leader.writes_sent - before


@pytest.mark.slow
def test_a_paused_leader_sends_no_write_when_it_wakes_deposed(monkeypatch):
    assert not any(with_two_managers(pause_while_busy))

    elect = Election.__init__

    def with_a_term_that_no_client_checks(election, *given):
        elect(election, *given)
        election._term = Term()

    monkeypatch.setattr(Election, "__init__", with_a_term_that_no_client_checks)
    assert any(with_two_managers(pause_while_busy))


def create_workload(server, name, priority=0, pods=2):
    spec = WorkloadSpec((pod_set({"cpu": 1}, pods),), QUEUE, priority)
    server.create("workloads", Workload(metadata=Metadata(name, NAMESPACE), spec=spec).document())


async def reserve_late(world, people):
    """An agent dies as it reserves, and a higher priority arrives before the next has started."""
    east, (agent,) = world.workers["east"], world.agents["east"]
    create_workload(east, "earlier")
    create_workload(east, "first")
    await anyio.sleep(3)
    agent.writes_to_send, agent.downtime = 1, 0.5
    east.delete("workloads", (NAMESPACE, "earlier"))
    await anyio.sleep(0.3)
    create_workload(east, "second", priority=1)
    await anyio.sleep(30)
    for name in ("first", "second"):
        east.delete("workloads", (NAMESPACE, name))


def test_a_dead_leaders_reservation_cannot_land_on_quota_that_the_next_has_given_out(monkeypatch):
    for seed in range(3):
        simulate(seed, mischief=reserve_late, layout=PLAIN)

    monkeypatch.setattr(LeaderBarrier, "rivals_of", lambda *_: [])
    with pytest.raises(Violation, match="quota is true"):
        for seed in range(3):
            simulate(seed, mischief=reserve_late, layout=PLAIN)


def test_a_workload_that_cannot_be_written_holds_a_new_leader_up_for_a_minute_at_most():
    async def mischief(world, people):
        east = world.workers["east"]
        for agent in world.agents["east"]:
            agent.kill()
        handle = east.handle
        east.handle = lambda call: Response(500, b"") if "/broken" in call.path else handle(call)
        for name in ("broken", "sound"):
            create_workload(east, name, pods=1)
        await anyio.sleep(80)
        assert east.objects["workloads"][NAMESPACE, "sound"]["status"]["admission"]
        east.handle = handle
        for name in ("broken", "sound"):
            east.delete("workloads", (NAMESPACE, name))

    simulate(0, mischief=mischief, layout=PLAIN)


@pytest.mark.parametrize(("silence", "within"), [(3, 13), (40, 10)])
def test_a_worker_that_falls_silent_just_as_it_is_listed_is_used_soon_after(silence, within):
    async def mischief(world, people):
        (manager,), east = world.managers, world.workers["east"]
        heard, weather = manager.heard, manager.weather[east]

        def then_cut(server, request, response):
            if server is east and not weather.loses_what_it_held:
                weather.loses_what_it_held, weather.replies_stop_until = True, world.now() + silence
            heard(server, request, response)

        def is_active():
            return holding(world.hub.objects["multikueueclusters"]["", "east"])

        manager.heard = then_cut
        manager.kill()
        world.hub.patch("multikueueclusters", ("", "east"), {"status": None}, status=True)
        await anyio.sleep(silence)
        assert not is_active()
        await anyio.sleep(within)
        assert is_active()

    simulate(0, mischief=mischief, layout=PLAIN)
