"""A command's connection to a cluster."""

import logging
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple, TypeVar

import anyio

from dispatcher.api import names
from dispatcher.api.documents import dig
from dispatcher.api.meta import Key, Object
from dispatcher.commands.common.errors import DEBUG, Failure, fail
from dispatcher.commands.common.options import Target
from dispatcher.kube.client import EVERYTHING, Client, Scope
from dispatcher.kube.errors import Forbidden, KubeError, NotFound, Unavailable
from dispatcher.kube.kubeconfig import BadKubeconfig
from dispatcher.kube.manifests import untyped
from dispatcher.kube.tasks import first_of
from dispatcher.kube.transport import Credentials

T = TypeVar("T")
K = TypeVar("K", bound=Object)

Binding = untyped("rbac.authorization.k8s.io/v1", "ClusterRoleBinding", namespaced=False)

_NOT_INSTALLED = "hubq is not installed there: choose the hub with --context, or run `hubq install`"
_POLL_SECONDS = 0.25


class Session(NamedTuple):
    client: Client
    credentials: Credentials

    async def all(self, kind: type[K], scope: Scope = EVERYTHING) -> list[K]:
        return (await self.client.list(kind, scope)).objects

    async def visible(self, kind: type[K], scope: Scope = EVERYTHING) -> list[K]:
        """List objects, or return none if the kind is missing or the user may not list it."""
        with suppress(NotFound, Forbidden):
            return await self.all(kind, scope)
        return []

    async def namespace_of(self, program: names.Program) -> str | None:
        """Return the namespace of a program, or None if it is not installed."""
        binding = await self.client.get(Binding, Key("", program))
        return str(dig(binding.stored(), "subjects.0.namespace")) if binding else None

    async def manager_namespace(self) -> str:
        if namespace := await self.namespace_of(names.MANAGER):
            return namespace
        raise Failure(
            f"{self.credentials.server} is not a hub: choose the hub with --context, "
            "or run `hubq install hub`"
        )


@asynccontextmanager
async def opened(target: Target) -> AsyncIterator[Session]:
    # aiohttp takes longer to import than all the rest, and `--help` does not need it.
    from dispatcher.kube import credentials, http

    try:
        access = await credentials.from_kubeconfig(target.kubeconfig, target.context)
    except BadKubeconfig as error:
        raise Failure(f"{error}; see {target.flags}") from None
    async with http.connect(access) as transport:
        yield Session(Client(transport), access)


def run_on(target: Target, command: Callable[[Session], Awaitable[None]]) -> None:
    """Run a command on a cluster, and exit with one line if it fails."""

    async def connected() -> None:
        async with opened(target) as session:
            await command(session)

    logging.disable(logging.NOTSET if os.environ.get(DEBUG) else logging.CRITICAL)
    try:
        anyio.run(connected)
    except (BaseExceptionGroup, Failure, KubeError) as failures:
        match first_of(failures):
            case Failure() as failure:
                fail(str(failure), failure.exit_code)
            case KubeError() as error:
                fail(with_way_out(error))
            case other:
                raise other from None


def with_way_out(error: KubeError) -> str:
    match error:
        case Unavailable():
            return f"{error}: see that the cluster is up and the kubeconfig right, and try again"
        case Forbidden():
            return f"{error}: log in again, or ask the cluster's admin for the right"
        case NotFound() if str(error) in (
            "HTTP 404",
            "the server could not find the requested resource",
        ):
            return _NOT_INSTALLED
        case _:
            return f"{error}: mend that, and try again"


async def until(condition: Callable[[], Awaitable[T | None]], seconds: float) -> T | None:
    """Poll a condition at least once and through outages. Return None if the time runs out."""
    deadline = anyio.current_time() + seconds
    while True:
        overdue = anyio.current_time() >= deadline
        try:
            if outcome := await condition():
                return outcome
        except Unavailable:
            if overdue:
                raise
        if overdue:
            return None
        await anyio.sleep(min(_POLL_SECONDS, max(0, deadline - anyio.current_time())))
