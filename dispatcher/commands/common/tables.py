"""Draws tables that fit the terminal, or else 80 columns. A long cell goes on in the next line.

Rich would take seconds for the thousands of rows that `hubq jobs` can have.
"""

import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest

from dispatcher.commands.common.errors import one_line

# An empty cell is shown as a dash, and this one as nothing.
BLANK = " "

_GAP = 2
_NARROWEST = 6
# A cell is broken after a space or a comma, if that is enough.
_PIECE = re.compile(r"[^ ,]*[ ,]?")


def table(headings: Sequence[str], rows: Iterable[Sequence[object]], *, fit: bool = True) -> str:
    cells = [headings, *rows]
    widths = widths_for(cells, fit=fit)
    return "\n".join(row(each, widths) for each in cells)


def widths_for(cells: Sequence[Sequence[object]], *, fit: bool = True) -> list[int]:
    columns = list(zip(*map(_texts, cells), strict=True))
    widths = [max(map(len, each)) for each in columns]
    room = shutil.get_terminal_size().columns - _GAP * (len(widths) - 1)
    if fit and sum(widths) > room:
        unbroken = [
            max(len(p.rstrip()) for c in set(each) for p in _PIECE.findall(c)) for each in columns
        ]
        for least in (unbroken, [_NARROWEST] * len(widths)):
            while sum(widths) > room and (
                wide := [n for n, w in enumerate(widths) if w > least[n]]
            ):
                widths[max(wide, key=widths.__getitem__)] -= 1
    return widths


def row(cells: Sequence[object], widths: Sequence[int]) -> str:
    """Draw one row, as under a table that has been printed."""
    return "\n".join(_lines(_texts(cells), widths))


def _texts(cells: Sequence[object]) -> list[str]:
    return ["-" if cell in (None, "") else one_line(str(cell)) for cell in cells]


def _lines(texts: Sequence[str], widths: Sequence[int]) -> Iterator[str]:
    for parts in zip_longest(*map(_wrapped, texts, widths), fillvalue=""):
        yield (" " * _GAP).join(map(str.ljust, parts, widths)).rstrip()


def _wrapped(text: str, width: int) -> list[str]:
    if len(text) <= width:
        return [text]
    lines = [""]
    for piece in _PIECE.findall(text):
        if lines[-1] and len((lines[-1] + piece).rstrip()) > width:
            lines.append("")
        lines[-1] += piece
        while len(lines[-1].rstrip()) > width:
            cut = max(lines[-1].rfind(mark, 0, width) for mark in "-/=") + 1 or width
            lines[-1:] = lines[-1][:cut], lines[-1][cut:]
    return [each.rstrip() for each in lines]
