"""Changes the nodes of a Workload that holds quota, once they are provisioned or one fails."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dispatcher.api.conditions import Why
from dispatcher.api.meta import Instant
from dispatcher.api.queues import ClusterQueue
from dispatcher.api.topology import Domain, TopologyRequest
from dispatcher.api.workload import ADMITTED, PodSetAssignment, UnhealthyNode, Workload
from dispatcher.queueing import transitions
from dispatcher.queueing.nodes import engine, gangs
from dispatcher.queueing.nodes.domains import by_domain
from dispatcher.queueing.nodes.engine import Failure, Gang
from dispatcher.queueing.nodes.hosts import Host, short_name
from dispatcher.queueing.nodes.misfit import Misfit
from dispatcher.queueing.nodes.occupancy import Assigned, Occupancy
from dispatcher.queueing.setup import Setup

NODE_FAILURES = "NodeFailures"
_MAX_NAMED = 8


class Revision(NamedTuple):
    """A Workload as it should be, which may be as it is."""

    workload: Workload
    # Whether it needs nodes that it could not be given yet.
    waits: bool = False
    # What has moved, for an Event.
    news: str = ""


def awaits_nodes(workload: Workload) -> bool:
    admission = workload.status.admission
    assignments = admission.pod_set_assignments if admission else ()
    return any(each.delayed_topology_request == "Pending" for each in assignments)


def revised(workload: Workload, queue: ClusterQueue | None, setup: Setup, now: Instant) -> Revision:
    """Change at most one pod set, since the next must see what that one has taken."""
    admission, nodes = workload.status.admission, setup.nodes
    assert admission is not None and nodes is not None
    nodes.outdate(workload.key)  # Its places also depend on the state of the nodes.
    nodes.settle()
    pod_sets = list(gangs.gangs_of(workload, admission, queue, setup))
    if awaits_nodes(workload):
        is_ready = not workload.checks_in("Pending", "Retry", "Rejected")
        return _provisioned(workload, pod_sets, nodes, now) if is_ready else Revision(workload)
    by_name = {gang.name: (gang, given) for gang, given in pod_sets}
    stuck: list[Domain] = []
    for assigned in (each for each in nodes.tenants[workload.key].pod_sets if each.name in by_name):
        gang, given = by_name[assigned.name]
        pod_set = _PodSet(workload, gang, assigned, nodes)
        places, failed = pod_set.places, pod_set.failed()
        if failed and (found := pod_set.replacements(failed, [g for g, _ in pod_sets])):
            moved = _with(
                workload, gangs.assigning(given, assigned.levels, _swapped(places, failed, found))
            )
            news = f"Its pods move from {_named(failed)} to {_named(found)}"
            return Revision(moved.with_status(unhealthy_nodes=()), news=news)
        if failed and assigned.is_binding:
            why = Why(NODE_FAILURES, f"No node can replace {_named(failed)}")
            return Revision(transitions.evict(workload, why, now).with_status(unhealthy_nodes=()))
        if places and places != Counter(assigned.pods):
            return Revision(_with(workload, gangs.assigning(given, assigned.levels, places)))
        stuck += failed
    unhealthy = tuple(UnhealthyNode(name) for (name,) in sorted(set(stuck))[:_MAX_NAMED])
    return Revision(workload.with_status(unhealthy_nodes=unhealthy), waits=bool(stuck))


def _provisioned(
    workload: Workload,
    pod_sets: list[tuple[Gang, PodSetAssignment]],
    nodes: Occupancy,
    now: Instant,
) -> Revision:
    pending = [each for each in pod_sets if each[1].delayed_topology_request == "Pending"]
    if not all(gang.levels for gang, _ in pending):
        return Revision(workload, waits=True)  # Its queue says that the Topology is missing.
    placement = engine.place(nodes.nodes, [gang for gang, _ in pending])
    if isinstance(placement, Failure):
        misfit = Misfit.of(nodes.nodes, placement, idle=False, named=len(pod_sets) > 1)
        why = Why("PendingDelayedTopologyRequests", f"It waits for the new nodes: it {misfit}")
        return Revision(workload.with_condition(ADMITTED, False, why, now), waits=True)
    for gang, given in pending:
        domains = by_domain(nodes.nodes.hosts, placement[gang.name], gang.levels)
        workload = _with(workload, gangs.assigning(given, *domains))
    return Revision(transitions.admit(workload, now))


class _PodSet:
    def __init__(
        self, workload: Workload, gang: Gang, assigned: Assigned, nodes: Occupancy
    ) -> None:
        self.places = nodes.places_of(workload.key, assigned)
        self._gang, self._assigned, self._nodes = gang, assigned, nodes
        self._tenant = nodes.tenants[workload.key]
        self._pods = nodes.pods_of(workload.key, gang.name)

    def failed(self) -> Counter[Domain]:
        """Return the places that must move. A running pod keeps its own while the node exists."""
        assigned, nodes = self._assigned, self._nodes
        if assigned.levels != gangs.BY_HOST or not self._gang.levels:
            return Counter()
        live = [each for each in self._pods if not each.deleting]
        bound = Counter(nodes.domain_of(each, assigned.levels) for each in live if each.node)
        # The scheduler has not refused these yet, or only a pod that stops is in their way.
        sent = (p for p in live if not p.node and (not p.is_unschedulable or live != self._pods))
        hopeful = Counter(nodes.domain_of(each, assigned.levels) for each in sent)
        failed: Counter[Domain] = Counter()
        for domain, count in self.places.items():
            hosts = nodes.nodes.in_domain(assigned.levels, domain)
            if not hosts:
                failed[domain] = count
            elif all(map(self._gang.shape.filter.why_not, hosts)):
                is_kept = assigned.is_binding and bound[domain]
                failed[domain] = 0 if is_kept else count - bound[domain]
            elif not assigned.is_binding:
                taken = overdrawn(hosts[0], assigned)
                failed[domain] = min(taken, count - bound[domain] - hopeful[domain])
        return +failed

    def replacements(self, failed: Counter[Domain], all_gangs: Sequence[Gang]) -> Counter[Domain]:
        """Place the pods of the failed places, as close to the others as they asked to be."""
        nodes, avoided = self._nodes.nodes, frozenset(short_name(name) for (name,) in failed)
        gang = self._gang._replace(pods=failed.total(), avoided=avoided)
        for attempt in self._near_the_others(gang, failed, all_gangs) if gang.topology else [gang]:
            if not isinstance(placement := engine.place(nodes, [attempt]), Failure):
                return by_domain(nodes.hosts, placement[gang.name], gang.levels)[1]
        return Counter()

    def _near_the_others(
        self, gang: Gang, failed: Counter[Domain], all_gangs: Sequence[Gang]
    ) -> Iterator[Gang]:
        request, levels = gang.topology, gang.levels
        assert request is not None
        own = self._paths(self.places - failed)
        group = request.pod_set_group_name
        mates = {g.name for g in all_gangs if g.topology and g.topology.pod_set_group_name == group}
        others = (a for a in self._tenant.pod_sets if group and a.name in mates - {gang.name})
        paths = [*own, *(path for each in others for path in self._paths(Counter(each.pods)))]
        if not paths:
            yield gang
            return
        fixed = paths[0][: levels.index(request.required) + 1] if request.required in levels else ()
        whole = []
        for rule in (each for each in request.slices if each.topology in levels):
            sizes: Counter[Domain] = Counter()
            for path, count in own.items():
                sizes[path[: levels.index(rule.topology) + 1]] += count
            if broken := [each for each in sizes if sizes[each] % rule.size]:
                fixed = min(broken, key=lambda each: (sizes[each] + gang.pods) % rule.size)
            else:
                whole.append(rule)
        shared = (n for n in range(len(levels), len(fixed), -1) if len({p[:n] for p in paths}) == 1)
        loose = TopologyRequest(
            preferred=whole[0].topology if whole else levels[-1],
            podset_slice_required_topology_constraints=tuple(whole),
        )
        for within in (*(paths[0][:depth] for depth in shared), fixed):
            node_filter = gang.shape.filter
            labels = (*node_filter.labels, *zip(levels, within, strict=False))
            shape = gang.shape._replace(filter=node_filter._replace(labels=labels))
            yield gang._replace(shape=shape, topology=loose)

    def _paths(self, places: Counter[Domain]) -> Counter[Domain]:
        hosts = ((self._nodes.nodes.in_domain(gangs.BY_HOST, d), n) for d, n in places.items())
        return Counter({each[0].domain_at(self._gang.levels): n for each, n in hosts if each})


def overdrawn(host: Host, assigned: Assigned) -> int:
    """Return how many of a pod set's pods lack room on a node, since other pods have taken it."""
    return max(0, *(-(host.free.get(name, 0) // size) for name, size in assigned.shape.request))


def _swapped(
    places: Counter[Domain], failed: Counter[Domain], found: Counter[Domain]
) -> Counter[Domain]:
    """The new places stand where the failed ones stood, so that the other pods keep their ranks."""
    result: Counter[Domain] = Counter()
    new = found.elements()
    for domain, count in places.items():
        result[domain] += count - failed[domain]
        result.update(next(new) for _ in range(failed[domain]))
    return +result


def _with(workload: Workload, changed: PodSetAssignment) -> Workload:
    admission = workload.status.admission
    assert admission is not None
    assignments = (changed if a.name == changed.name else a for a in admission.pod_set_assignments)
    return workload.with_status(admission=admission.but(pod_set_assignments=tuple(assignments)))


def _named(places: Counter[Domain]) -> str:
    listed = ", ".join(name for (name,) in list(places)[:_MAX_NAMED])
    return f"node {listed}" if len(places) == 1 else f"nodes {listed}"
