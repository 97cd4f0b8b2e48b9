"""Lists the flavors and sizes that the hub could charge a Workload, by what workers would give."""

from collections.abc import Iterator

from dispatcher.api.meta import Instant
from dispatcher.api.workload import Workload
from dispatcher.placement.capacity.estimate import FitEstimate, Room
from dispatcher.placement.views import Candidates, ClusterView
from dispatcher.queueing.demand import Demand
from dispatcher.queueing.placer import ChargeOption, Proposal
from dispatcher.queueing.recharge import Limits


def options(
    workload: Workload, candidates: Candidates, listed: frozenset[str], now: Instant
) -> list[ChargeOption]:
    """Return the options, the best first, or none if every worker agrees with the hub."""
    if not listed and not any(worker.resized(workload) for worker in candidates.workers):
        return []
    found = [
        (estimate, worker.resized(workload), worker, excluded)
        for worker in candidates.usable(workload, now)
        for estimate, excluded in _estimates(workload, worker, listed)
        if estimate.room is not Room.NEVER
    ]
    found.sort(key=lambda each: (each[0].cost, bool(each[1]), _crowds_devices(each[0], each[2])))
    in_pool = any(worker.managed for worker in candidates.workers)
    alike: dict[tuple[frozenset[str], tuple[Demand, ...]], ChargeOption] = {}
    for estimate, demands, worker, excluded in found:
        flavors, has_room = estimate.flavors & listed, estimate.room <= Room.FREEING
        first = alike.get((flavors, demands), ChargeOption(flavors, demands, has_room))
        workers = {worker.name: excluded, **(first.workers or {})}
        alike[flavors, demands] = first._replace(workers=workers, in_pool=in_pool)
    return list(alike.values())


def _crowds_devices(estimate: FitEstimate, worker: ClusterView) -> bool:
    """True if the job would take nodes of a pool whose GPUs or other devices it does not use."""
    pool, used = worker.quota.pool if worker.quota else None, {s.resource for s in estimate.usage}
    return any(
        slot.flavor in estimate.flavors and "/" in slot.resource and quota.nominal
        for slot, quota in (pool.quotas.items() if pool and not any("/" in r for r in used) else ())
    )


def workers_for(proposal: Proposal, candidates: Candidates, now: Instant) -> list[ClusterView]:
    """Return the workers that would run the Workload as proposed, or are still connecting."""
    usable, excluded = candidates.usable(proposal.workload, now), proposal.option.workers
    if excluded is None:
        return usable
    return [
        worker.but(excluded_flavors=excluded.get(worker.name, frozenset()))
        for worker in usable
        if worker.name in excluded or worker.connecting
    ]


def needs_other_charge(workload: Workload, candidates: Candidates, now: Instant) -> bool:
    """True if a worker could run the Workload, but only for hub quota that it must queue for."""
    uncharged = workload.with_status(admission=None)
    return any(
        worker.estimate(workload).room is Room.NEVER
        and worker.with_limits(Limits()).estimate(uncharged).room is not Room.NEVER
        for worker in candidates.usable(workload, now)
        if worker.excluded_flavors or worker.too_large or worker.barred_flavors(workload)
    )


def fits_in_other_flavor(workload: Workload, candidates: Candidates, now: Instant) -> bool:
    """True if a pool has room for the Workload, but not in the flavor that the hub has charged."""
    uncharged = workload.with_status(admission=None)
    return any(
        worker.estimate(uncharged).room is Room.FREE and not worker.estimate(workload).admits
        for worker in candidates.usable(workload, now)
        if worker.barred_flavors(workload)
    )


def _estimates(
    workload: Workload, worker: ClusterView, listed: frozenset[str]
) -> Iterator[tuple[FitEstimate, frozenset[str]]]:
    """Yield the worker's own choice, and then what its agent would choose without each flavor."""
    seen: set[frozenset[str]] = set()
    pending = [frozenset[str]()]
    for excluded in pending:
        estimate = worker.but(excluded_flavors=excluded).estimate(workload)
        if estimate.flavors not in seen:
            seen.add(estimate.flavors)
            yield estimate, excluded
            if worker.has_agent or worker.managed:
                pending += (excluded | {name} for name in sorted(estimate.flavors & listed))
