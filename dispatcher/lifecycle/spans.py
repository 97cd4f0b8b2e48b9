"""Builds the spans of a Workload's trace from the times that it has stored."""

from collections.abc import Iterator

from dispatcher.api import names
from dispatcher.api.meta import Instant
from dispatcher.api.spans import Position, Span
from dispatcher.api.workload import (
    QUOTA_RESERVED,
    REQUEUED,
    Workload,
)
from dispatcher.lifecycle.steps import DELETED
from dispatcher.placement.cycle.copies import ownership_of
from dispatcher.queueing import transitions


def position_of(workload: Workload) -> Position:
    """Return the current cycle's place in the trace. An eviction belongs to the one it ends."""
    evicting = workload.evicted is not None and workload.status.admission is not None
    return Position(workload.uid).under(workload.cycle - evicting)


def ended_by(old: Workload, new: Workload | None, now: Instant) -> Iterator[Span]:
    """Yield the spans that end with this change. `new` is None if the Workload was deleted."""
    if old.finished:
        return
    if old.is_copy:
        yield from _spans_of_copy(old, new, now)
        return
    over = new is None or new.finished is not None
    cycle = position_of(old)
    if old.holds_quota:
        yield from _spans_under_quota(old, new, now)
    elif new and new.holds_quota:
        yield _queueing(old, new, now)
    elif (over or (new and new.cycle > old.cycle)) and not _was_deleted(old):
        yield _queueing(old, None, now)
        yield cycle.span(f"cycle {old.cycle}", cycle_start(old), now, {"cycle": old.cycle})
    if over:
        yield _root(new or old, now)


def _spans_under_quota(old: Workload, new: Workload | None, now: Instant) -> Iterator[Span]:
    cycle, cluster = position_of(old), old.status.cluster_name
    released = new is None or not new.holds_quota
    end = (new.finished or new.evicted if new else None) or old.evicted
    about = {"cluster": cluster, "reason": end.reason if end else DELETED}
    about["message"] = end.message if end else ""
    if old.admitted and not old.evicted and (released or end):
        failure = end.message if end and end.reason == transitions.FAILED else ""
        name = f"run{_on(cluster)}"
        yield cycle.under("run").span(name, old.admitted.last_transition_time, now, about, failure)
    if old.evicted and released:
        name = f"evict{_on(cluster, 'from')}"
        yield cycle.under("evict").span(name, old.evicted.last_transition_time, now, about)
    if released:
        (number,) = cycle.path
        yield cycle.span(f"cycle {number}", cycle_start(old), now, about | {"cycle": number})


def _queueing(old: Workload, reserved: Workload | None, now: Instant) -> Span:
    pending = old.condition(QUOTA_RESERVED)
    admission = reserved.status.admission if reserved else None
    granted = reserved.holding(QUOTA_RESERVED) if reserved else None
    about = {
        "local_queue": old.spec.queue_name,
        "cluster_queue": admission.cluster_queue if admission else "",
        "reason": pending.reason if pending else "",
        "message": pending.message if pending else "",
    }
    end = granted.last_transition_time if granted else now
    return position_of(old).under("queue").span("queue", cycle_start(old), end, about)


def _root(workload: Workload, now: Instant) -> Span:
    owner, finished = workload.owner, workload.finished
    kind, name = (
        (owner.qualified_kind, owner.name) if owner else (workload.resource.kind, workload.name)
    )
    about: dict[str, str | int] = {
        "namespace": workload.namespace,
        "job": name,
        "workload": workload.name,
        "local_queue": workload.spec.queue_name,
        "priority": workload.priority,
        "cluster": workload.status.cluster_name,
        "reason": finished.reason if finished else DELETED,
    }
    failure = finished.message if finished and finished.reason != transitions.SUCCEEDED else ""
    title = f"{kind} {workload.namespace}/{name}"
    return Position(workload.uid).span(title, workload.created, now, about, failure)


def _spans_of_copy(old: Workload, new: Workload | None, now: Instant) -> Iterator[Span]:
    """Yield a worker's spans, which go into the trace of the hub's Workload."""
    mark, cluster = ownership_of(old), old.annotations.get(names.CLUSTER, "")
    if mark is None:
        return
    cycle = Position(mark.workload_uid).under(mark.cycle)
    admitted = new is not None and new.admitted is not None
    if not old.admitted and old.cycle == 1 and (admitted or new is None):
        pending = old.condition(QUOTA_RESERVED)
        admission = new.status.admission if new else None
        about = {
            "cluster": cluster,
            "cluster_queue": admission.cluster_queue if admission else "",
            "reason": pending.reason if pending else "",
            "message": pending.message if pending else "",
        }
        name = f"{'admit' if admitted else 'wait'}{_on(cluster)}"
        yield cycle.under(offer_step(cluster), old.name).span(name, old.created, now, about)
    if old.evicted and old.owner and old.holds_quota and not (new and new.holds_quota):
        about = {"cluster": cluster, "reason": old.evicted.reason, "message": old.evicted.message}
        if old.evicted.reason != DELETED:
            since = old.evicted.last_transition_time
            name = f"stop{_on(cluster)} ({old.evicted.reason})"
            yield cycle.under("stop").span(name, since, now, about)


def launch(workload: Workload, cluster: str, now: Instant, error: str = "") -> Span:
    since = workload.admitted.last_transition_time if workload.admitted else now
    position = position_of(workload).under("launch")
    return position.span(f"launch on {cluster}", since, now, {"cluster": cluster}, error)


def offer_step(cluster: str) -> str:
    return f"offer to {cluster}"


def cycle_start(workload: Workload) -> Instant:
    requeued = workload.condition(REQUEUED)
    return requeued.last_transition_time if requeued else workload.created


def seconds_with_quota(workload: Workload, now: Instant) -> float:
    reserved = workload.holding(QUOTA_RESERVED)
    return max(0, (now - reserved.last_transition_time).total_seconds()) if reserved else 0


def _was_deleted(workload: Workload) -> bool:
    return workload.evicted is not None and workload.evicted.reason == DELETED


def _on(cluster: str, preposition: str = "on") -> str:
    return f" {preposition} {cluster}" if cluster else ""
