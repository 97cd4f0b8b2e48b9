"""Reads and sets the conditions in an object's status."""

from typing import Annotated, Literal, NamedTuple, TypeVar

import msgspec

from dispatcher.api.meta import Instant, Model, decode, encode, keyed_by, shared

MAX_MESSAGE = 32768

T = TypeVar("T")


class Condition(Model, frozen=True):
    type: str
    status: Literal["True", "False", "Unknown"]
    reason: str
    message: str
    last_transition_time: Instant
    observed_generation: int | None = None

    def compacted(self) -> "Condition":
        """Intern its texts, which all Workloads that wait for the same reason have."""
        texts = shared((self.type, self.reason, self.message))
        return self.but(type=texts[0], reason=texts[1], message=texts[2])

    @property
    def holds(self) -> bool:
        return self.status == "True"


Conditions = Annotated[tuple[Condition, ...], keyed_by("type", maxItems=16)]


class Why(NamedTuple):
    """A reason for programs and a message for people."""

    reason: str
    message: str


def find(conditions: Conditions, type: str) -> Condition | None:
    for condition in conditions:
        if condition.type == type:
            return condition
    return None


def holding(conditions: Conditions, type: str) -> Condition | None:
    condition = find(conditions, type)
    return condition if condition and condition.holds else None


def without(conditions: Conditions, type: str) -> Conditions:
    return tuple(condition for condition in conditions if condition.type != type)


def updated(
    conditions: Conditions,
    type: str,
    holds: bool,
    why: Why,
    now: Instant,
    generation: int | None = None,
) -> Conditions:
    """Set a condition. Its transition time moves only if its status changes."""
    old = find(conditions, type)
    since = old.last_transition_time if old and old.holds == holds else now
    status: Literal["True", "False"] = "True" if holds else "False"
    new = Condition(type, status, why.reason, why.message[:MAX_MESSAGE], since, generation)
    if old is None:
        return (*conditions, new)
    return tuple(new if condition is old else condition for condition in conditions)


def recording(conditions: Conditions, type: str, value: object, now: Instant) -> Conditions:
    """Store a value as JSON in a condition, since Kueue's CRDs would prune a field of ours."""
    return updated(conditions, type, True, Why("Recorded", encode(value).decode()), now)


def recorded(conditions: Conditions, name: str, shape: type[T]) -> T | None:
    condition = find(conditions, name)
    try:
        return decode(condition.message, shape) if condition else None
    except msgspec.DecodeError:
        return None


class ConditionsStatus(Model, frozen=True):
    conditions: Conditions = ()


# This alias keeps the name of the first release working.
LONGEST_MESSAGE = MAX_MESSAGE
