"""The demo's script: teams share three workers, a borrower's Job moves, and gangs find racks."""

import secrets
import sys
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from typing import NamedTuple

import aiohttp
import anyio

from dispatcher.api import names
from dispatcher.api.documents import dig
from dispatcher.api.meta import Key
from dispatcher.api.spans import Position
from dispatcher.api.workload import QUOTA_RESERVED, Workload
from dispatcher.install import queues
from dispatcher.jobs.batch import BatchJob
from dispatcher.kube import manifests
from dispatcher.kube.client import Client
from dispatcher.kube.cluster import Cluster
from dispatcher.kube.credentials import read_untrusted
from dispatcher.kube.http import connect
from dispatcher.lifecycle import spans, status_text
from dispatcher.sandbox import background, kubelet, nodes
from dispatcher.sandbox.errors import SandboxError

MOVING_JOB = "train"
_GPU = "nvidia.com/gpu"
_GPUS_PER_JOB = 4
# The third of the borrower's Jobs is beyond its share.
_BORROWERS_JOBS = {"evaluate": "14", "embed": "10", MOVING_JOB: "8"}
_GANGS = ("gang-1", "gang-2", "gang-3")
_H100 = {"sandbox.hubq.dev/kind": "h100"}
_RESERVED = {"key": "sandbox.hubq.dev/reserved", "operator": "Exists"}
_TIMEOUT_SECONDS = 210
_CLEANUP_SECONDS = 5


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
    def __init__(
        self, hub: Client, narrate: Callable[[str], None], show: Callable[[Row], None]
    ) -> None:
        self._name = f"demo-{secrets.token_hex(2)}"
        self._borrower, self._owner = f"{self._name}-vision", f"{self._name}-speech"
        self._lab = f"{self._name}-lab"
        self._narrate, self._show = narrate, show
        self._hub = Cluster(hub)
        self._workloads = self._hub.watch(Workload)
        self._workloads.listen(self._on_workload)

    async def play(self, workers: Sequence[str]) -> str:
        """Play the demo, and return the trace id of the Job that moved."""
        async with AsyncExitStack() as cleanup, anyio.create_task_group() as tasks:
            cleanup.push_async_callback(self._remove_queues)
            await self._set_up(workers)
            tasks.start_soon(self._hub.run)
            self._narrate(
                "Vision submits three Jobs of 4 GPUs, so it borrows what speech leaves idle."
            )
            for name, seconds in _BORROWERS_JOBS.items():
                await self._submit(self._borrower, name, seconds)
                await self._until(name, lambda workload: workload.admitted)
            await anyio.sleep(2)
            self._narrate("Speech submits a Job, and takes its GPUs back.")
            await self._submit(self._owner, "transcribe", "12")
            for name in ("transcribe", *_BORROWERS_JOBS):
                last = await self._until(name, lambda workload: workload.finished)
            await self._play_gangs()
            tasks.cancel_scope.cancel()
        return Position(last.uid).trace_id

    async def _play_gangs(self) -> None:
        self._narrate("Each worker also has two nodes of 8 H100s. Only worker1's are in two racks.")
        levels = [{"nodeLabel": each} for each in (nodes.RACK, names.HOSTNAME)]
        flavor = {"nodeLabels": _H100, "tolerations": [_RESERVED], "topologyName": self._name}
        for manifest in (
            queues.kueue("Topology", self._name, spec={"levels": levels}),
            queues.kueue("ResourceFlavor", self._name, spec=flavor),
        ):
            await manifests.apply(self._hub.client, manifest)
        await self._run("team", "add", self._lab, f"--flavor={self._name}", f"--quota={_GPU}=48")
        self._narrate("Lab submits three gangs of 16 GPUs, each of which must be in one rack.")
        for name in _GANGS:
            await self._submit(self._lab, name, "7", in_one_rack=True)
            await self._until(name, lambda each: each.admitted or "rack" in row_of(each).detail)
        for name in _GANGS:
            await self._until(name, lambda workload: workload.finished)

    async def _set_up(self, workers: Sequence[str]) -> None:
        self._narrate(
            f"Three workers of {_GPUS_PER_JOB} GPUs join as managed: `hubq join NAME --managed`."
        )
        async with anyio.create_task_group() as tasks:
            for name in workers:
                kubeconfig = f"--worker-kubeconfig={background.kubeconfig(name)}"
                tasks.start_soon(self._run, "join", name, "--managed", kubeconfig)
        self._narrate(
            "On the hub alone, team vision gets 8 GPUs and speech gets 4: `hubq team add`."
        )
        for team, gpus in ((self._borrower, 8), (self._owner, 4)):
            await self._run(
                "team", "add", team, f"--flavor={queues.FLAVOR}", f"--quota={_GPU}={gpus}"
            )
        await manifests.apply(
            self._hub.client, queues.kueue("WorkloadPriorityClass", self._name, value=-1)
        )

    async def _run(self, *arguments: str) -> None:
        command = [sys.executable, "-P", "-m", "dispatcher.cli.main", *arguments]
        command += [f"--kubeconfig={background.kubeconfig('hub')}", f"--fleet={self._name}"]
        if (done := await anyio.run_process(command, check=False)).returncode:
            raise SandboxError(done.stderr.decode().strip().removeprefix("hubq: "))

    async def _remove_queues(self) -> None:
        """Leave the whole fleet to other teams. The Jobs stay, for `hubq jobs` and `hubq logs`."""
        teams = self._borrower, self._owner, self._lab
        made = [
            *(queues.kueue("LocalQueue", names.DEFAULT, team) for team in teams),
            *(queues.kueue("ClusterQueue", team) for team in teams),
            *(queues.kueue(kind, self._name) for kind in ("Cohort", "ResourceFlavor", "Topology")),
        ]
        with anyio.move_on_after(_CLEANUP_SECONDS, shield=True):
            for manifest in (*made, *queues.fleet(self._name, [])):
                if found := await manifests.find(self._hub.client, manifest):
                    await self._hub.client.delete(found)

    def _on_workload(self, _: Workload | None, new: Workload | None) -> None:
        if new and new.namespace.startswith(self._name):
            self._show(row_of(new))

    async def _until(self, job: str, condition: Callable[[Workload], object]) -> Workload:
        while True:
            for each in self._workloads:
                is_ours = each.namespace.startswith(self._name)
                if is_ours and each.owner and each.owner.name == job and condition(each):
                    return each
            await anyio.sleep(0.05)

    async def _submit(
        self, team: str, name: str, seconds: str, *, in_one_rack: bool = False
    ) -> None:
        pods, gpus = (2, 8) if in_one_rack else (1, _GPUS_PER_JOB)
        container = {"name": name, "image": name, "resources": {"limits": {_GPU: gpus}}}
        wishes = {kubelet.RUN_SECONDS: seconds, kubelet.STOP_SECONDS: "3"}
        wishes |= {f"{names.POD_SET}-required-topology": nodes.RACK} if in_one_rack else {}
        template = {
            "metadata": {"annotations": wishes},
            "spec": {"restartPolicy": "Never", "containers": [container]},
        }
        low = {names.PRIORITY_CLASS: self._name} if name == MOVING_JOB else {}
        metadata = Key(team, name)._asdict() | {"labels": {names.QUEUE: names.DEFAULT, **low}}
        await self._hub.client.create(
            BatchJob.of({"metadata": metadata, "spec": {"parallelism": pods, "template": template}})
        )


async def play(
    sandbox: background.Description, narrate: Callable[[str], None], show: Callable[[Row], None]
) -> str:
    """Play the demo, and return the URL of the moved Job's trace once Jaeger has all of it."""
    with anyio.move_on_after(_TIMEOUT_SECONDS):
        async with connect(read_untrusted(background.kubeconfig("hub").read_bytes())) as hub:
            trace_id = await Demo(Client(hub), narrate, show).play(sandbox.workers[:3])
        while not await _has_root_span(f"{sandbox.jaeger_url}/api/traces/{trace_id}"):
            await anyio.sleep(0.2)
        return f"{sandbox.jaeger_url}/trace/{trace_id}"
    raise SandboxError(f"the demo did not finish in time (see {background.root() / 'logs'})")


async def _has_root_span(url: str) -> bool:
    async with aiohttp.request("GET", url) as response:
        spans = dig(await response.json(content_type=None), "data.0.spans", [])
    return any(not span["references"] for span in spans)
