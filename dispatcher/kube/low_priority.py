"""A queue in front of a work queue, so that work which can wait never crowds out the rest."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

import anyio

from dispatcher.kube.controller import Controllers, WorkQueue
from dispatcher.kube.load import LoadMonitor

K = TypeVar("K", bound=Hashable)

_CONCURRENCY = 4
_MAX_DEFER_SECONDS = 2


class LowPriorityQueue(Generic[K]):
    """Passes a few keys at a time on to the main queue, when the process is not overloaded."""

    def __init__(self, main: WorkQueue[K], load: LoadMonitor, controllers: Controllers) -> None:
        self._main = main
        self._load = load
        self._queue = controllers.add("deferred", self._pass_on, _CONCURRENCY, main.namespace_of)
        self._waiting: set[K] = set()
        self._passed_on: dict[K, anyio.Event] = {}

    def enqueue_after(self, key: K, seconds: float = 0) -> None:
        if key not in self._waiting:
            self._waiting.add(key)
            if seconds:
                self._queue.enqueue_after(key, seconds)
            else:
                self._queue.enqueue(key)

    def withdraw(self, key: K) -> None:
        self._waiting.discard(key)
        self._queue.cancel_timer(key)

    @contextmanager
    def turn(self, key: K) -> Iterator[bool]:
        """Wrap a reconcile, and yield whether it may make the key's low-priority writes."""
        done = self._passed_on.pop(key, None)
        try:
            yield done is not None
        finally:
            if done:
                done.set()

    async def _pass_on(self, key: K) -> None:
        if key in self._waiting:
            await self._load.wait_while_overloaded(_MAX_DEFER_SECONDS)
        if key in self._waiting:
            self._waiting.remove(key)
            done = self._passed_on[key] = anyio.Event()
            self._main.enqueue(key)
            await done.wait()
