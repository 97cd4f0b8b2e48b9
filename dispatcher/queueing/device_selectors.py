"""Evaluates the CEL expressions that select devices, as far as that is cheap and certain."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any

from dispatcher.api.devices import Device, DeviceSelector
from dispatcher.api.meta import decode, encode
from dispatcher.api.quantity import Quantity

# A loop could hold up the scheduler for long, and so could a very long expression.
_LOOP = re.compile(r"\.\s*(all|exists|exists_one|map|filter|reduce|min|bind)\s*\(")
_MAX_LENGTH = 1000


def matches(selectors: Iterable[DeviceSelector], driver: str, device: Device) -> bool:
    """True also if that cannot be told here. The cluster's scheduler has the last word."""
    expressions = (each.cel.expression for each in selectors if each.cel)
    return all(_holds(each, driver, _seen_by(each, device)) for each in expressions)


def _seen_by(expression: str, device: Device) -> bytes:
    """Drop what an expression does not name, such as a serial number, so that devices are alike."""
    attributes, capacity = (
        {name: value for name, value in part.items() if name.rpartition("/")[2] in expression}
        for part in (device.attributes, device.capacity)
    )
    return encode({"attributes": attributes, "capacity": capacity})


@lru_cache(maxsize=4096)
def _holds(expression: str, driver: str, seen: bytes) -> bool:
    # Only a cluster that has selectors pays for these imports.
    from celpy.adapter import json_to_cel
    from celpy.celparser import CELParseError
    from celpy.evaluation import CELEvalError

    if len(expression) > _MAX_LENGTH or _LOOP.search(expression):
        return True
    device, facts = decode(seen, Device), dict[str, Any](driver=driver, attributes={}, capacity={})
    values: dict[str, dict[str, Any]] = {
        "attributes": {
            name: next(iter(each.values()), None) for name, each in device.attributes.items()
        },
        "capacity": {name: float(each.value.value) for name, each in device.capacity.items()},
    }
    for part, entries in values.items():
        for qualified, value in entries.items():
            domain, _, name = qualified.rpartition("/")
            facts[part].setdefault(domain or driver, {})[name] = value
    with suppress(
        CELEvalError, CELParseError, ValueError, TypeError, ArithmeticError, RecursionError
    ):
        return bool(_program(expression).evaluate({"device": json_to_cel(facts)}))
    return True


@lru_cache(maxsize=256)
def _program(expression: str) -> Any:
    environment, functions = _environment()
    return environment.program(environment.compile(expression), functions)


@cache
def _environment() -> tuple[Any, dict[str, Callable[..., Any]]]:
    """Return CEL with the functions that Kubernetes adds for quantities and text."""
    import celpy
    from celpy.celtypes import BoolType, DoubleType, IntType, StringType

    return celpy.Environment(), {
        "quantity": lambda text: DoubleType(float(Quantity(str(text)).value)),
        "compareTo": lambda a, b: IntType((float(a) > float(b)) - (float(a) < float(b))),
        "isGreaterThan": lambda a, b: BoolType(float(a) > float(b)),
        "isLessThan": lambda a, b: BoolType(float(a) < float(b)),
        "lowerAscii": lambda text: StringType(text.lower()),
        "upperAscii": lambda text: StringType(text.upper()),
    }
