"""Finds the objects that a copy's pods need and this worker lacks. Only names are watched."""

from dispatcher.api import names
from dispatcher.api.core import PersistentVolumeClaimName, SecretName
from dispatcher.api.meta import Object
from dispatcher.api.workload import Workload
from dispatcher.control.admission import Admitter
from dispatcher.control.context import Context
from dispatcher.jobs import prerequisites
from dispatcher.jobs.prerequisites import KINDS, Need
from dispatcher.kube.cluster import Cluster
from dispatcher.kube.errors import Refused


def needs_of(workload: Workload) -> tuple[Need, ...]:
    """Return nothing for a job that was submitted here: it has nowhere else to go."""
    needs = prerequisites.needs_of(workload) if workload.is_copy else ()
    if names.HUB_PROVIDES in workload.annotations:
        return tuple(need for need in needs if need.kind is PersistentVolumeClaimName)
    return needs


def missing(cluster: Cluster, workload: Workload) -> list[Need]:
    """Return what a copy lacks. An object of a kind that the agent may not list counts as there."""
    absent = (
        need for need in needs_of(workload) if not _stays(cluster.cache(need.kind).get(need.key))
    )
    return [n for n in absent if not isinstance(cluster.watchers[n.kind].problem, Refused)]


def _stays(found: Object | None) -> bool:
    """False also for what a hub has sent with another job, since it goes with that job."""
    return found is not None and names.POOL not in found.labels


class PrerequisiteWatcher:
    """Sends a waiting copy back to the scheduler when something that it needs comes or goes."""

    def __init__(self, context: Context, admitter: Admitter) -> None:
        self._admitter = admitter
        workloads = context.caches.workloads
        self._waiting = workloads.index(lambda w: () if w.status.admission else needs_of(w))
        for kind in KINDS:
            context.cluster.cache(kind).listen(self._on_object)
        context.cluster.watchers[SecretName].listeners.append(self._on_access_change)

    def _on_object(self, old: Object | None, new: Object | None) -> None:
        if (changed := new or old) and _stays(old) != _stays(new):
            for workload in self._waiting[Need(type(changed), changed.key)]:
                self._admitter.requeue_for_scheduling(workload)

    def _on_access_change(self) -> None:
        for need in self._waiting:
            for workload in self._waiting[need] if need.kind is SecretName else ():
                self._admitter.requeue_for_scheduling(workload)
