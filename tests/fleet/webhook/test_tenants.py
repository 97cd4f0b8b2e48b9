"""What a careless tenant does stops no other, and gets no more than its quota."""

import json

import pytest

from dispatcher.api import names
from dispatcher.api.conditions import Why
from dispatcher.api.core import Lease
from dispatcher.api.meta import Key, encode, plain
from dispatcher.api.workload import Workload
from dispatcher.install import queues
from dispatcher.jobs.batch import BatchJob
from dispatcher.jobs.jobset import JobSet
from dispatcher.jobs.pod import PodJob
from dispatcher.kube.clock import wall_clock
from dispatcher.placement.cycle import state
from dispatcher.sandbox.processes import LOOPBACK, free_port
from tests.fleet.basics import eventually, pod_template
from tests.fleet.command import Hubq
from tests.fleet.operators import SCRIPTS
from tests.fleet.serving import submit_pod
from tests.fleet.submitted import Submitted


async def tenant_of(side):
    """Returns kubectl for someone with the role `edit`."""
    await side.kubectl("create", "rolebinding", "tenant", "--clusterrole=edit", "--user=tenant")

    async def kubectl(*arguments, stdin=None):
        return await side.kubectl("--as=tenant", *arguments, stdin=stdin, check=False)

    async def may_submit():
        return (await kubectl("auth", "can-i", "create", "jobs")).startswith("yes")

    await eventually(may_submit)
    return kubectl


def too_big(kind, name, labels=None, owners=()):
    template = pod_template(cpu=1000)
    metadata = {
        "name": name,
        "labels": {names.QUEUE: "queue"} | (labels or {}),
        "ownerReferences": plain(owners),
    }
    spec = {"template": template} if kind is BatchJob else template["spec"]
    return encode(kind.of({"metadata": metadata, "spec": spec}).document())


@pytest.mark.parametrize("where", ["hub", "east"])
async def test_no_label_owner_or_field_manager_gets_a_job_past_its_queue(world, where):
    side = getattr(world, where)
    await world.dispatch(hub=1, east=1)
    kubectl = await tenant_of(side)
    parents = {
        BatchJob: (await side.create(JobSet, "set", SCRIPTS[JobSet].spec)).created.as_owner(),
        PodJob: (await side.submit("job", cpu=9)).created.as_owner(),
    }
    parents = {kind: each.but(block_owner_deletion=False) for kind, each in parents.items()}
    for kind, parent in parents.items():
        create = ("create", "--field-manager=hubq", "--dry-run=server", "-o", "json", "-f", "-")
        marks = {names.WORKLOAD_UID: "x", names.ORIGIN: "multikueue"}
        for owners in ((), [parent.but(uid="stale")]):
            created = await kubectl(*create, stdin=too_big(kind, "big", marks, owners))
            assert created.startswith("{"), created
            assert kind.of(json.loads(created.partition("\nWarning:")[0])).suspended
        refusal = await kubectl(*create, stdin=too_big(kind, "big", marks, [parent]))
        assert f"only the operator of {parent.kind} {parent.name}" in refusal

    await submit_pod(side, "gated", cpu=9)
    patch = ("patch", "--field-manager=hubq", "--type=merge")
    owned = json.dumps({"metadata": {"ownerReferences": [plain(parents[BatchJob])]}})
    for target, change, answer in (
        ("job/job", '{"spec": {"suspend": false}}', "hubq keeps spec.suspend"),
        ("job/job", owned, "cannot become its controller"),
        ("pod/gated", '{"spec": {"schedulingGates": null}}', "only when the pod has quota"),
    ):
        assert answer in await kubectl(*patch, target, "-p", change)
    assert not any(each.pods and not each.pods[0].spec["schedulingGates"] for each in world.sides)


async def test_a_tenant_cannot_take_a_pod_out_of_its_quota_or_a_job_from_its_hub(world):
    await world.dispatch(east=1)
    job = await world.hub.submit("train")
    await job.running()
    kubectl, pod = await tenant_of(world.east), f"pod/{job.pods[0][1].name}"

    for target, label in (
        (pod, names.WORKLOAD_UID),
        (pod, "batch.kubernetes.io/controller-uid"),
        ("job/train", names.ORIGIN),
    ):
        assert "the labels that tie it" in await kubectl("label", target, f"{label}-")
        assert "labeled" in await kubectl("label", "--overwrite", target, f"note={len(label)}")


