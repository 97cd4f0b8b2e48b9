"""Workers without an agent, alone and beside one with."""

from contextlib import asynccontextmanager

import pytest

from dispatcher.api import conditions, names
from dispatcher.api.core import Lease, Secret
from dispatcher.api.documents import put
from dispatcher.api.meta import Key, encode
from dispatcher.api.multikueue import MultiKueueConfig
from dispatcher.api.queues import ACTIVE, ClusterQueue
from dispatcher.install import queues
from dispatcher.kube.clock import wall_clock
from tests import kueue
from tests.fleet.basics import UNKEPT, eventually
from tests.fleet.placement.test_best_fit import BEST_FIT, offers, preempted
from tests.fleet.placement.test_progress import keeps_its_progress
from tests.kinds.run import Run, dispatch, give_quota
from tests.kinds.table import ROWS
from tests.kinds.test_pod_groups import member, shows

pytestmark = pytest.mark.slow

STRATEGIES = pytest.mark.parametrize("strategy", ["AllAtOnce", "BestFit"])


@pytest.mark.parametrize("exits", [0, 3])
async def test_a_job_runs_on_a_stock_worker_and_its_result_reaches_the_hub(world, exits):
    await world.dispatch(east=2, annotations=UNKEPT)
    job = await world.hub.submit("train", exits=exits, job={"parallelism": 2, "completions": 2})
    assert await job.running(pods=2) is world.east
    await eventually(lambda: job.job.at("status.ready") == 2)

    await job.finish()
    assert (await job.ended()).succeeded == (exits == 0)
    await eventually(lambda: not world.east.copies)
    assert job.workload.cycle == 1


@STRATEGIES
async def test_a_job_that_each_worker_preempts_moves_between_kueue_and_an_agent(world, strategy):
    await world.dispatch(east=1, west=0, north=0, annotations={names.STRATEGY: strategy})
    job = await world.hub.submit("train", stops=2)

    for here, there in ((world.east, world.west), (world.west, world.north)):
        assert await job.running() is here
        await there.resize(1)
        await here.submit("urgent", priority="urgent")
        await job.says(f"Stopping on worker {here.name}")
        await eventually(lambda there=there: job.workload.status.cluster_name == there.name)
    assert await job.running() is world.north
    assert len(job.pods_ever) == job.workload.cycle == 3


@STRATEGIES
async def test_a_job_that_the_hub_preempts_stops_before_the_next_starts(world, strategy):
    await world.dispatch(hub=1, east=1, annotations={names.STRATEGY: strategy})
    low = await world.hub.submit("low", priority="low", stops=2)
    await low.running()

    high = await world.hub.submit("high", priority="high")
    assert await high.running() is world.east
    assert low.pods == []
    await high.finish()
    assert await low.running() is world.east


async def test_a_job_that_is_deleted_on_the_hub_leaves_a_stock_worker(world):
    await world.dispatch(east=1)
    job = await world.hub.submit("train", stops=1)
    await job.running()
    await job.delete()
    await eventually(lambda: not (world.east.copies or world.east.pods or world.hub.workloads))


async def test_best_fit_fills_a_mixed_fleet_with_one_copy_each(world):
    await world.dispatch(east=2, west=2, north=2, annotations=BEST_FIT)
    jobs = [await world.hub.submit(f"job-{n}") for n in range(7)]
    await eventually(lambda: [len(side.pods) for side in world.workers] == [2, 2, 2])
    (last,) = (job for job in jobs if not job.pods)
    await last.says("east: needs 1 cpu, 0 free; west: needs 1 cpu, 0 free; north: needs 1 cpu")
    assert len(offers(world)) == 6

    first = next(job for job in jobs if job.pods and job.pods[0][0] is world.north)
    await first.running()
    await first.finish()
    assert await last.running() is world.north


@STRATEGIES
async def test_only_one_of_two_stock_workers_preempts_for_a_job(world, strategy):
    await world.dispatch(east=1, north=1, annotations={names.STRATEGY: strategy})
    for side in (world.east, world.north):
        await side.submit("local", priority="low")
        await eventually(lambda side=side: side.pods)

    winner = await (await world.hub.submit("urgent", priority="urgent")).running()
    await world.quiet()
    assert preempted(world) == {(winner.name, "local")}


async def test_a_fence_job_goes_only_to_the_worker_with_an_agent(world):
    await world.dispatch(east=1, west=0)
    job = await world.hub.submit("train", annotations={names.ON_WORKER_LOST: "Fence"})
    await job.says("east: it has no hubq agent")
    await world.west.resize(1)
    assert await job.running() is world.west


