"""A sandbox for one measurement, so that none runs among what another has left."""

from contextlib import asynccontextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from dispatcher.api.quantity import Quantity
from dispatcher.sandbox import binaries, nodes
from dispatcher.sandbox import fleet as sandbox

WORKERS = ("east", "west", "north")
# They have room for a whole burst. As in the other fleets, no scheduler runs.
NODES = nodes.Layout((nodes.NodeGroup("node", {"cpu": Quantity(100)}, count=10),))


@asynccontextmanager
async def fresh_fleet(crds=(), with_history=False, with_nodes=False):
    binaries.fetch()
    with TemporaryDirectory() as root:
        on_each = dict.fromkeys(("hub", *WORKERS), crds)
        async with sandbox.running(
            Path(root),
            WORKERS,
            {},
            lambda _: None,
            crds=on_each,
            layout=NODES if with_nodes else None,
            with_history=with_history,
        ) as fleet:
            yield fleet
