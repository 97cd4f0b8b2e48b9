"""A scripted autoscaler. It adds Nodes for a ProvisioningRequest, and removes them after it."""

import anyio

from dispatcher.api import conditions
from dispatcher.api.actions import Delete, UpdateStatus
from dispatcher.api.conditions import Why
from dispatcher.api.documents import dig
from dispatcher.api.meta import Key, decode, encode
from dispatcher.api.nodes import Node
from dispatcher.api.pods import PodSpec
from dispatcher.api.provisioning import ProvisioningRequest, StoredPodTemplate
from dispatcher.kube.client import LIVE_PODS
from dispatcher.kube.clock import wall_clock
from dispatcher.kube.cluster import Cluster
from dispatcher.queueing.nodes import engine
from dispatcher.queueing.nodes.hosts import Host, NodeFilter, Nodes, PodShape, node_request
from dispatcher.queueing.nodes.pods import LivePod
from dispatcher.queueing.pod_admission import asked_by
from dispatcher.sandbox.nodes import Layout, RawNode, register

# A parameter of a request, for how long its nodes take to come.
SECONDS = "seconds"

_DEFAULT_SECONDS = 3
_ADDED_FOR = "sandbox.hubq.dev/added-for"
_FINAL = ("Provisioned", "Failed")


class Autoscaler:
    def __init__(self, cluster: Cluster, layout: Layout, kubelet_port: int) -> None:
        self._cluster = cluster
        self._nodes = cluster.cache(RawNode)
        self._possible = [
            group.node(position, kubelet_port)
            for group in layout.groups
            for position in range(group.count, group.max_count)
        ]
        self._accepted: dict[str, float] = {}
        self._requests = cluster.watch(ProvisioningRequest)
        self._queue = cluster.controllers.add("autoscaler", self._reconcile)
        self._requests.on_change(lambda request: self._queue.enqueue(request.key))

    async def _reconcile(self, key: Key) -> None:
        request = self._requests.get(key)
        for node in self._nodes:
            owner, _, uid = node.annotations.get(_ADDED_FOR, "").partition(" ")
            if owner == str(key) and not (request and request.uid == uid):
                await self._cluster.perform(Delete(node))
        if request is None or any(conditions.holding(request.status.conditions, t) for t in _FINAL):
            return None
        text = request.spec.parameters.get(SECONDS, "")
        seconds = int(text) if text.isdecimal() else _DEFAULT_SECONDS
        due = self._accepted.setdefault(request.uid, anyio.current_time()) + seconds
        if (left := due - anyio.current_time()) > 0:
            self._queue.enqueue_after(key, left)
            return await self._tell(
                request, {"Accepted": True, "Provisioned": False}, "Nodes are coming"
            )
        if (added := await self._needed_by(request)) is None:
            return await self._tell(request, {"Failed": True}, "No group of nodes can grow enough")
        for node in added:
            await register(
                self._cluster.client, node.with_annotation(_ADDED_FOR, f"{key} {request.uid}")
            )
        return await self._tell(request, {"Provisioned": True}, "The nodes are there")

    async def _needed_by(self, request: ProvisioningRequest) -> list[RawNode] | None:
        """Return the fewest new nodes with which its pods fit, beside other requests' nodes."""
        client, nodes, gangs = self._cluster.client, Nodes(), []
        for pod_set in request.spec.pod_sets:
            name = pod_set.pod_template_ref.name
            template = await client.get(StoredPodTemplate, Key(request.namespace, name))
            spec = decode(encode(dig(template and template.template, "spec", {})), PodSpec)
            wishes = NodeFilter(
                tuple(spec.node_selector.items()), spec.node_terms, spec.tolerations
            )
            gangs.append(
                engine.Gang(name, pod_set.count, PodShape(node_request(asked_by(spec)), wishes))
            )
        for pod in (await client.list(LivePod, LIVE_PODS)).objects:
            nodes.charge(pod.node, pod.request, 1)
        present = {each.name: each for each in (await client.list(RawNode)).objects}
        for node in (each for each in present.values() if _ADDED_FOR not in each.annotations):
            nodes.put(node.name, Host.of(Node.of(node.document())))
        absent = [each for each in self._possible if each.name not in present]
        for count in range(len(absent) + 1):
            if not isinstance(placement := engine.place(nodes, gangs), engine.Failure):
                return [
                    n for n in absent[:count] if any(n.name in pods for pods in placement.values())
                ]
            for node in absent[count : count + 1]:
                nodes.put(node.name, Host.of(Node.of(node.document())))
        return None

    async def _tell(
        self, request: ProvisioningRequest, news: dict[str, bool], message: str
    ) -> None:
        said = request.status.conditions
        for type, holds in news.items():
            said = conditions.updated(said, type, holds, Why("Scripted", message), wall_clock())
        await self._cluster.perform(
            UpdateStatus(request.but(status=request.status.but(conditions=said)))
        )
