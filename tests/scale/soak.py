"""`python -m tests.scale.soak [WAITING [MINUTES]]` keeps real control planes busy and backed up."""

import itertools
import statistics
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import NamedTuple

import anyio

from dispatcher.api import names
from dispatcher.api.meta import Key
from dispatcher.api.queues import ClusterQueue
from tests.bench import floor, heat
from tests.bench.fleets import fresh_fleet
from tests.bench.usage import resident_mb
from tests.fleet.basics import eventually, pod_template
from tests.fleet.commands.researcher import Researcher
from tests.fleet.side import Side

NAME = "soak"
RUNNING, RUN_SECONDS = 6, 5
SAMPLES = 40
PATIENCE_SECONDS = 1800


class Result(NamedTuple):
    listing_seconds: list[float]
    ready_seconds: float
    dispatching_seconds: float
    finished: int
    memory_mb: list[float]


async def time_listing(fleet, name, jobs):
    """Time `hubq jobs` five times, as someone with only the role `edit`."""
    world = SimpleNamespace(name=name)
    world.hub = Side(world, fleet.hub)
    with TemporaryDirectory() as directory:
        hubq, seconds = (await Researcher.of(world, Path(directory))).hubq, []
        for _ in range(5):
            began = anyio.current_time()
            listed = await hubq("jobs")
            seconds.append(anyio.current_time() - began)
            assert listed.count("job/") == jobs
        return sorted(seconds)


async def soak(fleet, name, waiting, seconds):
    """Each Job that completes is deleted, and another joins the end of the queue."""
    async with heat.track(fleet, name, PATIENCE_SECONDS + seconds) as ((hub, *_), observer):
        await heat.open_queues(fleet, name, "AllAtOnce", {"cpu": RUNNING})
        numbers, memory = itertools.count(), []

        async def submit(count, runs):
            for _ in range(count):
                labels, template = {names.QUEUE: "queue"}, pod_template(runs=runs)
                await hub.jobs.create(floor.job(f"job-{next(numbers)}", labels, template=template))

        async def all_wait():
            queue = await fleet.hub.client.get(ClusterQueue, Key("", name))
            return queue.status.pending_workloads == waiting

        await submit(RUNNING, runs="inf")
        await eventually(lambda: len(observer.started) == RUNNING)
        async with anyio.create_task_group() as tasks:
            for n in range(heat.SUBMITTERS):
                tasks.start_soon(submit, len(range(n, waiting, heat.SUBMITTERS)), RUN_SECONDS)
        await eventually(all_wait, PATIENCE_SECONDS)
        await observer.quiet(5)
        print(f"{waiting} Jobs wait.", file=sys.stderr)
        listing = await time_listing(fleet, name, waiting + RUNNING)

        fleet.hub.process.process.terminate()
        fleet.hub.process.process.wait()
        for n in range(RUNNING):
            await hub.jobs.delete(f"job-{n}")
        began = anyio.current_time()
        await fleet.hub.start_program(fleet.tracing)
        ready = anyio.current_time() - began
        await eventually(lambda: len(observer.started) > RUNNING)
        dispatching, replaced = anyio.current_time() - began, set()

        for _ in range(SAMPLES):
            until = anyio.current_time() + seconds / SAMPLES
            while anyio.current_time() < until:
                for job in observer.complete.keys() - replaced:
                    replaced.add(job)
                    await hub.jobs.delete(job)
                    await submit(1, runs=RUN_SECONDS)
                await anyio.sleep(0.1)
            memory.append(resident_mb(fleet.hub.process.process.pid))
        return Result(listing, ready, dispatching, len(replaced), memory)


async def main(waiting="5000", minutes="60"):
    async with fresh_fleet() as fleet:
        result = await soak(fleet, NAME, int(waiting), 60 * float(minutes))
    quarters = [result.memory_mb[n : n + SAMPLES // 4] for n in range(0, SAMPLES, SAMPLES // 4)]
    print("`hubq jobs` took (s):", *(f"{each:.2f}" for each in result.listing_seconds))
    print(f"Ready after {result.ready_seconds:.1f} s, and a job started after", end=" ")
    print(f"{result.dispatching_seconds:.1f} s. {result.finished} jobs finished.")
    print("Memory by quarter (MB):", *(f"{statistics.mean(each):.1f}" for each in quarters))
    print("Each sample (MB):", *(f"{each:.0f}" for each in result.memory_mb))


if __name__ == "__main__":
    anyio.run(main, *sys.argv[1:], backend_options={"use_uvloop": True})
