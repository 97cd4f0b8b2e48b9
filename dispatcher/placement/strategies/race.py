"""The race between workers for a Workload: who is in it, and who has won."""

from collections.abc import Sequence
from datetime import timedelta

from dispatcher.api.meta import Instant
from dispatcher.api.workload import QUOTA_RESERVED, Workload
from dispatcher.placement.capacity.estimate import Room
from dispatcher.placement.cycle.copies import Mark, mark_on
from dispatcher.placement.cycle.state import record_of, with_record
from dispatcher.placement.fleet import Fleet
from dispatcher.placement.strategies.base import Choice, External, Field, Race
from dispatcher.placement.views import HOPELESS, Site

# No event tells of room on a worker that has no offer.
_SHORTLIST_LIFE = timedelta(seconds=5)
_HEAD_START = timedelta(seconds=0.15)


def other_checks_ready(workload: Workload, check: str) -> bool:
    return all(
        each.state == "Ready" or each.name == check for each in workload.status.admission_checks
    )


def on_terms(workload: Workload, fleet: Fleet, now: Instant) -> Workload:
    record = record_of(workload)
    if record.terms == fleet.terms:
        return workload
    return with_record(workload, record.but(terms=fleet.terms), now)


def nominated(
    workload: Workload, fleet: Fleet, race: Race, now: Instant
) -> tuple[Workload, Instant | None]:
    """With the strategy's nominees, and when to ask it again. Itself, if they have not changed."""
    record = record_of(workload)
    passed_over = record.passed_over_at(now)
    current = workload.status.nominated_cluster_names
    # A nominee that stops answering stays one: it may only be that the manager just restarted.
    members = {site.name for site in fleet.sites if not site.cordon} - passed_over.keys()
    kept = [name for name in current if isinstance(race, External) or name in members]
    candidates = [
        site
        for site in fleet.usable(workload, now)
        if not site.setback_in(workload.cycle) and not _says_never(site, workload.cycle)
    ]

    def is_long_shot(name: str) -> bool:
        site = fleet.site(name)
        return site is not None and site.outlook(workload).room is Room.NEVER

    field = Field(kept, record.round_started, [site.name for site in candidates], is_long_shot)
    choice = race.choose(field, now)
    if len(choice.nominated) > fleet.most_nominees and not isinstance(race, External):
        choice = Choice(_shortlist(choice.nominated, workload, fleet), now + _SHORTLIST_LIFE)
    if tuple(choice.nominated) != current:
        workload = workload.with_status(nominated_cluster_names=tuple(choice.nominated))
    if not {*kept}.issuperset(choice.nominated) or (choice.look_again and not record.round_started):
        workload = with_record(workload, record.but(round_started=now), now)
    times = (choice.look_again, *(entry.until for entry in passed_over.values()))
    return workload, min(filter(None, times), default=None)


def _shortlist(wanted: Sequence[str], workload: Workload, fleet: Fleet) -> list[str]:
    """Those with the most room. A nominee gives way only to a better one."""
    sites = {site.name: site for site in fleet.sites}
    nominees = set(workload.status.nominated_cluster_names)

    def promise(name: str) -> tuple[Room, bool]:
        site, nominated = sites[name], name in nominees
        undecided = site.connecting or any(copy.holds_quota for copy in site.copies)
        return Room.FREE if nominated and undecided else site.outlook(workload).room, not nominated

    chosen = set(sorted(wanted, key=promise)[: fleet.most_nominees])
    return [name for name in wanted if name in chosen]


def _says_never(site: Site, cycle: int) -> bool:
    current = (copy for copy in site.copies if (mark := mark_on(copy)) and mark.cycle == cycle)
    reasons = (copy.condition(QUOTA_RESERVED) for copy in current)
    return any(each and each.reason in HOPELESS for each in reasons)


def first_admitted(workload: Workload, fleet: Fleet, mark: Mark) -> tuple[Site, Workload] | None:
    admitted = [
        (copy.admitted.last_transition_time, position, site, copy)
        for position, site in enumerate(fleet.nominees(workload))
        if not (site.trouble or site.cordon)
        for copy in site.copies_of(mark)
        if copy.admitted and fleet.may_win(copy) and fleet.admission_for(workload, copy)
    ]
    return min(admitted, key=lambda each: each[:2])[2:] if admitted else None


def head_start(workload: Workload, now: Instant) -> Instant | None:
    """Until when the other writes that follow a commit let those of the launch go first."""
    admitted = workload.admitted if not (workload.evicted or workload.finished) else None
    ends = admitted.last_transition_time + _HEAD_START if admitted else now
    return ends if now < ends <= now + _HEAD_START else None
