"""Tells when a process is behind with its work, so that what only informs people can wait."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import anyio
from anyio.lowlevel import checkpoint

# A key that waits this long for a task shows a backlog.
_LONG_WAIT = 0.2
_CALM_AFTER = 1.0


class LoadMonitor:
    def __init__(self) -> None:
        self._until = -math.inf
        self._turns = anyio.Lock()
        self._backlogs = 0

    @property
    def is_overloaded(self) -> bool:
        return self._backlogs > 0 or anyio.current_time() < self._until

    def record_wait(self, seconds: float) -> None:
        if seconds > _LONG_WAIT:
            self._until = anyio.current_time() + _CALM_AFTER

    @contextmanager
    def backlog(self) -> Iterator[None]:
        """Count as overloaded for as long as the block runs."""
        self._backlogs += 1
        try:
            yield
        finally:
            self._backlogs -= 1

    async def pace(self) -> None:
        """Wait before a heavy step, so that each pass of the event loop runs only one of them."""
        asked = anyio.current_time()
        async with self._turns:
            await checkpoint()
        self.record_wait(anyio.current_time() - asked)

    async def wait_while_overloaded(self, seconds: float) -> None:
        """Wait until the overload is over, but no longer than `seconds`."""
        deadline = anyio.current_time() + seconds
        while self.is_overloaded and (now := anyio.current_time()) < deadline:
            until = now + _CALM_AFTER if self._backlogs else self._until
            await anyio.sleep(max(min(until, deadline) - now, 0.01))
