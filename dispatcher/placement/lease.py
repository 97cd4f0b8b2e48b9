"""The lease under which a `Fence` job runs: the agent beats, and each hub echoes the beat.

The agent counts from its own time in the echo, so no delay can make the lease last longer than the
hub believes, and no two clusters' clocks are compared.
"""

import hashlib
import math
from collections.abc import Iterator
from contextlib import suppress
from datetime import timedelta

import msgspec

from dispatcher.api import names
from dispatcher.api.core import Lease
from dispatcher.api.meta import Instant, Model, decode, encode
from dispatcher.api.workload import Workload

# The agent's word, on a copy that it gives quota to, that it will stop the job in time.
FENCED = "hubq.dev/Fenced"
SLOWEST_BEAT = timedelta(seconds=10)

_ECHO = "echo.hubq.dev/"
_LONGEST = 100 * 365 * 24 * 3600


class Echo(Model, frozen=True):
    beat: Instant
    # The hub's `workerLostTimeout`, so that the agent knows how often to beat.
    lease_seconds: float


def echoed(beat: Lease, origin: str, cluster: str, length: timedelta) -> Lease:
    echo = {"beat": beat.spec.renew_time, "leaseSeconds": length.total_seconds()}
    return beat.with_annotation(_key(origin, cluster), encode(echo).decode())


def beaten_at(beat: Lease, now: Instant) -> Instant:
    """For a beat that was not seen as it came. The agent's clock is all there is to go by."""
    try:
        beaten: Instant = msgspec.convert(beat.spec.renew_time, Instant)
    except msgspec.ValidationError:
        return now
    return min(now, beaten)


def echoes(beat: Lease) -> Iterator[tuple[str, Echo]]:
    for key, text in beat.annotations.items():
        if key.startswith(_ECHO):
            with suppress(msgspec.DecodeError):
                yield key, decode(text, Echo)


def length_of(copy: Workload) -> timedelta | None:
    """None for a Workload that needs no lease. One that cannot be read has run out."""
    if not copy.is_copy or names.FENCE_SECONDS not in copy.annotations:
        return None
    try:
        seconds = float(copy.annotations[names.FENCE_SECONDS])
    except ValueError:
        seconds = 0
    return timedelta(seconds=0 if math.isnan(seconds) else min(max(0, seconds), _LONGEST))


def time_left(copy: Workload, beat: Lease | None, now: Instant) -> timedelta | None:
    length = length_of(copy)
    if length is None:
        return None
    key = _key(copy.labels[names.ORIGIN], copy.annotations.get(names.CLUSTER, ""))
    echo = dict(echoes(beat)).get(key) if beat else None
    return max(timedelta(), length - max(timedelta(), now - echo.beat)) if echo else timedelta()


def _key(origin: str, cluster: str) -> str:
    """One for each link, since a cluster may be registered twice and lose only one."""
    return _ECHO + hashlib.sha256(f"{origin}/{cluster}".encode()).hexdigest()[:16]
