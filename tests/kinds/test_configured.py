"""Kinds that a configuration adds, and what only TrainJobs need."""

import anyio
import pytest
import yaml

from dispatcher.api import names
from dispatcher.api.meta import plain
from dispatcher.api.workload import Workload
from dispatcher.jobs.base import Outcome
from dispatcher.jobs.kubeflow import PyTorchJob
from dispatcher.kube.clock import wall_clock
from dispatcher.kube.errors import Refused
from dispatcher.queueing import transitions
from tests import upstream
from tests.commands import path_of
from tests.fleet.basics import eventually, pod_template
from tests.fleet.submitted import Submitted
from tests.kinds.conftest import Pipeline
from tests.kinds.run import Run, dispatch, manifests_of
from tests.kinds.table import NAME, SETTINGS_MAP, Declared, templates

pytestmark = pytest.mark.slow
declared = pytest.mark.parametrize("row", ["declared"], indirect=True)


@declared
async def test_another_groups_job_shares_its_name_with_a_batch_job(world, row):
    await dispatch(world, east=9)
    run = await Run(world.hub, row).submit()
    await run.runs_on(world.east)
    assert (await (await world.hub.submit(NAME, runs=0)).ended()).succeeded
    listed = (await world.hub.hubq.json("jobs", "-n", world.name))["jobs"]
    states = {each["kind"]: each["state"] for each in listed}
    assert states == {"job": "Succeeded", "job.example.com": "Running"}


async def test_a_malformed_job_gets_a_reason_and_holds_up_no_other(world):
    await dispatch(world, east=9)
    task = {"name": "a", "template": pod_template()}
    with pytest.raises(Refused, match=r"spec\.tasks\.0\.replicas: Expected `int`"):
        await world.hub.create(Declared, "flawed", {"tasks": [task | {"replicas": "two"}]})

    job = await world.hub.create(Declared, "odd", {"tasks": [task]})
    await world.east.sees(Declared, "odd", lambda found: found and not found.suspended)
    odd = '{"status": {"running": "many"}}'
    await world.east.kubectl(
        "patch", "jobs.example.com/odd", "--subresource=status", "--type=merge", "-p", odd
    )
    await job.says("hubq cannot read the job", "status.running")
    assert (await (await world.hub.submit("plain", runs=0)).ended()).succeeded


async def test_a_path_that_the_crd_lacks_is_refused_with_its_place(world, tmp_path):
    upstream.path("job-crds/pytorchjobs.yaml")
    mistaken = plain(PyTorchJob.declaration) | {"suspend": "spec.runPolicy.suspended"}
    path = tmp_path / "config.yaml"
    off = {"health": {"healthProbeBindAddress": "0"}, "metrics": {"bindAddress": "0"}}
    local = {"webhook": {"host": "127.0.0.1"}}
    path.write_text(yaml.safe_dump({"hubq": {"kinds": [mistaken]}} | off | local))
    expected = "hubq.kinds[0].suspend: in PyTorchJob's CRD, spec.runPolicy has no field suspended"

    assert expected in await world.hub.hubq.fails("install", "hub", "--image=a", "--config", path)
    with anyio.fail_after(30):
        command = [path_of("hubq-manager"), "--kubeconfig", world.hub.plane.kubeconfig]
        done = await anyio.run_process([*command, "--config", path], check=False)
    assert done.returncode == 1 and expected in done.stderr.decode()


async def test_an_external_framework_is_copied_and_mirrored(world):
    """The test is the kind's own controller, which makes and finishes its Workloads."""
    hub, east, _ = world.sides
    await dispatch(world, east=9)
    pipeline = (await hub.create(Pipeline, NAME, {"managedBy": names.MULTIKUEUE, "a": 1})).created
    metadata = {"name": "own", "namespace": world.name, "ownerReferences": [pipeline.as_owner()]}
    spec = {"queueName": "queue", "podSets": [{"name": "main", "template": pod_template()}]}
    await hub.client.create(Workload.of(plain({"metadata": metadata, "spec": spec})))

    remote = await east.sees(Pipeline, NAME)
    assert remote.at("spec") == {"a": 1}
    sent = await east.sees(Workload, remote.prebuilt_workload, lambda found: found.admitted)
    owners = (remote.as_owner(),)
    await east.edit(Workload, sent.name, lambda w: w.with_metadata(owner_references=owners))

    for step in (1, 2):
        status = {"status": {"step": step}}
        await east.edit(Pipeline, NAME, lambda found, s=status: found.but_at(s), status=True)
        await hub.sees(Pipeline, NAME, lambda found, n=step: found.at("status.step") == n)
    await hub.hubq("wait", f"pipeline/{NAME}", "-n", world.name, "--for=running", "--timeout=30s")

    result = transitions.result(Outcome(True, "done"))
    await east.edit(
        Workload, sent.name, lambda w: transitions.finish(w, result, wall_clock()), True
    )
    await hub.hubq("wait", f"pipeline/{NAME}", "-n", world.name, "--timeout", "30s")
    await hub.client.delete(pipeline)
    await eventually(lambda: not east.workloads)
    await east.sees(Pipeline, NAME, lambda found: found is None)


@pytest.mark.parametrize("row", ["TrainJob"], indirect=True)
async def test_a_train_job_says_where_its_runtime_is_missing(world, row):
    hub, east, _ = world.sides
    await dispatch(world, east=9)
    runtime, job = row.objects(templates())
    run = await Run(hub, row).submit([runtime, job])
    await Submitted(hub, await hub.get(row.kind, NAME)).says(f"it has no TrainingRuntime {NAME}")

    (manifest,) = manifests_of(row, [runtime])
    await east.apply(manifest | {"metadata": manifest["metadata"] | {"namespace": world.name}})
    await run.runs_on(east)


@pytest.mark.parametrize("row", ["TrainJob", "declared"], indirect=True)
async def test_a_manifest_that_replaces_a_job_does_not_bring_it_back_to_the_hub(world, team, row):
    await world.hub.kubectl("create", "configmap", SETTINGS_MAP)
    run = await Run(world.hub, row).submit(None, {names.AVOID_CLUSTERS: "west-pool"})
    await run.runs_on(world.east)
    await world.hub.sees(row.kind, NAME, lambda found: not found.suspended)

    without = '{"spec": {"managedBy": null}}'
    await world.hub.kubectl("patch", row.reference, "--type=merge", "-p", without)
    assert (await world.hub.get(row.kind, NAME)).dispatchable
