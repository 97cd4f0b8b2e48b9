"""Which flavor a pod set gets, and how many of its pods."""

import pytest

from dispatcher.api.workload import ReclaimablePods
from dispatcher.install import queues
from tests.pure.cluster import Cluster, pod_set, resource_groups

SPOT = {"key": "spot", "value": "true", "effect": "NoSchedule"}
TOLERATION = {"key": "spot", "operator": "Exists"}
NEXT, STOP = "TryNextFlavor", "MayStopSearch"


@pytest.fixture
def cluster():
    cluster = Cluster()
    cluster.flavor("first", nodeLabels={"zone": "a"})
    cluster.flavor("second", nodeLabels={"zone": "b"})
    return cluster


def affinity(*terms):
    terms = [
        {"matchExpressions": [{"key": key, "operator": operator, "values": [value]}]}
        for key, operator, value in terms
    ]
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    return {"affinity": {"nodeAffinity": required}}


@pytest.mark.parametrize(
    ("pod", "flavor"),
    [
        ({}, "first"),
        ({"nodeSelector": {"zone": "b"}}, "second"),
        ({"nodeSelector": {"disk": "ssd"}}, "first"),
        (affinity(("zone", "NotIn", "a")), "second"),
        (affinity(("zone", "In", "c"), ("zone", "In", "b")), "second"),
        (affinity(("zone", "In", "b"), ("disk", "In", "ssd")), "first"),
    ],
)
def test_a_pod_gets_the_first_flavor_whose_own_labels_it_accepts(cluster, pod, flavor):
    cluster.queue("q", **resource_groups({"first": 1, "second": 1}))
    cluster.submit("job", "q", pod_sets=[pod_set({"cpu": 1}, **pod)])
    assert cluster.flavors_of("job") == [flavor]


@pytest.mark.parametrize(
    ("flavor", "pod", "runs"),
    [
        ({"nodeTaints": [SPOT]}, {}, False),
        ({"nodeTaints": [SPOT]}, {"tolerations": [TOLERATION]}, True),
        ({"nodeTaints": [SPOT]}, {"tolerations": [{"key": "spot", "value": "false"}]}, False),
        ({"nodeTaints": [SPOT], "tolerations": [TOLERATION]}, {}, True),
        ({"nodeTaints": [SPOT | {"effect": "PreferNoSchedule"}]}, {}, True),
    ],
)
def test_a_taint_must_be_tolerated_by_the_pod_or_the_flavor(cluster, flavor, pod, runs):
    cluster.flavor(queues.FLAVOR, **flavor)
    cluster.queue("q", 1)
    cluster.submit("job", "q", pod_sets=[pod_set({"cpu": 1}, **pod)])
    assert bool(cluster.running) == runs
    assert runs or "has the taint spot" in cluster.why("job").message


def test_each_pod_set_and_resource_group_has_its_own_flavor_and_it_is_all_or_nothing(cluster):
    cpus = resource_groups({"first": 2, "second": 2})["resourceGroups"]
    licences = queues.cluster_queue("", {"licence": 1, "pods": 3})["spec"]["resourceGroups"]
    cluster.queue("q", resourceGroups=cpus + licences)
    driver = pod_set({"cpu": 1, "licence": 1}, name="driver")
    cluster.submit("too-many", "q", pod_sets=[driver, pod_set({"cpu": "1m"}, 3)])
    cluster.submit("job", "q", pod_sets=[driver, pod_set({"cpu": 1}, 2)])

    assert "needs 4 pods" in cluster.why("too-many").message
    assert [
        each.flavors for each in cluster.workloads["job"].status.admission.pod_set_assignments
    ] == [
        {"cpu": "first", "licence": queues.FLAVOR, "pods": queues.FLAVOR},
        {"cpu": "second", "pods": queues.FLAVOR},
    ]


@pytest.mark.parametrize(
    ("strategy", "runs"), [("BlockUndeclared", False), ("IgnoreUndeclared", True)]
)
def test_a_resource_without_quota_blocks_unless_it_is_ignored(strategy, runs):
    cluster = Cluster(resources={"quotaCheckStrategy": strategy})
    cluster.queue("q", 2)
    cluster.submit("none", "q", pod_sets=[pod_set({"cpu": 1, "memory": 0})])
    cluster.submit("some", "q", pod_sets=[pod_set({"cpu": 1, "memory": "1Gi"})])
    assert cluster.running == ({"none", "some"} if runs else {"none"})


