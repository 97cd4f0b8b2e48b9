"""`hubq history` and `usage`, and `explain` and `logs` for a job that is gone."""

import csv
import json
import ssl

import aiohttp
import pytest

from dispatcher.api import names
from dispatcher.api.core import Namespace
from dispatcher.api.meta import Key
from dispatcher.api.pods import Pod
from dispatcher.install import queues
from dispatcher.sandbox import kubelet, pod_log
from tests import postgresql
from tests.fleet.basics import UNKEPT, eventually
from tests.fleet.commands.researcher import Researcher
from tests.fleet.history.switch import turn_on
from tests.fleet.telemetry.test_metrics import scrape


async def past(hubq, *arguments, count):
    async def listed():
        done = await hubq.run("history", "-o", "json", *arguments)
        found = json.loads(done.stdout) if done.returncode == 0 else None
        return found and len(found["jobs"]) == count and found

    return await eventually(listed)


@pytest.mark.slow
async def test_a_researcher_reads_up_on_a_job_that_was_preempted_and_is_gone(world, history, ann):
    hub = world.hub
    await world.dispatch(hub=2, east=2, annotations=UNKEPT)
    train = await hub.submit("train", cpu=2, stops=30, priority="low", labels={"sweep": "a"})
    await train.running()
    urgent = await hub.submit("urgent", cpu=2, priority="high", runs=1)
    await eventually(lambda: train.pods[0][1].deleting)
    ((side, pod),) = train.pods
    await side.edit(Pod, pod.name, lambda each: each.with_annotation(pod_log.LOG, "saved it"))
    assert "saved it" in await ann.hubq("logs", "job/train")
    await train.cut_short(kubelet.STOP_SECONDS)
    await urgent.ended()
    await train.running()
    await train.finish()
    await train.ended()
    await train.delete()

    (row,) = (await past(ann.hubq, "-l", "sweep=a", "--since", "1h", count=1))["jobs"]
    assert (row["state"], row["user"], row["cluster"], row["cycles"]) == (
        "Succeeded",
        "admin",
        "east",
        2,
    )
    await eventually(lambda: train.workload is None)
    explained = await ann.hubq("explain", "job/train")
    assert "has succeeded on worker east" in explained and "Preempted to make room" in explained
    assert row["traceId"] in explained
    assert "was charged 2 cpu" in await ann.hubq("explain", "job/train", "--cycle", 1)
    assert "saved it" in await ann.hubq("logs", "job/train", "--cycle", 1)
    assert (await ann.hubq.run("logs", "job/train", "--tail", 1)).stdout == "it exited with 0\n"

    (team,) = csv.DictReader((await ann.hubq.run("usage", "-o", "csv")).stdout.splitlines())
    assert (team["team"], team["runs"]) == (world.name, "3")
    assert 0 < float(team["cpu hours_lost"]) < float(team["cpu hours"])
    assert "may not list workloads" in await ann.hubq.fails("history", "-n", "default")


@pytest.mark.slow
async def test_a_namespace_that_is_made_again_does_not_show_the_old_ones_jobs(
    world, history, ann, tmp_path
):
    hub, name = world.hub, world.named("lab")

    async def make_namespace():
        await hub.apply(queues.namespace(name))
        account = f"--serviceaccount={world.name}:ann"
        await hub.kubectl("create", "rolebinding", "ann", "-n", name, "--clusterrole=edit", account)
        await hub.apply(queues.local_queue("queue", name, world.name))

    async def is_gone():
        return await hub.client.get(Namespace, Key("", name)) is None

    await hub.resize(1)
    await make_namespace()
    await ann.hubq(
        "run",
        "-n",
        name,
        "--name=old",
        "--queue=queue",
        "--image=a",
        "--follow",
        "--",
        "sleep",
        "1",
    )

    async def has_log():
        return (await ann.hubq.run("logs", "-n", name, "job/old", "--cycle=1")).returncode == 0

    await hub.kubectl("delete", "job", "old", "-n", name)
    await eventually(has_log)
    await hub.kubectl("delete", "namespace", name, "--wait=false")
    await eventually(is_gone, 120)
    assert "has succeeded" in await hub.hubq("explain", "-n", name, "job/old")
    await make_namespace()

    assert (await ann.hubq.json("history", "-n", name))["jobs"] == []
    assert "there is no Job" in await ann.hubq.fails("logs", "-n", name, "job/old")
    assert (await ann.hubq.json("usage", "-n", name))["rows"] == []
    assert "old" in {each["name"] for each in (await hub.hubq.json("history", "-A"))["jobs"]}


@pytest.mark.slow
async def test_the_kept_logs_need_the_right_to_read_logs_and_the_server_the_managers_key(
    world, history, tmp_path
):
    hub = world.hub
    await world.dispatch(east=1)
    job = await hub.submit("train", runs=0)
    await job.ended()
    await job.delete()
    await eventually(lambda: job.workload is None)
    bob = await Researcher.of(world, tmp_path, "bob")
    await hub.kubectl("delete", "rolebinding", "bob")
    await hub.kubectl("create", "role", "list", "--verb=get,list", "--resource=workloads,jobs")
    await hub.kubectl("create", "rolebinding", "bob", "--role=list", f"--user={bob.username}")
    await past(bob.hubq, count=1)
    assert "may not get pods/log" in await bob.hubq.fails("logs", "job/train")

    anyone = ssl.create_default_context()
    anyone.check_hostname, anyone.verify_mode = False, ssl.CERT_NONE
    async with aiohttp.ClientSession() as session:
        with pytest.raises(aiohttp.ClientError):
            url = f"https://127.0.0.1:{hub.plane.history_port}/history"
            await session.post(url, json={"namespaces": None, "query": {}}, ssl=anyone)


@pytest.mark.slow
async def test_in_postgresql_it_outlasts_an_outage_and_a_restart_and_admits_to_a_crash(world):
    hub, scope = world.hub, ("-n", world.name)
    await world.dispatch(east=2)
    assert "--history" in await hub.hubq.fails("history")

    async def come_and_go(name):
        job = await hub.submit(name, runs=1)
        await job.ended()
        await job.delete()
        await eventually(lambda: job.workload is None)

    async def is_behind():
        return any(s.name == "hubq_history_lag_seconds" and s.value > 15 for s in await scrape(hub))

    with postgresql.running() as database:
        await turn_on(world, {names.DATABASE_VARIABLE: database.url()})
        lasting = await hub.submit("lasting")
        await lasting.running()
        database.stop()
        await come_and_go("during")
        await eventually(is_behind)
        assert "its database cannot be used" in await hub.hubq.fails("usage")
        assert "the history does not answer" in (await hub.hubq.run("doctor")).stdout
        database.start()
        await past(hub.hubq, *scope, count=1)

        await hub.restart()
        await come_and_go("later")
        assert (await past(hub.hubq, *scope, count=2))["coverage"]["gaps"] == []

        hub.kill_program()
        await hub.start_program()
        await lasting.finish()
        assert len((await past(hub.hubq, *scope, count=3))["coverage"]["gaps"]) == 1
        assert "has a gap" in await hub.hubq("usage", *scope)
        assert [row["runs"] for row in (await hub.hubq.json("usage", *scope))["rows"]] == [3]
    assert postgresql.PASSWORD not in hub.plane.history_server.log.read_text() + world.log(hub)
