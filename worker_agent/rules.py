"""The agent's rules for copies, the Workloads that a hub offers."""

from collections.abc import Hashable, Sequence

from dispatcher.api.conditions import Why
from dispatcher.api.workload import Admission, Workload
from dispatcher.control.placer import LocalPlacer


class CopyRules(LocalPlacer):
    """A copy is admitted once. After an eviction it is the hub that decides where the job goes."""

    def traits(self, workload: Workload) -> Hashable:
        return super().traits(workload), _had_its_turn(workload)

    def veto(
        self,
        workload: Workload,
        admission: Admission,
        checks: Sequence[str],
        victims: Sequence[Workload],
    ) -> Why | None:
        if _had_its_turn(workload):
            return Why("PendingEvaluation", "it was evicted here, and its hub places it anew")
        return super().veto(workload, admission, checks, victims)


def _had_its_turn(workload: Workload) -> bool:
    return workload.is_copy and workload.cycle > 1
