"""The one controller loop: a queue of keys, each reconciled by one task at a time."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Hashable, Mapping
from typing import Generic, NoReturn, TypeVar

import anyio
import msgspec

from dispatcher.kube.errors import KubeError, Stale
from dispatcher.kube.rush import Rush

log = logging.getLogger(__name__)

K = TypeVar("K", bound=Hashable)

_FIRST_DELAY = 0.05
_LONGEST_DELAY = 10.0
# What one object's content can cause, such as a time in the year 9999. Any other error is a bug.
_MALFORMED = (msgspec.ValidationError, OverflowError)


class Controller(Generic[K]):
    def __init__(
        self,
        name: str,
        reconcile: Callable[[K], Awaitable[None]],
        concurrency: int = 1,
        log_fields: Callable[[K], Mapping[str, str]] = lambda key: {},
        rush: Rush | None = None,
    ) -> None:
        """`rush` is told how long each key has waited for a task."""
        self._rush = rush
        self._log_fields = log_fields
        self._name = name
        self._reconcile = reconcile
        self._concurrency = concurrency
        self._queue: asyncio.Queue[tuple[K, float]] = asyncio.Queue()
        self._wanted: set[K] = set()
        self._busy: set[K] = set()
        # Each with when it is due, which uvloop's handle cannot say if that is at once.
        self._timers: dict[K, tuple[float, asyncio.Handle]] = {}
        self._failures: dict[K, int] = {}

    def wake(self, key: K) -> None:
        if key not in self._wanted:
            self._wanted.add(key)
            if key not in self._busy:
                self._enqueue(key)

    def wake_in(self, key: K, seconds: float) -> None:
        """A key has one timer, and the earlier one wins."""
        loop = asyncio.get_running_loop()
        due = loop.time() + seconds
        if key not in self._timers or due < self._timers[key][0]:
            self.cancel_timer(key)
            self._timers[key] = due, loop.call_at(due, self._ring, key)

    def cancel_timer(self, key: K) -> None:
        if key in self._timers:
            self._timers.pop(key)[1].cancel()

    async def run(self) -> None:
        async with anyio.create_task_group() as tasks:
            for _ in range(self._concurrency):
                tasks.start_soon(self._work)

    def _enqueue(self, key: K) -> None:
        self._queue.put_nowait((key, asyncio.get_running_loop().time() if self._rush else 0))

    def _ring(self, key: K) -> None:
        del self._timers[key]
        self.wake(key)

    async def _work(self) -> NoReturn:
        while True:
            key, since = await self._queue.get()
            if self._rush:
                self._rush.note_wait(asyncio.get_running_loop().time() - since)
            self._wanted.remove(key)
            self._busy.add(key)
            try:
                await self._reconcile(key)
                self._failures.pop(key, None)
            except (KubeError, *_MALFORMED) as error:
                self._retry(key, error)
            finally:
                self._busy.remove(key)
                if key in self._wanted:
                    self._enqueue(key)
            await asyncio.sleep(0)  # a full queue must not starve leases and webhooks

    def _retry(self, key: K, error: Exception) -> None:
        failures = self._failures[key] = self._failures.get(key, 0) + 1
        if not isinstance(error, Stale):
            log.warning(
                "%s %s: %s", self._name, key, error, extra={"fields": self._log_fields(key)}
            )
        self.wake_in(key, min(_FIRST_DELAY * 2 ** min(failures - 1, 16), _LONGEST_DELAY))
