"""What an operator does from the hub alone: status, cordon, drain and doctor."""

from importlib.metadata import version

import pytest
import yaml

from dispatcher.api import names
from dispatcher.api.multikueue import MultiKueueCluster
from dispatcher.install import queues, rbac
from dispatcher.jobs.kubeflow import PyTorchJob
from dispatcher.sandbox.small_crd import small_crd
from tests.fleet.basics import eventually


def restoring(world, worker):
    async def uncordon():
        await world.hub.edit(
            MultiKueueCluster, worker, lambda each: each.without_annotation(names.CORDON)
        )

    world.cleanups.push_async_callback(uncordon)


async def row(world, part, name):
    status = await world.hub.hubq.json("status", "-n", world.name)
    return next(each for each in status[part] if each["name"] == name)


async def findings(world, where):
    found = (await world.hub.hubq.json("doctor"))["findings"]
    return {each["problem"]: each["fix"] for each in found if each["where"] == where}


@pytest.mark.slow
async def test_status_shows_workers_and_queues_and_follows_them(world):
    hub = world.hub
    await world.dispatch(hub=4, east=4)
    restoring(world, "east")
    await (await hub.submit("train", cpu=3)).running()
    await (await hub.submit("next", cpu=3)).says("more than is free")

    async def east():
        found = await row(world, "workers", "east")
        return [each["used"] for each in found["quota"] if each["resource"] == "cpu"] == [
            "3"
        ] and found

    found = await eventually(east)
    assert (found["health"], found["agentVersion"], found["jobs"]) == ("Ready", version("hubq"), 1)
    assert await row(world, "queues", world.name) == {
        "name": world.name,
        "health": "Active",
        "message": "",
        "waiting": 1,
        "admitted": 1,
        "quota": [{"resource": "cpu", "used": "3", "free": "1"}],
        "localQueues": [f"{world.name}/queue"],
        "flavors": [],
    }
    async with hub.hubq.started("status", "--watch") as watch:
        await watch.prints("Ready")
        await hub.hubq("cordon", "east")
        await watch.prints("east: it is cordoned (NoDispatch)")


@pytest.mark.slow
async def test_a_cordoned_worker_keeps_its_jobs_and_gets_no_more(world):
    hub = world.hub
    await world.dispatch(east=2)
    restoring(world, "east")
    first = await hub.submit("first")
    await first.running()
    for command in ("cordon", "drain"):
        printed = next(
            yaml.safe_load_all((await hub.hubq.run(command, "east", "--dry-run")).stdout)
        )
        assert names.CORDON in printed["metadata"]["annotations"]
    assert names.CORDON not in (await hub.get(MultiKueueCluster, "east")).annotations

    await hub.hubq("cordon", "east")
    second = await hub.submit("second")
    await second.says("east: it is cordoned")
    await hub.hubq("uncordon", "east")
    await second.running()
    assert first.workload.cycle == 1
    assert "the hub has " in await hub.hubq.fails("cordon", "../east")


@pytest.mark.slow
async def test_drain_warns_of_what_fits_nowhere_else_and_waits_for_the_pods(world):
    hub = world.hub
    await world.dispatch(east=4, west=0)
    restoring(world, "east")
    small, big = await hub.submit("small"), await hub.submit("big", cpu=3, stops=25)
    assert await small.running() == await big.running() == world.east
    await world.west.resize(2)

    done = await hub.hubq.run("drain", "east", "--timeout", "4s")
    warning, error = done.stderr.splitlines()
    assert warning == f"warning: Job {world.name}/big fits on no other worker, and will wait"
    assert done.returncode == 1 and f"{world.name}/big" in error and "--timeout" in error
    assert await small.running() == world.west

    async with hub.hubq.started("drain", "east") as drain:
        await drain.prints(f"Waiting for 1 job ({world.name}/big)")
        await big.cut_short("sandbox.hubq.dev/stop-seconds")
        await drain.prints("east is drained")
        assert await drain.exit_code() == 0
    assert not world.east.pods


