"""An event loop on which time passes only when nothing else can, and a process can be paused."""

import asyncio
import heapq
from contextvars import ContextVar

import anyio

# The process that a callback belongs to. It has `parked`: None, or a list while it is paused.
OWNER = ContextVar("owner", default=None)
MAX_BUSY_TURNS = 50_000


class Livelock(Exception):
    """Work keeps making more work, so time cannot pass."""


class VirtualLoop(asyncio.BaseEventLoop):
    def __init__(self):
        super().__init__()
        self._now, self._busy_turns = 0.0, 0

    def time(self):
        return self._now

    def resume(self, handles):
        self._ready.extend(handles)

    def _write_to_self(self):
        """There is no selector to wake."""

    def _run_once(self):
        ready, timers = self._ready, self._scheduled
        # A moment passes on every turn, or a timer for a time just ahead could be set for ever.
        self._now += 1e-6
        self._busy_turns = self._busy_turns + 1 if ready else 0
        if self._busy_turns == MAX_BUSY_TURNS:
            raise Livelock(f"at {self._now:.2f}s: the processes never come to rest")
        if not ready:
            self._now = max(self._now, timers[0].when())
        while timers and timers[0].when() <= self._now:
            timer = heapq.heappop(timers)
            timer._scheduled = False
            ready.append(timer)
        for _ in range(len(ready)):
            handle = ready.popleft()
            if not handle.cancelled():
                owner = handle._context.get(OWNER)
                if owner and owner.parked is not None:
                    owner.parked.append(handle)
                else:
                    handle._run()


def run(main):
    """An exception in a bare callback fails the run too."""
    errors = []

    def new_loop():
        loop = VirtualLoop()
        loop.set_exception_handler(lambda _, report: errors.append(report))
        return loop

    result = anyio.run(main, backend_options={"loop_factory": new_loop})
    for report in errors:
        raise report.get("exception") or AssertionError(report["message"])
    return result
