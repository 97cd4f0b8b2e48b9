"""Writes a decision of the scheduler, and backs off if that fails.

Its quota stays charged until the write can no longer land. The backoff keeps a Workload or a
namespace whose writes always fail from holding that quota against others.
"""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from itertools import count

import anyio

from dispatcher.api import names
from dispatcher.api.actions import Update, UpdateStatus
from dispatcher.api.conditions import Why
from dispatcher.api.meta import Key
from dispatcher.api.workload import Workload
from dispatcher.backoff import Backoff
from dispatcher.control.context import Context
from dispatcher.control.leader_barrier import MAX_FLIGHT_SECONDS
from dispatcher.control.recorder import log_fields
from dispatcher.kube import failures
from dispatcher.kube.errors import Conflict, KubeError, Unavailable, WebhookFailed
from dispatcher.placement.cycle.state import why_unreadable
from dispatcher.queueing.scheduler import Scheduler

_RETRY_SECONDS = 5
_RETRY = Backoff(0.1, _RETRY_SECONDS)
_WORKLOAD_BACKOFF = Backoff(2, 300)
_NAMESPACE_BACKOFF = Backoff(1, 300)


async def write_decision(context: Context, decided: Workload) -> KubeError | None:
    """Return None once the write has landed, or its error once it cannot land any more."""
    deadline, may_land = anyio.current_time() + _RETRY_SECONDS, False
    for attempts in count(1):
        try:
            await context.cluster.perform(UpdateStatus(decided))
            return None
        except Conflict as error:
            return error
        except KubeError as error:
            failure = error
        failures.report("admission", decided.key, failure, log_fields(decided), attempts)
        undecided = isinstance(failure, Unavailable) and not isinstance(failure, WebhookFailed)
        may_land |= undecided
        if not undecided or anyio.current_time() > deadline:
            break
        await anyio.sleep(_RETRY.seconds(attempts, decided.key))
    if may_land:
        await _wait_until_void(context, decided)
    stored = context.caches.workloads.get(decided.key)
    has_landed = stored and stored.holds_quota and stored.cycle == decided.cycle
    return None if has_landed else failure


async def _wait_until_void(context: Context, decided: Workload) -> None:
    """Wait until a write under way is void: any other write ends it, and so does enough time."""
    cluster, version = context.cluster, decided.metadata.resource_version
    deadline = anyio.current_time() + MAX_FLIGHT_SECONDS
    while (stored := context.caches.workloads.get(decided.key)) and (
        stored.metadata.resource_version == version
    ):
        is_over = anyio.current_time() > deadline
        with suppress(KubeError):
            return await cluster.perform(Update(stored.with_annotation(names.SEAL, version)))
        try:
            await cluster.read(Workload, decided.key)
            if is_over:
                return None
        except KubeError:  # The write may be held up in the network too.
            deadline = anyio.current_time() + MAX_FLIGHT_SECONDS
        await anyio.sleep(2)


class WriteBackoff:
    """Keeps the scheduler off Workloads that cannot be read, or lately could not be written."""

    def __init__(
        self, context: Context, scheduler: Scheduler, on_change: Callable[[], None]
    ) -> None:
        self._workloads = context.caches.workloads
        self._scheduler = scheduler
        self._on_change = on_change
        # By Workload, and by namespace under a key without a name.
        self._failures: Counter[Key] = Counter()
        self._backing_off: dict[Key, Why] = {}
        self._timers = context.controllers.add("backoff", self._resume)

    def follow(self, workload: Workload, *, deleted: bool) -> None:
        if deleted:
            self._failures.pop(workload.key, None)
            self._backing_off.pop(workload.key, None)
        why = None if deleted else why_unreadable(workload) or self._backing_off.get(workload.key)
        self._scheduler.set_aside(workload.uid, why)

    def succeeded(self, decided: Workload) -> None:
        for key in (decided.key, Key(decided.namespace, "")):
            self._failures.pop(key, None)

    def failed(self, decided: Workload, failure: KubeError, *, was_slow: bool) -> None:
        """Back the Workload off, and its whole namespace if the failure was slow and held quota."""
        if stored := self._workloads.get(decided.key):
            why = Why("Misconfigured", f"its reservation was refused: {failure}")
            self._back_off(decided.key, why, _WORKLOAD_BACKOFF)
            self.follow(stored, deleted=False)
        if was_slow and (key := Key(decided.namespace, "")) not in self._backing_off:
            why = Why("WritesFail", f"Workloads in this namespace cannot be written: {failure}")
            self._back_off(key, why, _NAMESPACE_BACKOFF)
            self._scheduler.pause(decided.namespace, why)
        self._on_change()

    def _back_off(self, key: Key, why: Why, backoff: Backoff) -> None:
        self._backing_off[key] = why
        self._failures[key] += 1
        self._timers.enqueue_after(key, backoff.seconds(self._failures[key], key))

    async def _resume(self, key: Key) -> None:
        self._backing_off.pop(key, None)
        if not key.name:
            self._scheduler.pause(key.namespace, None)
        elif stored := self._workloads.get(key):
            self.follow(stored, deleted=False)
        self._on_change()
