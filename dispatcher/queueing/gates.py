"""Reads and sets preemption gates. Behind a closed one, a Workload evicts nobody."""

from dispatcher.api.conditions import Why
from dispatcher.api.meta import Instant
from dispatcher.api.workload import BLOCKED, PreemptionGateState, Workload
from dispatcher.queueing.flavors import PREEMPTION_GATED

GATED = Why(PREEMPTION_GATED, "needs to preempt, and waits for its preemption gate to be opened")
_NOT_BLOCKED = Why("NotBlocked", "It does not wait for a preemption gate")


def is_gated(workload: Workload) -> bool:
    opened = {each.name for each in workload.status.preemption_gates if each.position == "Open"}
    return any(gate.name not in opened for gate in workload.spec.preemption_gates)


def with_gates(workload: Workload, *, opened: bool, now: Instant) -> Workload:
    states = tuple(
        PreemptionGateState(gate.name, "Open" if opened else "Closed", now)
        for gate in workload.spec.preemption_gates
    )
    return workload.with_status(preemption_gates=states)


def closed(workload: Workload, now: Instant) -> Workload:
    any_open = any(each.position == "Open" for each in workload.status.preemption_gates)
    return with_gates(workload, opened=False, now=now) if any_open else workload


def blocked_or_not(workload: Workload, why: Why | None, now: Instant) -> Workload:
    """Set or clear the condition BlockedOnPreemptionGates, from why the Workload waits."""
    if why == GATED:
        return workload.with_condition(BLOCKED, True, GATED, now)
    if workload.holding(BLOCKED):
        return workload.with_condition(BLOCKED, False, _NOT_BLOCKED, now)
    return workload
