"""Reads and writes quota as text, such as `a100:nvidia.com/gpu=16,cpu=25%`."""

import re
from collections.abc import Iterable, Mapping
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

from dispatcher.api.quantity import Quantity

_MAX_LENGTH = 1 << 16
_FLAVOR = r"[a-z0-9](?:[-a-z0-9.]{0,251}[a-z0-9])?"
_RESOURCE = rf"(?:{_FLAVOR}/)?[A-Za-z0-9](?:[-A-Za-z0-9_.]{{0,61}}[A-Za-z0-9])?"
_ENTRY = re.compile(rf"(?:({_FLAVOR}):)?({_RESOURCE})=(.+)")
_PERCENT = re.compile(r"([0-9]{1,3}(?:\.[0-9]{1,6})?)%")


class Amount(NamedTuple):
    # This is empty if the text names no flavor.
    flavor: str
    resource: str
    # A quantity, or a percentage with its sign.
    text: str

    @property
    def is_percentage(self) -> bool:
        return self.text.endswith("%")

    def out_of(self, whole: int) -> int:
        """Return the amount in units of quota. A percentage of `whole` is rounded down."""
        if self.is_percentage:
            return whole * Fraction(self.text[:-1]) // 100
        return Quantity(self.text).amount(self.resource)

    def __str__(self) -> str:
        return f"{self.flavor}:{self.resource}={self.text}".removeprefix(":")


def parse(text: str) -> list[Amount]:
    """Parse amounts with commas between them, or raise ValueError."""
    if len(text) > _MAX_LENGTH:
        raise ValueError(f"it is longer than {_MAX_LENGTH} characters")
    amounts: dict[tuple[str, str], Amount] = {}
    for entry in filter(None, map(str.strip, text.split(","))):
        amount = _amount(entry)
        if amounts.setdefault(amount[:2], amount) is not amount:
            raise ValueError(f"{entry.partition('=')[0]} is given twice")
    return list(amounts.values())


def _amount(entry: str) -> Amount:
    parts = _ENTRY.fullmatch(entry)
    if parts is None:
        raise ValueError(
            f"{entry[:100]!r} is not [FLAVOR:]RESOURCE=AMOUNT, such as nvidia.com/gpu=16"
        )
    amount = Amount(*parts.groups(""))
    if amount.is_percentage:
        percent = _PERCENT.fullmatch(amount.text)
        if percent is None or Fraction(percent[1]) > 100:
            raise ValueError(f"{amount.text[:100]!r} is not a percentage from 0% to 100%")
    elif Quantity(amount.text).value < 0:
        raise ValueError(f"{entry[:100]} is negative")
    return amount


def applying_to(slot: tuple[str, str], amounts: Iterable[Amount]) -> Amount | None:
    """Return the amount for a flavor and a resource, or else the one that names no flavor."""
    by_slot = {amount[:2]: amount for amount in amounts}
    return by_slot.get(slot) or by_slot.get(("", slot[1]))


def as_text(amounts: Iterable[Amount]) -> str:
    return ",".join(map(str, amounts))


def exactly(units: Iterable[tuple[tuple[str, str], int]]) -> str:
    """Write units of quota, given by flavor and resource."""
    return as_text(Amount(*slot, str(Quantity.of(slot[1], size))) for slot, size in sorted(units))


@lru_cache(maxsize=256)
def units_in(text: str) -> Mapping[tuple[str, str], int]:
    """Read what `exactly` has written. Text that someone has spoilt counts as empty."""
    try:
        return {amount[:2]: amount.out_of(0) for amount in parse(text)}
    except ValueError:
        return {}
