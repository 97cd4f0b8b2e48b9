"""Queues that lend to each other: limits, reclaiming, and the head of a queue."""

import pytest

from tests.pure.cluster import Cluster, resource_groups

RECLAIMS = {"reclaimWithinCohort": "Any", "withinClusterQueue": "LowerPriority"}


@pytest.fixture
def cluster():
    return Cluster()


def fill(cluster, queue, jobs=20):
    for number in range(jobs):
        cluster.submit(f"{queue}-{number}", queue)
    return sum(name.startswith(f"{queue}-") for name in cluster.running)


def reason_of(cluster, victim):
    return cluster.workloads[victim].holding("Preempted").reason


@pytest.mark.parametrize(
    ("borrower", "lender", "most"),
    [({}, {}, 7), ({"borrowingLimit": 1}, {}, 3), ({}, {"lendingLimit": 2}, 4)],
)
def test_a_queue_borrows_what_both_limits_allow(cluster, borrower, lender, most):
    cluster.queue("a", cohortName="c", **resource_groups(2, **borrower))
    cluster.queue("b", cohortName="c", **resource_groups(5, **lender))
    cluster.queue("stranger", 9)
    assert fill(cluster, "a") == most
    assert fill(cluster, "b") == 7 - most


def test_a_cohort_adds_quota_and_limits_its_whole_subtree(cluster):
    cluster.cohort("root", cpu=10)
    cluster.cohort("left", "root", cpu=2, borrowingLimit=3, lendingLimit=0)
    for name, cohort in (("a", "left"), ("b", "left"), ("outside", "root")):
        cluster.queue(name, 0, cohortName=cohort)
    cluster.submit("too-big", "a", 6)
    assert cluster.why("too-big").reason == "ExceedsMaxQuota"
    assert [fill(cluster, "a", 4), fill(cluster, "b"), fill(cluster, "outside")] == [4, 1, 7]


def test_a_cycle_of_cohorts_halts_admission_until_it_is_broken(cluster):
    cluster.cohort("x", "y")
    cluster.cohort("y", "x")
    cluster.queue("q", 1, cohortName="x")
    cluster.submit("job", "q")
    assert "is its own ancestor" in cluster.why("job").message
    cluster.cohort("y")
    cluster.settle()
    assert cluster.running == {"job"}


def test_one_that_need_not_borrow_goes_before_a_higher_priority_that_must(cluster):
    cluster.queue("owner", 1, cohortName="c")
    cluster.queue("guest", 0, cohortName="c")
    cluster.submit("high", "guest", priority=9, settle=False)
    cluster.submit("low", "owner")
    assert cluster.running == {"low"}


@pytest.mark.parametrize(
    ("policy", "priority", "victims"),
    [
        ("Never", 9, []),
        ("LowerPriority", 0, []),
        ("LowerPriority", 1, ["b-2"]),
        ("Any", -9, ["b-2"]),
    ],
)
def test_a_queue_reclaims_by_its_policy(cluster, policy, priority, victims):
    cluster.queue("a", 2, cohortName="c", preemption={"reclaimWithinCohort": policy})
    cluster.queue("b", 1, cohortName="c")
    fill(cluster, "b", 3)
    cluster.submit("job", "a", priority=priority)
    assert cluster.preempted == victims
    assert all(reason_of(cluster, each) == "InCohortReclamation" for each in victims)


def test_only_a_queue_over_its_quota_is_reclaimed_from_and_others_before_its_own(cluster):
    cluster.queue("a", 3, cohortName="c", preemption=RECLAIMS)
    for name in ("modest", "greedy"):
        cluster.queue(name, 1, cohortName="c")
    cluster.submit("within", "modest", priority=-9)
    cluster.submit("own", "a", priority=-5)
    fill(cluster, "greedy", 3)
    cluster.submit("job", "a", 2)
    assert cluster.stopping == ["greedy-1", "greedy-2"]
    cluster.stop()
    cluster.submit("more", "a")
    assert (cluster.stopping, reason_of(cluster, "own")) == (["own"], "InClusterQueue")


