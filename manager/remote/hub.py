"""The hub as a session sees it. Workloads go by their UID, which is all that a stray carries."""

from collections.abc import Callable, Container
from typing import NamedTuple, Protocol

from dispatcher.api import names
from dispatcher.api.workload import Workload
from dispatcher.control.context import Context
from dispatcher.control.workload_queue import WorkloadQueue
from dispatcher.placement.capacity.changes import FleetChanges
from dispatcher.placement.capacity.estimate import FitKeys
from dispatcher.placement.capacity.model import QuotaModel
from dispatcher.placement.cycle.copies import HubIdentity
from dispatcher.placement.views import HubView
from dispatcher.queueing.devices import Devices
from manager.managed.sources import HubSources


class HubWorkloads:
    """Finds the hub's Workloads by UID and by worker, and enqueues them."""

    def __init__(self, context: Context, queue: WorkloadQueue) -> None:
        self.queue = queue
        self.store = context.caches.workloads
        # The Workloads that are nominated to or committed to each worker.
        self.by_cluster = self.store.index(_clusters_involved)
        self._by_uid = self.store.index(lambda workload: [workload.uid])

    def get(self, uid: str) -> Workload | None:
        return next(iter(self._by_uid[uid]), None)

    def enqueue(self, uid: str) -> None:
        for workload in self._by_uid[uid]:
            self.queue.enqueue(workload)

    def running_on(self, cluster: str) -> list[Workload]:
        return [w for w in self.by_cluster[cluster] if w.status.cluster_name and w.holds_quota]


def _clusters_involved(workload: Workload) -> list[str]:
    done = workload.finished and names.IN_USE not in workload.metadata.finalizers
    return [] if done else clusters_of(workload)


def clusters_of(workload: Workload) -> list[str]:
    status = workload.status
    return [name for name in (status.cluster_name, *status.nominated_cluster_names) if name]


class WorkerEvents(Protocol):
    def on_cluster_change(self, cluster: str, /) -> None:
        """A worker's connection, agent, CRDs or queue setup has changed."""

    def on_takeover(self) -> None:
        """This replica has begun to lead."""

    def on_usage_change(self, cluster: str, model: QuotaModel, uid: str, /) -> None:
        """A Workload on a worker has changed. `uid` is empty unless it is one of our copies."""


class Hub(NamedTuple):
    identity: HubIdentity
    fit_keys: FitKeys
    changes: FleetChanges
    workloads: HubWorkloads
    # The names of all workers that are registered or are being removed.
    clusters: Container[str]
    # Returns a Workload, given by its UID, as one worker sees it.
    view: Callable[[str, str], HubView | None]
    events: WorkerEvents
    sources: HubSources
    devices: Devices
    # Whether the history is about to have a Workload's logs, so that its pods should not go yet.
    needs_pods_of: Callable[[str], bool]