@pytest.mark.slow
async def test_doctor_finds_a_missing_namespace_queue_crd_and_permission(world):
    hub, north, name = world.hub, world.north, world.named("weak")
    weak = rbac.service_account(name, "kueue-system")
    rules = [
        rule
        for rule in rbac.hub_access(north.plane.config)["rules"]
        if rule["resources"] != ["pods/log"]
    ]
    role = rbac.role(name, "", rules)
    await world.temporarily(north, weak, role, rbac.binding(role, weak))
    kubeconfig = north.plane.kubeconfig_with(await north.plane.token_of(name))
    await world.temporarily(hub, *queues.worker(name, kubeconfig, "kueue-system"))
    await world.dispatch(clusters=[name, "ghost"])
    other = world.named("other")
    await hub.apply(queues.namespace(other))
    await world.temporarily(hub, queues.local_queue("gpus", other, world.name))

    done = await hub.hubq.run("doctor")
    assert done.returncode == 1
    assert f"{name}: it has no LocalQueue {world.name}/queue\n  Fix: create it there" in done.stdout
    assert f"hub: MultiKueueConfig {world.name} lists ghost, which is not registered" in done.stdout
    found = await findings(world, name)
    assert found.keys() >= {
        "the hub's account may not get pods/log",
        "it has no CRD for JobSet",
        f"it has no namespace {other}, for LocalQueue gpus",
    }
    assert all(found.values())

    await north.resize(1)
    assert f"it has no LocalQueue {world.name}/queue" not in await findings(world, name)


@pytest.mark.slow
async def test_doctor_finds_an_agent_that_is_down_and_its_webhook(world):
    await world.dispatch(west=1)

    async def is_down():
        return (await row(world, "workers", "west"))["health"] == "AgentDown"

    def ills(found):
        return [each.partition(":")[0] for each in found if "agent" in each or "webhook" in each]

    assert ills(await findings(world, "west")) == []
    async with world.west.without_program():
        await eventually(is_down)
        assert ills(await findings(world, "west")) == [
            "its agent is down, so nothing starts there",
            "its API server cannot reach a webhook",
        ]


@pytest.mark.slow
async def test_without_a_manager_the_commands_say_so(world):
    async with world.hub.without_program():
        found = "\n".join(await findings(world, "hub"))
        assert "no manager answers" in found and "no job can be submitted" in found
        assert "no manager runs" in await world.hub.hubq("status")


async def test_an_abandoned_lease_elsewhere_is_not_the_managers(world):
    abandoned = {
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": {"name": names.MANAGER, "namespace": "default"},
        "spec": {"holderIdentity": "old", "renewTime": "2020-01-01T00:00:00.000000Z"},
    }
    await world.temporarily(world.hub, abandoned)
    assert (await world.hub.hubq.json("status"))["warnings"] == []


@pytest.mark.slow
async def test_drain_warns_of_a_config_map_that_only_its_worker_has_and_ends_as_drained(world):
    hub = world.hub
    await world.dispatch(east=1, west=1)
    restoring(world, "east")
    await world.east.kubectl("create", "configmap", "data")
    job = await hub.submit("train", volumes=[{"name": "a", "configMap": {"name": "data"}}])
    assert await job.running() is world.east

    warning = f"Job {world.name}/train fits on no other worker (west lacks ConfigMap data)"
    assert warning in await hub.hubq("drain", "east", "--dry-run")
    assert job.workload.cycle == 1
    assert warning in await hub.hubq("drain", "east")
    assert (await row(world, "workers", "east"))["health"] == "Drained"


async def test_doctor_finds_an_operator_that_is_too_old(world):
    old = small_crd(PyTorchJob)
    policy = {"type": "object", "properties": {"suspend": {"type": "boolean"}}}
    spec = {"type": "object", "properties": {"runPolicy": policy}}
    schema = {"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}}
    old["spec"]["versions"][0]["schema"] = schema
    await world.temporarily(world.north, old)

    async def fixes():
        found = await findings(world, "north")
        return [fix for problem, fix in found.items() if "too old" in problem]

    assert await eventually(fixes) == ["upgrade it and its CRDs to training-operator 1.9 or later"]
