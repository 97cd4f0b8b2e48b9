"""Stores why each worker has not taken a Workload, as a code with figures, and words it."""

from datetime import timedelta
from functools import lru_cache
from typing import Self

import msgspec

from dispatcher.api import conditions
from dispatcher.api.conditions import Why
from dispatcher.api.meta import Instant, Model, decode
from dispatcher.api.quantity import Quantity
from dispatcher.api.workload import Workload
from dispatcher.queueing.nodes.misfit import Misfit
from dispatcher.queueing.queue import Queue
from dispatcher.queueing.quota import Usage

CONDITION = "hubq.dev/WorkerReasons"
MAX_WORKERS = 20

_WORDS = {
    "HasRoom": "it has room",
    "NoRoom": "{shortage}",
    "NotItsTurn": "{shortage}, and it is not its turn to preempt",
    "NodesTaken": "its queue has quota, but the jobs of its pool have the nodes",
    "MustPreempt": "it would have to preempt",
    "BehindOthers": "others wait first in the StrictFIFO ClusterQueue {detail}",
    "LargerThere": "its pods would request more there, and the hub has no free quota for that",
    "NotNominated": "its round has not come",
    "NotEligible": "it is not in the MultiKueueConfig, or not allowed by the pin",
    "Offered": "offered, with no answer yet",
    "AwaitsChecks": "it has quota there and waits for admission checks",
    "AwaitsCheck": "it has quota there and waits for admission checks ({detail})",
    "Admitted": "it was admitted there",
}
# With this limit, the reasons of all workers fit in one condition.
_MAX_DETAIL = 1000
# The ages of a Workload at which figures alone are worth a write, and how often after those.
_EARLY = tuple(timedelta(seconds=each) for each in (10, 60, 300))
_PERIOD = timedelta(minutes=15)
# With more Workloads the period grows, or the checks would take up the manager's core.
_CHECKED_PER_PERIOD = 60_000
_WINDOW = timedelta(seconds=2)


class Shortage(Model, frozen=True):
    resource: str
    needed: Quantity
    free: Quantity
    # This is set only where the queue has several flavors.
    flavor: str = ""


class WorkerReason(Model, frozen=True):
    """One worker's reason. A code that has no words here is shown by its `detail`."""

    code: str
    # A name, or the message of the worker or its API server.
    detail: str = ""
    shortages: tuple[Shortage, ...] = ()
    # This is set if it has quota there, and the nodes lack room.
    misfit: Misfit | None = None

    def __str__(self) -> str:
        words = _WORDS.get(self.code, "{detail}")
        return words.format(detail=self.detail or self.code, shortage=self._shortage())

    def _shortage(self) -> str:
        if not self.shortages:
            return str(self.misfit or "no room")
        needed = " and ".join(f"{each.needed} {each.resource}" for each in self.shortages)
        free = " and ".join(str(each.free) for each in self.shortages)
        flavor = self.shortages[0].flavor
        return f"needs {needed}, {free} free" + (f" in flavor {flavor}" if flavor else "")


class WorkerReasons(Model, frozen=True):
    workers: dict[str, WorkerReason] = {}
    # How many further workers are left out.
    more: int = 0

    @classmethod
    def of(cls, reasons: list[tuple[str, WorkerReason]], out_of: int) -> Self:
        shown = {
            name: each.but(detail=each.detail[:_MAX_DETAIL]) for name, each in reasons[:MAX_WORKERS]
        }
        return cls(shown, max(0, out_of - len(shown)))

    def __str__(self) -> str:
        lines = [f"{name}: {reason}" for name, reason in self.workers.items()]
        return "; ".join(lines + [f"and {self.more} more"] * bool(self.more))

    def without_figures(self) -> Self:
        """Drop the figures, which change whenever a job comes or goes on a worker."""
        bare = {name: each.but(shortages=(), misfit=None) for name, each in self.workers.items()}
        return self.but(workers=bare)


class NoWorker(Why):
    """A Workload is kept from quota because no worker would take it."""

    reasons: WorkerReasons


def shortages(queue: Queue, usage: Usage) -> tuple[Shortage, ...]:
    return tuple(
        Shortage(
            slot.resource,
            Quantity.of(slot.resource, amount),
            Quantity.of(slot.resource, queue.free(slot)),
            slot.flavor if queue.groups_with_choice else "",
        )
        for slot, amount in usage.items()
        if amount > queue.free(slot)
    )


def with_reasons(workload: Workload, reasons: WorkerReasons | None, now: Instant) -> Workload:
    if reasons is None or not reasons.workers:
        return workload.without_condition(CONDITION) if workload.condition(CONDITION) else workload
    recorded = conditions.recording(workload.status.conditions, CONDITION, reasons, now)
    return workload.with_status(conditions=recorded)


def behind(message: str, workload: Workload) -> WorkerReasons | None:
    """Return the stored reasons, if this message was worded from them and not from older ones."""
    condition = workload.condition(CONDITION)
    stored, words = _read(condition.message) if condition else (None, "")
    return stored if stored and stored.workers and words in message else None


@lru_cache(maxsize=256)
def _read(record: str) -> tuple[WorkerReasons | None, str]:
    """Return stored reasons with their words. The jobs of a queue mostly have the same."""
    try:
        stored = decode(record, WorkerReasons)
    except msgspec.DecodeError:
        return None, ""
    return stored, str(stored)


def debounced(
    message: str, fresh: WorkerReasons, workload: Workload, now: Instant, backlog: int = 0
) -> tuple[WorkerReasons, Instant | None]:
    """Return the reasons to show in place of a message, and when to refresh their figures.

    `backlog` is the number of Workloads on the hub.
    """
    if fresh.without_figures() == fresh:
        return fresh, None
    age, stored = now - workload.created, behind(message, workload)
    lately, coming = _refreshes_around(age, _PERIOD * (1 + backlog // _CHECKED_PER_PERIOD))
    if stored is None or (lately and age < lately + _WINDOW):
        return fresh, workload.created + coming
    current = stored != stored.without_figures() == fresh.without_figures()
    return stored if current else fresh, workload.created + coming


def _refreshes_around(age: timedelta, period: timedelta) -> tuple[timedelta | None, timedelta]:
    periods = max(1, age // period)
    ages = (*_EARLY, periods * period, (periods + 1) * period)
    past = max((each for each in ages if each <= age), default=None)
    return past, min(each for each in ages if each > age)
