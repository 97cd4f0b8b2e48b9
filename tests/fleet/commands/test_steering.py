"""A researcher with the role `edit` submits, steers and follows jobs."""

import json

import pytest
import yaml

from dispatcher.api import history, names
from dispatcher.api.meta import encode
from dispatcher.install import queues
from dispatcher.jobs.batch import BatchJob
from dispatcher.jobs.pod import PodJob
from tests.fleet.basics import eventually, pod_template
from tests.fleet.command import Hubq
from tests.fleet.commands.researcher import Researcher
from tests.fleet.jobs.test_ml_jobs import dispatch, every_kind, report, started, suspended
from tests.fleet.operators import SCRIPTS


@pytest.fixture
async def ann(world, tmp_path):
    return await Researcher.of(world, tmp_path)


def manifest(name, annotations=None, labels=None, **spec):
    metadata = {"name": name, "labels": {names.QUEUE: "queue", **(labels or {})}}
    spec = {"template": pod_template(), "suspend": True} | spec
    return encode(
        BatchJob.of(
            {"metadata": metadata | {"annotations": annotations or {}}, "spec": spec}
        ).document()
    )


@pytest.mark.slow
async def test_a_job_is_held_resumed_and_moved_and_its_manifest_undoes_nothing(world, ann):
    await world.dispatch(east=1, west=1)
    train = await world.hub.submit("train", labels={"study": "a"})
    await train.running()
    again = ("apply", "--server-side", "--force-conflicts", "-f", "-")

    assert await ann.hubq("hold", "-l", "study=a") == "job/train is held.\n"
    await ann.kubectl(*again, stdin=manifest("train", backoffLimit=0))
    await train.says("it is held")
    assert train.pods == [] and (await ann.row("train"))["reason"] == "Held"
    assert (
        await ann.hubq.run("wait", "job/train", "--for", "running", "--timeout", "0s")
    ).returncode == 124

    await ann.hubq("resume", "job/train")
    await ann.kubectl(*again, stdin=manifest("train", backoffLimit=0))
    assert "job/train runs on worker" in await ann.hubq("wait", "train", "--for=running")

    first = await train.running()
    assert "none of its workers (east, west)" in await ann.hubq.fails(
        "move", "train", "--to", "wets"
    )
    await ann.hubq("move", "job/train")
    await eventually(lambda: train.workload.cycle == 3)
    assert await train.running() is not first
    await ann.hubq("move", "job/train", "--to", first.name)
    assert f"runs on worker {first.name}" in await ann.hubq("wait", "train", "--for=running")
    await ann.hubq("move", "job/train")
    assert first.name not in await ann.hubq("wait", "train", "--for=running")

    assert "only high, low, urgent" in await ann.hubq.fails("priority", "train", "hihg")
    (result,) = (await ann.hubq.json("priority", "job/train", "high"))["jobs"]
    await eventually(lambda: train.workload.priority == 10)
    assert result["changed"] and train.workload.cycle == 5


@pytest.mark.slow
async def test_a_sweep_is_run_followed_and_waited_for(world, ann):
    await world.dispatch(hub=2, east=2)
    run = "run", "--image", "any", "--cpus", "1"

    done = await ann.hubq.run(
        *run, "--array", "3", "--name", "sweep", "--follow", "--", "sleep", "1"
    )

    assert done.returncode == 0, done.stderr
    prefixes = {line.split()[0].rpartition("-")[0] for line in done.stdout.splitlines()}
    assert (
        prefixes == {"[sweep-0", "[sweep-1", "[sweep-2"} and done.stdout.count("exited with 0") == 3
    )
    row = await ann.row("sweep")
    assert (row["progress"], row["user"]) == ({"done": 3, "total": 3}, ann.username) and row[
        "secondsRun"
    ] > 0
    lines = (
        await ann.hubq("logs", "sweep", "--all-pods", "--timestamps", "--since=1h", "-o", "json")
    ).splitlines()
    assert len(lines) == 6 and json.loads(lines[0]).keys() == {"pod", "time", "line"}
    assert await ann.hubq("logs", "sweep", "--since=1s") == ""
    forged = {"labels": {names.QUEUE: None}, "annotations": {names.SUBMITTED_BY: "the-boss"}}
    await ann.kubectl("patch", "job", "sweep", "-p", json.dumps({"metadata": forged}))
    assert "the-boss" not in await ann.kubectl("get", "job", "sweep", "-o", "json")

    await world.hub.submit("broken", runs=0, exits=3)
    line = await ann.hubq.fails("wait", "sweep", "broken")
    assert (
        "job/broken has failed on worker east: Job has reached the specified backoff limit" in line
    )
    await world.hub.submit("endless")
    done = await ann.hubq.run("wait", "endless", "broken")
    assert done.returncode == 1 and "job/broken has failed" in done.stderr
    assert (await ann.hubq.run("wait", "job/absent")).returncode == 3


