"""The types that say what a worker would do with a Workload."""

from collections.abc import Hashable, Iterable
from enum import IntEnum, auto
from functools import lru_cache
from typing import NamedTuple

import msgspec

from dispatcher.api import names
from dispatcher.api.meta import Key, decode, encode
from dispatcher.api.pods import Container, PodSpec
from dispatcher.api.workload import PREEMPTED, REQUEUED, Admission, PodSet, Workload
from dispatcher.placement.reasons import WorkerReason
from dispatcher.queueing.demand import excluded_flavors
from dispatcher.queueing.queue import Holder
from dispatcher.queueing.quota import Usage


class Room(IntEnum):
    """How much room a worker has for a Workload, from best to worst."""

    FREE = auto()
    BY_PREEMPTION = auto()
    # There will be room once the Workloads that are stopping have gone.
    FREEING = auto()
    FULL = auto()
    NEVER = auto()
    UNKNOWN = auto()


class FitEstimate(NamedTuple):
    room: Room
    reason: WorkerReason
    # What the Workload would be charged, unless there is no room in sight.
    usage: Usage = {}
    victims: tuple[Holder, ...] = ()
    # The flavors that it would get, or waits for.
    flavors: frozenset[str] = frozenset()
    # Whether it would start with fewer pods than it asks for.
    partial: bool = False
    # Whether the queue's policy ever preempts, and whether anyone is there to be preempted.
    may_preempt: bool = False
    has_victims: bool = False
    # Whether the queue has admission checks.
    has_checks: bool = False
    # Whether it would wait for an autoscaler, and what it would be given.
    needs_new_nodes: bool = False
    admission: Admission | None = None

    @property
    def admits(self) -> bool:
        return self.room <= Room.BY_PREEMPTION

    @property
    def has_preempted(self) -> bool:
        """True if its victims are already being evicted. Older Kueue sets no condition for this."""
        return self.room is Room.BY_PREEMPTION and not self.victims

    @property
    def cost(self) -> tuple[Room, bool, bool, "Harm"]:
        harm = harm_to(each.workload for each in self.victims)
        return self.room, self.needs_new_nodes, self.partial, harm

    @property
    def summary(self) -> tuple[Room, bool, bool]:
        """The part of the estimate that decides whether an offer is made."""
        return self.room, self.has_victims, self.needs_new_nodes


Harm = tuple[int, list[int]]


class PreemptionCandidate(NamedTuple):
    """The hub's Workloads that must leave one worker to make room there."""

    # Whether the worker has to preempt some of its own Workloads as well.
    incomplete: bool
    harm: Harm
    victims: list[Workload]


def harm_to(victims: Iterable[Workload]) -> Harm:
    """Rank a set of victims: fewer are milder, and of equally many, lower priorities are."""
    priorities = sorted((each.priority for each in victims), reverse=True)
    return len(priorities), priorities


class FitKey(NamedTuple):
    """Workloads with the same key get the same estimate on any worker."""

    local_queue: Key
    priority: int
    pod_sets: tuple[tuple[str, int, int | None, bytes, bytes], ...]
    displaced: bool
    excluded_flavors: frozenset[str]
    avoided_nodes: str

    @property
    def request(self) -> Hashable:
        """All of the key but its LocalQueue."""
        return self[1:]


class FitKeys:
    """Remembers the last key that it computed, since every worker is asked about it in a row."""

    def __init__(self) -> None:
        self._last: tuple[Workload, FitKey] | None = None

    def of(self, workload: Workload) -> FitKey:
        if self._last is None or self._last[0] is not workload:
            self._last = workload, fit_key_of(workload)
        return self._last[1]


def fit_key_of(workload: Workload) -> FitKey:
    spare = {each.name: each.count for each in workload.status.reclaimable_pods}
    pod_sets = tuple(
        (
            each.name,
            each.count - spare.get(each.name, 0),
            each.min_count,
            _fit_relevant_part(each),
            bytes(each.topology_request),
        )
        for each in workload.spec.pod_sets
    )
    key, excluded = workload.local_queue, excluded_flavors(workload)
    avoided = workload.annotations.get(names.AVOID_NODES, "")
    return FitKey(key, workload.priority, pod_sets, is_displaced(workload), excluded, avoided)


def is_displaced(workload: Workload) -> bool:
    """True if the hub has preempted it. It must not evict the hub's jobs, or they take turns."""
    requeued = workload.condition(REQUEUED)
    return requeued is not None and requeued.reason == PREEMPTED


def _fit_relevant_part(pod_set: PodSet) -> bytes:
    try:
        return _without_names(encode(pod_set.pod.spec))
    except msgspec.ValidationError:
        return bytes(pod_set.template)


@lru_cache(maxsize=1024)
def _without_names(source: bytes) -> bytes:
    def unnamed(containers: tuple[Container, ...]) -> tuple[Container, ...]:
        return tuple(each.but(name="") for each in containers)

    spec = decode(source, PodSpec)
    return encode(
        spec.but(containers=unnamed(spec.containers), init_containers=unnamed(spec.init_containers))
    )
