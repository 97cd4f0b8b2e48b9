"""What the scheduler asks of the outside: could this Workload go anywhere, and where?"""

from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from dispatcher.api.conditions import Why
from dispatcher.api.meta import Instant
from dispatcher.api.workload import Workload


class Proposal(NamedTuple):
    workload: Workload
    cluster_queue: str
    checks: Sequence[str]
    # False if the quota is yet to be given up by others.
    quota_is_free: bool


class Placer:
    """This one has room for whatever fits in the quota."""

    def traits(self, workload: Workload) -> Hashable:
        """What its answers depend on. One for a Workload stands for all with equal traits."""
        return None

    def flavor_choices(
        self, proposal: Proposal, listed: frozenset[str]
    ) -> Sequence[frozenset[str]]:
        """Each set of flavors that it could run on, the best first. Its queue has the `listed`."""
        return ()

    def veto(self, proposal: Proposal) -> Why | None:
        """Why it should not have this quota."""
        return None

    def clearings(
        self, proposal: Proposal, expendable: Sequence[Workload]
    ) -> Iterable[Sequence[Workload]]:
        """Sets of victims whose going would lift a veto, the mildest first."""
        return ()

    def nominate(self, reserved: Workload, now: Instant) -> Workload:
        """Add what is known of its placement to the write that reserves its quota."""
        return reserved

    def follow(self, uid: str, workload: Workload | None, *, preempting: bool) -> None:
        """Told of each Workload as the scheduler takes it to be, writes under way included."""

    def elaborate(self, workload: Workload, veto: Why) -> Why:
        """A reason that a whole line shares, with the details for one Workload."""
        return veto
