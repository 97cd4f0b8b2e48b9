"""Timers by key. They share one of the event loop's, since every waiting job has a timer."""

import asyncio
import heapq
import math
from collections.abc import Callable, Hashable
from itertools import count
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)

_MAX_AT_ONCE = 200


class Timers(Generic[K]):
    def __init__(self, on_due: Callable[[K], None]) -> None:
        self._on_due = on_due
        self._due: dict[K, float] = {}
        # An entry that no longer matches `_due` has been cancelled.
        self._heap: list[tuple[float, int, K]] = []
        self._order = count()
        self._next = math.inf
        self._handle: asyncio.Handle | None = None

    def set(self, key: K, seconds: float) -> None:
        """Set the key's timer, unless it is already set to an earlier time."""
        due = asyncio.get_running_loop().time() + seconds
        if due < self._due.get(key, math.inf):
            self._due[key] = due
            heapq.heappush(self._heap, (due, next(self._order), key))
            if len(self._heap) > 2 * len(self._due) + 100:
                self._heap = sorted(e for e in self._heap if self._due.get(e[2]) is e[0])
            if due < self._next:
                self._wake_at(due)

    def cancel(self, key: K) -> None:
        self._due.pop(key, None)

    def _wake_at(self, due: float) -> None:
        if self._handle:
            self._handle.cancel()
        self._next, self._handle = due, asyncio.get_running_loop().call_at(due, self._fire)

    def _fire(self) -> None:
        now = max(self._next, asyncio.get_running_loop().time())
        self._next, self._handle = math.inf, None
        for _ in range(_MAX_AT_ONCE):
            if not self._heap or self._heap[0][0] > now:
                break
            due, _, key = heapq.heappop(self._heap)
            if self._due.get(key) is due:
                del self._due[key]
                self._on_due(key)
        if self._heap:
            self._wake_at(self._heap[0][0])
