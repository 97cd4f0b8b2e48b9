"""Makes a new leader's caches show all that the last one wrote, since quota is counted from them.

A small cache is listed again. For a large one, the leader writes to one of its objects and waits
until the watch shows that write, which comes after all earlier ones.
"""

from contextlib import suppress
from typing import Any

import anyio

from dispatcher.api import names
from dispatcher.api.meta import Object
from dispatcher.api.workload import Workload
from dispatcher.control.context import Context
from dispatcher.kube.client import version_in
from dispatcher.kube.errors import KubeError
from dispatcher.kube.store import Store
from dispatcher.kube.watcher import Watcher

# A cache with fewer objects is listed in a moment.
LARGE = 2000
_PATIENCE_SECONDS = 2
_RECHECK_SECONDS = 0.02


async def catch_up(context: Context) -> None:
    async def of_one(watcher: Watcher[Any]) -> None:
        if len(watcher.store) < LARGE or not await _sees_own_write(context, watcher.store):
            await watcher.catch_up()

    await context.cluster.catch_up(of_one)


async def _sees_own_write(context: Context, store: Store[Any]) -> bool:
    if (target := next(filter(_may_be_sealed, store), None)) is None:
        return False
    sealed = target.with_annotation(names.SEAL, f"{context.random.getrandbits(32):08x}")
    with anyio.move_on_after(_PATIENCE_SECONDS), suppress(KubeError):
        written = await context.cluster.client.update(sealed)
        while store.version < version_in(written.metadata.resource_version):
            await anyio.sleep(_RECHECK_SECONDS)
        return True
    return False


def _may_be_sealed(found: Object) -> bool:
    """True for a Workload that waits, and for a job that hubq annotates anyway."""
    if found.unreadable or found.deleting:
        return False
    if isinstance(found, Workload):
        return not found.holds_quota
    return names.STATUS in found.annotations
