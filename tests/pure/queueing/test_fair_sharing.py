"""Fair sharing between the queues of a cohort, and between the LocalQueues of one queue."""

from collections import Counter
from datetime import timedelta
from fractions import Fraction

import pytest

from dispatcher.api.meta import Key
from dispatcher.api.quantity import Quantity
from dispatcher.api.queues import FairShare, FairShareStatus, PastUsage
from dispatcher.install import queues
from tests.pure.cluster import START, Cluster

ANY = {"reclaimWithinCohort": "Any"}
BY_USAGE = {"admissionMode": "UsageBasedAdmissionFairSharing"}


def sharing(pool, preemption=None, strategies=None, **weights):
    cluster = Cluster(fairSharing={"preemptionStrategies": strategies} if strategies else {})
    cluster.cohort("c", cpu=pool)
    for name, weight in weights.items():
        share = {"weight": weight}
        cluster.queue(name, 0, cohortName="c", fairSharing=share, preemption=preemption or {})
    return cluster


def flood(cluster, *queues, jobs=12):
    for queue in queues:
        for number in range(jobs):
            cluster.submit(f"{queue}-{number}", queue, settle=False)
    cluster.settle()
    while cluster.stopping:
        cluster.stop()
    return Counter(name.partition("-")[0] for name in cluster.running)


def test_what_is_lent_is_split_by_weight():
    cluster = sharing(12, a=1, b=3, idle=0)
    assert flood(cluster, "idle", "a", "b") == {"a": 3, "b": 9}
    assert (
        cluster.scheduler.queue("a").share()
        == cluster.scheduler.queue("b").share()
        == Fraction(1, 4)
    )


def test_a_latecomer_preempts_until_the_shares_are_even():
    cluster = sharing(12, ANY, a=1, b=1, c=1)
    assert flood(cluster, "a") == {"a": 12}
    assert flood(cluster, "b") == {"a": 6, "b": 6}
    assert flood(cluster, "c") == {"a": 4, "b": 4, "c": 4}
    assert len(cluster.preempted) == 10
    assert (
        cluster.workloads[cluster.preempted[0]].holding("Preempted").reason == "InCohortFairSharing"
    )


@pytest.mark.parametrize(
    ("strategies", "preempted"), [(["LessThanOrEqualToFinalShare"], []), (None, ["whole"])]
)
def test_only_the_second_strategy_takes_a_victim_that_leaves_its_queue_poorer(
    strategies, preempted
):
    cluster = sharing(4, ANY, strategies, a=1, b=1)
    cluster.submit("whole", "a", 4)
    cluster.submit("small", "b", 1)
    assert cluster.preempted == preempted


def test_cohorts_share_first_and_then_their_queues():
    cluster = sharing(12, solo=1)
    cluster.cohort("team", "c")
    for name in "xy":
        cluster.queue(name, 0, cohortName="team")
    assert flood(cluster, "x", "y", "solo") == {"solo": 6, "x": 3, "y": 3}


@pytest.fixture
def by_usage():
    cluster = Cluster(admissionFairSharing={"usageHalfLifeTime": "5m"})
    cluster.queue(
        "q", 4, admissionScope=BY_USAGE, preemption={"withinClusterQueue": "LowerPriority"}
    )
    for name in ("heavy", "light"):
        cluster.apply(queues.local_queue(name, "default", "q"))
    return cluster


def local_queue(cluster, name, past_cpus):
    local = cluster.scheduler.setup.local_queues[Key("default", name)]
    past = FairShareStatus(0, PastUsage({"cpu": Quantity(past_cpus)}, START))
    local = local.but(status=local.status.but(fair_sharing=past))
    cluster.put(local)
    return local


def test_local_queues_take_turns_and_the_one_that_used_less_goes_first(by_usage):
    local_queue(by_usage, "heavy", "1.5")
    assert flood(by_usage, "heavy", "light") == {"heavy": 1, "light": 3}


def test_a_victim_with_less_past_usage_does_not_take_its_quota_back(by_usage):
    local_queue(by_usage, "heavy", 100)
    by_usage.submit("victim", "light", 4)
    by_usage.submit("urgent", "heavy", 4, priority=1)
    by_usage.stop()
    assert (by_usage.running, by_usage.preempted) == ({"urgent"}, ["victim"])


def test_past_usage_moves_halfway_to_the_present_in_a_half_life(by_usage):
    local, meter = local_queue(by_usage, "heavy", 8), by_usage.scheduler.cache.usage_history
    later = START + timedelta(minutes=5)
    by_usage.submit("job", "heavy", 2)
    assert meter.next_sample(local, START) == later
    assert meter.sample(local, later) == PastUsage({"cpu": Quantity(5)}, later)
    by_usage.finish("job")
    assert meter.sample(local, START + timedelta(days=1)).consumed_resources == {}


@pytest.mark.parametrize("absurd", ["1e999", "1e-999", "-1"])
def test_an_absurd_weight_or_past_usage_is_only_an_extreme_one(by_usage, absurd):
    local = local_queue(by_usage, "heavy", absurd)
    by_usage.put(local.but(spec=local.spec.but(fair_sharing=FairShare(Quantity(absurd)))))
    by_usage.submit("job", "heavy")
    assert by_usage.running == {"job"}
