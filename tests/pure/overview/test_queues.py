"""What a queue can give, and why a job in it preempts nobody."""

import pytest

from dispatcher.api.conditions import Why
from dispatcher.api.multikueue import MultiKueueCluster
from dispatcher.api.quantity import Quantity
from dispatcher.api.queues import ClusterQueue, LocalQueue
from dispatcher.api.reports import Allowance, Report, telling
from dispatcher.api.workload import QUOTA_RESERVED, Workload
from dispatcher.install import queues
from dispatcher.overview import preemption
from dispatcher.overview.queues import (
    Limit,
    limit_of,
    overview_of,
    trees_of,
    why_too_large,
    why_too_large_anywhere,
)
from dispatcher.queueing.demand import Demand
from dispatcher.queueing.quota import FlavorResource
from tests.pure.cluster import START, resource_groups

ALL = {"withinClusterQueue": "LowerPriority", "reclaimWithinCohort": "Any"}


def queue(name, cpu, used, preemption=ALL, **limits):
    spec = resource_groups(cpu, **limits) | {"cohortName": "all", "preemption": preemption}
    held = [{"name": queues.FLAVOR, "resources": [{"name": "cpu", "total": used}]}]
    return ClusterQueue.of(
        queues.cluster_queue(name, {}, **spec) | {"status": {"flavorsReservation": held}}
    )


@pytest.mark.parametrize(
    ("used", "limits", "borrowable"), [(1, {}, 5), (6, {}, 3), (6, {"borrowingLimit": 3}, 1)]
)
def test_what_can_be_borrowed_is_what_others_leave_idle_within_the_limit(used, limits, borrowable):
    trees = trees_of([queue("ours", 4, used, **limits), queue("theirs", 8, 3)], [])
    local = LocalQueue.of(queues.local_queue("queue", "ml", "ours"))
    (cpu,) = overview_of(local, trees.queue("ours"), {}, []).amounts
    assert (cpu.quota.value, cpu.used.value, cpu.borrowable.value) == (4, used, borrowable)


def test_a_job_that_can_never_fit_is_told_the_largest_that_would():
    ours = trees_of([queue("ours", 4, 4), queue("theirs", 8, 8)], []).queue("ours")
    small, large = (
        Limit(name, {FlavorResource("", "cpu"): n}) for name, n in (("a", 2000), ("b", 6000))
    )

    def why(pods, limits):
        return why_too_large([Demand("main", pods, pods, (("cpu", 3000),))], limits, {})

    assert why(4, [limit_of(ours)]) == why(2, [small, large]) == ""
    assert why(5, [limit_of(ours)]) == (
        "it needs 15 cpu at once, and ClusterQueue ours can give at most 12, as in 4 of its 5 pods"
    )
    assert "b can give at most 6, as in 2 of its 3 pods" in why(3, [large, small])


def workload(cpu, priority, held_in=""):
    status = {"admission": {"clusterQueue": held_in, "podSetAssignments": []}} if held_in else {}
    status["resourceRequests"] = [{"name": "main", "resources": {"cpu": cpu}}]
    made = Workload.of({"spec": {"priority": priority}, "status": status})
    return made.with_condition(QUOTA_RESERVED, bool(held_in), Why("WaitingForQuota", ""), START)


@pytest.mark.parametrize(
    ("policy", "ours", "theirs", "priority", "words"),
    [
        ({}, 4, 4, 9, "never preempts"),
        (
            ALL,
            4,
            4,
            0,
            "no job in its ClusterQueue has a lower priority than its 0, and it would go beyond",
        ),
        (ALL, 1, 4, 0, "no other queue borrows"),
        (ALL, 1, 7, 0, "would not make enough room"),
        (ALL | {"reclaimWithinCohort": "Never"}, 1, 7, 0, "does not take back what it has lent"),
        (
            {"reclaimWithinCohort": "LowerPriority"},
            1,
            7,
            0,
            "own jobs, and no job that borrows has a lower",
        ),
    ],
)
def test_a_job_is_told_why_it_preempts_nobody(policy, ours, theirs, priority, words):
    trees = trees_of([queue("ours", 4, ours, policy), queue("theirs", 4, theirs)], [])
    holders = [workload(ours, 0, "ours"), workload(theirs, 0, "theirs")]
    why = preemption.why_nobody(workload(2, priority), trees.queue("ours"), holders)
    assert words in why and "theirs" not in why


def test_the_tighter_of_the_queue_and_the_largest_worker_is_named():
    def worker(name, cpu):
        report = Report("Up", quota=(Allowance("cpu", Quantity(0), Quantity(cpu)),))
        return telling(
            MultiKueueCluster.of({"metadata": {"name": name}, "spec": {"clusterSource": {}}}),
            report,
            START,
        )

    ours, ten = (
        Limit("the queue", {FlavorResource("", "cpu"): 8000}),
        [Demand("", 10, 10, (("cpu", 1000),))],
    )
    assert "east, can give at most 4" in why_too_large_anywhere(
        ten, ours, [worker("east", 4), worker("west", 2)], {}
    )
    assert "the queue can give at most 8" in why_too_large_anywhere(
        ten, ours, [worker("east", 9)], {}
    )
