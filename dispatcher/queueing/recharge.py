"""Changes a hub's charge to what a worker has really given a Workload's copy.

A worker picks a flavor of its own, and its LimitRanges may make the pods larger.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import NamedTuple

from dispatcher.api.conditions import Why
from dispatcher.api.pods import ResourceList
from dispatcher.api.quantity import Quantity
from dispatcher.api.queues import ResourceGroup
from dispatcher.api.workload import Admission, PodSetAssignment, Workload
from dispatcher.queueing.cache import Cache
from dispatcher.queueing.demand import Demand
from dispatcher.queueing.flavors import mismatches
from dispatcher.queueing.queue import Holder, Queue, usage_of
from dispatcher.queueing.setup import checks_for


class Limits(NamedTuple):
    """A worker's flavors and sizes for which the hub has no free quota, for one Workload."""

    excluded_flavors: frozenset[str] = frozenset()
    too_large: bool = False


def admission_for(cache: Cache, workload: Workload, copy: Workload) -> Admission | None:
    """Return the admission that a run as this copy needs, or None if that quota is not free."""
    ours = workload.status.admission
    if ours is None:
        return None
    queue, given = cache.trees.queue(ours.cluster_queue), _assignments_of(copy)
    needed = _resized(ours, given, queue)
    if copy.holds_quota and _amounts(needed.pod_set_assignments) != _amounts(given):
        needed = _resized(_own_share(cache, workload, ours), given, queue)
    return needed if needed == ours or _is_available(cache, workload, needed) else None


def limits_on(cache: Cache, workload: Workload, on_worker: Sequence[Demand] = ()) -> Limits | None:
    """Return what the hub could not charge on a worker, or None if the charge cannot change.

    `on_worker` is what the pods request there, if that may differ from the hub's count.
    """
    ours = workload.status.admission
    queue = cache.trees.queue(ours.cluster_queue) if ours else None
    if not (ours and queue and (queue.groups_with_choice or on_worker)):
        return None
    sized = _resized(ours, [_unplaced(each) for each in on_worker], queue)
    available = {
        flavor.name: _is_available(cache, workload, _moved(sized, group, flavor.name))
        for group in queue.groups_with_choice
        for flavor in group.flavors
    }
    if sized == ours or _is_available(cache, workload, sized):
        available |= dict.fromkeys(_flavors_in(sized), True)
    excluded = frozenset(name for name in available if not available[name])
    return Limits(excluded, too_large=sized != ours and not any(available.values()))


def _assignments_of(copy: Workload) -> Sequence[PodSetAssignment]:
    """Return what a copy's worker has given it, or says that it would be charged."""
    if copy.status.admission:
        return copy.status.admission.pod_set_assignments
    requests = copy.status.resource_requests
    return [PodSetAssignment(r.name, dict.fromkeys(r.resources, ""), r.resources) for r in requests]


def _unplaced(demand: Demand) -> PodSetAssignment:
    """Return a demand's amounts as an assignment that has no flavors."""
    usage = {name: Quantity.of(name, amount * demand.pods) for name, amount in demand.per_pod}
    return PodSetAssignment(demand.name, dict.fromkeys(usage, ""), usage, demand.pods)


def _amounts(assignments: Sequence[PodSetAssignment]) -> list[ResourceList]:
    return [each.resource_usage for each in assignments]


def _own_share(cache: Cache, workload: Workload, ours: Admission) -> Admission:
    """Return the admission without what was added for a worker that would enlarge the pods."""
    demands = cache.setup.demands_of(workload)
    if isinstance(demands, Why):
        return ours
    own = []
    for given, demand in zip(ours.pod_set_assignments, demands, strict=True):
        usage = {name: Quantity.of(name, demand.total(name)) for name in given.flavors}
        own.append(given.but(resource_usage=usage))
    return ours.but(pod_set_assignments=tuple(own))


def _resized(ours: Admission, theirs: Sequence[PodSetAssignment], queue: Queue) -> Admission:
    given = {each.name: each for each in theirs}
    assignments = (
        _following(each, given.get(each.name, each), queue) for each in ours.pod_set_assignments
    )
    return ours.but(pod_set_assignments=tuple(assignments))


def _following(ours: PodSetAssignment, theirs: PodSetAssignment, queue: Queue) -> PodSetAssignment:
    """Follow a worker's assignment. An unlisted flavor changes nothing, and no amount falls."""
    for group in queue.spec.resource_groups:
        listed = [each.name for each in group.flavors]
        for resource in filter(theirs.flavors.__contains__, group.covered_resources):
            charged = ours.resource_usage.get(resource, Quantity(0)).amount(resource)
            used = theirs.resource_usage.get(resource, Quantity(0)).amount(resource)
            # The worker may have started it with fewer pods.
            used = used * (ours.count or 0) // (theirs.count or ours.count or 1)
            if used > charged:
                beside = (ours.flavors.get(each) for each in group.covered_resources)
                ours = ours.but(
                    flavors={resource: next(filter(None, beside), listed[0])} | ours.flavors,
                    resource_usage=ours.resource_usage | {resource: Quantity.of(resource, used)},
                )
        for resource in group.covered_resources:
            if theirs.flavors.get(resource) in listed and resource in ours.flavors:
                ours = ours.but(flavors=ours.flavors | {resource: theirs.flavors[resource]})
    return ours


def _moved(admission: Admission, group: ResourceGroup, flavor: str) -> Admission:
    def moved(each: PodSetAssignment) -> PodSetAssignment:
        resources = each.flavors.keys() & group.covered_resources
        return each.but(flavors=each.flavors | dict.fromkeys(resources, flavor))

    return admission.but(pod_set_assignments=tuple(map(moved, admission.pod_set_assignments)))


def _is_available(cache: Cache, workload: Workload, needed: Admission) -> bool:
    """True if the Workload could be given this admission now, without preempting anyone."""
    queue, held = cache.trees.queue(needed.cluster_queue), workload.status.admission
    if queue.object is None or checks_for(queue.object, needed) != checks_for(queue.object, held):
        return False
    if not _suits_its_pods(cache, workload, needed):
        return False
    before, after = usage_of(workload), usage_of(workload.with_status(admission=needed))
    with ExitStack() as afterwards:
        if isinstance(holder := cache.states.get(workload.uid), Holder):
            afterwards.enter_context(holder.queue.charged(holder.usage, -1))
        for uid, claim in cache.claims_in(queue.root).items():
            afterwards.enter_context(cache.pending(uid).queue.charged(claim.usage))
        return queue.fits({slot: after[slot] for slot in after - before})


def _suits_its_pods(cache: Cache, workload: Workload, needed: Admission) -> bool:
    demands = cache.setup.demands_of(workload)
    by_name = {} if isinstance(demands, Why) else {each.name: each for each in demands}
    return all(
        name in cache.setup.flavors and not any(mismatches(cache.setup.flavors[name], demand))
        for each in needed.pod_set_assignments
        if (demand := by_name.get(each.name))
        for name in each.flavors.values()
    )


def _flavors_in(admission: Admission) -> set[str]:
    return {name for each in admission.pod_set_assignments for name in each.flavors.values()}
