"""Kueue's visibility API, as `kubectl kueue` asks it through the hub's API server."""

import json
import os

import anyio
import pytest

from dispatcher.api import names
from dispatcher.install import queues
from tests.fleet.basics import eventually
from tests.fleet.commands.researcher import Researcher

API = f"/apis/{names.VISIBILITY_API}"
KUEUECTL = os.environ.get("HUBQ_KUEUECTL")


async def fill_two_queues(world):
    """One job runs. Three wait in one ClusterQueue, in the order `urgent`, `other`, `plain`."""
    hub = world.hub
    await world.dispatch(hub=1, east=1)
    await hub.apply(queues.local_queue("second", world.name, world.name))
    await (await hub.submit("running", priority="urgent")).running()
    for job in (
        await hub.submit("plain"),
        await hub.submit("other", "second", "high"),
        await hub.submit("urgent", priority="urgent"),
    ):
        await job.says("Waiting")


async def places(asker, path):
    items = json.loads(await asker.kubectl("get", "--raw", f"{API}/{path}"))["items"]
    fields = ("localQueueName", "priority", "positionInClusterQueue", "positionInLocalQueue")
    return [
        (each["metadata"]["ownerReferences"][0]["name"], *map(each.get, fields)) for each in items
    ]


async def test_it_gives_positions_in_pages_to_those_who_may_see_the_queue(world, tmp_path):
    hub, ann = world.hub, await Researcher.of(world, tmp_path)
    await fill_two_queues(world)
    whole = f"clusterqueues/{world.name}/pendingworkloads"
    own = f"namespaces/{world.name}/localqueues/queue/pendingworkloads"
    urgent, other, plain = line = [
        ("urgent", "queue", 20, 0, 0),
        ("other", "second", 10, 1, 0),
        ("plain", "queue", 0, 2, 1),
    ]
    assert await places(hub, whole) == line
    assert await places(hub, f"{whole}?offset=1&limit=1") == [other]
    assert await places(ann, own) == [urgent, plain]
    assert await places(ann, f"{own}?offset=1") == [plain]

    for asker, path, refusal in (
        (ann, whole, "Forbidden"),
        (ann, own.replace(world.name, "default"), "Forbidden"),
        (hub, "clusterqueues/missing/pendingworkloads", "NotFound"),
        (hub, f"{whole}?limit=-1", "BadRequest"),
    ):
        assert refusal in await asker.kubectl("get", "--raw", f"{API}/{path}", check=False)


@pytest.mark.skipif(not KUEUECTL, reason="HUBQ_KUEUECTL names no program")
async def test_kueuectl_shows_the_positions(world):
    await fill_two_queues(world)
    command = [KUEUECTL, "list", "workload", "-n", world.name, "--status", "pending"]
    command += ["--kubeconfig", world.hub.plane.kubeconfig, "--cache-dir", world.hub.plane.home]

    async def positions():
        head, *rows = (await anyio.run_process(command)).stdout.decode().splitlines()
        at = head.index("POSITION IN QUEUE")
        return {row.split()[2]: row[at] for row in rows}

    assert await eventually(positions) == {"urgent": "0", "other": "0", "plain": "1"}