@pytest.mark.parametrize(
    ("first", "second", "fungibility", "chosen"),
    [
        ("borrow", "free", {}, "first"),
        ("borrow", "free", {"whenCanBorrow": NEXT}, "second"),
        ("borrow", "borrow", {"whenCanBorrow": NEXT}, "first"),
        ("preempt", "free", {}, "second"),
        ("preempt", "free", {"whenCanPreempt": STOP}, "first"),
        ("preempt", "reclaim", {}, "second"),
        ("preempt", "borrow", {"whenCanBorrow": NEXT}, "second"),
        (
            "borrow",
            "preempt",
            {"whenCanBorrow": NEXT, "preference": "PreemptionOverBorrowing"},
            "second",
        ),
    ],
)
def test_fungibility_decides_between_borrowing_and_preempting(
    cluster, first, second, fungibility, chosen
):
    ways = {"first": first, "second": second}
    policy = {"withinClusterQueue": "LowerPriority", "reclaimWithinCohort": "Any"}
    own = resource_groups({name: int(way != "borrow") for name, way in ways.items()})
    others = resource_groups({name: int(way == "borrow") for name, way in ways.items()})
    cluster.queue("q", cohortName="c", preemption=policy, flavorFungibility=fungibility, **own)
    cluster.queue("other", cohortName="c", **others)
    for (name, way), zone in zip(ways.items(), "ab", strict=True):
        if queue := {"preempt": "q", "reclaim": "other"}.get(way):
            cluster.submit(name, queue, pod_sets=[pod_set({"cpu": 1}, nodeSelector={"zone": zone})])

    cluster.submit("job", "q", priority=1)
    cluster.stop()
    assert cluster.flavors_of("job") == [chosen]


@pytest.mark.parametrize(("quota", "pods"), [(2, None), (3, 3), (7, 7), (20, 10)])
def test_a_job_with_a_minimum_starts_with_as_many_pods_as_fit(cluster, quota, pods):
    cluster.queue("q", quota)
    cluster.submit("job", "q", pod_sets=[pod_set({"cpu": 1}, 10, min_count=3)])
    admission = cluster.workloads["job"].status.admission
    assert (admission and admission.pod_set_assignments[0].count) == pods


def test_reclaimable_pods_free_their_quota_and_are_not_asked_for_again(cluster):
    cluster.queue("q", 4, preemption={"withinClusterQueue": "LowerPriority"})
    cluster.submit("big", "q", pod_sets=[pod_set({"cpu": 1}, 4)])
    cluster.submit("next", "q", 3)
    spare = (ReclaimablePods("main", 3),)
    cluster.put(cluster.workloads["big"].with_status(reclaimable_pods=spare))
    cluster.settle()
    assert cluster.running == {"big", "next"}

    cluster.submit("urgent", "q", 4, priority=1)
    cluster.stop()
    cluster.finish("urgent")
    assert cluster.running == {"big", "next"}


def test_a_victim_that_one_group_needs_does_not_hide_a_free_flavor_of_another(cluster):
    gpus = [
        {"name": n, "resources": [{"name": "gpu", "nominalQuota": 1}]} for n in ("first", "second")
    ]
    groups = [*resource_groups(1)["resourceGroups"], {"coveredResources": ["gpu"], "flavors": gpus}]
    cluster.queue("q", resourceGroups=groups, preemption={"withinClusterQueue": "LowerPriority"})
    cluster.submit("cpu", "q")
    cluster.submit("gpu", "q", pod_sets=[pod_set({"gpu": 1})])
    cluster.submit("both", "q", priority=1, pod_sets=[pod_set({"cpu": 1, "gpu": 1})])
    assert cluster.preempted == ["cpu"]


def test_one_that_a_newcomer_displaced_may_preempt_its_old_victim_again(cluster):
    lower = {"withinClusterQueue": "LowerPriority"}
    cluster.queue("q", preemption=lower, **resource_groups({"first": 1, "second": 1}))
    in_a = [pod_set({"cpu": 1}, nodeSelector={"zone": "a"})]
    cluster.submit("low", "q")
    cluster.submit("high", "q", priority=5, pod_sets=in_a)
    cluster.stop()
    cluster.put(cluster.workloads["high"].with_spec(pod_sets=(pod_set({"cpu": 1}),)))
    cluster.submit("urgent", "q", priority=9, pod_sets=in_a)
    cluster.stop()
    cluster.stop()
    assert cluster.running == {"urgent", "high"}
