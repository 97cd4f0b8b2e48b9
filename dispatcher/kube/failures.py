"""Logs and counts the failures that a process survives, so that none of them is silent."""

import logging
from collections import Counter
from collections.abc import Mapping

import msgspec

from dispatcher.kube.errors import KubeError

log = logging.getLogger(__name__)

# The failures by part of the program and by cause. The metrics endpoint reads this.
counts: Counter[tuple[str, str]] = Counter()

# An object's content can cause these, as a time in the year 9999 does.
_MALFORMED = (msgspec.ValidationError, OverflowError, RecursionError)
_LOGGED_EVERY = 16


def report(
    part: str,
    subject: object,
    error: Exception,
    fields: Mapping[str, str] | None = None,
    attempts: int = 1,
) -> None:
    """Count a failure, and log it unless it only repeats a recent attempt's."""
    cause = _cause_of(error)
    counts[part, cause] += 1
    if attempts in (1, 2, 4, 8) or attempts % _LOGGED_EVERY == 0:
        log.log(
            logging.ERROR if cause == "bug" else logging.WARNING,
            "%s %s: %s",
            part,
            subject,
            error,
            exc_info=error if cause == "bug" else None,
            extra={"fields": {**(fields or {}), "attempts": attempts}},
        )


def _cause_of(error: Exception) -> str:
    if isinstance(error, KubeError):
        return "api"
    return "malformed" if isinstance(error, _MALFORMED) else "bug"