@pytest.mark.slow
async def test_run_prints_what_it_would_submit_warns_and_ends_at_the_time_limit(world, ann):
    await world.dispatch(hub=8, east=2, west=4)
    run = "run", "--image", "any"
    printed = await ann.hubq(
        *run, "--gpus=8", "--time=1h", "--dry-run", "--", "python", "train.py", "$(HOME)"
    )
    job = yaml.safe_load(printed)
    (container,) = job["spec"]["template"]["spec"]["containers"]
    assert job["metadata"]["generateName"] == "train-" and container["command"][-1] == "$$(HOME)"
    assert job["metadata"]["labels"] == {names.QUEUE: "queue", names.MAX_EXECUTION_TIME: "3600"}
    assert container["resources"]["limits"] == {"nvidia.com/gpu": "8"} and world.hub.jobs == []
    assert "has no flavor h100, only default-flavor" in await ann.hubq.fails(*run, "--flavor=h100")

    unmarked = await ann.hubq.json(
        *run[:1], "-o", "json", *run[1:], "--dry-run", "train", "--gpus=2"
    )
    assert "--gpus=2" in unmarked["spec"]["template"]["spec"]["containers"][0]["command"]
    assert (await ann.hubq.run(*run, "--memory=16m")).returncode == 2
    assert "lwo does not exist, only high" in await ann.hubq(*run, "--priority=lwo")
    assert "can give at most" in await ann.hubq(*run, "--cpus=9")
    done = await ann.hubq.run(*run, "--time=2s", "-f", "--name=slow", "--", "sleep", "999")
    assert done.returncode == 1 and "warning" not in done.stderr
    assert "job/slow has failed: It ran for its maximum execution time of 2 s" in done.stderr


@pytest.mark.slow
async def test_a_researcher_sees_her_own_queue_and_her_true_place_and_no_other_team(world, ann):
    hub, other = world.hub, world.named("other")
    await world.dispatch(hub=2, east=2)
    await hub.apply(queues.namespace(other), queues.local_queue("queue", other, world.name))
    world.cleanups.push_async_callback(hub.kubectl, "delete", "namespace", other, "--wait=false")
    await (await hub.submit("running", cpu=2)).running()
    for name in ("secret-1", "secret-2"):
        await hub.kubectl("create", "-n", other, "-f", "-", stdin=manifest(name))
    forged = {names.SUBMITTED_BY: "the-boss"}
    await ann.kubectl("create", "-f", "-", stdin=manifest("mine", forged, {"study": "a"}))
    await ann.kubectl("annotate", "job", "mine", "--overwrite", f"{names.SUBMITTED_BY}=the-boss")

    async def is_counted():
        return (await ann.hubq.json("status"))["localQueues"][0]["waitingInAll"] == 3

    await eventually(is_counted)
    status, listing, why = [
        await ann.hubq(*each) for each in (["status"], ["jobs"], ["explain", "mine"])
    ]
    rows = [" ".join(line.split()) for line in (status + listing).splitlines()]
    assert "queue 1 1 cpu 2 2 0" in rows and "job/mine Waiting sa:ann 0 - #3 no free quota" in rows
    assert "number 3 of 3" in why and "It has waited for" in why
    assert "It preempts nobody: no job in its ClusterQueue has a lower priority" in why
    assert "secret" not in status + listing + why
    assert max(map(len, (status + listing).splitlines())) <= 80
    for flags, wanted in (
        (["--state", "running"], ["running"]),
        (["--user", ann.username], ["mine"]),
        (["--user", "sa:ann"], ["mine"]),
        (["--worker", "east", "--queue", "queue"], ["running"]),
        (["-l", "study in (a)"], ["mine"]),
    ):
        assert [row["name"] for row in (await ann.hubq.json("jobs", *flags))["jobs"]] == wanted

    assert "`hubq jobs` lists" in await ann.hubq.fails("explain", "secret-1")
    assert f"there is one in {world.name}" in await ann.hubq.fails("explain", "mine", "-n", other)
    for part in ("jobs", "queues", "standing"):
        for scope in (f"namespaces/{other}/", ""):
            path = f"/apis/{names.LOGS_API}/{scope}overviews/{part}"
            assert "may not list" in await ann.kubectl("get", "--raw", path, check=False)


