"""Admission checks that other controllers own."""

from tests.fleet.world import eventually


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
