"""The scheduler's interface for asking whether a Workload could run anywhere, and where."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from dispatcher.api.conditions import Why
from dispatcher.api.meta import Instant
from dispatcher.api.workload import Workload
from dispatcher.queueing.demand import Demand


class ChargeOption(NamedTuple):
    """One way in which some workers could run a Workload. The default restricts nothing."""

    flavors: frozenset[str] = frozenset()
    # What its pods would request there, if that may differ from the hub's count.
    demands: tuple[Demand, ...] = ()
    # Whether one of them could admit it now, if need be by preempting.
    has_room: bool = True
    # The hub's flavors that `flavors` were chosen from.
    listed: frozenset[str] | None = None
    # Whether the fleet has managed workers, on which the hub chooses the flavor.
    in_pool: bool = False


class Proposal(NamedTuple):
    workload: Workload
    cluster_queue: str
    checks: Sequence[str]
    # False if the quota is yet to be given up by others.
    quota_is_free: bool
    option: ChargeOption = ChargeOption()


class Placer:
    """The base class has room for whatever fits in the quota."""

    def charge_options(self, proposal: Proposal, listed: frozenset[str]) -> Sequence[ChargeOption]:
        """Return each way that a Workload could run, the best first, with the flavors `listed`."""
        return ()

    def why_unplaceable(self, proposal: Proposal) -> Why | None:
        """Return why a Workload that fits in the quota should not be given it."""
        return None

    def preemption_candidates(
        self, proposal: Proposal, allowed: Sequence[Workload]
    ) -> Iterable[Sequence[Workload]]:
        """Return sets of `allowed` victims that would each make it placeable, the mildest first."""
        return ()

    def nominate(self, reserved: Workload, now: Instant) -> Workload:
        """Add what is known of a Workload's placement to the write that reserves its quota."""
        return reserved

    def explain(self, workload: Workload, why: Why) -> Why:
        """Add the details for one Workload to a reason that its whole bucket shares."""
        return why
