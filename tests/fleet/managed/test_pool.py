"""A managed worker's queues and namespaces, and the teams that share it."""

import pytest
import yaml

from dispatcher.api import names
from dispatcher.api.core import LimitRange, Namespace, PriorityClass
from dispatcher.api.queues import ClusterQueue, LocalQueue, ResourceFlavor
from dispatcher.install import queues
from tests.fleet.basics import eventually, pod_template
from tests.fleet.managed.operator import GPU, core
from tests.simulation import pools

ENFORCE = "pod-security.kubernetes.io/enforce"
MADE = "namespaces,limitranges,priorityclasses,localqueues,clusterqueues,resourceflavors"


def with_gpus(count, **spec):
    template = pod_template(**spec)
    template["spec"]["containers"][0]["resources"] = {"limits": {GPU: count}}
    return {"template": template}


def defaults(world, cpu):
    limit = {"type": "Container", "defaultRequest": {"cpu": cpu}}
    return core("LimitRange", "defaults", world.name, spec={"limits": [limit]})


async def test_a_team_that_is_set_up_on_the_hub_alone_runs_and_leaves_nothing(world, operator):
    hub, east, name = world.hub, world.east, operator.name_of(world.east)
    urgent = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "value": 7}
    await world.temporarily(hub, urgent | {"metadata": {"name": world.name}})
    await hub.apply(defaults(world, "2"))
    await hub.kubectl("label", "namespace", world.name, f"{ENFORCE}=baseline", "billing=hub-only")
    assert "can now read the Secrets" in await operator.join(east, "--managed")
    await operator.add_team("--quota", "cpu=50%")
    assert await east.get(Namespace, world.name) is None

    job = await hub.submit("train", cpu=0, priorityClassName=world.name)

    assert await job.running() is east
    labels = (await east.get(Namespace, world.name)).labels
    assert labels[ENFORCE] == "baseline" and "billing" not in labels
    assert (await east.get(PriorityClass, world.name)).value == 7
    pool = await operator.pool_on(east)
    assert (await east.get(LocalQueue, "queue")).spec.cluster_queue == pool

    async def shares():
        teams = (await hub.hubq.json("team", "list"))["teams"]
        team = next(each for each in teams if each["name"] == world.name)
        return team["running"] and team["shares"]

    (cpu,) = await eventually(shares)
    assert [cpu[each] for each in ("share", "percentage", "used", "borrowed")] == [
        "4",
        "50%",
        "2",
        "0",
    ]
    findings = (await hub.hubq.json("doctor"))["findings"]
    assert [each for each in findings if world.name in str(each)] == []

    await hub.apply(defaults(world, "1"))
    await hub.kubectl("label", "namespace", world.name, f"{ENFORCE}=restricted", "--overwrite")
    await east.sees(Namespace, world.name, lambda found: found.labels[ENFORCE] == "restricted")
    await east.sees(
        LimitRange, "defaults", lambda found: found.spec.limits[0].default_request["cpu"].value == 1
    )

    said = await hub.hubq("leave", name)
    assert "stays, since" not in said and "ClusterRole hubq-manager-dependencies deleted" in said

    async def is_clean():
        return not await east.kubectl("get", MADE, "-A", "-l", f"{names.POOL}={pool}", "-o", "name")

    await eventually(is_clean)
    assert await east.get(ResourceFlavor, queues.FLAVOR)
    world.expect_denials = True


@pytest.mark.slow
async def test_its_quota_follows_its_nodes_and_no_node_counts_twice(world, operator):
    east, name = world.east, operator.name_of(world.east)
    a100 = await operator.add_flavor("a100", model="a100")
    spot = await operator.add_flavor("spot", model="a100", spot="true")
    first = await operator.add_node(east, "first", 8, model="a100")
    second = await operator.add_node(east, "second", 4, model="a100")
    await operator.add_node(east, "third", 2, model="a100", spot="true")
    await operator.manage(east)
    await operator.add_team("--quota", f"{GPU}=100%", flavors=(a100, spot))
    await operator.sees_quota(east, GPU, {a100: 12, spot: 2})

    await east.apply(queues.namespace(world.name))
    monitor = with_gpus(1, nodeName=first)["template"]
    await east.apply(
        core("Pod", "monitor", world.name, monitor["metadata"]["annotations"], spec=monitor["spec"])
    )
    await operator.sees_quota(east, GPU, {a100: 11, spot: 2})
    await east.kubectl("cordon", second)
    await operator.sees_quota(east, GPU, {a100: 7, spot: 2})
    await east.kubectl(
        "patch",
        "node",
        first,
        "--subresource=status",
        "-p",
        yaml.safe_dump({"status": pools.readiness(False)}),
    )
    await operator.sees_quota(east, GPU, {a100: 0, spot: 2})

    await operator.join(east, "--quota", f"{a100}:{GPU}=64", "--quota", f"{spot}:{GPU}=50%")
    await operator.sees_quota(east, GPU, {a100: 64, spot: 1})
    await operator.sees_quota(world.hub, GPU, {a100: 64, spot: 1}, queue=world.name)

    async def free_by_flavor():
        row = next(w for w in (await world.hub.hubq.json("status"))["workers"] if w["name"] == name)
        free = {
            f["flavor"]: q["free"]
            for f in row["flavors"]
            for q in f["quota"]
            if q["resource"] == GPU
        }
        return free == {a100: "64", spot: "1"} and row["managed"]

    await eventually(free_by_flavor)


