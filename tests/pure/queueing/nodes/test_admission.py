"""Flavors, queues and summaries, where nodes count."""

import pytest

from dispatcher.api import names
from dispatcher.api.conditions import Why
from dispatcher.api.meta import decode, raw
from dispatcher.install import queues
from dispatcher.jobs import topology
from dispatcher.queueing.nodes import holds, summary
from dispatcher.queueing.nodes.hosts import Nodes
from dispatcher.queueing.nodes.occupancy import Occupancy
from tests.pure.cluster import Cluster, pod_set, resource_groups
from tests.pure.queueing.nodes.fleet import LEVELS, host

RACK = {"required": "rack"}


def cluster_of(*hosts, flavors=(queues.FLAVOR,), with_topology=(), node_fit="true", **spec):
    cluster, nodes = Cluster(), Occupancy(Nodes())
    levels = [{"nodeLabel": each} for each in LEVELS]
    cluster.apply(queues.kueue("Topology", "racks", spec={"levels": levels}))
    for name in flavors:
        labels = {"kind": name} if flavors[1:] else {}
        cluster.flavor(name, nodeLabels=labels, topologyName="racks" * (name in with_topology))
    queue = queues.cluster_queue(
        "queue", {}, **resource_groups(dict.fromkeys(flavors, 100)), **spec
    )
    queue["metadata"]["annotations"] = {names.NODE_FIT: node_fit}
    cluster.apply(queue, queues.local_queue("queue", "default", "queue"))
    nodes.set_hosts(hosts)
    cluster.scheduler.cache.set_nodes(nodes)
    return cluster


def node(name, cpus, **details):
    return host(name, 0, cpus=1000 * cpus, **details)


def asking(request, cpu=1, count=1, name="main"):
    return pod_set({"cpu": cpu}, count, name).but(topology_request=raw(request))


def test_a_flavor_whose_nodes_are_too_small_is_passed_over():
    cluster = cluster_of(
        node("a", 4, kind="small"), node("b", 8, kind="large"), flavors=("small", "large")
    )
    cluster.submit("job", "queue", cpu=8)
    assert cluster.flavors_of("job") == ["large"]


def test_a_job_starts_with_as_many_pods_as_the_nodes_take():
    cluster = cluster_of(node("a", 5), node("b", 5))
    cluster.submit("job", "queue", pod_sets=[pod_set({"cpu": 2}, 10, min_count=2)])
    assert cluster.workloads["job"].status.admission.pod_set_assignments[0].count == 4


def test_a_flavor_with_a_topology_is_only_for_jobs_that_ask_for_one():
    hosts = node("a", 8, kind="near"), node("b", 8, kind="plain")
    cluster = cluster_of(
        *hosts, flavors=("near", "plain"), with_topology=["near"], node_fit="false"
    )
    cluster.submit("any", "queue")
    cluster.submit("gang", "queue", pod_sets=[asking(RACK)])
    cluster.submit("lost", "queue", pod_sets=[asking({"required": "row"})])
    assert (cluster.flavors_of("any"), cluster.flavors_of("gang")) == (["plain"], ["near"])
    assert "lacks the level row" in cluster.why("lost").message


def test_a_gang_preempts_for_a_rack_although_quota_is_free_and_nobody_takes_it_meanwhile():
    hosts = node("a", 4, rack="1"), node("b", 4, rack="1"), node("c", 4, rack="2")
    cluster = cluster_of(*hosts, with_topology=[queues.FLAVOR])
    for name in "xyz":
        cluster.submit(name, "queue", cpu=3)
    cluster.submit("gang", "queue", priority=1, pod_sets=[asking(RACK, 4, 2)])
    assert cluster.stopping == ["x", "y"]
    cluster.stop("x")
    assert cluster.running == {"z"}
    cluster.stop("y")
    assert cluster.running == {"z", "gang"} and len(cluster.preempted) == 2


def test_a_gang_that_no_rack_could_ever_take_says_so_and_preempts_nobody():
    cluster = cluster_of(
        node("a", 4, rack="1"), node("b", 4, rack="2"), with_topology=[queues.FLAVOR]
    )
    cluster.submit("low", "queue")
    cluster.submit("gang", "queue", priority=1, pod_sets=[asking(RACK, 4, 2)])
    assert cluster.why("gang").reason == "TopologyPlacementFailed" and not cluster.preempted


@pytest.mark.parametrize(
    ("requests", "words"),
    [
        ([RACK | {"preferred": "block"}], "only one of"),
        ([{"podSetSliceSize": 2}], "both a level and a size"),
        ([{"podSetSliceRequiredTopology": "rack", "podSetSliceSize": 0}], "at least 1"),
        ([{"podSetSliceRequiredTopology": "rack", "podSetSliceSize": 9}], "larger than its 4 pods"),
        ([RACK | {"podSetGroupName": "g"}] * 2, "one of them a single pod"),
    ],
)
def test_a_request_that_contradicts_itself_is_named(requests, words):
    assert words in next(topology.flaws([asking(each, count=4) for each in requests]))


def test_a_summary_stays_within_its_limit_and_never_shows_less_room_than_there_is():
    hosts = [node(f"n{n}", 1000 + n, rack=f"rack-{n // 20}") for n in range(9000)]
    cluster = cluster_of(*hosts, with_topology=[queues.FLAVOR])
    text = summary.summarise(hosts, cluster.scheduler.setup, None)
    told = {each.name: each for each in decode(text, summary.Summary).hosts()}
    assert len(text) <= summary.MAX_BYTES and len(told) == len(hosts)
    assert all(told[each.short_name].allocatable["cpu"] >= each.base["cpu"] for each in hosts)
    assert all(told[each.short_name].labels["rack"] == each.labels["rack"] for each in hosts)


def test_in_a_strict_queue_only_the_head_may_have_a_hold():
    cluster = cluster_of(node("a", 8), queueingStrategy="StrictFIFO")
    for name, cpu in (("running", 4), ("head", 8), ("behind", 7)):
        cluster.submit(name, "queue", cpu=cpu)
    cache = cluster.scheduler.cache
    buckets = holds.in_order(cache.trees.queue("queue").buckets.values(), cache.setup)
    assert [each.waiters[0].workload.name for each in buckets] == ["head"]


@pytest.mark.parametrize(
    ("reason", "running"), [("Misconfigured", {"plain"}), ("PendingEvaluation", set())]
)
def test_a_role_that_may_not_list_nodes_stops_only_the_jobs_with_a_topology(reason, running):
    cluster = cluster_of(with_topology=[queues.FLAVOR])
    cluster.scheduler.cache.setup.nodes = None
    cluster.scheduler.cache.set_nodes(Why(reason, "cannot list"))
    cluster.submit("plain", "queue")
    cluster.submit("racked", "queue", pod_sets=[asking(RACK)])
    assert cluster.running == running and "cannot list" in str(cluster.why("racked"))
