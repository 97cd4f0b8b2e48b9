"""What a researcher does from the hub alone: jobs, explain and logs."""

import ssl

import aiohttp
import pytest

from dispatcher.api import names
from dispatcher.api.core import ApiService
from dispatcher.api.documents import dig
from dispatcher.api.multikueue import MultiKueueConfig
from dispatcher.api.pods import Pod
from dispatcher.api.workload import Workload
from dispatcher.install import rbac
from dispatcher.jobs.batch import BatchJob
from dispatcher.kube import manifests
from dispatcher.kube.certificates import issue
from dispatcher.kube.clock import wall_clock
from dispatcher.kube.credentials import load_identity
from dispatcher.sandbox import kubelet, pod_log, servers
from tests.fleet.basics import eventually, pod_template
from tests.fleet.command import Hubq


@pytest.fixture
async def relaying(world):
    """The API server takes a moment to notice that a manager is back."""

    async def is_available():
        relay = await world.hub.get(ApiService, names.LOGS_SERVICE)
        return dig(relay.status, "conditions.0.status") == "True"

    await eventually(is_available)
    return world


async def person(world, directory, name, rules=None):
    """With these rules in the test's namespace, or else the role `view`."""
    who = rbac.service_account(world.named(name), "kueue-system")
    role = rbac.role(name, world.name, rules or [])
    binding = rbac.binding(role, who)
    if rules is None:
        binding["roleRef"] |= {"kind": "ClusterRole", "name": "view"}
    plane = world.hub.plane
    await plane.apply(who, role, binding)
    kubeconfig = plane.kubeconfig_with(await plane.token_of(world.named(name)))
    (directory / name).write_text(
        kubeconfig.replace("    user: hub", f"    user: hub\n    namespace: {world.name}")
    )
    return Hubq(directory / name)


def scripted(annotations, **pod):
    template = pod_template(**pod)
    template["metadata"]["annotations"] |= annotations
    return {"template": template}


@pytest.mark.slow
async def test_jobs_lists_state_position_and_cluster(world, tmp_path):
    hub = world.hub
    await world.dispatch(hub=2, east=1)
    await (await hub.submit("done", runs=0)).ended()
    await (await hub.submit("runs")).running()
    await (await hub.submit("placing")).says("east: ")
    await hub.submit("late")
    await hub.submit("sooner", priority="high", annotations={names.GATED_BY: "a.io/b"})
    await (await hub.submit("classless", priority="missing")).says("missing")
    researcher = await person(world, tmp_path, "researcher")

    listed = (await researcher.json("jobs"))["jobs"]
    assert {job["name"]: (job["state"], job["position"], job["cluster"]) for job in listed} == {
        "done": ("Succeeded", None, "east"),
        "runs": ("Running", None, "east"),
        "placing": ("Placing", None, None),
        "sooner": ("Waiting", 1, None),
        "late": ("Waiting", 2, None),
        "classless": ("Waiting", None, None),
    }
    table = [line.split() for line in (await hub.hubq("jobs", "-A")).splitlines()]
    assert table[0][:4] == ["NAMESPACE", "NAME", "STATE", "USER"]
    assert any(row[:3] == [world.name, "job/late", "Waiting"] and "#2" in row for row in table)
    assert "ask the cluster's admin" in await researcher.fails("jobs", "-A")
    assert "WorkloadPriorityClass missing" in await researcher("explain", "job/classless")


@pytest.mark.slow
async def test_explain_follows_a_job_from_waiting_to_its_second_cycle(world, tmp_path):
    east, west = world.east, world.west
    await world.dispatch(east=2, west=None)
    researcher = await person(world, tmp_path, "researcher")
    blocker = await east.submit("blocker", cpu=1)
    await blocker.running()
    train = await world.hub.submit("train", cpu=2)
    await train.says("1 free", "LocalQueue queue")

    lines = (await researcher("explain", "job/train")).splitlines()
    assert lines[0] == f"Job {world.name}/train has quota on the hub, and waits for a worker."
    assert lines[1] == "  east: needs 2 cpu, 1 free"
    assert lines[2].startswith("  west: ") and "LocalQueue queue" in lines[2]

    await blocker.delete()
    assert await train.running() == east
    await west.resize(2)
    await east.submit("urgent", cpu=2, priority="urgent")
    await train.says("Dispatched to worker west")

    explained = await researcher.json("explain", "job.batch/train")
    assert explained["summary"] == f"Job {world.name}/train runs on worker west."
    (past,) = explained["pastCycles"]
    assert (past["number"], past["cluster"]) == (1, "east") and "urgent" in past["message"]
    assert explained["traceId"] == train.workload.uid.replace("-", "")
    assert "there is no Job" in await researcher.fails("explain", "job/other")


