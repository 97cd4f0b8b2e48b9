"""The verbs for a whole fleet, within one test's namespace."""

import os
from contextlib import AsyncExitStack, asynccontextmanager

import anyio

from dispatcher.api import conditions, names
from dispatcher.api.multikueue import MultiKueueCluster
from dispatcher.api.queues import AdmissionCheck, ClusterQueue, LocalQueue
from dispatcher.install import queues
from dispatcher.kube import manifests
from dispatcher.kube.clock import wall_clock
from tests.fleet import invariants
from tests.fleet.basics import SETTINGS, eventually
from tests.fleet.recorder import Recorder
from tests.fleet.relay import Cable
from tests.fleet.side import Side

# Long enough for every batched write to have been made.
QUIET_SECONDS = 1.5


class World:
    def __init__(self, fleet, recorder, name):
        self.fleet, self.recorder, self.name = fleet, recorder, name
        self.sides = [Side(self, plane) for plane in fleet.planes]
        self.hub, self.east, self.west = self.sides[:3]
        self.north = self.sides[-1]
        self.workers = self.sides[1:]
        self.cleanups, self.settings = AsyncExitStack(), SETTINGS
        # Workers that the hub is meant to give up on, where the invariants then do not hold.
        self.written_off = set()
        self.with_kueue = ()
        # The record then has a gap, and the server refuses everyone until it has read its roles.
        self.api_server_restarted = False
        # As when the hub gives up its account on a worker.
        self.expect_denials = False
        self._log_sizes = {side: side.plane.process.log.stat().st_size for side in self.sides}

    def named(self, what):
        """For an object outside any namespace."""
        return self.name if what == "queue" else f"{self.name}-{what}"

    async def dispatch(self, hub=100, checks=(), annotations=None, clusters=None, **workers):
        """A dispatching queue on the hub. Each worker named gets that many CPUs, or no queue."""
        sizes = {getattr(self, name): cpu for name, cpu in workers.items() if cpu is not None}
        for side, cpu in sizes.items():
            await side.resize(cpu)
        config, check = queues.fleet(self.name, clusters or list(workers))
        config["metadata"]["annotations"] = annotations or {}
        await self.hub.apply(config, check)
        await self.hub.resize(hub, [self.name, *checks])
        if not clusters:
            await self.hub.active(LocalQueue, "queue", "Ready")
        # These pass over a queue that is not active yet, so the quickest agent would get the job.
        if (annotations or {}).get(names.STRATEGY) in ("BestFit", "Incremental"):
            for side in sizes:
                await side.active(ClusterQueue, self.name, "Ready")

    async def outside_check(self, what, side=None):
        side, name = side or self.hub, self.named(what)
        await side.apply(
            queues.kueue("AdmissionCheck", name, spec={"controllerName": "example.com/x"})
        )

        def activated(check):
            active = conditions.updated((), "Active", True, conditions.Why("Up", ""), wall_clock())
            return check.but(status=check.status.but(conditions=active))

        await side.edit(AdmissionCheck, name, activated, status=True)
        return name

    async def cable_to(self, worker):
        """Puts a Cable between the hub and this worker, by replacing its kubeconfig."""
        cable = await self.cleanups.enter_async_context(Cable(worker.plane))
        self.cleanups.push_async_callback(self.give_kubeconfig, worker)
        self.cleanups.callback(cable.heal)
        await self.give_kubeconfig(worker, port=cable.port)
        await eventually(lambda: cable.used)
        await self.hub.active(MultiKueueCluster, worker.name, "Active")
        return cable

    async def give_kubeconfig(self, worker, kubeconfig=None, port=None):
        plane = worker.plane
        kubeconfig = kubeconfig or plane.kubeconfig_with(await plane.token_for_hub(), port)
        await self.hub.apply(*queues.worker(worker.name, kubeconfig, "kueue-system"))

    async def temporarily(self, side, *objects):
        await side.apply(*objects)
        for manifest in objects:
            self.cleanups.push_async_callback(self.remove, side, manifest)

    async def remove(self, side, manifest):
        if found := await manifests.find(side.client, manifest):
            await side.client.delete(found)

    async def quiet(self):
        """Waits until nothing has been written for a while."""
        with anyio.fail_after(30):
            while True:
                seen = len(self.recorder.writes)
                await anyio.sleep(QUIET_SECONDS)
                if len(self.recorder.writes) == seen:
                    return

    def log(self, side):
        with side.plane.process.log.open() as log:
            log.seek(self._log_sizes[side])
            return log.read()

    async def clear(self):
        for side in self.sides:
            assert side.plane.process.process.poll() is None, self.log(side)[-3000:]
            await side.delete_all()
        await eventually(lambda: not any(side.copies or side.pods for side in self.sides))
        await eventually(lambda: not any(w.owner for side in self.sides for w in side.workloads))

    async def close(self):
        async with self.cleanups:
            await self.clear()
            history = [] if self.api_server_restarted else await self.recorder.history()
            counted = (each for each in history if each.cluster not in self.written_off)
            invariants.check(counted, self.with_kueue)
        for side in self.sides:
            assert "Traceback" not in self.log(side)
            excused = self.api_server_restarted or self.expect_denials
            assert "is forbidden: User" not in self.log(side) or excused


@asynccontextmanager
async def world_in(fleet, only_on_hub=False):
    """Afterwards the invariants must have held after every write, and nothing be left over."""
    name = f"test-{os.urandom(3).hex()}"
    async with anyio.create_task_group() as tasks:
        recorder = Recorder(fleet, name)
        await recorder.start(tasks)
        world = World(fleet, recorder, name)
        for plane in [fleet.hub] if only_on_hub else fleet.planes:
            await plane.apply(queues.namespace(name))
        yield world
        try:
            await world.close()
        finally:
            tasks.cancel_scope.cancel()
