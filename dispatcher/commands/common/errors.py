"""How a command fails: with one line that says what is wrong and the way out."""

import sys
from typing import NoReturn

DEBUG = "HUBQ_DEBUG"


class Failure(Exception):
    def __init__(self, message: str, exit_code: int = 1) -> None:
        super().__init__(message)
        self.exit_code = exit_code


def fail(message: str, exit_code: int = 1) -> NoReturn:
    line = f"hubq: {one_line(message)}"
    if exit_code != 1:
        print(line, file=sys.stderr)
    raise SystemExit(line if exit_code == 1 else exit_code) from None


def one_line(text: str) -> str:
    """Make text safe for a terminal, whoever wrote it."""
    joined = " ".join(text.split())
    return (
        joined if joined.isprintable() else "".join(c if c.isprintable() else "?" for c in joined)
    )
