"""Keeps all quota trees of a cluster in step with its ClusterQueues and Cohorts."""

from dispatcher.api.conditions import Why
from dispatcher.api.queues import ClusterQueue, Cohort, CohortSpec
from dispatcher.queueing.queue import Queue
from dispatcher.queueing.quota import Node


class QuotaTrees:
    def __init__(self) -> None:
        self.queues: dict[str, Queue] = {}
        self.cohorts: dict[str, Node] = {}
        self._parents: dict[str, str] = {}
        # Roots whose parent was left unlinked, because the link would close a cycle.
        self._cycles: set[Node] = set()
        self._changed: dict[Node, None] = {}

    def queue(self, name: str) -> Queue:
        if name not in self.queues:
            self.queues[name] = Queue(name)
        return self.queues[name]

    def set_queue(self, name: str, changed: ClusterQueue | None) -> None:
        queue = self.queue(name)
        queue.object, queue.unreadable = changed, changed.unreadable if changed else ""
        queue.configure(queue.spec.resource_groups, queue.spec.fair_sharing)
        cohort = queue.spec.cohort_name
        self._move(queue, self._cohort(cohort) if cohort else None)

    def set_cohort(self, name: str, changed: Cohort | None) -> None:
        spec = changed.spec if changed else CohortSpec()
        node = self._cohort(name)
        node.configure(spec.resource_groups, spec.fair_sharing)
        node.unreadable = changed.unreadable if changed else ""
        self._parents[name] = spec.parent_name
        unlinked, self._cycles = self._cycles | {node}, set()
        self._move(node, None)
        for each in sorted(unlinked, key=lambda each: each.name):
            self._link(each)

    @property
    def needs_recount(self) -> bool:
        return bool(self._changed)

    def recount(self) -> list[Node]:
        """Recount the trees that changed, once for all their changes, and return their roots."""
        roots = list(dict.fromkeys(node.root for node in self._changed))
        self._changed.clear()
        for root in roots:
            root.recount()
        return roots

    def fault(self, node: Node) -> Why | None:
        if node.root in self._cycles:
            return Why("CohortCycle", f"Cohort {node.root.name} is its own ancestor")
        for cohort in (each for each in node.path()[1:] if each.unreadable):
            return Why("Unreadable", f"hubq cannot read Cohort {cohort.name}: {cohort.unreadable}")
        return None

    def _cohort(self, name: str) -> Node:
        if name not in self.cohorts:
            self.cohorts[name] = Node(name)
        return self.cohorts[name]

    def _link(self, node: Node) -> None:
        name = self._parents[node.name]
        parent = self._cohort(name) if name else None
        if parent and parent.root is node:
            self._cycles.add(node)
            parent = None
        self._move(node, parent)

    def _move(self, node: Node, parent: Node | None) -> None:
        self._changed |= dict.fromkeys(filter(None, (node, node.parent)))
        node.move_under(parent)