@pytest.mark.slow
async def test_jobs_are_watched_completed_in_a_shell_and_listed_without_a_manager(world, ann):
    await world.dispatch(hub=1, east=1)
    async with ann.hubq.started("jobs", "-w") as watch:
        await watch.prints("WHERE OR WHY")
        train = await world.hub.submit("train")
        await watch.prints("Running")
        await train.delete()
        await watch.prints("Deleted")

    await (await world.hub.submit("tune")).running()
    await (await world.hub.submit("late")).says("Waiting")
    for words in (
        "hubq hold job/t",
        "hubq logs job/t",
        f"hubq --kubeconfig {ann.kubeconfig} wait job/t",
    ):
        shell = {
            "_HUBQ_COMPLETE": "complete_bash",
            "COMP_WORDS": words,
            "COMP_CWORD": str(words.count(" ")),
        }
        assert await Hubq(ann.kubeconfig, shell)() == "job/tune\n"

    async with world.hub.without_program():
        late = await ann.row("late")
        assert (late["state"], late["position"]) == ("Waiting", None)
        assert "the manager does not answer" in await ann.hubq("status")


async def test_kubectl_warns_of_a_job_that_no_worker_could_ever_fit(world, ann):
    await world.dispatch(hub=10**6, east=1)

    async def warning():
        huge = manifest("huge", parallelism=10, template=pod_template(cpu=10**4))
        said = await ann.kubectl("create", "--dry-run=server", "-f", "-", stdin=huge)
        return "Warning" in said and said

    assert "needs 100000 cpu at once, and the largest worker, east, can give" in await eventually(
        warning
    )
    assert "Warning" not in await ann.kubectl(
        "create", "--dry-run=server", "-f", "-", stdin=manifest("small")
    )


@pytest.mark.slow
async def test_a_bare_pod_that_is_held_or_moved_runs_again(world, ann):
    await world.dispatch(east=1, west=1)
    template = pod_template()
    pod = await world.hub.create(
        PodJob, "solo", template["spec"], annotations=template["metadata"]["annotations"]
    )
    await ann.hubq("wait", "pod/solo", "--for=running")

    await ann.hubq("hold", "pod/solo")
    await world.hub.sees(PodJob, "solo", lambda found: found.reported.phase == "Pending")
    await ann.hubq("resume", "pod/solo")
    await ann.hubq("wait", "pod/solo", "--for=running")
    first = await pod.running()
    await ann.hubq("move", "pod/solo")
    await eventually(lambda: pod.workload.status.cluster_name not in ("", first.name))
    await pod.running()
    assert [each.reason for each in history.past_cycles(pod.workload)] == [
        "DeactivatedDueToHeld",
        "Moved",
    ]

    await pod.finish()
    assert "has succeeded" in await ann.hubq("wait", "pod/solo")


@pytest.mark.slow
@every_kind
async def test_every_kind_is_held_resumed_and_waited_for(world, kind):
    hubq, script, east = world.hub.hubq, SCRIPTS[kind], world.east
    await dispatch(world, east=9)
    job = await world.hub.create(kind, "train", script.spec)
    named = f"{kind.resource.kind.lower()}/train", "-n", world.name
    first = await started(east, job)
    await report(east, job, script.ready)
    await hubq("wait", *named, "--for=running")

    await hubq("hold", *named)
    await suspended(east, job)
    await report(east, job, script.suspended)
    await job.says("it is held")
    await hubq("resume", *named)

    assert (await started(east, job)).uid != first.uid
    if script.failed:
        await report(east, job, script.failed)
        assert "has failed on worker east" in await hubq.fails("wait", *named)
    await job.delete()
    await east.kubectl("delete", kind.resource.kind, "train", "--ignore-not-found")
