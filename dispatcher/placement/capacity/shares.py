"""Divides the fleet's capacity in an automated Cohort: teams' shares, and the rest to borrow."""

from collections import Counter
from collections.abc import Collection, Sequence

from dispatcher.api import amounts, names
from dispatcher.api.amounts import Amount
from dispatcher.api.meta import Instant
from dispatcher.api.queues import ClusterQueue, Cohort
from dispatcher.placement.capacity.auto_quota import Capacity
from dispatcher.placement.managed.pool import as_group, groups_of, merged
from dispatcher.queueing.queue import Holder, shrink_time
from dispatcher.queueing.quota import FlavorResource, Usage, is_unlimited, nominal_in, with_nominal


def share_of(queue: ClusterQueue) -> list[Amount]:
    """Return a queue's percentages, or raise ValueError."""
    share = amounts.parse(queue.annotations.get(names.SHARE, ""))
    for amount in (each for each in share if not each.is_percentage):
        raise ValueError(f"{amount} is no percentage: write that into nominalQuota")
    return share


def with_share(queue: ClusterQueue, share: Sequence[Amount], fleet: Usage) -> ClusterQueue:
    """Write a queue's percentages of the fleet into its quota."""
    sizes = {
        slot: amount.out_of(fleet.get(slot, 0))
        for slot in nominal_in(queue.spec.resource_groups)
        if (amount := amounts.applying_to(slot, share))
    }
    return queue.but(
        spec=queue.spec.but(resource_groups=with_nominal(queue.spec.resource_groups, sizes))
    )


def with_shrink_noted(
    old: ClusterQueue,
    new: ClusterQueue,
    due: ClusterQueue,
    holders: Collection[Holder],
    now: Instant,
) -> ClusterQueue:
    """Record a share that shrinks with the fleet, so that no running job is preempted for that.

    `due` has today's percentages of the fleet as it was. What an operator takes away is not kept.
    """
    current = nominal_in(new.spec.resource_groups)
    was = nominal_in(old.spec.resource_groups) & nominal_in(due.spec.resource_groups)
    shrunk_at, before = shrink_time(old), Counter[FlavorResource]()
    earlier = [Counter(h.usage) for h in holders if shrunk_at and h.reserved_at <= shrunk_at]
    if earlier:
        before.update(_usage_in(old.annotations.get(names.SHARE_BEFORE, "")))
    if holders and was - current:
        # Those who have borrowed since the last time must not gain the share from before that.
        before, shrunk_at = (before & sum(earlier, Counter())) | was, now
    lost = [(slot, size) for slot, size in before.items() if size > current[slot]]
    if not (lost and shrunk_at):
        return new.without_annotation(names.SHRUNK_AT).without_annotation(names.SHARE_BEFORE)
    noted = new.with_annotation(names.SHARE_BEFORE, amounts.exactly(lost))
    return noted.with_annotation(names.SHRUNK_AT, shrunk_at.isoformat())


def following(
    cohort: Cohort, members: Sequence[ClusterQueue | Cohort], fleet: Capacity | None, outside: Usage
) -> Cohort:
    """Give a Cohort what the fleet has beyond its members' own quota.

    `outside` is what its jobs hold where the capacity is not counted, as on a lost worker. It is
    added, or those jobs would take room from the rest of the fleet.
    """
    if fleet is None:
        return cohort.without_annotation(names.QUOTA_FROM).without_annotation(names.CAPACITY)
    left = fleet.quota + Counter(outside)
    for member in members:
        left.subtract(_limited(nominal_in(member.spec.resource_groups)))
    queues = (each for each in members if isinstance(each, ClusterQueue))
    groups = merged({group for queue in queues for group in groups_of(queue)})
    listed = tuple(as_group(sorted(each.flavors), each.resources, +left) for each in groups)
    is_listed_alike = nominal_in(listed).keys() == nominal_in(cohort.spec.resource_groups).keys()
    # The limits that an operator has written stay for as long as the members list the same.
    kept = (
        with_nominal(cohort.spec.resource_groups, nominal_in(listed)) if is_listed_alike else listed
    )
    return (
        cohort.but(spec=cohort.spec.but(resource_groups=kept))
        .with_annotation(names.QUOTA_FROM, ",".join(fleet.counted))
        .with_annotation(names.CAPACITY, amounts.exactly((+fleet.quota).items()))
    )


def capacity_in(cohort: Cohort | None) -> dict[FlavorResource, int]:
    return _usage_in(cohort.annotations.get(names.CAPACITY, "") if cohort else "")


def _usage_in(text: str) -> dict[FlavorResource, int]:
    return {FlavorResource(*slot): size for slot, size in amounts.units_in(text).items()}


def _limited(quota: Usage) -> dict[FlavorResource, int]:
    return {slot: size for slot, size in quota.items() if not is_unlimited(slot.resource, size)}
