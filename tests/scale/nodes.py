"""`python -m tests.scale.nodes [NODES]` measures placement, and an agent, on a large worker."""

import os
import statistics
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import anyio
import yaml

from dispatcher.api import config, names
from dispatcher.api.documents import dig
from dispatcher.api.meta import encode, plain, raw
from dispatcher.api.nodes import Node
from dispatcher.api.topology import TopologyAssignment
from dispatcher.install import queues
from dispatcher.install.plan import Plan
from dispatcher.kube.clock import wall_clock
from dispatcher.queueing.nodes.hosts import Host, Nodes
from dispatcher.queueing.nodes.occupancy import Occupancy
from dispatcher.runtime.cli import tune_memory
from dispatcher.sandbox.processes import LOOPBACK, Children, free_port
from tests.bench.usage import cpu_seconds, peak_mb
from tests.fleet.basics import eventually
from tests.pure.cluster import Cluster, pod_set
from tests.scale.front import Front
from tests.simulation import pools
from tests.simulation.server import Server, key_of
from tests.simulation.world import put

GPU = "nvidia.com/gpu"
LEVELS = ("block", "rack", names.HOSTNAME)
GANG, PODS_PER_NODE, EVENTS = 1000, 10, 2000
REQUESTS = {
    "no topology": None,
    "a required block": {"required": "block"},
    "a preferred rack": {"preferred": "rack"},
    "rack slices of 8": {"podSetSliceRequiredTopology": "rack", "podSetSliceSize": 8},
}


def node(number):
    labels = {"block": f"b{number // 1250}", "rack": f"r{number // 20}"}
    labels |= {f"feature.node.kubernetes.io/feature-{n}": "true" for n in range(30)}
    return pools.node(f"node-{number}", labels, cpu=96, memory="1Ti", **{GPU: 8})


def setup():
    levels = {"levels": [{"nodeLabel": each} for each in LEVELS]}
    queue = queues.cluster_queue("queue", {GPU: 10**6, "cpu": 10**6})
    queue["metadata"]["annotations"] = {names.NODE_FIT: "true"}
    flavor = queues.kueue("ResourceFlavor", queues.FLAVOR, spec={"topologyName": "racks"})
    return queues.kueue("Topology", "racks", spec=levels), flavor, queue


def placing_ms(count, request):
    """Times the scheduler's whole round, for a shape of pod that it has not met before."""
    cluster, nodes = Cluster(), Occupancy(Nodes())
    cluster.apply(*setup(), queues.local_queue("queue", "default", "queue"))
    nodes.set_hosts(Host.of(Node.of(node(n))) for n in range(count))
    cluster.scheduler.cache.set_nodes(nodes)
    times = []
    for attempt in range(5):
        gang = pod_set({GPU: 8, "cpu": attempt + 1}, min(GANG, count // 5))
        gang = gang.but(topology_request=raw(request)) if request else gang
        cluster.submit("gang", "queue", pod_sets=[gang], settle=False)
        began = time.perf_counter()
        cluster.settle()
        times.append(1000 * (time.perf_counter() - began))
        assert cluster.running == {"gang"}, cluster.why("gang")
        cluster.finish("gang")
    return statistics.median(times), max(times)


def populate(server, count):
    """Each node has two DaemonSet pods, and the eight pods of one admitted Workload."""
    put(server, *setup(), queues.namespace("ml"), queues.local_queue("queue", "ml", "queue"))
    container = {
        "name": "main",
        "image": "train",
        "resources": {"requests": {GPU: "1", "cpu": "8"}},
    }
    daemon = {"name": "main", "image": "daemon", "resources": {"requests": {"cpu": "100m"}}}
    for number in range(count):
        put(server, node(number))
        host, name = f"node-{number}", f"job-{number}"
        pods = [{"name": "main", "count": 8, "template": {"spec": {"containers": [container]}}}]
        put(
            server,
            queues.kueue("Workload", name, "ml", spec={"queueName": "queue", "podSets": pods}),
        )
        given = {"name": "main", "count": 8, "flavors": dict.fromkeys((GPU, "cpu"), queues.FLAVOR)}
        given["resourceUsage"] = {GPU: "8", "cpu": "64"}
        given["topologyAssignment"] = plain(TopologyAssignment.of(LEVELS[2:], {(host,): 8}))
        admission = {"clusterQueue": "queue", "podSetAssignments": [given]}
        server.patch("workloads", ("ml", name), {"status": {"admission": admission}}, status=True)
        for n in range(PODS_PER_NODE):
            labels = {f"example.com/label-{k}": f"{name}-{k}" for k in range(10)}
            metadata = {
                "name": f"{name}-{n}",
                "namespace": "ml",
                "labels": labels | {names.POD_SET: "main"},
            }
            metadata["annotations"] = {names.WORKLOAD: name} if n < 8 else {}
            spec = {"nodeName": host, "containers": [container if n < 8 else daemon]}
            server.create("pods", {"metadata": metadata, "spec": spec})


async def agent_figures(count, root):
    server, children, port = Server("worker", wall_clock), Children(root), free_port()
    settings = {
        "webhook": {"host": LOOPBACK, "port": port},
        "health": {"healthProbeBindAddress": "0"},
        "metrics": {"bindAddress": "0"},
        "leaderElection": {"leaderElect": False},
    }
    (root / "config.yaml").write_text(yaml.safe_dump(settings))
    plan = Plan(
        names.AGENT, config.parse(encode(settings))[0], b"", "", f"https://{LOOPBACK}:{port}"
    )
    put(server, *plan.manifests())
    populate(server, count)
    async with Front().serving() as front:
        front.servers[server.name] = server
        (root / "kubeconfig").write_text(front.kubeconfig(server.name))
        command = [sys.executable, "-P", "-m", "worker_agent.main"]
        command += ["--config", root / "config.yaml", "--kubeconfig", root / "kubeconfig"]
        try:
            pid = children.start("agent", command, os.environ).process.pid
            leases, key = server.objects["leases"], ("kueue-system", names.NODES_LEASE)
            await eventually(lambda: key in leases, 600)
            await idle(pid)
            summary, before = (
                dig(leases[key], "metadata.annotations")[names.NODE_SUMMARY],
                cpu_seconds(pid),
            )
            for pod in [p for p in server.objects["pods"].values() if p["metadata"]["annotations"]][
                : 4 * EVENTS : 8
            ]:
                # A pod ends and another takes its place, as in a sweep.
                server.delete("pods", key_of(pod), {"gracePeriodSeconds": 0})
                server.create("pods", pod)
                await anyio.sleep(0.005)
            await idle(pid)
            return peak_mb(pid), len(summary), 1000 * (cpu_seconds(pid) - before) / EVENTS
        finally:
            children.kill_all()


async def idle(pid):
    before = -1
    while cpu_seconds(pid) - before > 0.05:
        before = cpu_seconds(pid)
        await anyio.sleep(1.5)


async def main(count="5000"):
    tune_memory()  # As the agent does.
    for title, request in REQUESTS.items():
        median, most = placing_ms(int(count), request)
        print(f"A gang with {title}: {median:.0f} ms, and at most {most:.0f}", flush=True)
    for nodes in (int(count) // 5, int(count)):
        with TemporaryDirectory() as root:
            memory, summary, event = await agent_figures(nodes, Path(root))
        print(f"{nodes} nodes: {memory:.0f} MB, summary {summary} bytes, pod event {event:.2f} ms")


if __name__ == "__main__":
    anyio.run(main, *sys.argv[1:])
