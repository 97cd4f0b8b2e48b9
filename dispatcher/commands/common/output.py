"""Prints for the commands. Text from a cluster gets no markup and no control characters."""

import os
import shutil
import sys
import textwrap
from collections.abc import Iterable
from contextvars import ContextVar
from datetime import UTC, datetime, timedelta

import msgspec

from dispatcher.api.meta import encode, encode_scalar
from dispatcher.api.reports import Allowance
from dispatcher.commands.common.errors import one_line

# Whether a command that only reports its steps was given `-o json`.
FOR_PROGRAMS = ContextVar("FOR_PROGRAMS", default=False)

_CLEAR_SCREEN = "\x1b[H\x1b[2J"
_UNITS = (("d", 86400), ("h", 3600), ("m", 60), ("s", 1))


def say(line: str = "", indent: int = 0) -> None:
    if FOR_PROGRAMS.get():
        return record({"message": line})
    print(fitted(line, indent), flush=True)


def record(value: object) -> None:
    """Print one of a stream of JSON values."""
    print(encode(value).decode(), flush=True)


def fitted(line: str, indent: int = 0) -> str:
    """Wrap a sentence for a terminal. In a pipe it stays on one line, for grep."""
    margin = " " * indent
    if not (sys.stdout.isatty() or "COLUMNS" in os.environ):
        return margin + one_line(line)
    width = shutil.get_terminal_size().columns
    return textwrap.fill(
        one_line(line),
        width,
        initial_indent=margin,
        subsequent_indent=f"{margin}  ",
        break_on_hyphens=False,
    )


def redrawn(text: str, is_watched: bool, *, is_first: bool) -> str:
    """Return text that replaces its last version in a terminal, and follows it in a pipe."""
    is_cleared = is_watched and sys.stdout.isatty()
    return (_CLEAR_SCREEN if is_cleared else "" if is_first or not is_watched else "\n") + text


def remark(line: str) -> None:
    """Print to standard error, since standard output may go to a program."""
    print(one_line(line), file=sys.stderr, flush=True)


def warn(line: str) -> None:
    remark(f"warning: {line}")


def as_json(value: object) -> str:
    compact = msgspec.json.encode(value, enc_hook=encode_scalar)
    return msgspec.json.format(compact.decode(), indent=2)


def length(span: timedelta) -> str:
    """Format a length of time in the largest unit of which it has at least two."""
    seconds = max(0, int(span.total_seconds()))
    unit, size = next((each for each in _UNITS if seconds >= 2 * each[1]), _UNITS[-1])
    return f"{seconds // size}{unit}"


def moment(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M} UTC"


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def amounts(quota: Iterable[Allowance], side: str) -> str:
    return ",".join(f"{each.resource}={getattr(each, side)}" for each in quota)
