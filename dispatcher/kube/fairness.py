"""Shares a limit on concurrent work among namespaces, so that none can use all of it up."""

import asyncio
from collections import Counter, deque
from typing import Generic, TypeVar

T = TypeVar("T")

_MAX_OVERCOMMIT = 4


class FairLimit:
    """One namespace may take the whole limit. Each other one still gets its share on top."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._total = 0
        self._held: Counter[str] = Counter()

    @property
    def is_exhausted(self) -> bool:
        return self._total >= _MAX_OVERCOMMIT * self._limit

    def try_acquire(self, namespace: str) -> bool:
        sharers = len(self._held) + (namespace not in self._held)
        below_share = self._held[namespace] < max(1, self._limit // sharers)
        if granted := self._total < self._limit or (below_share and not self.is_exhausted):
            self._held[namespace] += 1
            self._total += 1
        return granted

    def release(self, namespace: str) -> None:
        self._total -= 1
        self._held[namespace] -= 1
        if not self._held[namespace]:
            del self._held[namespace]


class FairQueue(Generic[T]):
    """Hands out the items of each namespace in turn, as many at once as a FairLimit allows."""

    def __init__(self, limit: int) -> None:
        self._limit = FairLimit(limit)
        self._waiting: dict[str, deque[T]] = {}
        self._ready: asyncio.Queue[tuple[str, T]] = asyncio.Queue()

    def put(self, namespace: str, item: T) -> None:
        self._waiting.setdefault(namespace, deque()).append(item)
        self._hand_out()

    async def get(self) -> tuple[str, T]:
        """Return the next item. It counts against its namespace until `done` is called."""
        return await self._ready.get()

    def done(self, namespace: str) -> None:
        self._limit.release(namespace)
        self._hand_out()

    def _hand_out(self) -> None:
        while not self._limit.is_exhausted:
            namespace = next(filter(self._limit.try_acquire, self._waiting), None)
            if namespace is None:
                return
            items = self._waiting.pop(namespace)
            self._ready.put_nowait((namespace, items.popleft()))
            if items:
                self._waiting[namespace] = items
