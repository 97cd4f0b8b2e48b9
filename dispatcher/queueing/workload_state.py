"""The states that a Workload can have in the scheduler's cache."""

from dataclasses import dataclass, field
from typing import NamedTuple

from dispatcher.api.conditions import Why
from dispatcher.api.config import Configuration
from dispatcher.api.meta import Instant
from dispatcher.api.workload import Workload
from dispatcher.queueing.queue import Bucket, Holder, Queue, Waiter


class Pending(NamedTuple):
    bucket: Bucket
    waiter: Waiter

    @property
    def workload(self) -> Workload:
        return self.waiter.workload

    @property
    def queue(self) -> Queue:
        return self.bucket.queue


class Inadmissible(NamedTuple):
    """A Workload that is in no bucket, because a rule in `waiting` keeps it out."""

    workload: Workload
    why: Why


WorkloadState = Holder | Pending | Inadmissible


@dataclass
class Members:
    """The Workloads of one LocalQueue, by UID."""

    holders: dict[str, Holder] = field(default_factory=dict)
    others: dict[str, Pending | Inadmissible] = field(default_factory=dict)
    # How many of the others are active.
    pending: int = 0

    def add(self, state: WorkloadState) -> None:
        if isinstance(state, Holder):
            self.holders[state.workload.uid] = state
        else:
            self.others[state.workload.uid] = state
            self.pending += state.workload.spec.active

    def remove(self, state: WorkloadState) -> None:
        if isinstance(state, Holder):
            del self.holders[state.workload.uid]
        else:
            del self.others[state.workload.uid]
            self.pending -= state.workload.spec.active


def queued_since(workload: Workload, config: Configuration) -> Instant:
    """Return a Workload's time in the queue's order. A preempted one keeps its place."""
    evicted = workload.evicted
    by_eviction = config.wait_for_pods_ready.requeuing_strategy.timestamp == "Eviction"
    if evicted and (
        evicted.reason == "AdmissionCheck" or (evicted.reason == "PodsReadyTimeout" and by_eviction)
    ):
        return evicted.last_transition_time
    return workload.created


def holds_the_same(old: Holder, new: WorkloadState | None) -> bool:
    return (
        isinstance(new, Holder)
        and (old.queue, old.usage, old.leaving) == (new.queue, new.usage, new.leaving)
        and (old.workload.priority, old.evictable) == (new.workload.priority, new.evictable)
    )
