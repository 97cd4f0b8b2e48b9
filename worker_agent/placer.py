"""The agent's rules for copies, the Workloads that a hub offers."""

from collections.abc import Hashable

from dispatcher.api.conditions import Why
from dispatcher.api.meta import Instant
from dispatcher.api.workload import Workload
from dispatcher.control.context import Context
from dispatcher.control.runner import LocalPlacer
from dispatcher.placement.cycle import fence
from dispatcher.queueing.placer import Proposal
from worker_agent.prerequisites import missing, needs_of


class CopyPlacer(LocalPlacer):
    """Admits a copy only once. After an eviction it is the hub that decides where the job goes."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._cluster = context.cluster

    def traits(self, workload: Workload) -> Hashable:
        """Return all that the answers depend on, so that like Workloads share one answer."""
        return self._awaits_dispatch(workload), _had_its_turn(workload), needs_of(workload)

    def why_unplaceable(self, proposal: Proposal) -> Why | None:
        if _had_its_turn(proposal.workload):
            return Why("PendingEvaluation", "it was evicted here, and its hub places it anew")
        if lacking := ", ".join(map(str, missing(self._cluster, proposal.workload))):
            return Why("Misconfigured", f"its pods need {lacking}, which this cluster lacks")
        return super().why_unplaceable(proposal)

    def nominate(self, reserved: Workload, now: Instant) -> Workload:
        if not fence.is_fenced(reserved):
            return reserved
        why = Why("AgentRuns", "The agent stops it if its hub falls silent")
        return reserved.with_condition(fence.FENCED, True, why, now)


def _had_its_turn(workload: Workload) -> bool:
    return workload.is_copy and workload.cycle > 1
