"""Records which workers have changed, so that only those are asked again."""

from collections.abc import Iterator
from itertools import takewhile


class ChangeLog:
    def __init__(self) -> None:
        self.count = 0
        # By worker, the oldest first: the count at its last change.
        self._last: dict[str, int] = {}

    def note(self, worker: str) -> None:
        self.count += 1
        self._last.pop(worker, None)
        self._last[worker] = self.count

    def since(self, count: int) -> Iterator[str]:
        return takewhile(lambda worker: self._last[worker] > count, reversed(self._last))


class FleetChanges:
    def __init__(self) -> None:
        # The changes of a worker's connection, settings and queues, and all changes of any kind.
        self.setup = ChangeLog()
        self.all = ChangeLog()
        # By UID: the workers on which a Workload has room, or has reserved it.
        self._shares: dict[str, frozenset[str]] = {}

    def note_setup(self, worker: str) -> None:
        self.setup.note(worker)
        self.all.note(worker)

    def note_share(self, worker: str, uid: str, has_share: bool) -> None:
        others = self._shares.pop(uid, frozenset()) - {worker}
        if workers := others | {worker} if has_share else others:
            self._shares[uid] = workers

    def with_share_of(self, uid: str) -> frozenset[str]:
        return self._shares.get(uid, frozenset())
