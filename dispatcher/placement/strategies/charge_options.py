"""Which flavors and sizes the hub could charge a Workload, going by what its workers would give."""

from collections.abc import Iterator

from dispatcher.api.meta import Instant
from dispatcher.api.workload import Workload
from dispatcher.placement.capacity.estimate import Outlook, Room
from dispatcher.placement.fleet import Fleet
from dispatcher.placement.views import Site
from dispatcher.queueing.demand import Demand
from dispatcher.queueing.placer import ChargeOption


def options(
    workload: Workload, fleet: Fleet, listed: frozenset[str], now: Instant
) -> list[ChargeOption]:
    """The best first. There are none if every worker would give it what the hub counts anyway."""
    if not listed and not any(site.resized(workload) for site in fleet.sites):
        return []
    found = [
        (outlook, site.resized(workload), site.name, excluded)
        for site in fleet.usable(workload, now)
        for outlook, excluded in _outlooks(workload, site, listed)
        if outlook.room is not Room.NEVER
    ]
    found.sort(key=lambda each: (each[0].cost, bool(each[1])))
    alike: dict[tuple[frozenset[str], tuple[Demand, ...]], ChargeOption] = {}
    for outlook, demands, cluster, excluded in found:
        flavors = outlook.flavors & listed
        has_room = outlook.room <= Room.FREEING
        first = alike.get((flavors, demands), ChargeOption(flavors, demands, has_room))
        alike[flavors, demands] = first._replace(
            workers={cluster: excluded, **(first.workers or {})}
        )
    return list(alike.values())


def sites_for(option: ChargeOption, sites: list[Site]) -> list[Site]:
    """Those that would run it in this way, and those of which that is not known yet."""
    if option.workers is None:
        return sites
    return [
        site.but(excluded_flavors=option.workers.get(site.name, frozenset()))
        for site in sites
        if site.name in option.workers or site.connecting
    ]


def is_charged_in_vain(workload: Workload, fleet: Fleet, now: Instant) -> bool:
    """Whether a worker could run it, but only on a flavor that it would have to queue for."""
    return any(
        site.outlook(workload).room is Room.NEVER
        and site.unrestricted().outlook(workload).room is not Room.NEVER
        for site in fleet.usable(workload, now)
        if site.excluded_flavors or site.too_large
    )


def _outlooks(
    workload: Workload, site: Site, listed: frozenset[str]
) -> Iterator[tuple[Outlook, frozenset[str]]]:
    """The worker's own choice, and then what its agent would choose without each listed flavor."""
    seen: set[frozenset[str]] = set()
    pending = [frozenset[str]()]
    for excluded in pending:
        outlook = site.but(excluded_flavors=excluded).outlook(workload)
        if outlook.flavors not in seen:
            seen.add(outlook.flavors)
            yield outlook, excluded
            if site.has_agent:
                pending += (excluded | {name} for name in sorted(outlook.flavors & listed))
