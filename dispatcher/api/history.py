"""Stores a Workload's past cycles, since its other conditions describe only the last one."""

from dispatcher.api import conditions
from dispatcher.api.conditions import Why
from dispatcher.api.meta import Instant, Model
from dispatcher.api.workload import Workload

CONDITION = "hubq.dev/PastCycles"

_MAX_KEPT = 10
_MAX_MESSAGE = 400


class PastCycle(Model, frozen=True):
    number: int
    ended: Instant
    reason: str
    message: str
    cluster: str = ""
    # This is None if the cycle was never admitted.
    seconds_run: int | None = None


def past_cycles(workload: Workload) -> tuple[PastCycle, ...]:
    stored = conditions.recorded(workload.status.conditions, CONDITION, tuple[PastCycle, ...])
    return stored or ()


def with_cycle_ended(workload: Workload, cause: Why, now: Instant) -> Workload:
    """Add the cycle that an evicted Workload has just ended to its history."""
    admitted = workload.admitted
    if workload.condition(CONDITION) and not past_cycles(workload):
        return workload  # A history that cannot be read is not overwritten.
    ended = PastCycle(
        workload.cycle - 1,
        now.replace(microsecond=0),
        cause.reason[:_MAX_MESSAGE],
        cause.message[:_MAX_MESSAGE],
        workload.status.cluster_name,
        max(0, round((now - admitted.last_transition_time).total_seconds())) if admitted else None,
    )
    kept = (*past_cycles(workload), ended)[-_MAX_KEPT:]
    current = workload.status.conditions
    return workload.with_status(conditions=conditions.recording(current, CONDITION, kept, now))
