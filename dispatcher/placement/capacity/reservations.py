"""The room on its workers that the hub counts as a Workload's before any of them has granted it."""

from enum import Enum, auto

from dispatcher.api.meta import Instant
from dispatcher.api.workload import Workload
from dispatcher.placement.capacity.estimate import Room
from dispatcher.placement.cycle.copies import Mark
from dispatcher.placement.cycle.state import turn_of
from dispatcher.placement.fleet import Fleet
from dispatcher.placement.strategies import best_fit
from dispatcher.placement.strategies.base import BestFit
from dispatcher.placement.views import Answer, Site


class Stake(Enum):
    # An offer is on its way there, or soon will be.
    PLEDGE = auto()
    # It has preempted on the hub for this room.
    EARMARK = auto()
    # It has no room there, and its offer depends on that.
    INTEREST = auto()


def is_seeking(workload: Workload) -> bool:
    return workload.holds_quota and not (workload.evicted or workload.status.cluster_name)


def may_count_on(site: Site, workload: Workload) -> bool:
    """False, cheaply, for most that can have no more than an interest there."""
    if site.survey is None:
        return False
    turn = turn_of(workload)
    ignores_gates = not site.has_agent and site.name in workload.status.nominated_cluster_names
    return ignores_gates or not workload.holds_quota or bool(turn and turn.cluster == site.name)


def stakes_of(workload: Workload, fleet: Fleet, mark: Mark, now: Instant) -> dict[str, Stake]:
    """For one that is seeking, or that preempts on the hub."""
    if not workload.holds_quota:
        best = isinstance(fleet.strategy, BestFit) and best_fit.destination(workload, fleet, now)
        return {best.name: Stake.EARMARK} if best else {}
    sites, turn = fleet.usable(workload, now), turn_of(workload)
    if isinstance(fleet.strategy, BestFit) and not best_fit.may_take_long(workload, fleet):
        sites = [site for site in sites if turn and site.name == turn.cluster]
    found = {site.name: _stake(workload, site, fleet, mark) for site in sites}
    return {name: stake for name, stake in found.items() if stake}


def _stake(workload: Workload, site: Site, fleet: Fleet, mark: Mark) -> Stake | None:
    turn = turn_of(workload)
    its_turn = turn is not None and turn.cluster == site.name
    if isinstance(fleet.strategy, BestFit) and not its_turn:
        return Stake.INTEREST
    ignores_gates = not site.has_agent and site.name in workload.status.nominated_cluster_names
    if not (its_turn or (ignores_gates and site.outlook(workload).may_preempt)):
        return None
    counts_on_it = its_turn or site.outlook(workload).room is Room.FREE
    return Stake.PLEDGE if counts_on_it and site.answer(mark) is not Answer.NO else Stake.INTEREST
