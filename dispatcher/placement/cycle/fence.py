"""Computes the lease of a `Fence` job from the agent's heartbeats and the hubs' acks.

The agent counts from its own time in the ack, so no delay can make the lease last longer than the
hub believes, and no two clusters' clocks are compared.
"""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import msgspec

from dispatcher.api import names
from dispatcher.api.core import Lease
from dispatcher.api.meta import Instant, Model, decode, encode
from dispatcher.api.workload import Workload
from dispatcher.placement.cycle.copies import HubIdentity

# With this condition on a copy, the agent promises to stop the job in time.
FENCED = "hubq.dev/Fenced"
MAX_HEARTBEAT_PERIOD = timedelta(seconds=10)

_ACK_PREFIX = "echo.hubq.dev/"
# A hub that has not acknowledged a heartbeat for this long is taken to have gone away.
_DEPARTED = timedelta(hours=1)
_MAX = 100 * 365 * 24 * 3600


class HeartbeatAck(Model, frozen=True):
    heartbeat: Instant = msgspec.field(name="beat")
    # This is the hub's `workerLostTimeout`, from which the agent chooses its period.
    lease_seconds: float
    # These are empty in the acks of the first release.
    hub: str = ""
    origin: str = ""


def acknowledged(heartbeat: Lease, hub: HubIdentity, cluster: str, length: timedelta) -> Lease:
    """Add the hub's ack under its own key, and under the one that older agents read."""
    ack = encode(
        {"beat": heartbeat.spec.renew_time, "leaseSeconds": length.total_seconds()}
        | {"hub": hub.uid, "origin": hub.origin}
    ).decode()
    if heartbeat.annotations.get(own := _key(hub.uid, cluster)) == ack:
        return heartbeat  # Otherwise two hubs with one origin would overwrite each other for ever.
    return heartbeat.with_annotation(own, ack).with_annotation(_key(hub.origin, cluster), ack)


def latest(heartbeats: Iterable[Lease]) -> Lease | None:
    return max(heartbeats, key=lambda each: each.spec.renew_time or "", default=None)


def knows_nodes(heartbeat: Lease | None) -> bool:
    """False for an agent of a release that refuses a Topology, and leaves a summary as it was."""
    return (
        not heartbeat or heartbeat.annotations.get(names.KNOWS_NODES) == heartbeat.spec.renew_time
    )


def heartbeat_time(heartbeat: Lease, now: Instant) -> Instant:
    """Return a heartbeat's time by the agent's clock, but no later than `now`."""
    try:
        beaten: Instant = msgspec.convert(heartbeat.spec.renew_time, Instant)
    except msgspec.ValidationError:
        return now
    return min(now, beaten)


def acks(heartbeat: Lease) -> Iterator[tuple[str, HeartbeatAck]]:
    for key, text in heartbeat.annotations.items():
        if key.startswith(_ACK_PREFIX):
            with suppress(msgspec.DecodeError):
                yield key, decode(text, HeartbeatAck)


def recent_acks(heartbeat: Lease) -> list[HeartbeatAck]:
    """Return the acks of the hubs that have not gone away."""
    found = [ack for _, ack in acks(heartbeat)]
    latest = heartbeat_time(heartbeat, datetime.max.replace(tzinfo=UTC))
    return [ack for ack in found if latest - ack.heartbeat < _DEPARTED]


def is_fenced(workload: Workload) -> bool:
    return workload.is_copy and names.FENCE_SECONDS in workload.annotations


def length_of(copy: Workload) -> timedelta | None:
    """Return the length of a copy's lease. None if it needs none, or the length is unreadable."""
    with suppress(ValueError):
        return _bounded(float(copy.annotations[names.FENCE_SECONDS])) if is_fenced(copy) else None
    return None


def time_left(copy: Workload, heartbeat: Lease | None, now: Instant) -> timedelta | None:
    """Return how long a copy may still run, or None if it needs no lease."""
    if not is_fenced(copy):
        return None
    found = _acks_for(copy, heartbeat) if heartbeat else ()
    ack = max(found, key=lambda each: each.heartbeat, default=None)
    if ack is None:
        return timedelta()
    length = length_of(copy)
    length = _bounded(ack.lease_seconds) if length is None else length
    return max(timedelta(), length - max(timedelta(), now - ack.heartbeat))


def _acks_for(copy: Workload, heartbeat: Lease) -> Iterator[HeartbeatAck]:
    """Yield the acks of a copy's hub. A hub on the first release does not say who it is."""
    hub, cluster = copy.labels.get(names.HUB), copy.annotations.get(names.CLUSTER, "")
    keys = (_key(copy.labels[names.ORIGIN], cluster), _key(hub or "", cluster))
    for key, ack in acks(heartbeat):
        if key in keys and (hub is None or ack.hub in ("", hub)):
            yield ack


def _bounded(seconds: float) -> timedelta:
    return timedelta(seconds=min(max(seconds, 0), _MAX))  # NaN raises ValueError.


def _key(hub: str, cluster: str) -> str:
    """Return the key of an ack. A cluster may be registered twice, and lose only one connection."""
    return _ACK_PREFIX + hashlib.sha256(f"{hub}/{cluster}".encode()).hexdigest()[:16]