async def test_on_kueues_crds_twenty_are_nominated_and_those_with_room_are_among_them(world):
    """Kueue's MultiKueueConfig is widened, and west is registered under 24 names."""
    aliases = [world.named(f"west-{n}") for n in range(24)]
    kubeconfig = world.west.plane.kubeconfig_with(await world.west.plane.token_for_hub())
    for alias in aliases:
        await world.temporarily(world.hub, *queues.worker(alias, kubeconfig, kueue.NAMESPACE))
    (crd,) = (each for each in kueue.crds() if each["spec"]["names"]["kind"] == "MultiKueueConfig")
    put(
        crd,
        "spec.versions.0.schema.openAPIV3Schema.properties.spec.properties.clusters.maxItems",
        25,
    )
    await world.hub.apply(crd)

    async def is_widened():
        config, _ = queues.fleet(world.name, aliases)
        said = await world.hub.kubectl("apply", "-f", "-", stdin=encode(config), check=False)
        return "created" in said

    await eventually(is_widened)
    await world.dispatch(east=0, west=0, clusters=[*aliases, "east"])
    job = await world.hub.submit("train")
    await eventually(lambda: len(job.nominated) == 20)

    await world.east.resize(1)
    assert await job.running() is world.east
    assert max(len(each.status.nominated_cluster_names) for each in job.history) == 20
    await world.hub.edit_spec(MultiKueueConfig, world.name, clusters=("east",))


async def test_join_and_status_recognise_kueue(world):
    name, north = world.named("joined"), world.north
    await north.resize(1)
    await north.active(ClusterQueue, world.name, "Ready")
    async with looking_like_kueue(north):
        said = await world.hub.hubq(
            "join", name, "--worker-kubeconfig", north.plane.kubeconfig, "--fleet", world.name
        )
        assert f"{name} runs Kueue" in said

        async def agents():
            rows = (await world.hub.hubq.json("status"))["workers"]
            found = {row["name"]: (row["agent"], row["kueue"]) for row in rows}
            return found[name] == ("Absent", True) and found

        assert (await eventually(agents))["west"] == ("Up", False)
        lines = (await world.hub.hubq("status")).splitlines()
        assert next(line for line in lines if line.startswith(name)).split()[1:3] == [
            "Ready",
            "Kueue",
        ]
        await world.hub.hubq("leave", name)


@asynccontextmanager
async def looking_like_kueue(side):
    """The stand-in steps aside for what Kueue would have left to be seen."""
    if kueue.BINARY:
        yield
        return

    def in_kueues_words(queue):
        why = conditions.Why("Ready", "Kueue's words")
        active = conditions.updated(queue.status.conditions, ACTIVE, True, why, wall_clock())
        return queue.but(status=queue.status.but(conditions=active))

    hooks = next(kueue.webhooks(side.plane))
    async with side.without_program():
        await side.client.delete(await side.client.get(Lease, Key(kueue.NAMESPACE, names.BEAT)))
        await side.edit(ClusterQueue, side.world.name, in_kueues_words, status=True)
        await side.world.temporarily(side, hooks)
        yield


async def test_a_sweep_keeps_its_progress_on_a_stock_worker(world):
    account = world.east.plane.kubeconfig_with(await world.east.plane.token_for_hub())
    usual = await world.hub.client.get(Secret, Key(kueue.NAMESPACE, "east-secret"))
    world.cleanups.push_async_callback(
        world.give_kubeconfig, world.east, usual.data["kubeconfig"].decode()
    )
    await world.give_kubeconfig(world.east, account)
    await keeps_its_progress(world, world.west, world.east)


async def test_with_kueues_account_it_starts_afresh_and_says_so(world):
    await world.dispatch(west=1, east=0)
    job = await world.hub.submit("sweep", job={"completions": 2})
    await job.running()
    await job.finish()
    await eventually(lambda: job.job.reported.succeeded)
    await world.east.resize(1)

    await world.hub.hubq("move", "-n", world.name, "job/sweep")

    await eventually(lambda: world.east.pods)

    async def is_told():
        return "ProgressLost" in [each.reason for each in await world.hub.events("sweep")]

    await eventually(is_told)


async def test_a_pod_group_is_mended_moved_and_finished_on_a_stock_worker(world):
    hub, east, _, north = world.sides
    for side in (east, north):  # An account that was made for Kueue lacks this right.
        account = f"--serviceaccount={kueue.NAMESPACE}:multikueue"
        await side.kubectl("create", "role", "patch", "--verb=patch", "--resource=pods")
        await side.kubectl("create", "rolebinding", "patch", "--role=patch", account)
    await dispatch(world, east=1, north=0)
    run = await Run(hub, ROWS["PodGroup"]).submit([member("a"), member("b")])
    await run.runs_on(east)
    await run.end_pods(east, ["a"], code=1)
    await shows(hub, "a", "Failed")
    await run.submit([member("again")])
    assert {pod.name for pod in await run.runs_on(east)} == {"again", "b"}

    await give_quota(north, 1)
    await hub.hubq("move", "podgroup/train", "-n", world.name)
    await run.runs_on(north)
    await run.end_pods(north)
    await hub.hubq("wait", "podgroup/train", "-n", world.name, "--timeout", "30s")
