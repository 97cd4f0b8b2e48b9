"""Sends each pod of an admitted Workload to one of its places, and lifts the pod's gate."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

import msgspec

from dispatcher.api import names
from dispatcher.api.actions import Update, UpdateStatus
from dispatcher.api.conditions import Why
from dispatcher.api.documents import Json, dig, put
from dispatcher.api.meta import decode, encode, plain
from dispatcher.api.pods import PodCondition, PodSpec
from dispatcher.api.topology import Domain, TopologyRequest
from dispatcher.api.workload import Workload
from dispatcher.queueing.nodes.hosts import NodeFilter, node_request, room_in
from dispatcher.queueing.nodes.occupancy import Assigned, Occupancy
from dispatcher.queueing.nodes.pods import LivePod
from dispatcher.queueing.nodes.reassignment import NODE_FAILURES, overdrawn
from dispatcher.queueing.pod_admission import request_of

_PREFERRED = "affinity.nodeAffinity.preferredDuringSchedulingIgnoredDuringExecution"
_LOST = "It has no place on any node"
# Without a topology, only a job's first pods are pinned. A pinned pod that loses its node before it
# is bound costs an eviction, and this early no work is lost by one.
_PINNING_SECONDS = 60


def writes(workload: Workload, nodes: Occupancy) -> Iterator[Update | UpdateStatus]:
    nodes.settle()
    by_name = {each.name: each for each in nodes.tenants[workload.key].pod_sets}
    for pod in nodes.pods_of(workload.key):
        if pod.is_gated and not pod.deleting and pod.labels.get(names.POD_SET) not in by_name:
            yield _ungated(pod, pod.spec)
    for assigned in by_name.values():
        yield from _PodSet(workload, assigned, nodes).writes()


def why_to_evict(workload: Workload, nodes: Occupancy) -> Why | None:
    """A pod that cannot reach its node is failed only if its job has asked for that node."""
    for assigned in nodes.tenants[workload.key].pod_sets:
        pod_set = _PodSet(workload, assigned, nodes)
        for pod in () if pod_set.replaces_pods else pod_set.stranded():
            return Why(NODE_FAILURES, f"The node of pod {pod.name} was lost before it could start")
    return None


def orphans(workload: Workload, nodes: Occupancy) -> Iterator[UpdateStatus]:
    """Fail the gated pods of an evicted Workload that no job owns, or they would hold its quota."""
    gated = (each for each in nodes.pods_of(workload.key) if each.is_gated)
    return (_failed(each) for each in gated if not (each.owner or each.deleting))


def _can_be_pinned(spec: Json) -> bool:
    """False if the scheduler has rules for the pod that placement knows nothing of."""
    affinities = (dig(spec, f"affinity.{each}", {}) for each in ("podAffinity", "podAntiAffinity"))
    containers = (*dig(spec, "containers", ()), *dig(spec, "initContainers", ()))
    ports = [port for each in containers for port in dig(each, "ports", ())]
    spreads = dig(spec, "topologySpreadConstraints", ())
    return not (
        any(dig(each, "requiredDuringSchedulingIgnoredDuringExecution") for each in affinities)
        or any(dig(each, "whenUnsatisfiable") == "DoNotSchedule" for each in spreads)
        or any(dig(each, "hostPort") or spec.get("hostNetwork") for each in ports)
        or any(
            {"persistentVolumeClaim", "ephemeral"} & {*each} for each in dig(spec, "volumes", ())
        )
        or spec.get("resourceClaims")
        or spec.get("schedulerName", "default-scheduler") != "default-scheduler"
    )


class _PodSet:
    def __init__(self, workload: Workload, assigned: Assigned, nodes: Occupancy) -> None:
        self._workload, self._assigned, self._nodes = workload, assigned, nodes
        self._places = nodes.places_of(workload.key, assigned)
        live = (each for each in nodes.pods_of(workload.key, assigned.name) if not each.deleting)
        self._pods = sorted(live, key=lambda each: (each.born, each.name))
        self._sent_to = {p.uid: nodes.domain_of(p, assigned.levels) for p in self._pods}
        is_lone = workload.owner and workload.owner.kind == LivePod.resource.kind
        self.replaces_pods = assigned.is_binding and not is_lone

    def writes(self) -> Iterator[Update | UpdateStatus]:
        yield from map(_failed, self.stranded() if self.replaces_pods else ())
        if not (gated := [each for each in self._pods if each.is_gated]):
            return
        vacant = self._places - Counter(filter(None, self._sent_to.values()))
        if not self._assigned.is_binding:
            yield from self._packed(gated, vacant)
            return
        ranked = self._by_rank()
        domains = [ranked[each.uid] for each in gated] if ranked else vacant.elements()
        for pod, domain in zip(gated, domains, strict=False):  # A surplus pod stays gated.
            if self._is_open(domain):
                yield _ungated(pod, pinned(pod.spec, self._assigned.levels, domain))

    def stranded(self) -> Iterator[LivePod]:
        """Yield the pods that are pinned to a node which has been replaced. None can move."""
        left = Counter(self._assigned.pods)
        left.subtract(filter(None, (self._sent_to[each.uid] for each in self._pods if each.node)))
        pinned = (p for p in self._pods if not (p.node or names.MEANT_FOR in p.annotations))
        for pod in sorted(pinned, key=lambda each: each.is_unschedulable):
            if domain := self._sent_to[pod.uid]:
                left[domain] -= 1
                if left[domain] < 0 and (pod.is_unschedulable or not self._is_open(domain)):
                    yield pod

    def _is_open(self, domain: Domain) -> bool:
        hosts = self._nodes.nodes.in_domain(self._assigned.levels, domain)
        return not all(map(self._assigned.shape.filter.why_not, hosts))

    def _packed(self, gated: list[LivePod], vacant: Counter[Domain]) -> Iterator[Update]:
        """A pod that has no place, or differs from its template, is left to the scheduler."""
        assigned, nodes = self._assigned, self._nodes.nodes
        surplus = gated[vacant.total() :]
        yield from (_ungated(each, each.spec) for each in surplus)
        hosts = {d: nodes.in_domain(assigned.levels, d)[0] for d in vacant if self._is_open(d)}
        open_ = +Counter({d: vacant[d] - overdrawn(host, assigned) for d, host in hosts.items()})
        for pod, domain in zip(gated[: vacant.total()], open_.elements(), strict=False):
            spec, host = decode(encode(pod.spec), PodSpec), hosts[domain]
            own = NodeFilter(tuple(spec.node_selector.items()), spec.node_terms, spec.tolerations)
            free = Counter(host.free) + Counter(
                {r: n * vacant[domain] for r, n in assigned.shape.request}
            )
            suits = (
                not own.why_not(host)
                and room_in(free, node_request(request_of(spec))) >= open_[domain]
            )
            if suits and self._is_early(pod) and _can_be_pinned(pod.spec):
                yield _ungated(pod, pinned(pod.spec, assigned.levels, domain))
            else:
                hinted = pod.with_annotation(names.MEANT_FOR, domain[0])
                yield _ungated(hinted, preferring(pod.spec, domain[0]))

    def _is_early(self, pod: LivePod) -> bool:
        admitted = self._workload.admitted
        assert admitted is not None
        return pod.born < admitted.last_transition_time.timestamp() + _PINNING_SECONDS

    def _by_rank(self) -> dict[str, Domain]:
        """Return each pod's domain by its rank, or nothing if the ranks make no sense."""
        pod_sets = {each.name: each for each in self._workload.spec.pod_sets}
        pod_set, request = pod_sets[self._assigned.name], None
        with suppress(msgspec.ValidationError):
            request = decode(pod_set.topology_request or b"{}", TopologyRequest)
        if request is None or not request.pod_index_label:
            return {}
        offset = _number(pod_set.pod.metadata.annotations.get(names.INDEX_OFFSET, "0"))
        seats = list(self._places.elements())
        ranks = {each.uid: _rank(each, request, len(seats)) - offset for each in self._pods}
        if len({*ranks.values()}) < len(ranks) or not all(
            0 <= n < len(seats) for n in ranks.values()
        ):
            return {}
        domains = {uid: seats[rank] for uid, rank in ranks.items()}
        return domains if all(self._sent_to[uid] in (None, domains[uid]) for uid in domains) else {}


