"""Completes the names of jobs in a shell."""

import logging
from contextlib import suppress
from pathlib import Path

import anyio
import typer

from dispatcher.commands.common import overviews
from dispatcher.commands.common.options import Target
from dispatcher.commands.common.session import opened

_SECONDS = 3


def job_names(invocation: typer.Context, incomplete: str) -> list[str]:
    """Return nothing if the hub cannot be asked, since an error would garble the command line."""
    outer = invocation.parent.params if invocation.parent else {}
    given = outer | {key: value for key, value in invocation.params.items() if value}
    kubeconfig = given.get("kubeconfig")

    async def listed() -> list[str]:
        with anyio.fail_after(_SECONDS):
            async with opened(Target(kubeconfig and Path(kubeconfig), given.get("context"))) as hub:
                rows = await overviews.rows(
                    hub, given.get("namespace") or hub.credentials.namespace
                )
        return sorted(f"{row.kind}/{row.name}" for row in rows)

    logging.disable(logging.CRITICAL)
    with suppress(Exception):
        names = anyio.run(listed)
        bare = [each.removeprefix("job/") for each in names if each.startswith("job/")]
        return [n for n in names if n.startswith(incomplete)] or [
            n for n in bare if n.startswith(incomplete)
        ]
    return []
