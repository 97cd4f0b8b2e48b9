"""The scheduler's cache of quota, queues and Workloads. A change costs only what it touches."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field

from dispatcher.api.conditions import Why
from dispatcher.api.config import Configuration
from dispatcher.api.core import LimitRange, Namespace, PriorityClass, RuntimeClass
from dispatcher.api.devices import DeviceClass, ResourceClaimTemplate, ResourceSlice
from dispatcher.api.meta import Instant, Key, Object
from dispatcher.api.queues import AdmissionCheck, ClusterQueue, Cohort, LocalQueue, ResourceFlavor
from dispatcher.api.topology import Topology
from dispatcher.api.workload import PODS_READY, Admission, Workload
from dispatcher.jobs.prerequisites import has_claims
from dispatcher.queueing import gates, waiting
from dispatcher.queueing.changes import matters
from dispatcher.queueing.flavors import WAITING_FOR_QUOTA
from dispatcher.queueing.nodes.cache import NodeCache
from dispatcher.queueing.nodes.holds import seconds_left
from dispatcher.queueing.nodes.occupancy import Occupancy
from dispatcher.queueing.past_usage import UsageHistory
from dispatcher.queueing.placer import ChargeOption
from dispatcher.queueing.preemption_history import PreemptionHistory, is_external_change
from dispatcher.queueing.queue import (
    Bucket,
    Holder,
    Queue,
    Shape,
    Waiter,
    buckets_under,
    queues_under,
    usage_of,
)
from dispatcher.queueing.quota import FlavorResource, Node, Usage
from dispatcher.queueing.quota_trees import QuotaTrees
from dispatcher.queueing.setup import Setup
from dispatcher.queueing.workload_state import (
    Inadmissible,
    Members,
    Pending,
    WorkloadState,
    holds_the_same,
    queued_since,
)


@dataclass
class Claim:
    """Quota kept for a waiting Workload: one that is preempting, or a StrictFIFO queue's head."""

    usage: Usage
    why: Why
    preempting: bool
    victims: set[str] = field(default_factory=set)
    # What it will be given. The nodes in this are kept for it too.
    admission: Admission | None = None
    option: ChargeOption = ChargeOption()


