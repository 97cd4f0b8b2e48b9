"""Every kind goes through the same two stories."""

import pytest

from dispatcher.api import names
from dispatcher.jobs import kinds
from tests.fleet.basics import eventually
from tests.fleet.managed.operator import stored_on
from tests.kinds.run import Run, give_quota
from tests.kinds.table import NAME, ROWS, SETTINGS_MAP

pytestmark = pytest.mark.slow
every_kind = pytest.mark.parametrize("row", ROWS, indirect=True)
ON_ONE_NODE = {f"{names.POD_SET}-required-topology": names.HOSTNAME}


def test_the_table_has_every_kind():
    assert {kind.resource.kind for kind in kinds.BUILT_IN} == ROWS.keys() - {"declared"}


@every_kind
async def test_it_is_dispatched_seen_steered_finished_and_remembered(world, team, row):
    hub, east, west, here = world.hub, world.east, world.west, ("-n", world.name)
    await hub.kubectl("create", "configmap", SETTINGS_MAP)
    run = await Run(hub, row).submit(None, {names.AVOID_CLUSTERS: "west-pool"}, ON_ONE_NODE)

    pods = await run.runs_on(east)
    await run.is_ready()
    assert all(names.HOSTNAME in pod.spec["nodeSelector"] for pod in pods)
    assert await stored_on(east, "ConfigMap", SETTINGS_MAP)
    for workload in run.workloads:
        found = zip(workload.spec.pod_sets, row.pod_sets, strict=True)
        assert all((each.name, each.count) == (name or each.name, n) for each, (name, n) in found)

    listed = (await hub.hubq.json("jobs", *here))["jobs"]
    states = [(each["state"], each["cluster"]) for each in listed]
    assert states == [("Running", "east-pool")] * row.workloads
    assert "east-pool" in await hub.hubq("explain", row.reference, *here)
    assert "east" in await hub.hubq("logs", row.reference, *here)

    await hub.hubq("hold", row.reference, *here)
    await run.stops()
    await hub.hubq("resume", row.reference, *here)
    await run.runs_on(east)
    await hub.hubq("move", row.reference, "--to", "west-pool", *here)
    await run.runs_on(west)
    await hub.hubq("wait", row.reference, "--for", "running", "--timeout", "30s", *here)

    if row.ends:
        await run.end_pods(west)
        await hub.hubq("wait", row.reference, "--timeout", "30s", *here)
    await hub.delete_all()
    await run.is_gone()

    async def remembered():
        past = (await hub.hubq.json("history", *here))["jobs"]
        ended = [each for each in past if each["state"] == ("Succeeded" if row.ends else "Deleted")]
        return len(ended) == row.workloads and ended

    assert all(each["name"].startswith(NAME) for each in await eventually(remembered))


@every_kind
async def test_on_its_own_cluster_it_waits_for_quota_and_gives_way(world, row):
    east = world.east
    await give_quota(east, 0)
    run = await Run(east, row).submit()
    await eventually(lambda: len(run.workloads) == row.workloads)
    await world.quiet()
    assert not run.pods_on(east)

    await give_quota(east, 2)
    await run.runs_on(east)
    urgent = await east.submit("urgent", priority="high", cpu=2)
    await urgent.running()
    assert not run.pods_on(east)

    await urgent.finish()
    if row.kind.resource.kind == "Pod":  # Nothing replaces a Pod but its submitter.
        await eventually(lambda: not east.pods)
        await run.submit()
    await run.runs_on(east)
    if row.ends:
        await run.end_pods(east)
        await eventually(lambda: all(each.finished for each in run.workloads))
