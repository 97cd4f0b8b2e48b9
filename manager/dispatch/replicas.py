"""Keeps the replicas of a LeaderWorkerSet on one worker, where one object rolls them all out."""

from dispatcher.api import names
from dispatcher.api.workload import Workload
from dispatcher.kube.store import Store


class Replicas:
    def __init__(self, workloads: Store[Workload]) -> None:
        self._by_set = workloads.index(_sets_of)
        # By set: a commit whose write is under way, as its Workload's state before it.
        self._committing: dict[str, tuple[Workload, str]] = {}
        workloads.on_change(self._on_workload)

    def siblings_of(self, workload: Workload) -> list[Workload]:
        found = (each for uid in _sets_of(workload) for each in self._by_set[uid])
        return [each for each in found if each.uid != workload.uid]

    def worker_for(self, workload: Workload) -> str:
        """Return the worker that a replica's siblings are on, or nothing if it may go anywhere."""
        for uid in _sets_of(workload):
            for worker in filter(None, map(worker_of, self.siblings_of(workload))):
                return worker
            first, worker = self._committing.get(uid, (workload, ""))
            return "" if first.uid == workload.uid else worker
        return ""

    def note_commit(self, workload: Workload, worker: str) -> None:
        for uid in _sets_of(workload):
            self._committing[uid] = workload, worker

    def _on_workload(self, changed: Workload) -> None:
        for uid in _sets_of(changed):
            if uid in self._committing and self._committing[uid][0].uid == changed.uid:
                del self._committing[uid]


def worker_of(replica: Workload | None) -> str:
    return replica.status.cluster_name if replica and not replica.evicted else ""


def _sets_of(workload: Workload) -> list[str]:
    is_replica = names.REPLICA_INDEX in workload.annotations
    return [workload.labels.get(names.JOB_UID, "")] if is_replica else []
