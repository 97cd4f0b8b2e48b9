"""The demo's script: four Jobs on three workers, one of which is preempted and moves."""

import secrets
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack
from typing import NamedTuple

import aiohttp
import anyio

from dispatcher.api import names
from dispatcher.api.documents import Json, dig
from dispatcher.api.meta import Key
from dispatcher.api.spans import Position
from dispatcher.api.workload import QUOTA_RESERVED, Workload
from dispatcher.install import queues
from dispatcher.jobs.batch import BatchJob
from dispatcher.kube import manifests
from dispatcher.kube.client import Client, Scope
from dispatcher.kube.cluster import Cluster
from dispatcher.kube.credentials import read_untrusted
from dispatcher.kube.http import connect
from dispatcher.lifecycle import spans, status_text
from dispatcher.sandbox import background, kubelet
from dispatcher.sandbox.errors import SandboxError

MOVING_JOB = "train"
_GPU = "nvidia.com/gpu"
_GPUS_PER_JOB = 4
_RUN_SECONDS = {MOVING_JOB: "8", "evaluate": "14", "embed": "10", "report": "4"}
_TIMEOUT_SECONDS = 90


class Row(NamedTuple):
    job: str
    state: str
    worker: str
    cycle: int
    detail: str


def row_of(workload: Workload) -> Row:
    status, waiting = workload.status, workload.condition(QUOTA_RESERVED)
    status_line = status_text.status_line(workload)
    detail = status_line.message if status_line else ""
    worker = status.cluster_name or ", ".join(status.nominated_cluster_names)
    if workload.finished:
        state, detail = "completed", workload.finished.reason
    elif not workload.holds_quota:
        state, detail = "queued", waiting.message if waiting else ""
    elif workload.evicted:
        state, detail = "evicted", workload.evicted.message
    elif workload.admitted:
        state = "running" if workload.cycle == 1 else "re-admitted"
    else:
        state, detail = "offered", "; ".join(check.message for check in status.admission_checks)
    (cycle,) = spans.position_of(workload).path
    name = workload.owner.name if workload.owner else workload.name
    return Row(name, state, worker, int(cycle), detail)


class Demo:
    def __init__(self, clients: Mapping[str, Client], show: Callable[[Row], None]) -> None:
        self._name = f"demo-{secrets.token_hex(2)}"
        self._clients = clients
        self._hub = Cluster(clients["hub"])
        self._workloads = self._hub.watch(Workload, Scope(self._name))
        self._workloads.listen(lambda _, new: show(row_of(new)) if new else None)

    async def play(self, narrate: Callable[[str], None]) -> str:
        """Play the demo, and return the trace id of the Job that moved."""
        await self._set_up()
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._hub.run)
            narrate(f"Each worker has {_GPUS_PER_JOB} GPUs. Four Jobs of that size go to the hub.")
            for name, seconds in _RUN_SECONDS.items():
                await self._hub.client.create(self._job(name, seconds))
                await anyio.sleep(0.5)
            first = (
                await self._moving_job(lambda moving: moving.status.cluster_name)
            ).status.cluster_name
            await anyio.sleep(2)
            narrate(f"Someone submits an urgent Job directly to {first}, where {MOVING_JOB} runs.")
            urgent = self._job("urgent", "inf", {names.PRIORITY_CLASS: self._name})
            urgent = await self._clients[first].create(urgent)
            moving = await self._moving_job(
                lambda moving: all(each.finished for each in self._workloads)
            )
            await self._clients[first].delete(urgent)
            tasks.cancel_scope.cancel()
        return Position(moving.uid).trace_id

    async def _set_up(self) -> None:
        name, workers = self._name, [each for each in self._clients if each != "hub"][:3]
        for cluster, client in self._clients.items():
            on_hub = cluster == "hub"
            gpus = _GPUS_PER_JOB * (len(workers) if on_hub else 1)
            for manifest in (
                queues.namespace(name),
                *(queues.fleet(name, workers) if on_hub else ()),
                queues.kueue("WorkloadPriorityClass", name, value=1000),
                queues.cluster_queue(name, {_GPU: gpus}, [name] if on_hub else []),
                queues.local_queue("gpus", name, name),
            ):
                await manifests.apply(client, manifest)

    async def _moving_job(self, condition: Callable[[Workload], object]) -> Workload:
        while True:
            for workload in self._workloads:
                if workload.owner and workload.owner.name == MOVING_JOB and condition(workload):
                    return workload
            await anyio.sleep(0.05)

    def _job(self, name: str, seconds: str, labels: Json | None = None) -> BatchJob:
        container = {"name": name, "image": name, "resources": {"limits": {_GPU: _GPUS_PER_JOB}}}
        template = {
            "metadata": {"annotations": {kubelet.RUN_SECONDS: seconds, kubelet.STOP_SECONDS: "3"}},
            "spec": {"restartPolicy": "Never", "containers": [container]},
        }
        metadata = Key(self._name, name)._asdict() | {
            "labels": {names.QUEUE: "gpus", **(labels or {})}
        }
        return BatchJob.of({"metadata": metadata, "spec": {"template": template}})


async def play(
    sandbox: background.Description, narrate: Callable[[str], None], show: Callable[[Row], None]
) -> str:
    """Play the demo, and return the URL of the moved Job's trace once Jaeger has all of it."""
    with anyio.move_on_after(_TIMEOUT_SECONDS):
        async with AsyncExitStack() as connections:
            clients = {}
            for name in ("hub", *sandbox.workers):
                admin = read_untrusted(background.kubeconfig(name).read_bytes())
                clients[name] = Client(await connections.enter_async_context(connect(admin)))
            trace_id = await Demo(clients, show).play(narrate)
        while not await _has_root_span(f"{sandbox.jaeger_url}/api/traces/{trace_id}"):
            await anyio.sleep(0.2)
        return f"{sandbox.jaeger_url}/trace/{trace_id}"
    raise SandboxError(f"the demo did not finish in time (see {background.root() / 'logs'})")


async def _has_root_span(url: str) -> bool:
    async with aiohttp.request("GET", url) as response:
        spans = dig(await response.json(content_type=None), "data.0.spans", [])
    return any(not span["references"] for span in spans)
