"""Leader election by Lease. Only durations are compared, so clocks need not agree."""

import logging
import math
from contextlib import suppress
from typing import NoReturn

import anyio
from anyio.abc import TaskStatus

from dispatcher.api.config import LeaderElection
from dispatcher.api.core import Lease, LeaseSpec, micro_time
from dispatcher.api.meta import Key, Metadata
from dispatcher.kube.client import Client, Scope
from dispatcher.kube.clock import Clock
from dispatcher.kube.errors import Conflict, KubeError, Refused
from dispatcher.kube.store import Store
from dispatcher.kube.watcher import Watcher

log = logging.getLogger(__name__)


class LeadershipLost(Exception):
    """The Lease could not be renewed in time, so another replica may be about to lead."""


class Election:
    def __init__(
        self, client: Client, clock: Clock, key: Key, identity: str, timing: LeaderElection
    ) -> None:
        self.won = anyio.Event()
        self._client = client
        self._clock = clock
        self._key = key
        self._identity = identity
        self._timing = timing
        self._seen: LeaseSpec | None = None
        self._seen_at = 0.0
        self._written: Lease | None = None
        self._term = client.term

    async def run(self, *, task_status: TaskStatus[None] = anyio.TASK_STATUS_IGNORED) -> NoReturn:
        """Win and keep the Lease, or raise LeadershipLost.

        It has started after the first attempt.
        """
        await self._claim()
        task_status.started()
        pause = self._timing.retry_period.total_seconds()
        if not self.won.is_set():
            await self._stand_by(pause)
        log.info("leading")
        while not self._term.is_over:
            with anyio.CancelScope(deadline=self._term.ends):
                await anyio.sleep(pause)
                await self._claim()
        raise LeadershipLost(f"could not renew the Lease {self._key}")

    async def _stand_by(self, pause: float) -> None:
        """Try again after each pause, and at once if the leader resigns."""
        waiting = anyio.CancelScope()

        def on_change(lease: Lease) -> None:
            if not lease.spec.holder_identity:
                waiting.cancel()

        leases = Store(Lease, Scope(*self._key))
        leases.on_change(on_change)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(Watcher(self._client, leases, tolerating=Refused).run)
            while not self.won.is_set():
                until_lapsed = self._lapses_at() - anyio.current_time()
                with anyio.CancelScope() as waiting:
                    await anyio.sleep(min(pause, until_lapsed) if until_lapsed > 0 else pause)
                await self._claim()
            tasks.cancel_scope.cancel()

    async def resign(self) -> None:
        """Release the Lease, to spare the next leader its wait.

        Nothing else may write after this.
        """
        with suppress(KubeError):
            lease = await self._client.get(Lease, self._key)
            if lease and lease.spec.holder_identity == self._identity:
                await self._client.update(lease.but(spec=lease.spec.but(holder_identity="")))

    async def _claim(self) -> None:
        """Take or renew the Lease. The term counts from before the attempt."""
        began = anyio.current_time()
        seconds = math.ceil(self._timing.lease_duration.total_seconds())
        ours = LeaseSpec(self._identity, seconds, micro_time(self._clock()))
        # A renewal is conditional, so it need not read first unless the last one has failed.
        known, self._written = self._written, None
        try:
            lease = known or await self._client.get(Lease, self._key)
            if lease is None:
                metadata = Metadata(self._key.name, self._key.namespace)
                self._written = await self._client.create(Lease(metadata=metadata, spec=ours))
            elif self._is_open(lease.spec):
                is_takeover = lease.spec.holder_identity != self._identity
                ours = ours.but(lease_transitions=lease.spec.lease_transitions + is_takeover)
                self._written = await self._client.update(lease.but(spec=ours))
            else:
                return
        except Conflict:
            if known:
                await self._claim()
            return
        except KubeError as error:
            log.warning("cannot claim the Lease %s: %s", self._key, error)
            return
        if self._term.is_over:
            return  # The reply came too late: another may have led meanwhile.
        self._term.ends = began + self._timing.renew_deadline.total_seconds()
        self._term.number = ours.lease_transitions
        self.won.set()

    def _is_open(self, lease: LeaseSpec) -> bool:
        if lease != self._seen:
            self._seen, self._seen_at = lease, anyio.current_time()
        lapsed = anyio.current_time() >= self._lapses_at()
        return lapsed or lease.holder_identity in ("", self._identity)

    def _lapses_at(self) -> float:
        """Return when the Lease may be taken. Its holder has stopped writing by then."""
        timing = self._timing
        length = self._seen.lease_duration_seconds if self._seen else 0
        shortened = length - timing.retry_period.total_seconds()
        return self._seen_at + max(shortened, min(length, timing.renew_deadline.total_seconds()))
