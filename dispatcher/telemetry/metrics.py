"""What a process counts. Where Kueue has a metric, it has Kueue's name and labels."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from prometheus_client import CollectorRegistry, Counter, Histogram, Metric, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

# The values of a gauge's labels, and its value.
Reading = tuple[Sequence[str], float]

_QUEUE = "cluster_queue priority_class"
_QUICK = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)
_SLOW = (0.1, 0.25, 0.5, 1, *(2.5 * 2**power for power in range(13)))


class _Gauge(NamedTuple):
    about: str
    labels: str
    read: Callable[[], Iterable[Reading]]
    kind: type[GaugeMetricFamily | CounterMetricFamily] = GaugeMetricFamily


class Metrics:
    def __init__(self) -> None:
        self.role: Literal["leader", "follower", "standalone"] = "follower"
        self.registry = CollectorRegistry()
        self._counts = CollectorRegistry()
        self._gauges: dict[str, _Gauge] = {}
        self.registry.register(self)
        ProcessCollector(registry=self.registry)
        self.gauge("hubq_leader", "Whether this replica runs the controllers.", "", self._leads)

        def counter(name: str, about: str, labels: str) -> Counter:
            return Counter(name, about, labels.split(), registry=self._counts)

        def timer(name: str, about: str, labels: str, buckets: Sequence[float]) -> Histogram:
            return Histogram(name, about, labels.split(), registry=self._counts, buckets=buckets)

        self.reserved = counter("kueue_quota_reserved_workloads", "Reservations granted.", _QUEUE)
        self.admitted = counter("kueue_admitted_workloads", "Admissions.", _QUEUE)
        self.finished = counter("kueue_finished_workloads", "Finishes under quota.", _QUEUE)
        self.evicted = counter(
            "kueue_evicted_workloads", "Reservations ended.", f"{_QUEUE} reason underlying_cause"
        )
        self.preempted = counter(
            "kueue_preempted_workloads", "Victims of preemption.", "preempting_cluster_queue reason"
        )
        self.wait_for_quota = timer(
            "kueue_quota_reserved_wait_time_seconds", "From queueing to quota.", _QUEUE, _SLOW
        )
        self.wait_for_admission = timer(
            "kueue_admission_wait_time_seconds", "From queueing to admission.", _QUEUE, _SLOW
        )
        self.wait_for_checks = timer(
            "kueue_admission_checks_wait_time_seconds", "From quota to admission.", _QUEUE, _SLOW
        )
        self.attempts = counter("kueue_admission_attempts", "Rounds of the scheduler.", "result")
        self.attempt_duration = timer(
            "kueue_admission_attempt_duration_seconds", "Their length.", "result", _QUICK
        )
        self.offered = counter(
            "multikueue_workloads_dispatched", "Copies made on a worker.", "cluster_queue cluster"
        )
        self.won = counter(
            "multikueue_workloads_admitted", "Commits to a worker.", "cluster_queue cluster"
        )
        self.dispatch_latency = timer(
            "hubq_dispatch_latency_seconds", "From quota to the launch.", "cluster", _SLOW
        )
        self.cycles = counter("hubq_cycles", "Cycles that have ended.", "cluster outcome")
        self.api_calls = counter("hubq_api_requests", "Calls to a server.", "cluster method code")
        self.api_duration = timer(
            "hubq_api_request_duration_seconds", "Their length, watches aside.", "cluster", _QUICK
        )

    def gauge(
        self, name: str, about: str, labels: str, read: Callable[[], Iterable[Reading]]
    ) -> None:
        """It is read at each scrape, so no series outlives what it describes."""
        self._gauges[name] = _Gauge(about, labels, read)

    def export(self, name: str, about: str, labels: str, counts: Mapping[Any, int]) -> None:
        """Serve counts that are kept elsewhere, each under the values of its labels."""
        self._gauges[name] = _Gauge(about, labels, counts.items, CounterMetricFamily)

    def collect(self) -> Iterator[Metric]:
        role = {"replica_role": self.role}
        for family in (*self._counts.collect(), *self._read_gauges()):
            family.samples = [each._replace(labels=each.labels | role) for each in family.samples]
            yield family

    def _read_gauges(self) -> Iterator[Metric]:
        for name, (about, labels, read, kind) in self._gauges.items():
            family = kind(name, about, labels=labels.split())
            for values, value in read():
                family.add_metric(values, value)
            yield family

    def _leads(self) -> Iterator[Reading]:
        yield (), self.role != "follower"
