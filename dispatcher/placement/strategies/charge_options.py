"""Which flavors and sizes the hub could charge a Workload, going by what its workers would give."""

from collections.abc import Iterator

from dispatcher.api.meta import Instant
from dispatcher.api.workload import Workload
from dispatcher.placement.capacity.estimate import FitEstimate, Room
from dispatcher.placement.views import Candidates, ClusterView
from dispatcher.queueing.demand import Demand
from dispatcher.queueing.placer import ChargeOption


def options(
    workload: Workload, candidates: Candidates, listed: frozenset[str], now: Instant
) -> list[ChargeOption]:
    """The best first. There are none if every worker would give it what the hub counts anyway."""
    if not listed and not any(worker.resized(workload) for worker in candidates.workers):
        return []
    found = [
        (estimate, worker.resized(workload), worker.name, excluded)
        for worker in candidates.usable(workload, now)
        for estimate, excluded in _estimates(workload, worker, listed)
        if estimate.room is not Room.NEVER
    ]
    found.sort(key=lambda each: (each[0].cost, bool(each[1])))
    alike: dict[tuple[frozenset[str], tuple[Demand, ...]], ChargeOption] = {}
    for estimate, demands, cluster, excluded in found:
        flavors = estimate.flavors & listed
        has_room = estimate.room <= Room.FREEING
        first = alike.get((flavors, demands), ChargeOption(flavors, demands, has_room))
        alike[flavors, demands] = first._replace(
            workers={cluster: excluded, **(first.workers or {})}
        )
    return list(alike.values())


def sites_for(option: ChargeOption, workers: list[ClusterView]) -> list[ClusterView]:
    """Those that would run it in this way, and those of which that is not known yet."""
    if option.workers is None:
        return workers
    return [
        worker.but(excluded_flavors=option.workers.get(worker.name, frozenset()))
        for worker in workers
        if worker.name in option.workers or worker.connecting
    ]


def is_charged_in_vain(workload: Workload, candidates: Candidates, now: Instant) -> bool:
    """Whether a worker could run it, but only on a flavor that it would have to queue for."""
    return any(
        worker.estimate(workload).room is Room.NEVER
        and worker.unrestricted().estimate(workload).room is not Room.NEVER
        for worker in candidates.usable(workload, now)
        if worker.excluded_flavors or worker.too_large
    )


def _estimates(
    workload: Workload, worker: ClusterView, listed: frozenset[str]
) -> Iterator[tuple[FitEstimate, frozenset[str]]]:
    """The worker's own choice, and then what its agent would choose without each listed flavor."""
    seen: set[frozenset[str]] = set()
    pending = [frozenset[str]()]
    for excluded in pending:
        estimate = worker.but(excluded_flavors=excluded).estimate(workload)
        if estimate.flavors not in seen:
            seen.add(estimate.flavors)
            yield estimate, excluded
            if worker.has_agent:
                pending += (excluded | {name} for name in sorted(estimate.flavors & listed))
