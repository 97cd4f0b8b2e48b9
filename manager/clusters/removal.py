"""Completes `hubq leave`: once the worker is clean, it deletes the hub's account there."""

from collections.abc import Mapping
from contextlib import suppress

from dispatcher.api import conditions, names
from dispatcher.api.actions import UpdateStatus
from dispatcher.api.conditions import Why
from dispatcher.api.meta import Key
from dispatcher.api.multikueue import MultiKueueCluster
from dispatcher.api.reports import KEPT, LEFT
from dispatcher.control.context import Context
from dispatcher.install import account
from dispatcher.kube.errors import Conflict
from dispatcher.placement.managed.settings import pool_name
from manager.clusters.credentials import Connector, ShortConnections
from manager.dispatch.views import Views
from manager.managed import cleanup

_RECHECK_SECONDS = 0.5
# With these limits, the namespaces that stay fit in a condition.
_MAX_NAMED = 100
_MAX_REASON = 200


class RemovalController:
    def __init__(self, context: Context, views: Views, connect: Connector) -> None:
        self._context = context
        self._views = views
        self._connections = ShortConnections(context, connect)
        self._queue = context.controllers.add("departure", self._reconcile, 4)
        self._clusters = context.cluster.cache(MultiKueueCluster)
        self._clusters.on_change(lambda cluster: self._queue.enqueue(cluster.name))

    async def _reconcile(self, name: str) -> None:
        cluster = self._clusters.named(name)
        if cluster is None:
            return None
        has_left = conditions.holding(cluster.status.conditions, LEFT) is not None
        if names.LEAVE not in cluster.annotations:
            return await self._say(name, left=False) if has_left else None
        if has_left:
            return None
        session = self._views.connections.session(name)
        if name in self._views.workloads.by_cluster or not (session and session.is_clean):
            return self._queue.enqueue_after(name, _RECHECK_SECONDS)
        kept = await self._remove_pool(cluster)
        await self._give_up_account(cluster)
        await self._say(name, left=True, kept=kept)

    async def _remove_pool(self, cluster: MultiKueueCluster) -> dict[str, str]:
        """Return the namespaces that stay, each with the reason."""
        session = self._views.connections.session(cluster.name)
        if names.MANAGED_WORKER not in cluster.annotations:
            return {}
        if session and session.managed:
            raise Conflict("its session would make the pool again")
        async with self._connections.to(cluster) as worker:
            return await cleanup.remove_all(
                worker, pool_name(self._views.identity.uid, cluster.name)
            )

    async def _give_up_account(self, cluster: MultiKueueCluster) -> None:
        if name := cluster.annotations.get(names.ACCOUNT):
            async with self._connections.to(cluster) as worker:
                anchor = await worker.get(account.Anchor, Key("", name))
                if anchor and account.is_from_join(anchor):
                    await worker.delete(anchor)

    async def _say(self, name: str, *, left: bool, kept: Mapping[str, str] = {}) -> None:
        """Set or clear the condition Left. It retries, since the worker cannot be asked again."""
        while cluster := self._clusters.named(name):
            said = conditions.without(conditions.without(cluster.status.conditions, LEFT), KEPT)
            if kept:
                named = {name: kept[name][:_MAX_REASON] for name in list(kept)[:_MAX_NAMED]}
                said = conditions.recording(said, KEPT, named, self._context.clock())
            if left:
                why = Why("Left", "Nothing of the hub's is left there")
                said = conditions.updated(said, LEFT, True, why, self._context.clock())
            with suppress(Conflict):
                changed = cluster.but(status=cluster.status.but(conditions=said))
                return await self._context.cluster.perform(UpdateStatus(changed))
