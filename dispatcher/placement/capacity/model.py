"""Keeps the hub's model of one worker's quota in step with that worker's objects."""

from dispatcher.api.config import Configuration, FairSharing
from dispatcher.api.core import LimitRange, Namespace, RuntimeClass
from dispatcher.api.meta import Metadata, Object
from dispatcher.api.outline import LocalQueueOutline
from dispatcher.api.pods import ResourceList
from dispatcher.api.queues import ClusterQueue, Cohort, ResourceFlavor
from dispatcher.api.reports import AlikeNodes
from dispatcher.api.selector import LabelSelector
from dispatcher.api.workload import QUOTA_RESERVED, Workload
from dispatcher.placement.capacity.estimate import FitKeys
from dispatcher.placement.capacity.estimator import NEWEST, FitEstimator, why_inactive
from dispatcher.placement.capacity.usage import QuotaUsage, is_waiting
from dispatcher.placement.cycle.copies import HubIdentity
from dispatcher.queueing.changes import matters
from dispatcher.queueing.demand import excluded_flavors
from dispatcher.queueing.devices import Devices
from dispatcher.queueing.nodes.hosts import Nodes
from dispatcher.queueing.nodes.largest import alike_nodes, largest_pods
from dispatcher.queueing.nodes.occupancy import Occupancy
from dispatcher.queueing.nodes.summary import Summary
from dispatcher.queueing.queue import Holder, queues_under
from dispatcher.queueing.quota import Node
from dispatcher.queueing.setup import Setup

# What the hub reads on a worker besides its Workloads. It cannot do without the first two.
QUOTA_KINDS: tuple[type[Object], ...] = (
    *(ClusterQueue, LocalQueueOutline),
    *(Cohort, ResourceFlavor, Namespace, LimitRange, RuntimeClass),
)


class _AnyFlavor(dict[str, ResourceFlavor]):
    """A flavor that an active queue lists exists, even if the hub may not read it."""

    def __missing__(self, name: str) -> ResourceFlavor:
        return ResourceFlavor(metadata=Metadata(name))