@pytest.mark.parametrize(
    ("rule", "victims"),
    [
        ({"policy": "Never"}, []),
        ({"policy": "LowerPriority"}, ["borrower"]),
        ({"policy": "LowerPriority", "maxPriorityThreshold": 3}, ["borrower"]),
        ({"policy": "LowerPriority", "maxPriorityThreshold": 2}, []),
    ],
)
def test_a_borrower_preempts_a_borrower_only_under_borrow_within_cohort(cluster, rule, victims):
    cluster.cohort("c", cpu=1)
    cluster.queue("a", 0, cohortName="c", preemption=RECLAIMS | {"borrowWithinCohort": rule})
    cluster.queue("b", 0, cohortName="c")
    cluster.submit("borrower", "b", priority=3)
    cluster.submit("job", "a", priority=5)
    assert cluster.preempted == victims
    assert all(reason_of(cluster, each) == "InCohortReclaimWhileBorrowing" for each in victims)


def test_a_subtree_reclaims_its_quota_for_a_queue_that_has_none(cluster):
    cluster.cohort("team", "root", cpu=2)
    cluster.queue("a", 0, cohortName="team", preemption=RECLAIMS)
    cluster.queue("b", 0, cohortName="root")
    fill(cluster, "b", 2)
    cluster.submit("job", "a")
    cluster.stop()
    assert cluster.running == {"job", "b-0"}


def test_an_older_workload_preempts_a_newer_of_equal_priority_if_it_may(cluster):
    cluster.queue("q", 2, preemption={"withinClusterQueue": "LowerOrNewerEqualPriority"})
    cluster.submit("blocker", "q", 1, priority=5)
    cluster.submit("older", "q", 2)
    cluster.submit("newer", "q", 1)
    cluster.finish("blocker")
    cluster.stop()
    assert (cluster.running, cluster.preempted) == ({"older"}, ["newer"])


def test_a_strict_head_keeps_borrowers_off_quota_that_it_could_not_take_back(cluster):
    cluster.queue("a", 2, cohortName="c", queueingStrategy="StrictFIFO")
    cluster.queue("b", 0, cohortName="c")
    cluster.submit("first", "a")
    cluster.submit("head", "a", 2)
    cluster.submit("borrower", "b")
    cluster.finish("first")
    assert cluster.running == {"head"}


@pytest.fixture
def lent(cluster):
    cluster.queue("a", 3, cohortName="c", preemption=RECLAIMS)
    cluster.queue("b", 0, cohortName="c")
    cluster.submit("borrower", "b")
    return cluster


def test_a_head_that_can_never_fit_does_not_let_the_victim_of_the_next_return(lent):
    lent.submit("four", "a", 4)
    lent.submit("three", "a", 3)
    lent.stop()
    assert (lent.running, lent.preempted) == ({"three"}, ["borrower"])
    assert lent.why("four").reason == "ExceedsMaxQuota"


def test_a_higher_priority_goes_before_one_that_has_begun_preempting(lent):
    lent.submit("low", "a", 3)
    lent.submit("high", "a", 3, priority=1)
    lent.stop()
    assert (lent.reserved, lent.preempted) == (["borrower", "high"], ["borrower"])


def test_one_that_has_begun_preempting_goes_before_an_older_of_its_own_priority(lent):
    lent.submit("older", "a", 3, settle=False)
    paused = lent.workloads["older"].with_spec(active=False)
    lent.put(paused)
    lent.submit("preemptor", "a", 3)
    lent.put(paused.with_spec(active=True))
    lent.stop()
    assert lent.running == {"preemptor"}


def test_policies_that_form_a_circle_do_not_preempt_for_ever(cluster):
    while_borrowing = RECLAIMS | {"borrowWithinCohort": {"policy": "LowerPriority"}}
    cluster.cohort("c", cpu=3)
    cluster.queue("a", 2, cohortName="c", preemption=while_borrowing)
    cluster.queue("b", 0, cohortName="c", preemption=while_borrowing)
    cluster.submit("reclaims", "a", 2, priority=1)
    cluster.submit("outranks", "a", 5, priority=2)
    cluster.submit("highest", "b", 5, priority=3)
    for _ in range(5):
        cluster.stop()
    assert cluster.preempted
    assert (len(cluster.running), cluster.stopping) == (1, [])


def test_a_preemption_that_did_not_land_is_decided_again(lent):
    stored = lent.workloads["borrower"]
    lent.submit("job", "a", 3)
    lent.scheduler.forget(stored)
    lent.settle()
    assert lent.preempted == ["borrower", "borrower"]
