"""What every command is given, and how it fails. Light enough to be imported for --help."""

from pathlib import Path
from typing import NamedTuple


class Target(NamedTuple):
    kubeconfig: Path | None = None
    context: str | None = None
    # Those that chose it, for an error.
    flags: str = "--kubeconfig and --context"


class Failure(Exception):
    """The message says what is wrong, and the way out."""


def one_line(text: str) -> str:
    """Safe for a terminal, whoever wrote it."""
    return "".join(each if each.isprintable() else "?" for each in " ".join(text.split()))
