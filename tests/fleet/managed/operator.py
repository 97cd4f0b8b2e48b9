"""What the operator of managed workers does. Each joins a second time, under the test's name."""

import anyio

from dispatcher.api import names
from dispatcher.api.core import Secret
from dispatcher.api.meta import Key, encode
from dispatcher.api.multikueue import MultiKueueCluster
from dispatcher.api.queues import ClusterQueue, LocalQueue
from dispatcher.install import queues, rbac
from dispatcher.kube import manifests
from dispatcher.sandbox.nodes import RawNode
from tests import quota
from tests.fleet.basics import eventually
from tests.simulation import pools

GPU = "nvidia.com/gpu"


def core(kind, name, namespace, annotations=None, **body):
    metadata = {"name": name, "namespace": namespace, "annotations": annotations or {}}
    return {"apiVersion": "v1", "kind": kind, "metadata": metadata, **body}


class Operator:
    def __init__(self, world):
        self._world, self._hub = world, world.hub
        self._remove_later(*rbac.for_dependencies("kueue-system"), *queues.fleet(world.name, []))
        self._remove_later(queues.kueue("Cohort", world.name))

    def _remove_later(self, *objects):
        for manifest in objects:
            self._world.cleanups.push_async_callback(self._world.remove, self._hub, manifest)

    def name_of(self, side):
        return self._world.named(side.name)

    async def join(self, side, *flags):
        name = self.name_of(side)
        self._remove_later(*queues.worker(name, "", "kueue-system", f"hubq-worker-{name}"))
        fleet = "--worker-kubeconfig", side.plane.kubeconfig, "--fleet", self._world.name
        return await self._hub.hubq("join", name, *fleet, *flags)

    async def manage(self, *sides):
        async with anyio.create_task_group() as tasks:
            for side in sides:
                tasks.start_soon(self.join, side, "--managed")

    async def add_team(self, *flags, queue="queue", flavors=(queues.FLAVOR,)):
        """Its LocalQueue is in the test's namespace."""
        world, name = self._world, self._world.named(queue)
        self._remove_later(
            queues.kueue("ClusterQueue", name), queues.kueue("LocalQueue", queue, world.name)
        )
        place = "--fleet", world.name, "--namespace", world.name, "--queue", queue
        await self._hub.hubq(
            "team", "add", name, *place, *(f"--flavor={f}" for f in flavors), *flags
        )
        await self._hub.active(LocalQueue, queue, "Ready")

    async def add_flavor(self, what, **labels):
        name = self._world.named(what)
        spec = {"nodeLabels": self._labels(labels)}
        await self._world.temporarily(self._hub, queues.kueue("ResourceFlavor", name, spec=spec))
        return name

    async def add_node(self, side, what, gpus, **labels):
        """It has only GPUs, so the flavors that other tests use gain nothing that they ask for."""
        node = pools.node(self._world.named(what), self._labels(labels), **{GPU: gpus})
        await side.client.create(RawNode.of(node))
        self._world.cleanups.push_async_callback(self._world.remove, side, node)
        return node["metadata"]["name"]

    def _labels(self, labels):
        return {f"{self._world.name}/{key}": value for key, value in labels.items()}

    async def pool_on(self, side):
        cluster = await self._hub.get(MultiKueueCluster, self.name_of(side))
        return cluster.annotations[names.ACCOUNT].replace("hubq-hub-", "hubq-pool-")

    async def sees_quota(self, side, resource, wanted, queue=None):
        """Waits for this quota by flavor, in a ClusterQueue or else in the worker's pool."""
        name, seen = queue or await self.pool_on(side), []

        async def matches():
            found = await side.get(ClusterQueue, name)
            sizes = quota.quota_in(found) if found else {}
            seen[:] = [{flavor: sizes.get((flavor, resource)) for flavor in wanted}]
            return seen == [wanted]

        try:
            await eventually(matches, 20)
        except AssertionError:
            assert seen == [wanted]

    async def stored(self, side):
        key = Key("kueue-system", f"hubq-worker-{self.name_of(side)}")
        return await self._hub.client.get(Secret, key)

    async def as_hub(self, side, *arguments, manifest=None):
        """Runs kubectl on a worker with the hub's token, and returns all that it printed."""
        path = side.plane.home / f"{self.name_of(side)}.kubeconfig"
        path.write_bytes((await self.stored(side)).data["kubeconfig"])
        stdin, file = (encode(manifest), ("-f", "-")) if manifest else (None, ())
        return await side.kubectl("--kubeconfig", path, *arguments, *file, stdin=stdin, check=False)

    async def made_on(self, side, kinds):
        """The names of the objects of these kinds that the hub has made on a worker."""
        selector = f"{names.POOL}={await self.pool_on(side)}"
        return set((await side.kubectl("get", kinds, "-A", "-l", selector, "-o", "name")).split())


async def stored_on(side, kind, name):
    found = await manifests.find(side.client, core(kind, name, side.world.name))
    return found and found.stored()
