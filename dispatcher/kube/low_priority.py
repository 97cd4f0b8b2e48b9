"""A second lane into a controller, so that work which can wait never crowds out the rest."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

import anyio

from dispatcher.kube.controller import Controller
from dispatcher.kube.load import LoadMonitor

K = TypeVar("K", bound=Hashable)

_AT_ONCE = 4
_MAX_DEFER_SECONDS = 2


class LowPriorityQueue(Generic[K]):
    def __init__(
        self,
        enqueue: Callable[[K], None],
        load: LoadMonitor,
        namespace_of: Callable[[K], str] = lambda key: "",
    ) -> None:
        self._enqueue = enqueue
        self._load = load
        self._lane: Controller[K] = Controller(
            "leisure", self._invite, _AT_ONCE, namespace_of=namespace_of
        )
        self._asking: set[K] = set()
        self._invited: dict[K, anyio.Event] = {}

    async def run(self) -> None:
        await self._lane.run()

    def enqueue_after(self, key: K, seconds: float = 0) -> None:
        """For a turn, no sooner than this."""
        if key not in self._asking:
            self._asking.add(key)
            if seconds:
                self._lane.enqueue_after(key, seconds)
            else:
                self._lane.enqueue(key)

    def withdraw(self, key: K) -> None:
        self._asking.discard(key)
        self._lane.cancel_timer(key)

    @contextmanager
    def turn(self, key: K) -> Iterator[bool]:
        """Goes around each reconcile, and says whether the key has its turn."""
        invitation = self._invited.pop(key, None)
        try:
            yield invitation is not None
        finally:
            if invitation:
                invitation.set()

    async def _invite(self, key: K) -> None:
        if key in self._asking:
            await self._load.wait_while_overloaded(_MAX_DEFER_SECONDS)
        if key in self._asking:
            self._asking.remove(key)
            over = self._invited[key] = anyio.Event()
            self._enqueue(key)
            await over.wait()
