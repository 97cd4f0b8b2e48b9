"""Which flavors the hub should charge a Workload, going by what its workers could give it."""

from collections.abc import Iterator

from dispatcher.api.meta import Instant
from dispatcher.api.workload import Workload
from dispatcher.placement.fleet import Fleet
from dispatcher.placement.outlook import Outlook, Room
from dispatcher.placement.site import Site
from dispatcher.placement.strategies import BestFit


def choices(
    workload: Workload, fleet: Fleet, listed: frozenset[str], now: Instant
) -> list[frozenset[str]]:
    """Each set of flavors that a worker could run it on, the best first. An empty set is any."""
    outlooks = [
        each for site in fleet.usable(workload, now) for each in _outlooks(workload, site, listed)
    ]
    outlooks.sort(key=lambda each: each.cost)
    if not isinstance(fleet.strategy, BestFit):
        return list(dict.fromkeys(each.flavors for each in outlooks if each.room is not Room.NEVER))
    # BestFit gives quota only to what it can place at once.
    free = [each for each in outlooks if each.room is Room.FREE]
    return list(dict.fromkeys(each.flavors for each in free or outlooks if each.flavors))


def is_charged_in_vain(workload: Workload, fleet: Fleet, now: Instant) -> bool:
    """Whether a worker could run it, but only on a flavor that it would have to queue for."""
    return any(
        site.outlook(workload).room is Room.NEVER
        and site.but(excluded_flavors=frozenset()).outlook(workload).room is not Room.NEVER
        for site in fleet.usable(workload, now)
        if site.excluded_flavors
    )


def _outlooks(workload: Workload, site: Site, listed: frozenset[str]) -> Iterator[Outlook]:
    """The worker's own choice, and then what its agent would choose without each listed flavor."""
    seen: set[frozenset[str]] = set()
    pending = [frozenset[str]()]
    for excluded in pending:
        outlook = site.but(excluded_flavors=excluded).outlook(workload)
        if outlook.flavors not in seen:
            seen.add(outlook.flavors)
            yield outlook
            if site.has_agent:
                pending += (excluded | {name} for name in sorted(outlook.flavors & listed))
