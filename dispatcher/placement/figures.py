"""The figures in a reason for waiting. They change whenever a job comes or goes on a worker."""

import re
from datetime import timedelta

from dispatcher.api.meta import Instant
from dispatcher.api.quantity import Quantity
from dispatcher.api.workload import Workload
from dispatcher.queueing.queue import Queue
from dispatcher.queueing.quota import Usage

_SHORTAGE = re.compile(r"needs [^;]*, [^;]* free( in flavor [\w.-]+)?")
# The ages of a Workload at which figures alone are worth a write, and how often after those.
_EARLY = tuple(timedelta(seconds=each) for each in (10, 60, 300))
_PERIOD = timedelta(minutes=15)
_WINDOW = timedelta(seconds=2)


def shortage(queue: Queue, usage: Usage) -> str:
    short = [slot for slot, amount in usage.items() if amount > queue.free(slot)]
    needed = (f"{Quantity.of(slot.resource, usage[slot])} {slot.resource}" for slot in short)
    free = (str(Quantity.of(slot.resource, queue.free(slot))) for slot in short)
    several = short and any(len(group.flavors) > 1 for group in queue.spec.resource_groups)
    flavor = f" in flavor {short[0].flavor}" if several else ""
    return f"needs {' and '.join(needed)}, {' and '.join(free)} free{flavor}"


def gist(report: str) -> str:
    return _SHORTAGE.sub("no room", report)


def steadied(
    stored: str, fresh: str, workload: Workload, now: Instant
) -> tuple[str, Instant | None]:
    """The report to show, and when its figures are next brought up to date."""
    if gist(fresh) == fresh:
        return fresh, None
    age = now - workload.created
    lately, coming = _refreshes_around(age)
    outdated = gist(stored) != gist(fresh) or gist(stored) == stored
    shown = fresh if outdated or (lately and age < lately + _WINDOW) else stored
    return shown, workload.created + coming


def _refreshes_around(age: timedelta) -> tuple[timedelta | None, timedelta]:
    periods = max(1, age // _PERIOD)
    ages = (*_EARLY, periods * _PERIOD, (periods + 1) * _PERIOD)
    past = max((each for each in ages if each <= age), default=None)
    return past, min(each for each in ages if each > age)
