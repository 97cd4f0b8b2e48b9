"""One ClusterQueue: order, preemption, and the index that keeps it cheap."""

import pytest

from dispatcher.api import names
from dispatcher.api.conditions import Why
from dispatcher.api.core import Namespace
from dispatcher.api.meta import Metadata
from dispatcher.install import queues
from dispatcher.queueing import flavors
from dispatcher.queueing.placer import Placer
from tests.pure.cluster import Cluster, pod_set

LOWER = {"withinClusterQueue": "LowerPriority"}


@pytest.fixture
def cluster():
    return Cluster()


def test_higher_priority_goes_first_and_then_the_older(cluster):
    cluster.queue("q", 0)
    for name, priority in (("old", 0), ("new", 0), ("high", 5)):
        cluster.submit(name, "q", priority=priority)
    cluster.queue("q", 3)
    cluster.settle()
    assert cluster.reserved == ["high", "old", "new"]


@pytest.mark.parametrize(
    ("strategy", "running"), [("BestEffortFIFO", {"first", "small"}), ("StrictFIFO", {"first"})]
)
def test_only_strict_fifo_keeps_a_small_job_behind_a_big_one(cluster, strategy, running):
    cluster.queue("q", 3, queueingStrategy=strategy)
    for name, cpu in (("first", 2), ("big", 2), ("small", 1)):
        cluster.submit(name, "q", cpu)
    assert cluster.running == running
    assert "needs 2 cpu" in cluster.why("big").message
    cluster.finish("first")
    assert cluster.running == {"big", "small"}


def test_a_strict_queue_moves_on_when_its_head_leaves_or_is_outranked(cluster):
    cluster.queue("q", 2, queueingStrategy="StrictFIFO")
    cluster.submit("huge", "q", 9)
    cluster.submit("behind", "q")
    assert "behind Workload default/huge, which can never fit" in cluster.why("behind").message
    cluster.submit("high", "q", priority=1)
    assert cluster.running == {"high"}
    cluster.finish("huge")
    assert cluster.running == {"high", "behind"}


def test_the_fewest_lowest_and_newest_are_preempted(cluster):
    cluster.queue("q", 6, preemption=LOWER)
    for name, cpu, priority in (("tiny", 1, 0), ("old", 2, 1), ("new", 2, 1), ("peer", 1, 5)):
        cluster.submit(name, "q", cpu, priority)
    cluster.submit("urgent", "q", 2, 5)
    assert cluster.preempted == ["new"]
    assert cluster.why("urgent").reason == "WaitingForPreemptedWorkloads"
    assert "urgent" not in cluster.running
    cluster.stop()
    assert "urgent" in cluster.running


def test_nobody_is_preempted_in_vain(cluster):
    cluster.queue("q", 3, preemption=LOWER)
    cluster.submit("low", "q", 1, 0)
    cluster.submit("peer", "q", 2, 5)
    cluster.submit("urgent", "q", 2, 5)
    assert cluster.preempted == []


def test_quota_freed_for_a_preemptor_is_kept_for_it(cluster):
    cluster.queue("q", 2, preemption=LOWER)
    cluster.submit("quick", "q")
    cluster.submit("slow", "q")
    cluster.submit("urgent", "q", 2, 5)
    cluster.stop("quick")
    cluster.submit("newcomer", "q")
    assert cluster.running == set()
    cluster.stop("slow")
    assert (cluster.running, len(cluster.preempted)) == ({"urgent"}, 2)


def test_what_was_kept_for_a_preemptor_is_free_again_when_it_leaves(cluster):
    cluster.queue("q", 2, preemption=LOWER)
    cluster.submit("slow", "q")
    cluster.submit("urgent", "q", 2, 5)
    cluster.submit("newcomer", "q")
    cluster.finish("urgent")
    assert cluster.running == {"newcomer"}


def test_several_preemptors_do_not_wait_for_each_other(cluster):
    cluster.queue("q", 3, preemption=LOWER)
    for name in "abc":
        cluster.submit(name, "q")
    cluster.submit("x", "q", priority=1)
    cluster.submit("y", "q", priority=1)
    assert cluster.stopping == ["b", "c"]


