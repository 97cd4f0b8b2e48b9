"""The hub's placer and runner, which send a Workload round the dispatch cycle."""

from collections.abc import Callable, Hashable
from functools import partial

from dispatcher.api.actions import Action, Later, UpdateStatus, Wait
from dispatcher.api.conditions import Why
from dispatcher.api.meta import Instant
from dispatcher.api.workload import Workload
from dispatcher.control.context import Context
from dispatcher.control.placer import LocalPlacer
from dispatcher.control.progress import Sighting
from dispatcher.jobs.base import Job
from dispatcher.placement import cycle, offers
from dispatcher.placement.record import record_of
from dispatcher.queueing.flavors import WAITING_FOR_QUOTA
from dispatcher.queueing.placer import Proposal
from manager.switchboard import Switchboard


class FleetPlacer(LocalPlacer):
    def __init__(self, context: Context, switchboard: Switchboard) -> None:
        super().__init__(context)
        self._switchboard = switchboard

    def traits(self, workload: Workload) -> Hashable:
        return super().traits(workload), self._can_dispatch(workload), record_of(workload).stranded

    def veto(self, proposal: Proposal) -> Why | None:
        workload, _, checks, victims = proposal
        if self._switchboard.checks.dispatching(checks) is None:
            return super().veto(proposal)
        if victims and (record_of(workload).stranded or not self._can_dispatch(workload)):
            return Why(
                WAITING_FOR_QUOTA,
                "waits for free quota, and preempts nobody: no worker could run it so far",
            )
        return None

    def nominate(self, reserved: Workload, now: Instant) -> Workload:
        check = self._switchboard.check_of(reserved)
        if not (
            check
            and self._can_dispatch(reserved)
            and offers.other_checks_ready(reserved, check.name)
        ):
            return reserved
        fleet = self._switchboard.fleet(reserved, check)
        return reserved if isinstance(fleet, Why) else offers.nominated(reserved, fleet, now)[0]

    def _can_dispatch(self, workload: Workload) -> bool:
        job = self._caches.job_of(workload)
        return job is not None and job.dispatchable and not job.held_by_others


class RemoteRunner:
    def __init__(
        self,
        context: Context,
        switchboard: Switchboard,
        others_wait_for: Callable[[Workload], bool],
    ) -> None:
        self._origin = context.config.multi_kueue.origin
        self._switchboard = switchboard
        self._others_wait_for = others_wait_for

    def claims(self, workload: Workload, job: Job | None) -> bool:
        """A job that was admitted on the hub stays there, even if its queue begins to dispatch."""
        if workload.status.cluster_name or (job and not job.may_run_here):
            return True
        return not workload.admitted and self._switchboard.check_of(workload) is not None

    def run(self, workload: Workload, job: Job | None, now: Instant) -> Action:
        board, cluster = self._switchboard, workload.status.cluster_name
        if cluster:
            site, member = board.site(workload, cluster), not board.excludes(workload, cluster)
            return cycle.follow(workload, job, site, member, self._origin, now) if job else Wait()
        check = board.check_of(workload)
        if check is None:
            return UpdateStatus(cycle.retry(workload, "Its ClusterQueue no longer dispatches", now))
        fleet = board.fleet(workload, check)
        if isinstance(fleet, Why):
            explained = workload.with_check(check.name, "Pending", fleet.message, now)
            return Wait() if explained == workload else Later(UpdateStatus(explained))
        others_wait = partial(self._others_wait_for, workload)
        return cycle.seek(workload, job, fleet, self._origin, others_wait, now)

    def sight(self, workload: Workload, job: Job | None, now: Instant) -> Sighting:
        site = self._switchboard.site(workload, workload.status.cluster_name)
        copy, remote = cycle.on_worker(workload, site, self._origin)
        return Sighting(remote, copy)

    async def stop(self, workload: Workload, job: Job | None, now: Instant) -> Action | None:
        if not workload.status.cluster_name:
            return None  # an offer that never won has no pods
        site = self._switchboard.site(workload, workload.status.cluster_name)
        return cycle.recall(workload, job, site, self._origin, now)

    def rest(self, job: Job, now: Instant) -> Action:
        return cycle.rest(job, now) if job.dispatchable else Wait()

    def conclude(self, workload: Workload, job: Job, now: Instant) -> Action | None:
        site = self._switchboard.site(workload, workload.status.cluster_name)
        return cycle.conclude(workload, job, site, self._origin, now)
