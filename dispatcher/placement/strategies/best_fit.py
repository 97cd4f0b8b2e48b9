"""BestFit: one offer, to the worker that can admit it now at the least harm."""

from collections.abc import Sequence
from datetime import timedelta

from dispatcher.api.conditions import Why
from dispatcher.api.meta import Instant, Model
from dispatcher.api.workload import Workload
from dispatcher.placement import explain
from dispatcher.placement.capacity.estimate import Room, harm_to
from dispatcher.placement.cycle.copies import Mark
from dispatcher.placement.cycle.state import Turn, record_of, turn_of, with_record
from dispatcher.placement.fleet import NO_AGENT, Fleet
from dispatcher.placement.reasons import NoWorker, WorkerReasons
from dispatcher.placement.strategies import charge_options
from dispatcher.placement.strategies.preemption_turn import TURN_LENGTH
from dispatcher.placement.views import Answer, Site
from dispatcher.queueing.flavors import WAITING_FOR_QUOTA
from dispatcher.queueing.placer import Proposal

NO_WORKER = "NoWorkerCanRun"
NO_ROOM = "no worker can take it now"
# A worker that says no may just not have seen room come free yet.
_SECOND_THOUGHTS = timedelta(seconds=1.5)
# How long a worker's admission checks may take while one without any has room.
_CHECK_PATIENCE = timedelta(seconds=30)
# With this many offers unanswered, a worker is behind.
_PILE = 8
_RECHECK = timedelta(seconds=1)


# Before it holds quota on the hub.


def veto(proposal: Proposal, fleet: Fleet, mark: Mark, now: Instant) -> Why | None:
    workload = proposal.workload
    sites = charge_options.sites_for(proposal.option, fleet.usable(workload, now))
    best = _best(workload, sites)
    if best and best.outlook(workload).room is Room.FREE:
        return None
    if best and proposal.quota_is_free and not _awaits_its_victims(workload, sites):
        return None
    reasons, hopeless = explain.summary(workload, fleet, mark, now)
    return refusal(reasons.without_figures(), hopeless, fleet)


def refusal(reasons: WorkerReasons, hopeless: bool, fleet: Fleet) -> NoWorker:
    message = f"{NO_ROOM} ({explain.in_words(reasons, fleet)})"
    why = NoWorker(NO_WORKER if hopeless else WAITING_FOR_QUOTA, message)
    why.reasons = reasons
    return why


def clearings(
    proposal: Proposal, fleet: Fleet, expendable: Sequence[Workload], now: Instant
) -> list[list[Workload]]:
    """For each worker, the hub's victims that make room there."""
    workload = proposal.workload
    sites = charge_options.sites_for(proposal.option, fleet.usable(workload, now))
    found = [
        clearing
        for site in ([] if _some_are_connecting(sites) else sites)
        if site.survey and (clearing := site.survey.clearing(site.as_offered(workload), expendable))
    ]
    return [each.victims for each in sorted(found, key=lambda each: (each.incomplete, each.harm))]


def destination(workload: Workload, fleet: Fleet, now: Instant) -> Site | None:
    """Where it will go once its victims have stopped."""

    def promise(site: Site) -> tuple[object, ...]:
        outlook = site.outlook(workload)
        harm = harm_to(each.workload for each in outlook.victims)
        return harm, outlook.room is not Room.FREE, not _has_earmarked(site, workload)

    sites = (site for site in fleet.usable(workload, now) if site.outlook(workload).usage)
    return min(sites, key=promise, default=None)


def _best(workload: Workload, sites: Sequence[Site]) -> Site | None:
    admission = workload.status.admission
    assignments = admission.pod_set_assignments if admission else ()
    charged = {flavor for each in assignments for flavor in each.flavors.values()}

    def rank(site: Site) -> tuple[object, ...]:
        outlook = site.outlook(workload)
        room, partial, harm = outlook.cost
        return room, partial, bool(charged) and charged.isdisjoint(outlook.flavors), harm

    admitting = []
    for site in sorted(sites, key=_backlog):
        if site.outlook(workload).admits:
            if rank(site) == (Room.FREE, False, False, harm_to(())):
                return site  # none can be better
            admitting.append(site)
    best = min(admitting, key=rank, default=None)
    harmless = best and best.outlook(workload).room is Room.FREE
    return best if harmless or not _some_are_connecting(sites) else None


def _backlog(site: Site) -> int:
    """Of workers that are equally good, the first is used only until its offers pile up."""
    return site.survey.pledged // _PILE if site.survey else 0


def _best_besides(site: Site, workload: Workload, fleet: Fleet, now: Instant) -> Site | None:
    return _best(workload, [each for each in fleet.usable(workload, now) if each is not site])


def _some_are_connecting(sites: Sequence[Site]) -> bool:
    """Nobody is preempted before it is known whether they have room."""
    return any(site.connecting for site in sites)


def _awaits_its_victims(workload: Workload, sites: Sequence[Site]) -> bool:
    return any(
        _has_earmarked(site, workload) and site.outlook(workload).room is Room.FREEING
        for site in sites
    )


def _has_earmarked(site: Site, workload: Workload) -> bool:
    return site.survey is not None and site.survey.has_earmarked(workload.uid)


# Once it holds quota.


class Placed(Model, frozen=True):
    workload: Workload
    look_again: Instant | None = None


