"""Restarts a real manager process on a large fleet in memory, and then lets jobs finish."""

import math
import os
import statistics
import sys
import time
from contextlib import asynccontextmanager
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import aiohttp
import anyio
import yaml
from aiohttp import web

from dispatcher.api import config, names
from dispatcher.api.documents import dig
from dispatcher.install.plan import Plan
from dispatcher.sandbox.plane import answers
from dispatcher.sandbox.processes import LOOPBACK, Children, free_port
from tests.bench import floor
from tests.bench.usage import cpu_seconds, peak_mb
from tests.fleet.basics import eventually
from tests.scale.fleet import Fleet
from tests.scale.front import Front
from tests.simulation.validation import holding
from tests.simulation.world import put

PATIENCE_SECONDS = 1200
RENEWAL_SECONDS = 2
# With more workers, the one process that plays them has too few sockets for two managers.
MOST_FOR_TWO = 500
# What can wait does so for a second after the load has dropped, so a shorter calm proves nothing.
CALM_SECONDS = 3
ROUNDS = "kueue_admission_attempt_duration_seconds"
# Below this share of a core, and so much for each worker, it only pings and answers heartbeats.
IDLE, IDLE_PER_WORKER = 0.17, 0.0003


class Result(NamedTuple):
    ready_seconds: float
    dispatching_seconds: float
    idle_seconds: float
    peak_mb: float
    # For each job that finishes: in the scheduler's rounds, which admit and nominate the next.
    deciding_ms: float
    # All CPU time from the write that finishes one Workload to the one that nominates the next.
    turnover_ms: float
    slowest_webhook_ms: float
    latest_renewal_ms: float
    # From the leader's SIGTERM until its standby nominates.
    handover_seconds: float


class Manager:
    def __init__(self, root, front, hub):
        root.mkdir()
        self.child = None
        self._idle_share = IDLE + IDLE_PER_WORKER * (len(front.servers) - 1)
        self._root, self._children = root, Children(root)
        self._webhook, self._health, self._metrics, self._collector = (
            free_port() for _ in range(4)
        )
        settings = {
            "webhook": {"host": LOOPBACK, "port": self._webhook},
            "health": {"healthProbeBindAddress": f"{LOOPBACK}:{self._health}"},
            "metrics": {"bindAddress": f"{LOOPBACK}:{self._metrics}"},
            "leaderElection": {"leaderElect": True, "retryPeriod": f"{RENEWAL_SECONDS}s"},
        }
        source = yaml.safe_dump(settings)
        (root / "config.yaml").write_text(source)
        (root / "kubeconfig").write_text(front.kubeconfig(hub.name))
        self.url = f"https://{LOOPBACK}:{self._webhook}"
        self.plan = Plan(names.MANAGER, config.parse(source.encode())[0], b"", "", self.url)

    @asynccontextmanager
    async def owned(self):
        """With a collector that throws its spans away."""

        async def discard(request):
            await request.read()
            return web.Response(status=202)

        collector = web.ServerRunner(web.Server(discard, access_log=None), shutdown_timeout=0.1)
        await collector.setup()
        try:
            await web.TCPSite(collector, LOOPBACK, self._collector).start()
            yield self
        finally:
            self._children.kill_all()
            await collector.cleanup()

    def start(self):
        command = [
            sys.executable,
            "-P",
            "-m",
            "manager.main",
            "--config",
            self._root / "config.yaml",
        ]
        tracing = {
            "OTEL_TRACES_EXPORTER": "zipkin",
            "OTEL_EXPORTER_ZIPKIN_ENDPOINT": f"http://{LOOPBACK}:{self._collector}",
            "no_proxy": LOOPBACK,
        }
        command += ["--kubeconfig", self._root / "kubeconfig"]
        self.child = self._children.start("manager", command, os.environ | tracing)

    async def keep_watch(self):
        while True:
            await anyio.sleep(1)
            failed = self.child and self.child.process.poll()
            assert not failed, self.child.log.read_text()[-1000:]

    async def ready(self):
        url = f"http://{LOOPBACK}:{self._health}/readyz"
        await eventually(lambda: answers(url), PATIENCE_SECONDS)

    async def stop(self):
        self.child.process.terminate()
        await eventually(lambda: self.child.process.poll() is not None)

    @property
    def cpu_seconds(self):
        has_ended = self.child.process.returncode is not None
        return 0 if has_ended else cpu_seconds(self.child.process.pid)

    async def seconds_in_rounds(self):
        async with aiohttp.request("GET", f"http://{LOOPBACK}:{self._metrics}/metrics") as response:
            lines = (await response.text()).splitlines()
        sums = (each for each in lines if each.startswith(f"{ROUNDS}_sum"))
        return sum(float(each.rpartition(" ")[2]) for each in sums)

    async def idle(self, seconds=1.0):
        with anyio.fail_after(PATIENCE_SECONDS):
            while True:
                before = self.cpu_seconds
                await anyio.sleep(seconds)
                if self.cpu_seconds - before < self._idle_share * seconds:
                    return


