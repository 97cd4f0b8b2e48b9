"""The runner of dispatched Workloads. It builds the views, and `placement.cycle.hub` decides."""

from datetime import timedelta
from functools import partial

from dispatcher.api.actions import Action, UpdateStatus, Wait
from dispatcher.api.meta import Instant
from dispatcher.api.workload import Workload
from dispatcher.control.admission import Admitter
from dispatcher.control.runner import Runner
from dispatcher.jobs.base import Job
from dispatcher.lifecycle.readiness import Observation
from dispatcher.placement.candidates import Candidates
from dispatcher.placement.cycle import hub, migration
from dispatcher.placement.cycle.state import awaits_worker
from manager.dispatch.views import Views
from manager.scheduling.reservations import Reservations

_RECHARGE_RECHECK = timedelta(seconds=0.5)


class RemoteRunner:
    def __init__(self, views: Views, reservations: Reservations, admitter: Admitter) -> None:
        self._views = views
        self._reservations = reservations
        self._admitter = admitter

    def or_else(self, local: Runner, workload: Workload, job: Job | None) -> Runner:
        """Choose the runner. A job that was admitted on the hub stays there, whatever its queue."""
        if workload.status.cluster_name or (job and not job.may_run_here):
            return self
        # An older Kueue admits a Pod without a `clusterName`, and leaves it gated.
        gated = job is not None and job.dispatchable and migration.is_unsettled(workload)
        dispatches = (gated or not workload.admitted) and self._views.check_of(workload)
        return self if dispatches else local

    def run(self, workload: Workload, job: Job | None, now: Instant) -> Action:
        if step := self._migrate(workload, now):
            return step
        if workload.status.cluster_name:
            worker, others = self._views.winner(workload), partial(self._views.candidates, workload)
            return hub.mirror(workload, job, worker, now, others) if job else Wait()
        action = hub.place(workload, job, self._views.candidates(workload), now)
        written = action.object if isinstance(action, UpdateStatus) else None
        decided = written if isinstance(written, Workload) else workload
        recharged = decided.status.admission != workload.status.admission
        if recharged and not self._admitter.try_recharge(decided):
            return Wait(now + _RECHARGE_RECHECK)
        if decided.status.cluster_name:
            self._views.replicas.note_commit(workload, decided.status.cluster_name)
        self._reservations.expect(decided if awaits_worker(decided) else workload)
        return action

    def observe(self, workload: Workload, job: Job | None, now: Instant) -> Observation:
        copy, remote = self._views.winner(workload).winner(workload)
        return Observation(remote, copy)

    async def stop(self, workload: Workload, job: Job | None, now: Instant) -> Action | None:
        if (step := self._migrate(workload, now)) or not workload.status.cluster_name:
            return step  # An offer that never won has no pods.
        return hub.await_stop(workload, job, self._views.winner(workload), now)

    def rest(self, job: Job, now: Instant) -> Action:
        return hub.show_idle(job, now) if job.dispatchable else Wait()

    def conclude(self, workload: Workload, job: Job, now: Instant) -> Action | None:
        return hub.conclude(workload, job, self._views.winner(workload), now)

    def _migrate(self, workload: Workload, now: Instant) -> Action | None:
        """Return the next step for a Workload that Kueue has dispatched, and None for others."""
        found = self._views.candidates(workload) if migration.is_unsettled(workload) else None
        if not (isinstance(found, Candidates) and (config := self._views.config_of(workload))):
            return Wait() if found and not workload.status.cluster_name else None
        # Kueue knew nothing of pins, so the job may be on a worker that is no candidate.
        names = workload.status.nominated_cluster_names or config.spec.clusters
        workers = [self._views.winner(workload, name) for name in names]
        return migration.settle(workload, workers, found, now)
