"""Connects to one worker, reconnects after a failure, and says whether it can be used."""

import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, nullcontext
from functools import partial
from typing import NoReturn

import anyio

from dispatcher.api.conditions import Why
from dispatcher.api.meta import Instant
from dispatcher.api.workload import Workload
from dispatcher.backoff import Backoff
from dispatcher.control.context import Context
from dispatcher.control.metrics import MeteredTransport
from dispatcher.kube.client import Client
from dispatcher.kube.cluster import Cluster
from dispatcher.kube.errors import KubeError, NotFound, Refused
from dispatcher.kube.load import LoadMonitor
from dispatcher.kube.tasks import first_of
from dispatcher.placement.capacity.model import QuotaModel
from dispatcher.placement.cycle.worker_loss import Contact
from dispatcher.placement.views import ClusterView
from manager.clusters.credentials import Connector, Kubeconfig, credentials_in
from manager.managed.worker import ManagedWorker
from manager.remote.hub import Hub, clusters_of
from manager.remote.session import RemoteSession

log = logging.getLogger(__name__)

CONNECTED = Why("Active", "Connected")
UNKNOWN_WORKER = Why("BadConfig", "no MultiKueueCluster has this name")
NO_CRD = ("it has no CRD for Workloads", "run `hubq install worker` there")
PING_TIMEOUT = 7
_PING_SECONDS = 3
# A larger fleet is pinged less often, so that all its pings come to no more than this.
_PINGS_PER_SECOND = 50
_RETRY = Backoff(0.25, 4)
# With more, the first worker could not be used until the last is listed. With fewer, the manager
# would idle through the round trips to distant workers.
_LISTED_AT_ONCE = 16
# A worker that takes longer than this to be listed keeps no other waiting.
_TURN_SECONDS = 1
# A worker's lists share one connection, as long as none takes more than this.
_LIST_SECONDS = 0.25
# The pause after one worker's quota begins to be watched, which takes eight TLS handshakes.
_WATCH_PAUSE_SECONDS = 0.05
_MAX_WATCH_DELAY_SECONDS = 180


