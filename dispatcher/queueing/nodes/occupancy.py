"""Tracks who uses each node. A pod counts where it is bound, or else where it was assigned."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

from dispatcher.api import names
from dispatcher.api.meta import Key
from dispatcher.api.topology import Domain
from dispatcher.jobs import kinds
from dispatcher.queueing.nodes.hosts import Host, Nodes, PodShape, Request, room_in
from dispatcher.queueing.nodes.pods import LivePod


class Assigned(NamedTuple):
    """The domains that one pod set was given."""

    name: str
    shape: PodShape
    levels: tuple[str, ...]
    pods: Mapping[Domain, int]
    # How many pods it still needs at once.
    needed: int
    # False if it asked for no topology, so that its pods may end up anywhere.
    is_binding: bool


class Tenant(NamedTuple):
    """A Workload that holds quota or preempts, and its job as `Kind/name`."""

    job: str
    pod_sets: tuple[Assigned, ...]
    # Whether it only waits for its victims, whose nodes these still are.
    is_nominated: bool = False


class Charge(NamedTuple):
    node: str
    request: Request
    pods: int
    base: bool = False


class Occupancy:
    def __init__(self, nodes: Nodes) -> None:
        self.nodes = nodes
        self.tenants: dict[Key, Tenant] = {}
        # The nodes whose `base` or whose own description may have changed. Its reader empties it.
        self.touched: set[str] = set()
        self._pods: defaultdict[Key, dict[str, LivePod]] = defaultdict(dict)
        self._charges: dict[Key, list[Charge]] = {}
        # A gang's pods change in bursts, so its promises are counted only when someone asks.
        self._outdated: dict[Key, None] = {}
        # Those that were promised a node which is not known.
        self._homeless: dict[Key, None] = {}
        self._lifted: set[Key] = set()

    def set_host(self, name: str, host: Host | None) -> None:
        if name not in self.nodes.hosts and self._homeless:  # A promise may have named it already.
            self._outdated |= self._homeless
            self._homeless = {}
        self.nodes.put(name, host)
        self.touched.add(name)

    def set_hosts(self, hosts: Iterable[Host]) -> None:
        new, old = {each.name: each for each in hosts}, self.nodes.hosts
        for name in [each for each in old if each not in new]:
            self.set_host(name, None)
        for name, host in new.items():
            if name not in old or not host.is_like(old[name]):
                self.set_host(name, host)

    def set_pod(self, old: LivePod | None, new: LivePod | None) -> None:
        for pod, sign in ((old, -1), (new, 1)):
            if pod and pod.node:
                self._apply(
                    [Charge(pod.node, pod.request, 1, base) for base in (False, True)], sign
                )
                self.touched.add(pod.node)
            if pod and (key := pod.workload):
                self._pods[key][pod.uid] = pod
                if sign < 0:
                    del self._pods[key][pod.uid]
                self.outdate(key)

    def set_tenant(self, key: Key, tenant: Tenant | None) -> bool:
        """Return whether that may have freed any room."""
        before = self.tenants.pop(key, None)
        if tenant:
            self.tenants[key] = tenant
        if before != tenant:
            self.outdate(key)
        return before not in (None, tenant)

    def outdate(self, key: Key) -> None:
        """Have a Workload's promises counted again when someone next asks.

        One that has left no trace is forgotten at once, since on a standby nobody does.
        """
        if key in self.tenants or key in self._charges or self._pods.get(key):
            self._outdated[key] = None
        else:
            self._outdated.pop(key, None)
            self._pods.pop(key, None)

    def settle(self) -> Nodes:
        """Bring the promises up to date, and return the nodes."""
        outdated, self._outdated = self._outdated, {}
        for key in outdated:
            old = self._charges.pop(key, [])
            self._apply(old, -1)
            tenant = self.tenants.get(key)
            for assigned in tenant.pod_sets if tenant else ():
                self._apply(new := list(self._promises(key, assigned)), 1)
                self._charges.setdefault(key, []).extend(new)
            self.touched.update(
                each.node for each in (*old, *self._charges.get(key, ())) if each.base
            )
            self._homeless.pop(key, None)
            if any(not each.node for each in self._charges.get(key, ())):
                self._homeless[key] = None
            if not self._pods.get(key):
                self._pods.pop(key, None)
        return self.nodes

    def pods_of(self, key: Key, pod_set: str | None = None) -> list[LivePod]:
        """Return a Workload's pods, without those of a clone of its job."""
        tenant = self.tenants.get(key)
        pods = kinds.pods_of(tenant.job if tenant else "", self._pods.get(key, {}).values())
        return [each for each in pods if pod_set in (None, each.labels.get(names.POD_SET))]

    def domain_of(self, pod: LivePod, levels: tuple[str, ...]) -> Domain | None:
        """Return the domain that a pod is bound in or has been sent to."""
        if pod.node:
            host = self.nodes.hosts.get(pod.node)
            return host.domain_at(levels) if host else (pod.node,)
        selector = pod.spec.get("nodeSelector", {})
        if not pod.is_gated and all(each in selector for each in levels):
            return tuple(selector[each] for each in levels)
        return (pod.annotations[names.MEANT_FOR],) if names.MEANT_FOR in pod.annotations else None

    def places_of(self, key: Key, assigned: Assigned) -> Counter[Domain]:
        """Return the places that a pod set needs now. Without a topology they follow its pods."""
        given = Counter(assigned.pods)
        if assigned.is_binding:
            return given if assigned.needed else Counter()
        pods = self.pods_of(key, assigned.name)
        present = Counter(filter(None, (self.domain_of(each, assigned.levels) for each in pods)))
        # A pod that stops, or cannot go where it was sent, keeps a given place and gains none.
        staying = Counter(self._destination_of(each, assigned) for each in pods)
        places, drifted = given & present, Counter({d: staying[d] for d in present}) - given
        missing = max(0, assigned.needed - places.total())
        for domain, count in (*drifted.items(), *(given - present).items()):
            places[domain] += (taken := min(count, missing))
            missing -= taken
        return +places

    def _destination_of(self, pod: LivePod, assigned: Assigned) -> Domain | None:
        domain = None if pod.deleting else self.domain_of(pod, assigned.levels)
        if domain is None or pod.node:
            return domain
        hosts, known = self.nodes.in_domain(assigned.levels, domain), self.nodes.known_labels
        is_usable = not all(assigned.shape.filter.why_not(each, known) for each in hosts)
        return domain if is_usable and not pod.is_unschedulable else None

    def _promises(self, key: Key, assigned: Assigned) -> Iterator[Charge]:
        request, places = assigned.shape.request, self.places_of(key, assigned)
        for pod in self.pods_of(key, assigned.name):
            domain = self.domain_of(pod, assigned.levels) if pod.node else None
            if domain and places[domain]:
                places[domain] -= 1
                yield Charge(pod.node, request, -1, base=True)
        for domain, count in (+places).items():
            yield from self._spread(assigned, domain, count)

    def _spread(self, assigned: Assigned, domain: Domain, count: int) -> Iterator[Charge]:
        """Share out a domain's pods among its nodes, since an assignment may name only a rack."""
        request, node_filter = assigned.shape
        hosts = self.nodes.in_domain(assigned.levels, domain)
        usable = [each for each in hosts if not node_filter.why_not(each, self.nodes.known_labels)]
        rooms = sorted((room_in(each.free, request), each.name) for each in usable or hosts)
        for room, name in rooms[:-1]:
            yield Charge(name, request, taken := min(room, count))
            count -= taken
        yield Charge(rooms[-1][1] if rooms else "", request, count)

    def footprint(self, key: Key) -> list[Charge]:
        """Return all that would be free without a Workload."""
        promised = [each for each in self._charges.get(key, ()) if not each.base and each.pods]
        return promised + [Charge(p.node, p.request, 1) for p in self.pods_of(key) if p.node]

    def tenants_on(self, nodes: set[str]) -> list[Key]:
        return [key for key, its in self._charges.items() if any(c.node in nodes for c in its)]

    def departing(self) -> list[Key]:
        """Return the Workloads that have let go of their quota, and whose pods are all stopping."""
        gone = (key for key in self._pods if key not in self.tenants)
        return [key for key in gone if all(each.deleting for each in self._pods[key].values())]

    def lift(self, key: Key) -> bool:
        """Free a Workload's room until `put_back`, as a trial. Return False if it is free."""
        self.settle()
        if key in self._lifted:
            return False
        self._lifted.add(key)
        self._apply(self.footprint(key), -1)
        return True

    def put_back(self, key: Key) -> None:
        self._lifted.remove(key)
        self._apply(self.footprint(key), 1)

    @contextmanager
    def without(self, keys: Iterable[Key]) -> Iterator[None]:
        lifted = list(filter(self.lift, keys))
        try:
            yield
        finally:
            for key in lifted:
                self.put_back(key)

    def _apply(self, charges: Iterable[Charge], sign: int) -> None:
        for node, request, pods, base in charges:
            self.nodes.charge(node, request, sign * pods, base=base)
