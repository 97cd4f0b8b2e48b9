"""No namespace can use up a limit that all share."""

import anyio

from dispatcher.api.conditions import Why
from dispatcher.api.core import ObjectReference
from dispatcher.api.meta import decode
from dispatcher.kube.client import Client
from dispatcher.kube.controller import Controllers
from dispatcher.kube.events import Events
from dispatcher.kube.fairness import FairLimit
from dispatcher.kube.load import LoadMonitor
from dispatcher.kube.transport import Response
from tests.pure.cluster import START
from tests.simulation import loop


def acquired(limit, namespace):
    return sum(limit.try_acquire(namespace) for _ in range(100))


def test_one_namespace_may_take_a_whole_limit_and_others_still_get_their_share():
    limit = FairLimit(12)
    assert [acquired(limit, name) for name in ("greedy", "second", "third")] == [12, 6, 4]
    limit.release("greedy")
    assert acquired(limit, "greedy") == 0


def test_many_namespaces_together_exceed_it_at_most_four_times():
    limit = FairLimit(12)
    assert sum(acquired(limit, f"team-{n}") for n in range(100)) == 48


def run_beside(part, story):
    async def main():
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(part.run)
            await story()
            tasks.cancel_scope.cancel()

    loop.run(main)


def test_keys_that_hang_or_fail_hold_up_no_other_namespace(caplog):
    done = []

    async def reconcile(key):
        namespace, _ = key
        await anyio.sleep(3600 if namespace == "hanging" else 0)
        if namespace == "buggy":
            raise KeyError("a bug")
        done.append(namespace)

    async def story():
        for namespace in ("hanging", "buggy", "fine"):
            for n in range(20):
                controller.enqueue((namespace, n))
        await anyio.sleep(1)

    controllers = Controllers()
    controller = controllers.add("test", reconcile, 4, namespace_of=lambda key: key[0])
    run_beside(controllers, story)
    assert done == ["fine"] * 20
    assert "test ('buggy', 0): 'a bug'" in caplog.text


def test_a_flood_of_events_in_one_namespace_drops_and_delays_none_of_another():
    posted = []

    class Slow:
        async def send(self, request):
            await anyio.sleep(1)
            posted.append(decode(request.body, dict)["metadata"]["namespace"])
            return Response(201, request.body)

    async def story():
        for namespace in ["noisy"] * 5000 + ["quiet"]:
            events.post(ObjectReference("v1", "Pod", namespace, "a", "1"), Why("Waiting", ""))
        await anyio.sleep(3)

    events = Events(Client(Slow()), lambda: START, "test", LoadMonitor())
    run_beside(events, story)
    assert "quiet" in posted
