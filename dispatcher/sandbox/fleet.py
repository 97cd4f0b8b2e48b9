"""Runs a hub, its workers and Jaeger as child processes."""

import os
import re
import sys
from collections.abc import AsyncIterator, Callable, Coroutine, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import anyio

from dispatcher.api import names
from dispatcher.api.documents import Json, dig
from dispatcher.api.meta import encode
from dispatcher.api.provisioning import ProvisioningRequest
from dispatcher.install import queues
from dispatcher.install.history import History
from dispatcher.sandbox import servers
from dispatcher.sandbox.nodes import Layout, layout_file
from dispatcher.sandbox.plane import Plane, answers
from dispatcher.sandbox.processes import LOOPBACK, Children, free_port
from dispatcher.sandbox.small_crd import small_crd

Progress = Callable[[str], None]
# The CRDs for each cluster. The garbage collector takes 30 s to notice a later one.
Crds = Mapping[str, Sequence[Json]]


class Fleet:
    def __init__(self, root: Path, workers: Sequence[str], children: Children) -> None:
        self.hub = Plane("hub", names.MANAGER, root, children)
        self.workers = [Plane(name, names.AGENT, root, children) for name in workers]
        self.planes = [self.hub, *self.workers]
        self.etcd_port = free_port()
        self._root = root
        self._children = children
        self._jaeger_port, self._zipkin_port = free_port(), free_port()
        self.jaeger_url = f"http://{LOOPBACK}:{self._jaeger_port}"
        self.tracing = {
            "OTEL_TRACES_EXPORTER": "zipkin",
            "OTEL_EXPORTER_ZIPKIN_ENDPOINT": f"http://{LOOPBACK}:{self._zipkin_port}/api/v2/spans",
            "OTEL_BSP_SCHEDULE_DELAY": "500",
            "no_proxy": LOOPBACK,
        }

    async def start(
        self,
        connections: AsyncExitStack,
        settings: Json,
        progress: Progress,
        crds: Crds,
        layout: Layout | None,
    ) -> None:
        progress("Starting etcd and Jaeger")
        await self._start_shared_servers()
        progress(f"Starting {len(self.planes)} API servers")
        await self._on_each(lambda plane: plane.start_api_server(self.etcd_port, connections))
        progress("Installing hubq")
        if self.hub.history:
            links = {"trace": f"{self.jaeger_url}/trace/{{traceId}}"} | dig(
                settings, "hubq.links", {}
            )
            settings = settings | {"hubq": settings.get("hubq", {}) | {"links": links}}
        await self._on_each(lambda plane: plane.install(settings))
        progress("Starting the controllers, the manager and the agents")
        for worker in self.workers:
            if layout:
                await self._give_nodes(worker, layout.of(worker.name))
        for plane in self.planes:
            await plane.apply(*crds.get(plane.name, ()))
            plane.start_controller_manager()
        kubelet = [sys.executable, "-P", "-m", "dispatcher.sandbox.kubelet"]
        kubeconfigs = (plane.kubeconfig for plane in self.planes)
        self.kubelet = self._children.start("kubelet", [*kubelet, *kubeconfigs])
        await self._on_each(lambda plane: plane.start_program(self.tracing))
        if self.hub.history:
            await self.hub.start_history()
        progress("Registering the workers")
        await self._on_each(
            lambda plane: plane.apply(queues.kueue("ResourceFlavor", queues.FLAVOR))
        )
        for worker in self.workers:
            kubeconfig = worker.kubeconfig_with(await worker.token_for_hub())
            await self.hub.apply(*queues.worker(worker.name, kubeconfig, self.hub.config.namespace))

    async def start_ui(self) -> str:
        """Start `hubq ui` as the hub's admin, and return its URL."""
        command: servers.Command = [sys.executable, "-P", "-m", "dispatcher.cli.main", "ui"]
        ui = self._children.start("ui", [*command, "--kubeconfig", self.hub.kubeconfig])

        async def printed_url() -> str:
            found = re.search(r"http://\S+(?=\n)", ui.log.read_text())
            return found[0] if found else ""

        await ui.until(printed_url)
        return await printed_url()

    async def _give_nodes(self, worker: Plane, layout: Layout) -> None:
        layout_file(worker.kubeconfig).write_bytes(encode(layout))
        await worker.apply(small_crd(ProvisioningRequest))
        if layout.has_scheduler:
            self._children.start(f"{worker.name}-scheduler", servers.scheduler(worker.kubeconfig))

    async def _start_shared_servers(self) -> None:
        """One etcd serves all clusters, each under a prefix of its own."""
        start = self._children.start
        etcd = start("etcd", servers.etcd(self._root / "data" / "etcd", self.etcd_port))
        untraced = os.environ | {"JAEGER_DISABLED": "true"}
        jaeger = start("jaeger", servers.jaeger(self._jaeger_port, self._zipkin_port), untraced)
        await etcd.until(lambda: answers(f"http://{LOOPBACK}:{self.etcd_port}/health"))
        await jaeger.until(lambda: answers(self.jaeger_url))

    async def _on_each(self, step: Callable[[Plane], Coroutine[None, None, None]]) -> None:
        async with anyio.create_task_group() as tasks:
            for plane in self.planes:
                tasks.start_soon(step, plane)


@asynccontextmanager
async def running(
    root: Path,
    workers: Sequence[str],
    settings: Json,
    progress: Progress,
    inherit: Sequence[int] = (),
    crds: Crds | None = None,
    layout: Layout | None = None,
    with_history: bool = False,
) -> AsyncIterator[Fleet]:
    """Run a fleet. `settings` go into every program's configuration, and all files under `root`.

    Without a `layout`, each worker has one node and no scheduler.
    """
    (root / "logs").mkdir(parents=True)
    children = Children(root / "logs", inherit)
    try:
        async with AsyncExitStack() as connections:
            fleet = Fleet(root, workers, children)
            fleet.hub.history = History() if with_history else None
            await fleet.start(connections, settings, progress, crds or {}, layout)
            yield fleet
    finally:
        children.kill_all()
