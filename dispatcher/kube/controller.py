"""The one controller loop: a queue of keys, each reconciled by one task at a time."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable, Mapping
from typing import Generic, NoReturn, TypeVar

import anyio
from anyio.abc import TaskGroup

from dispatcher.kube import failures
from dispatcher.kube.errors import Conflict
from dispatcher.kube.fairness import FairQueue
from dispatcher.kube.load import LoadMonitor

K = TypeVar("K", bound=Hashable)

_FIRST_DELAY = 0.05
_MAX_DELAY = 10.0


class Controller(Generic[K]):
    def __init__(
        self,
        name: str,
        reconcile: Callable[[K], Awaitable[None]],
        concurrency: int = 1,
        log_fields: Callable[[K], Mapping[str, str]] = lambda key: {},
        load: LoadMonitor | None = None,
        namespace_of: Callable[[K], str] = lambda key: "",
    ) -> None:
        """`load` is told how long each key has waited. Namespaces share `concurrency` fairly."""
        self._namespace_of = namespace_of
        self._load = load
        self._log_fields = log_fields
        self._name = name
        self._reconcile = reconcile
        self._queue: FairQueue[tuple[K, float]] = FairQueue(concurrency)
        self._idle_tasks = 1
        self._wanted: set[K] = set()
        self._busy: set[K] = set()
        # Each with when it is due, which uvloop's handle cannot say if that is at once.
        self._timers: dict[K, tuple[float, asyncio.Handle]] = {}
        self._failures: dict[K, int] = {}
        # The namespaces whose last reconcile failed. Their keys wait, but not for want of CPU.
        self._failing: set[str] = set()

    def enqueue(self, key: K) -> None:
        if key not in self._wanted:
            self._wanted.add(key)
            if key not in self._busy:
                self._push(key)

    def enqueue_after(self, key: K, seconds: float) -> None:
        """A key has one timer, and the earlier one wins."""
        loop = asyncio.get_running_loop()
        due = loop.time() + seconds
        if key not in self._timers or due < self._timers[key][0]:
            self.cancel_timer(key)
            self._timers[key] = due, loop.call_at(due, self._ring, key)

    def cancel_timer(self, key: K) -> None:
        if key in self._timers:
            self._timers.pop(key)[1].cancel()

    def failures_of(self, key: K) -> int:
        """How many of its reconciles in a row have failed."""
        return self._failures.get(key, 0)

    async def run(self) -> None:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._work, tasks)

    def _push(self, key: K) -> None:
        now = asyncio.get_running_loop().time() if self._load else 0
        self._queue.put(self._namespace_of(key), (key, now))

    def _ring(self, key: K) -> None:
        del self._timers[key]
        self.enqueue(key)

    async def _work(self, tasks: TaskGroup) -> NoReturn:
        """One task is always idle. It is the queue that limits how many keys are in work."""
        while True:
            namespace, (key, since) = await self._queue.get()
            self._idle_tasks -= 1
            if not self._idle_tasks:
                self._idle_tasks += 1
                tasks.start_soon(self._work, tasks)
            if self._load and namespace not in self._failing:
                self._load.record_wait(asyncio.get_running_loop().time() - since)
            await self._attempt(namespace, key)
            await asyncio.sleep(0)  # a full queue must not starve leases and webhooks
            self._idle_tasks += 1
            self._queue.done(namespace)

    async def _attempt(self, namespace: str, key: K) -> None:
        self._wanted.remove(key)
        self._busy.add(key)
        try:
            await self._reconcile(key)
            self._failures.pop(key, None)
            self._failing.discard(namespace)
        except Exception as error:  # even a bug concerns only the key that meets it
            attempts = self._failures[key] = self.failures_of(key) + 1
            if not isinstance(error, Conflict):
                self._failing.add(namespace)
                failures.report(self._name, key, error, self._log_fields(key), attempts)
            self.enqueue_after(key, min(_FIRST_DELAY * 2 ** min(attempts - 1, 16), _MAX_DELAY))
        finally:
            self._busy.remove(key)
            if key in self._wanted:
                self._push(key)
