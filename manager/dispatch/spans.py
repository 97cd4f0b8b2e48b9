"""Emits the spans of the race between workers: each nomination and each offer."""

from dispatcher.api.workload import QUOTA_RESERVED, Workload
from dispatcher.control.context import Context
from dispatcher.lifecycle import spans
from dispatcher.placement import explain
from dispatcher.placement.cycle.state import job_kind, state_of
from manager.dispatch.views import Views

_MAX_NAMED = 2


class RaceTracer:
    def __init__(self, context: Context, views: Views) -> None:
        self._context = context
        self._views = views
        if context.tracing.enabled:
            context.caches.workloads.on_update(self._on_workload)

    def _on_workload(self, old: Workload | None, new: Workload | None) -> None:
        if old is None:
            return
        before = old.status.nominated_cluster_names
        after = new.status.nominated_cluster_names if new else ()
        if new and (joined := [name for name in after if name not in before]):
            self._nomination(old, new, joined)
        for cluster in before:
            if cluster not in after:
                self._offer(old, cluster, won=bool(new and new.status.cluster_name == cluster))

    def _nomination(self, old: Workload, new: Workload, joined: list[str]) -> None:
        """Emit a span from the reservation or the last round, which shows the wait for either."""
        now, reserved = self._context.clock(), new.holding(QUOTA_RESERVED)
        since = reserved.last_transition_time if reserved else now
        if old.status.nominated_cluster_names:
            since = state_of(old).round_started or since
        whom = ", ".join(joined) if len(joined) <= _MAX_NAMED else f"{len(joined)} workers"
        position = spans.position_of(new).under(f"nominate {new.metadata.resource_version}")
        span = position.span(f"nominate {whom}", since, now, {"clusters": ",".join(joined)})
        self._context.tracing.emit(span)

    def _offer(self, workload: Workload, cluster: str, won: bool) -> None:
        now = self._context.clock()
        worker = self._views.cluster(cluster, workload.uid, job_kind(workload))
        copies = worker.copies_of(workload)
        since = copies[0].created if copies else state_of(workload).round_started or now
        about = {
            "cluster": cluster,
            "outcome": "won" if won else "withdrawn",
            "message": "" if won else str(explain.of_nominee(workload, worker).reason),
        }
        name = spans.offer_step(cluster)
        position = spans.position_of(workload).under(name)
        title = f"{name} (won)" if won else name
        self._context.tracing.emit(position.span(title, since, now, about))
