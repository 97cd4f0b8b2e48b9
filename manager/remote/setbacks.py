"""What one worker has lately refused, by Workload. After a restart it is simply asked again."""

from datetime import timedelta

from dispatcher.api.meta import Instant
from dispatcher.placement.cycle.copies import Mark
from dispatcher.placement.cycle.state import backoff
from dispatcher.placement.views import Setback

# A create that is refused writes nothing, so it may be tried often.
_FIRST_PAUSE = timedelta(seconds=0.25)
_LONGEST_PAUSE = timedelta(seconds=8)


class Setbacks:
    def __init__(self) -> None:
        self._current: dict[str, Setback] = {}
        self._times: dict[str, int] = {}

    def of(self, uid: str) -> Setback | None:
        return self._current.get(uid)

    def not_created(self, mark: Mark, why: str, now: Instant, *, final: bool) -> None:
        pause = _FIRST_PAUSE * (1 << min(self._count(mark) - 1, 16))
        self._note(mark, why, now, final, min(pause, _LONGEST_PAUSE))

    def turned_down(self, mark: Mark, why: str, now: Instant) -> None:
        self._note(mark, why, now, True, backoff(self._count(mark)))

    def overcome(self, uid: str) -> None:
        """The count stays, for the worker may yet turn down what it let us create."""
        self._current.pop(uid, None)

    def forget(self, uid: str) -> None:
        self._current.pop(uid, None)
        self._times.pop(uid, None)

    def _count(self, mark: Mark) -> int:
        times = self._times[mark.workload_uid] = self._times.get(mark.workload_uid, 0) + 1
        return times

    def _note(self, mark: Mark, why: str, now: Instant, final: bool, pause: timedelta) -> None:
        earlier = self.of(mark.workload_uid)
        since = earlier.since if earlier and earlier.cycle == mark.cycle else now
        self._current[mark.workload_uid] = Setback(mark.cycle, why, since, final, now + pause)