class QuotaModel:
    """Takes every change. Decisions get only its `estimator`. All UIDs are those on the hub."""

    def __init__(
        self,
        config: Configuration,
        hub: HubIdentity,
        keys: FitKeys,
        pool: str = "",
        devices: Devices | None = None,
    ) -> None:
        self._setup = Setup(config.but(fair_sharing=None))
        self._setup.flavors = _AnyFlavor()
        self._setup.places_on_nodes = False
        # The hub's own claim templates and mappings stand in for the worker's.
        self._setup.devices = devices or Devices(())
        self.usage = QuotaUsage(hub, self._setup)
        self.estimator = FitEstimator(self._setup, self.usage, keys, pool)
        # The queues that have gained room since `take_freed` was last called.
        self._freed: dict[Node, None] = {}
        # The Workloads whose copy has no answer yet, and whether that offer has been withdrawn.
        self._unanswered: dict[str, bool] = {}

    def apply_setup(self, old: Object | None, new: Object | None) -> bool:
        """Apply a change, and return whether it matters. Call `recount` afterwards."""
        self._setup.apply(old, new)
        if old and new and not matters(old, new) and why_inactive(old) == why_inactive(new):
            return False
        self.usage.forget_routes()
        changed = new or old
        if isinstance(changed, ClusterQueue):
            self.usage.trees.set_queue(changed.name, changed if new else None)
            # The worker's configuration cannot be read, but only fair sharing publishes shares.
            fair = FairSharing() if changed.status.fair_sharing else None
            self._setup.config = self._setup.config.but(fair_sharing=fair)
        elif isinstance(changed, Cohort):
            self.usage.trees.set_cohort(changed.name, changed if new else None)
        if self.has_nodes and isinstance(changed, ClusterQueue | ResourceFlavor):
            self.usage.occupy_nodes()
        return True

    def concerns_jobs(self, old: Object | None, new: Object | None) -> bool:
        """False for a change of a Namespace or LimitRange that can affect no LocalQueue."""
        if not isinstance(changed := new or old, Namespace | LimitRange):
            return True
        namespace = changed.namespace or changed.name
        local_queues = (key for key in self._setup.local_queues if key.namespace == namespace)
        queues = filter(None, map(self.estimator.queue_behind, local_queues))
        selectors = [queue.spec.namespace_selector or LabelSelector() for queue in queues]
        if isinstance(changed, LimitRange):
            return bool(selectors)
        # A namespace that is not known counts as selected.
        return any(
            len({state is None or each.matches(state.labels) for state in (old, new)}) > 1
            for each in selectors
        )

    def recount(self) -> None:
        self.usage.trees.recount()

    @property
    def has_nodes(self) -> bool:
        return self._setup.nodes is not None

    def apply_summary(self, summary: Summary | None) -> None:
        """Take in what the agent tells of its nodes. Without that, the hub goes by quota alone."""
        setup, known = self._setup, frozenset(summary.labels if summary else ())
        setup.places_on_nodes = summary is not None
        self.usage.agents_hold = summary.held if summary else None
        setup.topologies = summary.as_topologies() if summary else {}
        setup.provisioning_checks = set(summary.provisioning_checks if summary else ())
        if summary is None:
            setup.nodes = None
        elif setup.nodes is None or setup.nodes.nodes.known_labels != known:
            setup.nodes = Occupancy(Nodes(known))
            setup.nodes.set_hosts(summary.hosts())
            self.usage.occupy_nodes()
        else:
            setup.nodes.set_hosts(summary.hosts())
        self.usage.forget_estimates()
        self._freed |= dict.fromkeys(self.usage.trees.queues.values())

    def largest_pods(self) -> dict[str, ResourceList]:
        """Return by flavor the room on the node that has most, if the nodes are known."""
        return largest_pods(self._cluster_queues(), self._setup)

    def alike_nodes(self) -> tuple[AlikeNodes, ...]:
        return alike_nodes(self._cluster_queues(), self._setup)

    def _cluster_queues(self) -> list[ClusterQueue]:
        return [each.object for each in self.usage.trees.queues.values() if each.object]

    def apply_workload(self, old: Workload | None, new: Workload | None) -> None:
        self._freed |= dict.fromkeys(self.usage.apply(old, new))
        self._follow_offer(old, new)
        stopped_waiting = is_waiting(old) and not is_waiting(new)
        if old and stopped_waiting and (queue := self.estimator.queue_behind(old.local_queue)):
            self._freed[queue] = None

    def _follow_offer(self, old: Workload | None, new: Workload | None) -> None:
        uid = self.usage.hub_uid(changed) if (changed := new or old) else ""
        if uid and new and not new.condition(QUOTA_RESERVED):
            self._unanswered.setdefault(uid, False)
        elif self._unanswered.pop(uid, False):
            self.release(uid)

    def withdraw(self, uid: str) -> None:
        """Release a Workload's room, but not while the worker may still give it to the copy."""
        if uid in self._unanswered and uid in self.usage.assumed:
            self._unanswered[uid] = True
        else:
            self.release(uid)

    def note_cycle(self, uid: str, cycle: int) -> None:
        """Record a Workload's cycle, so that its copy from an earlier one counts as leaving."""
        if copy := self.usage.mark_outdated(uid, cycle):
            self.apply_workload(copy, copy)

    def reserve(self, workload: Workload, *, nominated: bool = False) -> None:
        """Charge a Workload until `release`, if it fits. A nominated one yields to higher ones."""
        uid, usage = workload.uid, self.usage
        if uid in self._unanswered:
            self._unanswered[uid] = False
        if uid in usage.copies or (not nominated and uid in usage.assumed):
            return
        earlier = usage.nominated.get(uid) if nominated else None
        if earlier and excluded_flavors(earlier.workload) == excluded_flavors(workload):
            return
        estimate = self.estimator.estimate(workload)
        self.release(uid)
        if estimate.usage and (queue := self.estimator.queue_behind(workload.local_queue)):
            usage.reserve(
                Holder(workload, queue, estimate.usage, NEWEST),
                estimate.admission,
                nominated=nominated,
            )

    def release(self, uid: str) -> bool:
        """Drop a Workload's reservation, and return whether it had one."""
        if share := self.usage.release(uid):
            self._freed[share.queue] = None
        return share is not None

    def take_freed(self) -> list[str]:
        """Return the ClusterQueues that have gained room since the last call."""
        roots, self._freed = dict.fromkeys(node.root for node in self._freed), {}
        if roots and self.has_nodes:  # All queues share the nodes.
            return list(self.usage.trees.queues)
        return [queue.name for root in roots for queue in queues_under(root)]
