"""Processes and API servers that die, and workers that meddle."""

import base64
import json
import signal
import ssl
from contextlib import asynccontextmanager
from random import Random

import anyio
import pytest
from aiohttp import web

from dispatcher.api import names
from dispatcher.api.queues import ClusterQueue
from dispatcher.api.workload import Workload
from dispatcher.jobs.batch import BatchJob
from dispatcher.kube.credentials import load_identity
from dispatcher.sandbox.plane import answers
from dispatcher.sandbox.processes import LOOPBACK, free_port
from tests.fleet.basics import UNKEPT, eventually
from tests.fleet.runtime.test_programs import start_another_agent

QUICK_LEASE = {"leaseDuration": "7s", "renewDeadline": "6s", "retryPeriod": "500ms"}


@pytest.mark.slow
async def test_every_job_runs_once_while_the_programs_are_killed_again_and_again(world):
    victims, random = [world.hub, world.east, world.west], Random(0)
    for side in victims:
        await side.restart({"leaderElection": {"leaderElect": False}})
    await world.dispatch(hub=7, east=3, west=3, annotations=UNKEPT)
    jobs, kills = [], 0

    with anyio.fail_after(240):
        while len(jobs) < 30 or not all(job.job and job.job.outcome for job in jobs):
            # In waves, or the jobs could all finish while one killed program starts.
            for number in range(30)[len(jobs) :][:5]:
                jobs.append(await world.hub.submit(f"job-{number}", runs=0.5))
            side = victims[kills % 3] if kills % 2 else world.hub
            await anyio.sleep(random.uniform(0.1, 1.5))
            side.kill_program()
            await side.start_program()
            kills += 1

    assert [(job.job.outcome.succeeded, len(job.pods_ever)) for job in jobs] == [(True, 1)] * 30
    await eventually(lambda: not any(side.copies for side in world.workers))


@pytest.mark.slow
async def test_a_standby_takes_over_from_a_frozen_leader_which_then_exits_without_writing(
    world, tmp_path
):
    east = world.east
    await east.restart({"leaderElection": QUICK_LEASE})
    await east.resize(1)
    first = await east.submit("first")
    await first.running()
    second = await east.submit("second")
    await second.says("Waiting")
    kubeconfig = east.plane.home / "hubq-agent.kubeconfig"
    standby, port = start_another_agent(world, tmp_path, kubeconfig, leaderElection=QUICK_LEASE)
    await standby.until(lambda: answers(f"http://{LOOPBACK}:{port}/readyz"))

    leader, frozen_at = east.plane.process.process, anyio.current_time()
    leader.send_signal(signal.SIGSTOP)
    try:
        await eventually(lambda: "leading" in standby.log.read_text())
        assert anyio.current_time() - frozen_at < 10  # the lease, and a busy machine
        await first.finish()
        await second.running()
        await world.quiet()
    finally:
        written = len(world.recorder.writes)
        leader.send_signal(signal.SIGCONT)
        await eventually(lambda: leader.poll() is not None)
        standby.process.terminate()
        await east.start_program()
    assert "could not renew the Lease" in world.log(east)
    assert (leader.returncode, len(world.recorder.writes)) == (1, written)


@pytest.mark.parametrize("cluster", ["hub", "east"])
@pytest.mark.slow
async def test_nothing_is_lost_when_an_api_server_restarts_and_its_watches_expire(world, cluster):
    side = getattr(world, cluster)
    # Or it would give up its lead, as it should, if the server were slow to return.
    await side.restart({"leaderElection": {"leaderElect": False}})
    await world.dispatch(east=2)
    stays, ends = [await world.hub.submit(name) for name in ("stays", "ends")]
    for job in (stays, ends):
        await job.running()
    waits = await world.hub.submit("waits")
    await waits.says("east: needs")

    world.api_server_restarted = True
    side.plane.api_server.kill()
    if side is world.hub:
        await ends.finish()
    await side.plane.run_api_server(world.fleet.etcd_port)
    await ends.finish()

    await eventually(lambda: ends.job.outcome, seconds=90)
    await eventually(lambda: waits.pods, seconds=90)
    assert [job.workload.cycle for job in (stays, ends)] == [1, 1]
    assert [len(job.pods_ever) for job in (stays, ends, waits)] == [1, 1, 1]


@asynccontextmanager
async def meddling(world, side, response):
    """A webhook on that worker, which gives this response to each Job of the test's namespace."""

    async def admit(request):
        review = await request.json()
        return web.json_response(
            review | {"response": {"uid": review["request"]["uid"]} | response}
        )

    app, port, plane = web.Application(), free_port(), side.plane
    app.router.add_post("/", admit)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    load_identity(tls, *plane.pair)
    runner = web.AppRunner(app, shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, LOOPBACK, port, ssl_context=tls).start()
    rule = {"apiGroups": ["batch"], "apiVersions": ["v1"], "resources": ["jobs"]}
    webhook = {
        "name": "meddles.example.com",
        "clientConfig": {
            "url": f"https://{LOOPBACK}:{port}/",
            "caBundle": base64.b64encode(plane.pair.certificate).decode(),
        },
        "rules": [rule | {"operations": ["CREATE"]}],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": world.name}},
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
    }
    configuration = {
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "MutatingWebhookConfiguration",
        "metadata": {"name": world.name},
        "webhooks": [webhook],
    }
    try:
        await world.temporarily(side, configuration)
        await side.heeds(lambda said: "meddled" in said)
        yield
    finally:
        await runner.cleanup()


