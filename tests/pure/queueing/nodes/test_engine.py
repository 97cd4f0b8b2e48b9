"""Where pods go, by topology and by packing."""

from collections import Counter
from itertools import combinations_with_replacement, product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dispatcher.api import names
from dispatcher.api.meta import decode, encode, plain
from dispatcher.api.pods import Taint
from dispatcher.api.topology import TopologyAssignment
from dispatcher.queueing.nodes.domains import by_domain
from dispatcher.queueing.nodes.engine import Failure, place
from dispatcher.queueing.nodes.misfit import Misfit
from tests.pure.queueing.nodes.fleet import GPU, LEVELS, gang, host, nodes_of

ROOMS = {
    ("b1", "r1"): {"n1": 4, "n2": 3},
    ("b1", "r2"): {"n3": 5, "n4": 2, "n5": 1},
    ("b2", "r3"): {"n6": 6, "n7": 3},
}


def racks():
    return nodes_of(*(host(n, room, *path) for path in ROOMS for n, room in ROOMS[path].items()))


def why(nodes, wanted):
    return str(Misfit.of(nodes, place(nodes, [wanted]), idle=False, named=False))


@pytest.mark.parametrize(
    ("wanted", "placed"),
    [
        (gang(6, required="rack"), {"n1": 4, "n2": 2}),
        (gang(11, preferred="rack"), {"n1": 4, "n3": 5, "n4": 2}),
        (gang(7, unconstrained=True), {"n2": 3, "n4": 2, "n5": 1, "n7": 1}),
        (gang(5, unconstrained=True), {"n3": 5}),
        (
            gang(12, required="block", slices=[("rack", 6)]),
            {"n1": 3, "n2": 3, "n3": 3, "n4": 2, "n5": 1},
        ),
    ],
)
def test_pods_go_where_kueue_would_put_them(wanted, placed):
    assert place(racks(), [wanted]) == {"main": placed}


def test_a_gang_that_fits_in_no_rack_is_told_how_many_would():
    assert (
        why(racks(), gang(10, required="rack"))
        == "needs 10 pods in one rack; 9 fit in the best rack"
    )


def test_a_large_pod_is_told_the_most_that_is_free_on_one_node_and_why_others_are_out():
    odd = host("odd", 8)
    del odd.labels["rack"]
    nodes = nodes_of(
        host("a", 4), host("b", 3), host("c", 8, taints=(Taint("x", "NoSchedule"),)), odd
    )
    assert why(nodes, gang(1, gpus=8)) == (
        "needs 8 GPUs on one node; the most free on one is 4 "
        "(1 node is tainted with x, 1 node is without the label rack)"
    )


def test_an_assignment_is_written_as_kueue_writes_it():
    nodes = racks()
    pods = place(nodes, [gang(11, preferred="rack")])["main"]
    values = [{"individual": {"prefix": "n", "roots": ["1", "3", "4"]}}]
    assert plain(TopologyAssignment.of(*by_domain(nodes.hosts, pods, LEVELS))) == {
        "levels": [names.HOSTNAME],
        "slices": [
            {"domainCount": 3, "valuesPerLevel": values, "podCounts": {"individual": [4, 5, 2]}}
        ],
    }


@given(
    st.dictionaries(
        st.tuples(st.text("ab", min_size=1), st.text("ab", min_size=1)), st.integers(1, 3)
    )
)
def test_an_assignment_reads_back_as_it_was(pods):
    stored = encode(TopologyAssignment.of(("block", "rack"), pods))
    assert list(decode(stored, TopologyAssignment).pods().items()) == list(pods.items())


def test_without_the_hostname_level_an_assignment_names_racks_and_each_node_still_counts_alone():
    nodes, levels = racks(), LEVELS[:2]
    pods = place(nodes, [gang(3, gpus=2, levels=levels, required="rack")])["main"]
    assert by_domain(nodes.hosts, pods, levels) == (levels, {("b1", "r1"): 3})
    assert isinstance(place(nodes, [gang(1, gpus=7, levels=levels, required="rack")]), Failure)


def test_a_leader_shares_its_workers_domain():
    wishes = {"required": "rack", "pod_set_group_name": "g"}
    placed = place(racks(), [gang(1, name="leader", **wishes), gang(7, name="workers", **wishes)])
    assert placed["leader"] + placed["workers"] == {"n3": 5, "n4": 2, "n5": 1}


