"""The workers that one Workload may go to. A view of one is made only if a decision needs it."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from datetime import UTC, datetime
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple, Self

from dispatcher.api.conditions import Why
from dispatcher.api.meta import Instant, Model
from dispatcher.api.workload import MAX_CLUSTERS, Admission, Workload
from dispatcher.placement.capacity.changes import FleetChanges
from dispatcher.placement.cycle.copies import has_ended
from dispatcher.placement.cycle.fence import FENCED
from dispatcher.placement.cycle.state import LossPolicy, state_of
from dispatcher.placement.index import FleetIndex
from dispatcher.placement.views import ANSWER_TIMEOUT, NO_AGENT, ClusterView

if TYPE_CHECKING:
    from dispatcher.placement.strategies.base import Strategy


class Workers:
    """Some workers of a fleet, as one Workload sees them. They come in the config's order."""

    def __init__(
        self, index: FleetIndex, allowed: int, view_of: Callable[[str], ClusterView]
    ) -> None:
        self.index = index
        self.allowed = allowed
        self._view_of = view_of
        self._views: dict[str, ClusterView] = {}

    @classmethod
    def of(cls, views: Iterable[ClusterView]) -> Self:
        by_name = {each.name: each for each in views}
        index = FleetIndex(list(by_name), by_name.__getitem__, FleetChanges())
        return cls(index, index.everyone, index.view_of)

    def __len__(self) -> int:
        return self.allowed.bit_count()

    def __iter__(self) -> Iterator[ClusterView]:
        return self.among(self.allowed)

    def among(self, workers: int) -> Iterator[ClusterView]:
        return map(self.view, self.index.names_in(workers & self.allowed))

    def named(self, names: Iterable[str]) -> Iterator[ClusterView]:
        return self.among(self.index.set_of(names))

    def only(self, names: Iterable[str]) -> "Workers":
        return Workers(self.index, self.allowed & self.index.set_of(names), self.view)

    def where(
        self, question: Hashable, holds: Callable[[ClusterView], object]
    ) -> Iterator[ClusterView]:
        return self.among(self.index.where(question, holds))

    def view(self, name: str) -> ClusterView:
        return self._views.get(name) or self._views.setdefault(name, self._view_of(name))

    @property
    def any_is_managed(self) -> bool:
        return any(self.where("managed", lambda each: each.managed))

    @property
    def any_is_connecting(self) -> bool:
        return bool(self.allowed & self.index.connecting)


class Candidates(Model, frozen=True):
    """The workers behind one MultiKueue check that a Workload may use, in the config's order."""

    check: str
    strategy: "Strategy"
    workers: Workers
    # The policy of the current cycle, and whether someone has asked for another since it began.
    loss_policy: LossPolicy
    loss_policy_changed: bool = False
    # The job's pin as it was written, for the message if it matches no worker.
    pin: str = ""
    # When this manager began to lead. It has asked no worker anything before that.
    since: Instant = datetime.min.replace(tzinfo=UTC)
    max_nominees: int = MAX_CLUSTERS
    # Two questions to the hub's scheduler: `recharge.admission_for` and `Cache.others_wait_for`.
    admission_for: Callable[[Workload, Workload], Admission | None] = lambda own, copy: (
        own.status.admission
    )
    others_wait_for: Callable[[Workload], bool] = lambda holder: False

    def worker(self, name: str) -> ClusterView | None:
        return next(self.workers.named([name]), None)

    def nominees(self, workload: Workload) -> list[ClusterView]:
        return list(self.workers.named(workload.status.nominated_cluster_names))

    def usable(
        self, workload: Workload, now: Instant, among: Iterable[ClusterView] | None = None
    ) -> Iterator[ClusterView]:
        """Yield the workers that could be offered the Workload now."""
        passed_over = state_of(workload).passed_over_at(now)
        workers = self.workers if among is None else among
        return (w for w in workers if not (w.name in passed_over or self.trouble_with(w)))

    def promising(
        self, workload: Workload, now: Instant, victims: Iterable[Workload] = ()
    ) -> Iterator[ClusterView]:
        """Like `usable`, but leave out workers that have neither room nor any of the `victims`.

        Of those that are still connecting, one stands for all.
        """
        workers, index = self.workers, self.workers.index
        names = index.promising(workload, workers.allowed, index.with_share_of(victims))
        yield from self.usable(workload, now, map(workers.view, names))
        yield from islice(self.usable(workload, now, workers.among(index.connecting)), 1)

    def full(self, workload: Workload, now: Instant) -> Iterator[Iterator[ClusterView]]:
        """Yield the usable workers that `promising` has left out, in groups that answer alike."""
        groups = map(self.workers.among, self.workers.index.full(workload))
        return (self.usable(workload, now, each) for each in groups)

    def trouble_with(self, worker: ClusterView) -> str:
        unfenced = self.loss_policy.action == "Fence" and not worker.has_agent
        return worker.cordon or worker.trouble or (NO_AGENT if unfenced else "")

    def may_win(self, copy: Workload) -> bool:
        """True for an admitted copy that has not ended and, under `Fence`, that an agent admitted.

        The agent's Lease is no proof of that, since Kueue may have replaced the agent.
        """
        fenced = self.loss_policy.action != "Fence" or copy.holding(FENCED)
        return bool(copy.admitted and fenced and not has_ended(copy))

    def answer_deadline(self, asked: Instant) -> Instant:
        return max(asked, self.since) + ANSWER_TIMEOUT


class BadConfig(NamedTuple):
    """Stands in for the candidates of a MultiKueue check when a setting is wrong."""

    check: str
    why: Why
