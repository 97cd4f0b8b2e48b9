"""The hub's view of a worker's quota, against what that worker's scheduler then does."""

from datetime import timedelta
from random import Random

import pytest

from dispatcher.api import conditions
from dispatcher.api.conditions import Why
from dispatcher.api.config import Configuration
from dispatcher.api.meta import Key, Metadata
from dispatcher.api.quantity import Quantity
from dispatcher.api.queues import ClusterQueue
from dispatcher.api.workload import PREEMPTED, REQUEUED, ReclaimablePods, Workload, WorkloadSpec
from dispatcher.install import queues
from dispatcher.placement import reasons
from dispatcher.placement.capacity import auto_quota
from dispatcher.placement.capacity.estimate import FitKeys, Room
from dispatcher.placement.capacity.model import QuotaModel
from dispatcher.placement.cycle.copies import HubIdentity
from dispatcher.placement.reasons import Shortage, WorkerReason, WorkerReasons
from dispatcher.placement.views import ClusterView
from dispatcher.queueing.quota import Node
from tests.pure.cluster import START, Cluster, pod_set, resource_groups

PREEMPTS = {"withinClusterQueue": "LowerPriority", "reclaimWithinCohort": "Any"}


class Modelled(Cluster):
    def __init__(self):
        self.quota_model = QuotaModel(Configuration(), HubIdentity("multikueue"), FitKeys())
        self.estimator = self.quota_model.estimator
        super().__init__()

    def put(self, new):
        if isinstance(new, ClusterQueue):
            active = conditions.updated((), "Active", True, Why("Ready", ""), START)
            new = new.but(status=new.status.but(conditions=active))
        apply = (
            self.quota_model.apply_workload
            if isinstance(new, Workload)
            else self.quota_model.apply_setup
        )
        apply(self._objects.get((type(new), new.key)), new)
        self.quota_model.recount()
        super().put(new)


def asking(cpu, queue="q", priority=0, uid="hub"):
    metadata = Metadata(uid, "default", uid, creation_timestamp=START)
    return Workload(metadata=metadata, spec=WorkloadSpec((pod_set({"cpu": cpu}),), queue, priority))


@pytest.mark.parametrize("seed", range(40))
def test_it_foretells_what_the_worker_does(seed):
    random, worker = Random(seed), Modelled()
    worker.flavor("spot")
    for name in "ab":
        quotas = {flavor: random.randint(0, 4) for flavor in (queues.FLAVOR, "spot")}
        worker.queue(name, cohortName="all", preemption=PREEMPTS, **resource_groups(quotas))
    for n in range(15):
        name, cpu = f"job-{n}", random.randint(1, 5)
        queue, priority = random.choice("ab"), random.randint(0, 2)
        estimate = worker.estimator.estimate(asking(cpu, queue, priority))
        worker.submit(name, queue, cpu, priority)
        assert (estimate.room is Room.FREE) == (name in worker.running)
        assert sorted(each.workload.name for each in estimate.victims) == worker.stopping
        for loser in worker.stopping or {name} - worker.running:
            worker.finish(loser)


def test_a_pledge_takes_room_from_all_but_its_own_workload():
    worker = Modelled()
    worker.queue("q", 3)
    worker.quota_model.reserve(asking(2, uid="first"))
    assert worker.estimator.estimate(asking(2, uid="first")).room is Room.FREE
    assert str(worker.estimator.estimate(asking(2)).reason) == "needs 2 cpu, 1 free"
    assert not list(worker.quota_model.take_freed())

    worker.quota_model.release("first")
    assert worker.estimator.estimate(asking(2)).room is Room.FREE
    assert worker.quota_model.take_freed() == ["q"]


def test_an_earmark_yields_to_a_higher_priority_alone():
    worker = Modelled()
    worker.queue("q", 2)
    worker.quota_model.reserve(asking(2, priority=1, uid="preemptor"), nominated=True)
    rooms = [worker.estimator.estimate(asking(2, priority=each)).room for each in range(3)]
    assert rooms == [Room.FULL, Room.FULL, Room.FREE]


