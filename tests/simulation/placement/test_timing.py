"""What people do at the worst possible moment."""

import asyncio
from contextvars import Context

import anyio

from dispatcher.api.documents import dig
from tests.simulation.server import key_of
from tests.simulation.simulate import simulate
from tests.simulation.world import Layout


def test_a_pod_that_is_deleted_between_its_gate_and_its_node_does_not_keep_its_copy():
    """In the foreground it waits for its copy to go, and it never reaches a final phase."""
    deleted = []

    def delete_as_the_gate_lifts(worker, change):
        gated = [dig(each, "spec.schedulingGates") for each in (change.old, change.new)]
        if gated[0] and change.new and not gated[1] and not deleted:
            deleted.append(key_of(change.new))
            deletion = "pods", deleted[0], {"propagationPolicy": "Foreground"}
            asyncio.get_running_loop().call_soon(worker.delete, *deletion, context=Context())

    async def mischief(world, people):
        for worker in world.workers.values():
            worker.observers.append(lambda change, on=worker: delete_as_the_gate_lifts(on, change))
        await people.submit(world.hub)
        await anyio.sleep(10)

    simulate(0, mischief=mischief, layout=Layout("AllAtOnce", 2, {"east": 2}, kinds=("pods",)))
    assert deleted
