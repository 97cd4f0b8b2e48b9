"""Long work yields, and what can wait does."""

import asyncio

import anyio
import pytest

from dispatcher.api.core import Namespace
from dispatcher.api.meta import encode
from dispatcher.kube.client import Client, Listing
from dispatcher.kube.controller import Controllers, WorkQueue
from dispatcher.kube.load import LoadMonitor
from dispatcher.kube.low_priority import LowPriorityQueue
from dispatcher.kube.store import Store
from tests.pure.kube.test_client import Answers
from tests.pure.kube.test_store import at, event
from tests.simulation import loop


def low_priority_turns(busy_for, keys):
    """Returns when each key had its turn, beside a controller that is behind for that long."""
    turns = {}

    async def main():
        async def reconcile(key):
            with low_priority.turn(key) as has_turn:
                if has_turn:
                    turns[key] = anyio.current_time() - began
                await anyio.sleep(0.25 * isinstance(key, int))

        load, began = LoadMonitor(), anyio.current_time()
        controller, controllers = WorkQueue("test", load=load), Controllers()
        low_priority = LowPriorityQueue(controller, load, controllers)
        for key in keys:
            low_priority.enqueue_after(key, 0.4)
        low_priority.withdraw("overtaken")
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(controller.run, reconcile)
            tasks.start_soon(controllers.run)
            for n in range(0, int(4 * busy_for), 2):
                controller.enqueue(n)
                controller.enqueue(n + 1)
                await anyio.sleep(0.5)
            await anyio.sleep(10)
            tasks.cancel_scope.cancel()

    loop.run(main)
    return turns


def test_what_can_wait_has_its_turn_within_a_second_when_idle_unless_it_is_overtaken():
    turns = low_priority_turns(0, ["a", "overtaken"])
    assert list(turns) == ["a"]
    assert 0.4 <= turns["a"] < 1


def test_in_a_rush_it_waits_longer_but_not_for_ever():
    turns = low_priority_turns(30, list("abcdefgh"))
    assert len(turns) == 8
    assert 2 < min(turns.values()) < max(turns.values()) < 10


async def test_newcomers_hear_of_a_large_store_bit_by_bit_and_miss_no_change_meanwhile():
    store, heard = Store(Namespace), {}
    store.replace(Listing([at(1, f"n{n}", str(n)) for n in range(200)], 1))

    def listener(old, new):
        assert heard.pop((old or new).name, None) == old
        heard.update({new.name: new} if new else {})

    store.defer_replay()
    store.listen(listener)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(store.replay)
        while not heard:
            await anyio.lowlevel.checkpoint()
        assert len(heard) < 200
        store.apply_event(event(at(2, "n0", "0")))
        store.apply_event(event(at(3, "n199", "199")))
        store.apply_event(event(at(4, "n198", "198"), deleted=True))
        store.apply_event(event(at(5, "new", "new")))
    assert heard == {each.name: each for each in store}


async def test_long_pages_from_many_servers_are_read_in_separate_passes_of_the_loop():
    items = [{"metadata": {"name": f"n{n}"}} for n in range(100)]
    server = Answers(200, encode({"metadata": {"resourceVersion": "1"}, "items": items}))
    load, passes, read_in = LoadMonitor(), [0], []

    def count():
        passes[0] += 1
        if len(read_in) < 10:
            asyncio.get_running_loop().call_soon(count)

    async def read():
        await Client(server, load=load).list(Namespace)
        read_in.append(passes[0])

    count()
    async with anyio.create_task_group() as tasks:
        for _ in range(10):
            tasks.start_soon(read)
    assert len(set(read_in)) == 10


@pytest.mark.parametrize("seconds", [0, -1])
def test_on_the_programs_event_loop_a_timer_that_is_due_at_once_beats_a_later_one(seconds):
    async def main():
        async def reconcile(key):
            tasks.cancel_scope.cancel()

        controller = WorkQueue("test")
        for delay in (60, seconds, 60):
            controller.enqueue_after("key", delay)
        with anyio.fail_after(10):
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(controller.run, reconcile)

    anyio.run(main, backend_options={"use_uvloop": True})
