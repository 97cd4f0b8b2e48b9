"""Lists the flavors and sizes that the hub could charge a Workload, by what workers would give."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple

from dispatcher.api.meta import Instant
from dispatcher.api.workload import Workload
from dispatcher.placement.candidates import Candidates, Workers
from dispatcher.placement.capacity.estimate import FitEstimate, Room
from dispatcher.placement.views import ClusterView
from dispatcher.queueing.demand import Demand
from dispatcher.queueing.placer import ChargeOption, Proposal
from dispatcher.queueing.recharge import Limits


class _Way(NamedTuple):
    """One way in which one worker could run a Workload."""

    estimate: FitEstimate
    demands: tuple[Demand, ...]
    # The worker, with the flavors that it must not use for this.
    worker: ClusterView


def options(
    workload: Workload, candidates: Candidates, listed: frozenset[str], now: Instant
) -> list[ChargeOption]:
    """Return the options, the best first, or none if every worker agrees with the hub."""
    namespace = workload.namespace
    may_resize = candidates.workers.where(
        ("resizes", namespace), lambda each: each.quota and each.quota.may_resize(namespace)
    )
    if not listed and not any(worker.resized(workload) for worker in may_resize):
        return []
    ways_on = partial(_ways, workload, listed)
    found = [way for worker in candidates.promising(workload, now) for way in ways_on(worker)]
    for alike in candidates.full(workload, now):
        found += next(filter(None, map(ways_on, alike)), [])
    in_pool = candidates.workers.any_is_managed
    distinct: dict[tuple[frozenset[str], tuple[Demand, ...]], ChargeOption] = {}
    for way in sorted(found, key=lambda each: _rank(each, candidates)):
        flavors, has_room = way.estimate.flavors & listed, way.estimate.room <= Room.FREEING
        option = ChargeOption(flavors, way.demands, has_room, listed, in_pool)
        distinct.setdefault((flavors, way.demands), option)
    return list(distinct.values())


def _rank(way: _Way, candidates: Candidates) -> tuple[object, ...]:
    estimate, demands, worker = way
    position = candidates.workers.index.set_of([worker.name])
    return estimate.cost, bool(demands), _crowds_devices(estimate, worker), position


def _crowds_devices(estimate: FitEstimate, worker: ClusterView) -> bool:
    """True if the job would take nodes of a pool whose GPUs or other devices it does not use."""
    pool, used = worker.quota.pool if worker.quota else None, {s.resource for s in estimate.usage}
    return any(
        slot.flavor in estimate.flavors and "/" in slot.resource and quota.nominal
        for slot, quota in (pool.quotas.items() if pool and not any("/" in r for r in used) else ())
    )


def workers_for(
    proposal: Proposal, candidates: Candidates, now: Instant, victims: Iterable[Workload] = ()
) -> Iterator[ClusterView]:
    """Yield the promising workers that would run the Workload as proposed, or are connecting."""
    workload, option = proposal.workload, proposal.option
    promising = candidates.promising(workload, now, victims)
    return filter(None, (_limited(each, workload, option, candidates) for each in promising))


def limited_to(option: ChargeOption, workload: Workload, candidates: Candidates) -> Candidates:
    """Return candidates on which the Workload has room only in the way that it will be charged."""
    workers = candidates.workers

    def view_of(name: str) -> ClusterView:
        worker = workers.view(name)
        return _limited(worker, workload, option, candidates) or worker.but(too_large=True)

    return candidates.but(workers=Workers(workers.index, workers.allowed, view_of))


def _limited(
    worker: ClusterView, workload: Workload, option: ChargeOption, candidates: Candidates
) -> ClusterView | None:
    """Return the worker as it would run the Workload under an option, or None if it would not."""
    if option.listed is None or worker.connecting:
        return worker
    ways = [
        way
        for way in _ways(workload, option.listed, worker)
        if (way.estimate.flavors & option.listed, way.demands) == (option.flavors, option.demands)
    ]
    return min(ways, key=lambda each: _rank(each, candidates)).worker if ways else None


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


def _ways(workload: Workload, listed: frozenset[str], worker: ClusterView) -> list[_Way]:
    """Return the worker's own choice, and then what its agent would choose without each flavor."""
    found: dict[frozenset[str], _Way] = {}
    pending, demands = [frozenset[str]()], worker.resized(workload)
    for excluded in pending:
        limited = worker.but(excluded_flavors=excluded)
        estimate = limited.estimate(workload)
        if estimate.flavors not in found:
            found[estimate.flavors] = _Way(estimate, demands, limited)
            if worker.has_agent or worker.managed:
                pending += (excluded | {name} for name in sorted(estimate.flavors & listed))
    return [each for each in found.values() if each.estimate.room is not Room.NEVER]
