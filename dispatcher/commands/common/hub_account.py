"""Makes the hub's account on a worker that joins, and finds the route to that worker."""

import base64
from contextlib import suppress
from datetime import timedelta

import msgspec

from dispatcher.api import names
from dispatcher.api.config import Configuration
from dispatcher.api.core import Namespace, Secret, ServiceAccountName
from dispatcher.api.documents import Json, dig
from dispatcher.api.meta import Key, Object, decode
from dispatcher.commands.common.changes import Changes
from dispatcher.commands.common.errors import Failure
from dispatcher.commands.common.session import Session, until
from dispatcher.install import account, queues, rbac
from dispatcher.jobs.base import Job
from dispatcher.kube import manifests
from dispatcher.kube.clock import wall_clock
from dispatcher.kube.transport import Credentials

_ASKED = timedelta(days=3650)
# Nobody renews the token. Clouds grant a requested one for a day or two.
_ENOUGH = _ASKED / 2
_SECRET_SECONDS = 20


class HubAccount:
    def __init__(self, worker: Session, changes: Changes, name: str) -> None:
        self._worker = worker
        self._client = worker.client
        self._changes = changes
        self._name = name

    async def token(self, kinds: list[type[Job]], earlier: str) -> str:
        """Make or mend the account, and return its token. An `earlier` one is kept if it works."""
        name, client = self._name, self._client
        namespace = await self._worker.namespace_of(names.AGENT) or Configuration().namespace
        if await client.get(Namespace, Key("", namespace)) is None:
            await self._changes.ensure(queues.namespace(namespace))
        shared = await client.get(account.Anchor, Key("", rbac.HUB_ACCESS)) is not None
        await self._changes.apply(account.anchor(name, [] if shared else rbac.hub_rules(kinds)))
        anchor = await client.get(account.Anchor, Key("", name)) or Object()
        for part in account.parts(name, namespace, shared):
            await self._changes.apply(account.owned(part, name, anchor.uid))
        key = Key(namespace, name)
        if self._changes.dry_run:
            return ""
        if await self._still_serves(earlier, key):
            return earlier
        return await self._requested(key) or await self._from_secret(key, anchor.uid)

    async def _still_serves(self, token: str, key: Key) -> bool:
        if not token or not _lasts(token):
            return False
        spec, wanted = {"token": token}, f"system:serviceaccount:{key.namespace}:{key.name}"
        answer = await manifests.review(self._client, "authentication", "TokenReview", spec)
        return bool(dig(answer, "user.username") == wanted)

    async def _requested(self, key: Key) -> str:
        request = {"spec": {"expirationSeconds": int(_ASKED.total_seconds())}}
        reply = await self._client.post(ServiceAccountName.resource, key, "token", request)
        token = str(reply["status"]["token"])
        return token if _lasts(token) else ""

    async def _from_secret(self, key: Key, anchor_uid: str) -> str:
        secret = account.token_secret(key.name, key.namespace)
        await self._changes.apply(account.owned(secret, key.name, anchor_uid))

        async def filled() -> bytes | None:
            found = await self._client.get(Secret, key)
            return found.data.get("token") if found else None

        if token := await until(filled, _SECRET_SECONDS):
            return token.decode()
        raise Failure(
            f"the worker grants only short tokens, and put none in Secret {key}: enable its token "
            "controller, or register it with a kubeconfig of your own"
        )


def _lasts(token: str) -> bool:
    with suppress(IndexError, ValueError, msgspec.DecodeError):
        claims = decode(base64.urlsafe_b64decode(token.split(".")[1] + "=="), Json)
        return "exp" not in claims or claims["exp"] > (wall_clock() + _ENOUGH).timestamp()
    return False


def route(admin: Credentials, server: str) -> Json:
    """Return how to reach a worker.

    The admin's TLS name and proxy suit only the admin's address.
    """
    if server:
        return {"server": server}
    return {"server": admin.server, "tls-server-name": admin.server_name, "proxy-url": admin.proxy}


def trusting(route: Json, authority: bytes) -> Json:
    return route | {"certificate-authority-data": base64.b64encode(authority).decode()}
