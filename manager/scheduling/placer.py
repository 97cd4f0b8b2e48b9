"""The hub's placer: tells the scheduler whether the fleet has a place for a Workload, and where."""

from collections.abc import Hashable, Iterable, Sequence

import anyio

from dispatcher.api import names
from dispatcher.api.conditions import Why
from dispatcher.api.meta import Instant, Key
from dispatcher.api.workload import QUOTA_RESERVED, Workload
from dispatcher.control.admission import Admitter
from dispatcher.control.context import Context
from dispatcher.control.placer import LocalPlacer
from dispatcher.jobs.base import Job
from dispatcher.kube.controller import Controller
from dispatcher.placement import explain, reasons
from dispatcher.placement.capacity.estimate import fit_key_of
from dispatcher.placement.cycle import hub
from dispatcher.placement.cycle.copies import Ownership, ownership_for
from dispatcher.placement.cycle.state import job_kind, state_of
from dispatcher.placement.strategies import charge_options
from dispatcher.placement.views import Candidates
from dispatcher.queueing.flavors import WAITING_FOR_QUOTA
from dispatcher.queueing.placer import ChargeOption, Proposal
from manager.dispatch.switchboard import Switchboard
from manager.scheduling.reservations import Reservations
from manager.scheduling.waitlist import CapacityWaitlist

_HARMLESS = Why(
    WAITING_FOR_QUOTA, "waits for free quota, and preempts nobody: no worker could run it so far"
)
_LASTING = (WAITING_FOR_QUOTA, explain.NO_WORKER)
_CONNECTING_SECONDS = 5


class FleetPlacer(LocalPlacer):
    def __init__(self, context: Context, switchboard: Switchboard) -> None:
        super().__init__(context)
        self._vetoes = CapacityWaitlist(switchboard, context.load)
        self.pledges = Reservations(context, switchboard, self._vetoes.on_room)
        self._context = context
        self._switchboard = switchboard
        self._alarms: Controller[Key] = Controller("alarm", self._ring)

    async def run(self, admitter: Admitter) -> None:
        self._switchboard.requeue_for_scheduling = admitter.requeue_for_scheduling
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self.pledges.run)
            tasks.start_soon(self._vetoes.run, admitter)
            tasks.start_soon(self._alarms.run)

    def traits(self, workload: Workload) -> Hashable:
        job, record = self._caches.job_of(workload), state_of(workload)
        wishes = job.annotations if job else {}
        return (
            super().traits(workload),
            self._may_preempt(workload),
            fit_key_of(workload),
            job_kind(workload),
            tuple(wishes.get(key) for key in (*names.PINS, names.ON_WORKER_LOST)),
            tuple(record.passed_over_at(self._context.clock())),
        )

    def charge_options(self, proposal: Proposal, listed: frozenset[str]) -> Sequence[ChargeOption]:
        workload, board = proposal.workload, self._switchboard
        check = board.checks.dispatching(proposal.checks)
        fleet = check and self._dispatchable(workload) and board.fleet(workload, check)
        if not isinstance(fleet, Candidates):
            return ()
        options = charge_options.options(workload, fleet, listed, self._context.clock())
        if options:
            self._vetoes.note(workload)
        return options

    def why_unplaceable(self, proposal: Proposal) -> Why | None:
        workload = proposal.workload
        if self._switchboard.checks.dispatching(proposal.checks) is None:
            return super().why_unplaceable(proposal)
        if not (proposal.quota_is_free or self._may_preempt(workload)):
            return _HARMLESS
        fleet = self._best_fit(workload, proposal.checks)
        why = fleet and fleet.strategy.why_unplaceable(proposal, fleet, self._context.clock())
        if why:
            self._vetoes.note(workload)
        return why or None

    def preemption_candidates(
        self, proposal: Proposal, expendable: Sequence[Workload]
    ) -> Iterable[Sequence[Workload]]:
        workload = proposal.workload
        fleet = self._may_preempt(workload) and self._best_fit(workload, proposal.checks)
        return (
            fleet.strategy.preemption_candidates(proposal, fleet, expendable, self._context.clock())
            if fleet
            else ()
        )

    def nominate(self, reserved: Workload, now: Instant) -> Workload:
        job, fleet = self._dispatchable(reserved), self._switchboard.fleet_ahead_of(reserved)
        if job is None or not isinstance(fleet, Candidates):
            return reserved
        return hub.nominate(reserved, job, fleet, now)

    def follow(self, uid: str, workload: Workload | None, *, preempting: bool) -> None:
        self.pledges.follow(uid, workload, preempting=preempting)

    def explain(self, workload: Workload, why_unplaceable: Why) -> Why:
        now, stored = self._context.clock(), workload.condition(QUOTA_RESERVED)
        for entry in state_of(workload).passed_over_at(now).values():
            self._alarms.enqueue_after(workload.key, (entry.until - now).total_seconds())
        fleet = isinstance(why_unplaceable, reasons.NoWorker) and self._switchboard.fleet_ahead_of(
            workload
        )
        if not isinstance(fleet, Candidates):
            return why_unplaceable
        if stored and stored.reason in _LASTING and any(site.connecting for site in fleet.workers):
            # Or every restart would rewrite every reason twice.
            self._alarms.enqueue_after(workload.key, _CONNECTING_SECONDS)
            return Why(stored.reason, stored.message)
        fresh, hopeless = explain.summary(workload, fleet, now)
        shown, refresh = reasons.debounced(stored.message if stored else "", fresh, workload, now)
        if refresh:
            self._alarms.enqueue_after(workload.key, (refresh - now).total_seconds())
        return explain.no_worker(shown, hopeless, fleet)

    def _best_fit(self, workload: Workload, checks: Iterable[str]) -> Candidates | None:
        """One that cannot be dispatched is given quota, so that its check can reject it."""
        check = self._switchboard.checks.dispatching(checks)
        if not check:
            return None
        fleet = self._dispatchable(workload) and self._switchboard.fleet(workload, check)
        return fleet if isinstance(fleet, Candidates) else None

    def _dispatchable(self, workload: Workload) -> Job | None:
        job = self._caches.job_of(workload)
        return job if job and job.dispatchable else None

    def _may_preempt(self, workload: Workload) -> bool:
        job = self._dispatchable(workload)
        return job is not None and not job.held_by_others and not state_of(workload).stranded

    def _mark(self, workload: Workload) -> Ownership:
        return ownership_for(workload, self._context.config.multi_kueue.origin)

    async def _ring(self, key: Key) -> None:
        if workload := self._caches.workloads.get(key):
            self._switchboard.requeue_for_scheduling(workload)
            self._switchboard.enqueue_low_priority(workload)
