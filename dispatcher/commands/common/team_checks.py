"""Finds what is wrong with teams' shares and namespaces, for `hubq doctor`."""

from collections import Counter
from collections.abc import Iterator, Sequence

from dispatcher.api import names, reports
from dispatcher.api.multikueue import MultiKueueCluster
from dispatcher.api.quantity import Quantity
from dispatcher.api.queues import ClusterQueue, Cohort, LocalQueue
from dispatcher.placement.capacity import auto_quota, shares
from dispatcher.placement.managed.settings import AllowedNamespaces
from dispatcher.queueing.quota import FlavorResource, is_unlimited, nominal_in

Problem = tuple[str, str]


def of_shares(queues: Sequence[ClusterQueue], cohorts: Sequence[Cohort]) -> Iterator[Problem]:
    by_name = {each.name: each for each in cohorts}
    promised: dict[str, Counter[FlavorResource]] = {}
    for queue in queues:
        cohort = _automated_above(queue, by_name)
        if cohort:
            promised.setdefault(cohort.name, Counter()).update(
                nominal_in(queue.spec.resource_groups)
            )
        present = {slot.flavor for slot in shares.capacity_in(cohort)}
        if present and present.isdisjoint(queue.flavor_names):
            yield (
                f"ClusterQueue {queue.name} lists none of the flavors that the fleet's nodes count "
                f"for ({', '.join(sorted(present)[:10])})",
                "list them, as by running its `hubq team add` or `hubq join --queue` again",
            )
        try:
            if shares.share_of(queue) and cohort is None:
                raise ValueError(f"no Cohort above it has {names.QUOTA_MANAGEMENT}=Automated")
        except ValueError as error:
            yield (
                f"the {names.SHARE} of ClusterQueue {queue.name} has no effect: {error}",
                f"run `kubectl edit clusterqueue {queue.name}`",
            )
    for name, quota in sorted(promised.items()):
        yield from _of_promises(by_name[name], quota)


def _automated_above(queue: ClusterQueue, cohorts: dict[str, Cohort]) -> Cohort | None:
    cohort = cohorts.get(queue.spec.cohort_name)
    for _ in cohorts:  # Cohorts can form a cycle.
        if cohort is None or auto_quota.asked_by(cohort) == "Automated":
            return cohort
        cohort = cohorts.get(cohort.spec.parent_name)
    return None


def _of_promises(cohort: Cohort, quota: Counter[FlavorResource]) -> Iterator[Problem]:
    if names.CAPACITY not in cohort.annotations:
        return
    capacity = Counter(shares.capacity_in(cohort))
    for slot, size in sorted(quota.items()):
        if size > capacity[slot] and not is_unlimited(slot.resource, size):
            given, present = (Quantity.of(slot.resource, each) for each in (size, capacity[slot]))
            yield (
                f"the teams of Cohort {cohort.name} have {given} {slot.resource} of flavor "
                f"{slot.flavor}, and the fleet has {present}, so not all can get theirs",
                "lower their quota with `hubq team add`, or see with `hubq status` what is missing",
            )


def of_namespaces(
    local_queues: Sequence[LocalQueue],
    queues: Sequence[ClusterQueue],
    clusters: Sequence[MultiKueueCluster],
) -> Iterator[Problem]:
    """Yield the namespaces that `hubq join` has closed on all workers, or all with their flavor."""
    allowed: dict[AllowedNamespaces, set[str]] = {}
    for cluster in clusters:
        try:
            parsed = AllowedNamespaces.parse(cluster.annotations.get(names.NAMESPACES, ""))
        except ValueError as error:
            yield (
                f"the {names.NAMESPACES} of {cluster.name} is wrong: {error}",
                f"run `hubq join {cluster.name} --namespaces` again",
            )
            continue
        report = reports.report_on(cluster)
        allowed.setdefault(parsed, set()).update(
            f.flavor for f in (report.flavors if report else ())
        )
    settings = {names.MANAGED_WORKER, names.NAMESPACES}
    if not (clusters and all(settings & each.annotations.keys() for each in clusters)):
        return
    fix, by_name = "run `hubq join` again, and name it in --namespaces", {q.name: q for q in queues}
    present = set().union(*allowed.values())
    for namespace, queue in sorted({(q.namespace, q.spec.cluster_queue) for q in local_queues}):
        usable = [flavors for each, flavors in allowed.items() if each.allows(namespace)]
        own = (+nominal_in(by_name[queue].spec.resource_groups)).items()
        closed = {s.flavor for s, size in own if not is_unlimited(s.resource, size)} & present
        if not usable:
            yield f"no worker lets the hub use namespace {namespace}", fix
        for flavor in sorted(closed.difference(*usable)) if usable else ():
            yield f"no worker with flavor {flavor} lets the hub use namespace {namespace}", fix
