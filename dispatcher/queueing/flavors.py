"""Finds a flavor for each pod set and resource group, or says why there is none."""

import bisect
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from dispatcher.api.conditions import Why
from dispatcher.api.quantity import Quantity
from dispatcher.api.queues import ResourceFlavor, ResourceGroup
from dispatcher.api.selector import satisfies
from dispatcher.api.workload import Admission, PodSetAssignment
from dispatcher.queueing.demand import Demand
from dispatcher.queueing.nodes.misfit import Misfit
from dispatcher.queueing.placer import ChargeOption
from dispatcher.queueing.preemption import Eviction, Preemptor, make_room
from dispatcher.queueing.quota import FlavorResource, Usage
from dispatcher.queueing.setup import Setup

WAITING_FOR_QUOTA = "WaitingForQuota"
EXCEEDS_MAX_QUOTA = "ExceedsMaxQuota"
NO_MATCHING_FLAVOR = "NoMatchingFlavor"
# Even without their Workloads the nodes lack room, for a pod set with and without a topology.
NO_DOMAIN = "TopologyPlacementFailed"
NO_NODES = "NodePlacementFailed"
# These are in order, the most hopeful first.
NO_FIT_REASONS = (WAITING_FOR_QUOTA, NO_DOMAIN, NO_NODES, EXCEEDS_MAX_QUOTA, NO_MATCHING_FLAVOR)
WAITING_FOR_VICTIMS = "WaitingForPreemptedWorkloads"
PREEMPTION_GATED = "PreemptionGated"
# For these, the head of a StrictFIFO queue holds up those behind it.
BLOCKING_REASONS = (*NO_FIT_REASONS, PREEMPTION_GATED)


class Fit(NamedTuple):
    admission: Admission
    usage: Usage
    borrowing_height: int
    # This is None if the Workload fits in quota that is free now.
    eviction: Eviction | None
    # The nodes that its pods go to, and why they do not fit there before the eviction.
    nodes: frozenset[str] = frozenset()
    misfit: Misfit | None = None
    option: ChargeOption = ChargeOption()


class NoFit(NamedTuple):
    """Why a Workload does not fit. It names no free amount, so that it seldom needs rewriting."""

    why: Why
    # What it would take in the first flavor that it could ever have.
    wanted: Usage
    # This is set if it has quota, and lacks nodes.
    misfit: Misfit | None = None


# It yields further reasons why a pod set cannot have a flavor of a group.
Objections = Callable[[ResourceFlavor, Demand, ResourceGroup], Iterable[str]]


class _Option(NamedTuple):
    flavor: str
    usage: Usage
    borrowing_height: int
    eviction: Eviction | None


class _Cost(NamedTuple):
    """The cost of one flavor. Harm is 0 in free quota, 1 to reclaim, and 2 to preempt at home."""

    harm: int
    borrowing_height: int


def fit(
    preemptor: Preemptor,
    demands: Sequence[Demand],
    setup: Setup,
    among: frozenset[str] = frozenset(),
) -> Fit | NoFit:
    """Assign flavors for all of a Workload's pods, or else for as many as fit.

    A resource group that has any of the flavors in `among` is confined to those.
    """
    return largest(demands, lambda sized: _Search(preemptor, setup, among).assign(sized))


def assign(
    preemptor: Preemptor, demands: Sequence[Demand], setup: Setup, objections: Objections
) -> Fit | NoFit:
    return _Search(preemptor, setup, frozenset(), objections).assign(demands)


def largest(
    demands: Sequence[Demand], attempt: Callable[[Sequence[Demand]], Fit | NoFit]
) -> Fit | NoFit:
    """Make the attempt with all pods, and then with as many as fit if the job allows fewer."""
    whole = attempt(demands)
    elastic = next((each for each in demands if each.fewest_pods < each.pods), None)
    if isinstance(whole, Fit) or elastic is None:
        return whole

    def with_only(pods: int) -> Fit | NoFit:
        fewer = [each._replace(pods=pods) if each is elastic else each for each in demands]
        return attempt(fewer)

    sizes = range(elastic.fewest_pods, elastic.pods)
    fitting = bisect.bisect(sizes, False, key=lambda pods: isinstance(with_only(pods), NoFit))
    return with_only(sizes[max(0, fitting - 1)])


