"""Rules for a Workload that a person, a check or an eviction holds back."""

from dispatcher.api import names
from dispatcher.api.conditions import Why
from dispatcher.api.workload import DEACTIVATION_TARGET, REQUEUED, Workload
from dispatcher.queueing import transitions
from dispatcher.queueing.setup import Setup

ON_HOLD = "OnHold"


def inactive(workload: Workload, setup: Setup) -> Why | None:
    if _own(workload, names.HELD):
        return Why(transitions.DEACTIVATED, "it is held, until `hubq resume`")
    if not workload.spec.active or workload.holding(DEACTIVATION_TARGET):
        evicted = workload.evicted
        explained = evicted and evicted.reason.startswith(f"{transitions.DEACTIVATED}DueTo")
        because = f" ({evicted.message})" if evicted and explained else ""
        return Why(transitions.DEACTIVATED, f"its Workload's spec.active is false{because}")
    return Why("PendingEvaluation", "its Workload is being deleted") if workload.deleting else None


def by_its_job(workload: Workload, setup: Setup) -> Why | None:
    why = _own(workload, names.ON_HOLD)
    return Why(ON_HOLD, why) if why else None


def by_others(workload: Workload, setup: Setup) -> Why | None:
    if gates := workload.annotations.get(names.GATED_BY):
        return Why("AdmissionGated", f"{names.GATED_BY} holds it back: {gates}")
    for check in workload.checks_in("Retry", "Rejected"):
        message = f"admission check {check.name} says {check.state}: {check.message}"
        return Why("PendingEvaluation", message.removesuffix(": "))
    return None


def backoff(workload: Workload, setup: Setup) -> Why | None:
    if workload.evicted and workload.status.cluster_name:  # Another controller has released it.
        return Why("PendingEvaluation", f"it is stopping on worker {workload.status.cluster_name}")
    if until := transitions.requeue_at(workload):
        cause = f": {workload.evicted.message}" if workload.evicted else ""
        return Why("PendingEvaluation", f"backs off until {until:%Y-%m-%dT%H:%M:%S%z}{cause}")
    if (requeued := workload.condition(REQUEUED)) and not requeued.holds:
        stopped = requeued.reason.endswith("QueueStopped")
        return Why("Suspended" if stopped else "PendingEvaluation", requeued.message)
    return None


def _own(workload: Workload, annotation: str) -> str:
    """A copy's does not count: a hub that was rolled back passes on those that it does not know."""
    return "" if workload.is_copy else workload.annotations.get(annotation, "")
