"""The placer for a cluster that runs what it admits."""

from collections.abc import Hashable

from dispatcher.api import names
from dispatcher.api.conditions import Why
from dispatcher.api.workload import Workload
from dispatcher.control.context import Context
from dispatcher.queueing.placer import Placer, Proposal


class LocalPlacer(Placer):
    def __init__(self, context: Context) -> None:
        self._caches = context.caches

    def traits(self, workload: Workload) -> Hashable:
        return self._awaits_dispatch(workload)

    def why_unplaceable(self, proposal: Proposal) -> Why | None:
        if not self._awaits_dispatch(proposal.workload):
            return None
        return Why(
            "Misconfigured",
            f"ClusterQueue {proposal.cluster_queue} runs jobs in this cluster, but the "
            f"job's managedBy is {names.MULTIKUEUE} and cannot be changed: submit it again, or "
            "move it to a queue that dispatches",
        )

    def _awaits_dispatch(self, workload: Workload) -> bool:
        job = self._caches.job_of(workload)
        return job is not None and not job.may_run_here
