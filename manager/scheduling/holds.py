"""Keeps nodes on workers for the first Workloads that wait on the hub, one for each worker."""

from contextlib import ExitStack

from dispatcher.api.meta import Instant
from dispatcher.control.context import Context
from dispatcher.placement.candidates import Candidates
from dispatcher.placement.capacity.estimate import Room
from dispatcher.placement.capacity.model import QuotaModel
from dispatcher.queueing.cache import Cache
from dispatcher.queueing.demand import avoiding
from dispatcher.queueing.flavors import Fit
from dispatcher.queueing.nodes import holds
from dispatcher.queueing.nodes.holds import Hold, Plan
from dispatcher.queueing.queue import Bucket, Holder
from manager.dispatch.views import Views
from manager.scheduling.waitlist import CapacityWaitlist

_BATCH_SECONDS = 1
# The time that is left for a short job on held nodes is never older than this.
_REFRESH_SECONDS = 10
_MAX_WORKLOADS = 8
_MAX_WORKERS = 20


class FleetHolds:
    def __init__(
        self, context: Context, cache: Cache, views: Views, waitlist: CapacityWaitlist
    ) -> None:
        self._clock = context.clock
        self._cache = cache
        self._views = views
        self._waitlist = waitlist
        # The workers whose nodes are known.
        self._models: dict[str, QuotaModel] = {}
        self._queue = context.controllers.add("holds", self._reconcile)
        cache.listeners.append(lambda *_: self._enqueue())

    def on_change(self, cluster: str) -> None:
        model = self._views.connections.quota_model(cluster)
        if model and model.has_nodes:
            self._models[cluster] = model
        elif forgotten := self._models.pop(cluster, None):
            forgotten.usage.hold = None
        self._enqueue()

    def _enqueue(self) -> None:
        if self._models:
            self._queue.enqueue_after(None, _BATCH_SECONDS)

    async def _reconcile(self, _: None) -> None:
        cache, now, chosen = self._cache, self._clock(), dict[str, Hold]()
        queues = (each for each in cache.trees.queues.values() if each.buckets and each.object)
        active = (
            q
            for q in queues
            if q.object and cache.setup.dispatches(q.object) and not cache.fault(q)
        )
        buckets = (bucket for queue in active for bucket in queue.buckets.values())
        for bucket in holds.in_order(buckets, cache.setup)[:_MAX_WORKLOADS]:
            for cluster, hold in self._hold_for(bucket, chosen, now).items():
                chosen[cluster] = holds.within_its_right(hold, bucket, cache.setup)
        for cluster, model in self._models.items():
            before, after = model.usage.hold[0] if model.usage.hold else None, chosen.get(cluster)
            model.usage.hold = (after, now) if after else None
            if before and before != after:
                self._on_lifted(cluster)
        if chosen:
            self._queue.enqueue_after(None, _REFRESH_SECONDS)

    def _on_lifted(self, cluster: str) -> None:
        self._waitlist.on_cluster_change(cluster)
        for workload in self._views.workloads.by_cluster[cluster]:
            if not workload.admitted:
                self._views.connections.enqueue(workload)

    def _hold_for(self, bucket: Bucket, taken: dict[str, Hold], now: Instant) -> dict[str, Hold]:
        """Stay on the same worker while that is of use, or else take the one free first."""
        workload = bucket.waiters[0].workload
        if not isinstance(candidates := self._views.candidates(workload), Candidates):
            return {}
        free = candidates.workers.named(self._models.keys() - taken)
        workers = list(candidates.usable(workload, now, free))
        held = ((each.name, self._models[each.name].usage.hold) for each in workers)
        there, earlier = next(
            ((n, h[0]) for n, h in held if h and h[0].uid == workload.uid), ("", None)
        )
        plans: dict[str, Plan] = {}
        for worker in sorted(workers, key=lambda each: each.name != there)[:_MAX_WORKERS]:
            if worker.quota is None or worker.estimate(workload).room > Room.FULL:
                continue
            offered = avoiding(worker.as_offered(workload), frozenset())
            plan = worker.quota.plan_hold(offered, earlier, now)
            if plan and self._has_quota_after(bucket, plan, self._models[worker.name]):
                if earlier and worker.name == there and now < earlier.expires:
                    return {there: plan.hold}
                plans[worker.name] = plan
        best = min(plans, key=lambda name: _rank(plans[name], now), default=None)
        return {best: plans[best].hold} if best else {}

    def _has_quota_after(self, bucket: Bucket, plan: Plan, model: QuotaModel) -> bool:
        """Nodes must not stand idle for a Workload that its queue's quota would still keep out."""
        uids = (model.usage.hub_uid(each.workload) or each.workload.uid for each in plan.in_the_way)
        with ExitStack() as afterwards:
            for holder in map(self._cache.states.get, uids):
                if isinstance(holder, Holder):
                    afterwards.enter_context(holder.queue.charged(holder.usage, -1))
            return isinstance(holds.by_quota(bucket, self._cache.setup), Fit)


def _rank(plan: Plan, now: Instant) -> tuple[bool, Instant, int]:
    free_by = plan.hold.free_by
    return bool(plan.in_the_way) and free_by is None, free_by or now, len(plan.in_the_way)
