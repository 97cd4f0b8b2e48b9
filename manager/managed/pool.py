"""Keeps a managed worker's ResourceFlavors and ClusterQueue in step with its nodes."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import chain

from dispatcher.api import amounts, names
from dispatcher.api.actions import Update
from dispatcher.api.core import Lease
from dispatcher.api.meta import Metadata, Object
from dispatcher.api.multikueue import MultiKueueCluster
from dispatcher.api.nodes import BoundPod, Node
from dispatcher.api.queues import DEFAULT_FLAVOR, ClusterQueue, ResourceFlavor
from dispatcher.api.topology import Topology
from dispatcher.control.context import Context
from dispatcher.kube.client import Scope
from dispatcher.kube.cluster import Cluster
from dispatcher.kube.errors import Conflict, KubeError, Refused
from dispatcher.placement.cycle import fence
from dispatcher.placement.managed import pool
from dispatcher.queueing.quota import nominal_in
from dispatcher.queueing.totals import reserved_in
from manager.managed.sources import HubSources

log = logging.getLogger(__name__)

# Nodes and pods come and go in bursts, and each change of quota wakes the jobs that wait.
_BATCH_SECONDS = 1
_OFF_NODES = (("spec.nodeName", ""), ("status.phase", "Succeeded"), ("status.phase", "Failed"))
_KINDS: tuple[type[Object], ...] = (Node, BoundPod, ResourceFlavor, ClusterQueue)
_OPTIONAL: tuple[type[Object], ...] = (Topology, Lease)
# Until a queue dispatches to the worker, its pool shows all that it has in this flavor.
_PLAIN = ResourceFlavor(metadata=Metadata(DEFAULT_FLAVOR))


class PoolController:
    def __init__(
        self, cluster: str, name: str, worker: Cluster, sources: HubSources, context: Context
    ) -> None:
        # What keeps the pool from being as the operator has asked, for `hubq doctor`.
        self.problems: tuple[str, ...] = ()
        self._cluster = cluster
        self._name = name
        self._worker = worker
        self._sources = sources
        self._hub = context.cluster
        self._devices = {each.name for each in context.config.resources.device_class_mappings}
        self._queue = worker.controllers.add(f"worker {cluster}: pool", self._reconcile)
        self._taken: defaultdict[str, Counter[str]] = defaultdict(Counter)
        # The pool's own pods are left out, so its jobs cause no events here.
        others = Scope(except_labels=[(names.CLUSTER_QUEUE, name)], except_fields=_OFF_NODES)
        worker.watch(BoundPod, others, tolerating=Refused).listen(self._on_pod)
        worker.watch(Node, tolerating=Refused).listen(self._on_node)
        worker.cache(ResourceFlavor).on_change(lambda _: self.enqueue())
        worker.cache(ClusterQueue).listen(self._on_queue)
        worker.watch(Topology, tolerating=Refused).on_change(lambda _: self.enqueue())
        worker.cache(Lease).listen(self._on_heartbeat)
        for kind in (*_KINDS, *_OPTIONAL):
            worker.watchers[kind].listeners.append(self.enqueue)

    def enqueue(self, seconds: float = 0) -> None:
        self._queue.enqueue_after(self._name, seconds)

    def _on_pod(self, old: BoundPod | None, new: BoundPod | None) -> None:
        if old and new and old.spec == new.spec:
            return
        if new:
            self._taken[new.spec.node_name] += pool.taken_by(new)
        if old:
            self._taken[old.spec.node_name] -= pool.taken_by(old)
            if not self._taken[old.spec.node_name]:
                del self._taken[old.spec.node_name]
        self.enqueue(_BATCH_SECONDS)

    def _on_node(self, old: Node | None, new: Node | None) -> None:
        if not (
            old and new and (old.labels, old.spec, old.status) == (new.labels, new.spec, new.status)
        ):
            self.enqueue(_BATCH_SECONDS)

    def _on_heartbeat(self, old: Lease | None, new: Lease | None) -> None:
        if fence.knows_nodes(old) != fence.knows_nodes(new):
            self.enqueue()

    def _on_queue(self, old: ClusterQueue | None, new: ClusterQueue | None) -> None:
        if (
            old
            and old.name == self._name
            and (new is None or new.spec != old.spec or _overflows(old))
        ):
            self.enqueue(_BATCH_SECONDS)

    async def _reconcile(self, _: str) -> None:
        cluster = self._hub.cache(MultiKueueCluster).named(self._cluster)
        if cluster is None or not all(self._worker.watchers[kind].is_known for kind in _KINDS):
            return
        if not all(self._worker.watchers[kind].has_outcome for kind in _OPTIONAL):
            return
        try:
            await self._write(cluster)
        except KubeError as error:
            if not isinstance(error, Conflict):
                self.problems = (f"the hub cannot write it: {error}",)
            raise

    async def _write(self, cluster: MultiKueueCluster) -> None:
        try:
            stated = amounts.parse(cluster.annotations.get(names.QUOTA, ""))
        except ValueError as error:
            return self._report((f"it stays as it is, since {names.QUOTA} is wrong: {error}",))
        worker, groups = self._worker, self._sources.groups_for(self._cluster)
        known = {each.name: each for each in (_PLAIN, *self._hub.cache(ResourceFlavor))}
        groups = groups or [pool.Group(frozenset({"cpu"}), frozenset({DEFAULT_FLAVOR}))]
        on_hub = {name: known[name] for group in groups for name in group.flavors if name in known}
        on_worker = {each.name: each for each in worker.cache(ResourceFlavor)}
        nodes = list(worker.cache(Node))
        for each in (*on_hub.values(), *map(on_worker.get, on_hub), *nodes):
            if each and each.unreadable:
                what = f"{each.resource.kind} {each.name}: {each.unreadable}"
                return self._report((f"it stays as it is, since hubq cannot read {what}",))
        topologies = self._topologies_of(on_hub.values())
        flavors = pool.flavors_for(self._name, on_hub, on_worker, topologies)
        queue = worker.cache(ClusterQueue).named(self._name)
        load = pool.Load(self._taken, reserved_in(queue) if queue else {})
        quota = pool.quota_of(groups, flavors, nodes, load, stated)
        by_node = pool.node_fit(cluster, on_hub.values(), quota, self._devices)
        copied = {each.name: each for each in worker.cache(Topology)}
        problems = [f"{names.QUOTA}: {each}" for each in quota.problems]
        for write in chain(
            pool.topology_writes(self._name, topologies, copied, on_worker.values()),
            pool.writes(self._name, flavors, quota.groups, on_worker, queue, by_node),
        ):
            try:
                await worker.perform(write)
            except Refused as error:
                # Kueue's CRDs freeze a Topology and the flavors that name one.
                if not isinstance(write, Update) or isinstance(write.object, ClusterQueue):
                    raise
                problems.append(f"the hub cannot change {write.object.name} there: {error}")
        self._report(tuple(problems))

    def _topologies_of(self, flavors: Iterable[ResourceFlavor]) -> dict[str, Topology]:
        """Return none if the hub's account or the agent is too old. Other jobs then still run."""
        found = (self._hub.cache(Topology).named(each.spec.topology_name) for each in flavors)
        is_understood = fence.knows_nodes(fence.latest(self._worker.cache(Lease)))
        may_copy = is_understood and self._worker.watchers[Topology].is_known
        return {each.name: each for each in found if may_copy and each and not each.flaw}

    def _report(self, problems: tuple[str, ...]) -> None:
        for problem in (each for each in problems if each not in self.problems):
            log.warning("pool: %s", problem, extra={"fields": {"cluster": self._cluster}})
        self.problems = problems


def _overflows(queue: ClusterQueue) -> bool:
    """True if its jobs hold more than it has, so that the end of one may change its quota."""
    return bool(reserved_in(queue) - nominal_in(queue.spec.resource_groups))
