"""Random quota trees and arrivals. The seed in a test's name replays it."""

import os
from collections import Counter
from random import Random

import pytest

from dispatcher.install import queues
from dispatcher.queueing import preemption, quota
from tests.pure.cluster import Cluster, pod_set
from tests.pure.ledger import Account, charges_of

SEEDS = range(int(os.environ.get("HUBQ_SEEDS", 110)))
FLAVORS, RESOURCES = ("x", "y"), ("gpu", "licence")
SLOTS = [(flavor, resource) for flavor in FLAVORS for resource in RESOURCES]


class Story:
    """Checks each of the scheduler's writes against the ledger as it is made."""

    def __init__(self, seed):
        self.random = random = Random(seed)
        settings = {"fairSharing": {}, "admissionFairSharing": {"usageHalfLifeTime": "1h"}}
        self.cluster = Cluster(**{k: v for k, v in settings.items() if random.random() < 0.4})
        self.strict = random.random() < 0.25
        self.wishes, self.queues = {}, {}
        for flavor in FLAVORS:
            self.cluster.flavor(flavor)
        self.root = self.account("root", None)
        cohorts = [self.root]
        for number in range(random.randint(0, 3)):
            cohorts.append(self.account(f"cohort-{number}", random.choice(cohorts)))
        for cohort in cohorts:
            parent = {"parentName": cohort.parent.name if cohort.parent else ""}
            self.cluster.apply(queues.kueue("Cohort", cohort.name, spec=parent | self.spec(cohort)))
        for number in range(random.randint(1, 5)):
            self.add_queue(self.account(f"q{number}", random.choice(cohorts), most=6))

    def account(self, name, parent, most=2):
        random = self.random
        account = Account(name, parent, {slot: random.randint(0, most) for slot in SLOTS})
        if parent:
            parent.children.append(account)
            for slot, nominal in account.nominal.items():
                if random.random() < 0.25:
                    account.borrowing[slot] = random.randint(0, 4)
                if random.random() < 0.25:
                    account.lending[slot] = random.randint(0, nominal)
        return account

    def spec(self, account):
        def quota_of(slot):
            limits = {"borrowingLimit": account.borrowing, "lendingLimit": account.lending}
            given = {key: limit[slot] for key, limit in limits.items() if slot in limit}
            return {"name": slot[1], "nominalQuota": account.nominal[slot]} | given

        flavors = [
            {"name": flavor, "resources": [quota_of((flavor, each)) for each in RESOURCES]}
            for flavor in FLAVORS
        ]
        return {
            "resourceGroups": [{"coveredResources": RESOURCES, "flavors": flavors}],
            "fairSharing": {"weight": self.random.choice([0, 1, 1, 2])},
        }

    def add_queue(self, account):
        choose = self.random.choice
        reclaim = choose(["Never", "LowerPriority", "Any", "Any"])
        borrow = "Never" if reclaim == "Never" else choose(["Never", "LowerPriority"])
        searches = ["MayStopSearch", "TryNextFlavor"]
        modes = ["UsageBasedAdmissionFairSharing", "NoAdmissionFairSharing"]
        self.queues[account.name] = account
        self.cluster.queue(
            account.name,
            cohortName=account.parent.name,
            queueingStrategy=choose(["BestEffortFIFO", "StrictFIFO"][: 1 + self.strict]),
            flavorFungibility={
                "whenCanBorrow": choose(searches),
                "whenCanPreempt": choose(searches),
            },
            admissionScope={"admissionMode": choose(modes)},
            preemption={
                "withinClusterQueue": choose(
                    ["Never", "LowerPriority", "LowerOrNewerEqualPriority"]
                ),
                "reclaimWithinCohort": reclaim,
                "borrowWithinCohort": {"policy": borrow},
            },
            **self.spec(account),
        )
        self.cluster.apply(queues.local_queue(f"{account.name}-too", "default", account.name))

    def play(self):
        cluster, random = self.cluster, self.random
        for number in range(60):
            event = random.random()
            if event < 0.6:
                self.submit(f"job-{number}")
            elif event < 0.85 and cluster.stopping:
                cluster.stop(random.choice(cluster.stopping), settle=False)
            elif cluster.running:
                cluster.finish(random.choice(sorted(cluster.running)), settle=False)
            if random.random() < 0.7:
                self.settle()
            if random.random() < 0.1:
                self.come_to_rest()
        self.come_to_rest()

    def submit(self, name):
        random = self.random
        queue = random.choice(sorted(self.queues))
        wanted = {"gpu": random.randint(1, 5), "licence": random.choice([0, 0, 1, 3])}
        self.wishes[name] = queue, wanted
        local = queue + random.choice(["", "-too"])
        priority = random.randint(0, 3)
        self.cluster.submit(
            name, local, priority=priority, pod_sets=[pod_set(wanted)], settle=False
        )

    def settle(self):
        self.cluster.settle(max_writes=self.random.choice([1, 100]), on_round=self.check_round)

    def come_to_rest(self):
        for _ in range(50):
            self.settle()
            if not self.cluster.stopping:
                return self.check_rest()
            self.cluster.stop(settle=False)
        raise AssertionError("preemption does not end")

    def holders(self):
        return [each for each in self.cluster.workloads.values() if each.holds_quota]

    def check_round(self, writes):
        assert self.root.within_limits(charges_of(self.holders())), "a limit is exceeded"
        claims = self.cluster.scheduler.cache.claims
        evicted = {each.uid for each in writes if each.evicted}
        for name, claim in claims.items():
            if victims := [self.cluster.workloads[each] for each in claim.victims & evicted]:
                self.check_victims(name, victims, writes, claims)

    def check_victims(self, preemptor, victims, writes, claims):
        """Judged as if every other claim came first, and only the round's own victims stayed."""
        staying = [each for each in self.holders() if not each.evicted]
        others = [each for each in writes if each.evicted and each not in victims]
        charges = charges_of(staying + others)
        for name, claim in claims.items():
            charges.update({(self.wishes[name][0], slot): n for slot, n in claim.usage.items()})
        queue = self.queues[self.wishes[preemptor][0]]
        for victim in victims:
            spared = charges + charges_of([victim])
            borrows = any(spared[queue.name, slot] > queue.total(slot) for slot in SLOTS)
            from_others = any(
                each.status.admission.cluster_queue != queue.name
                for each in victims
                if each is not victim
            )
            # One that ends up borrowing may have no right to the victims of other queues.
            needed = not self.root.within_limits(spared) or (borrows and from_others)
            assert needed, f"{victim.name} was preempted needlessly"

    def check_rest(self):
        charges = charges_of(self.holders())
        for name, workload in self.cluster.workloads.items():
            if workload.holds_quota or workload.finished:
                continue
            assert self.cluster.why(name), f"{name} does not say why it waits"
            queue, wanted = self.wishes[name]
            for flavor in () if self.strict else FLAVORS:
                more = Counter({(queue, (flavor, each)): n for each, n in wanted.items()})
                assert not self.root.within_limits(charges + more), f"{name} fits, and waits"


