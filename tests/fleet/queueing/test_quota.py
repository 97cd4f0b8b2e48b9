"""Flavors, cohorts and stop policies, on hub and workers alike."""

import pytest

from dispatcher.api import names
from dispatcher.api.pods import Toleration
from dispatcher.api.queues import ClusterQueue, Cohort, LocalQueue
from dispatcher.api.workload import PodSetUpdate
from dispatcher.install import queues
from dispatcher.jobs.batch import BatchJob
from dispatcher.sandbox import kubelet
from tests.fleet.basics import FOREVER, eventually
from tests.pure.cluster import resource_groups

RECLAIMS = {"reclaimWithinCohort": "Any", "withinClusterQueue": "LowerPriority"}


async def flavor(side, name, **spec):
    await side.apply(queues.kueue("ResourceFlavor", side.world.named(name), spec=spec))
    return side.world.named(name)


def preemptions(*jobs):
    counts = (each for job in jobs for each in job.workload.status.scheduling_stats.evictions)
    return sum(each.count for each in counts if each.reason == "Preempted")


@pytest.fixture(params=["hub", pytest.param("worker", marks=pytest.mark.slow)])
async def lent(request, world):
    """Queue a has 3 CPUs, and a job of queue b borrows one and stops when it is told."""
    side, checks = world.east, []
    if request.param == "hub":
        side, checks = world.hub, [world.name]
        await world.dispatch(east=9)
        for name in "ab":
            await world.east.apply(queues.local_queue(name, world.name, world.name))
    await side.resize(3, checks, "a", cohortName=world.name, preemption=RECLAIMS)
    await side.resize(0, checks, "b", cohortName=world.name)
    borrower = await side.submit("borrower", "b", stops=FOREVER)
    await borrower.running()
    return side, borrower


async def test_a_head_that_can_never_fit_costs_no_second_preemption(world, lent):
    side, borrower = lent
    four = await side.submit("four", "a", cpu=4)
    await four.says("needs 4 cpu", "at most 3")
    three = await side.submit("three", "a", cpu=3)
    await three.says("waits for preempted")
    await borrower.cut_short(kubelet.STOP_SECONDS)
    await three.running()
    await borrower.says("Waiting", "needs 1 cpu")
    assert preemptions(borrower, four, three) == 1
    assert not any(each.holds_quota for each in four.history)


async def test_a_higher_priority_goes_before_one_whose_victim_is_stopping(world, lent):
    side, borrower = lent
    low = await side.submit("low", "a", "low", cpu=3)
    await eventually(lambda: borrower.workload.evicted)
    high = await side.submit("high", "a", "high", cpu=3)
    await high.says("waits for preempted")

    await borrower.cut_short(kubelet.STOP_SECONDS)
    await high.running()
    await low.says("Waiting", "needs 3 cpu")
    assert preemptions(borrower, low, high) == 1
    assert not any(each.holds_quota for each in low.history)


async def test_a_worker_injects_its_own_flavor_and_the_hubs_is_for_accounting(world):
    hub, east = world.hub, world.east
    await world.dispatch(east=0)
    budget = await flavor(hub, "budget", nodeLabels={"pool": "hub"}, topologyName="racks")
    await hub.resize(0, [world.name], **resource_groups({budget: 9}))
    taint = {"key": "spot", "effect": "NoSchedule"}
    tainted = await flavor(east, "tainted", nodeTaints=[taint])
    spot = await flavor(
        east, "spot", nodeLabels={"pool": "spot"}, nodeTaints=[taint], tolerations=[taint]
    )
    await east.resize(0, **resource_groups({tainted: 9, spot: 1}))

    job = await hub.submit("train", nodeSelector={"disk": "ssd"})
    await job.running()
    ((_, pod),) = job.pods
    assert pod.spec["nodeSelector"] == {"disk": "ssd", "pool": "spot"}
    assert taint in pod.spec["tolerations"]
    assert job.job.at("spec.template") == job.created.at("spec.template")
    assert job.workload.status.admission.pod_set_assignments[0].flavors == {"cpu": budget}


async def test_a_checks_updates_are_added_at_start_and_a_clash_fails_the_start(world):
    east = world.east
    check = await world.outside_check("provision", east)
    await east.resize(2, [check])
    update = PodSetUpdate("main", {"a": "1"}, {"b": "2"}, {"zone": "x"}, (Toleration("c"),))
    job = await east.submit("train")
    clashing = await east.submit("clashing", nodeSelector={"zone": "y"})
    for each in (job, clashing):
        await eventually(lambda each=each: each.workload and each.workload.holds_quota)
        await each.set_check(check, "Ready", pod_set_updates=(update,))

    await job.running()
    ((_, pod),) = job.pods
    assert (pod.labels["a"], pod.annotations["b"], pod.spec["nodeSelector"]) == (
        "1",
        "2",
        {"zone": "x"},
    )
    assert "c" in [each["key"] for each in pod.spec["tolerations"]]
    await clashing.says("Abandoned", "nodeSelector zone")
    assert clashing.workload.finished.reason == "FailedToStart"


