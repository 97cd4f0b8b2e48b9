"""How a command fails: with one line that says what is wrong and the way out."""

from typing import NoReturn

DEBUG = "HUBQ_DEBUG"


class Failure(Exception):
    pass


def fail(message: str) -> NoReturn:
    raise SystemExit(f"hubq: {one_line(message)}") from None


def one_line(text: str) -> str:
    """Make text safe for a terminal, whoever wrote it."""
    return "".join(each if each.isprintable() else "?" for each in " ".join(text.split()))
