"""No process keeps anything of the jobs that come and go."""

import gc
from collections import Counter, deque
from itertools import count

import anyio
import pytest

from dispatcher.api.documents import dig
from tests.simulation.scene import play
from tests.simulation.world import Layout

TWO = Layout("BestFit", 99, {"east": 1, "west": 1}, standby=True)
LAYOUTS = {
    "BestFit": TWO,
    "AllAtOnce": TWO._replace(strategy="AllAtOnce", hub=2),
    "managed": TWO._replace(managed=("east", "west"), history=True),
    "nodes": TWO._replace(nodes={"east": [[1]], "west": [[1]]}),
}
OURS = ("dispatcher.", "manager.", "worker_agent.")

# These are emptied at a size that this story does not reach.
CAPPED = {"Timers._heap", "Nodes._journal", "QuotaUsage.estimates"}


def kept():
    """Count the entries in every collection that an object of hubq's has as an attribute."""
    gc.collect()
    sizes = Counter()
    for owner in gc.get_objects():
        if str(type(owner).__module__).startswith(OURS):
            for name, value in getattr(owner, "__dict__", {}).items():
                sizes[f"{type(owner).__name__}.{name}"] += size_of(value)
    return sizes


def size_of(value):
    if isinstance(value, dict):
        return len(value) + sum(map(size_of, value.values()))
    return len(value) if isinstance(value, list | set | deque) else 0


@pytest.mark.slow
@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_no_collection_grows_with_the_jobs_that_have_gone(layout):
    numbers = count()

    async def churn(scene, times):
        """Jobs run, wait, are preempted, can never fit, and are deleted before they start."""
        for n in (next(numbers) for _ in range(times)):
            for name in ("first", "second", "behind", "withdrawn"):
                await scene.submit(f"{name}-{n}", runs=4, settle=0.5)
            await scene.submit(f"huge-{n}", size=10 + n, settle=0)
            await scene.submit(f"urgent-{n}", priority="high", runs=1, settle=0)
            await scene.delete(f"withdrawn-{n}", settle=30)
            assert dig(scene.job(f"behind-{n}"), "status.succeeded") == 1
            for name in ("first", "second", "behind", "huge", "urgent"):
                await scene.delete(f"{name}-{n}", settle=0)
        await anyio.sleep(100)

    async def story(scene):
        await churn(scene, 2)
        before = kept()
        await churn(scene, 4)
        grown = {name for name, more in (kept() - before).items() if more >= 4}
        assert grown - CAPPED == set()

    play(story, layout)
