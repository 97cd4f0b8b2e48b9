"""Feeds the scheduler, and writes what it decides."""

import logging
import time
from collections.abc import Callable, Iterable

import anyio
from anyio.abc import TaskGroup
from anyio.lowlevel import checkpoint
from tenacity import AsyncRetrying, retry_if_exception_type, wait_exponential

from dispatcher.api.actions import UpdateStatus, Write
from dispatcher.api.conditions import Why
from dispatcher.api.meta import Key, Object
from dispatcher.api.workload import PREEMPTED, Workload
from dispatcher.control.chronicle import log_fields
from dispatcher.control.context import Context
from dispatcher.control.sealer import Sealer
from dispatcher.kube.errors import KubeError, Stale, Unanswered
from dispatcher.queueing.scheduler import Scheduler

log = logging.getLogger(__name__)

_MOST_IN_FLIGHT = 16
_PAUSE_AFTER_REFUSAL = 5


class Admitter:
    def __init__(
        self, context: Context, scheduler: Scheduler, on_news: Callable[[Workload], None]
    ) -> None:
        self._context = context
        self._scheduler = scheduler
        self._on_news = on_news
        self._in_flight = 0
        self._changed = anyio.Event()
        self._decided = anyio.Event()
        for store in (*context.caches.setup, context.caches.workloads):
            store.listen(self._apply)

    async def run(self) -> None:
        sealer = Sealer(self._context, self._scheduler, self._write, _MOST_IN_FLIGHT)
        async with anyio.create_task_group() as writes:
            while True:
                await self._changed.wait()
                self._changed = anyio.Event()
                while self._scheduler.has_work and self._in_flight < _MOST_IN_FLIGHT:
                    self._decide(writes, sealer)
                    self._decided.set()
                    self._decided = anyio.Event()
                    await checkpoint()

    def reconsider(self, workload: Workload) -> None:
        self._scheduler.reconsider(workload)
        self._changed.set()

    def reconsider_tree_of(self, local_queue: Key) -> None:
        self._scheduler.reconsider_tree_of(local_queue)
        self._changed.set()

    async def give_turn_to(self, local_queue: Key) -> None:
        """Returns once its tree has had a round."""
        self.reconsider_tree_of(local_queue)
        while self._scheduler.is_due(local_queue):
            await self._decided.wait()

    def may_preempt(self, uids: Iterable[str]) -> set[Key]:
        return self._scheduler.may_preempt(uids)

    def _apply(self, old: Object | None, new: Object | None) -> None:
        self._scheduler.apply(old, new)
        self._changed.set()

    def _decide(self, writes: TaskGroup, sealer: Sealer) -> None:
        room = _MOST_IN_FLIGHT - self._in_flight
        scheduler, began, rounds = self._scheduler, time.perf_counter(), self._scheduler.rounds
        decisions = scheduler.decide(self._context.clock(), room)
        if scheduler.rounds > rounds:
            result = "inadmissible" if all(each.evicted for each in decisions) else "success"
            self._context.metrics.attempts.labels(result).inc()
            self._context.metrics.attempt_duration.labels(result).observe(
                time.perf_counter() - began
            )
        for decided in decisions:
            if rivals := sealer.rivals_of(decided):
                writes.start_soon(self._seal_first, decided, sealer, rivals)
            else:
                self._in_flight += 1
                writes.start_soon(self._land, decided, scheduler.preempting_queue(decided))
        for workload in self._scheduler.take_news():
            self._on_news(workload)

    async def _seal_first(self, decided: Workload, sealer: Sealer, rivals: list[Workload]) -> None:
        """And then decide again, since a rival may turn out to hold the quota."""
        await sealer.seal(rivals)
        self._forget(decided)

    async def _land(self, decided: Workload, preempting_queue: str) -> None:
        failure = await self._write(UpdateStatus(decided))
        if not failure and (preempted := decided.holding(PREEMPTED)):
            self._context.metrics.preempted.labels(preempting_queue, preempted.reason).inc()
        self._in_flight -= 1
        self._changed.set()
        if failure and not isinstance(failure, Stale):
            log.warning(
                "cannot write its status: %s", failure, extra={"fields": log_fields(decided)}
            )
            if not decided.evicted:
                self._forget(
                    decided, Why("Misconfigured", f"its reservation was refused: {failure}")
                )
            await anyio.sleep(_PAUSE_AFTER_REFUSAL)
        if failure:
            self._forget(decided)

    async def _write(self, write: Write) -> KubeError | None:
        """Insists on a verdict: until there is one the write may land, so it stays assumed."""
        insist = AsyncRetrying(
            sleep=anyio.sleep,
            retry=retry_if_exception_type(Unanswered),
            wait=wait_exponential(multiplier=0.1, max=5),
        )
        try:
            await insist(self._context.cluster.perform, write)
        except KubeError as error:
            return error
        return None

    def _forget(self, decided: Workload, bar: Why | None = None) -> None:
        stored = self._context.caches.workloads.get(decided.key)
        if stored and stored.metadata.resource_version == decided.metadata.resource_version:
            self._scheduler.forget(stored, bar)
            self._changed.set()
