"""Pins, cordons, and what a job's pods need on their worker."""

import pytest

from dispatcher.api import names
from dispatcher.api.multikueue import MultiKueueCluster
from dispatcher.install import rbac
from dispatcher.kube.errors import Refused
from tests.fleet.basics import eventually


async def mark(world, worker, **metadata):
    """Sets the labels or annotations of its MultiKueueCluster, until the test ends."""

    async def set_to(values):
        await world.hub.edit(MultiKueueCluster, worker, lambda found: found.with_metadata(**values))

    world.cleanups.push_async_callback(set_to, {part: {} for part in metadata})
    await set_to(metadata)


def offered_to(world):
    return {w.cluster for w in world.recorder.writes if w.new and names.ORIGIN in w.new.labels}


@pytest.mark.parametrize("strategy", ["AllAtOnce", "Incremental", "External"])
async def test_a_pinned_job_is_offered_only_where_it_may_run(world, strategy):
    await world.dispatch(east=1, west=1, north=1, annotations={names.STRATEGY: strategy})
    pin = {names.CLUSTERS: "west, north", names.CLUSTER_SELECTOR: "gpu in (h100)"}
    job = await world.hub.submit("train", annotations=pin)
    await job.says("no worker matches", "gpu in (h100)")
    if strategy == "External":
        everyone = ("east", "west", "north")
        await job.edit_workload(
            lambda w: w.with_status(nominated_cluster_names=everyone), status=True
        )

    for worker in ("east", "north"):
        await mark(world, worker, labels={"gpu": "h100"})
    assert await job.running() is world.north
    assert offered_to(world) == {"north"}


async def test_a_pin_that_cannot_be_read_is_refused(world):
    for key, value in ((names.CLUSTER_SELECTOR, "gpu in h100"), (names.CLUSTERS, "east west")):
        with pytest.raises(Refused, match=key):
            await world.hub.submit("train", annotations={key: value})
    job = await world.hub.submit("train")
    with pytest.raises(Refused, match=names.CLUSTER_SELECTOR):
        await world.hub.edit(
            job.kind, job.name, lambda j: j.with_annotation(names.CLUSTER_SELECTOR, "=x")
        )


@pytest.mark.slow
async def test_a_cordon_keeps_new_work_off_and_a_drain_also_moves_what_runs(world):
    await world.dispatch(east=1, west=0)
    old = await world.hub.submit("old", stops=1)
    await old.running()
    new = await world.hub.submit("new")
    await new.says("east: needs")

    await mark(world, "east", annotations={names.CORDON: "NoDispatch"})
    await new.says("east: it is cordoned (NoDispatch)")
    await eventually(lambda: len(world.east.workloads) == 1)
    assert old.workload.cycle == 1

    await world.west.resize(2)
    await mark(world, "east", annotations={names.CORDON: "Drain"})
    await eventually(lambda: len(old.pods_ever) == 2)
    assert [await job.running() for job in (old, new)] == [world.west] * 2
    assert any("being drained" in each.evicted.message for each in old.history if each.evicted)


async def test_incremental_sits_out_no_round_on_a_worker_that_can_never_fit_the_job(world):
    await world.dispatch(east=1, west=None, north=2, annotations={names.STRATEGY: "Incremental"})
    assert await (await world.hub.submit("train", cpu=2)).running() is world.north


def core(kind, name, world, **body):
    metadata = {"name": name, "namespace": world.name}
    return {"apiVersion": "v1", "kind": kind, "metadata": metadata, **body}


@pytest.mark.slow
async def test_a_copy_is_admitted_once_what_its_pods_need_is_there(world):
    east = world.east
    await world.dispatch(east=1)
    volumes = [
        {"name": "a", "configMap": {"name": "settings"}},
        {"name": "b", "persistentVolumeClaim": {"claimName": "data"}},
        {"name": "c", "secret": {"secretName": "key"}},
    ]
    job = await world.hub.submit("train", volumes=volumes, serviceAccountName="trainer")
    said = await job.says(
        "ServiceAccount trainer", "ConfigMap settings", "PersistentVolumeClaim data"
    )
    assert "Secret" not in said

    account = rbac.service_account(names.AGENT, "kueue-system")
    await world.temporarily(east, rbac.binding(rbac.secret_check(), account))
    await job.says("Secret key")
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    await east.apply(
        core("ServiceAccount", "trainer", world),
        core("ConfigMap", "settings", world),
        core("PersistentVolumeClaim", "data", world, spec=claim),
    )
    await job.says("east: its pods need Secret key, which")
    assert not east.workloads[0].holds_quota
    await east.apply(core("Secret", "key", world))
    await job.running()
