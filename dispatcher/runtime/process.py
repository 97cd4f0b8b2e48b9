"""A manager or an agent as a process: a replica, with its probes, metrics and webhook."""

import logging
import socket
from contextlib import AsyncExitStack

import anyio

from dispatcher.api import names
from dispatcher.api.config import address
from dispatcher.control.context import Context
from dispatcher.runtime import servers
from dispatcher.runtime.certificates import CertificateController
from dispatcher.runtime.replica import Replica, Role
from dispatcher.webhook.handler import WebhookHandler

log = logging.getLogger(__name__)


class Process:
    def __init__(self, role: Role, context: Context) -> None:
        self._role = role
        self._context = context
        self._serving = False
        self._replica = Replica(role, context, socket.gethostname())
        self._certificates = CertificateController(context, role.program)

    async def run(self) -> None:
        """Until it is cancelled, or deposed."""
        async with AsyncExitStack() as stack:
            await self._listen(stack)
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
        log.info("ready")

    def _unready(self) -> str:
        for kind, watcher in self._context.cluster.watchers.items():
            if not watcher.synced.is_set():
                return f"cannot list {kind.resource.plural} yet: {watcher.problem or 'no answer'}"
        return "" if self._serving else "the webhook does not answer yet"