def test_small_pods_fill_the_tightest_nodes_and_leave_gpus_to_those_that_use_them():
    nodes = nodes_of(host("whole", 8), host("a", 2), host("b", 2), host("plain", 0, cpus=500))
    assert place(nodes, [gang(4)]) == {"main": {"a": 2, "b": 2}}
    assert place(nodes, [gang(2, gpus=0, cpus=1)]) == {"main": {"plain": 2}}


fleets = st.lists(
    st.tuples(st.integers(0, 5), st.sampled_from("xy"), st.sampled_from("pq"), st.integers(1, 6)),
    min_size=1,
    max_size=5,
).map(lambda rows: nodes_of(*(host(f"n{n}", *row) for n, row in enumerate(rows))))
sizes = st.tuples(st.integers(1, 4), st.integers(0, 3), st.integers(0, 2))


def is_valid(nodes, gangs, placement):
    """Checks a placement by the rules alone."""
    for name, node in nodes.hosts.items():
        for resource in (GPU, "cpu"):
            used = sum(
                dict(g.shape.request).get(resource, 0) * placement[g.name][name] for g in gangs
            )
            if used > node.free[resource]:
                return False

    def spread(pods, level):
        depth = LEVELS.index(level) + 1
        return Counter(nodes.hosts[name].domain_at(LEVELS[:depth]) for name in pods.elements())

    for each in (each for each in gangs if each.topology):
        group = [g for g in gangs if g is each or each.topology.pod_set_group_name]
        together = sum((placement[g.name] for g in group), Counter())
        if each.topology.required and len(spread(together, each.topology.required)) > 1:
            return False
        for rule in each.topology.slices:
            rests = [n % rule.size for n in spread(placement[each.name], rule.topology).values()]
            if sum(rests) != each.pods % rule.size or sum(map(bool, rests)) > 1:
                return False
    return all(placement[each.name].total() == each.pods for each in gangs)


def assert_like_brute_force(nodes, gangs):
    ways = (map(Counter, combinations_with_replacement(nodes.hosts, each.pods)) for each in gangs)
    placements = (dict(zip((g.name for g in gangs), way, strict=True)) for way in product(*ways))
    found = place(nodes, gangs)
    if isinstance(found, Failure):
        assert not any(is_valid(nodes, gangs, each) for each in placements)
    else:
        assert is_valid(nodes, gangs, found)


@given(fleets, st.lists(sizes, min_size=1, max_size=2))
@settings(max_examples=300, deadline=None)
def test_packing_finds_a_way_exactly_when_there_is_one(nodes, pod_sets):
    assert_like_brute_force(nodes, [gang(*each, name=f"p{n}") for n, each in enumerate(pod_sets)])


@given(
    fleets,
    st.integers(1, 6),
    st.integers(1, 2),
    st.sampled_from([{"required": "block"}, {"preferred": "block"}, {"unconstrained": True}, {}]),
    st.sampled_from([[("rack", 1)], [("rack", 2)], [("rack", 3)], [("rack", 4), (LEVELS[2], 2)]]),
)
@settings(max_examples=500, deadline=None)
def test_so_does_a_topology_with_slices(nodes, pods, gpus, wishes, slices):
    assert_like_brute_force(nodes, [gang(pods, gpus, slices=slices, **wishes)])


@given(fleets, sizes, sizes, st.sampled_from(["required", "preferred"]), st.sampled_from(LEVELS))
@settings(max_examples=300, deadline=None)
def test_so_does_a_group(nodes, leader, workers, how, level):
    wishes = {how: level, "pod_set_group_name": "g"}
    assert_like_brute_force(
        nodes,
        [gang(1, *leader[1:], name="leader", **wishes), gang(*workers, name="workers", **wishes)],
    )


@given(fleets, st.lists(st.tuples(st.integers(0, 4), st.integers(-2, 2))))
def test_the_rooms_that_are_kept_up_to_date_equal_those_counted_afresh(nodes, changes):
    shape = gang(1, gpus=2).shape
    for number, pods in changes:
        nodes.rooms(shape)
        nodes.charge(f"n{number}", ((GPU, 1),), pods)
    fresh = {name: each.free[GPU] // 2 for name, each in nodes.hosts.items() if each.free[GPU] > 1}
    assert nodes.rooms(shape).pods == fresh
