"""Finds operators that are too old for hubq, by the schemas of their kinds."""

from collections.abc import AsyncIterator, Iterable
from contextlib import suppress

from dispatcher.api.documents import Json, dig
from dispatcher.jobs.base import Job
from dispatcher.kube.client import Client
from dispatcher.kube.errors import Refused


async def outdated(client: Client, kinds: Iterable[type[Job]]) -> AsyncIterator[tuple[str, str]]:
    """Yield a problem and its fix for each kind whose CRD would drop `managedBy`."""
    for kind in kinds:
        with suppress(Refused):  # A missing CRD is reported elsewhere.
            schema = await client.schema_of(kind.resource) if kind.oldest_operator else {}
            if not _keeps(schema, kind.managed_by_path):
                yield (
                    f"its operator for {kind.resource.kind} is too old: the CRD has no "
                    f"{kind.managed_by_path}",
                    f"upgrade it and its CRDs to {kind.oldest_operator} or later",
                )


def _keeps(schema: Json, path: str) -> bool:
    for step in path.split("."):
        if "properties" not in schema or schema.get("x-kubernetes-preserve-unknown-fields"):
            return True
        if step not in schema["properties"]:
            return False
        schema = dig(schema["properties"], step, {})
    return True
