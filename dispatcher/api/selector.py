"""Parses and matches label selectors."""

import re
from collections.abc import Mapping
from typing import Literal

from dispatcher.api.meta import Model

_MAX = 4096
_WORD = r"[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_KEY = rf"(?:[a-z0-9][-a-z0-9.]{{0,252}}/)?{_WORD}"
_TERM = re.compile(
    rf"!\s*(?P<absent>{_KEY})|(?P<key>{_KEY})(?:"
    rf"\s*(?P<sign>==?|!=)\s*(?P<value>(?:{_WORD})?)|"
    rf"\s+(?P<word>in|notin)\s*\((?P<values>\s*{_WORD}\s*(?:,\s*{_WORD}\s*)*)\))?"
)


class Requirement(Model, frozen=True):
    key: str
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    values: tuple[str, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        return satisfies(labels.get(self.key), self.operator, self.values)


class LabelSelector(Model, frozen=True):
    match_labels: dict[str, str] = {}
    match_expressions: tuple[Requirement, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        return self.match_labels.items() <= labels.items() and all(
            requirement.matches(labels) for requirement in self.match_expressions
        )


def parse_selector(text: str) -> LabelSelector:
    """Parse the form that `kubectl --selector` takes, or raise ValueError."""
    if len(text) > _MAX:
        raise ValueError(f"it is longer than {_MAX} characters")
    terms = re.split(r",(?![^()]*\))", text) if text.strip() else []
    return LabelSelector(match_expressions=tuple(_requirement(term.strip()) for term in terms))


def _requirement(term: str) -> Requirement:
    parts = _TERM.fullmatch(term)
    if parts is None:
        raise ValueError(f"{term[:100]!r} is not a selector such as a=b, a!=b, a in (b,c), a or !a")
    if parts["absent"]:
        return Requirement(parts["absent"], "DoesNotExist")
    if not (operator := parts["sign"] or parts["word"]):
        return Requirement(parts["key"], "Exists")
    values = tuple(each.strip() for each in (parts["values"] or parts["value"]).split(","))
    return Requirement(parts["key"], "NotIn" if operator in ("!=", "notin") else "In", values)


def satisfies(value: str | None, operator: str, values: tuple[str, ...]) -> bool:
    """True if a label's value, or None for an absent label, meets one requirement."""
    match operator:
        case "In":
            return value in values
        case "NotIn":
            return value not in values
        case "Exists":
            return value is not None
        case "DoesNotExist":
            return value is None
        case _:
            try:
                left, right = int(value or ""), int(values[0])
            except (ValueError, IndexError):
                return False
            return left > right if operator == "Gt" else left < right