@pytest.mark.slow
async def test_a_team_takes_back_what_it_lent_where_its_job_then_fits(world, operator):
    """Each worker has 4 GPUs. The borrower's two latest jobs are on different ones."""
    hub, east, west = world.hub, world.east, world.west
    await operator.manage(east, west)
    await operator.add_team("--quota", f"{GPU}=50%")
    await operator.add_team("--quota", f"{GPU}=50%", queue="lender")
    await operator.sees_quota(hub, GPU, {queues.FLAVOR: 4}, queue=world.named("lender"))
    borrowers = []
    for number, side in enumerate((east, west, east, west)):
        pin = {names.CLUSTERS: operator.name_of(side)}
        borrowers.append(await hub.submit(f"job-{number}", job=with_gpus(2), annotations=pin))
        await borrowers[-1].running()

    owner = await hub.submit("owner", queue="lender", job=with_gpus(4))

    winner = await owner.running()
    assert [job.workload.cycle > 1 for job in borrowers] == [winner is east, winner is west] * 2


@pytest.mark.slow
async def test_the_workers_own_queue_stays_and_its_jobs_count_as_usage(world, operator):
    east = world.east
    await east.apply(queues.namespace(world.name))
    await east.resize(8, queue="own")
    own = await east.submit("own", queue="own", cpu=6)
    await own.running()
    await operator.manage(east)
    await operator.add_team("--quota", "cpu=8")
    await operator.sees_quota(east, "cpu", {queues.FLAVOR: 2})

    job = await world.hub.submit("train", cpu=4, priority="high")
    await job.says("Waiting", "4 cpu")
    await own.finish()

    assert await job.running() is east
    assert own.workload.cycle == 1
    assert names.POOL not in (await east.get(Namespace, world.name)).labels
    await world.hub.hubq("leave", operator.name_of(east))
    assert await east.get(LocalQueue, "own") and await east.get(LocalQueue, "queue") is None
    world.expect_denials = True


@pytest.mark.slow
async def test_management_begins_and_ends_under_a_running_job_and_others_objects_stay(
    world, operator
):
    hub, east, name = world.hub, world.east, operator.name_of(world.east)
    await operator.join(east)
    await operator.add_team("--quota", "cpu=4")
    job = await hub.submit("train")
    await job.says("Waiting", name)
    await operator.join(east, "--managed")
    assert await job.running() is east

    said = await operator.join(east, "--no-managed")
    assert "ClusterRole hubq-manager-dependencies deleted" in said
    assert (await operator.as_hub(east, "auth", "can-i", "create", "secrets")).startswith("no")
    assert await (await hub.submit("second")).running() is east
    assert len(job.pods_ever) == 1

    await east.apply(core("Secret", "theirs", world.name))
    assert f"namespace {world.name} stays, since it holds secrets" in await hub.hubq("leave", name)
    assert not (await east.get(Namespace, world.name)).deleting
    assert await east.kubectl("get", "localqueues,resourcequotas", "-o", "name") == ""
    world.expect_denials = True


@pytest.mark.slow
async def test_a_namespace_goes_with_the_hubs(world, operator):
    await operator.manage(world.east)
    await operator.add_team("--quota", "cpu=4")
    await (await world.hub.submit("train")).running()

    await world.hub.kubectl("delete", "namespace", world.name, "--wait=false")

    await world.east.sees(Namespace, world.name, lambda found: found is None)


@pytest.mark.slow
async def test_a_team_is_printed_for_gitops_and_mistakes_change_nothing(world, operator):
    hub, team = world.hub, world.named("team")
    await operator.manage(world.east)
    a100 = await operator.add_flavor("a100", model="a100")
    add = "team", "add", team, "--fleet", world.name

    for flags, complaint in (
        (["--quota", f"h900:{GPU}=1"], "no ResourceFlavor h900"),
        (["--quota", f"{a100}:{GPU}=1", "--flavor", queues.FLAVOR], "--flavor leaves out"),
        (["--quota", f"{GPU}=1%", "--fleet", "nope"], "no MultiKueueConfig nope"),
        (["--quota", f"{GPU}=1"], "name one, as in --quota"),
        (["--quota", f"{GPU}=1%", "--borrowing-limit", f"{GPU}=1%"], "cannot be a percentage"),
        (["--quota", f"{GPU}=1%", "--namespace", "kube-system"], "system namespace"),
    ):
        assert complaint in await hub.hubq.fails(*add, *flags)
    typo = await hub.hubq(*add, "--quota", "cpu=1%", "--borrowing-limit", f"{GPU}s=1", "--dry-run")
    assert f"warning: no worker has {GPU}s" in typo
    flags = "--quota", f"{a100}:{GPU}=16", "--borrowing-limit", f"{GPU}=2", "--weight", "3"
    printed = (await hub.hubq.run(*add, *flags, "--dry-run")).stdout
    assert await hub.get(Namespace, team) is await hub.get(ClusterQueue, team) is None

    await hub.kubectl("apply", "--namespace=", "-f", "-", stdin=printed.encode())
    world.cleanups.push_async_callback(
        hub.kubectl, "delete", "--wait=false", f"namespace/{team}", f"clusterqueue/{team}"
    )
    await hub.active(ClusterQueue, team, "Ready")
    spec = (await hub.get(ClusterQueue, team)).spec
    (gpus,) = (each for each in spec.resource_groups[0].flavors[0].resources if each.name == GPU)
    assert (
        gpus.nominal_quota.value,
        gpus.borrowing_limit.value,
        spec.fair_sharing.weight.value,
    ) == (16, 2, 3)

    await hub.kubectl("annotate", "clusterqueue", team, f"{names.SHARE}=half")
    said = (await hub.hubq.run("doctor")).stdout
    assert f"the {names.SHARE} of ClusterQueue {team} has no effect" in said
    assert f"have 16 {GPU} of flavor {a100}, and the fleet has 0" in said
