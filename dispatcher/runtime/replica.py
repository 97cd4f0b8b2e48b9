"""One replica of a manager or an agent, apart from its servers: it fills its caches, and leads."""

import ssl
from collections.abc import Awaitable, Callable
from typing import NamedTuple

import anyio
from aiohttp.web import RouteDef
from tenacity import AsyncRetrying, retry_if_exception_type, wait_fixed

from dispatcher.api import names
from dispatcher.api.config import Configuration
from dispatcher.api.meta import Key
from dispatcher.control.context import Context
from dispatcher.kube.cluster import Cluster
from dispatcher.kube.election import Election
from dispatcher.kube.errors import KubeError

_RESIGN_SECONDS = 2


class Role(NamedTuple):
    """What sets a manager apart from an agent."""

    program: names.Program
    # Asks for the caches that only this role needs.
    watch: Callable[[Cluster, Configuration], None]
    # Runs the controllers, once the caches are full and this replica leads.
    lead: Callable[[Context], Awaitable[None]]
    # What every replica serves beside the webhook, under the same TLS settings.
    routes: Callable[[Context, ssl.SSLContext], list[RouteDef]] = lambda context, tls: []


class Replica:
    def __init__(self, role: Role, context: Context, host: str) -> None:
        self._role = role
        self._context = context
        self._election: Election | None = None
        role.watch(context.cluster, context.config)
        client, settings = context.cluster.client, context.config.leader_election
        if settings.leader_elect:
            lease = Key(context.config.lease_namespace, settings.resource_name or role.program)
            identity = f"{role.program}_{host}_{context.random.getrandbits(32):08x}"
            self._election = Election(client, context.clock, lease, identity, settings)
            client.may_write = self._election.may_write

    async def run(self) -> None:
        """Until it is cancelled, or raises Deposed."""
        cluster, election = self._context.cluster, self._election
        try:
            async with anyio.create_task_group() as tasks:
                if election:
                    await tasks.start(election.run)
                standing_by = election is not None and not election.won.is_set()
                tasks.start_soon(cluster.run)
                await cluster.synced()
                if election and standing_by:
                    await election.won.wait()
                    await self._catch_up()
                self._context.metrics.role = "leader" if election else "standalone"
                await self._role.lead(self._context)
        finally:
            if election and election.won.is_set():
                with anyio.move_on_after(_RESIGN_SECONDS, shield=True):
                    await election.resign()

    async def _catch_up(self) -> None:
        """Quota is counted from the caches, so they must show all that the last leader wrote."""
        insist = AsyncRetrying(
            anyio.sleep, wait=wait_fixed(1), retry=retry_if_exception_type(KubeError)
        )
        await insist(self._context.cluster.catch_up)
