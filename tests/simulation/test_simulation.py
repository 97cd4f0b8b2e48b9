"""A quick batch of seeds, and proof that the simulation notices when a safeguard is taken away."""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import anyio
import pytest
from msgspec import json

from dispatcher.api import pods
from dispatcher.api.names import ON_WORKER_LOST
from dispatcher.jobs.batch import BatchJob
from dispatcher.placement.cycle.copies import ownership_of
from dispatcher.placement.views import ClusterView
from tests.simulation import faults
from tests.simulation.people import GRACE_SECONDS
from tests.simulation.simulate import at_random, simulate
from tests.simulation.wire import Wire
from tests.simulation.world import Layout, Violation
from worker_agent.fence import Fence


@pytest.mark.parametrize(
    "seed", [*range(15), *(pytest.param(n, marks=pytest.mark.slow) for n in range(15, 40))]
)
def test_the_invariants_hold_and_the_fleet_converges(seed):
    simulate(seed)


@pytest.mark.slow
def test_a_seed_tells_the_same_story_every_time():
    def story(hash_seed):
        command = [sys.executable, "-m", "tests.simulation", "7"]
        environment = os.environ | {"PYTHONHASHSEED": hash_seed}
        return subprocess.check_output(command, env=environment, cwd=Path(__file__).parents[2])

    first = story("1")
    assert first.count(b"\n") > 50
    assert story("2") == first


def unconditional_writes(monkeypatch):
    send = Wire.send

    def send_unconditionally(self, request):
        if request.method in ("PATCH", "DELETE") and "/leases" not in request.path:
            body = json.decode(request.body)
            body.get("metadata", body.get("preconditions", {})).pop("resourceVersion", None)
            request = request._replace(body=json.encode(body))
        return send(self, request)

    monkeypatch.setattr(Wire, "send", send_unconditionally)


def no_cycle_check(monkeypatch):
    def of_any_cycle(self, workload):
        return [copy for copy in self.copies if ownership_of(copy).workload_uid == workload.uid]

    monkeypatch.setattr(ClusterView, "copies_of", of_any_cycle)


def no_wait_for_pods(monkeypatch):
    monkeypatch.setattr(BatchJob, "busy", False)
    monkeypatch.setattr(pods.Pod, "finished", True)


def no_fence(monkeypatch):
    monkeypatch.setattr(Fence, "time_left", lambda *_: None)


def no_lease_margin(_):
    return {"hubq": {"fenceMargin": "0s"}}


def only(fault):
    return {"mischief": partial(at_random, faults=[fault])}


def cut_off(policy, quotas):
    """A job's worker is cut off for longer than the hub waits. The seed chooses the timing."""

    async def mischief(world, people):
        await anyio.sleep(3)
        wishes = {
            ON_WORKER_LOST: policy,
            "pod_spec": {"terminationGracePeriodSeconds": GRACE_SECONDS},
        }
        await people.submit_job(world.hub, "a", 1, runs=45, stops=99, **wishes)
        await anyio.sleep(world.random.uniform(3, 8))
        for manager in world.managers:
            world.note_trouble(manager, 30 + faults.AFTERMATH, east := world.workers["east"])
            world.note_disabled(manager, 30 + faults.RECOVERY)
            weather = manager.weather[east]
            weather.requests_stop_until = weather.replies_stop_until = world.now() + 30

    return {"mischief": mischief, "layout": Layout("AllAtOnce", 1, quotas, plain=False)}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sabotage", "run", "invariant", "first_seed"),
    [
        (unconditional_writes, only(faults.late_writes), "finished is final", 6),
        (no_cycle_check, cut_off("Redispatch", {"east": 1}), "fresh cycle", 0),
        (no_wait_for_pods, only(faults.crash), "quota is true", 1),
        (no_fence, cut_off("Fence", {"east": 1, "west": 0}), "quota is true", 0),
        (no_lease_margin, cut_off("Fence", {"east": 1, "west": 0}), "quota is true", 0),
    ],
)
def test_it_catches_each_safeguard_being_turned_off(
    monkeypatch, sabotage, run, invariant, first_seed
):
    """To save time, it uses one kind of fault, and begins at a seed that has caught it before."""
    settings = sabotage(monkeypatch)

    def is_caught(seed):
        try:
            simulate(seed, settings, **run)
        except Violation as violation:
            return invariant in str(violation)
        return False

    seed = next(filter(is_caught, range(first_seed, first_seed + 200)), None)
    assert seed is not None
    monkeypatch.undo()
    simulate(seed, **run)
