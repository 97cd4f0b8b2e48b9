"""Running a program's main task."""

import signal
from collections.abc import Callable, Coroutine

import anyio


def run_until_signalled(main: Callable[[], Coroutine[None, None, None]]) -> None:
    """SIGTERM and SIGINT cancel it, so that it unwinds."""

    async def guarded() -> None:
        with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(main)
                await anext(signals)
                tasks.cancel_scope.cancel()

    anyio.run(guarded, backend_options={"use_uvloop": True})


def first_of(failure: BaseException) -> BaseException:
    """Task groups wrap what goes wrong in them, once for each level."""
    while isinstance(failure, BaseExceptionGroup):
        failure = failure.exceptions[0]
    return failure
