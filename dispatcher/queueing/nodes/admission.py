"""Fits a Workload in quota and then on nodes, by preemption or in another flavor if need be."""

from collections.abc import Iterator, Sequence
from functools import partial

from dispatcher.api.conditions import Why
from dispatcher.api.queues import ClusterQueue, ResourceFlavor, ResourceGroup
from dispatcher.api.workload import PodSetAssignment
from dispatcher.queueing import flavors
from dispatcher.queueing.demand import Demand
from dispatcher.queueing.flavors import NO_MATCHING_FLAVOR, WAITING_FOR_QUOTA, Fit, NoFit
from dispatcher.queueing.nodes import engine, gangs
from dispatcher.queueing.nodes.domains import by_domain
from dispatcher.queueing.nodes.engine import Failure, Gang, Placement
from dispatcher.queueing.nodes.misfit import Misfit
from dispatcher.queueing.nodes.occupancy import Occupancy
from dispatcher.queueing.preemption import Preemptor, Room, make_room
from dispatcher.queueing.queue import Holder, queues_under
from dispatcher.queueing.setup import NODES_UNKNOWN, Setup


def fit(
    preemptor: Preemptor,
    demands: Sequence[Demand],
    setup: Setup,
    among: frozenset[str] = frozenset(),
) -> Fit | NoFit:
    """Like `flavors.fit`, and the admission also says which nodes or domains the pods go to."""
    queue = preemptor.queue.object
    asks = any(each.topology for each in demands)
    if queue and (gangs.runs_here(queue, setup) if asks else gangs.uses_nodes(queue, setup)):
        return flavors.largest(demands, lambda sized: _Search(preemptor, queue, setup, sized).run())
    return flavors.fit(preemptor, demands, setup, among)


def lacks_nodes(found: Fit, demands: Sequence[Demand], queue: ClusterQueue, setup: Setup) -> bool:
    """True if a Workload that fits would wait for an autoscaler, as far as that is known."""
    pairs = list(zip(demands, found.admission.pod_set_assignments, strict=True))
    if setup.nodes is None or not gangs.uses_nodes(queue, setup):
        return False
    unplaced = [
        gangs.gang_of(d, given, queue, setup) for d, given in pairs if not given.topology_assignment
    ]
    return isinstance(engine.place(setup.nodes.settle(), [g for g in unplaced if g.pods]), Failure)


