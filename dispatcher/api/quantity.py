"""Kubernetes quantities, held exactly."""

import re
from fractions import Fraction
from functools import lru_cache
from typing import Self

_NUMBER = r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)"
PATTERN = rf"^({_NUMBER})(?:([KMGTPE]i|[numkMGTPE])|[eE]([+-]?[0-9]{{1,3}}))?$"

MAX_LENGTH = 100
# This is far past Kubernetes' own 64 bits, and still short enough to print.
_MAX = 10**40
_DECIMAL = {"n": -9, "u": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_BINARY = {"Ki": 10, "Mi": 20, "Gi": 30, "Ti": 40, "Pi": 50, "Ei": 60}
_FACTORS = {suffix: Fraction(10) ** power for suffix, power in _DECIMAL.items()} | {
    suffix: Fraction(2**power) for suffix, power in _BINARY.items()
}
# Built-in kinds take a longer exponent than our CRDs do. Past this one, no amount changes.
_match = re.compile(PATTERN.replace("{1,3}", "+")).fullmatch
_MAX_EXPONENT = 999


class Quantity:
    """An exact amount. It compares by value, and is written back as it was spelt."""

    __slots__ = ("spelling", "value")

    def __init__(self, spelling: str | int | float) -> None:
        self.spelling = spelling
        self.value = _value_of(str(spelling))

    @classmethod
    def of(cls, resource: str, amount: int) -> Self:
        """Return the shortest usual spelling of an amount. This is the inverse of `amount`."""
        amount = max(-_MAX, min(amount, _MAX))
        if resource == "cpu":
            return cls(f"{amount}m" if amount % 1000 else str(amount // 1000))
        spellings = [str(amount)]
        if amount and ("memory" in resource or "storage" in resource or "hugepages" in resource):
            spellings += [
                f"{amount // factor}{suffix}"
                for suffix, factor in _FACTORS.items()
                if factor > 1 and amount % factor == 0
            ]
        return cls(min(spellings, key=len))

    def amount(self, resource: str) -> int:
        return amount_of(resource, self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Quantity) and self.value == other.value

    def __hash__(self) -> int:
        return hash(self.value)

    def __str__(self) -> str:
        return str(self.spelling)

    def __repr__(self) -> str:
        return f"Quantity({self.spelling!r})"


@lru_cache(maxsize=4096)
def _value_of(text: str) -> Fraction:
    parts = _match(text) if len(text) <= MAX_LENGTH else None
    if parts is None:
        raise ValueError(f"{text[:MAX_LENGTH]!r} is not a quantity such as 2, 500m or 1Gi")
    number, suffix, exponent = parts.groups()
    power = max(-_MAX_EXPONENT, min(int(exponent or 0), _MAX_EXPONENT))
    return Fraction(number) * _FACTORS[suffix or ""] * Fraction(10) ** power


def amount_of(resource: str, value: Fraction) -> int:
    """Convert a value to the unit of quota, rounded up: millicores for CPU, else whole units."""
    scaled = value.numerator * (1000 if resource == "cpu" else 1)
    return max(-_MAX, min(-(-scaled // value.denominator), _MAX))


# This alias keeps the name of the first release working.
LONGEST = MAX_LENGTH
