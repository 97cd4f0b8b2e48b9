"""Who has preempted whom in each quota tree, since anything else last happened there.

Policies can form a circle: one reclaims from a second, which outranks a third, which outranks the
first. Nobody preempts the same Workload twice in a row, so preemption always ends.
"""

from collections.abc import Iterator, Mapping

from dispatcher.api.workload import PREEMPTED, Workload
from dispatcher.queueing.quota import Node


class PreemptionHistory:
    def __init__(self) -> None:
        # By root and preemptor: each victim, and the cycle that was to be ended.
        self._trees: dict[Node, dict[str, dict[str, int]]] = {}

    def note(self, root: Node, preemptor: Workload, victim: Workload) -> None:
        tree = self._trees.setdefault(root, {})
        if preemptor.cycle == 1:  # A newcomer is part of no circle.
            tree.pop(victim.uid, None)
        tree.setdefault(preemptor.uid, {})[victim.uid] = victim.cycle

    def victims_of(self, root: Node, preemptor: str) -> Mapping[str, int]:
        return self._trees.get(root, {}).get(preemptor, {})

    def preemptors(self, root: Node) -> Iterator[str]:
        return iter(self._trees.get(root, ()))

    def forget(self, root: Node) -> bool:
        """Forget a tree's history, and return whether it had any."""
        return self._trees.pop(root, None) is not None

    def forget_all(self) -> list[Node]:
        roots, self._trees = list(self._trees), {}
        return roots


def is_external_change(old: Workload, new: Workload | None) -> bool:
    """True if a change comes from outside the scheduler, and may change who is entitled to what."""
    if new is None or new.finished or new.priority != old.priority:
        return True
    if new.evicted and not old.evicted:
        return new.evicted.reason != PREEMPTED
    return new.status.reclaimable_pods != old.status.reclaimable_pods
