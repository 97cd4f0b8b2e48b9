"""Decides who gets quota. It is told of each change, and assumes its decisions until they land."""

from collections import Counter
from collections.abc import Iterable
from contextlib import ExitStack

from dispatcher.api.conditions import Why
from dispatcher.api.meta import Instant, Key, Object
from dispatcher.api.quantity import Quantity
from dispatcher.api.workload import PodSetRequest, Workload
from dispatcher.queueing import flavors
from dispatcher.queueing.cache import Cache
from dispatcher.queueing.demand import at_least
from dispatcher.queueing.placer import Placer
from dispatcher.queueing.preemption import Preemptor
from dispatcher.queueing.queue import Bucket, Holder, Queue, buckets_under, queues_under, usage_of
from dispatcher.queueing.quota import Node
from dispatcher.queueing.round import Round, charge_options
from dispatcher.queueing.workload_state import Inadmissible, Pending


class Scheduler:
    def __init__(self, cache: Cache, placer: Placer) -> None:
        self.cache = cache
        self.setup = cache.setup
        self._placer = placer
        self.rounds = 0

    def apply(self, old: Object | None, new: Object | None) -> None:
        """Apply a change. A newer version of a Workload also ends what was assumed of it.

        The assumed write was conditional: either this version shows it, or it can no longer land.
        """
        self.cache.apply(old, new)

    def forget(self, stored: Workload) -> None:
        """Drop what was assumed, because the write can no longer land."""
        self.cache.put(stored.uid, stored)
        self.cache.changed_reasons[stored.uid] = None

    def set_aside(self, uid: str, why: Why | None) -> None:
        """Give a Workload no quota and do not preempt it, until this is called with None."""
        if self.cache.set_aside.get(uid) != why:
            _set_or_remove(self.cache.set_aside, uid, why)
            self.cache.refresh(uid)

    def pause(self, namespace: str, why: Why | None) -> None:
        """Give a namespace no quota, until this is called with None."""
        if self.cache.paused.get(namespace) != why:
            _set_or_remove(self.cache.paused, namespace, why)
            self.cache.freed |= dict.fromkeys(self.cache.queues_used_by(namespace))

    def skip(self, namespaces: set[str]) -> None:
        """Pass over these namespaces from now on, without changing any reason for waiting."""
        resumed, self.cache.skipped = self.cache.skipped - namespaces, namespaces
        for namespace in sorted(resumed):
            self.cache.freed |= dict.fromkeys(self.cache.queues_used_by(namespace))

    def take_errors(self) -> list[tuple[Workload, Exception]]:
        """Return the Workloads that have met a bug in a round since the last call."""
        errors, self.cache.errors = self.cache.errors, []
        return errors

    def assume_recharge(self, decided: Workload) -> None:
        """Charge a holder both its old and its new admission, until the write has a verdict."""
        recharges = self.cache.recharges
        recharges[decided.uid] = recharges.get(decided.uid, Counter()) | usage_of(decided)
        self.cache.refresh(decided.uid)

    def requeue_for_scheduling(self, workload: Workload) -> None:
        """Try a Workload again, because the placer's answer for it may have changed."""
        cache = self.cache
        if isinstance(state := cache.states.get(workload.uid), Pending):
            if cache.traits_of(state.workload) == state.bucket.shape.traits:
                cache.activate_for(state)
            else:
                self.forget(state.workload)

    def requeue_tree(self, local_queue: Key) -> None:
        """Try all queues of a LocalQueue's tree again together, so that their usual order holds."""
        if local := self.setup.local_queues.get(local_queue):
            self.cache.freed[self.queue(local.spec.cluster_queue)] = None

    def is_due(self, local_queue: Key) -> bool:
        """True if the ClusterQueue behind a LocalQueue has a round to come."""
        local, cache = self.setup.local_queues.get(local_queue), self.cache
        queue = self.queue(local.spec.cluster_queue) if local else None
        return queue in cache.freed or queue in cache.dirty

    def queues_affected_by(self, uids: Iterable[str]) -> set[Key]:
        """Return the LocalQueues where one of these waits, or something that might preempt one."""
        states = [each for uid in uids if (each := self.cache.states.get(uid))]
        lowest: dict[Node, int] = {}
        for holder in states:
            if isinstance(holder, Holder):
                root, priority = holder.queue.root, holder.workload.priority
                lowest[root] = min(priority, lowest.get(root, priority))
        return {each.bucket.shape.local_queue for each in states if isinstance(each, Pending)} | {
            bucket.shape.local_queue
            for root, priority in lowest.items()
            for bucket in buckets_under(root)
            if bucket.queue.spec.preemption.may_evict(bucket.shape.priority > priority)
        }

    @property
    def has_work(self) -> bool:
        cache = self.cache
        return bool(
            cache.dirty or cache.freed or cache.changed_reasons or cache.trees.needs_recount
        )

    def decide(self, now: Instant, max_writes: int) -> list[Workload]:
        """Run the next tree's round, and return the Workloads whose status is to be written."""
        cache = self.cache
        self._activate_freed_trees()
        if not cache.dirty:
            return []
        root = next(iter(cache.dirty)).root
        for uid in cache.claims_in(root):
            cache.activate(cache.pending(uid).bucket)
        queues = [each for each in queues_under(root) if each in cache.dirty]
        for queue in queues:
            del cache.dirty[queue]
        self.rounds += 1
        return Round(cache, self._placer, root, queues, now).run(max_writes)

    def preempting_queue(self, decided: Workload) -> str:
        """Return the ClusterQueue of the Workload that a victim is evicted for, if it is one."""
        admission = decided.status.admission if decided.evicted else None
        claims = self.cache.claims_in(self.queue(admission.cluster_queue).root) if admission else {}
        preemptors = (uid for uid, claim in claims.items() if decided.uid in claim.victims)
        return next((self.cache.pending(uid).queue.name for uid in preemptors), "")

    def contenders(self, per_bucket: int) -> dict[Node, list[Workload]]:
        """Return by queue the first Workloads of every bucket that fits in free quota."""
        self._activate_freed_trees()
        found: dict[Node, list[Workload]] = {}
        for queue in self.cache.trees.queues.values():
            for bucket in filter(self._fits_now, queue.buckets.values()):
                first = bucket.waiters[:per_bucket]
                found.setdefault(queue, []).extend(each.workload for each in first)
        return found

    def has_room_beside(self, decided: Workload, rivals: Iterable[Workload]) -> bool:
        """True if all rivals could also have quota, in the flavors that `decided` was given."""
        with ExitStack() as afterwards:
            for rival in rivals:
                local = self.setup.local_queues.get(rival.local_queue)
                demands = self.setup.demands_of(rival)
                if local is None or isinstance(demands, Why) or rival.holds_quota:
                    return False
                if isinstance(assumed := self.cache.states.get(rival.uid), Holder):
                    afterwards.enter_context(assumed.queue.charged(assumed.usage, -1))
                queue = self.queue(local.spec.cluster_queue)
                for option in charge_options(self._placer, rival, queue):
                    demands = tuple(at_least(demands, option.demands, queue.spec.resource_groups))
                most = {
                    slot: sum(each.total(slot.resource) for each in demands)
                    for slot in usage_of(decided)
                    if slot in queue.quotas
                }
                if not queue.fits(most):
                    return False
                afterwards.enter_context(queue.charged(most))
        return True

    def _fits_now(self, bucket: Bucket) -> bool:
        queue, since = bucket.queue, bucket.waiters[0].since
        if queue.object and not all(
            name in self.setup.flavors for name in queue.object.flavor_names
        ):
            return False
        preemptor = Preemptor(queue, bucket.shape.priority, since, harmless=True)
        return isinstance(flavors.fit(preemptor, bucket.shape.demands, self.setup), flavors.Fit)

    def take_changed_reasons(self) -> list[Workload]:
        """Return the waiting Workloads whose reason has changed since the last call."""
        changed, self.cache.changed_reasons = self.cache.changed_reasons, {}
        return [self.cache.states[uid].workload for uid in changed if uid in self.cache.states]

    def why_waiting(self, workload: Workload) -> Why | None:
        match self.cache.states.get(workload.uid):
            case Inadmissible(why=why):
                return why
            case Pending(bucket):
                claim = self.cache.claims.get(workload.uid)
                shared = claim.why if claim else bucket.why
                return shared and self._placer.explain(workload, shared)
            case _:
                return None

    def requests_of(self, workload: Workload) -> tuple[PodSetRequest, ...]:
        state = self.cache.states.get(workload.uid)
        return tuple(
            PodSetRequest(
                demand.name,
                {name: Quantity.of(name, amount * demand.pods) for name, amount in demand.per_pod},
            )
            for demand in (state.bucket.shape.demands if isinstance(state, Pending) else ())
        )

    def queue(self, name: str) -> Queue:
        return self.cache.trees.queue(name)

    def _activate_freed_trees(self) -> None:
        cache = self.cache
        roots: dict[Node, None] = dict.fromkeys(cache.trees.recount())
        roots |= dict.fromkeys(node.root for node in cache.freed)
        cache.freed.clear()
        for root in roots:
            for bucket in buckets_under(root):
                cache.activate(bucket)


def _set_or_remove(reasons: dict[str, Why], key: str, why: Why | None) -> None:
    if why:
        reasons[key] = why
    else:
        del reasons[key]