@pytest.mark.parametrize("seed", SEEDS)
def test_limits_hold_no_victim_is_needless_preemption_ends_and_what_fits_runs(seed):
    Story(seed).play()


def anyone_is_preempted_again(monkeypatch):
    monkeypatch.setattr(preemption, "_allowed", lambda *_: True)
    monkeypatch.setattr(preemption, "_again", lambda *_: False)


def nobody_is_spared(monkeypatch):
    monkeypatch.setattr(preemption._Search, "_spare", lambda self, required: None)


def nothing_is_retained(monkeypatch):
    monkeypatch.setattr(quota.Node, "retained", lambda self, slot: 0)


def nothing_is_borrowed(monkeypatch):
    free = quota.Node.free
    monkeypatch.setattr(
        quota.Node,
        "free",
        lambda self, slot: max(0, min(free(self, slot), self.total[slot] - self.used[slot])),
    )


@pytest.mark.parametrize(
    ("sabotage", "finding"),
    [
        (nothing_is_retained, "a limit is exceeded"),
        (nobody_is_spared, "needlessly"),
        (anyone_is_preempted_again, "does not end"),
        (nothing_is_borrowed, "fits, and waits"),
    ],
)
def test_each_property_can_fail(monkeypatch, sabotage, finding):
    sabotage(monkeypatch)
    with pytest.raises(AssertionError, match=finding):
        for seed in range(50):
            Story(seed).play()
