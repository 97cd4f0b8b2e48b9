"""What every controller of a process shares: its cluster's caches, the clock, and telemetry."""

from dataclasses import dataclass
from random import Random
from typing import Any, NamedTuple

from dispatcher.api.config import Configuration
from dispatcher.api.core import LimitRange, Namespace, PriorityClass, RuntimeClass
from dispatcher.api.meta import Key, Object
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
from dispatcher.control import crds
from dispatcher.control.job_stores import JobStores
from dispatcher.jobs import kinds
from dispatcher.jobs.base import Job
from dispatcher.kube.clock import Clock
from dispatcher.kube.cluster import Cluster
from dispatcher.kube.controller import Controllers
from dispatcher.kube.errors import Refused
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

    @classmethod
    def of(cls, job: Job) -> "JobKey":
        return cls(job.resource.qualified_kind, job.key)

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
        self.jobs = JobStores(cluster, kinds.enabled(config))
        crds.look_only_for_installed_kinds(cluster, kinds.stored(self.jobs.kinds))

    def key_of(self, workload: Workload) -> JobKey:
        owner = workload.owner
        store = self.jobs.get(owner.qualified_kind) if owner else None
        if owner and store is not None and owner.is_a(store.kind.resource):
            return JobKey(owner.qualified_kind, Key(workload.namespace, owner.name))
        return JobKey(workload.resource.kind, workload.key)

    def job(self, key: JobKey) -> Job | None:
        store = self.jobs.get(key.kind)
        return None if store is None else store.get(key.key)

    def job_of(self, workload: Workload) -> Job | None:
        job, owner = self.job(self.key_of(workload)), workload.owner
        return job.bound_to(workload) if job and owner and job.uid == owner.uid else None

    def is_queued_by_others(self, workload: Workload) -> bool:
        """True if a controller other than hubq starts and stops the Workload's job here."""
        key = self.key_of(workload)
        if key.kind not in self.jobs:
            return workload.owner is not None
        job = self.job(key)
        return job is not None and job.is_external and not job.dispatchable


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
