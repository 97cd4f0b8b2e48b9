"""Publishes the summary of this worker's nodes, when it has changed and at most once a second."""

import logging

import anyio

from dispatcher.api import names
from dispatcher.api.actions import Create, Update
from dispatcher.api.meta import Metadata
from dispatcher.api.nodes import NodesLease
from dispatcher.api.queues import AdmissionCheck, ResourceFlavor
from dispatcher.api.topology import Topology
from dispatcher.control.context import Context
from dispatcher.control.nodes.holds import HoldController
from dispatcher.control.nodes.watcher import NodeWatcher
from dispatcher.queueing.cache import Cache
from dispatcher.queueing.nodes.hosts import Host
from dispatcher.queueing.nodes.summary import summarise

log = logging.getLogger(__name__)

_PERIOD_SECONDS = 1


class SummaryPublisher:
    def __init__(
        self, context: Context, cache: Cache, watcher: NodeWatcher, holds: HoldController
    ) -> None:
        self._context = context
        self._cache = cache
        self._leases = context.cluster.cache(NodesLease)
        self._summary: str | None = None
        # Each node and its room as the summary has them.
        self._told: dict[str, tuple[Host, dict[str, int]]] = {}
        self._queue = context.controllers.add("node summary", self._publish)
        watcher.listeners.append(self._enqueue)
        cache.listeners.append(lambda *_: self._enqueue())
        self._leases.listen(lambda *_: self._enqueue())
        holds.listeners.append(self._outdate)
        for kind in (ResourceFlavor, Topology, AdmissionCheck):
            context.cluster.cache(kind).listen(lambda *_: self._outdate())

    def _outdate(self) -> None:
        self._summary = None
        self._enqueue()

    def _enqueue(self) -> None:
        if self._cache.setup.nodes:
            self._queue.enqueue_after(None, _PERIOD_SECONDS)

    async def _publish(self, _: None) -> None:
        summary, stored = self._current(), self._leases.named(names.NODES_LEASE)
        if stored and stored.annotations.get(names.NODE_SUMMARY) == summary:
            return
        if not summary:
            log.warning("the nodes are too many to summarise, so hubs go by quota alone")
        lease = stored or NodesLease(
            metadata=Metadata(names.NODES_LEASE, self._context.config.namespace)
        )
        lease = lease.with_annotation(names.NODE_SUMMARY, summary)
        try:
            await self._context.cluster.perform(Update(lease) if stored else Create(lease))
        finally:
            await anyio.sleep(_PERIOD_SECONDS)

    def _current(self) -> str:
        """Look only at the nodes that were touched. Most changes leave the summary as it is."""
        nodes = self._cache.setup.nodes
        assert nodes is not None
        hosts = nodes.settle().hosts
        for name in nodes.touched:
            now = (hosts[name], dict(hosts[name].base)) if name in hosts else None
            if self._told.pop(name, None) != now:
                self._summary = None
            if now:
                self._told[name] = now
        nodes.touched.clear()
        if self._summary is None:
            self._summary = summarise(
                list(hosts.values()), self._cache.setup, self._cache.nodes.hold
            )
        return self._summary
