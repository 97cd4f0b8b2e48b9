"""The part of the scheduler's cache that is about nodes: who has room there, and who waits."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext

from dispatcher.api.conditions import Why
from dispatcher.api.workload import Admission, Workload
from dispatcher.queueing.nodes import gangs
from dispatcher.queueing.nodes.holds import Hold
from dispatcher.queueing.nodes.occupancy import Occupancy
from dispatcher.queueing.queue import Queue
from dispatcher.queueing.quota_trees import QuotaTrees
from dispatcher.queueing.setup import Setup


class NodeCache:
    def __init__(
        self, setup: Setup, trees: QuotaTrees, retry: Callable[[Iterable[Queue]], None]
    ) -> None:
        """`retry` is given the queues whose Workloads may fit now."""
        self._setup = setup
        self._trees = trees
        self._retry = retry
        # The queues in which a Workload waits for nodes, and the nodes kept for one of those.
        self.waiting: dict[Queue, None] = {}
        self.hold: Hold | None = None

    def replace(self, nodes: Occupancy | Why, workloads: Iterable[Workload]) -> None:
        if isinstance(nodes, Why):
            self._setup.why_no_nodes = nodes
            return
        self._setup.nodes = nodes
        for workload in workloads:
            self.occupy(workload, workload.status.admission)

    def occupy(self, workload: Workload, admission: Admission | None) -> None:
        """Count a Workload on the nodes of this admission, and on no others."""
        if nodes := self._setup.nodes:
            queue = self._trees.queue(admission.cluster_queue).object if admission else None
            tenant = None
            if admission and (queue is None or gangs.runs_here(queue, self._setup)):
                tenant = gangs.tenant_of(workload, admission, queue, self._setup)
            if nodes.set_tenant(workload.key, tenant):
                self.on_room()

    def on_room(self) -> None:
        self._retry(self.waiting)
        self.waiting = {}

    def yielding_to(
        self, workload: Workload, claimants: Iterable[Workload]
    ) -> AbstractContextManager[None]:
        """Free for a moment the nodes that are kept for this preemptor, or for lower ones."""
        if self._setup.nodes is None:
            return nullcontext()
        lower = (w for w in claimants if w.priority < workload.priority or w.uid == workload.uid)
        return self._setup.nodes.without(each.key for each in lower)
