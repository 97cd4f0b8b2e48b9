"""The strategies that offer a Workload to several workers, of which the first to admit it wins."""

from collections.abc import Sequence
from datetime import timedelta
from typing import NamedTuple

from dispatcher.api.conditions import Why
from dispatcher.api.meta import Instant
from dispatcher.api.workload import QUOTA_RESERVED, Workload
from dispatcher.placement import explain
from dispatcher.placement.candidates import Candidates, Workers
from dispatcher.placement.capacity.estimate import Room
from dispatcher.placement.capacity.reservations import Reservation, counting_on, ignores_gate
from dispatcher.placement.cycle.copies import HOPELESS
from dispatcher.placement.cycle.state import passing_over, state_of, turn_of, with_state
from dispatcher.placement.reasons import WorkerReason, WorkerReasons
from dispatcher.placement.strategies import charge_options, preemption_turn
from dispatcher.placement.strategies.base import TOO_SLOW, Choice, Nominated, Stalled, Strategy
from dispatcher.placement.strategies.best_fit import BestFit
from dispatcher.placement.views import Answer, ClusterView
from dispatcher.queueing.placer import Proposal

# Nothing wakes a Workload when the hub's quota or an untried worker's room comes free, so it polls.
_RECHECK = timedelta(seconds=5)


class RaceState(NamedTuple):
    """How the race for one Workload stands."""

    workload: Workload
    nominees: list[str]
    # When the nominees last grew.
    started: Instant
    # The workers that could take an offer now, in the config's order: nominees, and the others.
    trying: list[ClusterView]
    untried: list[ClusterView]


class Race(Strategy, frozen=True):
    """A race must implement `next_nominees`. It inherits preemption turns and worker reasons."""

    def next_nominees(
        self, race: RaceState, now: Instant
    ) -> tuple[Sequence[ClusterView], Instant | None]:
        """Return the untried workers to nominate as well, and when to be asked again, if at all."""
        raise NotImplementedError

    def why_unplaceable(
        self, proposal: Proposal, candidates: Candidates, now: Instant
    ) -> Why | None:
        """With managed workers, wait for room as BestFit does, so that victims free a worker."""
        workload = proposal.workload
        unreadable = candidates.workers.where("unreadable", lambda each: each.quota_error)
        if not candidates.workers.any_is_managed or any(
            candidates.usable(workload, now, unreadable)
        ):
            return None
        return BestFit().why_unplaceable(proposal, candidates, now)

    def preemption_candidates(
        self, proposal: Proposal, candidates: Candidates, allowed: Sequence[Workload], now: Instant
    ) -> list[list[Workload]]:
        return BestFit().preemption_candidates(proposal, candidates, allowed, now)

    def choose(
        self, workload: Workload, candidates: Candidates, ready: bool, now: Instant
    ) -> Choice:
        if not ready:
            return Nominated(workload)
        widened = self._nominate(workload, candidates, now)
        if widened.workload is not workload:
            return widened
        turned = preemption_turn.next_turn(workload, candidates, now)
        if turned.workload is not workload:
            return turned
        reasons, hopeless = explain.summary(workload, candidates, now)
        if not candidates.workers or (reasons.workers and hopeless):
            if not charge_options.needs_other_charge(workload, candidates, now):
                return Stalled(workload, reasons, stranded=True)
            return _for_another_charge(workload, reasons, candidates, now)
        if slow := _too_slow_for_its_flavor(workload, candidates, now):
            return _for_another_charge(slow, reasons, candidates, now)
        # A worker with Kueue gets no offer while the hub's quota limits it.
        without_agent = (each for each in candidates.workers if not each.has_agent)
        limited = any(each.too_large or each.excluded_flavors for each in without_agent)
        limited = limited or any(each.barred_flavors(workload) for each in candidates.workers)
        passed_over = (each.until for each in state_of(workload).passed_over_at(now).values())
        times = (widened.look_again, turned.look_again, now + _RECHECK if limited else None)
        return Nominated(workload, min(filter(None, (*times, *passed_over)), default=None))

    def _nominate(self, workload: Workload, candidates: Candidates, now: Instant) -> Nominated:
        state, current = state_of(workload), workload.status.nominated_cluster_names
        # A nominee that stops answering stays one, since the manager may just have restarted.
        members = {each.name for each in candidates.workers if not each.cordon}
        nominated = (members - state.passed_over_at(now).keys()).intersection(current)
        kept = [name for name in current if name in nominated]
        usable = [each for each in candidates.usable(workload, now) if _may_admit(each, workload)]
        trying = [each for each in usable if each.name in nominated]
        untried = [each for each in usable if each.name not in nominated]
        race = RaceState(workload, kept, state.round_started or now, trying, untried)
        added, look_again = self.next_nominees(race, now)
        nominees = [*kept, *(each.name for each in added)]
        if len(nominees) > candidates.max_nominees:
            nominees, look_again = _shortlist(nominees, workload, candidates), now + _RECHECK
        if tuple(nominees) != current:
            workload = workload.with_status(nominated_cluster_names=tuple(nominees))
        if not nominated.issuperset(nominees) or (look_again and not state.round_started):
            workload = with_state(workload, now, round_started=now)
        return Nominated(workload, look_again)

    def reservations(
        self, workload: Workload, candidates: Candidates, now: Instant
    ) -> dict[str, Reservation]:
        """Reserve room on the worker that may preempt, and on Kueue's, which may do so anyway."""
        turn, found = turn_of(workload), {}
        if not workload.holds_quota and candidates.workers.any_is_managed:
            return BestFit().reservations(workload, candidates, now)
        involved = [*workload.status.nominated_cluster_names, *([turn.cluster] if turn else ())]
        workers = candidates.workers.named(involved if workload.holds_quota else ())
        for worker in candidates.usable(workload, now, workers):
            if turn and turn.cluster == worker.name:
                found[worker.name] = counting_on(worker, workload)
            elif ignores_gate(worker, workload) and (fit := worker.estimate(workload)).may_preempt:
                free = fit.room is Room.FREE
                found[worker.name] = counting_on(worker, workload) if free else Reservation.WATCHING
        return found

    def why_not_nominated(self, workload: Workload, worker: ClusterView) -> WorkerReason | None:
        return None if _never_fits(worker, workload) else WorkerReason("NotNominated")


