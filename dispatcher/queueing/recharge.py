"""Changes a hub's charge to what a worker has really given a Workload's copy.

A worker picks a flavor of its own, and its LimitRanges may make the pods larger.
"""

from collections.abc import Sequence
from contextlib import ExitStack

from dispatcher.api.conditions import Why
from dispatcher.api.quantity import Quantity
from dispatcher.api.queues import ResourceGroup
from dispatcher.api.workload import Admission, PodSetAssignment, Workload
from dispatcher.queueing.books import Books
from dispatcher.queueing.demand import Demand
from dispatcher.queueing.flavors import mismatches
from dispatcher.queueing.queue import Holder, Queue, usage_of
from dispatcher.queueing.setup import checks_for


def admission_for(books: Books, workload: Workload, copy: Workload) -> Admission | None:
    """The admission that it needs to run as this copy. None if the quota for that is not free."""
    ours, theirs = workload.status.admission, copy.status.admission
    if ours is None or theirs is None:
        return ours
    queue = books.forest.queue(ours.cluster_queue)
    given = {each.name: each for each in theirs.pod_set_assignments}
    assignments = (
        _following(each, given.get(each.name, each), queue) for each in ours.pod_set_assignments
    )
    needed = ours.but(pod_set_assignments=tuple(assignments))
    return needed if needed == ours or _is_available(books, workload, needed) else None


def unavailable_flavors(
    books: Books, workload: Workload, on_worker: Sequence[Demand] = ()
) -> frozenset[str] | None:
    """The flavors that the hub could not charge it now. None if its queue has no choice of them.

    `on_worker` is what its pods request on one worker, if that may differ from the hub's count.
    """
    ours = workload.status.admission
    if ours is None or not (queue := books.forest.queue(ours.cluster_queue)).groups_with_choice:
        return None
    sizes = {each.name: _unplaced(each) for each in on_worker}
    sized = tuple(
        _following(each, sizes.get(each.name, each), queue) for each in ours.pod_set_assignments
    )
    unavailable = set()
    for group in queue.groups_with_choice:
        for flavor in group.flavors:
            moved = tuple(_moved(each, group, flavor.name) for each in sized)
            if not _is_available(books, workload, ours.but(pod_set_assignments=moved)):
                unavailable.add(flavor.name)
    charged = _flavors_in(ours) if sized == ours.pod_set_assignments else set()
    return frozenset(unavailable - charged)


def _unplaced(demand: Demand) -> PodSetAssignment:
    """Its amounts, on no flavor."""
    usage = {name: Quantity.of(name, amount * demand.pods) for name, amount in demand.per_pod}
    return PodSetAssignment(demand.name, dict.fromkeys(usage, ""), usage, demand.pods)


def _following(ours: PodSetAssignment, theirs: PodSetAssignment, queue: Queue) -> PodSetAssignment:
    """A flavor that the hub's queue does not list changes nothing, and no amount ever falls."""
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


def _moved(assignment: PodSetAssignment, group: ResourceGroup, flavor: str) -> PodSetAssignment:
    resources = assignment.flavors.keys() & group.covered_resources
    return assignment.but(flavors=assignment.flavors | dict.fromkeys(resources, flavor))


def _is_available(books: Books, workload: Workload, needed: Admission) -> bool:
    """Whether it could have been given this admission now, without preempting anyone."""
    queue, held = books.forest.queue(needed.cluster_queue), workload.status.admission
    if queue.object is None or checks_for(queue.object, needed) != checks_for(queue.object, held):
        return False
    if not _suits_its_pods(books, workload, needed):
        return False
    before, after = usage_of(workload), usage_of(workload.with_status(admission=needed))
    with ExitStack() as afterwards:
        if isinstance(holder := books.standings.get(workload.uid), Holder):
            afterwards.enter_context(holder.queue.charged(holder.usage, -1))
        for uid, claim in books.claims_in(queue.root).items():
            afterwards.enter_context(books.place_of(uid).queue.charged(claim.usage))
        return queue.fits({slot: after[slot] for slot in after - before})


def _suits_its_pods(books: Books, workload: Workload, needed: Admission) -> bool:
    demands = books.setup.demands_of(workload)
    by_name = {} if isinstance(demands, Why) else {each.name: each for each in demands}
    return all(
        name in books.setup.flavors and not any(mismatches(books.setup.flavors[name], demand))
        for each in needed.pod_set_assignments
        if (demand := by_name.get(each.name))
        for name in each.flavors.values()
    )


def _flavors_in(admission: Admission) -> set[str]:
    return {name for each in admission.pod_set_assignments for name in each.flavors.values()}
