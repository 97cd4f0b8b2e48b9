"""The last leader's reservations may yet land, on quota that this one is about to give out.

Each is conditional on its Workload's version, so any write to that Workload ends it.
"""

import logging
from collections.abc import Awaitable, Callable

import anyio

from dispatcher.api import names
from dispatcher.api.actions import Update, Write
from dispatcher.api.workload import Workload
from dispatcher.control.context import Context
from dispatcher.queueing.scheduler import Scheduler

log = logging.getLogger(__name__)

# An API server gives up on a request after this many seconds.
_LONGEST_FLIGHT = 60


class Sealer:
    """A tree is sealed only once it has quota to give out, so a restart writes little."""

    def __init__(
        self,
        context: Context,
        scheduler: Scheduler,
        write: Callable[[Write], Awaitable[object]],
        most_in_flight: int,
    ) -> None:
        """Make it before the first decision."""
        self._workloads = context.caches.workloads
        self._scheduler = scheduler
        self._write = write
        self._seal = f"{context.random.getrandbits(32):08x}"
        self._room = anyio.Semaphore(most_in_flight)
        self._until = anyio.current_time() + _LONGEST_FLIGHT
        self._contenders = scheduler.contenders(most_in_flight)
        self._answered: set[str] = set()

    def rivals_of(self, decided: Workload) -> list[Workload]:
        """Those that the last leader may have given the quota which this reserves."""
        if anyio.current_time() >= self._until:
            self._contenders.clear()
        admission = decided.status.admission
        if not self._contenders or admission is None or decided.evicted:
            return []
        tree = self._scheduler.queue(admission.cluster_queue).root.subtree()
        contenders = (each for node in tree for each in self._contenders.get(node, ()))
        return [each for each in contenders if each.uid != decided.uid and self._is_open(each)]

    async def seal(self, rivals: list[Workload]) -> None:
        with anyio.CancelScope(deadline=self._until) as patience:
            async with anyio.create_task_group() as touches:
                for rival in rivals:
                    touches.start_soon(self._touch, rival)
        if patience.cancelled_caught:
            log.warning("some waiting Workloads could not be written for %ds", _LONGEST_FLIGHT)

    async def _touch(self, rival: Workload) -> None:
        async with self._room:
            if self._is_open(rival):
                await self._write(Update(rival.with_annotation(names.SEAL, self._seal)))
                self._answered.add(rival.uid)

    def _is_open(self, contender: Workload) -> bool:
        stored = self._workloads.get(contender.key)
        unchanged = stored is not None and stored.metadata == contender.metadata
        return unchanged and contender.uid not in self._answered
