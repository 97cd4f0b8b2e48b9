"""Feeds the scheduler with changes, and writes the reservations and evictions that it decides."""

import math
import time
from collections import Counter

import anyio
from anyio.lowlevel import checkpoint

from dispatcher.api.meta import Key, Object
from dispatcher.api.workload import PREEMPTED, Workload
from dispatcher.control.admission_writes import WriteBackoff, write_decision
from dispatcher.control.context import Context
from dispatcher.control.leader_barrier import LeaderBarrier
from dispatcher.control.recorder import log_fields
from dispatcher.control.workload_queue import WorkloadQueue
from dispatcher.kube import failures
from dispatcher.kube.errors import Conflict
from dispatcher.queueing.scheduler import Scheduler

# Writes that are slower than this count only against their own namespace.
_MAX_IN_FLIGHT = 16
_SLOW_SECONDS = 1


class Admitter:
    def __init__(self, context: Context, scheduler: Scheduler, queue: WorkloadQueue) -> None:
        self._context = context
        self.scheduler = scheduler
        self._queue = queue
        # The namespace of each write that is under way, and when it began.
        self._in_flight: dict[object, tuple[str, float]] = {}
        self._changed = anyio.Event()
        self._decided = anyio.Event()
        self._backoff = WriteBackoff(context, scheduler, lambda: self._changed.set())
        self._barrier: LeaderBarrier | None = None
        # How many decisions wait for the barrier.
        self._voiding = 0
        self._start = context.controllers.start
        self._start(self._run)
        for store in (*context.caches.setup, context.caches.workloads):
            store.listen(self._apply)

    async def _run(self) -> None:
        # A namespace can have nearly that many slow writes, and as many new ones.
        barrier = self._barrier = LeaderBarrier(self._context, self.scheduler, 2 * _MAX_IN_FLIGHT)
        while True:
            is_full = len(self._in_flight) >= _MAX_IN_FLIGHT
            with anyio.move_on_after(_SLOW_SECONDS if is_full else math.inf):
                await self._changed.wait()
            self._changed = anyio.Event()
            woken = anyio.current_time()
            while (room := self._room()) > 0 and self.scheduler.has_work:
                self._context.load.record_wait(anyio.current_time() - woken)
                self._decide(barrier, room)
                self._decided.set()
                self._decided = anyio.Event()
                await checkpoint()

    def requeue_for_scheduling(self, workload: Workload) -> None:
        self.scheduler.requeue_for_scheduling(workload)
        self._changed.set()

    def wake(self) -> None:
        """Let the scheduler see a change that was made directly in its cache."""
        self._changed.set()

    def requeue_tree(self, local_queue: Key) -> None:
        self.scheduler.requeue_tree(local_queue)
        self._changed.set()

    async def schedule_tree(self, local_queue: Key) -> None:
        """Retry the Workloads in a LocalQueue's quota tree, and return after that round."""
        self.requeue_tree(local_queue)
        while self.scheduler.is_due(local_queue):
            await self._decided.wait()

    def try_recharge(self, decided: Workload) -> bool:
        """Set aside the quota for a holder's new admission. False means: ask again in a moment."""
        if self._barrier is None:
            return False
        if rivals := self._barrier.rivals_of(decided):
            self._start(self._barrier.void, rivals)
            return False
        self.scheduler.assume_recharge(decided)
        return True

    def _apply(self, old: Object | None, new: Object | None) -> None:
        self._changed.set()
        self.scheduler.apply(old, new)
        if isinstance(changed := new or old, Workload):
            self._backoff.follow(changed, deleted=new is None)

    def _room(self) -> int:
        """Return how many more writes may start. A namespace with many slow ones gets none."""
        slow: Counter[str] = Counter()
        if len(self._in_flight) >= _MAX_IN_FLIGHT:
            long_ago = anyio.current_time() - _SLOW_SECONDS
            slow.update(name for name, began in self._in_flight.values() if began <= long_ago)
        self.scheduler.skip({name for name in slow if slow[name] >= _MAX_IN_FLIGHT})
        return _MAX_IN_FLIGHT - len(self._in_flight) + slow.total()

    def _decide(self, barrier: LeaderBarrier, room: int) -> None:
        scheduler, began, rounds = self.scheduler, time.perf_counter(), self.scheduler.rounds
        decisions = scheduler.decide(self._context.clock(), room)
        for workload, error in scheduler.take_errors():
            failures.report("scheduler", workload.key, error, log_fields(workload))
        if scheduler.rounds > rounds:
            result = "inadmissible" if all(each.evicted for each in decisions) else "success"
            metrics = self._context.metrics
            metrics.attempts.labels(result).inc()
            metrics.attempt_duration.labels(result).observe(time.perf_counter() - began)
        for decided in decisions:
            if rivals := barrier.rivals_of(decided):
                self._start(self._void_rivals_first, decided, barrier, rivals)
            else:
                self._start_write(decided)
        for workload in scheduler.take_changed_reasons():
            if workload.spec.preemption_gates:  # Whoever opens its gate waits for the reason.
                self._queue.enqueue(workload)
            else:
                self._queue.enqueue_low_priority(workload)

    async def _void_rivals_first(
        self, decided: Workload, barrier: LeaderBarrier, rivals: list[Workload]
    ) -> None:
        """Void the last leader's writes. Decide again if one has landed, or that was slow."""
        # A later decision must not overtake an earlier one: the next barrier counts on their order.
        began, is_first = anyio.current_time(), self._voiding == 0
        self._voiding += 1
        await barrier.void(rivals)
        self._voiding -= 1
        stands = is_first and anyio.current_time() - began < _SLOW_SECONDS and self._room() > 0
        if stands and barrier.none_has_landed(rivals) and not barrier.rivals_of(decided):
            self._start_write(decided)
        else:
            self._forget(decided)

    def _start_write(self, decided: Workload) -> None:
        self._in_flight[write := object()] = decided.namespace, anyio.current_time()
        self._start(self._write, write, decided, self.scheduler.preempting_queue(decided))

    async def _write(self, write: object, decided: Workload, preempting_queue: str) -> None:
        failure = await write_decision(self._context, decided)
        _, began = self._in_flight.pop(write)
        self._changed.set()
        if failure is None:
            self._backoff.succeeded(decided)
            if preempted := decided.holding(PREEMPTED):
                self._context.metrics.preempted.labels(preempting_queue, preempted.reason).inc()
            return
        self._forget(decided)
        if not isinstance(failure, Conflict):
            was_slow = anyio.current_time() - began > _SLOW_SECONDS
            self._backoff.failed(decided, failure, was_slow=was_slow)

    def _forget(self, decided: Workload) -> None:
        stored = self._context.caches.workloads.get(decided.key)
        if stored and stored.metadata.resource_version == decided.metadata.resource_version:
            self.scheduler.forget(stored)
            self._changed.set()