def test_automated_quota_is_summed_by_flavor_name_and_counts_each_queue_once():
    east, west, hub = Modelled(), Modelled(), Cluster()
    east.queue("q", **resource_groups({"h100": "1500m", "a100": 2}))
    east.apply(queues.local_queue("twin", "default", "q"))
    west.queue("q", cohortName="pool", **resource_groups({"h100": 3, "t4": 100}))
    west.cohort("pool", cpu={"h100": 1})
    west.queue("unrelated", **resource_groups({"h100": 100}))
    sites = [
        ClusterView("east", "us", quota=east.estimator),
        ClusterView("west", "us", quota=west.estimator),
        ClusterView("north", "us", quota=west.estimator, cordon="it is cordoned (Drain)"),
    ]
    found = auto_quota.capacity_of(sites, [Key("default", "q"), Key("default", "twin")])
    hub.queue("q", **resource_groups({"h100": 0, "a100": 0, "b200": 7}))

    queue = auto_quota.following(hub.scheduler.queue("q").object, found)
    flavors = queue.spec.resource_groups[0].flavors
    assert [str(each.resources[0].nominal_quota) for each in flavors] == ["5500m", "2", "0"]
    assert auto_quota.following(queue, found) == queue
    assert auto_quota.explained(queue, found, START).status.conditions[0].message == (
        "The quota is that of 2 of 3 workers; none of them has flavor b200; "
        "north is left out: it is cordoned (Drain)"
    )


def short(free):
    return WorkerReason("NoRoom", shortages=(Shortage("cpu", Quantity(8), Quantity(free)),))


CORDONED = WorkerReason("Unusable", "it is cordoned")


@pytest.mark.parametrize(
    ("age", "fresh", "shown", "next_at"),
    [
        (-600, {"east": short(1)}, False, 10),
        (11, {"east": short(1)}, True, 60),
        (30, {"east": short(1)}, False, 60),
        (1801, {"east": short(1)}, True, 2700),
        (30, {"east": short(1), "west": CORDONED}, True, 60),
        (30, {"east": CORDONED}, True, None),
    ],
)
def test_figures_wait_for_their_time_and_causes_do_not(age, fresh, shown, next_at):
    stored, now = WorkerReasons({"east": short(2)}), START + timedelta(seconds=age)
    workload = reasons.with_reasons(asking(8), stored, START)
    assert reasons.debounced(str(stored), WorkerReasons(fresh), workload, now) == (
        WorkerReasons(fresh) if shown else stored,
        next_at and START + timedelta(seconds=next_at),
    )


def test_an_earmark_does_not_yield_to_a_victim_of_the_hub():
    worker = Modelled()
    worker.queue("q", 2)
    worker.quota_model.reserve(asking(2, uid="preemptor"), nominated=True)
    victim = asking(2, priority=2).with_condition(REQUEUED, True, Why(PREEMPTED, ""), START)
    assert worker.estimator.estimate(victim).room is Room.FULL


@pytest.mark.parametrize("size", [1, 500, 1000])
def test_the_search_for_victims_among_1000_jobs_takes_linear_work(monkeypatch, size):
    worker, charges = Modelled(), []
    worker.queue("q", 1000)
    on_hub = [asking(1, uid=f"hub-{n}") for n in range(1000)]
    for each in on_hub:
        worker.quota_model.reserve(each)
    charge = Node.charge
    monkeypatch.setattr(Node, "charge", lambda *given: charges.append(1) or charge(*given))

    assert (
        worker.estimator.preemption_candidate(asking(size, priority=1), on_hub).victims
        == on_hub[:size]
    )
    assert len(charges) < 30 * 1000


@pytest.mark.parametrize("seed", range(10))
def test_a_query_leaves_the_model_as_it_was(seed):
    random, worker = Random(seed), Modelled()
    for name in "ab":
        worker.queue(name, 4, cohortName="all", preemption=PREEMPTS)
    on_hub = [asking(1, random.choice("ab"), random.randint(0, 2), f"hub-{n}") for n in range(7)]
    for each in on_hub:
        worker.quota_model.reserve(each, nominated=random.random() < 0.3)

    def contents():
        nodes = worker.quota_model.usage.trees.queue("a").root.subtree()
        return [(+node.used, dict(getattr(node, "holders", {}))) for node in nodes]

    before, found = contents(), []
    for preemptor in (*on_hub, *(asking(size, "a", 3) for size in range(1, 9))):
        worker.estimator.estimate(preemptor)
        found.append(worker.estimator.preemption_candidate(preemptor, on_hub))
        assert contents() == before
    assert any(each and each.victims for each in found)


def test_a_job_that_has_done_part_of_its_work_does_not_share_the_estimate_of_a_fresh_one():
    worker = Modelled()
    worker.queue("q", 2)
    fresh = asking(1).with_spec(pod_sets=(pod_set({"cpu": 1}, count=3),))
    nearly_done = fresh.with_status(reclaimable_pods=(ReclaimablePods("main", 2),))
    rooms = [worker.estimator.estimate(each).room for each in (fresh, nearly_done)]
    assert rooms == [Room.NEVER, Room.FREE]
