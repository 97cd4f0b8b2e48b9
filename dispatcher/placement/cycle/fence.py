"""The lease under which a `Fence` job runs: the agent beats, and each hub echoes the beat.

The agent counts from its own time in the echo, so no delay can make the lease last longer than the
hub believes, and no two clusters' clocks are compared.
"""

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import msgspec

from dispatcher.api import names
from dispatcher.api.core import Lease
from dispatcher.api.meta import Instant, Model, decode, encode
from dispatcher.api.workload import Workload
from dispatcher.placement.cycle.copies import HubIdentity

# The agent's word, on a copy that it gives quota to, that it will stop the job in time.
FENCED = "hubq.dev/Fenced"
SLOWEST_BEAT = timedelta(seconds=10)

_ECHO = "echo.hubq.dev/"
# A hub that has not echoed for this long is taken to have gone away.
_DEPARTED = timedelta(hours=1)
_LONGEST = 100 * 365 * 24 * 3600


class Echo(Model, frozen=True):
    beat: Instant
    # The hub's `workerLostTimeout`, so that the agent knows how often to beat.
    lease_seconds: float
    # Empty in the echoes of the first release.
    hub: str = ""
    origin: str = ""


def echoed(beat: Lease, hub: HubIdentity, cluster: str, length: timedelta) -> Lease:
    """With the echo under the hub's own key, and under the one that older agents read."""
    echo = encode(
        {"beat": beat.spec.renew_time, "leaseSeconds": length.total_seconds()}
        | {"hub": hub.uid, "origin": hub.origin}
    ).decode()
    if beat.annotations.get(own := _key(hub.uid, cluster)) == echo:
        return beat  # or two hubs with one origin would overwrite each other for ever
    return beat.with_annotation(own, echo).with_annotation(_key(hub.origin, cluster), echo)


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


def recent_echoes(beat: Lease) -> list[Echo]:
    """Those of the hubs that have not gone away."""
    found = [echo for _, echo in echoes(beat)]
    latest = beaten_at(beat, datetime.max.replace(tzinfo=UTC))
    return [echo for echo in found if latest - echo.beat < _DEPARTED]


def is_fenced(workload: Workload) -> bool:
    return workload.is_copy and names.FENCE_SECONDS in workload.annotations


def length_of(copy: Workload) -> timedelta | None:
    """The length that a copy names. None if it needs no lease, or that cannot be read."""
    with suppress(ValueError):
        return _bounded(float(copy.annotations[names.FENCE_SECONDS])) if is_fenced(copy) else None
    return None


def time_left(copy: Workload, beat: Lease | None, now: Instant) -> timedelta | None:
    """None for a Workload that needs no lease."""
    if not is_fenced(copy):
        return None
    echo = max(_echoes_for(copy, beat), key=lambda each: each.beat, default=None) if beat else None
    if echo is None:
        return timedelta()
    length = length_of(copy)
    length = _bounded(echo.lease_seconds) if length is None else length
    return max(timedelta(), length - max(timedelta(), now - echo.beat))


def _echoes_for(copy: Workload, beat: Lease) -> Iterator[Echo]:
    """A hub that has gone back to the first release echoes without saying who it is."""
    hub, cluster = copy.labels.get(names.HUB), copy.annotations.get(names.CLUSTER, "")
    keys = (_key(copy.labels[names.ORIGIN], cluster), _key(hub or "", cluster))
    for key, echo in echoes(beat):
        if key in keys and (hub is None or echo.hub in ("", hub)):
            yield echo


def _bounded(seconds: float) -> timedelta:
    return timedelta(seconds=min(max(seconds, 0), _LONGEST))  # NaN raises ValueError


def _key(hub: str, cluster: str) -> str:
    """One for each link, since a cluster may be registered twice and lose only one."""
    return _ECHO + hashlib.sha256(f"{hub}/{cluster}".encode()).hexdigest()[:16]