class _Search:
    def __init__(
        self,
        preemptor: Preemptor,
        setup: Setup,
        among: frozenset[str],
        objections: Objections = lambda *_: (),
    ) -> None:
        self._objections = objections
        self._among = among
        self._asker = preemptor
        self._queue = preemptor.queue
        self._setup = setup
        # Each option includes those chosen before it, so the last one is the whole.
        self._chosen = _Option("", {}, 0, None)

    def assign(self, demands: Sequence[Demand]) -> Fit | NoFit:
        assignments = []
        for demand in demands:
            assignment = self._assign_pod_set(demand)
            if isinstance(assignment, NoFit):
                return assignment
            assignments.append(assignment)
        _, usage, height, eviction = self._chosen
        return Fit(Admission(self._queue.name, tuple(assignments)), usage, height, eviction)

    def _assign_pod_set(self, demand: Demand) -> PodSetAssignment | NoFit:
        groups = self._queue.spec.resource_groups
        covered = {name for group in groups for name in group.covered_resources}
        wanted = {name: amount * demand.pods for name, amount in (*demand.per_pod, ("pods", 1))}
        if self._setup.config.resources.quota_check_strategy == "BlockUndeclared":
            for name, amount in wanted.items():
                if amount and name not in covered and name != "pods":
                    lacks = f"needs {name}, which ClusterQueue {self._queue.name} has no quota for"
                    return NoFit(Why(NO_MATCHING_FLAVOR, lacks), {})
        flavors: dict[str, str] = {}
        for group in groups:
            amounts = {name: wanted[name] for name in group.covered_resources if name in wanted}
            if amounts:
                option = self._best(group, demand, amounts)
                if isinstance(option, NoFit):
                    return option
                self._chosen = option
                flavors |= dict.fromkeys(amounts, option.flavor)
        charged = {name: Quantity.of(name, wanted[name]) for name in flavors}
        return PodSetAssignment(demand.name, flavors, charged, demand.pods)

    def _best(
        self, group: ResourceGroup, demand: Demand, amounts: dict[str, int]
    ) -> _Option | NoFit:
        options, no_fits = [], []
        for quotas in [each for each in group.flavors if each.name in self._among] or group.flavors:
            option = self._try(self._setup.flavors[quotas.name], demand, group, amounts)
            if isinstance(option, NoFit):
                no_fits.append(option)
            elif self._ends_search(cost := self._cost(option, amounts)):
                return option
            else:
                options.append((self._rank(cost), option))
        if options:
            return min(options, key=lambda ranked: ranked[0])[1]
        hopeful = min(no_fits, key=lambda each: NO_FIT_REASONS.index(each.why.reason))
        message = "; ".join(each.why.message for each in no_fits)
        return NoFit(Why(hopeful.why.reason, message), hopeful.wanted)

    def _try(
        self, flavor: ResourceFlavor, demand: Demand, group: ResourceGroup, amounts: dict[str, int]
    ) -> _Option | NoFit:
        queue = self._queue
        for mismatch in chain(mismatches(flavor, demand), self._objections(flavor, demand, group)):
            return NoFit(Why(NO_MATCHING_FLAVOR, f"flavor {flavor.name} {mismatch}"), {})
        added = {FlavorResource(flavor.name, name): amount for name, amount in amounts.items()}
        usage = Counter(self._chosen.usage) + Counter(added)
        if queue.fits(usage):
            return _Option(flavor.name, usage, queue.borrowing_height(usage), None)
        if too_much := [slot for slot in usage if usage[slot] > queue.capacity(slot)]:
            most = {slot: queue.capacity(slot) for slot in too_much}
            message = (
                f"needs {_format(usage, too_much)}, but ClusterQueue {queue.name} has at most "
                f"{_format(most, too_much)} of flavor {flavor.name}"
            )
            return NoFit(Why(EXCEEDS_MAX_QUOTA, message), {})
        if eviction := make_room(self._asker, usage, self._setup.config.fair_sharing):
            return _Option(flavor.name, usage, eviction.borrowing_height, eviction)
        short = [slot for slot in usage if usage[slot] > queue.free(slot)]
        message = (
            f"needs {_format(usage, short)} of flavor {flavor.name}, "
            f"more than is free in ClusterQueue {queue.name}"
        )
        return NoFit(Why(WAITING_FOR_QUOTA, message), usage)

    def _cost(self, option: _Option, amounts: dict[str, int]) -> _Cost:
        """Return the cost of this flavor alone, without the victims that earlier choices need."""
        queue, slots = self._queue, {FlavorResource(option.flavor, name) for name in amounts}
        own = {slot: amount for slot, amount in option.usage.items() if slot in slots}
        if option.eviction is None or queue.fits(own):
            return _Cost(0, queue.borrowing_height(own))
        victims = (each.holder for each in option.eviction.victims)
        own_victim = any(each.queue is queue and slots & each.usage.keys() for each in victims)
        return _Cost(1 + own_victim, option.borrowing_height)

    def _ends_search(self, cost: _Cost) -> bool:
        policy = self._queue.spec.flavor_fungibility
        return (not cost.borrowing_height or policy.when_can_borrow == "MayStopSearch") and (
            not cost.harm or policy.when_can_preempt == "MayStopSearch"
        )

    def _rank(self, cost: _Cost) -> tuple[int, int]:
        if self._queue.spec.flavor_fungibility.preference == "PreemptionOverBorrowing":
            return cost.borrowing_height, cost.harm
        return cost


def mismatches(flavor: ResourceFlavor, demand: Demand) -> Iterator[str]:
    """Yield the reasons why a pod set's pods cannot run on a flavor's nodes."""
    if flavor.name in demand.excluded_flavors:
        yield "has no free quota on the hub"
    tolerations = (*demand.tolerations, *flavor.spec.tolerations)
    for taint in flavor.spec.node_taints:
        if taint.effect != "PreferNoSchedule" and not any(t.tolerates(taint) for t in tolerations):
            yield f"has the taint {taint.key}, which pod set {demand.name} does not tolerate"
    # A flavor says nothing about the node labels that it does not define.
    labels = flavor.spec.node_labels
    for key, value in demand.node_selector:
        if labels.get(key, value) != value:
            yield f"has {key}={labels[key]}, but pod set {demand.name} selects {value}"
    if demand.node_terms and not any(
        all(
            satisfies(labels[each.key], each.operator, each.values)
            for each in term.match_expressions
            if each.key in labels
        )
        for term in demand.node_terms
    ):
        yield f"does not match the node affinity of pod set {demand.name}"


def _format(usage: Usage, slots: Sequence[FlavorResource]) -> str:
    return " and ".join(
        f"{Quantity.of(slot.resource, usage[slot])} {slot.resource}" for slot in slots
    )
