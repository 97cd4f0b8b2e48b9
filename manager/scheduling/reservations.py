"""Keeps each Workload's reservations in the workers' quota models, and reports room that frees."""

from collections import defaultdict
from typing import NamedTuple

from dispatcher.api.workload import Workload
from dispatcher.control.context import Context
from dispatcher.placement.candidates import Candidates
from dispatcher.placement.capacity.model import QuotaModel
from dispatcher.placement.capacity.reservations import Reservation, may_hold_room
from dispatcher.placement.cycle.state import awaits_worker
from dispatcher.placement.strategies import charge_options
from dispatcher.queueing.cache import Cache
from dispatcher.queueing.placer import ChargeOption
from manager.dispatch.views import Views
from manager.scheduling.waitlist import CapacityWaitlist


class _Entry(NamedTuple):
    model: QuotaModel
    # The Workload as that worker is offered it.
    offered: Workload
    # The summary of the Workload's estimate there, when the Workload was last enqueued for it.
    summary: object


class Reservations:
    """All of this follows from the hub's Workloads, so a restart loses no reservation."""

    def __init__(
        self, context: Context, cache: Cache, views: Views, waitlist: CapacityWaitlist
    ) -> None:
        self._clock = context.clock
        self._views = views
        self._connections = views.connections
        self._waitlist = waitlist
        self._changed = context.controllers.add("quota model", self._after_change)
        self._later = context.controllers.add("reservation", self._update_later)
        # By UID: the Workloads that await a worker or preempt, and the cycles of evicted ones.
        self._followed: dict[str, Workload] = {}
        self._cycles: dict[str, int] = {}
        self._preempts_for: dict[str, ChargeOption] = {}
        self._by_cluster: defaultdict[str, dict[str, _Entry]] = defaultdict(dict)
        self._clusters_of: dict[str, list[str]] = {}
        cache.listeners.append(self._follow)

    def _follow(
        self, uid: str, workload: Workload | None, preempts_for: ChargeOption | None
    ) -> None:
        self._followed.pop(uid, None)
        self._preempts_for.pop(uid, None)
        if workload and (preempts_for or awaits_worker(workload)):
            self._followed[uid] = workload
        if preempts_for:
            self._preempts_for[uid] = preempts_for
        cycle = workload.cycle if workload else 1
        if self._cycles.pop(uid, 1) != cycle:
            workers = sorted(self._views.changes.with_share_of(uid))
            for model in filter(None, map(self._connections.quota_model, workers)):
                model.note_cycle(uid, cycle)
        if cycle > 1:
            self._cycles[uid] = cycle
        self._update(uid)

    def expect(self, workload: Workload) -> None:
        """Assume a write that is about to be made, unless the scheduler has since evicted it."""
        followed = self._followed.get(workload.uid)
        if followed and followed is not workload and followed.cycle == workload.cycle:
            self._follow(workload.uid, workload, None)

    def on_cluster_change(self, cluster: str | None) -> None:
        """Update at once those that may hold room there, or it would seem free for a moment."""
        names, urgent = [cluster] if cluster else self._connections, []
        for model in filter(None, map(self._connections.quota_model, names)):
            for uid in [each for each in model.usage.copies if each in self._cycles]:
                model.note_cycle(uid, self._cycles[uid])
        view = self._views.cluster(cluster) if cluster and self._later.is_running else None
        for uid, workload in self._followed.items():
            if view is None or uid in self._by_cluster[view.name] or may_hold_room(view, workload):
                urgent.append(uid)
            else:
                self._later.enqueue(uid)
        for uid in sorted(urgent, key=self._precedence):
            self._update(uid)

    def on_usage_change(self, cluster: str, model: QuotaModel, uid: str) -> None:
        """Update a copy's own Workload at once, or its room would seem free for a moment."""
        model.note_cycle(uid, self._cycles.get(uid, 1))
        if uid in self._by_cluster[cluster]:
            self._update(uid)
        self._changed.enqueue(cluster)

    async def _after_change(self, cluster: str) -> None:
        """Enqueue the Workloads whose estimate on a worker has changed, which no write shows."""
        entries = self._by_cluster[cluster]
        for uid in sorted(entries, key=self._precedence):
            model, offered, summary = entries[uid]
            if (current := model.estimator.estimate(offered).summary) != summary:
                entries[uid] = _Entry(model, offered, current)
                self._update(uid)
                if stored := self._views.workloads.get(uid):
                    self._views.workloads.queue.enqueue(stored)
                    self._connections.enqueue(stored)
        if latest := self._connections.quota_model(cluster):
            self._waitlist.on_room(cluster, latest)

    def _precedence(self, uid: str) -> tuple[object, ...]:
        workload = self._followed[uid]
        return -workload.priority, workload.created, uid

    async def _update_later(self, uid: str) -> None:
        self._update(uid)

    def _update(self, uid: str) -> None:
        wanted = self._wanted(self._followed[uid]) if uid in self._followed else {}
        for cluster in self._clusters_of.pop(uid, ()):
            if cluster not in wanted:
                self._by_cluster[cluster].pop(uid).model.withdraw(uid)
                self._changed.enqueue(cluster)
        for cluster, (offered, model, reservation) in wanted.items():
            if reservation is not Reservation.WATCHING:
                model.reserve(offered, nominated=reservation is Reservation.NOMINATED)
            elif model.release(uid):
                self._changed.enqueue(cluster)
            earlier = self._by_cluster[cluster].get(uid)
            current = earlier or model.estimator.estimate(offered)
            self._by_cluster[cluster][uid] = _Entry(model, offered, current.summary)
            self._clusters_of.setdefault(uid, []).append(cluster)

    def _wanted(self, workload: Workload) -> dict[str, tuple[Workload, QuotaModel, Reservation]]:
        candidates = self._views.candidates(workload)
        if not isinstance(candidates, Candidates):
            return {}
        if option := self._preempts_for.get(workload.uid):
            candidates = charge_options.limited_to(option, workload, candidates)
        wanted = candidates.strategy.reservations(workload, candidates, self._clock())
        return {
            worker.name: (worker.as_offered(workload), model, wanted[worker.name])
            for worker in candidates.workers.named(wanted)
            if (model := self._connections.quota_model(worker.name))
        }
