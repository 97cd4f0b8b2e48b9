"""One fleet of real control planes for all these tests, and a namespace of its own for each."""

import pytest

from dispatcher.install import queues
from dispatcher.sandbox import binaries
from dispatcher.sandbox import fleet as sandbox
from dispatcher.sandbox.small_crd import small_crd
from tests.fleet.bare import yard_in
from tests.fleet.basics import SETTINGS
from tests.fleet.operators import ML_KINDS
from tests.fleet.world import world_in

PRIORITIES = {"low": -10, "high": 10, "urgent": 20}


@pytest.fixture(scope="package")
async def fleet(tmp_path_factory):
    binaries.fetch()
    root = tmp_path_factory.mktemp("fleet")
    # North is the worker without operators.
    crds = dict.fromkeys(("hub", "east", "west"), tuple(map(small_crd, ML_KINDS)))
    async with sandbox.running(
        root, ["east", "west", "north"], SETTINGS, print, crds=crds
    ) as running:
        for plane in running.planes:
            for name, value in PRIORITIES.items():
                await plane.apply(queues.kueue("WorkloadPriorityClass", name, value=value))
        yield running


@pytest.fixture
async def world(fleet):
    async with world_in(fleet) as world:
        yield world


@pytest.fixture
async def yard(fleet, tmp_path):
    async with yard_in(fleet, tmp_path) as yard:
        yield yard
