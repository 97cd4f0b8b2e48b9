"""The life of a manager or an agent: fill the caches, serve, lead, and stop cleanly."""

import logging
import socket
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from typing import NamedTuple

import anyio
from anyio.abc import TaskGroup
from tenacity import AsyncRetrying, retry_if_exception_type, wait_fixed

from dispatcher.api import names
from dispatcher.api.config import Configuration, address
from dispatcher.api.meta import Key
from dispatcher.control import servers
from dispatcher.control.certificate import CertificateKeeper
from dispatcher.control.context import Context
from dispatcher.control.webhook import Webhook
from dispatcher.kube.cluster import Cluster
from dispatcher.kube.election import Election
from dispatcher.kube.errors import KubeError

log = logging.getLogger(__name__)

_RESIGN_SECONDS = 2


class Role(NamedTuple):
    """What sets a manager apart from an agent."""

    program: names.Program
    # Asks for the caches that only this role needs.
    watch: Callable[[Cluster, Configuration], None]
    # Runs the controllers, once the caches are full and this replica leads.
    lead: Callable[[Context], Awaitable[None]]


class Process:
    def __init__(self, role: Role, context: Context) -> None:
        self._role = role
        self._context = context
        self._serving = False
        role.watch(context.cluster, context.config)
        self._keeper = CertificateKeeper(context, role.program)
        settings = context.config.leader_election
        lease = Key(context.config.lease_namespace, settings.resource_name or role.program)
        identity = f"{role.program}_{socket.gethostname()}_{context.random.getrandbits(32):08x}"
        election = Election(context.cluster.client, context.clock, lease, identity, settings)
        self._election = election if settings.leader_elect else None

    async def run(self) -> None:
        """Until it is cancelled, or deposed."""
        try:
            async with AsyncExitStack() as stack:
                await self._listen(stack)
                async with anyio.create_task_group() as tasks:
                    await self._start(tasks)
        finally:
            if self._election and self._election.won.is_set():
                with anyio.move_on_after(_RESIGN_SECONDS, shield=True):
                    await self._election.resign()

    async def _listen(self, stack: AsyncExitStack) -> None:
        context, config = self._context, self._context.config
        webhook = Webhook(context, on_hub=self._role.program == names.MANAGER)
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
                servers.webhook_routes(webhook.review),
                self._keeper.tls,
            ),
        ):
            await stack.enter_async_context(server)

    async def _start(self, tasks: TaskGroup) -> None:
        cluster, election = self._context.cluster, self._election
        if election:
            await tasks.start(election.run)
        standing_by = election is not None and not election.won.is_set()
        tasks.start_soon(cluster.run)
        tasks.start_soon(self._keeper.run)
        tasks.start_soon(self._become_ready)
        await cluster.filled()
        if election and standing_by:
            await election.won.wait()
            # Quota is counted from the caches, so they must show all that the last leader wrote.
            insist = AsyncRetrying(
                anyio.sleep, wait=wait_fixed(1), retry=retry_if_exception_type(KubeError)
            )
            await insist(cluster.catch_up)
        await self._role.lead(self._context)

    async def _become_ready(self) -> None:
        await self._context.cluster.filled()
        await self._keeper.serving.wait()
        while not await servers.webhook_answers(self._context.config.webhook, self._keeper):
            log.warning("the webhook does not answer yet")
            await anyio.sleep(1)
        self._serving = True
        log.info("ready")

    def _unready(self) -> str:
        for kind, watcher in self._context.cluster.watchers.items():
            if not watcher.filled.is_set():
                return f"cannot list {kind.resource.plural} yet: {watcher.problem or 'no answer'}"
        return "" if self._serving else "the webhook does not answer yet"
