"""Lengths of time as Kubernetes spells them: `90s`, `1h30m`, `1.5h`."""

import re
from datetime import timedelta
from typing import Self

_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_HOURS = {"d": 24, "w": 168}
_TERM = r"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)(ns|us|µs|ms|s|m|h)"
_MAX_TEXT = 64
_MAX = timedelta(days=100 * 365)


class Duration(timedelta):
    @classmethod
    def parse(cls, text: str) -> Self:
        if len(text) > _MAX_TEXT or not re.fullmatch(f"0|(?:{_TERM})+", text):
            raise ValueError(f"{text[:_MAX_TEXT]!r} is not a duration such as 90s or 1h30m")
        seconds = sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_TERM, text))
        if seconds > _MAX.total_seconds():
            raise ValueError(f"{text!r} is longer than 100 years")
        return cls(seconds=seconds)

    def __str__(self) -> str:
        minutes, seconds = divmod(self.total_seconds(), 60)
        terms = zip((*divmod(minutes, 60), round(seconds, 6)), "hms", strict=True)
        return "".join(f"{number:g}{unit}" for number, unit in terms if number) or "0s"


class LongDuration(Duration):
    """One that may also be given in days or weeks, as `90d`."""

    @classmethod
    def parse(cls, text: str) -> Self:
        if whole := re.fullmatch(r"([0-9]{1,5})([dw])", text):
            text = f"{int(whole[1]) * _HOURS[whole[2]]}h"
        return super().parse(text)

    def __str__(self) -> str:
        return f"{self.days}d" if self and self == timedelta(self.days) else super().__str__()
