"""Turns the changes that the leader sees into Events, spans, metrics and log lines."""

import logging

from dispatcher.api import names
from dispatcher.api.conditions import Why
from dispatcher.api.spans import Position
from dispatcher.api.workload import Workload
from dispatcher.control.context import Context
from dispatcher.kube.events import reference_to
from dispatcher.lifecycle import spans, status_text
from dispatcher.placement.cycle.copies import ownership_of
from dispatcher.queueing import transitions

log = logging.getLogger(__name__)


class Recorder:
    def __init__(self, context: Context) -> None:
        self._context = context
        context.caches.workloads.listen(self._on_workload)

    def _on_workload(self, old: Workload | None, new: Workload | None) -> None:
        context = self._context
        if old is None:
            return
        if context.tracing.enabled:
            for span in spans.ended_by(old, new, context.clock()):
                context.tracing.emit(span)
        if new is None:
            return
        self._count(old, new)
        for why, warning in status_text.events(old, new):
            _log(new, why)
            # Most offers are gone again before anyone could read their Events.
            if new.owner or not new.is_copy:
                context.events.post(reference_to(new), why, warning=warning)
        if new.finished and not old.finished:
            _log(new, Why(new.finished.reason, new.finished.message))

    def _count(self, old: Workload, new: Workload) -> None:
        metrics, admission = self._context.metrics, new.status.admission
        if admission is None:
            return
        ref, cluster = new.spec.priority_class_ref, new.status.cluster_name
        labels, now = (admission.cluster_queue, ref.name if ref else ""), self._context.clock()
        waited = max(0, (now - spans.cycle_start(new)).total_seconds())
        if old.status.admission is None:
            metrics.reserved.labels(*labels).inc()
            metrics.wait_for_quota.labels(*labels).observe(waited)
        if new.admitted and not old.admitted:
            metrics.admitted.labels(*labels).inc()
            metrics.wait_for_admission.labels(*labels).observe(waited)
            if new.status.admission_checks:
                metrics.wait_for_checks.labels(*labels).observe(spans.seconds_with_quota(new, now))
            if cluster:
                metrics.won.labels(admission.cluster_queue, cluster).inc()
        if new.evicted and not old.evicted:
            for reason, cause in transitions.evictions(new) - transitions.evictions(old):
                metrics.evicted.labels(*labels, reason, cause).inc()
                metrics.cycles.labels(cluster, reason).inc()
        if new.finished and not old.finished:
            metrics.finished.labels(*labels).inc()
            if not old.evicted:
                metrics.cycles.labels(cluster, new.finished.reason).inc()


def log_fields(workload: Workload) -> dict[str, str]:
    mark = ownership_of(workload)
    return {
        "workload": str(workload.key),
        "cluster": workload.status.cluster_name or workload.annotations.get(names.CLUSTER, ""),
        "trace_id": Position(mark.workload_uid if mark else workload.uid).trace_id,
    }


def _log(workload: Workload, why: Why) -> None:
    log.info("%s", why.message, extra={"fields": log_fields(workload) | {"reason": why.reason}})
