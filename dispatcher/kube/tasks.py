"""Runs a program's main task, and keeps other tasks from holding it up."""

import signal
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable
from typing import TypeVar

import anyio
from anyio.lowlevel import checkpoint

T = TypeVar("T")

_AT_A_TIME = 50


def run_until_signalled(main: Callable[[], Coroutine[None, None, None]]) -> None:
    """Run `main` until SIGTERM or SIGINT, which cancel it so that it unwinds."""

    async def guarded() -> None:
        with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(main)
                await anext(signals)
                tasks.cancel_scope.cancel()

    anyio.run(guarded, backend_options={"use_uvloop": True})


def first_of(failure: BaseException) -> BaseException:
    """Return the first real error in the exception groups that nested task groups raise."""
    while isinstance(failure, BaseExceptionGroup):
        failure = failure.exceptions[0]
    return failure


async def in_turns(items: Iterable[T]) -> AsyncIterator[T]:
    """Yield items, and let other tasks run after every few, so that no Lease or webhook waits."""
    for count, item in enumerate(items, 1):
        yield item
        if count % _AT_A_TIME == 0:
            await checkpoint()
