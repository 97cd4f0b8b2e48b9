"""Tells when a process is behind with its work, so that what only informs people can wait."""

import math

import anyio

# A key that waits this long for a task shows a backlog.
_LONG_WAIT = 0.2
_CALM_AFTER = 1.0


class Rush:
    def __init__(self) -> None:
        self._until = -math.inf

    @property
    def is_on(self) -> bool:
        return anyio.current_time() < self._until

    def note_wait(self, seconds: float) -> None:
        if seconds > _LONG_WAIT:
            self._until = anyio.current_time() + _CALM_AFTER

    async def give_way(self, seconds: float) -> None:
        """Until the rush is over, but no longer than this."""
        deadline = anyio.current_time() + seconds
        while anyio.current_time() < (until := min(self._until, deadline)):
            await anyio.sleep(max(until - anyio.current_time(), 0.01))
