"""The scheduler's one question to the outside: could this Workload go anywhere, and where?"""

from collections.abc import Hashable, Sequence
from typing import NamedTuple, Protocol

from dispatcher.api.conditions import Why
from dispatcher.api.meta import Instant
from dispatcher.api.workload import Admission, Workload


class Proposal(NamedTuple):
    workload: Workload
    admission: Admission
    checks: Sequence[str]
    victims: Sequence[Workload]


class Placer(Protocol):
    def traits(self, workload: Workload) -> Hashable:
        """What `veto` depends on. Its answer for one Workload stands for all with equal traits."""

    def veto(self, proposal: Proposal) -> Why | None:
        """Why it should not have this quota, or not at the price of these victims."""

    def nominate(self, reserved: Workload, now: Instant) -> Workload:
        """Add what is known of its placement to the write that reserves its quota."""
