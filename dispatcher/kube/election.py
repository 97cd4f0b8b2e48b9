"""Leader election by Lease. Only durations are compared, so clocks need not agree."""

import logging
import math
from contextlib import suppress
from typing import NoReturn

import anyio
from anyio.abc import TaskStatus

from dispatcher.api.config import LeaderElection
from dispatcher.api.core import Lease, LeaseSpec
from dispatcher.api.meta import Key, Metadata
from dispatcher.kube.client import Client
from dispatcher.kube.clock import Clock
from dispatcher.kube.errors import KubeError, Stale

log = logging.getLogger(__name__)


class Deposed(Exception):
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

    async def run(self, *, task_status: TaskStatus[None] = anyio.TASK_STATUS_IGNORED) -> NoReturn:
        """Counts as started after the first attempt. Raises Deposed."""
        claimed_at = await self._claim()
        task_status.started()
        while claimed_at is None:
            await anyio.sleep(self._timing.retry_period.total_seconds())
            claimed_at = await self._claim()
        log.info("leading")
        while True:
            with anyio.CancelScope(
                deadline=claimed_at + self._timing.renew_deadline.total_seconds()
            ) as term:
                await anyio.sleep(self._timing.retry_period.total_seconds())
                claimed_at = await self._claim() or claimed_at
            if term.cancelled_caught:
                raise Deposed(f"could not renew the Lease {self._key}")

    async def resign(self) -> None:
        """Spare the next leader its wait. Call this only once nothing else writes."""
        with suppress(KubeError):
            lease = await self._client.get(Lease, self._key)
            if lease and lease.spec.holder_identity == self._identity:
                await self._client.update(lease.but(spec=lease.spec.but(holder_identity="")))

    async def _claim(self) -> float | None:
        """Take or renew the Lease, and return when the attempt began."""
        began = anyio.current_time()
        ours = LeaseSpec(
            self._identity,
            math.ceil(self._timing.lease_duration.total_seconds()),
            self._clock().strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
        )
        try:
            lease = await self._client.get(Lease, self._key)
            if lease is None:
                metadata = Metadata(self._key.name, self._key.namespace)
                await self._client.create(Lease(metadata=metadata, spec=ours))
            elif self._is_open(lease.spec):
                await self._client.update(lease.but(spec=ours))
            else:
                return None
        except KubeError as error:
            if not isinstance(error, Stale):
                log.warning("cannot claim the Lease %s: %s", self._key, error)
            return None
        self.won.set()
        return began

    def _is_open(self, lease: LeaseSpec) -> bool:
        if lease != self._seen:
            self._seen, self._seen_at = lease, anyio.current_time()
        lapsed = anyio.current_time() - self._seen_at > lease.lease_duration_seconds
        return lapsed or lease.holder_identity in ("", self._identity)
