"""Gives the hub's quota back for a Workload that no worker has taken, and says for how long."""

from dispatcher.api.actions import UpdateStatus
from dispatcher.api.conditions import Why
from dispatcher.api.meta import Instant
from dispatcher.api.workload import Workload
from dispatcher.placement import explain, reasons
from dispatcher.placement.candidates import Candidates
from dispatcher.placement.cycle.state import backoff, state_of, with_state
from dispatcher.placement.explain import NO_WORKER
from dispatcher.placement.strategies.base import Stalled
from dispatcher.queueing import transitions

_QUICK_RETRIES = 5


def after_stall(stalled: Stalled, candidates: Candidates, now: Instant) -> UpdateStatus:
    """Evict a Workload that no worker takes, with backoff, so that another can have its quota."""
    words = explain.in_words(stalled.reasons, candidates)
    why = Why("AdmissionCheck", f"No worker can run it ({words})")
    explained = reasons.with_reasons(stalled.workload, stalled.reasons, now)
    evicted = transitions.evict(explained, why, now, cause=NO_WORKER)
    until = now + backoff(evicted, transitions.evictions(evicted)[why.reason, NO_WORKER])
    if stalled.must_requeue:
        # It must be back while its workers are passed over, or it is charged for them again.
        for passed_over in state_of(evicted).passed_over_at(now).values():
            until = min(until, now + (passed_over.until - now) / 2)
    noted = with_state(evicted, now, stranded=stalled.stranded)
    return UpdateStatus(transitions.held_back(noted, until))


def in_place(workload: Workload, now: Instant) -> UpdateStatus:
    """Evict a Workload whose room has gone. It backs off only if that keeps happening."""
    gone = Why("NoRoom", "The room that a worker had for it is gone")
    evicted = transitions.evict(workload, gone, now)
    recurs = transitions.evictions(evicted)[gone.reason, ""] > _QUICK_RETRIES
    until = now + backoff(workload, 1)
    return UpdateStatus(transitions.held_back(evicted, until) if recurs else evicted)
