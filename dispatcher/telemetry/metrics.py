"""What a process counts, under Kueue's names."""

from prometheus_client import CollectorRegistry, Counter, Gauge, ProcessCollector


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, about: str, *labels: str) -> Counter:
            return Counter(name, about, ["cluster_queue", *labels], registry=registry)

        def gauge(name: str, about: str) -> Gauge:
            return Gauge(name, about, ["cluster_queue"], registry=registry)

        self.reserved = counter("kueue_quota_reserved_workloads", "Reservations granted.")
        self.admitted = counter("kueue_admitted_workloads", "Admissions.")
        self.evicted = counter("kueue_evicted_workloads", "Reservations taken back.", "reason")
        self.finished = counter("kueue_finished_workloads", "Workloads that finished with quota.")
        self.pending = gauge("kueue_pending_workloads", "Workloads that wait for quota.")
        self.reserving = gauge("kueue_reserving_active_workloads", "Workloads that hold quota.")
        self.running = gauge("kueue_admitted_active_workloads", "Workloads that are admitted.")
