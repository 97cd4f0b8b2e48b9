"""Where a Workload can stand with the scheduler, and the roll of each LocalQueue."""

from dataclasses import dataclass, field
from typing import NamedTuple

from dispatcher.api.conditions import Why
from dispatcher.api.workload import Workload
from dispatcher.queueing.queue import Holder, Line, Queue, Waiter


class InLine(NamedTuple):
    line: Line
    waiter: Waiter

    @property
    def workload(self) -> Workload:
        return self.waiter.workload

    @property
    def queue(self) -> Queue:
        return self.line.queue


class Barred(NamedTuple):
    """Not in any line, for a reason of its own."""

    workload: Workload
    why: Why


Standing = Holder | InLine | Barred


@dataclass
class Roll:
    """The Workloads of one LocalQueue, by UID."""

    holders: dict[str, Holder] = field(default_factory=dict)
    others: dict[str, InLine | Barred] = field(default_factory=dict)
    # How many of the others are active.
    pending: int = 0

    def add(self, standing: Standing) -> None:
        if isinstance(standing, Holder):
            self.holders[standing.workload.uid] = standing
        else:
            self.others[standing.workload.uid] = standing
            self.pending += standing.workload.spec.active

    def remove(self, standing: Standing) -> None:
        if isinstance(standing, Holder):
            del self.holders[standing.workload.uid]
        else:
            del self.others[standing.workload.uid]
            self.pending -= standing.workload.spec.active
