"""`python -m tests.simulation.compare [SEED [CHART]]` plays one mix of jobs under each strategy."""

import statistics
import sys
from functools import partial
from multiprocessing import Pool
from random import Random
from typing import NamedTuple

import anyio

from dispatcher.api.documents import dig
from tests.figures import draw, table
from tests.simulation.scene import play
from tests.simulation.server import SUBMISSION, key_of
from tests.simulation.validation import holding
from tests.simulation.world import Layout

STRATEGIES = ("AllAtOnce", "Incremental", "BestFit")
WORKERS = {f"w{n}": gpus for n, gpus in enumerate((16, 8, 32, 4, 16, 8, 64, 16, 8, 32))}
CAPACITY = sum(WORKERS.values())
# The share of the jobs that ask for each number of GPUs.
SIZES = {1: 0.5, 2: 0.2, 4: 0.1, 8: 0.13, 16: 0.07}
CLASSES = {"small": (1, 2, 4), "large": (8, 16)}
RUN_SECONDS, STOP_SECONDS = (60, 540), 10
HIGH_PRIORITY_SHARE = 0.2
JOBS = 600
LOAD = 0.95
SETTINGS = {"multiKueue": {}}


class Planned(NamedTuple):
    name: str
    arrives: float
    size: int
    priority: str
    runs: int


class Result(NamedTuple):
    utilisation: float
    # By class of size.
    waits: dict[str, list[float]]
    preemptions: int
    writes_per_job: float


def mix(seed, count):
    random, arrives = Random(seed), 0.0
    mean_work = sum(size * share for size, share in SIZES.items()) * statistics.mean(RUN_SECONDS)
    for n in range(count):
        arrives += random.expovariate(LOAD * CAPACITY / mean_work)
        (size,) = random.choices(list(SIZES), list(SIZES.values()))
        priority = "high" if random.random() < HIGH_PRIORITY_SHARE else "low"
        yield Planned(f"j{n}", arrives, size, priority, random.randint(*RUN_SECONDS))


def measure(strategy, jobs):
    ended, results = {}, []

    async def story(scene):
        world, writes = scene.world, []
        began = world.now()

        def note(change):
            if world.author and change.plural != "leases":
                writes.append(change.version)
            if dig(change.new, "status.phase") == "Succeeded":
                ended.setdefault(change.new["metadata"]["labels"][SUBMISSION], world.now() - began)

        for server in world.servers:
            server.observers.append(note)
        for job in jobs:
            await anyio.sleep_until(began + job.arrives)
            details = {"runs": job.runs, "stops": STOP_SECONDS, "settle": 0}
            await scene.submit(job.name, job.size, job.priority, **details)
            tidy(scene.hub)
        while tidy(scene.hub):
            await anyio.sleep(5)
        results.append(_result(jobs, ended, len(scene.preempted), len(writes)))

    play(story, Layout(strategy, CAPACITY, WORKERS, "nvidia.com/gpu", round_length="5m"), SETTINGS)
    return results[0]


def tidy(server):
    """Only to keep the simulation quick. Returns the jobs that are left."""
    for job in list(server.objects["jobs"].values()):
        if "Complete" in holding(job):
            server.delete("jobs", key_of(job))
    return server.objects["jobs"]


def _result(jobs, ended, preemptions, writes):
    """Only a run that completed is work. All other time since submission is waiting."""
    start, end = RUN_SECONDS[1], jobs[-1].arrives
    work = sum(
        job.size * max(0, min(ended[job.name], end) - max(ended[job.name] - job.runs, start))
        for job in jobs
    )
    waits = {
        name: [ended[job.name] - job.arrives - job.runs for job in jobs if job.size in sizes]
        for name, sizes in CLASSES.items()
    }
    return Result(work / (CAPACITY * (end - start)), waits, preemptions, writes / len(jobs))


def figures(result):
    waits = {
        f"{what} wait, {name} jobs (s)": round(of(result.waits[name]))
        for name in CLASSES
        for what, of in (("Mean", statistics.mean), ("p95", p95))
    }
    return {
        "GPU utilisation (%)": round(100 * result.utilisation, 1),
        **waits,
        "Preemptions": result.preemptions,
        "Writes per job": round(result.writes_per_job, 1),
    }


def p95(values):
    return statistics.quantiles(values, n=20)[-1]


def main(seed="1", chart=None):
    with Pool() as pool:
        results = pool.map(partial(measure, jobs=list(mix(int(seed), JOBS))), STRATEGIES, 1)
    columns = list(map(figures, results))
    rows = {title: [column[title] for column in columns] for title in columns[0]}
    print(table(STRATEGIES, rows))
    if chart:
        draw(STRATEGIES, rows, ["C7", "C1", "C0"], chart)


if __name__ == "__main__":
    main(*sys.argv[1:])
