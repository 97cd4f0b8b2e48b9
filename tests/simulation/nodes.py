"""Nodes for a worker, a scheduler that binds pods to them, and the invariant that concerns them."""

from collections import Counter

from dispatcher.api import names
from dispatcher.api.documents import dig
from dispatcher.api.workload import Workload
from dispatcher.install import queues
from dispatcher.queueing.nodes.gangs import assignment_in

RACK = "example.com/rack"
TOPOLOGY = queues.kueue(
    "Topology", "racks", spec={"levels": [{"nodeLabel": RACK}, {"nodeLabel": names.HOSTNAME}]}
)
IN_ONE_RACK = {"kueue.x-k8s.io/podset-required-topology": RACK}


def size_of(spec, resource):
    resources = dig(spec, "containers.0.resources", {})
    return int((resources.get("limits", {}) | resources.get("requests", {})).get(resource, 0))


def bound_pods(server):
    live = (p for p in server.objects["pods"].values() if p["status"]["phase"] == "Running")
    return [each for each in live if dig(each, "spec.nodeName")]


def free_on(server, resource):
    free = {
        name: int(node["status"]["allocatable"].get(resource, 0))
        for (_, name), node in server.objects["nodes"].items()
        if dig(node, "status.conditions.0.status") == "True"
    }
    for pod in bound_pods(server):
        if pod["spec"]["nodeName"] in free:
            free[pod["spec"]["nodeName"]] -= size_of(pod["spec"], resource)
    return free


def schedule(server, pod, resource):
    """Return the node that the pod prefers or else the emptiest, as kube-scheduler does."""
    selector, size = dig(pod, "spec.nodeSelector", {}), size_of(pod["spec"], resource)
    free, nodes = free_on(server, resource), server.objects["nodes"]
    selected = (n for n in free if selector.items() <= nodes["", n]["metadata"]["labels"].items())
    path = "spec.affinity.nodeAffinity.preferredDuringSchedulingIgnoredDuringExecution.0"
    is_spread = dig(pod, "spec.topologySpreadConstraints")
    wish = [] if is_spread else dig(pod, f"{path}.preference.matchExpressions.0.values", [])
    fitting = [name for name in selected if free[name] >= size]
    for other in dig(pod, "spec.containers.0.resources.requests", {}).keys() - {resource}:
        left, wanted = free_on(server, other), size_of(pod["spec"], other)
        fitting = [name for name in fitting if left[name] >= wanted]
    return max(fitting, key=lambda name: (name in wish, free[name]), default=None)


class Promises:
    """No write gives a Workload more of a node than the others' assignments leave."""

    def __init__(self, world):
        self._world = world
        for server in world.workers.values() if world.layout.nodes else ():
            server.observers.append(lambda change, on=server: self._check(on, change))

    def _check(self, server, change):
        if change.plural != "workloads" or not dig(change.new, "status.admission"):
            return
        grown = (
            self._assigned(change.new)
            - self._assigned(change.old)
            - self._bound(server, change.new)
        )
        for name in grown:
            workloads = server.objects["workloads"].values()
            promised = sum(self._promised(server, each)[name] for each in workloads)
            node = server.objects["nodes"].get(("", name))
            if node and promised > int(node["status"]["allocatable"][self._world.layout.resource]):
                self._world.fail(f"no node is promised more than it has: {name} on {server.name}")

    def _promised(self, server, document):
        """One that can spare pods is sure to need only the places that they are in."""
        assigned = self._assigned(document)
        return (
            assigned & self._bound(server, document)
            if dig(document, "status.reclaimablePods")
            else assigned
        )

    def _assigned(self, document):
        sizes, workload = Counter(), Workload.of(document or {})
        for given in workload.status.admission.pod_set_assignments if workload.holds_quota else ():
            size = size_of(
                dig(document, "spec.podSets.0.template.spec"), self._world.layout.resource
            )
            found = assignment_in(given)
            sizes.update({name: n * size for (name,), n in found.pods().items()} if found else {})
        return sizes

    def _bound(self, server, document):
        sizes = Counter()
        for pod in bound_pods(server):
            if pod["metadata"]["annotations"].get(names.WORKLOAD) == document["metadata"]["name"]:
                sizes[pod["spec"]["nodeName"]] += size_of(pod["spec"], self._world.layout.resource)
        return sizes
