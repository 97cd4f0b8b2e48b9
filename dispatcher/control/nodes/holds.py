"""Keeps nodes of this cluster for the first Workload that waits for them."""

from collections.abc import Callable

from dispatcher.control.admission import Admitter
from dispatcher.control.context import Context
from dispatcher.control.nodes.watcher import NodeWatcher
from dispatcher.queueing.nodes import gangs, holds
from dispatcher.queueing.nodes.holds import Hold, Planner

_BATCH_SECONDS = 1
_MAX_PLANS = 8


class HoldController:
    def __init__(self, context: Context, admitter: Admitter, watcher: NodeWatcher) -> None:
        self.listeners: list[Callable[[], None]] = []
        self._clock = context.clock
        self._admitter = admitter
        self._cache = admitter.scheduler.cache
        self._queue = context.controllers.add("hold", self._reconcile)
        watcher.listeners.append(self._enqueue)
        self._cache.listeners.append(lambda *_: self._enqueue())

    def _enqueue(self) -> None:
        if self._cache.setup.nodes:
            self._queue.enqueue_after(None, _BATCH_SECONDS)

    async def _reconcile(self, _: None) -> None:
        cache, now = self._cache, self._clock()
        if (hold := self._choose()) != cache.nodes.hold:
            cache.nodes.hold = hold
            cache.nodes.on_room()
            self._admitter.wake()
            for listener in self.listeners:
                listener()
        if hold:
            self._queue.enqueue_after(None, (hold.expires - now).total_seconds())

    def _choose(self) -> Hold | None:
        cache, setup = self._cache, self._cache.setup
        queues = list(cache.trees.queues.values())
        placing = (
            q for q in queues if q.buckets and q.object and gangs.uses_nodes(q.object, setup)
        )
        buckets = (
            each for queue in placing if not cache.fault(queue) for each in queue.buckets.values()
        )
        for bucket in holds.in_order(buckets, setup)[:_MAX_PLANS]:
            holders = (each for queue in queues for each in queue.holders.values())
            planner = Planner(
                bucket.waiters[0].workload, bucket.queue, setup, holders, self._clock()
            )
            if plan := planner.plan(cache.nodes.hold):
                return holds.within_its_right(plan.hold, bucket, setup)
        return None
