"""Keeps one connection for each MultiKueueCluster, and the Active condition that shows it."""

from functools import partial

import anyio

from dispatcher.api import conditions
from dispatcher.api.actions import UpdateStatus
from dispatcher.api.conditions import ConditionsStatus, Why
from dispatcher.api.core import Secret
from dispatcher.api.meta import Object
from dispatcher.api.multikueue import ClusterProfile, MultiKueueCluster
from dispatcher.api.queues import ACTIVE, AdmissionCheck
from dispatcher.control.context import Context
from dispatcher.control.leadership import Leadership
from dispatcher.kube.controller import Controllers
from dispatcher.kube.store import Index
from dispatcher.placement.cycle.worker_loss import REMOVAL_TIMEOUT
from dispatcher.placement.managed.settings import is_managed
from manager.clusters.connection import CONNECTED, ClusterConnection, Connections
from manager.clusters.credentials import Connector, kubeconfig_of, profile_names, secret_names
from manager.remote.hub import Hub

_REMOVAL_RECHECK_SECONDS = 1
_REREAD_FILE_SECONDS = 5
_WARM_RECHECK_SECONDS = 0.2
# A slow worker holds up a rolling upgrade no longer than this.
_MAX_WARM_UP_SECONDS = 240


class ClusterController:
    def __init__(
        self, context: Context, hub: Hub, connections: Connections, connect: Connector
    ) -> None:
        self._context = context
        self._hub = hub
        self._connections = connections
        self._connect = connect
        self._running: dict[str, anyio.CancelScope] = {}
        # These run on a standby too, so that it has every worker's caches when it takes over.
        self._controllers = Controllers()
        self._queue = self._controllers.add("MultiKueueCluster", self._reconcile, 2)
        self._clusters = context.cluster.cache(MultiKueueCluster)
        self._clusters.on_change(self._on_cluster)
        for kind, names_in in ((Secret, secret_names), (ClusterProfile, profile_names)):
            if kind in context.cluster.watchers:
                users = self._clusters.index(names_in)
                context.cluster.cache(kind).on_change(partial(self._on_source, users))

    async def run(self, leadership: Leadership) -> None:
        self._controllers.start(self._wait_until_warm, leadership)
        await self._controllers.run()

    def take_over(self) -> None:
        """Begin to use the workers. The silence of each counts from now."""
        now = self._connections.leading_since = self._context.clock()
        self._connections.is_leading.set()
        for name, connection in self._connections.items():
            connection.heard = now
            self._queue.enqueue(name)
        self._hub.events.on_takeover()

    async def _wait_until_warm(self, leadership: Leadership) -> None:
        with anyio.move_on_after(_MAX_WARM_UP_SECONDS):
            for name, connection in list(self._connections.items()):
                while name in self._connections and not (
                    connection.has_outcome or leadership.is_warm.is_set()
                ):
                    await anyio.sleep(_WARM_RECHECK_SECONDS)
        leadership.is_warm.set()

    def _on_cluster(self, cluster: MultiKueueCluster) -> None:
        # The entry is made at once, because a Workload whose worker has none is given up on.
        if cluster.name not in self._connections:
            self._connections[cluster.name] = ClusterConnection(
                cluster.name,
                self._hub,
                self._context,
                self._connect,
                self._on_state_change,
                self._connections,
            )
        self._queue.enqueue(cluster.name)

    def _on_source(self, users: Index[str, MultiKueueCluster], source: Object) -> None:
        for cluster in users[source.name]:
            self._queue.enqueue(cluster.name)

    def _on_state_change(self, name: str) -> None:
        self._queue.enqueue(name)
        self._hub.events.on_cluster_change(name)

    async def _reconcile(self, name: str) -> None:
        cluster, connection = self._clusters.named(name), self._connections.get(name)
        if connection is None:
            return None
        if connection.removed != (cluster is None):
            connection.removed = cluster is None
            self._hub.events.on_cluster_change(name)
        if cluster is None:
            return self._close_when_clean(connection)
        if cluster.spec.cluster_source.kube_config and not cluster.secret_name:
            self._queue.enqueue_after(name, _REREAD_FILE_SECONDS)
        connection.use(kubeconfig_of(cluster, self._context), is_managed(cluster))
        if name not in self._running:
            self._running[name] = self._controllers.start_until_cancelled(connection.run)
        if (state := connection.state) and self._connections.is_leading.is_set():
            await set_active(self._context, cluster, state == CONNECTED, state)

    def _close_when_clean(self, connection: ClusterConnection) -> None:
        """Stay connected to a removed worker until its jobs have moved and it is clean."""
        connection.use_last_kubeconfig()
        name, session = connection.name, connection.session
        answers = self._context.clock() < connection.heard + REMOVAL_TIMEOUT
        if name in self._hub.workloads.by_cluster or (answers and session and session.owned.uids()):
            return self._queue.enqueue_after(name, _REMOVAL_RECHECK_SECONDS)
        del self._connections[name]
        if scope := self._running.pop(name, None):
            scope.cancel()
        self._hub.events.on_cluster_change(name)


async def set_active(
    context: Context, target: MultiKueueCluster | AdmissionCheck, active: bool, why: Why
) -> None:
    current, generation = target.status.conditions, target.metadata.generation
    changed = conditions.updated(current, ACTIVE, active, why, context.clock(), generation)
    if changed != current:
        await context.cluster.perform(UpdateStatus(target.but(status=ConditionsStatus(changed))))
