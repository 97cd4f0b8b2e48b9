"""What the first release has stored and printed, and jobs that live through a change of release."""

import pytest

from dispatcher.api import names
from dispatcher.api.core import Lease
from dispatcher.api.meta import Key
from tests.fleet.basics import eventually
from tests.fleet.serving import submit_pod
from tests.released import golden, story


def lost_from(name, today):
    return golden.form_of(golden.load(name)) - golden.form_of(today)


@pytest.mark.slow
async def test_everything_is_still_stored_and_printed_in_the_released_form(world):
    objects, commands = await story.tell(world)
    assert lost_from("commands", commands) == set()
    # That reason is now the kubelet's own, where it gives one.
    assert lost_from("objects", objects) == {
        "/hub: failed Workload/status/conditions[hubq.dev/PodTrouble]/reason: PodsNotReady"
    }


@pytest.mark.slow
async def test_the_golden_files_are_what_the_first_release_writes(world):
    for side in (world.hub, world.east):
        await side.switch_release(first=True)
        # Today's code may have counted takeovers on this Lease, and the first release keeps that.
        uncounting = ("patch", "lease", side.plane.program, "-n", "kueue-system", "--type=merge")
        await side.kubectl(*uncounting, "-p", '{"spec": {"leaseTransitions": null}}')
    await world.east.client.delete(
        await world.east.client.get(Lease, Key("kueue-system", names.BEAT))
    )
    for name, content in zip(("objects", "commands"), await story.tell(world), strict=True):
        golden.record(name, content)
        assert golden.form_of(content) == golden.form_of(golden.load(name))


@pytest.mark.slow
@pytest.mark.parametrize("order", ["hub east", "east hub"])
async def test_jobs_live_through_an_upgrade_and_a_rollback(world, order):
    hub, east = world.hub, world.east
    sides = [getattr(world, name) for name in order.split()]
    for side in sides:
        await side.switch_release(first=True)
    await world.dispatch(hub=4, east=3)
    fenced = await hub.submit(
        "fenced", priority="high", annotations={names.ON_WORKER_LOST: "Fence"}
    )
    lasting = [fenced, await submit_pod(hub, "pod")]
    for job in lasting:
        await job.running()
    assert not any(names.HUB in each.labels for each in east.copies)
    # One of these runs, the next is on offer, and the others wait on the hub.
    line = []
    for n in range(6):
        line.append(await hub.submit(f"job-{n}"))
        await line[-1].says("Dispatched" if n == 0 else "Waiting")

    for step, side in enumerate([*sides, *sides]):
        await side.switch_release(first=step >= 2)
        await line[step].running()
        await line[step].finish()
        assert (await line[step].ended()).succeeded
        await line[step + 1].running()

    for job in (*lasting, *line[4:]):
        await job.running()
        await job.finish()
        assert (await job.ended()).succeeded
    await eventually(lambda: all(job.workload.finished for job in (*lasting, *line)))
    assert [(job.workload.cycle, len(job.pods_ever)) for job in (*lasting, *line)] == [(1, 1)] * 8
    assert any(names.HUB in each.labels for each in east.copies)
    world.expect_denials = True  # a program runs for a moment under the other release's roles
