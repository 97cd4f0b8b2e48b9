"""How a Workload stands with each worker."""

from collections.abc import Iterator
from itertools import chain, islice
from typing import NamedTuple

from dispatcher.api.meta import Instant
from dispatcher.api.workload import QUOTA_RESERVED, Workload
from dispatcher.placement.capacity.estimate import Room
from dispatcher.placement.cycle.copies import Mark
from dispatcher.placement.cycle.state import record_of, turn_of
from dispatcher.placement.fleet import NO_AGENT, Fleet
from dispatcher.placement.reasons import MOST_WORKERS, Reason, WorkerReasons
from dispatcher.placement.strategies.base import BestFit, External
from dispatcher.placement.views import HOPELESS, Answer, Site, is_spent
from dispatcher.queueing.flavors import WAITING_FOR_QUOTA


class Prospect(NamedTuple):
    cluster: str
    reason: Reason
    # Whether no amount of waiting for quota helps.
    hopeless: bool


def summary(
    workload: Workload, fleet: Fleet, mark: Mark, now: Instant
) -> tuple[WorkerReasons, bool]:
    """The reasons of the first workers, and whether all are hopeless. It looks no further."""
    each = _prospects(workload, fleet, mark, now)
    named = list(islice(each, MOST_WORKERS))
    hopeless = all(one.hopeless for one in chain(named, each))
    asked = set(workload.status.nominated_cluster_names)
    if not isinstance(fleet.strategy, External):
        asked.update(site.name for site in fleet.sites)
    return WorkerReasons.of([one[:2] for one in named], len(asked)), hopeless


def _prospects(workload: Workload, fleet: Fleet, mark: Mark, now: Instant) -> Iterator[Prospect]:
    passed_over = record_of(workload).passed_over_at(now)
    nominees = workload.status.nominated_cluster_names
    for site in fleet.sites:
        if isinstance(fleet.strategy, External) and site.name not in nominees:
            continue
        if site.name in passed_over:
            yield Prospect(site.name, Reason("PassedOver", passed_over[site.name].why), True)
        elif trouble := fleet.trouble_with(site):
            yield Prospect(site.name, Reason("Unusable", trouble), True)
        elif admitted_in_vain(site, fleet, mark):
            yield Prospect(site.name, Reason("Unusable", NO_AGENT), True)
        elif site.name in nominees:
            yield of_nominee(workload, site, mark)
        elif isinstance(fleet.strategy, BestFit) or site.outlook(workload).room is Room.NEVER:
            yield _by_survey(workload, site)
        else:
            yield Prospect(site.name, Reason("NotNominated"), False)
    known = {site.name for site in fleet.sites}
    yield from (
        Prospect(name, Reason("NotEligible"), False) for name in nominees if name not in known
    )


def admitted_in_vain(site: Site, fleet: Fleet, mark: Mark) -> bool:
    return any(c.admitted and not (is_spent(c) or fleet.may_win(c)) for c in site.copies_of(mark))


def of_nominee(workload: Workload, site: Site, mark: Mark) -> Prospect:
    if setback := site.setback_in(mark.cycle):
        return Prospect(site.name, Reason("NotCreated", setback.why), setback.final)
    if site.answer(mark) is Answer.GATED:
        return _by_survey(workload, site, Reason("MustPreempt"))
    for copy in site.copies_of(mark):
        if copy.admitted:
            return Prospect(site.name, Reason("Admitted"), False)
        if copy.holds_quota:
            return Prospect(site.name, Reason("AwaitsChecks"), False)
        if waiting := copy.condition(QUOTA_RESERVED):
            said = Reason("Declined", waiting.message)
            if waiting.reason == WAITING_FOR_QUOTA:
                return _by_survey(workload, site, said)._replace(hopeless=False)
            return Prospect(site.name, said, waiting.reason in HOPELESS)
    if site.holds_back(workload):
        return _by_survey(workload, site)
    return Prospect(site.name, Reason("Offered"), False)


def _by_survey(workload: Workload, site: Site, own_words: Reason | None = None) -> Prospect:
    """The worker's own words stand, unless the survey agrees and can add the figures."""
    outlook, turn = site.outlook(workload), turn_of(workload)
    if own_words and outlook.room in (Room.FREE, Room.NEVER, Room.UNKNOWN):
        return Prospect(site.name, own_words, False)
    reason = outlook.reason
    if outlook.room is Room.BY_PREEMPTION and turn and turn.cluster != site.name:
        reason = reason.but(code="NotItsTurn")
    return Prospect(site.name, reason, outlook.room >= Room.NEVER and not site.connecting)


def in_words(reasons: WorkerReasons, fleet: Fleet) -> str:
    if not fleet.sites:
        return f"no worker matches {fleet.pin}"
    return str(reasons) or "the external dispatcher has nominated no worker"
