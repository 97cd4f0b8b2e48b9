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
MAX_HEARTBEAT_PERIOD = timedelta(seconds=10)

_ECHO = "echo.hubq.dev/"
# A hub that has not echoed for this long is taken to have gone away.
_DEPARTED = timedelta(hours=1)
_MAX = 100 * 365 * 24 * 3600


class HeartbeatAck(Model, frozen=True):
    heartbeat: Instant = msgspec.field(name="beat")
    # The hub's `workerLostTimeout`, so that the agent knows how often to beat.
    lease_seconds: float
    # Empty in the echoes of the first release.
    hub: str = ""
    origin: str = ""


def acknowledged(heartbeat: Lease, hub: HubIdentity, cluster: str, length: timedelta) -> Lease:
    """With the echo under the hub's own key, and under the one that older agents read."""
    ack = encode(
        {"beat": heartbeat.spec.renew_time, "leaseSeconds": length.total_seconds()}
        | {"hub": hub.uid, "origin": hub.origin}
    ).decode()
    if heartbeat.annotations.get(own := _key(hub.uid, cluster)) == ack:
        return heartbeat  # or two hubs with one origin would overwrite each other for ever
    return heartbeat.with_annotation(own, ack).with_annotation(_key(hub.origin, cluster), ack)


def heartbeat_time(heartbeat: Lease, now: Instant) -> Instant:
    """For a beat that was not seen as it came. The agent's clock is all there is to go by."""
    try:
        beaten: Instant = msgspec.convert(heartbeat.spec.renew_time, Instant)
    except msgspec.ValidationError:
        return now
    return min(now, beaten)


def acks(heartbeat: Lease) -> Iterator[tuple[str, HeartbeatAck]]:
    for key, text in heartbeat.annotations.items():
        if key.startswith(_ECHO):
            with suppress(msgspec.DecodeError):
                yield key, decode(text, HeartbeatAck)


def recent_acks(heartbeat: Lease) -> list[HeartbeatAck]:
    """Those of the hubs that have not gone away."""
    found = [ack for _, ack in acks(heartbeat)]
    latest = heartbeat_time(heartbeat, datetime.max.replace(tzinfo=UTC))
    return [ack for ack in found if latest - ack.heartbeat < _DEPARTED]


def is_fenced(workload: Workload) -> bool:
    return workload.is_copy and names.FENCE_SECONDS in workload.annotations


def length_of(copy: Workload) -> timedelta | None:
    """The length that a copy names. None if it needs no lease, or that cannot be read."""
    with suppress(ValueError):
        return _bounded(float(copy.annotations[names.FENCE_SECONDS])) if is_fenced(copy) else None
    return None


def time_left(copy: Workload, heartbeat: Lease | None, now: Instant) -> timedelta | None:
    """None for a Workload that needs no lease."""
    if not is_fenced(copy):
        return None
    ack = (
        max(_acks_for(copy, heartbeat), key=lambda each: each.heartbeat, default=None)
        if heartbeat
        else None
    )
    if ack is None:
        return timedelta()
    length = length_of(copy)
    length = _bounded(ack.lease_seconds) if length is None else length
    return max(timedelta(), length - max(timedelta(), now - ack.heartbeat))


def _acks_for(copy: Workload, heartbeat: Lease) -> Iterator[HeartbeatAck]:
    """A hub that has gone back to the first release echoes without saying who it is."""
    hub, cluster = copy.labels.get(names.HUB), copy.annotations.get(names.CLUSTER, "")
    keys = (_key(copy.labels[names.ORIGIN], cluster), _key(hub or "", cluster))
    for key, ack in acks(heartbeat):
        if key in keys and (hub is None or ack.hub in ("", hub)):
            yield ack


def _bounded(seconds: float) -> timedelta:
    return timedelta(seconds=min(max(seconds, 0), _MAX))  # NaN raises ValueError


def _key(hub: str, cluster: str) -> str:
    """One for each link, since a cluster may be registered twice and lose only one."""
    return _ECHO + hashlib.sha256(f"{hub}/{cluster}".encode()).hexdigest()[:16]
