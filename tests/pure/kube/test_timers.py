"""Many timers by key, on one of the event loop's."""

import anyio

from dispatcher.kube.timers import Timers
from tests.simulation import loop


def fired_by(arrange, seconds=100):
    async def main():
        fired, began = [], anyio.current_time()
        arrange(Timers(lambda key: fired.append((key, round(anyio.current_time() - began, 3)))))
        await anyio.sleep(seconds)
        return fired

    return loop.run(main)


def test_a_key_fires_once_at_its_earliest_time_unless_it_is_cancelled():
    def arrange(timers):
        for key, seconds in (("a", 9), ("b", 5), ("a", 2), ("b", 7), ("c", 1), ("d", 1)):
            timers.set(key, seconds)
        timers.cancel("c")
        timers.cancel("d")
        timers.set("d", 8)

    assert fired_by(arrange) == [("a", 2), ("b", 5), ("d", 8)]


def test_a_crowd_that_is_due_together_fires_in_the_order_in_which_it_was_set():
    def arrange(timers):
        for key in range(1000):
            timers.set(key, 1)

    assert fired_by(arrange) == [(key, 1) for key in range(1000)]


def test_cancelled_timers_do_not_pile_up():
    def arrange(timers):
        for _ in range(10_000):
            timers.cancel("job")
            timers.set("job", 50)
        assert len(timers._heap) < 200

    assert fired_by(arrange) == [("job", 50)]