@pytest.mark.slow
async def test_explain_says_what_is_wrong_with_the_pods_until_it_mends(world):
    hub, east = world.hub, world.east
    await world.dispatch(east=3)
    stuck = await hub.submit(
        "stuck", job=scripted({kubelet.WAITING: "ImagePullBackOff\x1b[2J[red]"})
    )
    broken = await hub.submit("broken", runs=0, exits=3)

    await stuck.says("Dispatched to worker east, where pod stuck-")
    said = await hub.hubq("explain", "-n", world.name, "stuck")
    assert "cannot start container main: ImagePullBackOff?[2J[red]" in said
    await eventually(lambda: broken.workload.holding("hubq.dev/PodTrouble"))
    said = await hub.hubq("explain", "-n", world.name, "broken")
    assert "has failed on worker east" in said and "container main exited with 3" in said

    ((_, pod),) = stuck.pods
    await east.edit(Pod, pod.name, lambda pod: pod.without_annotation(kubelet.WAITING))
    await eventually(lambda: stuck.job.annotations[names.STATUS] == "Dispatched to worker east")


async def test_explain_says_why_a_worker_creates_no_pod(world):
    await world.dispatch(east=1)
    await world.east.kubectl(
        "label", "namespace", world.name, "pod-security.kubernetes.io/enforce=restricted"
    )
    train = await world.hub.submit("train")

    await train.says("its Job has the warning FailedCreate", "violates PodSecurity")


async def test_logs_come_from_the_worker_for_those_who_may_read_pod_logs(relaying, tmp_path):
    world = relaying
    await world.dispatch(east=4)
    reading = rbac.allow("get list", [BatchJob, Workload, Pod])
    researcher, curious = (
        await person(world, tmp_path, "researcher"),
        await person(world, tmp_path, "curious", reading),
    )
    spec = scripted({pod_log.LOG: "loss 0.9\nloss 0.5"}) | {
        "completionMode": "Indexed",
        "completions": 2,
        "parallelism": 2,
    }
    spec["template"]["spec"]["containers"].append({"name": "helper", "image": "helper"})
    await (await world.hub.submit("train", job=spec)).running(pods=2)

    first, *rest = (await researcher("logs", "job/train")).splitlines()
    assert first.startswith("container main of pod train-0-") and "on east" in first
    assert rest == ["loss 0.9", "loss 0.5"]
    assert await researcher("logs", "train", "--tail", 1) == "loss 0.5\n"
    assert "container helper of pod train-1-" in await researcher(
        "logs", "train", "-c", "helper", "--index", 1
    )
    assert "only main, helper" in await researcher.fails("logs", "train", "-c", "x&follow=true")
    assert "the index 2" in await researcher.fails("logs", "train", "--index", 2)
    assert f"may not get pods/log in namespace {world.name}" in await curious.fails("logs", "train")


async def test_the_relay_believes_only_the_api_server(relaying):
    world, plane = relaying, relaying.hub.plane
    await world.dispatch(east=1)
    train = await world.hub.submit("train")
    await train.running()
    path = f"/apis/{names.LOGS_API}/namespaces/{world.name}/dispatches/{train.workload.name}/log"

    async def status(pair, query=""):
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
        if pair:
            load_identity(tls, *pair)
        admin = {"X-Remote-User": "admin", "X-Remote-Group": "system:masters"}
        async with (
            aiohttp.ClientSession() as session,
            session.get(
                f"https://127.0.0.1:{plane.webhook_port}{path}{query}", ssl=tls, headers=admin
            ) as reply,
        ):
            return reply.status

    proxy = [(plane.home / f"proxy.{part}").read_bytes() for part in ("crt", "key")]
    assert await status(proxy) == 200
    assert await status(proxy, "?tailLines=-5") == 400
    assert await status(None) == 401
    with pytest.raises(aiohttp.ClientError):
        await status(issue(servers.FRONT_PROXY, ["forged"], wall_clock()))


