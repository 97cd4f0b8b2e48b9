"""A sandbox for one measurement, so that none runs among what another has left."""

from contextlib import asynccontextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from dispatcher.sandbox import binaries
from dispatcher.sandbox import fleet as sandbox

WORKERS = ("east", "west", "north")


@asynccontextmanager
async def fresh_fleet(crds=(), with_history=False):
    binaries.fetch()
    with TemporaryDirectory() as root:
        on_each = dict.fromkeys(("hub", *WORKERS), crds)
        async with sandbox.running(
            Path(root), WORKERS, {}, lambda _: None, crds=on_each, with_history=with_history
        ) as fleet:
            yield fleet