class Stuck(Model, frozen=True):
    """The only worker with room does not take it. The offer may stand, in case that mends."""

    cluster: str
    why: str
    # As opposed to saying nothing.
    refused: bool


class Unplaced(Model, frozen=True):
    """No worker has room for it any more."""


def next_choice(
    workload: Workload, fleet: Fleet, mark: Mark, ready: bool, now: Instant
) -> Placed | Stuck | Unplaced:
    """Until the Workload is `ready` to be offered, room is only set aside for it."""
    turn, sites = turn_of(workload), fleet.usable(workload, now)
    site = next((each for each in sites if turn and each.name == turn.cluster), None)
    if turn is None or site is None:
        return _to(_best(workload, sites), workload, ready, now)
    if (site.name,) * ready != workload.status.nominated_cluster_names or not ready:
        stays = site.outlook(workload).room is Room.FREE or site.connecting
        return _to(site if stays else _best(workload, sites), workload, ready, now)
    if placed := _stands(workload, site, turn, fleet, mark, now):
        return placed
    outlook = site.outlook(workload)
    if not outlook.admits or (outlook.room is Room.BY_PREEMPTION and not turn.preempts):
        return _to(_best(workload, sites), workload, ready, now)
    return _after_disagreement(workload, site, fleet, mark, now)


def _stands(
    workload: Workload, site: Site, turn: Turn, fleet: Fleet, mark: Mark, now: Instant
) -> Placed | None:
    answer, outlook = site.answer(mark), site.outlook(workload)
    if explain.admitted_in_vain(site, fleet, mark) or site.holds_back(workload):
        return None
    if answer in (Answer.QUOTA, Answer.MAKING_ROOM) or (turn.preempts and outlook.has_preempted):
        return _unless_overtaken(workload, site, turn, fleet, mark, now)
    until = fleet.patience_ends(turn.since)
    if answer is Answer.NO or (answer is Answer.GATED and not turn.preempts):
        agreed = outlook.room is not (Room.BY_PREEMPTION if turn.preempts else Room.FREE)
        until = now if agreed or answer is Answer.GATED else turn.since + _SECOND_THOUGHTS
    return Placed(workload, until) if now < until else None


def may_take_long(workload: Workload, fleet: Fleet) -> bool:
    """Whether its worker has victims to wait for, or admission checks."""
    turn = turn_of(workload)
    site = fleet.site(turn.cluster) if turn else None
    return bool(turn and site and (turn.preempts or site.outlook(workload).checked))


def _unless_overtaken(
    workload: Workload, site: Site, turn: Turn, fleet: Fleet, mark: Mark, now: Instant
) -> Placed:
    """The worker has said yes, and takes its time."""
    other = _best_besides(site, workload, fleet, now) if may_take_long(workload, fleet) else None
    if other is None:
        return Placed(workload)
    record, there = record_of(workload), other.outlook(workload)
    if there.room is Room.FREE and not there.checked:
        has_quota = site.answer(mark) is Answer.QUOTA
        until = turn.since + _CHECK_PATIENCE if has_quota else fleet.patience_ends(turn.since)
    else:  # longer each time, or two slow workers could each be cut short for ever
        earlier = record.passed_over.get(site.name)
        until = turn.since + TURN_LENGTH * (1 + (earlier.times if earlier else 0))
    if now < until:
        return Placed(workload, until)
    passed_over = record.passing_over(site.name, "it took too long to admit the job", now)
    moved = _to(other, with_record(workload, passed_over, now), True, now)
    return moved if isinstance(moved, Placed) else Placed(workload)


def _after_disagreement(
    workload: Workload, site: Site, fleet: Fleet, mark: Mark, now: Instant
) -> Placed | Stuck | Unplaced:
    record, turn = record_of(workload), turn_of(workload)
    why = str(explain.of_nominee(workload, site, mark).reason)
    why = NO_AGENT if explain.admitted_in_vain(site, fleet, mark) else why
    other = _best_besides(site, workload, fleet, now)
    room_elsewhere = other is not None and other.outlook(workload).room is Room.FREE
    if turn and not (turn.preempts or room_elsewhere) and site.answer(mark) is Answer.GATED:
        opened = turn.but(preempts=True, since=now)
        return Placed(with_record(workload, record.but(turn=opened), now))
    if other is None:
        return Stuck(site.name, why, site.answer(mark) is not Answer.NONE)
    if site.answer(mark) is Answer.NONE and _backlog(other):
        return Placed(workload, now + _RECHECK)  # it would only go to the end of another pile
    passed_over = with_record(workload, record.passing_over(site.name, why, now), now)
    return _to(other, passed_over, True, now)


def _to(site: Site | None, workload: Workload, ready: bool, now: Instant) -> Placed | Unplaced:
    if site is None:
        return Unplaced()
    preempts, earlier = site.outlook(workload).room is Room.BY_PREEMPTION, turn_of(workload)
    nominees = (site.name,) if ready else ()
    same = earlier and (earlier.cluster, earlier.preempts) == (site.name, preempts)
    if same and nominees == workload.status.nominated_cluster_names:
        return Placed(workload)
    turn = Turn(workload.cycle, site.name, now, preempts)
    record = record_of(workload).but(turn=turn, round_started=now if ready else None)
    return Placed(with_record(workload, record, now).with_status(nominated_cluster_names=nominees))
