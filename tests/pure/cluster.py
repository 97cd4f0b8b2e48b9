"""A scheduler with no API server behind it: what it decides has happened."""

from datetime import UTC, datetime, timedelta

import msgspec

from dispatcher.api.config import Configuration
from dispatcher.api.meta import Metadata, decode_scalar, raw
from dispatcher.api.topology import Topology
from dispatcher.api.workload import PodSet, Workload, WorkloadSpec
from dispatcher.control.context import SETUP_KINDS
from dispatcher.install import queues
from dispatcher.jobs.base import Outcome
from dispatcher.queueing import devices, transitions
from dispatcher.queueing.cache import Cache
from dispatcher.queueing.placer import Placer
from dispatcher.queueing.scheduler import Scheduler

START = datetime(2026, 1, 1, tzinfo=UTC)
KINDS = {each.resource.kind: each for each in (*SETUP_KINDS, Topology, *devices.KINDS)}
SUCCESS = Outcome(True, "")


def pod_set(requests, count=1, name="main", min_count=None, **spec):
    containers = [{"name": "main", "resources": {"requests": requests}}]
    return PodSet(raw({"spec": {"containers": containers} | spec}), name, count, min_count)


def resource_groups(cpu, **limits):
    """`cpu` is the quota of the usual flavor, or of each flavor by name."""
    by_flavor = cpu if isinstance(cpu, dict) else {queues.FLAVOR: cpu}
    flavors = [
        {"name": name, "resources": [{"name": "cpu", "nominalQuota": quota} | limits]}
        for name, quota in by_flavor.items()
    ]
    return {"resourceGroups": [{"coveredResources": ["cpu"], "flavors": flavors}]}


class Cluster:
    def __init__(self, placer=None, **config):
        settings = msgspec.convert(config, Configuration, dec_hook=decode_scalar)
        self.scheduler = Scheduler(Cache(settings), placer or Placer())
        self.now = START
        self.workloads = {}
        # Every write, as the names of those reserved and of those preempted.
        self.reserved, self.preempted = [], []
        self._objects = {}
        self.flavor(queues.FLAVOR)

    def apply(self, *manifests):
        for manifest in manifests:
            self.put(KINDS[manifest["kind"]].of(manifest))

    def put(self, new):
        self.scheduler.apply(self._objects.get((type(new), new.key)), new)
        self._objects[type(new), new.key] = new
        if isinstance(new, Workload):
            self.workloads[new.name] = new

    def flavor(self, name, **spec):
        self.apply(queues.kueue("ResourceFlavor", name, spec=spec))

    def queue(self, name, cpu=0, **spec):
        """Its LocalQueue has the same name. It preempts only if it is told to."""
        manifest = queues.cluster_queue(name, {"cpu": cpu}, **{"preemption": {}} | spec)
        self.apply(manifest, queues.local_queue(name, "default", name))

    def cohort(self, name, parent="", cpu=0, weight=1, **limits):
        spec = {"parentName": parent, "fairSharing": {"weight": weight}}
        self.apply(queues.kueue("Cohort", name, spec=spec | resource_groups(cpu, **limits)))

    def submit(self, name, queue, cpu=1, priority=0, pod_sets=None, settle=True):
        metadata = Metadata(name, "default", name, "1", creation_timestamp=self._tick())
        spec = WorkloadSpec(tuple(pod_sets or [pod_set({"cpu": cpu})]), queue, priority)
        self.put(Workload(metadata=metadata, spec=spec))
        if settle:
            self.settle()

    def settle(self, max_writes=100, on_round=None):
        for _ in range(1000):
            if not self.scheduler.has_work:
                return
            writes = self.scheduler.decide(self._tick(), max_writes)
            for _, error in self.scheduler.take_errors():
                raise error
            for decided in writes:
                (self.preempted if decided.evicted else self.reserved).append(decided.name)
                self.put(decided)
            if on_round:
                on_round(writes)
            self.scheduler.take_changed_reasons()
        raise AssertionError("the scheduler never came to rest")

    def finish(self, name, settle=True):
        self.put(
            transitions.finish(self.workloads[name], transitions.result(SUCCESS), self._tick())
        )
        if settle:
            self.settle()

    def stop(self, *names, settle=True):
        """The pods of these victims, or else of all, are gone."""
        for name in names or self.stopping:
            self.put(transitions.release(self.workloads[name], True, self._tick()))
            if settle:
                self.settle()

    @property
    def running(self):
        return {
            name for name, each in self.workloads.items() if each.holds_quota and not each.evicted
        }

    @property
    def stopping(self):
        return sorted(
            name for name, each in self.workloads.items() if each.holds_quota and each.evicted
        )

    def flavors_of(self, name):
        assignments = self.workloads[name].status.admission.pod_set_assignments
        return [each.flavors["cpu"] for each in assignments]

    def why(self, name):
        return self.scheduler.why_waiting(self.workloads[name])

    def _tick(self):
        self.now += timedelta(seconds=1)
        return self.now
