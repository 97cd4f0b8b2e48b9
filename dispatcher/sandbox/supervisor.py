"""The process that owns a background sandbox. It reports its start on standard output."""

import sys
from collections import Counter
from collections.abc import Iterable

import anyio

from dispatcher.api.conditions import holding
from dispatcher.api.documents import Json
from dispatcher.api.meta import Key, decode, encode
from dispatcher.api.quantity import Quantity
from dispatcher.api.queues import ACTIVE, LocalQueue
from dispatcher.install import queues
from dispatcher.kube.errors import KubeError
from dispatcher.kube.tasks import first_of, run_until_signalled
from dispatcher.sandbox import background, fleet
from dispatcher.sandbox.errors import SandboxError
from dispatcher.sandbox.nodes import Layout
from dispatcher.sandbox.plane import Plane

QUEUE = Key("default", "user-queue")


def _say(line: str) -> None:
    print(" ".join(line.split()), flush=True)


def _quota_of(layouts: Iterable[Layout]) -> dict[str, str]:
    """Sum the nodes that take a job which tolerates nothing."""
    total = Counter({"cpu": 0, "memory": 0})
    for group in (each for layout in layouts for each in layout.groups if not each.taints):
        total.update(
            {r: n.amount(r) * group.count for r, n in group.allocatable.items() if r != "pods"}
        )
    return {resource: str(Quantity.of(resource, amount)) for resource, amount in total.items()}


async def _open_queue(plane: Plane, quota: dict[str, str], checks: list[str]) -> None:
    await plane.apply(
        queues.cluster_queue("cluster-queue", quota, checks),
        queues.local_queue(QUEUE.name, QUEUE.namespace, "cluster-queue"),
    )

    async def is_active() -> bool:
        queue = await plane.client.get(LocalQueue, QUEUE)
        return bool(queue and holding(queue.status.conditions, ACTIVE))

    await plane.process.until(is_active)


async def _run(workers: list[str], lock: int) -> None:
    settings = decode(background.settings_file().read_bytes(), Json)
    layout = decode(background.layout_file().read_bytes(), Layout)
    async with fleet.running(
        background.root(), workers, settings, _say, [lock], layout=layout, with_history=True
    ) as running:
        await running.hub.apply(*queues.fleet("sandbox", workers))
        for worker in running.workers:
            await _open_queue(worker, _quota_of([layout.of(worker.name)]), [])
        await _open_queue(running.hub, _quota_of(map(layout.of, workers)), ["sandbox"])
        description = background.Description(
            tuple(workers), running.jaeger_url, await running.start_ui()
        )
        background.description_file().write_bytes(encode(description))
        _say(background.READY)
        await anyio.sleep_forever()


if __name__ == "__main__":
    count, lock = map(int, sys.argv[1:])
    try:
        run_until_signalled(lambda: _run([f"worker{number + 1}" for number in range(count)], lock))
    except* (SandboxError, KubeError) as failures:
        _say(f"{background.FAILED}{first_of(failures)}")
