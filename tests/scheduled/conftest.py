"""A fleet whose workers have the sandbox's nodes, and the real scheduler."""

import pytest

from dispatcher.sandbox import binaries, nodes
from dispatcher.sandbox import fleet as sandbox
from tests.fleet.basics import SETTINGS
from tests.fleet.managed.operator import Operator
from tests.fleet.world import world_in

DEVICES = {"name": "example.com/device", "deviceClassNames": ["device.example.com"]}


@pytest.fixture(scope="package")
async def fleet(tmp_path_factory):
    binaries.fetch()
    # East has one large node in each rack, and west three in one.
    stand_in, apart, together, *others = nodes.read()
    groups = stand_in, apart.but(workers=("east",)), together.but(count=3, rack_size=3), *others
    settings = SETTINGS | {"resources": {"deviceClassMappings": [DEVICES]}}
    root, layout = tmp_path_factory.mktemp("scheduled"), nodes.Layout(groups, True)
    async with sandbox.running(root, ["east", "west"], settings, print, layout=layout) as running:
        yield running


@pytest.fixture
async def world(fleet):
    async with world_in(fleet) as world:
        yield world


@pytest.fixture
async def operator(world):
    return Operator(world)