def test_a_decision_is_assumed_until_it_is_forgotten(cluster):
    cluster.queue("q", 1)
    cluster.submit("first", "q", settle=False)
    cluster.submit("second", "q", settle=False)
    scheduler = cluster.scheduler

    assert [each.name for each in scheduler.decide(cluster.now, 9)] == ["first"]
    assert scheduler.decide(cluster.now, 9) == []
    scheduler.forget(cluster.workloads["first"])
    scheduler.set_aside("first", Why("Misconfigured", "refused"))
    assert [each.name for each in scheduler.decide(cluster.now, 9)] == ["second"]


def test_freed_quota_costs_the_same_however_many_wait(cluster, monkeypatch):
    cluster.queue("q", 1)
    for number in range(500):
        cluster.submit(f"job-{number}", "q")
    attempts, fit = [], flavors.fit
    monkeypatch.setattr(flavors, "fit", lambda *arguments: attempts.append(1) or fit(*arguments))
    cluster.finish("job-0")
    assert (cluster.running, len(attempts)) == ({"job-1"}, 2)


def test_a_placer_can_veto_victims_and_the_next_in_line_passes():
    class NoVictims(Placer):
        def why_unplaceable(self, proposal):
            return None if proposal.quota_is_free else Why("WaitingForQuota", "spares low")

    cluster = Cluster(NoVictims())
    cluster.queue("q", 2, preemption=LOWER)
    cluster.submit("low", "q")
    cluster.submit("urgent", "q", 2, 5)
    cluster.submit("small", "q")
    assert cluster.running == {"low", "small"}
    assert cluster.why("urgent").message == "spares low"


def test_a_queue_is_open_only_to_the_namespaces_that_it_selects(cluster):
    cluster.queue("q", 1, namespaceSelector=None)
    cluster.submit("job", "q")
    assert "has no namespaceSelector" in cluster.why("job").message
    cluster.queue("q", 1, namespaceSelector={"matchLabels": {"team": "a"}})
    cluster.settle()
    assert "excludes default" in cluster.why("job").message
    cluster.put(Namespace(metadata=Metadata("default", labels={"team": "a"})))
    cluster.settle()
    assert cluster.running == {"job"}


def test_a_malformed_template_is_its_own_workloads_problem(cluster):
    cluster.queue("q", 1)
    cluster.submit("broken", "q", pod_sets=[pod_set({"cpu": "plenty"})])
    cluster.submit("sound", "q")
    assert cluster.running == {"sound"}
    assert "'plenty' is not a quantity" in cluster.why("broken").message


@pytest.mark.parametrize("cpu", ["10e99", "1e999", "1e5000"])
def test_a_request_that_kubernetes_cannot_count_is_quoted_as_it_was_written(cluster, cpu):
    cluster.queue("q", 1)
    cluster.submit("absurd", "q", cpu)
    assert f"requests {cpu} cpu, more than Kubernetes can count" in cluster.why("absurd").message


def test_an_absurd_request_is_only_too_big(cluster):
    cluster.queue("q", 1)
    cluster.submit("absurd", "q", pod_sets=[pod_set({"cpu": "9E"}, count=2**31 - 1)])
    assert cluster.why("absurd").reason == "ExceedsMaxQuota"
    assert cluster.scheduler.requests_of(cluster.workloads["absurd"])


def test_a_local_queue_that_loses_its_cluster_queue_no_longer_feeds_it(cluster):
    cluster.queue("q", 0)
    cluster.submit("job", "q")
    cluster.apply(queues.local_queue("q", "default", ""))
    assert cluster.scheduler.cache.under("q") == []


@pytest.mark.parametrize("annotation", [names.HELD, names.ON_HOLD])
def test_a_hold_that_an_earlier_hub_has_left_on_a_copy_does_not_count(cluster, annotation):
    cluster.queue("q", 0)
    for name, labels in (("own", {}), ("copy", {names.ORIGIN: "hub"})):
        cluster.submit(name, "q", 1)
        cluster.put(cluster.workloads[name].with_labels(labels).with_annotation(annotation, "true"))
    cluster.queue("q", 2)
    cluster.settle()
    assert cluster.running == {"copy"}
