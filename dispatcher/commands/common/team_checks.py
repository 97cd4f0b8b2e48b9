"""Finds what is wrong with teams' shares and namespaces, for `hubq doctor`."""

from collections import Counter
from collections.abc import Iterator, Sequence

from dispatcher.api import names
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
    local_queues: Sequence[LocalQueue], clusters: Sequence[MultiKueueCluster]
) -> Iterator[Problem]:
    """Yield the namespaces that dispatch, and that `hubq join` has closed on every worker."""
    allowed = []
    for cluster in clusters:
        try:
            allowed.append(AllowedNamespaces.parse(cluster.annotations.get(names.NAMESPACES, "")))
        except ValueError as error:
            yield (
                f"the {names.NAMESPACES} of {cluster.name} is wrong: {error}",
                f"run `hubq join {cluster.name} --namespaces` again",
            )
    if clusters and all(
        names.MANAGED_WORKER in c.annotations or names.NAMESPACES in c.annotations for c in clusters
    ):
        for namespace in sorted({each.namespace for each in local_queues}):
            if not any(each.allows(namespace) for each in allowed):
                yield (
                    f"no worker lets the hub use namespace {namespace}",
                    "run `hubq join` again, and name it in --namespaces",
                )