async def test_a_job_with_a_stale_owner_or_one_with_a_slash_is_queued_and_frees_its_quota(world):
    hub = world.hub
    await world.dispatch(hub=1, east=1)
    first = await hub.submit("first")
    await first.running()
    await hub.kubectl("create", "configmap", "pipeline")
    uid = await hub.kubectl("get", "configmap/pipeline", "-o", "jsonpath={.metadata.uid}")
    # This second owner keeps the garbage collector away.
    certificates = {"apiVersion": "v1", "kind": "ConfigMap", "name": "pipeline", "uid": uid}
    stale = plain(first.created.as_owner().but(uid="stale"))
    metadata = {"namespace": world.name, "ownerReferences": [stale, certificates]}
    own = {"name": "child", "labels": {names.QUEUE: "queue"}}
    child = BatchJob.of({"metadata": metadata | own, "spec": {"template": pod_template(runs=0)}})
    child = Submitted(hub, await hub.client.create(child))
    await child.says("Waiting")

    slashed = metadata | {
        "name": "slashed",
        "ownerReferences": [stale | {"name": "a/b"}, certificates],
    }
    spec = first.workload.with_spec(priority=1).document()["spec"]
    await hub.client.create(Workload.of({"metadata": slashed, "spec": spec}))
    await first.finish()
    assert (await child.ended()).succeeded
    await hub.sees(Workload, "slashed", lambda found: found is None)


@pytest.mark.parametrize("queue", [None, "queue"])
@pytest.mark.slow
async def test_the_largest_job_ends_no_watch(world, queue):
    """A server's JSON spells each `<` with six bytes."""
    await world.dispatch(east=2)
    template = pod_template(runs=0)
    template["spec"]["containers"][0]["env"] = [{"name": "X", "value": "<" * 800_000}]
    huge = await world.hub.submit("huge", queue, job={"template": template, "suspend": True})
    if queue:
        await eventually(lambda: huge.job and names.STATUS in huge.job.annotations)
    assert (await (await world.hub.submit("plain", runs=0)).ended()).succeeded
    assert "cannot watch" not in world.log(world.hub) + world.log(world.east)


@pytest.mark.slow
async def test_a_deeply_nested_job_and_one_from_the_year_9999_end_no_watch(world):
    await world.dispatch(east=9)
    deep = b'{"a":' * 5000 + b"1" + b"}" * 5000
    metadata = {"name": "deep", "labels": {names.QUEUE: "queue"}}
    document = JobSet.of({"metadata": metadata, "spec": SCRIPTS[JobSet].spec | {"x": "DEEP"}})
    path = f"/apis/{JobSet.resource.api_version}/namespaces/{world.name}/jobsets"
    source = encode(document.document()).replace(b'"DEEP"', deep)
    await world.hub.kubectl("create", "--raw", path, "-f", "-", stdin=source)
    late = await world.hub.submit("late", cpu=1000)
    await late.says("Waiting")
    far = '{"status": {"requeueState": {"requeueAt": "9999-12-31T23:59:59Z"}}}'
    patch = ("--subresource=status", "--type=merge", "-p", far)
    await world.hub.kubectl("patch", f"workload/{late.workload.name}", *patch)

    assert (await (await world.hub.submit("plain", runs=0)).ended()).succeeded
    await world.east.sees(JobSet, "deep", lambda found: found and not found.suspended)
    assert "cannot watch" not in world.log(world.hub) + world.log(world.east)


@pytest.mark.slow
async def test_a_webhook_that_is_down_in_one_namespace_holds_up_no_other(world):
    hub, lab = world.hub, world.named("lab")
    await world.dispatch(hub=30, east=30)
    await hub.apply(queues.namespace(lab), queues.local_queue("queue", lab, world.name))
    rule = {"apiGroups": [names.KUEUE_GROUP], "apiVersions": ["*"], "operations": ["UPDATE"]}
    webhook = {
        "name": "down.example.com",
        "clientConfig": {"url": f"https://{LOOPBACK}:{free_port()}/"},
        "rules": [rule | {"resources": ["workloads/status", "localqueues/status"]}],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": lab}},
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
    }
    configuration = {
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": lab},
        "webhooks": [webhook],
    }
    world.cleanups.push_async_callback(hub.kubectl, "delete", "jobs", "--all", "-n", lab)
    await world.temporarily(hub, configuration)

    async def is_down():
        change = (
            "--subresource=status",
            "--type=merge",
            "--dry-run=server",
            "-p",
            '{"status": {}}',
        )
        return "down.example" in await hub.kubectl(
            "patch", "-n", lab, "lq/queue", *change, check=False
        )

    await eventually(is_down)
    for n in range(20):
        metadata = {"name": f"job-{n}", "namespace": lab, "labels": {names.QUEUE: "queue"}}
        await hub.client.create(
            BatchJob.of({"metadata": metadata, "spec": {"template": pod_template()}})
        )

    async def is_explained():
        last = await hub.client.get(BatchJob, Key(lab, "job-19"))
        return "down.example.com" in last.annotations.get(names.STATUS, "")

    await eventually(is_explained)
    await (await hub.submit("train")).running()
    assert "down.example.com" in world.log(hub)


