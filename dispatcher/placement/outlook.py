"""What a worker would do with a Workload, and how to say that to a person."""

from collections.abc import Iterable
from enum import IntEnum, auto
from functools import lru_cache
from typing import NamedTuple

import msgspec

from dispatcher.api.meta import Key, decode, encode
from dispatcher.api.pods import Container, PodTemplate
from dispatcher.api.workload import Workload
from dispatcher.queueing.books import local_queue_of
from dispatcher.queueing.queue import Holder
from dispatcher.queueing.quota import Usage


class Room(IntEnum):
    """The best first."""

    FREE = auto()
    BY_PREEMPTION = auto()
    # Once those that are stopping have gone.
    FREEING = auto()
    FULL = auto()
    NEVER = auto()
    UNKNOWN = auto()


class Outlook(NamedTuple):
    room: Room
    report: str
    # What it would be charged, unless there is no room in sight.
    usage: Usage = {}
    victims: tuple[Holder, ...] = ()
    # Whether the queue's policy ever preempts.
    may_preempt: bool = False

    @property
    def admits(self) -> bool:
        return self.room <= Room.BY_PREEMPTION

    @property
    def has_preempted(self) -> bool:
        """Or someone has for it. An older Kueue gives no other sign."""
        return self.room is Room.BY_PREEMPTION and not self.victims

    @property
    def cost(self) -> tuple[Room, "Harm"]:
        return self.room, harm_to(each.workload for each in self.victims)


Harm = tuple[int, list[int]]


def harm_to(victims: Iterable[Workload]) -> Harm:
    """Fewer victims are milder, and of equally many, lower ones."""
    priorities = sorted((each.priority for each in victims), reverse=True)
    return len(priorities), priorities


class Ask(NamedTuple):
    """Workloads that ask alike have the same outlook on any worker."""

    local_queue: Key
    priority: int
    pod_sets: tuple[tuple[int, int | None, bytes], ...]


def ask_of(workload: Workload) -> Ask:
    pod_sets = tuple(
        (each.count, each.min_count, _essence(bytes(each.template)))
        for each in workload.spec.pod_sets
    )
    return Ask(local_queue_of(workload), workload.priority, pod_sets)


@lru_cache(maxsize=1024)
def _essence(template: bytes) -> bytes:
    def unnamed(containers: tuple[Container, ...]) -> tuple[Container, ...]:
        return tuple(each.but(name="") for each in containers)

    try:
        spec = decode(template, PodTemplate).spec
    except msgspec.ValidationError:
        return template
    return encode(
        spec.but(containers=unnamed(spec.containers), init_containers=unnamed(spec.init_containers))
    )
