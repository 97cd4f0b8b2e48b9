"""The workers that one Workload may go to, and the terms on which it goes."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta

from dispatcher.api.meta import Instant, Model
from dispatcher.api.workload import MOST_CLUSTERS, Admission, Workload
from dispatcher.placement.cycle.fence import FENCED
from dispatcher.placement.cycle.state import Terms, record_of
from dispatcher.placement.strategies.base import Strategy
from dispatcher.placement.views import Site, is_spent

NO_AGENT = "it has no hubq agent, which a Fence job needs"
# How long a worker may take over an offer before others stop waiting for it.
ANSWER_PATIENCE = timedelta(seconds=4)


class Fleet(Model, frozen=True):
    """The workers behind one MultiKueue check that a job may use, in the config's order."""

    check: str
    strategy: Strategy
    sites: tuple[Site, ...]
    terms: Terms
    # The job's pin, for saying that it leaves no worker.
    pin: str = ""
    # When this manager began to lead. No worker was asked anything by it before.
    since: Instant = datetime.min.replace(tzinfo=UTC)
    most_nominees: int = MOST_CLUSTERS
    # For a Workload and a copy: what the hub must charge for that run, if it has the quota.
    admission_for: Callable[[Workload, Workload], Admission | None] = lambda own, copy: (
        own.status.admission
    )

    def site(self, name: str) -> Site | None:
        return next((site for site in self.sites if site.name == name), None)

    def nominees(self, workload: Workload) -> list[Site]:
        nominated = set(workload.status.nominated_cluster_names)
        return [site for site in self.sites if site.name in nominated]

    def usable(self, workload: Workload, now: Instant) -> list[Site]:
        passed_over = record_of(workload).passed_over_at(now)
        return [
            site for site in self.sites if not (site.name in passed_over or self.trouble_with(site))
        ]

    def trouble_with(self, site: Site) -> str:
        unfenced = self.terms.policy == "Fence" and not site.has_agent
        return site.cordon or site.trouble or (NO_AGENT if unfenced else "")

    def may_win(self, copy: Workload) -> bool:
        """Kueue may have replaced an agent whose Lease is still there."""
        fenced = self.terms.policy != "Fence" or copy.holding(FENCED)
        return bool(copy.admitted and fenced and not is_spent(copy))

    def patience_ends(self, asked: Instant) -> Instant:
        return max(asked, self.since) + ANSWER_PATIENCE