async def test_the_charge_follows_limit_ranges_and_runtime_classes(world):
    east = world.east
    limits = [{"type": "Container", "defaultRequest": {"cpu": "0.5"}}]
    metadata = {"name": world.name}
    await east.apply(
        {
            "apiVersion": "v1",
            "kind": "LimitRange",
            "metadata": metadata | {"namespace": world.name},
            "spec": {"limits": limits},
        },
        {
            "apiVersion": "node.k8s.io/v1",
            "kind": "RuntimeClass",
            "metadata": metadata,
            "handler": "h",
            "overhead": {"podFixed": {"cpu": "1e-1"}},
        },
    )
    await east.resize("1199m")
    job = await east.submit("train", cpu=None, runtimeClassName=world.name, job={"parallelism": 2})
    await job.says("needs 1200m cpu")
    await east.resize("1.2")
    await job.running(pods=2)


@pytest.mark.parametrize("kind", [ClusterQueue, LocalQueue])
@pytest.mark.slow
async def test_hold_spares_what_runs_and_drain_does_not(world, kind):
    hub, name = world.hub, world.name if kind is ClusterQueue else "queue"
    await world.dispatch(east=2)
    old = await hub.submit("old")
    await old.running()

    await hub.edit_spec(kind, name, stop_policy="Hold")
    await hub.active(kind, name, "Stopped")
    new = await hub.submit("new")
    await new.says("Waiting", "top")
    assert old.workload.cycle == 1

    await hub.edit_spec(kind, name, stop_policy="HoldAndDrain")
    await old.says("Waiting", "top")
    assert (old.pods, old.workload.evicted.reason) == ([], f"{kind.resource.kind}Stopped")

    await hub.edit_spec(kind, name, stop_policy="None")
    await old.running()
    await new.running()


@pytest.mark.slow
async def test_fair_sharing_evens_out_a_cohort_and_publishes_the_shares(world):
    east, team = world.east, world.named("team")
    await east.restart({"fairSharing": {}})
    await east.apply(
        queues.kueue("Cohort", world.name, spec=resource_groups(4)),
        queues.kueue("Cohort", team, spec={"parentName": world.name, "fairSharing": {"weight": 3}}),
    )
    await east.resize(0, queue="a", cohortName=world.name, preemption=RECLAIMS)
    await east.resize(0, queue="b", cohortName=team, preemption=RECLAIMS)
    for number in range(4):
        await (await east.submit(f"a-{number}", "a")).running()
    for job in [await east.submit(f"b-{number}", "b") for number in range(3)]:
        await job.running()
    # Only now, or its Workload could be created before one of theirs.
    await (await east.submit("b-3", "b")).says("more than is free")

    for kind, name, share in (
        (ClusterQueue, "a", 250),
        (ClusterQueue, "b", 750),
        (Cohort, "team", 250),
    ):
        await east.sees(
            kind,
            world.named(name),
            lambda found, share=share: found.status.fair_sharing.weighted_share == share,
        )
    (usage,) = (await east.get(ClusterQueue, world.named("b"))).status.flavors_usage
    assert str(usage.resources[0].borrowed) == "3"


@pytest.mark.slow
async def test_the_local_queue_that_used_less_goes_first_also_after_a_restart(world):
    east = world.east
    scope = {"admissionMode": "UsageBasedAdmissionFairSharing"}
    await east.resize(100, admissionScope=scope)
    await east.apply(queues.local_queue("light", world.name, world.name))
    first = await east.submit("first", cpu=100)
    await first.running()
    await east.sees(
        LocalQueue, "queue", lambda found: b'"consumedResources":{"cpu"' in found.source
    )
    heavy = await east.submit("heavy", cpu=100)
    await heavy.says("Waiting")
    light = await east.submit("light", "light", cpu=100)
    await light.says("Waiting")

    await east.restart()
    await first.finish()
    await light.running()


async def test_a_job_with_a_minimum_starts_small_on_its_worker_and_grows_back_locally(world):
    east = world.east
    await world.dispatch(east=2)
    elastic = {"annotations": {names.MIN_PARALLELISM: "2"}, "job": {"parallelism": 4}}
    dispatched = await world.hub.submit("dispatched", **elastic)
    await dispatched.running(pods=2)
    assert dispatched.workload.status.admission.pod_set_assignments[0].count == 4
    await dispatched.delete()

    local = await east.submit("local", **elastic)
    await local.running(pods=2)
    await local.set_active(False)
    await east.sees(BatchJob, "local", lambda found: found.at("spec.parallelism") == 4)
    await east.resize(3)
    await local.set_active(True)
    await local.running(pods=3)
    assert local.workload.cycle == 2


async def test_a_change_of_priority_reaches_the_copy_and_preempts_there(world):
    await world.dispatch(east=1)
    local = await world.east.submit("local")
    await local.running()
    rising = world.named("rising")
    await world.hub.apply(queues.kueue("WorkloadPriorityClass", rising, value=-1))
    job = await world.hub.submit("train", priority=rising)
    await job.says("east: needs 1 cpu")

    await world.hub.apply(queues.kueue("WorkloadPriorityClass", rising, value=1))
    await job.running()
    await job.relabel(names.PRIORITY_CLASS, "urgent")
    await eventually(
        lambda: [each.priority for each in world.east.workloads if each.is_copy] == [20]
    )
    assert job.workload.cycle == 1
