"""Holds and resumes a job by its annotations, so that its owner need not write its Workload.

The commands write times under keys that no manifest has, so applying one again undoes nothing.
"""

from contextlib import suppress
from datetime import UTC, datetime, timedelta

from msgspec import ValidationError, convert

from dispatcher.api import names
from dispatcher.api.meta import Instant, Object
from dispatcher.api.workload import DEACTIVATION_TARGET, Workload
from dispatcher.queueing import transitions

_LONG_AGO = datetime(1970, 1, 1, tzinfo=UTC)


def is_held(job: Object) -> bool:
    held, resumed = (_time_in(job, key) for key in (names.HELD_AT, names.RESUME))
    if resumed is None:
        return held is not None or job.annotations.get(names.HOLD, "false").lower() != "false"
    return held is not None and held > resumed


def request(job: Object, key: str, now: Instant) -> dict[str, str]:
    """Return the annotation for a hold or a resume. It is the latest, whatever the clocks say."""
    earlier = filter(None, (_time_in(job, each) for each in (names.HELD_AT, names.RESUME)))
    return {key: max([now, *(each + timedelta(seconds=1) for each in earlier)]).isoformat()}


def is_being_resumed(workload: Workload, job: Object) -> bool:
    return not workload.spec.active and in_step(workload, job).spec.active


def in_step(workload: Workload, job: Object) -> Workload:
    """Return the Workload as its job asks. What an admin has deactivated stays so."""
    if workload.is_copy:
        return workload
    if is_held(job):
        is_running = workload.spec.active and not workload.holding(DEACTIVATION_TARGET)
        return (
            workload.with_annotation(names.HELD, "true").with_spec(active=False)
            if is_running
            else workload
        )
    resumed = job.annotations.get(names.RESUME)
    is_new = resumed not in (None, workload.annotations.get(names.RESUME))
    if names.HELD in workload.annotations or (is_new and transitions.deactivated_for(workload)):
        workload = workload.without_annotation(names.HELD).with_spec(active=True)
    return workload.with_annotation(names.RESUME, resumed) if resumed and is_new else workload


def is_paused_by_admin(workload: Workload) -> bool:
    evicted = workload.evicted
    is_paused = not workload.spec.active and names.HELD not in workload.annotations
    return is_paused and evicted is not None and evicted.reason == transitions.DEACTIVATED


def _time_in(job: Object, key: str) -> Instant | None:
    """Any text but a time counts as older than every command."""
    if (text := job.annotations.get(key)) is None:
        return None
    with suppress(ValidationError):
        found: Instant = convert(text, Instant)
        return found if _LONG_AGO.year < found.year < 9000 else _LONG_AGO
    return _LONG_AGO
