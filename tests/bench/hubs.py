"""`python -m tests.bench.hubs` plays a burst through one hub, and through two that share."""

import itertools
import sys
from contextlib import AsyncExitStack

import anyio

from dispatcher.api import names
from dispatcher.install import queues
from dispatcher.sandbox.plane import Plane
from tests.bench import floor, heat, report
from tests.bench.__main__ import ROUNDS, SIZE
from tests.bench.fleets import fresh_fleet

HEATS = {"One hub": 1, "Two hubs": 2}


async def add_hub(fleet, name, connections):
    hub = Plane(name, names.MANAGER, fleet.hub.kubeconfig.parent, fleet.hub.children)
    await hub.start_api_server(fleet.etcd_port, connections)
    await hub.install({"multiKueue": {"origin": name}})
    hub.start_controller_manager()
    await hub.start_program(fleet.tracing)
    await hub.apply(queues.kueue("ResourceFlavor", queues.FLAVOR))
    for worker in fleet.workers:
        kubeconfig = worker.kubeconfig_with(await worker.token_for_hub())
        await hub.apply(*queues.worker(worker.name, kubeconfig, hub.config.namespace))
    fleet.planes.append(hub)


async def of_hubs(count):
    """The hubs get the jobs in turn."""
    async with fresh_fleet() as fleet, AsyncExitStack() as connections:
        for n in range(1, count):
            await add_hub(fleet, f"hub-{n}", connections)
        async with heat.track(fleet, "bench") as (apis, observer):
            await heat.open_queues(fleet, "bench", "BestFit")
            hubs = itertools.cycle(each for each in apis if each.name.startswith("hub"))

            async def submit(job):
                await next(hubs).jobs.create(floor.job(job, {names.QUEUE: "queue"}))

            return await heat.race(submit, fleet, observer, SIZE)


async def main():
    rounds = [dict.fromkeys(HEATS) for _ in range(ROUNDS)]
    for number, results in enumerate(rounds):
        for name in reversed(HEATS) if number % 2 else HEATS:
            results[name] = await of_hubs(HEATS[name])
            print(f"Round {number + 1}, {name}: {results[name]}", file=sys.stderr)
    print(report.table(rounds), report.profile(rounds), sep="\n\n")


if __name__ == "__main__":
    anyio.run(main, backend_options={"use_uvloop": True})
