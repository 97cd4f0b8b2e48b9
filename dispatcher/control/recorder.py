"""Turns the changes that the leader sees into Events, spans, metrics and log lines."""

import logging
from collections.abc import Iterable

from dispatcher.api import names
from dispatcher.api.conditions import Why
from dispatcher.api.queues import LocalQueue
from dispatcher.api.spans import Position
from dispatcher.api.workload import Workload
from dispatcher.control.context import Context
from dispatcher.kube.events import reference_to
from dispatcher.lifecycle import spans, status_text
from dispatcher.placement.cycle.copies import ownership_of
from dispatcher.queueing import transitions
from dispatcher.queueing.cache import Cache
from dispatcher.telemetry.metrics import QueueCounts

log = logging.getLogger(__name__)


class Recorder:
    def __init__(self, context: Context, cache: Cache) -> None:
        self._context = context
        self._cache = cache
        context.cluster.cache(LocalQueue).listen(self._on_local_queue)
        context.caches.workloads.on_update(self._on_workload)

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

    def _on_local_queue(self, old: LocalQueue | None, new: LocalQueue | None) -> None:
        if old and not new:
            for metric in self._context.metrics.by_local_queue:
                metric.remove_by_labels({"name": old.name, "namespace": old.namespace})

    def _count(self, old: Workload, new: Workload) -> None:
        metrics, admission = self._context.metrics, new.status.admission
        if admission is None:
            return
        ref, cluster = new.spec.priority_class_ref, new.status.cluster_name
        queue, priority = admission.cluster_queue, ref.name if ref else ""
        self._count_in(metrics.by_cluster_queue, (queue, priority), old, new)
        local = self._cache.setup.local_queues.get(new.local_queue)
        if local and self._context.config.metrics.local_queue_metrics.covers(local.labels):
            labels = local.name, local.namespace, priority
            self._count_in(metrics.by_local_queue, labels, old, new)
        if new.admitted and not old.admitted:
            for cohort in self._cache.trees.queue(queue).path()[1:]:
                metrics.admitted_in_cohort.labels(cohort.name, priority).inc()
            if cluster:
                metrics.won.labels(queue, cluster).inc()
        for reason, _ in _new_evictions(old, new):
            metrics.cycles.labels(cluster, reason).inc()
        if new.finished and not (old.finished or old.evicted):
            metrics.cycles.labels(cluster, new.finished.reason).inc()

    def _count_in(
        self, counts: QueueCounts, labels: tuple[str, ...], old: Workload, new: Workload
    ) -> None:
        now = self._context.clock()
        waited = max(0, (now - spans.cycle_start(new)).total_seconds())
        if old.status.admission is None:
            counts.reserved.labels(*labels).inc()
            counts.wait_for_quota.labels(*labels).observe(waited)
        if new.admitted and not old.admitted:
            counts.admitted.labels(*labels).inc()
            counts.wait_for_admission.labels(*labels).observe(waited)
            if new.status.admission_checks:
                counts.wait_for_checks.labels(*labels).observe(spans.seconds_with_quota(new, now))
        for reason, cause in _new_evictions(old, new):
            counts.evicted.labels(*labels, reason, cause).inc()
        if new.finished and not old.finished:
            counts.finished.labels(*labels).inc()


def _new_evictions(old: Workload, new: Workload) -> Iterable[tuple[str, str]]:
    has_begun = new.evicted and not old.evicted
    return transitions.evictions(new) - transitions.evictions(old) if has_begun else ()


def log_fields(workload: Workload) -> dict[str, str]:
    mark = ownership_of(workload)
    return {
        "workload": str(workload.key),
        "cluster": workload.status.cluster_name or workload.annotations.get(names.CLUSTER, ""),
        "trace_id": Position(mark.workload_uid if mark else workload.uid).trace_id,
    }


def _log(workload: Workload, why: Why) -> None:
    log.info("%s", why.message, extra={"fields": log_fields(workload) | {"reason": why.reason}})
