"""A stand-in for the kubelet. It runs nothing: it only moves pods through their phases."""

import math
import re
import sys
from pathlib import Path

import anyio

from dispatcher.api import names, pods
from dispatcher.api.actions import Update, UpdateStatus
from dispatcher.api.documents import Json, dig
from dispatcher.api.meta import Key, Object, decode
from dispatcher.jobs.submission import new_condition, timestamp
from dispatcher.kube import credentials
from dispatcher.kube.client import Client
from dispatcher.kube.clock import wall_clock
from dispatcher.kube.cluster import Cluster
from dispatcher.kube.http import connect
from dispatcher.kube.tasks import run_until_signalled
from dispatcher.sandbox import nodes, pod_log
from dispatcher.sandbox.autoscaler import Autoscaler
from dispatcher.sandbox.nodes import Layout, RawNode
from dispatcher.telemetry import logs

# Annotations on a pod that script its life.
START_SECONDS = "sandbox.hubq.dev/start-seconds"
RUN_SECONDS = "sandbox.hubq.dev/run-seconds"
STOP_SECONDS = "sandbox.hubq.dev/stop-seconds"
EXIT_CODE = "sandbox.hubq.dev/exit-code"
WAITING = "sandbox.hubq.dev/waiting"

# "true" on a Node makes it fail, with its pods.
FAILED = "sandbox.hubq.dev/failed"

_NOT_READY = {"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"}

_DEFAULT_RUN_SECONDS = 5
_KILLED = 143


class RawPod(Object, frozen=True):
    resource = pods.Pod.resource

    spec: Json = {}
    status: Json = {}


class Kubelet:
    def __init__(self, cluster: Cluster, layout: Layout) -> None:
        self._cluster = cluster
        self._layout = layout
        self._nodes = cluster.watch(RawNode)
        self._node_queue = cluster.controllers.add("node", self._report)
        self._pods = cluster.watch(RawPod)
        self._queue = cluster.controllers.add("pod", self._advance, 4)
        # When each pod entered its stage. The pod's own timestamps count only whole seconds.
        self._since: dict[str, tuple[str, float]] = {}
        self._pods.listen(self._on_pod)
        self._nodes.listen(self._on_node)

    async def run(self) -> None:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._cluster.run)
            tasks.start_soon(self._cluster.controllers.run)

    def _on_pod(self, old: RawPod | None, new: RawPod | None) -> None:
        if new:
            self._queue.enqueue(new.key)
        elif old:
            self._since.pop(old.uid, None)

    def _on_node(self, old: RawNode | None, new: RawNode | None) -> None:
        if new and _has_failed(old) != _has_failed(new):
            self._node_queue.enqueue(new.name)

    async def _report(self, name: str) -> None:
        """Do what the node controller would do for a node that has fallen silent, but at once."""
        if (node := self._nodes.named(name)) is None:
            return
        ready = new_condition("Ready", not _has_failed(node), "StandIn", "", wall_clock())
        await self._cluster.perform(
            UpdateStatus(node.but(status=node.status | {"conditions": [ready]}))
        )
        node = self._nodes.named(name) or node
        taints = [each for each in node.spec.get("taints", ()) if each != _NOT_READY]
        taints += [_NOT_READY] * _has_failed(node)
        await self._cluster.perform(Update(node.but(spec=node.spec | {"taints": taints or None})))
        for pod in (each for each in self._pods if each.spec.get("nodeName") == name):
            self._queue.enqueue(pod.key)

    def _node_for(self, spec: Json) -> str:
        first = next((each for each in self._layout.groups if each.count), self._layout.groups[0])
        return str(dig(spec, "nodeSelector", {}).get(names.HOSTNAME) or first.node(0, 0).name)

    async def _advance(self, key: Key) -> None:
        pod = self._pods.get(key)
        if pod is None:
            return
        spec, client = pod.spec, self._cluster.client
        if not spec.get("nodeName"):
            is_ours = not self._layout.has_scheduler and pod.status["phase"] == "Pending"
            if is_ours and not pod.deleting and not spec.get("schedulingGates"):
                binding = {"metadata": {"name": pod.name}, "target": {"name": self._node_for(spec)}}
                await client.post(pod.resource, key, "binding", binding)
        elif pod.status["phase"] in pods.ENDED_PHASES:
            if pod.metadata.deletion_grace_period_seconds:
                await client.delete(pod, grace_seconds=0)
        elif _has_failed(self._nodes.named(spec["nodeName"])):
            lost: Json = _status(spec, _KILLED) | {
                "reason": "NodeLost",
                "message": "Its node has failed",
            }
            lost["conditions"].append(
                new_condition("DisruptionTarget", True, "NodeLost", "", wall_clock())
            )
            await self._cluster.perform(UpdateStatus(pod.but(status=pod.status | lost)))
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
            earlier = pod.status.get("conditions", ())
            status["conditions"] += (each for each in earlier if each["type"] != "Ready")
            await self._cluster.perform(UpdateStatus(pod.but(status=status)))
        elif remaining < math.inf:
            self._queue.enqueue_after(pod.key, remaining)


def _has_failed(node: RawNode | None) -> bool:
    return node is not None and node.annotations.get(FAILED) == "true"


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


async def _serve(kubeconfig: Path) -> None:
    stored = anyio.Path(nodes.layout_file(kubeconfig))
    layout = (
        decode(await stored.read_bytes(), Layout) if await stored.exists() else nodes.single_node()
    )
    async with connect(await credentials.from_kubeconfig(kubeconfig)) as transport:
        cluster = Cluster(Client(transport))
        async with pod_log.served(cluster.client, kubeconfig.stem) as port:
            for group in layout.groups:
                for position in range(group.count):
                    await nodes.register(cluster.client, group.node(position, port))
            kubelet = Kubelet(cluster, layout)
            if any(each.max_count > each.count for each in layout.groups):
                Autoscaler(cluster, layout, port)
            await kubelet.run()


async def _serve_all(kubeconfigs: list[str]) -> None:
    async with anyio.create_task_group() as tasks:
        for kubeconfig in kubeconfigs:
            tasks.start_soon(_serve, Path(kubeconfig))


if __name__ == "__main__":
    logs.configure()
    run_until_signalled(lambda: _serve_all(sys.argv[1:]))