def _rank(pod: LivePod, request: TopologyRequest, pods: int) -> int:
    index = _number(pod.labels.get(request.pod_index_label, ""))
    if not request.sub_group_index_label:
        return index
    group = _number(pod.labels.get(request.sub_group_index_label, ""))
    return (
        -1 if min(index, group) < 0 else index + group * (pods // max(1, request.sub_group_count))
    )


def _number(text: str) -> int:
    return int(text) if text.isdecimal() and len(text) < 10 else -1


def pinned(spec: Json, levels: tuple[str, ...], domain: Domain) -> Json:
    return spec | {
        "nodeSelector": spec.get("nodeSelector", {}) | dict(zip(levels, domain, strict=True))
    }


def preferring(spec: Json, hostname: str) -> Json:
    wish = {"matchExpressions": [{"key": names.HOSTNAME, "operator": "In", "values": [hostname]}]}
    changed: Json = plain(spec)
    put(changed, _PREFERRED, [*dig(spec, _PREFERRED, ()), {"weight": 100, "preference": wish}])
    return changed


def _ungated(pod: LivePod, spec: Json) -> Update:
    gates = [each for each in spec["schedulingGates"] if each["name"] != names.TOPOLOGY_GATE]
    rest = {field: value for field, value in spec.items() if field != "schedulingGates"}
    return Update(pod.but(spec=rest | ({"schedulingGates": gates} if gates else {})))


def _failed(pod: LivePod) -> UpdateStatus:
    """A `podFailurePolicy` can tell by either condition that this is not the job's fault."""
    types = ("TerminatedByKueue", "DisruptionTarget")
    added = (PodCondition(each, "True", "UnschedulableOnAssignedNode", _LOST) for each in types)
    status = pod.status.but(phase="Failed", conditions=(*pod.status.conditions, *added))
    return UpdateStatus(pod.but(status=status))
