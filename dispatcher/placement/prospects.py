"""How a Workload stands with each worker, in a person's words."""

import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import NamedTuple

from dispatcher.api.meta import Instant
from dispatcher.api.workload import QUOTA_RESERVED, Workload
from dispatcher.placement.fleet import NO_AGENT, Fleet
from dispatcher.placement.identity import Mark
from dispatcher.placement.outlook import Room
from dispatcher.placement.record import record_of, turn_of
from dispatcher.placement.site import HOPELESS, Answer, Site, is_spent
from dispatcher.placement.strategies import BestFit, External
from dispatcher.queueing.flavors import WAITING_FOR_QUOTA

_MOST_REASONS = 20
_ENTRY = r"[a-z0-9][-a-z0-9.]*: "


class Prospect(NamedTuple):
    cluster: str
    report: str
    # Whether no amount of waiting for quota helps.
    hopeless: bool


def prospects(workload: Workload, fleet: Fleet, mark: Mark, now: Instant) -> list[Prospect]:
    return list(_prospects(workload, fleet, mark, now))


def in_brief(workload: Workload, fleet: Fleet, mark: Mark, now: Instant) -> tuple[str, bool]:
    """`in_words`, and whether all are hopeless, for one with no nominees. Looks no further."""
    each = _prospects(workload, fleet, mark, now)
    named = list(islice(each, _MOST_REASONS))
    hopeless = all(one.hopeless for one in chain(named, each))
    return in_words(named, fleet, len(fleet.sites)), hopeless


def _prospects(workload: Workload, fleet: Fleet, mark: Mark, now: Instant) -> Iterator[Prospect]:
    passed_over = record_of(workload).passed_over_at(now)
    nominees = workload.status.nominated_cluster_names
    for site in fleet.sites:
        if isinstance(fleet.strategy, External) and site.name not in nominees:
            continue
        if site.name in passed_over:
            yield Prospect(site.name, passed_over[site.name].why, True)
        elif trouble := fleet.trouble_with(site):
            yield Prospect(site.name, trouble, True)
        elif admitted_in_vain(site, fleet, mark):
            yield Prospect(site.name, NO_AGENT, True)
        elif site.name in nominees:
            yield of_nominee(workload, site, mark)
        elif isinstance(fleet.strategy, BestFit) or site.outlook(workload).room is Room.NEVER:
            yield _by_survey(workload, site)
        else:
            yield Prospect(site.name, "its round has not come", False)
    known = {site.name for site in fleet.sites}
    yield from (
        Prospect(name, "it is not in the MultiKueueConfig, or not allowed by the pin", False)
        for name in nominees
        if name not in known
    )


def admitted_in_vain(site: Site, fleet: Fleet, mark: Mark) -> bool:
    return any(c.admitted and not (is_spent(c) or fleet.may_win(c)) for c in site.copies_of(mark))


def of_nominee(workload: Workload, site: Site, mark: Mark) -> Prospect:
    if setback := site.setback_in(mark.cycle):
        return Prospect(site.name, setback.why, setback.final)
    if site.answer(mark) is Answer.GATED:
        return _by_survey(workload, site, "it would have to preempt")
    for copy in site.copies_of(mark):
        if copy.admitted:
            return Prospect(site.name, "it was admitted there", False)
        if copy.holds_quota:
            return Prospect(site.name, "it has quota there and waits for admission checks", False)
        if waiting := copy.condition(QUOTA_RESERVED):
            if waiting.reason == WAITING_FOR_QUOTA:
                return _by_survey(workload, site, waiting.message)._replace(hopeless=False)
            return Prospect(site.name, waiting.message, waiting.reason in HOPELESS)
    if site.holds_back(workload):
        return _by_survey(workload, site)
    return Prospect(site.name, "offered, with no answer yet", False)


def _by_survey(workload: Workload, site: Site, own_words: str = "") -> Prospect:
    """The worker's own words stand, unless the survey agrees and can add the figures."""
    outlook, turn = site.outlook(workload), turn_of(workload)
    if own_words and outlook.room in (Room.FREE, Room.NEVER, Room.UNKNOWN):
        return Prospect(site.name, own_words, False)
    report = outlook.report
    if outlook.room is Room.BY_PREEMPTION and turn and turn.cluster != site.name:
        report += ", and it is not its turn to preempt"
    return Prospect(site.name, report, outlook.room >= Room.NEVER and not site.connecting)


def in_words(prospects: list[Prospect], fleet: Fleet, out_of: int = 0) -> str:
    if not fleet.sites:
        return f"no worker matches {fleet.pin}"
    if not prospects:
        return "the external dispatcher has nominated no worker"
    lines = [f"{each.cluster}: {each.report}" for each in prospects[:_MOST_REASONS]]
    if more := max(out_of, len(prospects)) - len(lines):
        lines.append(f"and {more} more")
    return "; ".join(lines)


def from_words(message: str) -> tuple[str, dict[str, str]]:
    """A stored message without the list that `in_words` made, and that list by worker."""
    lead, listed = "", message
    if not re.match(_ENTRY, message):
        enclosed = re.fullmatch(rf"(.*?) \(({_ENTRY}.*)\)", message, re.DOTALL)
        if enclosed is None:
            return message, {}
        lead, listed = enclosed.groups()
    listed = re.sub(r"; and (\d+) more$", r"; others: \1 more workers are not shown", listed)
    entries = (each.partition(": ") for each in re.split(rf"; (?={_ENTRY})", listed))
    return lead, {name: report for name, _, report in entries}
