"""Here the test's namespace is on the hub alone."""

import pytest

from tests.fleet.managed.operator import Operator
from tests.fleet.world import world_in


@pytest.fixture
async def world(fleet):
    async with world_in(fleet, only_on_hub=True) as world:
        yield world


@pytest.fixture
async def operator(world):
    return Operator(world)
