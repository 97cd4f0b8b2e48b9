"""A stand-in for the kubelet. It runs nothing: it only moves pods through their phases."""

import math
import re
import sys
from pathlib import Path

import anyio

from dispatcher.api import pods
from dispatcher.api.actions import UpdateStatus
from dispatcher.api.documents import Json, dig
from dispatcher.api.meta import Key, Object
from dispatcher.api.nodes import Node
from dispatcher.jobs.submission import new_condition, timestamp
from dispatcher.kube import credentials
from dispatcher.kube.client import Client
from dispatcher.kube.clock import wall_clock
from dispatcher.kube.cluster import Cluster
from dispatcher.kube.http import connect
from dispatcher.kube.tasks import run_until_signalled
from dispatcher.sandbox import pod_log
from dispatcher.sandbox.processes import LOOPBACK
from dispatcher.telemetry import logs

# Annotations on a pod that script its life.
START_SECONDS = "sandbox.hubq.dev/start-seconds"
RUN_SECONDS = "sandbox.hubq.dev/run-seconds"
STOP_SECONDS = "sandbox.hubq.dev/stop-seconds"
EXIT_CODE = "sandbox.hubq.dev/exit-code"
WAITING = "sandbox.hubq.dev/waiting"

NODE = "stand-in"
ALLOCATABLE = {"cpu": "8", "memory": "32Gi", "nvidia.com/gpu": "4", "pods": "110"}

_DEFAULT_RUN_SECONDS = 5
_KILLED = 143


class RawPod(Object, frozen=True):
    resource = pods.Pod.resource

    spec: Json = {}
    status: Json = {}


class RawNode(Object, frozen=True):
    resource = Node.resource

    spec: Json = {}


class Kubelet:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._pods = cluster.watch(RawPod)
        self._queue = cluster.controllers.add("pod", self._advance, 4)
        # When each pod entered its stage. The pod's own timestamps count only whole seconds.
        self._since: dict[str, tuple[str, float]] = {}
        self._pods.listen(self._on_pod)

    async def run(self) -> None:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._cluster.run)
            tasks.start_soon(self._cluster.controllers.run)

    def _on_pod(self, old: RawPod | None, new: RawPod | None) -> None:
        if new:
            self._queue.enqueue(new.key)
        elif old:
            self._since.pop(old.uid, None)

    async def _advance(self, key: Key) -> None:
        pod = self._pods.get(key)
        if pod is None:
            return
        spec, client = pod.spec, self._cluster.client
        if not spec.get("nodeName"):
            if not pod.deleting and not spec.get("schedulingGates"):
                binding = {"metadata": {"name": pod.name}, "target": {"name": NODE}}
                await client.post(pod.resource, key, "binding", binding)
        elif pod.status["phase"] in ("Succeeded", "Failed"):
            if pod.metadata.deletion_grace_period_seconds:
                await client.delete(pod, grace_seconds=0)
        elif pod.deleting:
            grace = pod.metadata.deletion_grace_period_seconds or 0
            await self._after(pod, "stop", min(_number(pod, STOP_SECONDS, 0), grace), _KILLED)
        elif pod.status["phase"] == "Pending" and pod.annotations.get(WAITING):
            stuck = _containers(spec, {"waiting": {"reason": pod.annotations[WAITING]}})
            await self._cluster.perform(UpdateStatus(pod.but(status=pod.status | stuck)))
        elif pod.status["phase"] == "Pending":
            await self._after(pod, "start", _number(pod, START_SECONDS, 0), None)
        else:
            seconds = _number(pod, RUN_SECONDS, _natural_life(spec))
            await self._after(pod, "run", seconds, int(min(_number(pod, EXIT_CODE, 0), 255)))

    async def _after(self, pod: RawPod, stage: str, seconds: float, exit_code: int | None) -> None:
        now = anyio.current_time()
        if self._since.get(pod.uid, ("",))[0] != stage:
            self._since[pod.uid] = stage, now
        remaining = self._since[pod.uid][1] + seconds - now
        if remaining <= 0:
            status = pod.status | _status(pod.spec, exit_code)
            await self._cluster.perform(UpdateStatus(pod.but(status=status)))
        elif remaining < math.inf:
            self._queue.enqueue_after(pod.key, remaining)


def _number(pod: RawPod, annotation: str, default: float) -> float:
    text = pod.annotations.get(annotation, "")
    return float(text) if re.fullmatch(r"[0-9]+(\.[0-9]+)?|inf", text) else default


def _natural_life(spec: Json) -> float:
    if spec.get("restartPolicy") == "Always":
        return math.inf
    words = dig(spec, "containers.0.command", []) + dig(spec, "containers.0.args", [])
    sleep = re.search(r"\bsleep ([0-9]+)", " ".join(words))
    return float(sleep[1]) if sleep else _DEFAULT_RUN_SECONDS


def _status(spec: Json, exit_code: int | None) -> Json:
    """Return the status of a pod that runs, or that has exited with this code."""
    now, running = wall_clock(), exit_code is None
    state = (
        {"running": {"startedAt": timestamp(now)}}
        if running
        else {"terminated": {"exitCode": exit_code, "finishedAt": timestamp(now)}}
    )
    return _containers(spec, state) | {
        "phase": "Running" if running else "Failed" if exit_code else "Succeeded",
        "conditions": [new_condition("Ready", running, "StandIn", "", now)],
    }


def _containers(spec: Json, state: Json) -> Json:
    statuses = [
        {"name": each["name"], "image": each["image"], "imageID": "", "restartCount": 0}
        | {"ready": "running" in state, "state": state}
        for each in spec["containers"]
    ]
    return {"containerStatuses": statuses}


async def _register(client: Client, port: int) -> None:
    status = {
        "capacity": ALLOCATABLE,
        "allocatable": ALLOCATABLE,
        "conditions": [new_condition("Ready", True, "StandIn", "", wall_clock())],
        "addresses": [{"type": "InternalIP", "address": LOOPBACK}],
        "daemonEndpoints": {"kubeletEndpoint": {"Port": port}},
    }
    node = await client.create(RawNode.of({"metadata": {"name": NODE}, "status": status}))
    # An API server taints a new node as not ready, and no controller here would lift that.
    await client.update(node.but(spec=node.spec | {"taints": None}))


async def _serve(kubeconfig: Path) -> None:
    async with connect(await credentials.from_kubeconfig(kubeconfig)) as transport:
        client = Client(transport)
        async with pod_log.served(client, kubeconfig.stem) as port:
            await _register(client, port)
            await Kubelet(Cluster(client)).run()


async def _serve_all(kubeconfigs: list[str]) -> None:
    async with anyio.create_task_group() as tasks:
        for kubeconfig in kubeconfigs:
            tasks.start_soon(_serve, Path(kubeconfig))


if __name__ == "__main__":
    logs.configure()
    run_until_signalled(lambda: _serve_all(sys.argv[1:]))
