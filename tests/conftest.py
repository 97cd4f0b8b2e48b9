import gc
import os

import pytest
from hypothesis import settings

pytest.register_assert_rewrite(
    "tests.fleet.invariants",
    "tests.fleet.world",
    "tests.pure.cluster",
    "tests.history_server.history",
)

os.environ.pop("COLUMNS", None)  # The commands would wrap their sentences.
gc.set_threshold(100_000)  # By default, the simulation spends much of its time collecting garbage.

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests with servers of their own come first. The shared fleets come last, and stay up."""
    own_fleets = ("test_sandbox.py", "stock", "scheduled", "kinds", "history_server")

    def place(item):
        return item.nodeid.removeprefix("tests/").split("/")[0].split("::")[0]

    for item in (each for each in items if place(each) in own_fleets):
        item.add_marker(pytest.mark.xdist_group(place(item)))
    items.sort(key=lambda item: (place(item) not in own_fleets, place(item) == "fleet"))
