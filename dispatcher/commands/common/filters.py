"""The options that choose jobs and times, for the commands that list present and past jobs."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Annotated, Any

from typer import BadParameter, Option

from dispatcher.api.duration import LongDuration
from dispatcher.kube.clock import wall_clock
from dispatcher.overview.filters import JobFilter


def state_option(known: Sequence[str]) -> Any:
    def parse(text: str) -> str:
        words = [each.lower() for each in known]
        for word in (each for each in text.lower().split(",") if each not in words):
            raise BadParameter(f"{word[:100]!r} is not one of {', '.join(words)}")
        return text.lower()

    return Option(metavar="STATE", parser=parse, help="Only those in this state. Repeatable.")


def _one_of(what: str) -> object:
    return Option(metavar="NAME", help=f"Only those {what}. Repeatable.")


Queues = Annotated[list[str] | None, _one_of("in this LocalQueue")]
Users = Annotated[list[str] | None, _one_of("that this user has submitted")]
Workers = Annotated[list[str] | None, _one_of("on this worker")]


def job_filter(
    states: list[str] | None, queues: Queues, users: Users, workers: Workers, selector: str
) -> JobFilter:
    listed = tuple(",".join(states).split(",")) if states else ()
    return JobFilter(
        listed, tuple(queues or ()), tuple(users or ()), tuple(workers or ()), selector
    )


def time_in(text: str) -> datetime:
    """Parse a time as a length before now, or as a date. Without a zone, that is in UTC."""
    try:
        if re.match(r"[0-9]{4}-", text):
            time = datetime.fromisoformat(text)
            return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
        return wall_clock() - LongDuration.parse(text)
    except (ValueError, OverflowError):
        raise BadParameter(f"{text[:100]!r} is not a time such as 30d, 90m or 2026-11-01") from None


def time_option(about: str) -> Any:
    def check(text: str) -> str:
        time_in(text)
        return text

    return Option(metavar="TIME", parser=check, help=about)
