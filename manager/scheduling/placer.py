"""The hub's placer: the reserve step asks it whether the fleet has room, and for the nominees."""

from collections.abc import Hashable, Iterable, Sequence

from dispatcher.api import names
from dispatcher.api.conditions import Why
from dispatcher.api.meta import Instant, Key
from dispatcher.api.workload import QUOTA_RESERVED, Workload
from dispatcher.control.context import Context
from dispatcher.control.runner import LocalPlacer
from dispatcher.jobs.base import Job
from dispatcher.kube.controller import WorkQueue
from dispatcher.placement import eligibility, explain, reasons
from dispatcher.placement.candidates import Candidates
from dispatcher.placement.capacity.estimate import fit_key_of
from dispatcher.placement.cycle import hub
from dispatcher.placement.cycle.state import job_kind, state_of
from dispatcher.placement.strategies import charge_options
from dispatcher.queueing.flavors import WAITING_FOR_QUOTA
from dispatcher.queueing.placer import ChargeOption, Proposal
from manager.configs import multikueue_check
from manager.dispatch.views import Views
from manager.managed.sources import HubSources
from manager.scheduling.waiting import Waiting

_MAY_NOT_PREEMPT = Why(
    WAITING_FOR_QUOTA, "waits for free quota, and preempts nobody: no worker could run it so far"
)
_CONNECTING_SECONDS = 5


def traits_of(context: Context, sources: HubSources, workload: Workload) -> Hashable:
    """Return all that the placer's answers depend on, so that like Workloads share one answer."""
    job = context.caches.job_of(workload)
    asked = job.annotations if job else {}
    return (
        job is not None and not job.may_run_here,
        _may_preempt(workload, job),
        fit_key_of(workload),
        job_kind(workload),
        # The replicas of a set follow each other.
        names.REPLICA_INDEX in workload.annotations and workload.uid,
        tuple(sources.not_copied(workload)),
        tuple(asked.get(key) for key in (*eligibility.KEYS, names.ON_WORKER_LOST)),
        tuple(state_of(workload).passed_over_at(context.clock())),
    )


def _may_preempt(workload: Workload, job: Job | None) -> bool:
    return bool(
        job and job.dispatchable and not (job.held_by_others or state_of(workload).stranded)
    )


class FleetPlacer(LocalPlacer):
    def __init__(
        self, context: Context, views: Views, waiting: Waiting, timers: WorkQueue[Key]
    ) -> None:
        super().__init__(context)
        self._context = context
        self._views = views
        self._waiting = waiting
        self._timers = timers

    def _candidates(self, workload: Workload, checks: Iterable[str] | None) -> Candidates | None:
        """Return None for a job that cannot be dispatched.

        It gets quota, so its check can reject it.
        """
        job = self._caches.job_of(workload)
        found = self._views.candidates(workload, checks) if job and job.dispatchable else None
        return found if isinstance(found, Candidates) else None

    def charge_options(self, proposal: Proposal, listed: frozenset[str]) -> Sequence[ChargeOption]:
        workload, now = proposal.workload, self._context.clock()
        candidates = self._candidates(workload, proposal.checks)
        if options := candidates and charge_options.options(workload, candidates, listed, now):
            self._waiting.add(workload)
        return options or ()

    def why_unplaceable(self, proposal: Proposal) -> Why | None:
        workload, now = proposal.workload, self._context.clock()
        if multikueue_check(self._context.cluster, proposal.checks) is None:
            return super().why_unplaceable(proposal)
        if not (proposal.quota_is_free or _may_preempt(workload, self._caches.job_of(workload))):
            return _MAY_NOT_PREEMPT
        found = self._candidates(workload, proposal.checks)
        if why := found.strategy.why_unplaceable(proposal, found, now) if found else None:
            self._waiting.add(workload)
        return why

    def preemption_candidates(
        self, proposal: Proposal, allowed: Sequence[Workload]
    ) -> Iterable[Sequence[Workload]]:
        workload, now = proposal.workload, self._context.clock()
        may_preempt = _may_preempt(workload, self._caches.job_of(workload))
        found = self._candidates(workload, proposal.checks) if may_preempt else None
        return found.strategy.preemption_candidates(proposal, found, allowed, now) if found else ()

    def nominate(self, reserved: Workload, now: Instant) -> Workload:
        job, candidates = self._caches.job_of(reserved), self._candidates(reserved, None)
        return hub.nominate(reserved, job, candidates, now) if job and candidates else reserved

    def explain(self, workload: Workload, why: Why) -> Why:
        now, stored = self._context.clock(), workload.condition(QUOTA_RESERVED)
        for entry in state_of(workload).passed_over_at(now).values():
            self._timers.enqueue_after(workload.key, (entry.until - now).total_seconds())
        candidates = isinstance(why, reasons.NoWorker) and self._views.candidates(workload)
        if not isinstance(candidates, Candidates):
            return why
        by_workers = stored and stored.reason in (WAITING_FOR_QUOTA, explain.NO_WORKER)
        if stored and by_workers and candidates.workers.any_is_connecting:
            # The stored reason stays for now, or every restart would rewrite every reason twice.
            self._timers.enqueue_after(workload.key, _CONNECTING_SECONDS)
            return Why(stored.reason, stored.message)
        fresh, hopeless = explain.summary(workload, candidates, now)
        backlog = len(self._caches.workloads)
        shown, refresh = reasons.debounced(
            stored.message if stored else "", fresh, workload, now, backlog
        )
        if refresh:
            self._timers.enqueue_after(workload.key, (refresh - now).total_seconds())
        return explain.no_worker(shown, hopeless, candidates)
