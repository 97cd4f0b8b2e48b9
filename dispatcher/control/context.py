"""What every controller of a process shares: its cluster's caches, the clock, and telemetry."""

from dataclasses import dataclass
from random import Random
from typing import Any, NamedTuple

from dispatcher.api.config import Configuration
from dispatcher.api.core import LimitRange, Namespace, PriorityClass, RuntimeClass
from dispatcher.api.meta import Key, Object, OwnerReference
from dispatcher.api.queues import (
    AdmissionCheck,
    ClusterQueue,
    Cohort,
    LocalQueue,
    ResourceFlavor,
    WorkloadPriorityClass,
)
from dispatcher.api.topology import Topology
from dispatcher.api.workload import Workload
from dispatcher.jobs import kinds
from dispatcher.jobs.base import Job
from dispatcher.kube.client import Scope
from dispatcher.kube.clock import Clock
from dispatcher.kube.cluster import Cluster
from dispatcher.kube.controller import Controllers
from dispatcher.kube.errors import NotFound, Refused
from dispatcher.kube.events import Events
from dispatcher.kube.load import LoadMonitor
from dispatcher.kube.store import Store
from dispatcher.queueing import devices
from dispatcher.telemetry.metrics import Metrics
from dispatcher.telemetry.tracing import Tracing

SETUP_KINDS: tuple[type[Object], ...] = (
    Namespace,
    LimitRange,
    RuntimeClass,
    PriorityClass,
    WorkloadPriorityClass,
    ResourceFlavor,
    AdmissionCheck,
    Cohort,
    ClusterQueue,
    LocalQueue,
)


class JobKey(NamedTuple):
    """The key that a job shares with its Workload. A Workload without a job has its own."""

    kind: str
    key: Key

    def __str__(self) -> str:
        return f"{self.kind} {self.key}"


class Caches:
    def __init__(self, cluster: Cluster, config: Configuration) -> None:
        self.setup: list[Store[Any]] = [cluster.watch(kind) for kind in SETUP_KINDS]
        # An account from before hubq placed pods on nodes may not list these.
        self.setup.append(cluster.watch(Topology, tolerating=Refused))
        if config.resources.device_class_mappings:
            kinds_of_devices: tuple[type[Object], ...] = devices.KINDS
            self.setup += (cluster.watch(kind, tolerating=Refused) for kind in kinds_of_devices)
        self.workloads = cluster.watch(Workload)
        self.jobs: dict[str, Store[Job]] = {
            kind.resource.kind: cluster.watch(kind, Scope(labels=kind.watched), tolerating=NotFound)
            for kind in kinds.enabled(config)
        }

    def store_of(self, owner: OwnerReference | None) -> Store[Job] | None:
        """Return the cache of an owner's kind, if that kind is queued here."""
        store = self.jobs.get(owner.kind) if owner else None
        return store if owner and store is not None and owner.is_a(store.kind.resource) else None

    def key_of(self, workload: Workload) -> JobKey:
        owner = workload.owner
        if owner and self.store_of(owner) is not None:
            return JobKey(owner.kind, Key(workload.namespace, owner.name))
        return JobKey(workload.resource.kind, workload.key)

    def job(self, key: JobKey) -> Job | None:
        return self.jobs[key.kind].get(key.key) if key.kind in self.jobs else None

    def job_of(self, workload: Workload) -> Job | None:
        job, owner = self.job(self.key_of(workload)), workload.owner
        return job if job and owner and job.uid == owner.uid else None


@dataclass(frozen=True)
class Context:
    config: Configuration
    cluster: Cluster
    caches: Caches
    clock: Clock
    random: Random
    events: Events
    tracing: Tracing
    metrics: Metrics
    load: LoadMonitor

    @property
    def controllers(self) -> Controllers:
        """The controllers that run while this replica leads."""
        return self.cluster.controllers
