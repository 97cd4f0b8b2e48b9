"""Admission checks that other controllers own."""

import pytest

from tests.fleet.basics import eventually


def states(job):
    return [check.state for check in job.workload.status.admission_checks]


async def offered_only_once_both_are_ready(world, job, first, second):
    await eventually(lambda: job.workload and job.workload.holds_quota and not job.workload.evicted)
    assert states(job) == ["Pending"] * 3
    await job.set_check(first, "Ready")
    await job.says(f"admission check {second} is Pending")
    await world.quiet()
    assert job.nominated == []
    assert not any(side.copies for side in world.workers)
    await job.set_check(second, "Ready")
    await job.running()
    assert states(job) == ["Ready"] * 3


@pytest.mark.slow
async def test_two_outside_checks_beside_multikueues(world):
    budget, license = await world.outside_check("budget"), await world.outside_check("license")
    await world.dispatch(checks=[budget, license], east=1, west=1)
    job = await world.hub.submit("train", stops=1)
    await offered_only_once_both_are_ready(world, job, budget, license)

    await job.set_check(budget, "Retry", "over budget this hour")
    await eventually(lambda: job.workload.cycle == 2)
    eviction = next(each for each in job.history if each.evicted)
    assert (eviction.evicted.reason, eviction.check(budget).retry_count) == ("AdmissionCheck", 1)
    assert "over budget this hour" in eviction.evicted.message
    await offered_only_once_both_are_ready(world, job, license, budget)

    await job.set_check(license, "Rejected", "no seat left")
    await job.says("spec.active is false", "no seat left")
    assert job.workload.evicted.reason == "DeactivatedDueToAdmissionCheck"
    assert not job.workload.spec.active
    assert job.pods == []

    await job.set_active(True)
    await offered_only_once_both_are_ready(world, job, budget, license)


async def test_a_worker_is_chosen_only_once_its_own_checks_are_ready(world):
    await world.dispatch(east=1)
    gate = await world.outside_check("gate", world.east)
    await world.east.resize(1, [gate])
    job = await world.hub.submit("train")
    await job.says("east: it has quota there and waits for admission checks")

    (copy,) = world.east.workloads
    await world.east.edit(
        type(copy),
        copy.name,
        lambda copy: copy.with_check(gate, "Ready", "", copy.created),
        status=True,
    )
    await job.running()


@pytest.mark.parametrize("verdict", ["Retry", "Rejected"])
@pytest.mark.slow
async def test_a_verdict_that_comes_during_an_eviction_counts(world, verdict):
    first, second = (
        await world.outside_check("a", world.east),
        await world.outside_check("b", world.east),
    )
    await world.east.resize(1, [first, second])
    job = await world.east.submit("train", stops=2)
    await eventually(lambda: job.workload and job.workload.holds_quota)
    for check in (first, second):
        await job.set_check(check, "Ready")
    await job.running()

    await job.set_check(first, "Retry")
    await eventually(lambda: job.workload.evicted)
    await job.set_check(second, verdict)
    if verdict == "Rejected":
        await job.says("spec.active is false")
    else:
        await eventually(lambda: job.workload.cycle == 2 and not job.workload.evicted)
    assert states(job) == ["Pending"] * 2


@pytest.mark.slow
async def test_an_offer_that_a_workers_check_rejects_is_reported_and_not_repeated_at_once(world):
    await world.dispatch(east=1)
    gate = await world.outside_check("gate", world.east)
    await world.east.resize(1, [gate])
    job = await world.hub.submit("train")
    (copy,) = await eventually(lambda: [each for each in world.east.workloads if each.holds_quota])

    rejected = copy.with_check(gate, "Rejected", "not on a Sunday", copy.created)
    await world.east.client.update(rejected, status=True)
    await job.says("east: ", "not on a Sunday")
    assert world.east.workloads == []
    await eventually(lambda: world.east.workloads)
