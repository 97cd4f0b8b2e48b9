"""The hub's workers: one connection for each MultiKueueCluster, and the status that shows it."""

from collections.abc import Callable

import anyio
from anyio.abc import TaskGroup

from dispatcher.api import conditions
from dispatcher.api.actions import UpdateStatus
from dispatcher.api.conditions import ConditionsStatus, Why
from dispatcher.api.config import Configuration
from dispatcher.api.core import CustomResourceDefinition, Secret
from dispatcher.api.multikueue import MultiKueueCluster, MultiKueueConfig
from dispatcher.api.queues import ACTIVE, AdmissionCheck
from dispatcher.api.workload import CRD_NAME
from dispatcher.control.context import Context
from dispatcher.kube.client import Scope
from dispatcher.kube.cluster import Cluster
from dispatcher.kube.controller import Controller
from dispatcher.kube.errors import Refused
from dispatcher.placement.cycle.worker_loss import REMOVAL_TIMEOUT
from manager.clusters.connection import CONNECTED, ClusterConnection
from manager.clusters.credentials import Connector, kubeconfig_of
from manager.remote.hub import Hub

_RETIREMENT_RECHECK_SECONDS = 1


def watch(cluster: Cluster, config: Configuration) -> None:
    cluster.watch(Secret, Scope(config.namespace))
    cluster.watch(MultiKueueCluster)
    cluster.watch(MultiKueueConfig)
    cluster.watch(CustomResourceDefinition, Scope(name=CRD_NAME), tolerating=Refused)


class ClusterController:
    def __init__(
        self, hub: Hub, context: Context, connect: Connector, on_change: Callable[[str], None]
    ) -> None:
        self.by_name: dict[str, ClusterConnection] = {}
        self._hub = hub
        self._context = context
        self._connect = connect
        self._on_change = on_change
        self._lives: dict[str, anyio.CancelScope] = {}
        self._tasks: TaskGroup = anyio.create_task_group()
        self._clusters = context.cluster.watch(MultiKueueCluster)
        self._secrets = context.cluster.watch(Secret)
        self._controller: Controller[str] = Controller("MultiKueueCluster", self._reconcile, 2)
        self._by_secret = self._clusters.index(_locations)
        self._clusters.on_change(self._on_cluster)
        self._secrets.on_change(self._on_secret)

    async def run(self) -> None:
        async with self._tasks:
            await self._controller.run()

    def _on_cluster(self, cluster: MultiKueueCluster) -> None:
        # At once, for a Workload whose worker is unknown is given up on.
        if cluster.name not in self.by_name:
            self.by_name[cluster.name] = ClusterConnection(
                cluster.name, self._hub, self._context, self._connect, self._on_state_change
            )
        self._controller.enqueue(cluster.name)

    def _on_secret(self, secret: Secret) -> None:
        for cluster in self._by_secret[secret.name]:
            self._controller.enqueue(cluster.name)

    def _on_state_change(self, name: str) -> None:
        self._controller.enqueue(name)
        self._on_change(name)

    async def _reconcile(self, name: str) -> None:
        cluster, worker = self._clusters.named(name), self.by_name.get(name)
        if worker is None:
            return None
        if worker.removed != (cluster is None):
            worker.removed = cluster is None
            self._on_change(name)
        if cluster is None:
            return self._retire(worker)
        worker.use(kubeconfig_of(cluster, self._context))
        if name not in self._lives:
            self._lives[name] = anyio.CancelScope()
            self._tasks.start_soon(_run_within, self._lives[name], worker)
        if worker.state:
            await set_active(self._context, cluster, worker.state == CONNECTED, worker.state)

    def _retire(self, worker: ClusterConnection) -> None:
        """Stay connected until its jobs have moved and nothing of ours is left there."""
        worker.retire()
        answers = self._context.clock() < worker.heard + REMOVAL_TIMEOUT
        if self._hub.involving(worker.name) or (
            answers and worker.session and worker.session.owned.uids()
        ):
            return self._controller.enqueue_after(worker.name, _RETIREMENT_RECHECK_SECONDS)
        del self.by_name[worker.name]
        if life := self._lives.pop(worker.name, None):
            life.cancel()
        self._on_change(worker.name)


async def _run_within(life: anyio.CancelScope, worker: ClusterConnection) -> None:
    with life:
        await worker.run()


def _locations(cluster: MultiKueueCluster) -> list[str]:
    source = cluster.spec.cluster_source.kube_config
    return [source.location] if source else []


async def set_active(
    context: Context, target: MultiKueueCluster | AdmissionCheck, active: bool, why: Why
) -> None:
    current, generation = target.status.conditions, target.metadata.generation
    changed = conditions.updated(current, ACTIVE, active, why, context.clock(), generation)
    if changed != current:
        await context.cluster.perform(UpdateStatus(target.but(status=ConditionsStatus(changed))))
