"""The options that commands share, and the checks on their values."""

import re
from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import Annotated, NamedTuple
from urllib.parse import urlsplit

import typer

from dispatcher.api import amounts
from dispatcher.api.duration import Duration

AMOUNT = "[FLAVOR:]RESOURCE=N"

_NAME = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*"
_MAX_NAME = 63


class Target(NamedTuple):
    """The cluster that a command connects to, and the flags that chose it."""

    kubeconfig: Path | None = None
    context: str | None = None
    flags: str = "--kubeconfig and --context"


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"


class ListFormat(StrEnum):
    TEXT = "text"
    WIDE = "wide"
    JSON = "json"


def name(text: str) -> str:
    if len(text) > _MAX_NAME or not re.fullmatch(_NAME, text):
        raise typer.BadParameter(
            f"{text[:100]!r} is not up to {_MAX_NAME} lower-case letters, digits, dots and dashes"
        )
    return text


def seconds(text: str) -> float:
    try:
        return Duration.parse(f"{text}s" if text.isdecimal() else text).total_seconds()
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None


def duration(text: str) -> str:
    seconds(text)
    return text


def amount(text: str) -> str:
    amounts_in([text])
    return text


def amounts_in(texts: Sequence[str] | None, flag: str | None = None) -> list[amounts.Amount]:
    try:
        return amounts.parse(",".join(texts or ()))
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint=flag) from None


def _selector(text: str) -> str:
    from dispatcher.api.selector import parse_selector  # `hubq --help` can do without it.

    try:
        parse_selector(text)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None
    return text


def job_names(invocation: typer.Context, incomplete: str) -> list[str]:
    from dispatcher.commands.common import completion

    return completion.job_names(invocation, incomplete)


def is_url(text: str, *schemes: str, with_path: bool = False) -> bool:
    try:
        url = urlsplit(text)
        extras = (
            url.username or (url.path.strip("/") and not with_path) or url.query or url.fragment
        )
        return url.scheme in schemes and bool(url.hostname) and url.port != 0 and not extras
    except ValueError:
        return False


Kubeconfig = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Default: $KUBECONFIG, or else ~/.kube/config.")
]
KubeContext = Annotated[
    str | None, typer.Option(metavar="NAME", help="Default: the current context.")
]
Namespace = Annotated[
    str | None,
    typer.Option(
        "--namespace", "-n", metavar="NAME", parser=name, help="Default: that of the context."
    ),
]
AllNamespaces = Annotated[bool, typer.Option("--all-namespaces", "-A", help="In every namespace.")]
Output = Annotated[Format, typer.Option("--output", "-o", help="For people, or for programs.")]
ListOutput = Annotated[
    ListFormat,
    typer.Option("--output", "-o", help="For people, with all columns, or for programs."),
]
Cycle = Annotated[
    int | None,
    typer.Option(metavar="N", min=1, max=2**31 - 1, help="That attempt, from the history."),
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Only print what would be changed.")]
Timeout = Annotated[
    str,
    typer.Option(metavar="DURATION", parser=duration, help="How long to wait, as in 90s or 1h."),
]
Worker = Annotated[str, typer.Argument(metavar="NAME", help="The worker's name on the hub.")]
_KINDS = "Or pod/NAME, rayjob/NAME and so on."
JobReference = Annotated[
    str, typer.Argument(metavar="job/NAME", autocompletion=job_names, help=_KINDS)
]
JobReferences = Annotated[
    list[str] | None, typer.Argument(metavar="[job/NAME]...", autocompletion=job_names, help=_KINDS)
]
Selector = Annotated[
    str,
    typer.Option(
        "--selector",
        "-l",
        metavar="SELECTOR",
        parser=_selector,
        help="Jobs by label, as for kubectl.",
    ),
]
