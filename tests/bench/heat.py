"""One contestant's heat: single Jobs for latency, and then a burst."""

import statistics
from collections import Counter
from contextlib import asynccontextmanager
from typing import NamedTuple

import anyio

from dispatcher.api import conditions, names
from dispatcher.api.meta import Key
from dispatcher.api.multikueue import MultiKueueConfig
from dispatcher.api.queues import ACTIVE, ClusterQueue
from dispatcher.install import queues
from tests.bench import floor
from tests.bench.observer import observing
from tests.bench.usage import api_calls, cpu_by_part, resident_mb
from tests.fleet.basics import UNKEPT, eventually
from tests.fleet.command import Hubq

WARM_UP = 6
SUBMITTERS = 8
ROOM_FOR_ALL = {"cpu": 1000}
PATIENCE_SECONDS = 900


class Size(NamedTuple):
    singles: int = 20
    burst: int = 300


class Result(NamedTuple):
    latency_ms: float
    jobs_per_second: float
    # For each job of the burst, by side and kind.
    changes: dict
    # For each job of the burst, by part of the fleet.
    cpu_ms: dict
    # For each job of the burst, by side, verb and resource.
    calls: dict
    memory_mb: float | None = None


async def of_floor(fleet, name, size, copies):
    """No manager or agent may be running."""
    async with track(fleet, name) as (apis, observer), anyio.create_task_group() as tasks:
        return await race(floor.Floor(apis, observer, tasks, copies).submit, fleet, observer, size)


async def of_dispatcher(fleet, name, size, strategy, annotations=UNKEPT):
    """Whatever runs on the hub. By default it deletes each finished Job, as the floor does."""
    async with track(fleet, name) as ((hub, *_), observer):
        await open_queues(fleet, name, strategy, annotations=annotations)
        return await race_through_queue(hub, fleet, observer, size)


async def of_managed(fleet, name, size):
    """The workers join as managed ones, which gives them node fit and BestFit."""
    hubq = Hubq(fleet.hub.kubeconfig)
    async with track(fleet, name) as ((hub, *_), observer):
        for worker in fleet.workers:
            place = "--worker-kubeconfig", worker.kubeconfig, "--fleet", name
            await hubq("join", f"{worker.name}-pool", *place, "--managed")
        config = await fleet.hub.client.get(MultiKueueConfig, Key("", name))
        await fleet.hub.client.update(config.with_metadata(annotations=config.annotations | UNKEPT))
        place = "--fleet", name, "--namespace", name, "--queue", "queue"
        await hubq("team", "add", name, *place, "--quota", "cpu=1000")
        return await race_through_queue(hub, fleet, observer, size)


async def race_through_queue(hub, fleet, observer, size):
    async def submit(job):
        await hub.jobs.create(floor.job(job, {names.QUEUE: "queue"}))

    result = await race(submit, fleet, observer, size)
    return result._replace(memory_mb=resident_mb(fleet.hub.process.process.pid))


async def open_queues(fleet, name, strategy, hub_quota=ROOM_FOR_ALL, annotations=UNKEPT):
    config, check = queues.fleet(name, [each.name for each in fleet.workers])
    config["metadata"]["annotations"] = annotations | {names.STRATEGY: strategy}
    for plane in fleet.planes:
        quota, checks = (ROOM_FOR_ALL, []) if plane in fleet.workers else (hub_quota, [name])
        if checks:
            await plane.apply(config, check)
        queue = queues.cluster_queue(name, quota, checks)
        await plane.apply(queue, queues.local_queue("queue", name, name))

    async def all_are_active():
        found = [await plane.client.get(ClusterQueue, Key("", name)) for plane in fleet.planes]
        return all(conditions.holding(each.status.conditions, ACTIVE) for each in found)

    await eventually(all_are_active)


@asynccontextmanager
async def track(fleet, name, seconds=PATIENCE_SECONDS):
    for plane in fleet.planes:
        await plane.apply(queues.namespace(name))
    async with floor.connected(fleet, name) as apis, observing(fleet, name) as observer:
        with anyio.fail_after(seconds):
            yield apis, observer


async def race(submit, fleet, observer, size):
    latencies = []
    for n in range(WARM_UP + size.singles):
        began = anyio.current_time()
        await submit(f"single-{n}")
        await observer.started[f"single-{n}"].wait()
        latencies.append(anyio.current_time() - began)
        await observer.complete[f"single-{n}"].wait()
        await observer.quiet(0.3)
    await observer.quiet()
    before, jobs = observer.changes.copy(), [f"burst-{n}" for n in range(size.burst)]

    async def submit_all(some):
        for job in some:
            await submit(job)

    calls = await api_calls(fleet)
    began, cpu = anyio.current_time(), cpu_by_part(fleet)
    async with anyio.create_task_group() as tasks:
        for n in range(SUBMITTERS):
            tasks.start_soon(submit_all, jobs[n::SUBMITTERS])
    for job in jobs:
        await observer.complete[job].wait()
    seconds = anyio.current_time() - began
    cpu = {part: 1000 * used / size.burst for part, used in (cpu_by_part(fleet) - cpu).items()}
    await observer.quiet()
    changes, calls = (
        Counter({key: n / size.burst for key, n in counted.items()})
        for counted in (observer.changes - before, await api_calls(fleet) - calls)
    )
    latency = 1000 * statistics.median(latencies[WARM_UP:])
    return Result(latency, size.burst / seconds, changes, cpu, calls)
