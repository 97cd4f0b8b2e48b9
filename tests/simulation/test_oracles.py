"""The checks for tenants and charges fail without their safeguards, and on the first release."""

from typing import NamedTuple

import anyio
import pytest

from dispatcher.api.meta import Key
from dispatcher.control import admission, owners, workload
from dispatcher.control.admission_writes import write_decision
from dispatcher.jobs.batch import BatchJob
from dispatcher.kube.transport import Response
from dispatcher.placement.cycle import worker
from dispatcher.placement.cycle.copies import ownership_of
from dispatcher.placement.strategies import charge_options
from dispatcher.queueing import demand, pod_admission, recharge
from dispatcher.queueing.quota import Node
from manager.managed.dependencies import DependencyController
from manager.managed.worker import ManagedWorker
from manager.remote import owned
from tests.simulation import controllers, faults, loop
from tests.simulation.dependencies import REFERENCES, dependency
from tests.simulation.placement.test_charges import ON_WEST, two_models
from tests.simulation.scene import play
from tests.simulation.world import LAB, NAMESPACE, Layout, Violation

ONE = Layout("AllAtOnce", 2, {"east": 4})


async def break_the_lab(scene):
    paths = ["workloads/status"]
    await faults.broken_namespace(scene.world, scene.hub, paths, faults.WEBHOOK_DOWN, jobs=0)


async def writes_fail_in_the_lab(scene):
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(break_the_lab, scene)
        await scene.submit("lab", 2, "high", namespace=LAB)


async def and_another_team_waits(scene):
    await scene.submit("first", 2, "high")
    await scene.submit("lab", 2, "high", namespace=LAB)
    await scene.submit("train")
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(break_the_lab, scene)
        await scene.delete("first")


async def a_record_gets_an_unknown_policy(scene):
    await scene.submit("train")
    await faults.unreadable_workload(scene.world, 1, 20)


async def a_job_runs_on_the_second_flavor(scene):
    await two_models(scene, a100=2, h100=2)
    await scene.submit("train", **ON_WEST)


async def a_pod_has_only_a_limit(scene):
    for server in (scene.hub, scene.east):
        scene.default_request(server, 1)
    await scene.submit("train", resources={"limits": {"cpu": "2"}})


async def a_job_is_cloned(scene):
    await scene.submit("train")
    await scene.people.tenant.clone(["jobs"], queued=False)
    await anyio.sleep(5)
    await scene.delete("train")


async def a_namesake_dispatches(scene):
    await scene.submit("theirs", on=scene.world.hubs[1])


async def a_job_names_a_stale_owner(scene):
    await scene.submit("parent")
    await scene.people.tenant.forge(scene.hub, "stale")
    await anyio.sleep(5)


async def a_cohort_fills_up(scene):
    for n in range(5):
        await scene.submit(f"job-{n}")


async def a_secret_is_edited_under_a_job_that_two_workers_admit(scene):
    await scene.submit("train", pod_spec=REFERENCES["secrets", "key"])
    scene.hub.patch("secrets", (NAMESPACE, "key"), dependency("secrets", NAMESPACE, "key", "new"))
    await anyio.sleep(10)


async def a_secret_lands_after_its_job_has_gone(scene):
    """The manager that sent it is dead, and the next cannot list Secrets there."""
    (manager,), handle, held = scene.world.managers, scene.east.handle, []

    def hold_secrets(request):
        if request.method == "POST" and request.path.endswith("/secrets"):
            held.append((request, scene.world.author))
            manager.downtime = 1
            manager.kill()
            scene.hub.delete("jobs", (NAMESPACE, "train"))
            return Response(504, b"")
        return handle(request)

    scene.east.handle = hold_secrets
    await scene.submit("train", pod_spec=REFERENCES["secrets", "key"], settle=20)
    scene.east.handle = handle
    manager.deliver(scene.east, *held[0])
    assert scene.east.objects["secrets"] and not scene.east.objects["workloads"]


def send_to_nominees(self, uid, workload, view):
    if workload and view.copies and (job := self._hub.cache(BatchJob).get(Key(NAMESPACE, "train"))):
        self.track(workload, view.copies[0], job)


