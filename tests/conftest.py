import os

import pytest
from hypothesis import settings

pytest.register_assert_rewrite("tests.fleet.invariants", "tests.fleet.world", "tests.pure.cluster")

os.environ.pop("COLUMNS", None)  # The commands would wrap their sentences.

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"