class AllAtOnce(Race, frozen=True):
    def next_nominees(
        self, race: RaceState, now: Instant
    ) -> tuple[Sequence[ClusterView], Instant | None]:
        return race.untried, None


class Incremental(Race, frozen=True):
    """Adds `step` workers each round. A round ends early if no nominee could ever fit the job."""

    def next_nominees(
        self, race: RaceState, now: Instant
    ) -> tuple[Sequence[ClusterView], Instant | None]:
        ends = race.started + self.round_length
        hopeful = (each for each in race.trying if not _never_fits(each, race.workload))
        if race.untried and now < ends and any(hopeful):
            return (), ends
        return sorted(race.untried, key=lambda w: _never_fits(w, race.workload))[: self.step], None


class External(Race, frozen=True):
    """Leaves the nominations to another controller."""

    def _nominate(self, workload: Workload, candidates: Candidates, now: Instant) -> Nominated:
        return Nominated(workload)

    def considered(self, workload: Workload, candidates: Candidates) -> Workers:
        return candidates.workers.only(workload.status.nominated_cluster_names)


def _too_slow_for_its_flavor(
    workload: Workload, candidates: Candidates, now: Instant
) -> Workload | None:
    """Return the Workload to requeue, if no nominee admits it and a pool's other flavor would."""
    reserved = workload.holding(QUOTA_RESERVED)
    if not (reserved and charge_options.fits_in_other_flavor(workload, candidates, now)):
        return None
    answers = {each.name: each.answer(workload) for each in candidates.nominees(workload)}
    slow = [name for name in answers if answers[name] in (Answer.QUOTA, Answer.MAKING_ROOM)]
    patience = preemption_turn.TURN_LENGTH if slow else _RECHECK
    if now < reserved.last_transition_time + patience:
        return None
    for name in slow:
        workload = passing_over(workload, name, TOO_SLOW, now)
    return workload


def _for_another_charge(
    workload: Workload, reasons: WorkerReasons, candidates: Candidates, now: Instant
) -> Stalled:
    """Pass over the nominees that have refused, or the hub would charge it for them again."""
    noted = workload
    for worker in candidates.usable(workload, now, candidates.nominees(workload)):
        if worker.answer(workload) is Answer.NO and worker.estimate(workload).admits:
            why = str(explain.of_nominee(workload, worker).reason)
            noted = passing_over(noted, worker.name, why, now)
    return Stalled(noted, reasons, stranded=False, must_requeue=True)


def _never_fits(worker: ClusterView, workload: Workload) -> bool:
    return worker.estimate(workload).room is Room.NEVER


def _may_admit(worker: ClusterView, workload: Workload) -> bool:
    """False if the worker has failed to take this cycle's offer, or has said that it never fits."""
    answers = (copy.condition(QUOTA_RESERVED) for copy in worker.copies_of(workload))
    refused = any(each and each.reason in HOPELESS for each in answers)
    return not (refused or worker.failure_in(workload.cycle))


def _shortlist(wanted: Sequence[str], workload: Workload, candidates: Candidates) -> list[str]:
    """Keep as many as the CRD allows, by their room. A nominee gives way only to a better one."""
    workers = {worker.name: worker for worker in candidates.workers}
    nominees = set(workload.status.nominated_cluster_names)

    def rank(name: str) -> tuple[Room, bool]:
        worker, nominated = workers[name], name in nominees
        undecided = worker.connecting or any(copy.holds_quota for copy in worker.copies)
        room = Room.FREE if nominated and undecided else worker.estimate(workload).room
        return room, not nominated

    chosen = set(sorted(wanted, key=rank)[: candidates.max_nominees])
    return [name for name in wanted if name in chosen]
