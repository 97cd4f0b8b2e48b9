"""Every example of Kueue's is applied as it stands, but for its namespace."""

from pathlib import Path

import pytest

from dispatcher.api import names
from dispatcher.api.documents import dig
from dispatcher.api.meta import encode
from dispatcher.install import queues
from dispatcher.jobs import kinds
from tests import upstream
from tests.fleet.basics import eventually
from tests.kinds.conftest import DEVICES

pytestmark = pytest.mark.slow

RACK = "cloud.provider.com/topology-rack"
PLAIN, TAS = "admin/single-clusterqueue-setup", "tas/sample-queues"
# By the start of a job's path: the example with its queues, unless that is `PLAIN`.
QUEUES = {
    "admin/shared-quota-sample-job": "admin/shared-quota-setup",
    "dra/sample-dra-capacity": "dra/sample-dra-capacity-queues",
    "dra/sample-dra-counter": "dra/sample-dra-counter-queues",
    "dra/": "dra/sample-dra-queues",
    "jobs/sample-jobset-tas": TAS,
    "multikueue/dev": "multikueue/tas/worker-setup",
    "provisioning/": "provisioning/provisioning-setup",
    "serving-workloads/sample-leaderworkerset-tas": "tas/sample-gpu-queues",
    "tas/": TAS,
}
# What each of these is told instead of being started.
NOT_STARTED = {
    "dra/sample-dra-counter-job": "consumes the counter",
    "jobs/ray-job-autoscaling-sample": names.ELASTIC,
    "jobs/sample-xgboostjob": "must be of type integer,string",
    "jobs/sample-scalable-job": names.ELASTIC,
    "provisioning/sample-job": "sample-prov",
}
# What these expect someone to have made.
NEEDS = {
    "jobs/ray-job-sample": ("configmap", "ray-job-code-sample"),
    "jobs/sample-sparkapplication": ("serviceaccount", "spark"),
}
SOURCES = {
    "dra/sample-dra-counter-job": {"counter": {"name": "memory", "driver": "gpu.example.com"}},
    "dra/sample-dra-capacity-job": {"capacity": {"name": "memory", "driver": "gpu.example.com"}},
}
_ROOT = upstream.ROOT / "examples"
FILES = sorted(str(each.relative_to(_ROOT).with_suffix("")) for each in _ROOT.rglob("*.yaml"))
JOBS = [each for each in FILES if names.QUEUE in (_ROOT / f"{each}.yaml").read_text()]


def read(world, example):
    documents = upstream.documents(f"examples/{example}.yaml")
    for each in documents:
        if each["kind"] == "LocalQueue" or "namespace" in each["metadata"]:
            each["metadata"]["namespace"] = world.name
    return documents


async def set_up(side, documents):
    for each in documents:
        await side.kubectl("apply", "-f-", stdin=encode(each))
        if each["metadata"]["name"] != queues.FLAVOR:
            command = "delete", "--wait=false", "--ignore-not-found", "-f-"
            side.world.cleanups.push_async_callback(side.kubectl, *command, stdin=encode(each))


def nodes_for(flavor):
    """Return four nodes in two racks of one block, with the labels that the examples expect."""
    for number in range(4):
        labels = dig(flavor, "spec.nodeLabels") | {
            names.HOSTNAME: f"node-{number}",
            "cloud.provider.com/topology-block": "block",
            RACK: f"rack-{number // 2}",
        }
        size = {"cpu": "16", "memory": "64Gi", "pods": "110", "nvidia.com/gpu": "8"}
        yield {
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": f"node-{number}", "labels": labels},
            "status": {"allocatable": size, "conditions": [{"type": "Ready", "status": "True"}]},
        }


async def prepare(world, example, queue):
    """East gets the example's queues, and the hub one that dispatches anything there."""
    hub, east, _ = world.sides
    setup = read(
        world, next((q for start, q in QUEUES.items() if example.startswith(start)), PLAIN)
    )
    for each in setup:
        if each["kind"] == "LocalQueue":
            each["metadata"]["name"] = queue
        elif dig(each, "spec.topologyName"):
            await set_up(east, nodes_for(each))
            await east.kubectl("taint", "nodes", "-l", RACK, "node.kubernetes.io/not-ready-")
    await set_up(east, setup)
    if example in NEEDS:
        await east.kubectl("create", *NEEDS[example])
    await world.dispatch(east=None)
    quota = dict.fromkeys(("cpu", "memory", "nvidia.com/gpu", DEVICES["name"], "gpu.memory"), "1Ti")
    await hub.apply(
        queues.cluster_queue(world.name, quota, [world.name]),
        queues.local_queue(queue, world.name, world.name),
    )
    for side in (hub, east) if example in SOURCES else ():
        mapping = DEVICES | {"name": "gpu.memory", "sources": [SOURCES[example]]}
        await side.restart({"resources": {"deviceClassMappings": [mapping]}})


def has_started(world):
    copies = [each for each in world.east.workloads if each.adopted]
    are_admitted = all(each.admitted or each.finished for each in world.hub.workloads)
    return copies and are_admitted and all(each.admitted or each.finished for each in copies)


@pytest.mark.parametrize("example", JOBS)
async def test_a_job_is_dispatched_and_started_or_is_told_why_not(world, example):
    hub, east, _ = world.sides
    documents, said = read(world, example), ""
    marked = dig(documents[-1], "spec.jobTemplate") or documents[-1]
    await prepare(world, example, marked["metadata"]["labels"][names.QUEUE])
    for each in documents:
        for side in (hub, east)[: 1 + (each["kind"] == "ResourceClaimTemplate")]:
            said += await side.kubectl("create", "-f-", stdin=encode(each), check=False)
        if each["kind"] == "CronJob":
            name = f"cronjob/{each['metadata']['name']}"
            await hub.kubectl("patch", name, "-p", '{"spec": {"suspend": true}}')
            await hub.kubectl("create", "job", "now", f"--from={name}")

    async def is_as_expected():
        listed = await hub.kubectl("get", "workloads", "-o", "jsonpath={..message}")
        told.append(said + listed)
        return NOT_STARTED[example] in told[-1] if example in NOT_STARTED else has_started(world)

    told = []
    try:
        await eventually(is_as_expected, 20)
    except AssertionError:
        raise AssertionError(told[-1]) from None
    for kind in (each for each in kinds.KINDS if each.resource.kind == documents[-1]["kind"]):
        for copy in (w for w in east.workloads if w.owner and w.owner.is_a(kind.resource)):
            await east.sees(kind, copy.owner.name, lambda job: not job.suspended)


@pytest.mark.parametrize("example", [each for each in FILES if each not in JOBS])
async def test_what_an_administrator_applies_is_taken_as_it_is(world, example):
    documents = read(world, example)
    await set_up(world.hub, documents)
    for each in documents:
        stored = await world.hub.kubectl("diff", "-f-", stdin=encode(each))
        assert stored == ""


def test_the_manual_names_each_example_that_does_not_start():
    manual = (Path(__file__).parents[2] / "docs" / "compatibility.md").read_text()
    assert [each for each in (*NOT_STARTED, *SOURCES) if f"`{each}.yaml`" not in manual] == []
