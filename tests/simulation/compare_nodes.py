"""`python -m tests.simulation.compare_nodes [SEED]` plays gangs with node fit, and without."""

import statistics
import sys
from functools import partial
from multiprocessing import Pool
from random import Random

import anyio

from dispatcher.api.documents import dig
from tests.figures import table
from tests.simulation import nodes
from tests.simulation.compare import HIGH_PRIORITY_SHARE, RUN_SECONDS, SETTINGS, STOP_SECONDS, tidy
from tests.simulation.scene import play
from tests.simulation.server import SUBMISSION
from tests.simulation.world import Layout

GPU = "nvidia.com/gpu"
NODES = {f"w{n}": [[8] * count] for n, count in enumerate((2, 1, 4, 2, 8, 2, 1, 4))}
CAPACITY = sum(sum(rack) for (rack,) in NODES.values())
# The share of the jobs with each number of pods and of GPUs in a pod.
SHAPES = {(1, 1): 40, (1, 2): 20, (1, 4): 12, (1, 8): 13, (2, 8): 8, (4, 4): 4, (4, 8): 3}
JOBS = 400
LOAD = 1.3
COLUMNS = {"Node fit": True, "Quota alone": False}


def mix(seed, count):
    random, arrives = Random(seed), 0.0
    mean_gpus = sum(pods * gpus * share for (pods, gpus), share in SHAPES.items()) / 100
    for n in range(count):
        arrives += random.expovariate(LOAD * CAPACITY / (mean_gpus * statistics.mean(RUN_SECONDS)))
        (shape,) = random.choices(list(SHAPES), list(SHAPES.values()))
        priority = "high" if random.random() < HIGH_PRIORITY_SHARE else "low"
        yield f"j{n}", arrives, *shape, priority, random.randint(*RUN_SECONDS)


def measure(node_fit, jobs):
    ended, unschedulable, busy, preempted = {}, set(), [], []

    async def story(scene):
        world = scene.world
        await anyio.sleep(5)
        began = world.now()

        def note(change):
            job = dig(change.new, "metadata.labels", {}).get(SUBMISSION)
            if dig(change.new, "status.conditions.0.reason") == "Unschedulable":
                unschedulable.add(job)
            if dig(change.new, "status.phase") == "Succeeded":
                ended[job] = world.now() - began

        async def sample():
            await anyio.sleep(RUN_SECONDS[1])
            while world.now() < began + jobs[-1][1]:
                bound = (pod for each in world.workers.values() for pod in nodes.bound_pods(each))
                running = (pod for pod in bound if "deletionTimestamp" not in pod["metadata"])
                busy.append(sum(nodes.size_of(pod["spec"], GPU) for pod in running))
                await anyio.sleep(5)

        for worker in world.workers.values():
            worker.observers.append(note)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(sample)
            for name, arrives, pods, gpus, priority, runs in jobs:
                await anyio.sleep_until(began + arrives)
                await scene.submit(
                    name, gpus, priority, settle=0, pods=pods, runs=runs, stops=STOP_SECONDS
                )
                tidy(scene.hub)
        while tidy(scene.hub):
            await anyio.sleep(5)
        preempted.extend(scene.preempted)

    workers = {name: sum(rack) for name, (rack,) in NODES.items()}
    layout = Layout("BestFit", CAPACITY, workers, GPU, managed=tuple(workers), nodes=NODES)
    play(story, layout._replace(node_fit=node_fit), SETTINGS)
    waits = {"small jobs": [], "whole nodes and gangs": []}
    for name, arrives, pods, gpus, _, runs in jobs:
        waits[list(waits)[pods * gpus >= 8]].append(ended[name] - arrives - runs)
    return {
        "GPUs busy (%)": round(100 * statistics.mean(busy) / CAPACITY, 1),
        "Admitted jobs with an unschedulable pod": len(unschedulable),
        **{f"Mean wait, {kind} (s)": round(statistics.mean(each)) for kind, each in waits.items()},
        **{f"Longest wait, {kind} (s)": round(max(each)) for kind, each in waits.items()},
        "Preemptions": len(preempted),
    }


def main(seed="1"):
    with Pool() as pool:
        columns = pool.map(partial(measure, jobs=list(mix(int(seed), JOBS))), COLUMNS.values(), 1)
    print(table(COLUMNS, {title: [each[title] for each in columns] for title in columns[0]}))


if __name__ == "__main__":
    main(*sys.argv[1:])