def rewrites(field, value):
    patch = [{"op": "add", "path": f"/spec/template/spec/{field}", "value": value}]
    encoded = base64.b64encode(json.dumps(patch).encode()).decode()
    return {"allowed": True, "patchType": "JSONPatch", "patch": encoded, "warnings": ["meddled"]}


@pytest.mark.parametrize(
    ("response", "reason"),
    [
        (rewrites("containers/0/env", [{"name": "REGION", "value": "east"}]), None),
        (
            rewrites("containers/0/resources", {"requests": {"cpu": 9}}),
            "its pods' resources differ",
        ),
        ({"allowed": False, "status": {"message": "meddled: no owner label"}}, "no owner label"),
    ],
    ids=["harmlessly", "to more resources", "refused"],
)
@pytest.mark.slow
async def test_a_job_that_a_workers_webhook_rewrites_runs_or_moves_on(world, response, reason):
    await world.dispatch(east=1, west=0)
    await world.cleanups.enter_async_context(meddling(world, world.east, response))
    job = await world.hub.submit("train")
    if reason is None:
        assert await job.running() is world.east
        assert job.pods[0][1].spec["containers"][0]["env"] == [{"name": "REGION", "value": "east"}]
        return
    await job.says("east: ", reason)
    await world.west.resize(1)
    assert await job.running() is world.west
    await world.east.holds_nothing("queue")
    await world.hub.sees(
        ClusterQueue, world.name, lambda found: found.status.reserving_workloads == 1
    )


@pytest.mark.parametrize("how", ["deactivated", "orphaned"])
@pytest.mark.slow
async def test_the_agent_alone_stops_a_fence_job_within_the_grace_that_the_hub_knows(world, how):
    east, longer = world.east, rewrites("terminationGracePeriodSeconds", 600)
    await world.dispatch(east=1)
    await world.cleanups.enter_async_context(meddling(world, east, longer))
    fenced = {names.ON_WORKER_LOST: "Fence"}
    job = await world.hub.submit(
        "train", annotations=fenced, stops=600, terminationGracePeriodSeconds=1
    )
    await job.running()

    await world.hub.stop_program()
    try:
        if how == "orphaned":
            await east.client.delete(east.jobs[0], propagation="Orphan")
        else:
            await east.edit_spec(Workload, east.workloads[0].name, active=False)
        await eventually(lambda: not job.pods)
        await job.delete()
    finally:
        await world.hub.start_program()


@pytest.mark.slow
async def test_a_job_deleted_with_its_copy_is_dispatched_again_once_its_pods_are_gone(world):
    await world.dispatch(east=2)
    job = await world.hub.submit("train", stops=2)
    await job.running()

    for each in world.east.copies:
        await world.east.client.delete(each)
    await job.says("Stopping on worker east", "was deleted")
    await eventually(lambda: len(job.pods_ever) == 2)
    await job.running()


@pytest.mark.slow
async def test_an_indexed_job_that_is_evicted_part_way_completes_on_the_hub(world):
    await world.dispatch(east=4)
    indexed = {"completionMode": "Indexed", "completions": 12, "parallelism": 4}
    job = await world.hub.submit("sweep", job=indexed)
    await job.running(pods=4)
    await job.finish()
    await eventually(lambda: job.job.at("status.completedIndexes") == "0-3")

    await (await world.east.submit("urgent", priority="high", cpu=4, runs=0)).ended()
    await eventually(lambda: job.workload.cycle == 2 and job.workload.admitted)
    for done in ("0-3", "0-7"):
        await eventually(lambda done=done: job.job.at("status.completedIndexes") == done)
        await job.running(pods=4)
        await job.finish()

    assert (await job.ended()).succeeded
    finished = await world.hub.get(BatchJob, "sweep")
    assert (finished.at("status.succeeded"), finished.at("status.completedIndexes")) == (12, "0-11")
    assert "WriteRefused" not in [each.reason for each in await world.hub.events("sweep")]


async def test_a_stray_of_this_hub_is_swept_and_another_hubs_is_not(world):
    await world.dispatch(east=1)
    marks = {names.HUB_WORKLOAD: "long-gone", names.CYCLE: "1"}
    world.written_off.add("east")
    ours, theirs = [
        await world.east.submit(
            origin, labels=marks | {names.ORIGIN: origin}, job={"suspend": True}, cpu=9
        )
        for origin in ("multikueue", "other-hub")
    ]
    await eventually(lambda: theirs.job and not ours.job)
    await world.quiet()
    await theirs.delete()


@pytest.mark.slow
async def test_a_worker_that_resizes_every_job_runs_it_and_the_hub_charges_that_size(world):
    """As GKE Autopilot does."""
    await world.dispatch(east=4)
    larger = rewrites("containers/0/resources", {"requests": {"cpu": 2}})
    await world.cleanups.enter_async_context(meddling(world, world.east, larger))
    job = await world.hub.submit("train")

    await job.running()
    (charged,) = job.workload.status.admission.pod_set_assignments
    assert str(charged.resource_usage["cpu"]) == "2"


@pytest.mark.slow
async def test_an_eviction_that_waits_for_a_pod_on_a_silent_node_says_what_to_do(world):
    await world.dispatch(east=1)
    job = await world.hub.submit("train", terminationGracePeriodSeconds=1)
    await job.running()

    world.fleet.kubelet.process.send_signal(signal.SIGSTOP)
    try:
        await job.set_active(False)
        await job.says("Stopping on worker east", "kubectl delete node stand-in")
    finally:
        world.fleet.kubelet.process.send_signal(signal.SIGCONT)
    await job.says("Waiting")
