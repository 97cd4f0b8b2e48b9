"""A pool's quota, from its nodes."""

from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dispatcher.api import amounts
from dispatcher.api.nodes import Node
from dispatcher.api.pods import Taint, Toleration
from dispatcher.api.queues import ResourceFlavorSpec
from dispatcher.placement.managed import pool
from dispatcher.placement.managed.settings import AllowedNamespaces
from dispatcher.queueing.quota import nominal_in
from tests.simulation.pools import node

FLAVORS = {"any": {}, "a100": {"gpu": "a100"}, "spot-a100": {"gpu": "a100", "spot": "true"}}


def quota_of(nodes, flavors=FLAVORS, stated="", taken=None, **spec):
    specs = {name: ResourceFlavorSpec(node_labels=each, **spec) for name, each in flavors.items()}
    group = pool.Group(frozenset({"cpu"}), frozenset(flavors))
    found = pool.quota_of(
        [group], specs, list(map(Node.of, nodes)), pool.Load(taken or {}), amounts.parse(stated)
    )
    return {
        ":".join(slot): size for slot, size in (+nominal_in(found.groups)).items()
    }, found.problems


labels = st.dictionaries(st.sampled_from("abc"), st.sampled_from("12"))


@given(st.lists(labels, max_size=8), st.lists(labels, min_size=1, max_size=5))
def test_each_node_that_matches_a_flavor_is_promised_exactly_once(nodes, flavors):
    made = [node(f"n{n}", each, cpu=f"{2**n}m") for n, each in enumerate(nodes)]
    quota, _ = quota_of(made, {f"f{n}": each for n, each in enumerate(flavors)})
    matching = (
        n for n, each in enumerate(nodes) if any(f.items() <= each.items() for f in flavors)
    )
    assert sum(quota.values()) == sum(2**n for n in matching)


def test_what_other_pods_take_is_subtracted_node_by_node():
    nodes = [node(name, cpu=4) for name in ("full", "idle")]
    assert quota_of(nodes, taken={"full": Counter(cpu=9000)})[0] == {"any:cpu": 4000}


def test_a_tainted_node_counts_only_if_its_flavor_or_its_device_explains_the_taint():
    def counts(key, **spec):
        taints = {"spec": {"taints": [{"key": key, "effect": "NoSchedule"}]}}
        return bool(quota_of([node("a", cpu=4, **{"nvidia.com/gpu": 8}) | taints], **spec)[0])

    assert not counts("dedicated") and counts("nvidia.com/gpu")
    assert counts("dedicated", tolerations=(Toleration(key="dedicated", operator="Exists"),))
    assert counts("dedicated", node_taints=(Taint(key="dedicated", effect="NoSchedule"),))


def test_a_resource_that_no_team_has_quota_for_is_offered_too():
    quota, _ = quota_of([node("a", cpu=1, pods=110, **{"rdma/hca": 2})])
    assert quota == {"any:cpu": 1000, "any:rdma/hca": 2}


@pytest.mark.parametrize(
    ("stated", "quota", "problem"),
    [
        ("cpu=50%", {"a100:cpu": 2000, "any:cpu": 1000}, ""),
        ("cpu=50%,spot-a100:cpu=9", {"a100:cpu": 2000, "any:cpu": 1000, "spot-a100:cpu": 9000}, ""),
        ("cpu=3", {}, "could be of a100 or any, so it lends none"),
        ("a100:cpus=3", {"a100:cpu": 4000, "a100:cpus": 3, "any:cpu": 2000}, "no node has"),
        ("h100:cpu=3", {"a100:cpu": 4000, "any:cpu": 2000}, "a flavor that no queue lists"),
    ],
)
def test_stated_quota_replaces_that_of_the_nodes(stated, quota, problem):
    found, problems = quota_of([node("a", {"gpu": "a100"}, cpu=4), node("b", cpu=2)], stated=stated)
    assert found == quota and len(problems) == bool(problem) and problem in "".join(problems)


@pytest.mark.parametrize(
    ("text", "allowed"),
    [
        ("", ["ml", "team-a"]),
        ("team-*", ["team-a"]),
        ("ml, team-system", ["ml", "team-system"]),
        ("*", ["ml", "team-a"]),
    ],
)
def test_system_namespaces_are_allowed_by_no_pattern(text, allowed):
    every = ["ml", "team-a", "team-system", "kube-public", "openshift-etcd"]
    assert list(filter(AllowedNamespaces.parse(text).allows, every)) == allowed


@pytest.mark.parametrize("text", ["kube-system", "a'] || true || ['", "A", "a*b"])
def test_only_plain_names_reach_the_admission_policy(text):
    with pytest.raises(ValueError, match="namespace"):
        AllowedNamespaces.parse(text)


@pytest.mark.parametrize(("stated", "lent"), [(2, 2), (6, 5), (8, 5), (20, 17)])
def test_other_pods_count_against_a_stated_quota_once_they_use_what_is_not_lent(stated, lent):
    quota, _ = quota_of([node("a", cpu=8)], stated=f"cpu={stated}", taken={"a": Counter(cpu=3000)})
    assert quota == {"any:cpu": lent * 1000}