class Cache:
    def __init__(
        self, config: Configuration, traits_of: Callable[[Workload], Hashable] = lambda _: None
    ) -> None:
        """`traits_of` returns all about a Workload that the placer's answers depend on."""
        self.setup = Setup(config)
        self.trees = QuotaTrees()
        self.traits_of = traits_of
        # Each is told of a Workload as the scheduler assumes it to be, and what it preempts for.
        self.listeners: list[Callable[[str, Workload | None, ChargeOption | None], None]] = []
        self.states: dict[str, WorkloadState] = {}
        self.claims: dict[str, Claim] = {}
        self.preemption_history = PreemptionHistory()
        # Queues that something changed for since their last round.
        self.dirty: dict[Queue, None] = {}
        # The trees in which quota was freed, so that every bucket deserves another attempt.
        self.freed: dict[Node, None] = {}
        # Workloads whose reason for waiting may have changed.
        self.changed_reasons: dict[str, None] = {}
        # With `blockAdmission`: who holds quota without ready pods, and the queues that wait.
        self.unready: set[str] = set()
        self.blocked: dict[Node, None] = {}
        # Workloads that get no quota and are not preempted, and namespaces that get no quota.
        self.set_aside: dict[str, Why] = {}
        self.paused: dict[str, Why] = {}
        self.skipped: set[str] = set()
        # By UID: what a write that is under way would charge a holder instead.
        self.recharges: dict[str, Counter[FlavorResource]] = {}
        # Errors that rounds have met, for the caller to report.
        self.errors: list[tuple[Workload, Exception]] = []
        self.usage_history = (
            UsageHistory(config.admission_fair_sharing) if config.admission_fair_sharing else None
        )
        self.nodes = NodeCache(self.setup, self.trees, self._free)
        self._members: dict[Key, Members] = {}
        self._claimants: defaultdict[Queue, dict[str, None]] = defaultdict(dict)

    def apply(self, old: Object | None, new: Object | None) -> None:
        changed = new or old
        assert changed is not None
        if isinstance(changed, Workload):
            self.recharges.pop(changed.uid, None)
            self.put(changed.uid, changed if new else None)
            return
        self.setup.apply(old, new)
        if isinstance(new, LocalQueue) and self.usage_history:
            self.dirty[self.trees.queue(new.spec.cluster_queue)] = None  # It may have a new head.
        if not (old and new) or matters(old, new):
            self._follow_setup(changed, present=new is not None)

    def _follow_setup(self, changed: Object, present: bool) -> None:
        if isinstance(changed, ClusterQueue | Cohort):
            self._free(self.preemption_history.forget_all())
        match changed:
            case ClusterQueue():
                self._set_queue(changed.name, changed if present else None)
            case Cohort():
                self.trees.set_cohort(changed.name, changed if present else None)
            case LocalQueue():
                self._refresh([changed.key])
            case DeviceClass() | ResourceSlice():
                waiting = (s.workload for s in self.states.values() if not isinstance(s, Holder))
                for workload in [
                    w for w in waiting if isinstance(changed, DeviceClass) or has_claims(w)
                ]:
                    self.refresh(workload.uid)
            case LimitRange() | ResourceClaimTemplate():
                self._refresh(key for key in self._members if key.namespace == changed.namespace)
            case RuntimeClass() | PriorityClass():
                self._refresh(self._members)
            case Topology():
                self._free(self.trees.queues.values())
            case Namespace() | ResourceFlavor() | AdmissionCheck():
                self._free(self._queues_affected_by(changed))
            case _:
                pass

    def _set_queue(self, name: str, found: ClusterQueue | None) -> None:
        queue = self.trees.queue(name)
        before = queue.quota_sources, queue.node_fit
        self.trees.set_queue(name, found)
        is_same = before == (queue.quota_sources, queue.node_fit)
        for holder in () if is_same else list(queue.holders.values()):
            self.put(holder.workload.uid, holder.workload)

    def put(self, uid: str, workload: Workload | None, failure: Why | None = None) -> None:
        old = self.states.pop(uid, None)
        if old:
            self._remove(uid, old)
        if isinstance(old, Holder | Pending) and is_external_change(old.workload, workload):
            root = old.queue.root
            if self.preemption_history.forget(root):
                self.freed[root] = None
        new = self._add(workload, failure) if workload and not workload.finished else None
        if new:
            self.states[uid] = new
            self._members.setdefault(new.workload.local_queue, Members()).add(new)
        if isinstance(old, Holder) and not holds_the_same(old, new):
            self.freed[old.queue] = None
        if isinstance(old, Pending):
            self._after_leaving(uid, old, new)
        if old and not new:
            self.nodes.occupy(old.workload, None)
            self.changed_reasons.pop(uid, None)
        if self.blocked and not self.unready:
            self.freed |= self.blocked
            self.blocked = {}
        self.notify(uid, self.claims.get(uid))

    def refresh(self, uid: str) -> None:
        """Enter a Workload again, since something other than itself has changed."""
        if state := self.states.get(uid):
            self.put(uid, state.workload)
            self.changed_reasons[uid] = None

    def set_claim(self, uid: str, claim: Claim | None) -> None:
        if claim != self.claims.get(uid):
            self.changed_reasons[uid] = None
        claimants = self._claimants[self.pending(uid).queue]
        if claim:
            self.claims[uid], claimants[uid] = claim, None
        else:
            del self.claims[uid], claimants[uid]
        self.notify(uid, claim)

    def notify(self, uid: str, claim: Claim | None) -> None:
        if state := self.states.get(uid):
            admission = state.workload.status.admission or (claim.admission if claim else None)
            self.nodes.occupy(state.workload, admission)
        preempts_for = claim.option if claim and claim.preempting else None
        for listener in self.listeners:
            listener(uid, state.workload if state else None, preempts_for)

    def set_nodes(self, nodes: Occupancy | Why) -> None:
        """Place pods on these nodes from now on, or say why that cannot be done yet."""
        self.nodes.replace(nodes, (state.workload for state in self.states.values()))
        self._free(self.trees.queues.values())

    def _free(self, queues: Iterable[Node]) -> None:
        self.freed |= dict.fromkeys(queues)

    def members_of(self, local_queue: Key) -> Members:
        return self._members.get(local_queue) or Members()

    def members(self, local_queue: Key) -> list[WorkloadState]:
        members = self.members_of(local_queue)
        return [*members.holders.values(), *members.others.values()]

    def under(self, queue: str) -> list[WorkloadState]:
        """Return all that holds quota in a ClusterQueue or waits in one of its LocalQueues."""
        local_queues = self.setup.local_queues_of.get(queue, ())
        others = (each for key in local_queues for each in self.members_of(key).others.values())
        return [*self.trees.queue(queue).holders.values(), *others]

    def claims_in(self, root: Node) -> dict[str, Claim]:
        queues = queues_under(root) if self.claims else ()
        return {uid: self.claims[uid] for each in queues for uid in self._claimants.get(each, ())}

    def victims_of_waiters(self, root: Node) -> Iterator[str]:
        """Yield the UIDs of Workloads that were preempted for one that still waits."""
        for claim in self.claims_in(root).values():
            yield from claim.victims
        for uid in self.preemption_history.preemptors(root):
            if isinstance(self.states.get(uid), Pending):
                yield from self.preemption_history.victims_of(root, uid)

    def pending(self, uid: str) -> Pending:
        state = self.states[uid]
        assert isinstance(state, Pending)
        return state

    def others_wait_for(self, holder: Workload) -> bool:
        """True if a Workload in the holder's tree waits for quota."""
        admission = holder.status.admission
        buckets = buckets_under(self.trees.queue(admission.cluster_queue).root) if admission else ()
        return any(bucket.why and bucket.why.reason == WAITING_FOR_QUOTA for bucket in buckets)

    def fault(self, queue: Queue) -> Why | None:
        """Say why a queue admits nothing, in the terms of its Active condition."""
        if queue.object is None:
            return Why("ClusterQueueDoesNotExist", "it does not exist")
        return next(self.setup.faults(queue.object), None) or self.trees.fault(queue)

    def closed_to(self, bucket: Bucket) -> Why | None:
        queue, namespace = bucket.queue, bucket.shape.local_queue.namespace
        if queue.object is None:
            return Why("Misconfigured", f"ClusterQueue {queue.name} does not exist")
        if fault := self.fault(queue):
            return Why("Suspended", f"ClusterQueue {queue.name} is not active: {fault.message}")
        if excluded := self.setup.exclusion(queue.object, namespace) or self.paused.get(namespace):
            return excluded
        return None if self.setup.dispatches(queue.object) else bucket.shape.unsupported

    def activate(self, bucket: Bucket) -> None:
        bucket.queue.active[bucket] = None
        self.dirty[bucket.queue] = None

    def activate_for(self, place: Pending) -> None:
        """Mark a Workload's bucket for an attempt, unless one ahead of it there does not fit."""
        ahead = place.bucket.before(place.waiter)
        if ahead is None or ahead.uid in self.claims:
            self.activate(place.bucket)

    def _add(self, workload: Workload, failure: Why | None) -> WorkloadState:
        since = queued_since(workload, self.setup.config)
        key = workload.local_queue
        if admission := workload.status.admission:
            queue = self.trees.queue(admission.cluster_queue)
            usage = usage_of(workload) if queue.is_charged_for(workload) else {}
            if recharge := self.recharges.get(workload.uid):
                usage = recharge | Counter(usage)
            evictable = workload.uid not in self.set_aside
            return self._hold(Holder(workload, queue, usage, since, evictable))
        why = failure or self.set_aside.get(workload.uid)
        if why := why or waiting.first_reason(waiting.RULES, workload, self.setup):
            return Inadmissible(workload, why)
        demands = self.setup.demands_of(workload)
        if isinstance(demands, Why):
            return Inadmissible(workload, demands)
        not_here = waiting.first_reason(waiting.LOCAL_RULES, workload, self.setup)
        traits, gated = self.traits_of(workload), gates.is_gated(workload)
        shape = Shape(
            key, workload.priority, demands, traits, not_here, gated, seconds_left(workload)
        )
        queue = self.trees.queue(self.setup.local_queues[key].spec.cluster_queue)
        return self._add_pending(queue, shape, since, workload)

    def _hold(self, holder: Holder) -> Holder:
        workload, queue = holder.workload, holder.queue
        queue.holders[workload.uid] = holder
        queue.charge(holder.usage)
        if self.usage_history:
            self.usage_history.charge(workload.local_queue, holder.usage)
        starting = not (holder.leaving or workload.holding(PODS_READY))
        if starting and self.setup.config.wait_for_pods_ready.block_admission:
            self.unready.add(workload.uid)
        return holder

    def _add_pending(
        self, queue: Queue, shape: Shape, since: Instant, workload: Workload
    ) -> Pending:
        bucket = queue.buckets.get(shape) or queue.buckets.setdefault(shape, Bucket(queue, shape))
        waiter = Waiter(since, workload.uid, workload)
        bucket.add(waiter)
        self.activate_for(place := Pending(bucket, waiter))
        return place

    def _remove(self, uid: str, state: WorkloadState) -> None:
        key = state.workload.local_queue
        members = self._members[key]
        members.remove(state)
        if not (members.holders or members.others):
            del self._members[key]
        match state:
            case Holder(queue=queue):
                del queue.holders[uid]
                queue.charge(state.usage, -1)
                self.unready.discard(uid)
                if self.usage_history:
                    self.usage_history.charge(key, state.usage, -1)
            case Pending(bucket, waiter):
                bucket.remove(waiter)
            case Inadmissible():
                pass

    def _after_leaving(self, uid: str, old: Pending, new: WorkloadState | None) -> None:
        bucket, queue = old.bucket, old.bucket.queue
        if isinstance(new, Pending) and (new.bucket, new.waiter.since) == (
            bucket,
            old.waiter.since,
        ):
            return
        if not bucket.waiters:
            del queue.buckets[bucket.shape]
            queue.active.pop(bucket, None)
        claimed = self.claims.pop(uid, None) is not None
        self._claimants[queue].pop(uid, None)
        if not isinstance(new, Holder):
            if claimed:
                self.freed[queue] = None
            elif queue.is_strict:
                self.dirty[queue] = None

    def _refresh(self, local_queues: Iterable[Key]) -> None:
        for uid in [uid for key in local_queues for uid in self.members_of(key).others]:
            self.refresh(uid)

    def queues_used_by(self, namespace: str) -> Iterator[Queue]:
        for key in self._members:
            if key.namespace == namespace and (local := self.setup.local_queues.get(key)):
                yield self.trees.queue(local.spec.cluster_queue)

    def _queues_affected_by(self, changed: Object) -> Iterator[Queue]:
        if isinstance(changed, Namespace):
            yield from self.queues_used_by(changed.name)
            return
        for queue in self.trees.queues.values():
            found = queue.object
            if found and changed.name in (
                *found.flavor_names,
                *(r.name for r in found.check_rules),
            ):
                yield queue
