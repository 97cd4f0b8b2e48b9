"""Prints for the commands. Text from a cluster gets no markup and no control characters."""

import sys
from collections.abc import Iterable, Sequence
from datetime import timedelta

import msgspec

from dispatcher.api.meta import encode_scalar
from dispatcher.api.reports import Allowance
from dispatcher.commands.common.errors import one_line

# An empty cell is shown as a dash, and this one as nothing.
BLANK = " "
# A table is never cut to fit, since its last column may be the one that matters.
_WIDE = 1 << 16
_UNITS = (("d", 86400), ("h", 3600), ("m", 60), ("s", 1))


def say(line: str = "", indent: int = 0) -> None:
    print(" " * indent + one_line(line), flush=True)


def remark(line: str) -> None:
    """Print to standard error, since standard output may go to a program."""
    print(one_line(line), file=sys.stderr, flush=True)


def warn(line: str) -> None:
    remark(f"warning: {line}")


def as_json(value: object) -> str:
    compact = msgspec.json.encode(value, enc_hook=encode_scalar)
    return msgspec.json.format(compact.decode(), indent=2)


def table(headings: Sequence[str], rows: Iterable[Sequence[object]], indent: int = 0) -> str:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    grid = Table(*headings, box=None, pad_edge=False, show_header=any(headings))
    for row in rows:
        grid.add_row(*(Text("-" if cell in (None, "") else one_line(str(cell))) for cell in row))
    console = Console(width=_WIDE, color_system=None)
    with console.capture() as drawn:
        console.print(grid)
    return "\n".join(" " * indent + line.rstrip() for line in drawn.get().splitlines())


def length(span: timedelta) -> str:
    """Format a length of time in the largest unit of which it has at least two."""
    seconds = max(0, int(span.total_seconds()))
    unit, size = next((each for each in _UNITS if seconds >= 2 * each[1]), _UNITS[-1])
    return f"{seconds // size}{unit}"


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def amounts(quota: Iterable[Allowance], side: str) -> str:
    return ",".join(f"{each.resource}={getattr(each, side)}" for each in quota)
