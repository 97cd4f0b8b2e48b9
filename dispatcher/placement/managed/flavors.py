"""Keeps a job in a pool on the flavors that its team has on the hub.

A pool has the flavors of all teams. So its worker must not choose freely, as any other does.
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import islice, product

from dispatcher.api import names
from dispatcher.api.documents import Json, dig, put
from dispatcher.api.meta import decode, plain, raw
from dispatcher.api.queues import ClusterQueue, ResourceFlavor
from dispatcher.api.workload import PodSetUpdate, Workload
from dispatcher.jobs.base import Job
from dispatcher.queueing.pod_admission import asked_by
from dispatcher.queueing.queue import Queue

_TERMS = "nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms"
_MAX_TERMS = 16
# A job may be charged for these although it does not ask for them.
_IMPLIED = {"cpu", "memory", "pods"}

Labels = Mapping[str, str]


def barred(pool: Queue, team: ClusterQueue, workload: Workload) -> frozenset[str]:
    """Return the pool's flavors that the team lacks, or all but those that the hub has charged."""
    allowed = assigned_to(workload) or _usable_in(team, workload)
    covered = {name for group in team.spec.resource_groups for name in group.covered_resources}
    groups = (g for g in pool.spec.resource_groups if covered.intersection(g.covered_resources))
    return frozenset(each.name for group in groups for each in group.flavors) - allowed


def _usable_in(team: ClusterQueue, workload: Workload) -> set[str]:
    """Return the team's flavors, but none that it has only for what the job does not ask for."""
    groups = team.spec.resource_groups
    if len(groups) > 1:
        requests = (asked_by(each.pod.spec) for each in workload.spec.pod_sets)
        asked = _IMPLIED.union(*requests)
        groups = tuple(each for each in groups if asked.intersection(each.covered_resources))
    return {each.name for group in groups for each in group.flavors}


def assigned_to(workload: Workload) -> set[str]:
    admission = workload.status.admission
    assignments = admission.pod_set_assignments if admission else ()
    return {name for each in assignments for name in each.flavors.values()}


def steered(
    copy: Workload, charged: Workload, pool: Queue, flavors: Mapping[str, ResourceFlavor]
) -> Workload:
    """Rule out other flavors by node affinity, since Kueue ignores the annotation for that."""
    pod_sets = []
    for pod_set in copy.spec.pod_sets:
        template = decode(pod_set.template, Json)
        others = _ahead_of(_flavors_of(charged, pod_set.name), pool, flavors)
        put(template, "spec.affinity", _avoiding(dig(template, "spec", {}), others))
        own = (flavors[name] for name in _flavors_of(charged, pod_set.name))
        if not pod_set.topology_request and any(each.spec.topology_name for each in own):
            # Kueue gives such a flavor only to a pod set that asks for a topology.
            pod_set = pod_set.but(topology_request=raw({"unconstrained": True}))
        pod_sets.append(pod_set.but(template=raw(template)))
    return copy.with_spec(pod_sets=tuple(pod_sets))


def with_topology_wishes(job: Job, copy: Workload) -> Job:
    """Kueue lifts the topology gate only of a pod that asks for what its Workload does."""
    asking = (decode(each.topology_request or b"{}", Json) for each in copy.spec.pod_sets)
    wishes = ({names.UNCONSTRAINED: "true"} if each.get("unconstrained") else {} for each in asking)
    pairs = zip(job.pod_groups(), wishes, strict=False)
    return job.with_additions([PodSetUpdate(group.name, annotations=its) for group, its in pairs])


def kept_apart(job: Job, copy: Workload, pool: Queue, flavors: Mapping[str, ResourceFlavor]) -> Job:
    """Keep the pods off nodes that match their flavor, but count for a more specific one."""

    def affinity(pod_set: str, spec: Json) -> Json | None:
        own = _flavors_of(copy, pod_set)
        selected = {k: v for name in own for k, v in flavors[name].spec.node_labels.items()}
        others = _ahead_of(own, pool, flavors)
        return _avoiding(
            spec, [o for o in others if all(selected.get(k, v) == v for k, v in o.items())]
        )

    return job.with_pod_field("affinity", affinity)


def _flavors_of(workload: Workload, pod_set: str) -> set[str]:
    admission = workload.status.admission
    assignments = admission.pod_set_assignments if admission else ()
    return {name for each in assignments if each.name == pod_set for name in each.flavors.values()}


def _ahead_of(own: set[str], pool: Queue, flavors: Mapping[str, ResourceFlavor]) -> list[Labels]:
    """Return the labels that set apart each flavor which the pool lists before one of `own`."""
    found: list[Labels] = []
    for group in pool.spec.resource_groups:
        listed = [each.name for each in group.flavors]
        for name in own.intersection(listed):
            ours = flavors[name].spec.node_labels.items()
            for other in listed[: listed.index(name)]:
                found.append(dict(sorted(flavors[other].spec.node_labels.items() - ours)))
    return [labels for labels in found if labels]


def _avoiding(spec: Json, others: Sequence[Labels]) -> Json | None:
    """Return a pod's affinity, changed so that no node with all of any `others` matches."""
    affinity: Json | None = plain(spec.get("affinity"))
    if not others:
        return affinity
    ways = islice(product(*(each.items() for each in others)), _MAX_TERMS)
    terms = [
        term | {"matchExpressions": [*(term.get("matchExpressions") or ()), *_not_in(way)]}
        for way in dict.fromkeys(map(frozenset, ways))
        for term in dig(affinity, _TERMS) or [{}]
    ]
    put(affinity := affinity or {}, _TERMS, terms)
    return affinity


def _not_in(labels: Iterable[tuple[str, str]]) -> list[Json]:
    return [{"key": key, "operator": "NotIn", "values": [value]} for key, value in sorted(labels)]
