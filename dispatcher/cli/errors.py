"""How a command fails: with one line, and no traceback."""

import os
import sys
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NoReturn

from typer.core import TyperGroup
from typer.exceptions import TyperException

from dispatcher.commands.target import Failure, Target, one_line

if TYPE_CHECKING:
    from dispatcher.commands.session import Session

_DEBUG = "HUBQ_DEBUG"


class Commands(TyperGroup):
    def main(self, *arguments: Any, **options: Any) -> NoReturn:
        options["standalone_mode"] = False
        try:
            sys.exit(super().main(*arguments, **options))
        except TyperException as misuse:
            print(_about(misuse), file=sys.stderr)
            sys.exit(misuse.exit_code)
        except Exception as bug:
            if os.environ.get(_DEBUG):
                raise
            _fail(f"unexpected {type(bug).__name__}: set {_DEBUG}=1 to see where, and report it")


def _about(misuse: TyperException) -> str:
    message, context = misuse.format_message(), getattr(misuse, "ctx", None)
    if message.startswith("Usage:"):  # a group that was given no command
        return message
    way_out = f"; see `{context.command_path} --help`" if context else ""
    return f"hubq: {one_line(message).rstrip('.')}{way_out}"


def _fail(message: str) -> NoReturn:
    raise SystemExit(f"hubq: {one_line(message)}") from None


@contextmanager
def explained(*expected: type[Exception]) -> Iterator[None]:
    from dispatcher.kube.tasks import first_of

    try:
        yield
    except* expected as failures:
        _fail(str(first_of(failures)))


def run(command: Callable[[], Coroutine[None, None, None]]) -> None:
    import logging

    import anyio

    from dispatcher.commands.session import with_way_out
    from dispatcher.kube.errors import KubeError
    from dispatcher.kube.tasks import first_of

    logging.disable(logging.NOTSET if os.environ.get(_DEBUG) else logging.CRITICAL)
    try:
        anyio.run(command)
    except (BaseExceptionGroup, Failure, KubeError) as failures:
        match first_of(failures):
            case Failure() as failure:
                _fail(str(failure))
            case KubeError() as error:
                _fail(with_way_out(error))
            case other:
                raise other from None


def run_on(target: Target, command: Callable[["Session"], Awaitable[None]]) -> None:
    from dispatcher.commands.session import opened

    async def connected() -> None:
        async with opened(target) as session:
            await command(session)

    run(connected)