async def parent_by_name(self, namespace, child):
    return child.owner and self._cluster.cache(BatchJob).get(Key(namespace, child.owner.name))


async def insist(context, decided):
    while await write_decision(context, decided):
        await anyio.sleep(1)


async def say_nothing(*_):
    pass


class Case(NamedTuple):
    story: object
    complaint: str
    # Each as what has a safeguard, its name, and what stands in for it.
    sabotage: list
    layout: Layout = ONE


BY_LABELS = [(owned, "is_ours", lambda remote, *_: ownership_of(remote) is not None)]
CASES = [
    Case(
        and_another_team_waits,
        "a fault stays local: .* gets no quota",
        [(admission, "write_decision", insist)],
    ),
    Case(
        writes_fail_in_the_lab,
        "a fault stays local: .* is not told",
        [(workload.WorkloadController, "_report", say_nothing)],
    ),
    Case(
        a_record_gets_an_unknown_policy,
        "unreadable is not absent",
        [(module, "why_unreadable", lambda _: None) for module in (worker, workload)],
    ),
    Case(
        a_job_runs_on_the_second_flavor,
        "the charge is true: .* runs on h100",
        [
            (recharge, "admission_for", lambda _, own, __: own.status.admission),
            (charge_options, "options", lambda *_: []),
        ],
        Layout("AllAtOnce", 4, {"east": 4, "west": 4}),
    ),
    Case(
        a_pod_has_only_a_limit,
        "the charge is true: .* requests 2",
        [
            (pod_admission, "_with_defaults", lambda spec, _: spec),
            (demand, "_admitted", demand._admitted.__wrapped__),
        ],
    ),
    Case(a_job_is_cloned, "hands off", BY_LABELS),
    Case(a_namesake_dispatches, "hands off", BY_LABELS, ONE._replace(namesake=True)),
    Case(
        a_job_names_a_stale_owner,
        "quota is true: .* started without quota",
        [(owners.Owners, "has_queued_ancestor", parent_by_name)],
    ),
]
OVERBOOKING = Case(
    a_cohort_fills_up,
    "quota is true: .* beyond the quota",
    [(Node, "free", lambda *_: 10**6), (Node, "fits", lambda *_: True)],
    Layout("AllAtOnce", 2, {"east": 9}, cohort=True),
)

POOLS = Layout("AllAtOnce", 2, {"east": 4, "west": 4}, managed=("east", "west"))
SYNCING = [
    Case(a_secret_is_edited_under_a_job_that_two_workers_admit, complaint, [sabotage], POOLS)
    for complaint, sabotage in {
        "only the winner": (ManagedWorker, "follow", send_to_nominees),
        "dependencies first": (DependencyController, "obstacle_for", lambda *_: None),
        "edits follow": (DependencyController, "on_source_change", lambda *_: None),
    }.items()
]
STRAY = Case(
    a_secret_lands_after_its_job_has_gone,
    "convergence: secrets key on east",
    [(controllers, "OWNED", tuple(set(controllers.OWNED) - {"secrets"}))],
    Layout("AllAtOnce", 2, {"east": 4}, managed=("east",)),
)


def name_of(case):
    return case.story.__name__


@pytest.mark.parametrize("case", [*CASES, OVERBOOKING, *SYNCING, STRAY], ids=name_of)
def test_a_check_fails_only_without_its_safeguard(monkeypatch, case):
    play(case.story, case.layout)
    for holder, name, replacement in case.sabotage:
        monkeypatch.setattr(holder, name, replacement)
    with pytest.raises(Violation, match=case.complaint):
        play(case.story, case.layout)


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES, ids=name_of)
def test_a_check_finds_the_fault_that_the_first_release_had(case):
    with pytest.raises(Violation, match=case.complaint.partition(":")[0]):
        play(case.story, case.layout._replace(first_release=True))


def test_work_that_never_lets_time_pass_fails_and_does_not_hang():
    async def spin():
        while True:
            await anyio.lowlevel.checkpoint()

    with pytest.raises(loop.Livelock):
        loop.run(spin)
