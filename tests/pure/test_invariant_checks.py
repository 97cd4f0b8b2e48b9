"""The checks that the fleet tests rely on can fail."""

from contextlib import nullcontext

import pytest

from dispatcher.api.meta import Metadata
from dispatcher.api.pods import Pod
from dispatcher.api.queues import ClusterQueue
from dispatcher.install import queues
from dispatcher.queueing import transitions
from tests.fleet import invariants
from tests.fleet.recorder import Write
from tests.pure.cluster import Cluster
from tests.pure.placement.cycle.test_cycle import (
    COMMITTED,
    EVICTED,
    NOW,
    OURS,
    QUOTA,
    admitted_copy,
)

RELEASED = transitions.release(EVICTED, True, NOW)
RUNNING = [
    ("hub", None, COMMITTED),
    ("east", None, Pod(metadata=Metadata(uid="1", labels=OURS.labels()))),
]


@pytest.mark.parametrize(
    ("write", "complaint"),
    [
        (("west", None, Pod(metadata=Metadata(uid="2", labels=OURS.labels()))), "two places"),
        (("hub", EVICTED, RELEASED), "lost its quota"),
        (("hub", COMMITTED, COMMITTED.with_status(cluster_name="west")), "without being released"),
        (
            ("hub", EVICTED, EVICTED.with_status(nominated_cluster_names=("west",))),
            "during its eviction",
        ),
        (
            (
                "hub",
                RELEASED,
                transitions.reserve(RELEASED.with_spec(active=False), QUOTA, [], NOW),
            ),
            "inactive",
        ),
    ],
)
def test_a_breach_is_caught(write, complaint):
    invariants.check(Write(0, *each) for each in RUNNING)
    with pytest.raises(AssertionError, match=complaint):
        invariants.check(Write(0, *each) for each in (*RUNNING, write))


def test_an_offer_during_an_eviction_is_caught():
    history = [("hub", None, EVICTED), ("west", None, admitted_copy(OURS._replace(cycle=2)))]
    with pytest.raises(AssertionError, match="before its cycle began"):
        invariants.check(Write(0, *each) for each in history)


@pytest.mark.parametrize("lent", [0, 1])
def test_a_reservation_beyond_the_quota_of_its_cohort_is_caught(lent):
    cluster = Cluster()
    cluster.queue("q", 2)
    for name in ("first", "second"):
        cluster.submit(name, "q")
    tree = (
        ClusterQueue.of(queues.cluster_queue(name, {"cpu": cpu}, cohortName=cohort))
        for name, cpu, cohort in (("q", 1, "all"), ("lender", lent, "all"), ("other", 9, "apart"))
    )
    history = [("hub", None, each.with_metadata(uid=each.name)) for each in tree]
    history += (
        ("hub", each.with_status(admission=None), each) for each in cluster.workloads.values()
    )
    with nullcontext() if lent else pytest.raises(AssertionError, match=r"second is .* beyond"):
        invariants.check(Write(0, *each) for each in history)
