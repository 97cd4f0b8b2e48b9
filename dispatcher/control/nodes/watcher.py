"""Watches the cluster's nodes and pods, from the moment that a queue or a Workload needs them."""

from collections.abc import Callable

from dispatcher.api.conditions import Why
from dispatcher.api.meta import Key, Object
from dispatcher.api.nodes import Node
from dispatcher.api.queues import AdmissionCheck, ClusterQueue, ResourceFlavor
from dispatcher.api.workload import Workload
from dispatcher.control.admission import Admitter
from dispatcher.control.context import Context
from dispatcher.kube.client import LIVE_PODS
from dispatcher.kube.cluster import Cluster
from dispatcher.kube.errors import Refused
from dispatcher.queueing.changes import matters
from dispatcher.queueing.nodes import gangs
from dispatcher.queueing.nodes.hosts import Host, Nodes
from dispatcher.queueing.nodes.occupancy import Occupancy
from dispatcher.queueing.nodes.pods import LivePod
from dispatcher.queueing.setup import NODES_UNKNOWN

# Nodes and pods come and go in bursts, and each retry of the waiting Workloads costs a round.
_BATCH_SECONDS = 0.2


class NodeWatcher:
    def __init__(self, context: Context, admitter: Admitter) -> None:
        self.watches = Cluster(context.cluster.client)
        # These are told of a Workload whose pods or nodes have changed, and of any change at all.
        self.tenant_listeners: list[Callable[[Key], None]] = []
        self.listeners: list[Callable[[], None]] = []
        self._context = context
        self._admitter = admitter
        self._cache = admitter.scheduler.cache
        self._nodes = Occupancy(Nodes())
        self._is_started = False
        # Since the last batch: the nodes for their tenants to look at, and if any has gained room.
        self._changed: set[str] = set()
        self._has_gained = False
        self._wishes = context.controllers.add("node watch", self._start_if_needed)
        self._batches = context.controllers.add("nodes", self._after_changes)
        for kind in (ClusterQueue, ResourceFlavor, AdmissionCheck):
            context.cluster.cache(kind).listen(self._on_setup)
        context.caches.workloads.listen(self._on_workload)

    def _on_setup(self, old: Object | None, new: Object | None) -> None:
        if not self._is_started and (old is None or new is None or matters(old, new)):
            self._wishes.enqueue(False)

    def _on_workload(self, old: Workload | None, new: Workload | None) -> None:
        admission = (
            new.status.admission if new and new.holds_quota and not self._is_started else None
        )
        if admission and any(each.topology_assignment for each in admission.pod_set_assignments):
            self._wishes.enqueue(True)

    async def _start_if_needed(self, is_sure: bool) -> None:
        queues, setup = self._context.cluster.cache(ClusterQueue), self._cache.setup
        if self._is_started or not (is_sure or any(gangs.uses_nodes(q, setup) for q in queues)):
            return
        self._is_started = True
        self.watches.watch(Node).listen(self._on_node)
        self.watches.watch(LivePod, LIVE_PODS).listen(self._on_pod)
        for watcher in self.watches.watchers.values():
            watcher.listeners.append(self._on_watcher)
        self._context.controllers.start(self.watches.run)

    def _on_watcher(self) -> None:
        watchers = self.watches.watchers.values()
        if self._cache.setup.nodes:
            return
        if all(each.synced.is_set() for each in watchers):
            self._cache.set_nodes(self._nodes)
            self._changed.clear()
            self._tell(list(self._nodes.tenants))
            self._note(has_gained=False)
        for problem in (each.problem for each in watchers if each.problem):
            reason = "Misconfigured" if isinstance(problem, Refused) else NODES_UNKNOWN.reason
            self._cache.set_nodes(Why(reason, f"hubq cannot list nodes and pods: {problem}"))
        self._admitter.wake()

    def _on_node(self, old: Node | None, new: Node | None) -> None:
        before, after = (Host.of(each) if each else None for each in (old, new))
        if (changed := new or old) and not (before and after and before.is_like(after)):
            self._nodes.set_host(changed.name, after)
            self._changed.add(changed.name)
            self._note(has_gained=True)

    def _on_pod(self, old: LivePod | None, new: LivePod | None) -> None:
        if not any(pod and (pod.node or pod.workload) for pod in (old, new)):
            return
        if old and new and old.node and old.is_like(new):
            return  # Only its status has changed.
        self._nodes.set_pod(old, new)
        if (changed := new or old) and changed.workload:
            self._tell([changed.workload])
        elif new and (host := self._nodes.nodes.hosts.get(new.node)) and host.is_overdrawn:
            self._changed.add(new.node)
        self._note(has_gained=bool(old and old.node))

    def _note(self, *, has_gained: bool) -> None:
        self._has_gained |= has_gained
        self._batches.enqueue_after(None, _BATCH_SECONDS)

    async def _after_changes(self, _: None) -> None:
        changed, self._changed = self._changed, set()
        if self._has_gained:
            self._has_gained = False
            self._cache.nodes.on_room()
            self._admitter.wake()
        self._nodes.settle()
        self._tell(self._nodes.tenants_on(changed) if changed else [])
        for listener in self.listeners:
            listener()

    def _tell(self, workloads: list[Key]) -> None:
        for listener in self.tenant_listeners if self._cache.setup.nodes else ():
            for key in workloads:
                listener(key)
