"""Sets managed workers up, with the rights that `hubq join` would give the hub there."""

from dispatcher.api import amounts, names
from dispatcher.api.documents import dig
from dispatcher.install import teams
from dispatcher.placement.managed.settings import NOT_THE_HUBS, pool_name
from tests.simulation.server import Refusal, uid_of

# A managed worker has only this namespace of its own, with the usual queue.
OWN = "own"


def node(name, labels=None, ready=True, **allocatable):
    allocatable = {"pods": 110} | allocatable
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {names.HOSTNAME: name} | (labels or {})},
        "status": {"allocatable": {k: str(v) for k, v in allocatable.items()}} | readiness(ready),
    }


def readiness(ready):
    return {"conditions": [{"type": "Ready", "status": str(ready)}]}


def pool_of(hub, worker):
    return pool_name(uid_of(hub.objects["namespaces"]["", "kube-system"]), worker.name)


def team(name, fleet, quota, flavors, namespace="", limits="", weight=""):
    """The Cohort and the ClusterQueue that `hubq team add` makes."""
    offered = teams.Fleet(fleet, fleet, flavors, (), {})
    wanted = teams.Team(name, namespace, amounts.parse(quota), amounts.parse(limits), weight)
    return teams.cohort(offered), teams.cluster_queue(wanted, offered)


def confine(world, worker):
    """A hub cannot read a Secret, and learns no more than the name of someone else's."""

    def authorize(request, plural, key):
        hub = world.author and world.author.sender.home
        if plural != "secrets" or hub is worker:
            return
        if request.method in ("GET", "PATCH"):
            world.fail(f"hands off: {hub.name} asks {worker.name} for a Secret's content")
        labels = dig(worker.objects[plural].get(key), "metadata.labels", {})
        is_foreign = key in worker.objects[plural] and labels.get(names.POOL) != pool_of(
            hub, worker
        )
        if is_foreign and request.method in ("PUT", "DELETE"):
            raise Refusal(403, NOT_THE_HUBS)

    worker.authorize = authorize