class Trial:
    def __init__(self, fleet, manager, standby):
        self.fleet, self.manager, self.standby = fleet, manager, standby
        self._turns = 0
        self._renewals, self._nominated = [], anyio.Event()
        self._cpu_at_finish = self._cpu_at_nomination = 0
        fleet.hub.observers.append(self._on_change)

    def _on_change(self, change):
        _, plural, old, new = change
        if plural == "leases":
            self._renewals.append(time.monotonic())
        elif plural == "workloads" and old and new:
            cpu = self.manager.cpu_seconds
            if "Finished" in holding(new) - holding(old):
                self._cpu_at_finish = cpu
            before, after = (dig(each, "status.nominatedClusterNames") for each in (old, new))
            if after and not before:
                self._cpu_at_nomination = cpu
                self._nominated.set()

    async def seed(self):
        """The manager itself starts a job in each queue, and explains to another why it waits."""
        fleet, count = self.fleet, self.fleet.shape.queues
        self.manager.start()
        await self.manager.ready()
        await self.manager.idle()
        fleet.submit_to_each_queue("first")
        await eventually(lambda: fleet.running == count, PATIENCE_SECONDS)
        fleet.submit_to_each_queue("second")
        await eventually(lambda: fleet.explained == count, PATIENCE_SECONDS)
        await self.manager.idle(CALM_SECONDS)
        await self.manager.stop()

    async def measure(self, waiting, strategy, finishes, settle=0):
        """The jobs finish no sooner than `settle` seconds after the first nomination."""
        manager = self.manager
        self.fleet.use(strategy)
        self.fleet.grow_to(waiting)
        self._renewals.clear()
        answer_times, began = [], anyio.current_time()
        async with anyio.create_task_group() as tasks:
            self._finish_one(self.fleet.workers[::-1])  # on the last to be connected
            manager.start()
            await manager.ready()
            ready = anyio.current_time() - began
            tasks.start_soon(_call_webhook, manager.url, answer_times)
            with anyio.fail_after(PATIENCE_SECONDS):
                await self._nominated.wait()
            dispatching = anyio.current_time() - began
            await manager.idle(CALM_SECONDS)
            idle = anyio.current_time() - began - CALM_SECONDS
            tasks.cancel_scope.cancel()
        await anyio.sleep_until(began + dispatching + settle)
        before = await manager.seconds_in_rounds()
        costs = [await self._cost_of_next() for _ in range(finishes)]
        deciding = (await manager.seconds_in_rounds() - before) / finishes
        peak = peak_mb(manager.child.process.pid)
        gap = max(later - earlier for earlier, later in pairwise(self._renewals))
        handover = await self._hand_over() if len(self.fleet.workers) <= MOST_FOR_TWO else math.nan
        short = (deciding, statistics.mean(costs), max(answer_times), gap - RENEWAL_SECONDS)
        return Result(ready, dispatching, idle, peak, *(1000 * each for each in short), handover)

    async def _hand_over(self):
        """A job on the last worker finishes as soon as the leader has given up its Lease."""
        (key,) = (key for key in self.fleet.hub.objects["leases"] if key[1] == names.MANAGER)

        def holder():
            return dig(self.fleet.hub.objects["leases"][key], "spec.holderIdentity")

        self.standby.start()
        await self.standby.ready()
        await self.standby.idle()
        leader, began = holder(), anyio.current_time()
        self.manager.child.process.terminate()
        await eventually(lambda: holder() != leader)
        self._finish_one(self.fleet.workers[::-1])
        with anyio.fail_after(PATIENCE_SECONDS):
            await self._nominated.wait()
        pause = anyio.current_time() - began
        await eventually(lambda: self.fleet.running == self.fleet.shape.queues, PATIENCE_SECONDS)
        await self.standby.stop()
        await self.manager.stop()
        return pause

    def _finish_one(self, workers):
        self._nominated = anyio.Event()
        worker = next(each for each in workers if each.running)
        worker.finish(next(iter(worker.running)))

    async def _cost_of_next(self):
        with anyio.fail_after(PATIENCE_SECONDS):
            self._turns += 1
            workers = self.fleet.workers
            self._finish_one(workers[self._turns % len(workers) :] + workers)
            await self._nominated.wait()
            await eventually(lambda: self.fleet.running == self.fleet.shape.queues)
        await self.manager.idle(0.1)
        return self._cpu_at_nomination - self._cpu_at_finish


async def _call_webhook(url, answer_times):
    job = floor.job("new", {names.QUEUE: "queue-0"})
    request = {"uid": "1", "operation": "CREATE", "namespace": "team-0"}
    request["kind"] = {"group": "batch", "kind": "Job"}
    unverified = aiohttp.TCPConnector(ssl=False)
    async with aiohttp.ClientSession(connector=unverified, raise_for_status=True) as session:
        while True:
            began = anyio.current_time()
            review = {"request": request | {"object": job}}
            async with session.post(url + names.WEBHOOK_PATH, json=review) as response:
                assert dig(await response.json(), "response.patch")
            answer_times.append(anyio.current_time() - began)
            await anyio.sleep(0.2)


@asynccontextmanager
async def seeded(root, shape, front=None):
    async def beat():
        while True:
            for worker in fleet.workers:
                worker.beat()
                await anyio.sleep(10 / len(fleet.workers))

    front = front or Front()
    fleet = Fleet(front, shape)
    for worker in fleet.workers:
        worker.beat()
    async with (
        front.serving(),
        Manager(Path(root, "manager"), front, fleet.hub).owned() as manager,
        Manager(Path(root, "standby"), front, fleet.hub).owned() as standby,
        anyio.create_task_group() as tasks,
    ):
        tasks.start_soon(beat)
        tasks.start_soon(manager.keep_watch)
        tasks.start_soon(standby.keep_watch)
        put(fleet.hub, *manager.plan.manifests())
        trial = Trial(fleet, manager, standby)
        await trial.seed()
        yield trial
        tasks.cancel_scope.cancel()
