"""Tells which objects a copy's pods need and this worker lacks. Only their names are watched."""

from collections.abc import Callable

from dispatcher.api.core import SecretName
from dispatcher.api.meta import Object
from dispatcher.api.workload import Workload
from dispatcher.control.context import Context
from dispatcher.jobs import prerequisites
from dispatcher.jobs.prerequisites import KINDS, Need
from dispatcher.kube.cluster import Cluster
from dispatcher.kube.errors import Refused


def needs_of(workload: Workload) -> tuple[Need, ...]:
    """A job that was submitted here has nowhere else to go, so its pods do the waiting."""
    return prerequisites.needs_of(workload) if workload.is_copy else ()


def watch(cluster: Cluster) -> None:
    for kind in KINDS:
        cluster.watch(kind, tolerating=Refused if kind is SecretName else None)


class Prerequisites:
    def __init__(self, context: Context) -> None:
        # Set once the scheduler runs, which needs this first.
        self.on_change: Callable[[Workload], None] = lambda workload: None
        self._watchers = context.cluster.watchers
        workloads = context.caches.workloads
        self._waiting = workloads.index(
            lambda each: () if each.status.admission else needs_of(each)
        )
        for kind in KINDS:
            self._watchers[kind].store.listen(self._on_object)
        self._watchers[SecretName].on_change_of_state = self._on_access_change

    def missing(self, workload: Workload) -> list[Need]:
        return [need for need in needs_of(workload) if self._is_missing(need)]

    def _is_missing(self, need: Need) -> bool:
        """A kind that we may not list is taken to be there."""
        watcher = self._watchers[need.kind]
        return not isinstance(watcher.problem, Refused) and watcher.store.get(need.key) is None

    def _on_object(self, old: Object | None, new: Object | None) -> None:
        if (changed := new or old) and not (old and new):
            for workload in self._waiting[Need(type(changed), changed.key)]:
                self.on_change(workload)

    def _on_access_change(self) -> None:
        for need in self._waiting:
            for workload in self._waiting[need] if need.kind is SecretName else ():
                self.on_change(workload)