@pytest.mark.slow
async def test_following_waits_for_the_job_and_moves_with_it(relaying):
    world = relaying
    await world.dispatch(east=0, west=0)
    train = await world.hub.submit("train")

    async with world.hub.hubq.started("logs", "-n", world.name, "-f", "train") as logs:
        await logs.prints("Waiting for job/train")
        await world.east.resize(1)
        await logs.prints("started on east")
        await world.west.resize(1)
        await world.east.submit("urgent", priority="urgent")
        await logs.prints("started on west")
        await train.running()
        await train.finish()
        await logs.prints("it exited with 0")
        assert await logs.exit_code() == 0


@pytest.mark.slow
async def test_a_failure_can_be_read_for_as_long_as_it_is_kept(relaying):
    world, hub, east = relaying, relaying.hub, relaying.east
    await world.dispatch(hub=1, east=1)
    failed = await hub.submit("failed", runs=0, exits=3, job={"backoffLimit": 1})
    await failed.ended()
    await (await hub.submit("next")).running()

    last = await hub.hubq("logs", "-n", world.name, "failed")
    earlier = await hub.hubq("logs", "-n", world.name, "failed", "--previous")
    assert last.endswith("it exited with 3\n") and earlier.endswith("it exited with 3\n")
    assert last != earlier

    await hub.edit(
        MultiKueueConfig, world.name, lambda each: each.with_annotation(names.KEEP_FINISHED, "1s")
    )
    await eventually(lambda: [job.name for job in east.jobs] == ["next"])
    await eventually(lambda: len(world.recorder.current("east", Pod)) == 1)
    assert names.KEEP_FINISHED in await hub.hubq.fails("logs", "-n", world.name, "failed")


async def test_a_kept_job_gives_way_to_its_successor(world):
    await world.dispatch(east=1)
    first = await world.hub.submit("train", runs=0)
    await first.ended()
    await world.quiet()
    assert [job.name for job in world.east.jobs] == ["train"]

    await first.delete()
    second = await world.hub.submit("train")
    await second.running()
    assert second.workload.cycle == 1


async def test_a_job_that_runs_on_the_hub_has_its_log_there(world):
    await world.hub.resize(1)
    await (await world.hub.submit("local")).running()

    assert "started on hub" in await world.hub.hubq("logs", "-n", world.name, "local")


@pytest.mark.slow
async def test_without_the_relay_only_logs_are_missed(world):
    hub = world.hub
    await world.dispatch(east=1)
    await hub.restart({"hubq": {"logRelay": False}})
    assert await manifests.find(hub.client, rbac.role("hubq-logs", "", [])) is None
    await (await hub.submit("train")).running()

    assert "runs on worker east" in await hub.hubq("explain", "-n", world.name, "train")
    assert "this hub relays no logs" in await hub.hubq.fails("logs", "-n", world.name, "train")


@pytest.mark.slow
async def test_a_job_that_does_no_work_is_not_shown_as_simply_running(world, tmp_path):
    hub = world.hub
    await world.dispatch(east=3)
    stuck = await hub.submit("stuck", job=scripted({kubelet.WAITING: "ImagePullBackOff"}))
    idle = await hub.submit("idle", job={"parallelism": 0})
    absurd = await hub.submit("absurd", cpu="1e5000")
    await stuck.says("ImagePullBackOff")
    await idle.says("Dispatched")
    await absurd.says("more than Kubernetes can count")
    researcher = await person(world, tmp_path, "researcher")

    assert dict(line.split()[:2] for line in (await researcher("jobs")).splitlines()[1:]) == {
        "job/stuck": "Running,ImagePullBackOff",
        "job/idle": "Running,NoPodsWanted",
        "job/absurd": "Waiting",
    }
    assert "raise its parallelism" in await researcher("explain", "idle")


@pytest.mark.slow
async def test_previous_says_that_the_log_of_an_evicted_run_is_gone(relaying):
    world = relaying
    await world.dispatch(east=1)
    train = await world.hub.submit("train")
    await train.running()
    await (await world.east.submit("urgent", priority="urgent", runs=0)).ended()
    await train.running()

    line = await world.hub.hubq.fails("logs", "-n", world.name, "train", "--previous")
    assert "its run on worker east went with its pods at an eviction" in line
