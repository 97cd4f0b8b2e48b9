"""`python -m tests.simulation.trace FOLDER` replays a public trace under each strategy.

FOLDER is `cluster-trace-gpu-v2023` of https://github.com/alibaba/clusterdata.
"""

import csv
import statistics
import sys
from collections import Counter
from functools import partial
from multiprocessing import Pool
from pathlib import Path
from typing import NamedTuple

import anyio

from dispatcher.api.documents import dig
from dispatcher.install import queues
from tests.figures import table
from tests.simulation.compare import SETTINGS, STRATEGIES, p95, tidy
from tests.simulation.compare_nodes import GPU
from tests.simulation.scene import play
from tests.simulation.server import SUBMISSION
from tests.simulation.world import QUEUE, Layout

ONE_CLUSTER = "One cluster"
WORKERS = 6
# The trace has hardly more pods than GPUs, so only a part of its nodes can have a backlog.
EVERY_NTH_NODE, EVERY_NTH_POD = 36, 4
# A few pods run for months.
LONGEST_RUN = 3600
LOAD = 1.3


class Pod(NamedTuple):
    name: str
    arrives: float
    runs: int
    requests: Counter


def _rows(folder, name):
    with Path(folder, "csv", name).open(encoding="utf-8-sig", newline="") as lines:
        return list(csv.DictReader(lines))


def _amounts(row, gpus):
    """A share of a GPU is one in `num_gpu`, and CPUs are rounded up too."""
    cpus, memory = -(-int(row["cpu_milli"]) // 1000), int(row["memory_mib"]) << 20
    return Counter({GPU: int(row[gpus]), "cpu": cpus, "memory": memory})


def read(folder, every_nth_node=EVERY_NTH_NODE, every_nth_pod=EVERY_NTH_POD):
    """Return the nodes, and the pods with GPUs that were scheduled and fit on one of those."""
    machines = [_amounts(row, "gpu") for row in _rows(folder, "openb_node_list_gpu_node.csv")]
    machines = machines[::every_nth_node]
    pods = [
        Pod(
            row["name"],
            int(row["creation_time"]),
            min(int(row["deletion_time"]) - int(row["scheduled_time"]), LONGEST_RUN),
            _amounts(row, "num_gpu"),
        )
        for row in _rows(folder, "openb_pod_list_default.csv")
        if row["scheduled_time"] and int(row["num_gpu"])
    ]
    pods = [each for each in pods if any(each.requests <= node for node in machines)]
    pods.sort(key=lambda each: each.arrives)
    # The first hundredth were created up to months before the others.
    return machines, _sped_up(pods[len(pods) // 100 :: every_nth_pod], machines)


def _sped_up(pods, machines):
    work = sum(each.requests[GPU] * each.runs for each in pods)
    length = work / (LOAD * sum(each[GPU] for each in machines))
    first, last = pods[0].arrives, pods[-1].arrives
    return [p._replace(arrives=(p.arrives - first) * length / (last - first)) for p in pods]


def _as_text(amounts):
    return {name: str(amount) for name, amount in amounts.items()}


def _furnish(scene, workers):
    """Give nodes and queues the CPUs and memory that a `Layout` has no place for."""
    totals = {scene.hub: Counter()}
    for name, machines in workers.items():
        server = scene.world.workers[name]
        totals[server] = sum(machines, Counter())
        totals[scene.hub] += totals[server]
        for key, machine in zip(list(server.objects["nodes"]), machines, strict=True):
            server.patch("nodes", key, {"status": {"allocatable": _as_text(machine)}})
    for server, total in totals.items():
        groups = queues.cluster_queue(QUEUE, dict(total))["spec"]["resourceGroups"]
        scene.configure(server, resourceGroups=groups)


def measure(column, machines, pods):
    count = 1 if column == ONE_CLUSTER else WORKERS
    workers = {f"w{n}": machines[n::count] for n in range(count)}
    capacity, started = sum(each[GPU] for each in machines), {}

    async def story(scene):
        world, entrance = scene.world, scene.w0 if column == ONE_CLUSTER else scene.hub
        _furnish(scene, workers)
        await anyio.sleep(5)
        began = world.now()

        def note(change):
            if dig(change.new, "status.phase") == "Running":
                started.setdefault(
                    change.new["metadata"]["labels"][SUBMISSION], world.now() - began
                )

        for worker in world.workers.values():
            worker.observers.append(note)
        for pod in pods:
            await anyio.sleep_until(began + pod.arrives)
            resources = {"requests": _as_text(pod.requests)}
            await scene.submit(pod.name, on=entrance, settle=0, runs=pod.runs, resources=resources)
            tidy(entrance)
        while tidy(entrance):
            await anyio.sleep(5)

    sizes = {name: [[node[GPU] for node in each]] for name, each in workers.items()}
    quotas = {name: sum(rack) for name, (rack,) in sizes.items()}
    strategy = column if column in STRATEGIES else STRATEGIES[-1]
    play(story, Layout(strategy, capacity, quotas, GPU, round_length="5m", nodes=sizes), SETTINGS)
    return _figures(pods, started, capacity)


def _figures(pods, started, capacity):
    start, end = pods[len(pods) // 4].arrives, pods[-1].arrives
    work = sum(
        p.requests[GPU] * max(0, min(started[p.name] + p.runs, end) - max(started[p.name], start))
        for p in pods
    )
    waits = {"one GPU": [], "several GPUs": []}
    for pod in pods:
        waits[list(waits)[pod.requests[GPU] > 1]].append(started[pod.name] - pod.arrives)
    return {
        "GPUs busy (%)": round(100 * work / (capacity * (end - start)), 1),
        **{
            f"{what} wait, {kind} (s)": round(of(each))
            for kind, each in waits.items()
            for what, of in (("Mean", statistics.mean), ("p95", p95))
        },
    }


def main(folder):
    machines, pods = read(folder)
    gpus, several = sum(n[GPU] for n in machines), sum(p.requests[GPU] > 1 for p in pods)
    print(f"{len(machines)} nodes with {gpus} GPUs; {len(pods)} pods, {several} with several GPUs")
    titles = (*STRATEGIES, ONE_CLUSTER)
    with Pool() as pool:
        columns = pool.map(partial(measure, machines=machines, pods=pods), titles, 1)
    print(table(titles, {title: [each[title] for each in columns] for title in columns[0]}))


if __name__ == "__main__":
    main(*sys.argv[1:])
