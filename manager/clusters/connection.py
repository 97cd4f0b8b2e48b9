"""A worker as the manager knows it: whether it can be used, and the link to it while it can."""

import logging
from collections.abc import Callable
from functools import partial
from typing import NoReturn

import anyio

from dispatcher.api.conditions import Why
from dispatcher.api.workload import Workload
from dispatcher.control.context import Context
from dispatcher.control.metering import MeteredTransport
from dispatcher.kube.client import Client
from dispatcher.kube.cluster import Cluster
from dispatcher.kube.errors import KubeError, NotFound, Refused
from dispatcher.kube.tasks import first_of
from dispatcher.placement.cycle.worker_loss import Contact
from dispatcher.placement.views import ClusterView
from manager.clusters.credentials import Connector, credentials_in
from manager.remote.hub import Hub
from manager.remote.session import RemoteSession

log = logging.getLogger(__name__)

CONNECTED = Why("Active", "Connected")
NO_CRD = ("it has no CRD for Workloads", "run `hubq install worker` there")
PING_TIMEOUT = 7
_PING_SECONDS = 3
_FIRST_DELAY = 0.25
_MAX_DELAY = 4.0


class ClusterConnection:
    def __init__(
        self,
        name: str,
        hub: Hub,
        context: Context,
        connect: Connector,
        on_state_change: Callable[[str], None],
    ) -> None:
        self.name = name
        # None until the first attempt to connect has an outcome.
        self.state: Why | None = None
        self.session: RemoteSession | None = None
        self.removed = False
        self._hub = hub
        self._context = context
        self._connect = connect
        self._on_state_change = on_state_change
        self._kubeconfig: bytes | Why | None = None
        self._attempt = anyio.CancelScope()
        self._last_usable = b""
        self.heard = self._connected = context.clock()

    def use(self, kubeconfig: bytes | Why) -> None:
        """A Why says why there is none."""
        if kubeconfig != self._kubeconfig:
            self._kubeconfig = kubeconfig
            self._attempt.cancel()

    def retire(self) -> None:
        """Its Secret may have gone a moment before it, and its jobs still have to be stopped."""
        self.removed = True
        if self._last_usable:
            self.use(self._last_usable)

    def site(self, uid: str, kind: str) -> ClusterView:
        if self.session:
            return self.session.view(uid, kind)
        connecting = self.state is None or self.state == CONNECTED
        trouble = "" if connecting or not self.state else self.state.message
        return ClusterView(
            self.name, self._hub.identity.origin, trouble, synced=False, has_agent=connecting
        )

    def contact(self, site: ClusterView) -> Contact:
        blind = self.session is not None and not site.synced
        return Contact(self.heard, self.removed, self._connected if blind else None)

    async def run(self) -> NoReturn:
        while True:
            with anyio.CancelScope() as self._attempt:
                if isinstance(self._kubeconfig, bytes):
                    await self._stay_connected(self._kubeconfig)
                else:
                    self._become(self._kubeconfig)
                await anyio.sleep_forever()

    async def _stay_connected(self, kubeconfig: bytes) -> None:
        credentials = credentials_in(kubeconfig, self._context)
        if isinstance(credentials, Why):
            return self._become(credentials)
        self._last_usable, delay = kubeconfig, _FIRST_DELAY
        async with self._connect(credentials) as transport:
            context = self._context
            metered = MeteredTransport(transport, context.metrics, self.name)
            client = Client(metered, context.cluster.client.may_write, context.load)
            while True:
                began = anyio.current_time()
                try:
                    failure = await self._serve(Cluster(client))
                finally:
                    self._set_link(None)
                delay = _FIRST_DELAY if self.state == CONNECTED else min(2 * delay, _MAX_DELAY)
                self._become(Why("ClientConnectionFailed", failure))
                await anyio.sleep_until(max(began + delay, anyio.current_time() + _FIRST_DELAY))

    async def _serve(self, cluster: Cluster) -> str:
        """Until the connection fails, and then says how. The next one starts from fresh lists."""
        on_news = partial(self._on_state_change, self.name)
        session = RemoteSession(self.name, cluster, self._hub, self._context, self._hear, on_news)

        async def connect() -> None:
            await cluster.watchers[Workload].relist()
            self._connected = self._context.clock()
            self._set_link(session)
            self._become(CONNECTED)
            for part in (cluster, session):
                tasks.start_soon(part.run)

        try:
            await self._ping(cluster)
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(connect)
                tasks.start_soon(self._keep_pinging, cluster)
        except* KubeError as failures:
            failure = first_of(failures)
        if isinstance(failure, NotFound):
            return ": ".join(NO_CRD)
        return str(failure)

    async def _keep_pinging(self, cluster: Cluster) -> NoReturn:
        """A watch cannot tell a quiet cluster from a dead one."""
        while True:
            await anyio.sleep(_PING_SECONDS)
            await self._ping(cluster)
            if isinstance(problem := cluster.watchers[Workload].problem, Refused):
                raise problem

    async def _ping(self, cluster: Cluster) -> None:
        await cluster.client.ping(Workload, PING_TIMEOUT)
        self._hear()

    def _hear(self) -> None:
        self.heard = self._context.clock()

    def _set_link(self, session: RemoteSession | None) -> None:
        if session is not self.session:
            self.session = session
            self._on_state_change(self.name)

    def _become(self, state: Why | None) -> None:
        if state and state != self.state:
            level = logging.INFO if state == CONNECTED else logging.WARNING
            log.log(level, "%s", state.message, extra={"fields": {"cluster": self.name}})
            self.state = state
            self._on_state_change(self.name)