async def test_a_job_whose_record_cannot_be_read_runs_on_and_says_so(world):
    await world.dispatch(east=1)
    job = await world.hub.submit("train")
    await job.running()
    readable = job.workload.condition(state.CONDITION).message

    async def store(text):
        why = Why("Recorded", text)
        await job.edit_workload(
            lambda w: w.with_condition(state.CONDITION, True, why, wall_clock()), status=True
        )

    await store(readable.replace("Redispatch", "Checkpoint"))
    await eventually(lambda: "Checkpoint" in job.job.annotations.get(names.PROBLEM, ""))
    assert "hubq cannot read Workload" in await world.hub.hubq("explain", "-n", world.name, "train")
    await store(readable)
    await eventually(lambda: names.PROBLEM not in job.job.annotations)
    await job.finish()
    assert (await job.ended()).succeeded and len(job.pods_ever) == 1


@pytest.mark.slow
async def test_a_clone_on_a_worker_and_the_real_job_are_both_left_alone(world):
    east = world.east
    await world.dispatch(east=1)
    job = await world.hub.submit("train")
    await job.running()
    (real,) = east.jobs
    world.written_off.add("east")  # the clone's pod has the real one's labels
    labels = {key: value for key, value in real.labels.items() if key != names.QUEUE}
    clone = real.recreated(real.metadata.but(labels=labels), {}).with_suspend(False)
    fresh = clone.with_metadata(name="a-clone", uid="", resource_version="")
    clone = await east.client.create(fresh)
    await eventually(lambda: len(east.pods) == 2)
    await world.quiet()
    assert (len(east.jobs), job.workload.cycle) == (2, 1)

    await job.delete()
    await eventually(lambda: not job.workload and [each.uid for each in east.jobs] == [clone.uid])
    assert [(pod.owner.name, pod.deleting) for pod in east.pods] == [("a-clone", False)]
    await east.client.delete(clone)


@pytest.mark.slow
async def test_two_hubs_with_one_origin_share_a_worker_and_are_told(world, yard):
    hub, east, twin = world.hub, world.east, await yard.plane("twin")
    await world.dispatch(east=2)
    await twin.install({})
    await twin.start_program({})
    ours = await hub.submit("ours")
    await ours.running()

    joining = ("--worker-kubeconfig", east.plane.kubeconfig, "--queue", f"{world.name}/queue")
    await twin.apply(queues.cluster_queue("fleet", {"cpu": 1}, ["fleet"]))
    assert "another hub" in await Hubq(twin.kubeconfig)("join", "east", *joining)
    metadata = {"name": "theirs", "namespace": world.name, "labels": {names.QUEUE: "queue"}}
    theirs = BatchJob.of({"metadata": metadata, "spec": {"template": pod_template()}})
    world.written_off.add("east")  # the record lacks the other hub
    theirs = await twin.client.create(theirs)
    await eventually(lambda: len(east.pods) == 2)
    found = (await hub.hubq.json("doctor"))["findings"]
    assert [each["where"] for each in found if "another hub" in each["problem"]] == ["east"]
    assert (ours.workload.cycle, [pod.deleting for pod in east.pods]) == (1, [False, False])

    await twin.client.delete(theirs)
    await eventually(
        lambda: [each.name for each in east.jobs] == ["ours"] and len(east.workloads) == 1
    )
    twin.process.kill()
    await east.client.delete(await east.client.get(Lease, Key("kueue-system", names.BEAT)))


@pytest.mark.slow
async def test_an_edit_of_a_workload_takes_effect_or_is_refused_with_the_way_to_do_it(world):
    await world.dispatch(hub=1, east=1)
    first = await world.hub.submit("first", priority="low")
    await first.running()
    second = await world.hub.submit("second", priority="low")
    await second.says("Waiting")
    patch = ("patch", f"workload/{second.workload.name}", "--type=merge", "-p")

    refusal = await world.hub.kubectl(*patch, '{"spec": {"queueName": "other"}}', check=False)
    assert f"spec.queueName follows the job's label {names.QUEUE}" in refusal
    await world.hub.kubectl(*patch, '{"spec": {"priority": 500}}')
    await second.running()
    assert second.workload.priority == 500
