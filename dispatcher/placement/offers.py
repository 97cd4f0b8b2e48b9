"""The race between workers for a Workload: who is in it, and how each one is doing."""

from collections.abc import Iterator
from typing import NamedTuple

from dispatcher.api.meta import Instant, Model
from dispatcher.api.workload import QUOTA_RESERVED, Workload
from dispatcher.placement.identity import Mark, mark_on
from dispatcher.placement.lease import FENCED
from dispatcher.placement.record import Terms, record_of, with_record
from dispatcher.placement.site import Site, is_spent
from dispatcher.placement.strategies import External, Field, Strategy

# What a copy waits for when no amount of waiting helps. The last is older Kueue's word.
_HOPELESS = ("Misconfigured", "ExceedsMaxQuota", "NoMatchingFlavor", "Suspended", "Inadmissible")
_MOST_REASONS = 20
_NO_AGENT = "it has no hubq agent, which a Fence job needs"


class Fleet(Model, frozen=True):
    """The workers behind one MultiKueue check that a job may use, in the config's order."""

    check: str
    strategy: Strategy
    sites: tuple[Site, ...]
    terms: Terms
    # The job's pin, for saying that it leaves no worker.
    pin: str = ""

    def trouble_with(self, site: Site) -> str:
        unfenced = self.terms.policy == "Fence" and not site.has_agent
        return site.cordon or site.trouble or (_NO_AGENT if unfenced else "")

    def may_win(self, copy: Workload) -> bool:
        """Kueue may have replaced an agent whose Lease is still there."""
        fenced = self.terms.policy != "Fence" or copy.holding(FENCED)
        return bool(copy.admitted and fenced and not is_spent(copy))


class Prospect(NamedTuple):
    cluster: str
    report: str
    hopeless: bool


def other_checks_ready(workload: Workload, check: str) -> bool:
    return all(
        each.state == "Ready" or each.name == check for each in workload.status.admission_checks
    )


def nominated(workload: Workload, fleet: Fleet, now: Instant) -> tuple[Workload, Instant | None]:
    """With the strategy's nominees, and when to ask it again. Itself, if they have not changed."""
    record = record_of(workload)
    if record.terms != fleet.terms:
        record = record.but(terms=fleet.terms)
        workload = with_record(workload, record, now)
    passed_over = record.passed_over_at(now)
    current = workload.status.nominated_cluster_names
    # A nominee that stops answering stays one: it may only be that the manager just restarted.
    members = {site.name for site in fleet.sites if not site.cordon} - passed_over.keys()
    external = isinstance(fleet.strategy, External)
    kept = [name for name in current if external or name in members]
    candidates = [
        site.name
        for site in fleet.sites
        if site.name in members
        and not fleet.trouble_with(site)
        and not site.setback_in(workload.cycle)
        and not _can_never_fit(site, workload.cycle)
    ]
    choice = fleet.strategy.choose(Field(kept, record.round_started, candidates), now)
    if tuple(choice.nominated) != current:
        workload = workload.with_status(nominated_cluster_names=tuple(choice.nominated))
    if len(choice.nominated) > len(kept) or (choice.look_again and not record.round_started):
        workload = with_record(workload, record.but(round_started=now), now)
    times = (choice.look_again, *(entry.until for entry in passed_over.values()))
    return workload, min(filter(None, times), default=None)


def _can_never_fit(site: Site, cycle: int) -> bool:
    current = (copy for copy in site.copies if (mark := mark_on(copy)) and mark.cycle == cycle)
    reasons = (copy.condition(QUOTA_RESERVED) for copy in current)
    return any(each and each.reason in _HOPELESS for each in reasons)


def first_admitted(workload: Workload, fleet: Fleet, mark: Mark) -> tuple[Site, Workload] | None:
    nominees = set(workload.status.nominated_cluster_names)
    admitted = [
        (copy.admitted.last_transition_time, position, site, copy)
        for position, site in enumerate(fleet.sites)
        if site.name in nominees and not (site.trouble or site.cordon)
        for copy in site.copies_of(mark)
        if copy.admitted and fleet.may_win(copy)
    ]
    return min(admitted, key=lambda each: each[:2])[2:] if admitted else None


def prospects(workload: Workload, fleet: Fleet, mark: Mark, now: Instant) -> list[Prospect]:
    return list(_prospects(workload, fleet, mark, now))


def _prospects(workload: Workload, fleet: Fleet, mark: Mark, now: Instant) -> Iterator[Prospect]:
    passed_over = record_of(workload).passed_over_at(now)
    nominees = workload.status.nominated_cluster_names
    external = isinstance(fleet.strategy, External)
    for site in fleet.sites:
        if external and site.name not in nominees:
            continue
        if site.name in passed_over:
            yield Prospect(site.name, passed_over[site.name].why, True)
        elif trouble := fleet.trouble_with(site):
            yield Prospect(site.name, trouble, True)
        elif any(
            c.admitted and not (is_spent(c) or fleet.may_win(c)) for c in site.copies_of(mark)
        ):
            yield Prospect(site.name, _NO_AGENT, True)
        elif site.name not in nominees:
            yield Prospect(site.name, "its round has not come", False)
        else:
            yield prospect_of_nominee(site, mark)
    known = {site.name for site in fleet.sites}
    yield from (
        Prospect(name, "it is not in the MultiKueueConfig, or not allowed by the pin", False)
        for name in nominees
        if name not in known
    )


def prospect_of_nominee(site: Site, mark: Mark) -> Prospect:
    if setback := site.setback_in(mark.cycle):
        return Prospect(site.name, setback.why, setback.final)
    for copy in site.copies_of(mark):
        if copy.admitted:
            return Prospect(site.name, "it was admitted there", False)
        if copy.holds_quota:
            return Prospect(site.name, "it has quota there and waits for admission checks", False)
        if waiting := copy.condition(QUOTA_RESERVED):
            return Prospect(site.name, waiting.message, waiting.reason in _HOPELESS)
    return Prospect(site.name, "offered, with no answer yet", False)


def in_words(prospects: list[Prospect]) -> str:
    if not prospects:
        return "the external dispatcher has nominated no worker"
    lines = [f"{each.cluster}: {each.report}" for each in prospects[:_MOST_REASONS]]
    if more := len(prospects) - len(lines):
        lines.append(f"and {more} more")
    return "; ".join(lines)
