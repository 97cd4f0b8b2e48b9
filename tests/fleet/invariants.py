"""The invariants, checked after every write of a recorded history."""

from collections import Counter, defaultdict

from dispatcher.api import names
from dispatcher.api.pods import Pod
from dispatcher.api.queues import ClusterQueue, Cohort
from dispatcher.api.workload import Workload
from dispatcher.jobs.base import Job
from tests import quota


def check(history, with_kueue=()):
    """Kueue gives a deactivated Workload's quota away at once, so its ledgers are not checked."""
    state = Fleet(with_kueue)
    for write in history:
        state.apply(write)


class Fleet:
    def __init__(self, with_kueue):
        self.with_kueue = with_kueue
        self.live_pods = {}
        self.workloads = {}
        # By cluster: the Workloads and the quota tree that exist, and the most each node has had.
        self.present, self.nodes = defaultdict(dict), defaultdict(dict)
        self.most_quota = defaultdict(Counter)

    def apply(self, write):
        _, cluster, old, new = write
        match new or old:
            case Pod():
                self.live_pods.pop((new or old).uid, None)
                if new and not new.finished and not new.spec.get("schedulingGates"):
                    self.live_pods[new.uid] = cluster, new
                    self.check_pod(cluster, old, new)
            case Workload():
                self.workloads[(new or old).uid] = new or old
                self.check_workload(old, new)
                self.check_quota(cluster, old, new)
            case ClusterQueue() | Cohort():
                self.nodes[cluster][type(new or old), (new or old).name] = new or old
                self.most_quota[(new or old).uid] |= quota.quota_in(new or old)
            case Job() if old is None and names.HUB_WORKLOAD in new.labels:
                hub = self.workloads[new.labels[names.HUB_WORKLOAD]]
                committed = hub.status.cluster_name or int(new.labels[names.CYCLE]) < hub.cycle
                assert committed, f"{new.name} was launched before its commit"

    def pods_of(self, uid):
        return [
            (cluster, pod)
            for cluster, pod in self.live_pods.values()
            if uid in (pod.labels.get(names.HUB_WORKLOAD), pod.labels.get(names.WORKLOAD_UID))
        ]

    def check_pod(self, cluster, old, pod):
        uid = pod.labels.get(names.HUB_WORKLOAD) or pod.labels.get(names.WORKLOAD_UID)
        if uid is None:
            return
        runs = {(where, each.labels.get(names.WORKLOAD_UID)) for where, each in self.pods_of(uid)}
        assert len(runs) == 1, f"{pod.name} runs in two places: {runs}"
        if old is None or old.spec.get("schedulingGates"):
            assert not self.workloads[uid].finished, f"{pod.name} started after its job finished"
            assert self.workloads[uid].holds_quota, f"{pod.name} started without quota"

    def check_workload(self, old, new):
        if old is None:
            if new.is_copy and names.HUB_WORKLOAD in new.labels:
                self.check_offer(new, self.workloads[new.labels[names.HUB_WORKLOAD]])
            return
        pods = self.pods_of(old.uid)
        # An operator may report a result first, and then stop the pods that are left.
        has_operator = old.owner and "." in old.owner.api_version
        if old.holds_quota and not (new and (new.holds_quota or (new.finished and has_operator))):
            assert not pods, f"{old.name} lost its quota while it had pods"
        if new is None:
            return
        if new.holds_quota and not old.holds_quota:
            assert new.spec.active, f"{new.name} got quota while inactive"
            assert not old.finished, f"{new.name} got quota after it finished"
        if new.cycle > old.cycle:
            assert not new.checks_in("Ready", "Retry", "Rejected"), "an eviction left a check"
        if new.status.nominated_cluster_names:
            assert not new.evicted, f"{new.name} was nominated during its eviction"
            assert not pods, f"{new.name} was nominated while it had pods"
        if old.status.cluster_name and new.status.cluster_name != old.status.cluster_name:
            assert not new.status.cluster_name, f"{new.name} moved without being released"
            assert not pods, f"{new.name} lost its clusterName while it had pods"

    def check_quota(self, cluster, old, new):
        """A quota that was lowered a moment ago may not have reached the scheduler yet."""
        present = self.present[cluster]
        if new is None:
            del present[old.uid]
            return
        present[new.uid] = new
        if old and new.holds_quota and cluster not in self.with_kueue:
            nodes = list(self.nodes[cluster].values())
            over = quota.excess(
                old, new, present.values(), nodes, lambda node: self.most_quota[node.uid]
            )
            assert not over, f"{new.name} is {over} beyond the quota"

    def check_offer(self, copy, hub):
        if int(copy.labels[names.CYCLE]) == hub.cycle:  # else it was under way as its cycle ended
            assert hub.holds_quota and not hub.evicted, f"{copy.name} came before its cycle began"
            assert len(hub.checks_in("Pending")) <= 1, f"{copy.name} came before checks were Ready"
