"""The hub's runner, which sends a Workload round the dispatch cycle."""

from collections.abc import Callable
from datetime import timedelta

from dispatcher.api.actions import Action, UpdateStatus, Wait
from dispatcher.api.conditions import Why
from dispatcher.api.meta import Instant
from dispatcher.api.workload import Workload
from dispatcher.control.context import Context
from dispatcher.jobs.base import Job
from dispatcher.lifecycle.readiness import Observation
from dispatcher.placement.cycle import hub, migration
from dispatcher.placement.cycle.state import awaits_worker
from dispatcher.placement.views import BadConfig, Candidates
from manager.dispatch.switchboard import Switchboard
from manager.scheduling.reservations import Reservations

_SEAL_RECHECK = timedelta(seconds=0.5)


class RemoteRunner:
    def __init__(
        self,
        context: Context,
        switchboard: Switchboard,
        pledges: Reservations,
        try_recharge: Callable[[Workload], bool],
    ) -> None:
        self._try_recharge = try_recharge
        self._origin = context.config.multi_kueue.origin
        self._switchboard = switchboard
        self._pledges = pledges

    def claims(self, workload: Workload, job: Job | None) -> bool:
        """A job that was admitted on the hub stays there, even if its queue begins to dispatch."""
        if workload.status.cluster_name or (job and not job.may_run_here):
            return True
        # An older Kueue admits a Pod without a `clusterName`, and leaves it gated.
        gated = job is not None and job.dispatchable and migration.is_unsettled(workload)
        return (gated or not workload.admitted) and self._switchboard.check_of(workload) is not None

    def run(self, workload: Workload, job: Job | None, now: Instant) -> Action:
        board, cluster = self._switchboard, workload.status.cluster_name
        if step := self._take_over(workload, now):
            return step
        if cluster:
            return hub.mirror(workload, job, board.site(workload, cluster), now) if job else Wait()
        check = board.check_of(workload)
        candidates: Candidates | BadConfig | None = None
        if check:
            fleet = board.fleet(workload, check)
            candidates = BadConfig(check.name, fleet) if isinstance(fleet, Why) else fleet
        action = hub.place(workload, job, candidates, now)
        match action:
            case UpdateStatus(Workload() as decided) if (
                decided.status.admission != workload.status.admission
                and not self._try_recharge(decided)
            ):
                return Wait(now + _SEAL_RECHECK)
            case UpdateStatus(Workload() as decided) if awaits_worker(decided):
                self._pledges.expect(decided)
            case _:
                self._pledges.expect(workload)
        return action

    def observe(self, workload: Workload, job: Job | None, now: Instant) -> Observation:
        site = self._switchboard.site(workload, workload.status.cluster_name)
        copy, remote = site.winner(workload)
        return Observation(remote, copy)

    async def stop(self, workload: Workload, job: Job | None, now: Instant) -> Action | None:
        if step := self._take_over(workload, now):
            return step
        if not workload.status.cluster_name:
            return None  # an offer that never won has no pods
        site = self._switchboard.site(workload, workload.status.cluster_name)
        return hub.await_stop(workload, job, site, now)

    def rest(self, job: Job, now: Instant) -> Action:
        return hub.show_idle(job, now) if job.dispatchable else Wait()

    def conclude(self, workload: Workload, job: Job, now: Instant) -> Action | None:
        site = self._switchboard.site(workload, workload.status.cluster_name)
        return hub.conclude(workload, job, site, now)

    def _take_over(self, workload: Workload, now: Instant) -> Action | None:
        board = self._switchboard
        check = board.check_of(workload) if migration.is_unsettled(workload) else None
        if check is None:
            return None
        fleet, config = board.fleet(workload, check), board.checks.config_of(check)
        if isinstance(fleet, Why) or isinstance(config, Why):
            return None if workload.status.cluster_name else Wait()
        # Kueue knew nothing of pins.
        places = workload.status.nominated_cluster_names or config.spec.clusters
        sites = [board.site(workload, name) for name in places]
        return migration.settle(workload, sites, fleet, now)
