"""Defines the metrics. Where Kueue has the same one, it has Kueue's name and labels."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from anyio import to_thread
from anyio.lowlevel import checkpoint
from prometheus_client import (
    CollectorRegistry,
    Counter,
    Histogram,
    Metric,
    ProcessCollector,
    generate_latest,
)
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

# The values of a gauge's labels, and its value.
Reading = tuple[Sequence[str], float]

_QUEUE = "cluster_queue priority_class"
_QUOTA = "cohort cluster_queue flavor resource"
_LOCAL = "name namespace"
_BY_CLASS = f"{_LOCAL} priority_class"
_QUICK = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)
_SLOW = (0.1, 0.25, 0.5, 1, *(2.5 * 2**power for power in range(13)))

# Each metric's labels and meaning. `docs/reference/metrics.md` is generated from this table.
# fmt: off
CATALOG = {
    "kueue_pending_workloads": ("cluster_queue status",
        "Workloads that wait for quota: `inadmissible` if they were tried, and else `active`."),
    "kueue_reserving_active_workloads": ("cluster_queue", "Workloads that hold quota."),
    "kueue_admitted_active_workloads": ("cluster_queue", "Workloads that are admitted."),
    "kueue_quota_reserved_workloads_total": (_QUEUE, "Reservations of quota."),
    "kueue_admitted_workloads_total": (_QUEUE, "Admissions."),
    "kueue_finished_workloads_total": (_QUEUE, "Workloads that finished while they held quota."),
    "kueue_evicted_workloads_total": (f"{_QUEUE} reason underlying_cause", "Evictions."),
    "kueue_preempted_workloads_total": ("preempting_cluster_queue reason", "Preemptions."),
    "kueue_quota_reserved_wait_time_seconds": (_QUEUE, "From submission or requeue to quota."),
    "kueue_admission_wait_time_seconds": (_QUEUE, "From submission or requeue to admission."),
    "kueue_admission_checks_wait_time_seconds": (_QUEUE, "From quota to admission."),
    "kueue_admission_attempts_total": ("result",
        "Rounds of the scheduler, each over one cohort tree. A `success` reserved quota."),
    "kueue_admission_attempt_duration_seconds": ("result", "The length of those rounds."),
    "kueue_cluster_queue_status": ("cluster_queue status",
        "1 for the queue's state: `pending`, `active` or `terminating`."),
    "kueue_cluster_queue_nominal_quota": (_QUOTA, "A queue's own quota."),
    "kueue_cluster_queue_borrowing_limit": (_QUOTA, "What a queue may borrow."),
    "kueue_cluster_queue_resource_reservation": (_QUOTA, "The quota that Workloads hold."),
    "kueue_cluster_queue_resource_usage": (_QUOTA, "The quota that admitted Workloads hold."),
    "kueue_cluster_queue_info": ("cluster_queue parent_cohort root_cohort",
        "1, with the queue's place in its tree."),
    "kueue_cluster_queue_weighted_share": ("cluster_queue cohort",
        "With `fairSharing`: the most that it borrows of a resource, per mille and weight."),
    "kueue_cohort_info": ("cohort parent_cohort root_cohort",
        "1, with the cohort's place in its tree."),
    "kueue_cohort_weighted_share": ("cohort", "That share, for a cohort."),
    "kueue_cohort_subtree_quota": ("cohort flavor resource",
        "The nominal quota of a cohort and of all below it."),
    "kueue_cohort_subtree_resource_reservations": ("cohort flavor resource",
        "The quota that Workloads hold below a cohort."),
    "kueue_cohort_subtree_admitted_active_workloads": ("cohort", "Admitted Workloads below it."),
    "kueue_cohort_subtree_admitted_workloads_total": ("cohort priority_class",
        "Admissions below it."),
    "kueue_local_queue_status": (f"{_LOCAL} active",
        "1 for the status of a LocalQueue's condition `Active`: `True`, `False` or `Unknown`."),
    "kueue_local_queue_pending_workloads": (f"{_LOCAL} status", "Its Workloads that wait."),
    "kueue_local_queue_reserving_active_workloads": (_LOCAL, "Its Workloads that hold quota."),
    "kueue_local_queue_admitted_active_workloads": (_LOCAL, "Its Workloads that are admitted."),
    "kueue_local_queue_resource_reservation": (f"{_LOCAL} flavor resource",
        "The quota that its Workloads hold."),
    "kueue_local_queue_resource_usage": (f"{_LOCAL} flavor resource",
        "The quota that its admitted Workloads hold."),
    "kueue_local_queue_quota_reserved_workloads_total": (_BY_CLASS, "Its reservations of quota."),
    "kueue_local_queue_admitted_workloads_total": (_BY_CLASS, "Its admissions."),
    "kueue_local_queue_finished_workloads_total": (_BY_CLASS, "Its Workloads that have finished."),
    "kueue_local_queue_evicted_workloads_total": (f"{_BY_CLASS} reason underlying_cause",
        "Its evictions."),
    "kueue_local_queue_quota_reserved_wait_time_seconds": (_BY_CLASS, "Its waits for quota."),
    "kueue_local_queue_admission_wait_time_seconds": (_BY_CLASS, "Its waits for admission."),
    "kueue_local_queue_admission_checks_wait_time_seconds": (_BY_CLASS, "Its waits for checks."),
    "multikueue_workloads_dispatched_total": ("cluster_queue cluster", "Offers made to a worker."),
    "multikueue_workloads_admitted_total": ("cluster_queue cluster", "Offers that have won."),
    "hubq_leader": ("", "1 on the replica that runs the controllers."),
    "hubq_worker_connected": ("cluster", "1 if the manager reaches the worker."),
    "hubq_worker_cordoned": ("cluster", "1 if the worker is cordoned."),
    "hubq_worker_agent_up": ("cluster",
        "1 if its agent sends heartbeats. Only a connected worker with an agent has this series."),
    "hubq_worker_workloads": ("cluster", "The hub's jobs that may have pods on the worker."),
    "hubq_worker_token_remaining_seconds": ("cluster",
        "The time until the hub's token for the worker expires, if the manager renews it."),
    "hubq_worker_token_lifetime_seconds": ("cluster",
        "The whole life of that token. It is renewed after a third of this."),
    "hubq_dispatch_latency_seconds": ("cluster",
        "From quota on the hub until the job exists on the worker, with any wait for room there."),
    "hubq_cycles_total": ("cluster outcome",
        "Cycles that have ended, by the job's result or the eviction's reason."),
    "hubq_history_lag_seconds": ("",
        "How far the history is behind the hub. Up to 15 s is usual. It is absent if that is off."),
    "hubq_history_backlog_jobs": ("", "Jobs with changes that the history does not have yet."),
    "hubq_failures_total": ("part cause",
        "Failures that were retried or set aside. The cause is `api`, `malformed` or `bug`."),
    "hubq_workloads_set_aside": ("reason",
        "Workloads that are `unreadable` or `unwritable`. They get no quota and are not evicted."),
    "hubq_api_requests_total": ("cluster method code",
        "Calls to an API server. `(own)` is the program's cluster, and the code `none` no answer."),
    "hubq_api_request_duration_seconds": ("cluster", "Their length, without watches and logs."),
}
# fmt: on


class QueueCounts(NamedTuple):
    """What is counted for each ClusterQueue, and likewise for each LocalQueue."""

    reserved: Counter
    admitted: Counter
    finished: Counter
    evicted: Counter
    wait_for_quota: Histogram
    wait_for_admission: Histogram
    wait_for_checks: Histogram


class _Snapshot(NamedTuple):
    """It can be read on another thread, since counters and histograms have locks."""

    counts: CollectorRegistry
    gauges: list[Metric]
    labels: dict[str, str]

    def collect(self) -> Iterator[Metric]:
        for family in (*self.counts.collect(), *self.gauges):
            family.samples = [s._replace(labels=s.labels | self.labels) for s in family.samples]
            yield family


class Metrics:
    def __init__(self) -> None:
        self.role: Literal["leader", "follower", "standalone"] = "follower"
        self._process, self._counts = CollectorRegistry(), CollectorRegistry()
        self._readers: dict[str, Callable[[], Iterable[Reading]]] = {}
        ProcessCollector(registry=self._process)
        self.serve("hubq_leader", lambda: [((), self.role != "follower")])

        def counter(name: str) -> Counter:
            labels, about = CATALOG[name]
            return Counter(name, about, labels.split(), registry=self._counts)

        def timer(name: str, buckets: Sequence[float]) -> Histogram:
            labels, about = CATALOG[name]
            return Histogram(name, about, labels.split(), registry=self._counts, buckets=buckets)

        self.by_cluster_queue, self.by_local_queue = (
            QueueCounts(
                counter(f"{prefix}_quota_reserved_workloads_total"),
                counter(f"{prefix}_admitted_workloads_total"),
                counter(f"{prefix}_finished_workloads_total"),
                counter(f"{prefix}_evicted_workloads_total"),
                timer(f"{prefix}_quota_reserved_wait_time_seconds", _SLOW),
                timer(f"{prefix}_admission_wait_time_seconds", _SLOW),
                timer(f"{prefix}_admission_checks_wait_time_seconds", _SLOW),
            )
            for prefix in ("kueue", "kueue_local_queue")
        )
        self.admitted_in_cohort = counter("kueue_cohort_subtree_admitted_workloads_total")
        self.preempted = counter("kueue_preempted_workloads_total")
        self.attempts = counter("kueue_admission_attempts_total")
        self.attempt_duration = timer("kueue_admission_attempt_duration_seconds", _QUICK)
        self.offered = counter("multikueue_workloads_dispatched_total")
        self.won = counter("multikueue_workloads_admitted_total")
        self.dispatch_latency = timer("hubq_dispatch_latency_seconds", _SLOW)
        self.cycles = counter("hubq_cycles_total")
        self.api_calls = counter("hubq_api_requests_total")
        self.api_duration = timer("hubq_api_request_duration_seconds", _QUICK)

    def serve(self, name: str, read: Callable[[], Iterable[Reading]]) -> None:
        """Call `read` at each scrape, so that no series outlives what it describes."""
        self._readers[name] = read

    async def scrape(self) -> bytes:
        """Return every series as text, and hold the event loop for one gauge at a time."""
        gauges = []
        for family in self._read():
            gauges.append(family)
            await checkpoint()
        snapshot = _Snapshot(self._counts, gauges, {"replica_role": self.role})
        text = await to_thread.run_sync(generate_latest, snapshot)
        return text + generate_latest(self._process)

    def _read(self) -> Iterator[Metric]:
        for name, read in list(self._readers.items()):
            kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
            labels, about = CATALOG[name]
            family = kind(name, about, labels=labels.split())
            for values, value in read():
                family.add_metric(values, value)
            yield family
