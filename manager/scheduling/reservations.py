"""Keeps the hub's stakes in the workers' surveys, and tells of the room that comes free there."""

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

import anyio

from dispatcher.api.workload import Workload
from dispatcher.control.context import Context
from dispatcher.kube.controller import Controller
from dispatcher.placement.capacity.model import QuotaModel
from dispatcher.placement.capacity.reservations import (
    Reservation,
    may_hold_room,
)
from dispatcher.placement.cycle.state import awaits_worker
from dispatcher.placement.views import Candidates, ClusterView
from manager.dispatch.switchboard import Switchboard


class _Staked(NamedTuple):
    quota_model: QuotaModel
    # Of its outlook, as it was when the Workload was last roused.
    summary: object


class Reservations:
    def __init__(
        self, context: Context, switchboard: Switchboard, on_room: Callable[[str, QuotaModel], None]
    ) -> None:
        self._context = context
        self._switchboard = switchboard
        self._on_room = on_room
        self._controller: Controller[str] = Controller("survey", self._after_change)
        self._later: Controller[str] = Controller("stake", self._restake_later)
        # By UID: those that seek a worker or preempt, and the cycles of those that were evicted.
        self._followed: dict[str, Workload] = {}
        self._cycles: dict[str, int] = {}
        self._by_worker: defaultdict[str, dict[str, _Staked]] = defaultdict(dict)
        self._workers_of: dict[str, list[str]] = {}
        switchboard.on_fleet_change.append(self._on_fleet_change)
        switchboard.on_survey_change.append(self._on_survey_change)

    async def run(self) -> None:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._controller.run)
            tasks.start_soon(self._later.run)

    def follow(self, uid: str, workload: Workload | None, *, preempting: bool) -> None:
        self._followed.pop(uid, None)
        if workload and (preempting or awaits_worker(workload)):
            self._followed[uid] = workload
        cycle = workload.cycle if workload else 1
        if self._cycles.pop(uid, 1) != cycle:
            for quota_model in self._switchboard.surveys().values():
                quota_model.note_cycle(uid, cycle)
        if cycle > 1:
            self._cycles[uid] = cycle
        self._restake(uid)

    def expect(self, seeker: Workload) -> None:
        """It is about to be written so. An eviction that the scheduler has decided on stands."""
        followed = self._followed.get(seeker.uid)
        if followed and followed is not seeker and followed.cycle == seeker.cycle:
            self.follow(seeker.uid, seeker, preempting=False)

    def _on_fleet_change(self, worker: str | None) -> None:
        """At once for those that may count on room there, or it would seem free for a moment."""
        surveys, urgent = self._switchboard.surveys(), []
        for name in surveys.keys() & [worker] if worker else surveys:
            for uid, cycle in self._cycles.items():
                surveys[name].note_cycle(uid, cycle)
        site = self._switchboard.worker_at_large(worker) if worker else None
        for uid, workload in self._followed.items():
            if site is None or uid in self._by_worker[site.name] or may_hold_room(site, workload):
                urgent.append(uid)
            else:
                self._later.enqueue(uid)
        for uid in sorted(urgent, key=self._precedence):
            self._restake(uid)

    async def _restake_later(self, uid: str) -> None:
        self._restake(uid)

    def _on_survey_change(self, worker: str, quota_model: QuotaModel, uid: str) -> None:
        """At once for the copy's own Workload, or its room would seem free for a moment."""
        quota_model.note_cycle(uid, self._cycles.get(uid, 1))
        if uid in self._by_worker[worker]:
            self._restake(uid)
        self._controller.enqueue(worker)

    async def _after_change(self, worker: str) -> None:
        staked = self._by_worker[worker]
        for uid in sorted(staked, key=self._precedence):
            quota_model, summary = staked[uid]
            if (current := quota_model.estimator.estimate(self._followed[uid]).summary) != summary:
                staked[uid] = _Staked(quota_model, current)
                self._restake(uid)
                self._switchboard.enqueue_everywhere(uid)
        if latest := self._switchboard.survey_of(worker):
            self._on_room(worker, latest)

    def _precedence(self, uid: str) -> tuple[object, ...]:
        workload = self._followed[uid]
        return -workload.priority, workload.created, uid

    def _restake(self, uid: str) -> None:
        workload = self._followed.get(uid)
        stakes = self._stakes(workload) if workload else {}
        for worker in self._workers_of.pop(uid, ()):
            if worker not in stakes:
                self._by_worker[worker].pop(uid).quota_model.release(uid)
                self._controller.enqueue(worker)
        for worker, (site, quota_model, stake) in stakes.items():
            assert workload is not None
            if stake is not Reservation.WATCHING:
                quota_model.reserve(
                    site.as_offered(workload), nominated=stake is Reservation.NOMINATED
                )
            elif quota_model.release(uid):
                self._controller.enqueue(worker)
            earlier = self._by_worker[worker].get(uid)
            summary = (
                earlier.summary if earlier else quota_model.estimator.estimate(workload).summary
            )
            self._by_worker[worker][uid] = _Staked(quota_model, summary)
            self._workers_of.setdefault(uid, []).append(worker)

    def _stakes(self, workload: Workload) -> dict[str, tuple[ClusterView, QuotaModel, Reservation]]:
        fleet = self._switchboard.fleet_ahead_of(workload)
        if not isinstance(fleet, Candidates):
            return {}
        stakes = fleet.strategy.reservations(workload, fleet, self._context.clock())
        return {
            site.name: (site, model, stakes[site.name])
            for site in fleet.workers
            if site.quota
            and site.name in stakes
            and (model := self._switchboard.survey_of(site.name))
        }