class ClusterConnection:
    def __init__(
        self,
        name: str,
        hub: Hub,
        context: Context,
        connect: Connector,
        on_state_change: Callable[[str], None],
        fleet: "Connections",
    ) -> None:
        self.name = name
        self._fleet = fleet
        # None until the first attempt to connect has an outcome.
        self.state: Why | None = None
        self.session: RemoteSession | None = None
        self.removed = False
        self._hub = hub
        self._context = context
        self._connect = connect
        self._on_state_change = on_state_change
        self._kubeconfig: Kubeconfig | Why | None = None
        self._attempt = anyio.CancelScope()
        self._last_usable: Kubeconfig | None = None
        self._is_managed = False
        # The session that is kept while this replica stands by.
        self._warm: RemoteSession | None = None
        self.heard = self._connected = context.clock()

    def use(self, kubeconfig: Kubeconfig | Why, is_managed: bool) -> None:
        """Switch to this kubeconfig, or disconnect if there is only a reason why there is none."""
        if (kubeconfig, is_managed) != (self._kubeconfig, self._is_managed):
            self._kubeconfig, self._is_managed = kubeconfig, is_managed
            self._attempt.cancel()

    def use_last_kubeconfig(self) -> None:
        """Reconnect to a removed worker, whose jobs must be stopped although its Secret is gone."""
        if self._last_usable:
            self.use(self._last_usable, is_managed=False)

    @property
    def has_outcome(self) -> bool:
        """True on a standby once the worker is listed and watched, or that has failed."""
        return self._warm.is_warm if self._warm else self.state is not None

    def view(self, uid: str, kind: str) -> ClusterView:
        if self.session:
            return self.session.view(uid, kind)
        connecting = self.state is None or self.state == CONNECTED
        trouble = "" if connecting or not self.state else self.state.message
        return ClusterView(
            self.name, self._hub.identity.origin, trouble, synced=False, has_agent=connecting
        )

    def contact(self, view: ClusterView) -> Contact:
        blind = self.session is not None and not view.synced
        return Contact(self.heard, self.removed, self._connected if blind else None)

    async def run(self) -> NoReturn:
        while True:
            with anyio.CancelScope() as self._attempt:
                if isinstance(self._kubeconfig, Kubeconfig):
                    await self._stay_connected(self._kubeconfig)
                else:
                    self._set_state(self._kubeconfig)
                await anyio.sleep_forever()

    async def _stay_connected(self, kubeconfig: Kubeconfig) -> None:
        credentials = credentials_in(kubeconfig)
        if isinstance(credentials, Why):
            return self._set_state(credentials)
        self._last_usable, failures = kubeconfig, 1
        async with self._connect(credentials) as transport:
            context = self._context
            metered = MeteredTransport(transport, context.metrics, self.name)
            client = Client(metered, context.cluster.client.term, context.load)
            while True:
                began = anyio.current_time()
                try:
                    failure = await self._serve(Cluster(client))
                finally:
                    self._warm = None
                    self._set_session(None)
                failures = 1 if self.state in (None, CONNECTED) else failures + 1
                self._set_state(Why("ClientConnectionFailed", failure))
                left = began + _RETRY.seconds(failures, self.name) - anyio.current_time()
                await anyio.sleep(max(left, _RETRY.seconds(1, self.name)))

    async def _serve(self, cluster: Cluster) -> str:
        """Run a session until the connection fails, and return the error.

        Each starts from lists.
        """
        on_change = partial(self._on_state_change, self.name)
        session = RemoteSession(
            self.name,
            cluster,
            self._hub,
            self._context,
            self._note_contact,
            on_change,
            self._is_managed,
        )

        is_listed = anyio.Event()

        async def connect_in_turn() -> None:
            async with self._fleet.turn():
                tasks.start_soon(connect)
                with anyio.move_on_after(_TURN_SECONDS):
                    await cluster.synced()
            is_listed.set()
            await self._fleet.quiet_moment()
            session.may_watch_quota.set()

        async def connect() -> None:
            is_standby = not self._fleet.is_elected.is_set()
            await cluster.watchers[Workload].relist()
            tasks.start_soon(cluster.run, _LIST_SECONDS)
            if is_standby:
                self._warm, self.state = session, None
                await self._fleet.is_elected.wait()
                await session.catch_up()
            await self._fleet.is_leading.wait()
            await is_listed.wait()  # Each later list would have all its jobs looked at again.
            await self._context.load.pace()
            self._connected = self._context.clock()
            session.begin()
            self._set_session(session)
            self._set_state(CONNECTED)
            await cluster.controllers.run()

        try:
            await self._context.load.pace()  # It may cost a TLS handshake.
            await self._ping(cluster)  # A silent worker thus never takes a turn.
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(connect_in_turn)
                tasks.start_soon(self._keep_pinging, cluster)
        except* KubeError as failures:
            failure = first_of(failures)
        if isinstance(failure, NotFound):
            return ": ".join(NO_CRD)
        return str(failure)

    async def _keep_pinging(self, cluster: Cluster) -> NoReturn:
        """Ping the worker, since a watch cannot tell a quiet cluster from a dead one."""
        while True:
            lost_after = self._context.config.multi_kueue.worker_lost_timeout.total_seconds()
            spread = min(len(self._fleet) / _PINGS_PER_SECOND, lost_after / 10)
            await anyio.sleep(max(_PING_SECONDS, spread))
            await self._ping(cluster)
            if isinstance(problem := cluster.watchers[Workload].problem, Refused):
                raise problem

    async def _ping(self, cluster: Cluster) -> None:
        await cluster.client.ping(Workload, PING_TIMEOUT)
        self._note_contact()

    def _note_contact(self) -> None:
        self.heard = self._context.clock()

    def _set_session(self, session: RemoteSession | None) -> None:
        if session is not self.session:
            if self.session:
                self.session.end()
            self.session = session
            self._on_state_change(self.name)

    def _set_state(self, state: Why | None) -> None:
        if state and state != self.state:
            level = logging.INFO if state == CONNECTED else logging.WARNING
            log.log(level, "%s", state.message, extra={"fields": {"cluster": self.name}})
            self.state = state
            self._on_state_change(self.name)


class Connections(dict[str, ClusterConnection]):
    """The connections by worker's name. `ClusterController` adds and removes them."""

    def __init__(self, is_elected: anyio.Event, now: Instant, load: LoadMonitor) -> None:
        self._load = load
        self._turns = anyio.Semaphore(_LISTED_AT_ONCE)
        self._next_to_watch = anyio.Lock()
        # A list from before this may lack the last leader's writes.
        self.is_elected = is_elected
        # No worker has a session, and none is written to, until this is set.
        self.is_leading = anyio.Event()
        self.leading_since = now

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        """Wrap the listing of a worker."""
        with self._load.backlog() if self._turns.value == 0 else nullcontext():
            await self._turns.acquire()
        try:
            yield
        finally:
            self._turns.release()

    async def quiet_moment(self) -> None:
        """Wait until no worker is being listed, and then return to one caller at a time."""
        with anyio.move_on_after(_MAX_WATCH_DELAY_SECONDS):
            async with self._next_to_watch:
                await anyio.sleep(_WATCH_PAUSE_SECONDS)
                while self._turns.value < _LISTED_AT_ONCE:
                    await anyio.sleep(_WATCH_PAUSE_SECONDS)

    def session(self, name: str) -> RemoteSession | None:
        return self[name].session if name in self else None

    def quota_model(self, name: str) -> QuotaModel | None:
        return session.quota_model if (session := self.session(name)) else None

    def managed(self) -> list[ManagedWorker]:
        sessions = (each.session for each in self.values())
        return [each.managed for each in sessions if each and each.managed]

    def enqueue(self, workload: Workload) -> None:
        """Enqueue a Workload on each worker that it is nominated or committed to."""
        for session in filter(None, map(self.session, clusters_of(workload))):
            session.enqueue(workload.uid)
