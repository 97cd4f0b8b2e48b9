"""Makes the hub's account on a worker that joins, and finds the route to that worker."""

import base64
from typing import NamedTuple

from dispatcher.api import names
from dispatcher.api.config import Configuration
from dispatcher.api.core import Namespace, ServiceAccountName
from dispatcher.api.documents import Json
from dispatcher.api.meta import Key, Object
from dispatcher.commands.common.changes import Changes
from dispatcher.commands.common.session import Session
from dispatcher.install import account, confinement, queues, rbac
from dispatcher.jobs.base import Job
from dispatcher.kube import manifests, tokens
from dispatcher.kube.clock import wall_clock
from dispatcher.kube.tokens import Validity
from dispatcher.kube.transport import Credentials
from dispatcher.placement.managed.settings import AllowedNamespaces


class Grant(NamedTuple):
    """What the hub may do on a worker."""

    kinds: list[type[Job]]
    hub_id: str
    pool: str
    namespaces: AllowedNamespaces
    # None for a worker that was never managed.
    managed: bool | None


class HubAccount:
    def __init__(self, worker: Session, changes: Changes, name: str) -> None:
        self._worker = worker
        self._client = worker.client
        self._changes = changes
        self._name = name

    async def token(self, grant: Grant, earlier: str) -> str:
        """Make or mend the account, and return its token. An `earlier` one is kept if it works."""
        name, client, changes = self._name, self._client, self._changes
        key = Key(await self._worker.namespace_of(names.AGENT) or Configuration().namespace, name)
        if await client.get(Namespace, Key("", key.namespace)) is None:
            await changes.ensure(queues.namespace(key.namespace))
        shared = await client.get(account.Anchor, Key("", rbac.HUB_ACCESS)) is not None
        await changes.ensure(account.anchor(name, []))
        anchor = await client.get(account.Anchor, Key("", name)) or Object()
        # The policy comes before the rights that it narrows.
        for part in confinement.policy(
            key, grant.hub_id, grant.pool, grant.namespaces, grant.kinds
        ):
            await changes.apply(account.owned(part, name, anchor.uid))
        await changes.apply(account.anchor(name, _rules(grant, shared)))
        validity = await self._validity_of(earlier, key)
        if validity is None and (outdated := await client.get(ServiceAccountName, key)):
            await changes.delete(outdated)  # Only this ends the tokens that were issued for it.
        for part in account.parts(name, key.namespace, shared):
            await changes.apply(account.owned(part, name, anchor.uid))
        if changes.dry_run:
            return ""
        is_fresh = validity and wall_clock() < validity.renew_at
        return earlier if is_fresh else await tokens.request(client, key)

    async def _validity_of(self, token: str, key: Key) -> Validity | None:
        """Return None unless it is a token of this account that works and can be renewed."""
        validity = tokens.validity_of(token)
        if validity is None or validity.account != key:
            return None
        answer = await manifests.review(
            self._client, "authentication", "TokenReview", {"token": token}
        )
        return validity if answer.get("authenticated") else None


def _rules(grant: Grant, has_shared_role: bool) -> list[Json]:
    return [
        *([] if has_shared_role else rbac.hub_rules(grant.kinds)),
        *([] if grant.managed is None else rbac.removal_rules()),
        *(rbac.managing_rules(grant.kinds) if grant.managed else []),
    ]


def route(admin: Credentials, server: str) -> Json:
    """Return how to reach a worker.

    The admin's TLS name and proxy suit only the admin's address.
    """
    if server:
        return {"server": server}
    return {"server": admin.server, "tls-server-name": admin.server_name, "proxy-url": admin.proxy}


def trusting(route: Json, authority: bytes) -> Json:
    return route | {"certificate-authority-data": base64.b64encode(authority).decode()}
