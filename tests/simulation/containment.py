"""Checks that a namespace whose writes fail holds up no other, and that its jobs are told."""

from dispatcher.api import names
from dispatcher.api.documents import dig
from dispatcher.api.queues import ClusterQueue
from dispatcher.api.workload import Workload
from dispatcher.install.queues import FLAVOR
from dispatcher.jobs.leaderworkerset import LWS_LABEL
from dispatcher.queueing.pod_admission import asked_by
from tests.quota import quota_in
from tests.simulation.controllers import KINDS
from tests.simulation.server import deleting, owners_of, uid_of
from tests.simulation.world import LAB, QUEUE

# A write that fails without a verdict keeps its quota for about 70 s.
LONGEST_WAIT = 85
LONGEST_SILENCE = 85


class Containment:
    def __init__(self, world):
        self._world = world
        self._since = {}

    def check(self):
        """Called every second."""
        world, overdue = self._world, {}
        if world.hub.broken and world.calm_for(world.managers, world.hub) > 0:
            overdue = dict([*self._kept_waiting(), *self._kept_in_the_dark()])
        self._since = {what: self._since.get(what, world.now()) for what in overdue}
        for what, limit in overdue.items():
            if world.now() - self._since[what] > limit:
                world.fail(f"a fault stays local: {what}")

    def _kept_waiting(self):
        """Workloads of the other team that nothing has been written to, though there is quota."""
        world = self._world
        documents = world.all(world.hub, "workloads")
        idle = not any(dig(each, "status.admission") for each in documents)
        stopped = dig(world.hub.objects["clusterqueues"]["", QUEUE], "spec.stopPolicy", "None")
        layout = world.layout
        if not idle or stopped != "None" or layout.strategy == "BestFit" or not layout.hub:
            return
        for each in map(Workload.of, documents):
            fresh = each.cycle == 1 and each.spec.active and not each.finished
            if each.namespace != LAB and fresh and not layout.flavors and self._could_fit(each):
                yield f"{each.name} gets no quota", LONGEST_WAIT

    def _could_fit(self, workload):
        """Shares shrink with the fleet's nodes, perhaps to less than a job needs."""
        world, resource = self._world, self._world.layout.resource
        if not world.layout.shares:
            return True
        queues = map(ClusterQueue.of, world.all(world.hub, "clusterqueues"))
        shared = sum(quota_in(each)[FLAVOR, resource] for each in queues)
        pod_sets = workload.spec.pod_sets
        return sum(each.count * asked_by(each.pod.spec)[resource] for each in pod_sets) <= shared

    def _kept_in_the_dark(self):
        hub = self._world.hub
        explained = {
            uid
            for each in self._world.all(hub, "workloads")
            if "status" in each
            for uid in owners_of(each)
        }
        for job in (each for kind in KINDS for each in self._world.all(hub, kind)):
            metadata = job["metadata"]
            lines = (key.startswith(names.STATUS) for key in metadata.get("annotations", {}))
            told = any(lines) or uid_of(job) in explained or dig(job, "spec.replicas") == 0
            is_queued = names.QUEUE in metadata["labels"] and LWS_LABEL not in metadata["labels"]
            if metadata["namespace"] == LAB and is_queued and not (told or deleting(job)):
                yield f"{metadata['name']} is not told why it waits", LONGEST_SILENCE
