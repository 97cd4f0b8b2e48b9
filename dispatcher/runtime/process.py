"""Runs a manager or an agent: its caches, its election, its servers and its controllers."""

import logging
import socket
import ssl
from collections.abc import Callable, Coroutine
from contextlib import AsyncExitStack
from typing import NamedTuple

import anyio
from aiohttp.web import RouteDef
from tenacity import AsyncRetrying, retry_if_exception_type, wait_fixed

from dispatcher.api import names
from dispatcher.api.config import Configuration, address
from dispatcher.api.meta import Key
from dispatcher.control.catch_up import catch_up
from dispatcher.control.context import Context
from dispatcher.control.crds import check_declared_kinds
from dispatcher.control.leadership import Leadership
from dispatcher.kube.cluster import Cluster
from dispatcher.kube.election import Election
from dispatcher.kube.errors import KubeError
from dispatcher.runtime import servers
from dispatcher.runtime.certificates import CertificateController
from dispatcher.webhook.handler import WebhookHandler
from dispatcher.webhook.scope import ScopeController

log = logging.getLogger(__name__)


_RESIGN_SECONDS = 2


def _insisting() -> AsyncRetrying:
    return AsyncRetrying(anyio.sleep, wait=wait_fixed(1), retry=retry_if_exception_type(KubeError))


class Role(NamedTuple):
    """What sets a manager apart from an agent."""

    program: names.Program
    # This declares the caches that only this role needs.
    watch: Callable[[Cluster, Configuration], None]
    # This is called once the caches are full. It runs the controllers once this replica leads.
    run: Callable[[Context, Leadership], Coroutine[None, None, None]]
    # What every replica serves beside the webhook, under the same TLS settings.
    routes: Callable[[Context, ssl.SSLContext], list[RouteDef]] = lambda context, tls: []


class Replica:
    """Fills the caches, and runs the controllers once it leads. The simulator runs this alone."""

    def __init__(self, role: Role, context: Context, host: str) -> None:
        self._role = role
        self._context = context
        self._election: Election | None = None
        self.leadership = Leadership()
        role.watch(context.cluster, context.config)
        client, settings = context.cluster.client, context.config.leader_election
        if settings.leader_elect:
            lease = Key(context.config.lease_namespace, settings.resource_name or role.program)
            identity = f"{role.program}_{host}_{context.random.getrandbits(32):08x}"
            self._election = Election(client, context.clock, lease, identity, settings)

    async def run(self) -> None:
        """Run until cancelled, or raise LeadershipLost."""
        cluster, election = self._context.cluster, self._election
        try:
            async with anyio.create_task_group() as tasks:
                if election:
                    await tasks.start(election.run)
                standing_by = election is not None and not election.won.is_set()
                tasks.start_soon(cluster.run)
                await cluster.synced()
                tasks.start_soon(self._role.run, self._context, self.leadership)
                if election and standing_by:
                    await election.won.wait()
                self.leadership.is_won.set()
                if standing_by:
                    await _insisting()(catch_up, self._context)
                self._context.metrics.role = "leader" if election else "standalone"
                self.leadership.has_begun.set()
                self.leadership.is_warm.set()
        finally:
            if election and election.won.is_set():
                with anyio.move_on_after(_RESIGN_SECONDS, shield=True):
                    await election.resign()


class Process:
    """A replica with its probes, metrics and webhook."""

    def __init__(self, role: Role, context: Context) -> None:
        self._role = role
        self._context = context
        self._serving = False
        self._replica = Replica(role, context, socket.gethostname())
        self._certificates = CertificateController(context, role.program)
        ScopeController(context)

    async def run(self) -> None:
        """Run until cancelled, or raise LeadershipLost."""
        async with AsyncExitStack() as stack:
            await self._listen(stack)
            await _insisting()(
                check_declared_kinds, self._context.cluster.client, self._context.config
            )
            async with anyio.create_task_group() as tasks:
                for part in (self._replica.run, self._certificates.run, self._become_ready):
                    tasks.start_soon(part)

    async def _listen(self, stack: AsyncExitStack) -> None:
        context, config = self._context, self._context.config
        webhook = WebhookHandler(context, on_hub=self._role.program == names.MANAGER)
        for server in (
            servers.serving(
                "health.healthProbeBindAddress",
                address(config.health.health_probe_bind_address),
                servers.probe_routes(config.health, self._unready),
            ),
            servers.serving(
                "metrics.bindAddress",
                address(config.metrics.bind_address),
                servers.metrics_routes(context.metrics),
            ),
            servers.serving(
                "webhook.port",
                (config.webhook.host, config.webhook.port),
                servers.webhook_routes(webhook.review)
                + self._role.routes(context, self._certificates.tls),
                self._certificates.tls,
            ),
        ):
            await stack.enter_async_context(server)

    async def _become_ready(self) -> None:
        await self._context.cluster.synced()
        await self._certificates.serving.wait()
        while not await servers.webhook_answers(self._context.config.webhook, self._certificates):
            log.warning("the webhook does not answer yet")
            await anyio.sleep(1)
        self._serving = True
        # A rolling upgrade stops the leader as soon as its successor is ready.
        await self._replica.leadership.is_warm.wait()
        log.info("ready")

    def _unready(self) -> str:
        for kind, watcher in self._context.cluster.watchers.items():
            if not watcher.synced.is_set():
                return f"cannot list {kind.resource.plural} yet: {watcher.problem or 'no answer'}"
        if not self._serving:
            return "the webhook does not answer yet"
        return "" if self._replica.leadership.is_warm.is_set() else "still listing the workers"
