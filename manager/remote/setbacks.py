"""What one worker has lately refused, by Workload. After a restart it is simply asked again."""

from datetime import timedelta

from dispatcher.api.meta import Instant
from dispatcher.placement.cycle.copies import Ownership
from dispatcher.placement.cycle.state import backoff
from dispatcher.placement.views import CreateFailure

# A create that is refused writes nothing, so it may be tried often.
_FIRST_PAUSE = timedelta(seconds=0.25)
_MAX_PAUSE = timedelta(seconds=8)


class CreateFailures:
    def __init__(self) -> None:
        self._current: dict[str, CreateFailure] = {}
        self._times: dict[str, int] = {}

    def of(self, uid: str) -> CreateFailure | None:
        return self._current.get(uid)

    def not_created(self, ownership: Ownership, why: str, now: Instant, *, final: bool) -> None:
        pause = _FIRST_PAUSE * (1 << min(self._count(ownership) - 1, 16))
        self._note(ownership, why, now, final, min(pause, _MAX_PAUSE))

    def turned_down(self, ownership: Ownership, why: str, now: Instant) -> None:
        self._note(ownership, why, now, True, backoff(self._count(ownership)))

    def overcome(self, uid: str) -> None:
        """The count stays, for the worker may yet turn down what it let us create."""
        self._current.pop(uid, None)

    def forget(self, uid: str) -> None:
        self._current.pop(uid, None)
        self._times.pop(uid, None)

    def _count(self, ownership: Ownership) -> int:
        times = self._times[ownership.workload_uid] = self._times.get(ownership.workload_uid, 0) + 1
        return times

    def _note(
        self, ownership: Ownership, why: str, now: Instant, final: bool, pause: timedelta
    ) -> None:
        earlier = self.of(ownership.workload_uid)
        since = earlier.since if earlier and earlier.cycle == ownership.cycle else now
        self._current[ownership.workload_uid] = CreateFailure(
            ownership.cycle, why, since, final, now + pause
        )