class _Search:
    def __init__(
        self, preemptor: Preemptor, queue: ClusterQueue, setup: Setup, demands: Sequence[Demand]
    ) -> None:
        self._preemptor, self._queue, self._setup, self._demands = preemptor, queue, setup, demands
        # Each as a pod set and a flavor whose nodes have no room for it.
        self._tried: set[tuple[str, str]] = set()

    def run(self) -> Fit | NoFit:
        """Flavors are chosen by quota. The next choice is tried while the nodes are short."""
        stops = self._queue.spec.flavor_fungibility.when_can_preempt == "MayStopSearch"
        results: list[Fit | NoFit] = []
        while True:
            tried = len(self._tried)
            by_quota = flavors.assign(self._preemptor, self._demands, self._setup, self._mismatches)
            results.append(
                found := self._on_nodes(by_quota) if isinstance(by_quota, Fit) else by_quota
            )
            if isinstance(found, Fit) and (stops or found.eviction is None):
                return found
            if len(self._tried) == tried:
                return min(results, key=_rank)

    def _mismatches(
        self, flavor: ResourceFlavor, demand: Demand, group: ResourceGroup
    ) -> Iterator[str]:
        if (demand.name, flavor.name) in self._tried:
            yield "has no nodes for it"
        yield from gangs.topology_mismatches(flavor, demand, group, self._queue, self._setup)

    def _on_nodes(self, found: Fit) -> Fit | NoFit:
        queue, setup = self._queue, self._setup
        given = {each.name: each for each in found.admission.pod_set_assignments}
        if why := self._why_flavors_clash(given):
            return NoFit(Why(NO_MATCHING_FLAVOR, why), {})
        wanted = []
        for gang in (gangs.gang_of(each, given[each.name], queue, setup) for each in self._demands):
            if not gangs.is_for_nodes(gang, own := given[gang.name], queue):
                continue
            if not any(gangs.grows(queue, each, setup) for each in own.flavors.values()):
                wanted.append(gang)
            elif gang.topology:
                given[gang.name] = own.but(delayed_topology_request="Pending")
        found = found._replace(
            admission=found.admission.but(pod_set_assignments=tuple(given.values()))
        )
        if setup.nodes is None:
            # A program whose role is older than it is still admits by quota what it did before.
            may_come = setup.why_no_nodes.reason == NODES_UNKNOWN.reason
            must_wait = any(may_come or each.topology for each in wanted)
            return NoFit(setup.why_no_nodes, {}) if must_wait else found
        return self._placed(found, wanted, setup.nodes) if wanted else found

    def _why_flavors_clash(self, given: dict[str, PodSetAssignment]) -> str:
        """A pod set that asks for a topology needs one flavor with one, and so does its group."""
        known, of_group = self._setup.flavors, dict[str, tuple[str, str]]()
        for demand in self._demands:
            if demand.topology is None:
                continue
            own = [n for n in gangs.flavors_in(given[demand.name]) if known[n].spec.topology_name]
            if len(own) != 1:
                return f"pod set {demand.name} asks for a topology; {len(own)} flavors have one"
            choice, group = (demand.name, own[0]), demand.topology.pod_set_group_name
            other = of_group.setdefault(group, choice) if group else choice
            if other[1] != choice[1]:
                self._tried.add(
                    min(other, choice, key=lambda c: self._queue.flavor_names.index(c[1]))
                )
                return f"the pod sets of group {group} have no flavor in common"
        return ""

    def _placed(self, found: Fit, wanted: list[Gang], nodes: Occupancy) -> Fit | NoFit:
        placement = now = engine.place(nodes.settle(), wanted)
        if isinstance(now, Failure):
            (failed,) = (a for a in found.admission.pod_set_assignments if a.name == now.gang.name)
            self._tried.update((failed.name, each) for each in self._choices_in(failed))
            if not (cleared := self._after_preempting(found, wanted, nodes)):
                return self._no_fit(found, wanted, nodes, now)
            found, placement = cleared
        assert not isinstance(placement, Failure)
        hosts, levels = nodes.nodes.hosts, {each.name: each.levels for each in wanted}
        assignments = (
            gangs.assigning(each, *by_domain(hosts, placement[each.name], levels[each.name]))
            if each.name in placement
            else each
            for each in found.admission.pod_set_assignments
        )
        return found._replace(
            admission=found.admission.but(pod_set_assignments=tuple(assignments)),
            nodes=frozenset(name for pods in placement.values() for name in pods),
            misfit=self._misfit(nodes, now, idle=False) if isinstance(now, Failure) else None,
        )

    def _choices_in(self, given: PodSetAssignment) -> list[str]:
        listed = (
            f.name for group in self._preemptor.queue.groups_with_choice for f in group.flavors
        )
        return [name for name in listed if name in given.flavors.values()]

    def _after_preempting(
        self, found: Fit, wanted: list[Gang], nodes: Occupancy
    ) -> tuple[Fit, Placement] | None:
        queue, fair = self._preemptor.queue, self._setup.config.fair_sharing
        if self._preemptor.harmless or not queue.spec.preemption.ever:
            return None
        holders = (holder for each in queues_under(queue.root) for holder in each.holders.values())
        with nodes.without([*nodes.departing(), *(h.workload.key for h in holders if h.leaving)]):
            room = Room(partial(_set_free, nodes), partial(_fit_now, nodes, wanted))
            if not (eviction := make_room(self._preemptor, found.usage, fair, room=room)):
                return None
            with nodes.without(each.holder.workload.key for each in eviction.victims):
                placement = engine.place(nodes.nodes, wanted)
        assert not isinstance(placement, Failure)
        return found._replace(
            eviction=eviction, borrowing_height=eviction.borrowing_height
        ), placement

    def _no_fit(self, found: Fit, wanted: list[Gang], nodes: Occupancy, now: Failure) -> NoFit:
        if isinstance(ever := engine.place(nodes.nodes, wanted, idle=True), Failure):
            misfit = self._misfit(nodes, ever, idle=True)
            reason = flavors.NO_DOMAIN if ever.gang.topology else flavors.NO_NODES
            return NoFit(Why(reason, str(misfit)), {}, misfit)
        misfit = self._misfit(nodes, now, idle=False)
        return NoFit(Why(WAITING_FOR_QUOTA, str(misfit)), found.usage, misfit)

    def _misfit(self, nodes: Occupancy, failure: Failure, *, idle: bool) -> Misfit:
        return Misfit.of(nodes.nodes, failure, idle=idle, named=len(self._demands) > 1)


def _set_free(nodes: Occupancy, holder: Holder, is_free: bool) -> None:
    (nodes.lift if is_free else nodes.put_back)(holder.workload.key)


def _fit_now(nodes: Occupancy, wanted: list[Gang]) -> bool:
    rooms = ((each, nodes.nodes.rooms(each.shape).pods) for each in wanted)
    could_fit = all(sum(room.values()) >= gang.pods for gang, room in rooms)
    return could_fit and not isinstance(engine.place(nodes.nodes, wanted), Failure)


def _rank(found: Fit | NoFit) -> tuple[int, bool]:
    """Put the most hopeful first, and of equals one that has got as far as the nodes."""
    if isinstance(found, Fit):
        return -1, False
    return found.why.reason != WAITING_FOR_QUOTA, found.misfit is None
