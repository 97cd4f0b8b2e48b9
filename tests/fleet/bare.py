"""Clusters of a test's own, on which nothing is installed."""

import sys
from contextlib import AsyncExitStack, asynccontextmanager

from dispatcher.api import names
from dispatcher.sandbox.plane import Plane
from dispatcher.sandbox.processes import Children


class Yard:
    def __init__(self, fleet, root, stack):
        self.children = Children(root)
        self._fleet, self._root, self._stack = fleet, root, stack
        stack.callback(self.children.kill_all)

    async def plane(self, name, program=names.MANAGER, flags=None):
        """With `flags`, its API server has those in place of the ones for aggregation."""
        plane = Plane(
            f"{self._root.name}-{name}".lower().replace("_", "-"),
            program,
            self._root,
            self.children,
        )
        if flags is not None:
            plane.api_server_flags = flags
        await plane.start_api_server(self._fleet.etcd_port, self._stack)
        return plane

    def start_kubelet(self, plane):
        command = [sys.executable, "-P", "-m", "dispatcher.sandbox.kubelet", plane.kubeconfig]
        self.children.start("kubelet", command)


@asynccontextmanager
async def yard_in(fleet, root):
    async with AsyncExitStack() as stack:
        yield Yard(fleet, root, stack)
