"""Notes each change of a Workload in the backlog, and sends that to the history server."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import timedelta
from typing import NoReturn

import anyio

from dispatcher.api import names
from dispatcher.api.core import Namespace, Secret
from dispatcher.api.workload import Workload
from dispatcher.backoff import Backoff
from dispatcher.control.context import Context
from dispatcher.history.messages import HEARTBEAT_SECONDS, Batch
from dispatcher.kube import failures
from dispatcher.kube.errors import Conflict, KubeError
from dispatcher.telemetry.metrics import Reading
from manager.clusters.credentials import Connector
from manager.history.backlog import Backlog
from manager.history.client import HistoryClient

_BATCH_SECONDS = 0.5
_MAX_DEFER_SECONDS = 5
_HANDOVER_SECONDS = 2
_RETRY = Backoff(0.5, 5)


class HistoryRecorder:
    def __init__(self, context: Context, connect: Connector) -> None:
        # This is None while the history is off, and nothing else happens then.
        self.backlog: Backlog | None = None
        self.client = HistoryClient(context, connect)
        self._context = context
        self._namespaces = context.cluster.cache(Namespace)
        self._switched = anyio.Event()
        context.cluster.cache(Secret).on_change(self._on_secret)
        context.caches.workloads.listen(self._on_workload)
        self._namespaces.listen(self._on_namespace)
        context.metrics.serve("hubq_history_lag_seconds", self._lag)
        context.metrics.serve("hubq_history_backlog_jobs", self._size)
        context.controllers.start(self._run)

    def namespace_uid(self, workload: Workload) -> str:
        """Return nothing if the cache already has a later namespace of that name."""
        namespace = self._namespaces.named(workload.namespace)
        made = namespace.metadata.creation_timestamp if namespace else None
        return namespace.uid if namespace and not (made and made > workload.created) else ""

    def keeps_logs_of(self, workload: Workload) -> bool:
        namespace = self._namespaces.named(workload.namespace)
        return self.client.is_on and namespace is not None and not _opts_out(namespace)

    def _on_secret(self, secret: Secret) -> None:
        if secret.name == names.HISTORY:
            self._switched.set()

    def _on_namespace(self, old: Namespace | None, new: Namespace | None) -> None:
        if self.backlog is not None and new and _opts_out(new):
            self.backlog.forget_logs_in(new.uid)

    def _on_workload(self, old: Workload | None, new: Workload | None) -> None:
        if self.backlog is not None and (changed := new or old):
            add = self.backlog.add_change if new else self.backlog.add_deletion
            add(changed, self._context.caches.job_of(changed), self._context.clock())

    def _begin(self) -> Backlog:
        context = self._context
        now, backlog = context.clock(), self.backlog
        if backlog is None:
            backlog = Backlog(self.namespace_uid, context.cluster.client.term.number, now)
        backlog.begin_recording(f"{context.random.getrandbits(64):016x}", now)
        for workload in context.caches.workloads:
            backlog.add_existing(workload, context.caches.job_of(workload))
        for namespace in filter(_opts_out, self._namespaces):
            backlog.forget_logs_in(namespace.uid)
        return backlog

    async def _run(self) -> NoReturn:
        while True:
            while not self.client.is_on:
                self.backlog, self._switched = None, anyio.Event()
                await self._switched.wait()
            backlog = self.backlog = self._begin()
            try:
                with suppress(Conflict):  # The database has lost what it had acknowledged.
                    await self._keep_sending(backlog)
            except anyio.get_cancelled_exc_class():
                with anyio.move_on_after(_HANDOVER_SECONDS, shield=True), suppress(KubeError):
                    await self._hand_over(backlog)
                raise

    async def _keep_sending(self, backlog: Backlog) -> None:
        """Return when the history is turned off, or all that survived an overflow is sent."""
        context, attempts = self._context, 0
        while self.client.is_on:
            batch = backlog.next_batch(context.clock())
            try:
                await self._send(backlog, batch)
            except Conflict:
                raise
            except KubeError as error:
                attempts += 1
                failures.report("history", "of jobs", error, attempts=attempts)
                await anyio.sleep(_RETRY.seconds(attempts, batch.recording))
                continue
            attempts = 0
            if backlog.has_overflowed and not backlog.has_deleted_jobs:
                return
            await self._pause(backlog, batch)

    async def _pause(self, backlog: Backlog, last: Batch) -> None:
        context, heartbeat = self._context, last.sent + timedelta(seconds=HEARTBEAT_SECONDS)
        while last.is_complete:
            await anyio.sleep(_BATCH_SECONDS)
            if not backlog.is_empty or context.clock() >= heartbeat:
                # Under load, more changes of one job then go into one record.
                return await context.load.wait_while_overloaded(_MAX_DEFER_SECONDS)
        await context.load.pace()

    async def _send(self, backlog: Backlog, batch: Batch) -> None:
        await self.client.call("batch", batch)
        backlog.acknowledge(batch)

    async def _hand_over(self, backlog: Backlog) -> None:
        """Send the rest as this leader stops, so that a rollout leaves no gap."""
        while True:
            batch = backlog.next_batch(self._context.clock())
            await self._send(backlog, batch.but(is_last=batch.is_complete))
            if backlog.is_empty:
                return

    def _lag(self) -> Iterator[Reading]:
        if self.backlog is not None:
            yield (), (self._context.clock() - self.backlog.complete_until).total_seconds()

    def _size(self) -> Iterator[Reading]:
        if self.backlog is not None:
            yield (), len(self.backlog)


def _opts_out(namespace: Namespace) -> bool:
    return "false" in (
        each.get(names.KEEP_LOGS) for each in (namespace.annotations, namespace.labels)
    )
