"""When a silent worker is given up on, and when its agent stops a Fence job."""

from datetime import timedelta

import pytest

from dispatcher.api import names
from dispatcher.api.actions import UpdateStatus
from dispatcher.api.conditions import Why
from dispatcher.api.config import Configuration
from dispatcher.api.core import Lease, LeaseSpec, micro_time
from dispatcher.api.meta import Metadata
from dispatcher.api.multikueue import MultiKueueConfig, MultiKueueConfigSpec
from dispatcher.placement.cycle import copies, fence, worker_loss
from dispatcher.placement.cycle.state import LossPolicy, with_state
from dispatcher.placement.cycle.worker_loss import Contact
from tests.pure.placement.cycle.test_cycle import COPY, EVICTED, JOB, NOW, OFFERED, OURS, place

MINUTE = timedelta(minutes=1)
FENCE = LossPolicy(1, "Fence", 60)
FLEET = MultiKueueConfig(metadata=Metadata("fleet"), spec=MultiKueueConfigSpec(("east",)))


def under(loss_policy):
    return with_state(OFFERED, NOW, loss_policy=loss_policy)


@pytest.mark.parametrize(
    ("policy", "contact", "seconds"),
    [
        ("Redispatch", Contact(NOW), [60, 60]),
        ("Redispatch", Contact(NOW + MINUTE, unlisted_since=NOW), [60, 60]),
        ("Redispatch", Contact(NOW, removed=True), [0, 15]),
        ("Wait", Contact(NOW), [None, None]),
        ("Wait", Contact(NOW, removed=True), [0, 15]),
        ("Fence", Contact(NOW), [60, 100]),
        ("Fence", Contact(NOW, removed=True), [60, 100]),
        ("Fence", Contact(NOW + MINUTE, unlisted_since=NOW), [120, 160]),
    ],
)
def test_when_a_job_is_evicted_and_when_its_pods_count_as_gone(policy, contact, seconds):
    deadlines = worker_loss.deadlines(under(LossPolicy(1, policy, 60)), contact, Configuration())
    assert [each and (each - NOW).total_seconds() for each in deadlines] == seconds


def test_the_terms_are_fixed_for_a_cycle_and_a_job_overrides_its_fleet():
    fleet = FLEET.with_annotation(names.ON_WORKER_LOST, "Wait")
    fenced = JOB.with_annotation(names.ON_WORKER_LOST, "Fence")
    assert (
        worker_loss.loss_policy_for(OFFERED, fenced, fleet, Configuration()).action == "Redispatch"
    )
    assert worker_loss.loss_policy_for(EVICTED, fenced, fleet, Configuration()) == LossPolicy(
        2, "Fence", 900
    )
    assert worker_loss.loss_policy_for(EVICTED, JOB, fleet, Configuration()).action == "Wait"


def test_a_fence_copy_wins_only_on_the_agents_word():
    def wins(copy):
        step = place(under(FENCE), copy, loss_policy=FENCE)
        return isinstance(step, UpdateStatus) and bool(step.object.status.cluster_name)

    assert not wins(COPY)
    assert wins(COPY.with_condition(fence.FENCED, True, Why("AgentRuns", ""), NOW))


def test_a_lease_runs_from_the_echoed_beat_of_this_very_link():
    copy = copies.copy_of(under(FENCE), OURS, "east", "x", NOW)
    heartbeat = Lease(spec=LeaseSpec(renew_time=micro_time(NOW)))
    later = NOW + MINUTE / 3

    def left(origin, cluster):
        acknowledged = fence.acknowledged(
            heartbeat, copies.HubIdentity(origin, origin), cluster, 99 * MINUTE
        )
        return fence.time_left(
            copy, acknowledged.but(spec=LeaseSpec(renew_time=micro_time(later))), later
        )

    assert left(OURS.origin, "east") == MINUTE * 2 / 3
    assert left(OURS.origin, "east-again") == left("other-hub", "east") == timedelta()
    assert fence.time_left(copy, None, NOW) == timedelta()
    assert fence.time_left(COPY, None, NOW) is None


def test_a_namesakes_echo_keeps_no_job_running_and_that_of_the_first_release_does():
    us, them = (copies.HubIdentity(OURS.origin, uid) for uid in ("uid-1", "uid-2"))
    copy = copies.signed(copies.copy_of(under(FENCE), OURS, "east", "x", NOW), us)
    heartbeat = Lease(spec=LeaseSpec(renew_time=micro_time(NOW)))
    theirs = fence.acknowledged(heartbeat, them, "east", MINUTE)
    both = fence.acknowledged(
        fence.acknowledged(heartbeat, us, "east", MINUTE), them, "east", MINUTE
    )
    anonymous = f'{{"beat": "{micro_time(NOW)}", "leaseSeconds": 60}}'
    rolled_back = heartbeat.with_metadata(annotations=dict.fromkeys(theirs.annotations, anonymous))

    assert fence.time_left(copy, theirs, NOW) == timedelta()
    assert fence.time_left(copy, both, NOW) == fence.time_left(copy, rolled_back, NOW) == MINUTE
    assert fence.acknowledged(both, us, "east", MINUTE) == both


@pytest.mark.parametrize("length", ["soon", "nan"])
def test_a_lease_whose_length_cannot_be_read_has_the_length_in_the_echo(length):
    copy = copies.copy_of(under(FENCE), OURS, "east", "x", NOW)
    heartbeat = Lease(spec=LeaseSpec(renew_time=micro_time(NOW)))
    acknowledged = fence.acknowledged(
        heartbeat, copies.HubIdentity(OURS.origin), "east", 2 * MINUTE
    )
    garbled = copy.with_annotation(names.FENCE_SECONDS, length)
    assert fence.time_left(garbled, acknowledged, NOW) == 2 * MINUTE
