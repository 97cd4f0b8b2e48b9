"""Requests a service account's token, and reads how long one lasts."""

import base64
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import msgspec

from dispatcher.api.core import ServiceAccountName
from dispatcher.api.meta import Instant, Key, Model, decode
from dispatcher.kube.client import Client

LIFETIME = timedelta(days=30)


class _Claims(Model, frozen=True):
    sub: str
    iat: int
    exp: int


class Validity(NamedTuple):
    account: Key
    issued: Instant
    expires: Instant

    @property
    def lifetime(self) -> timedelta:
        return self.expires - self.issued

    @property
    def renew_at(self) -> Instant:
        """This leaves two thirds of its life for an outage of the hub or the worker."""
        return self.issued + self.lifetime / 3


def validity_of(token: str) -> Validity | None:
    """Return None unless it is an account's token that lasts no longer than `LIFETIME`."""
    with suppress(IndexError, ValueError, OverflowError, OSError, msgspec.DecodeError):
        claims = decode(base64.urlsafe_b64decode(token.split(".")[1] + "=="), _Claims)
        _, _, namespace, name = claims.sub.split(":")
        times = (datetime.fromtimestamp(each, UTC) for each in (claims.iat, claims.exp))
        validity = Validity(Key(namespace, name), *times)
        return validity if timedelta() < validity.lifetime <= LIFETIME else None
    return None


async def request(client: Client, account: Key) -> str:
    """Return a new token. A cluster may grant a shorter one, as clouds do."""
    asked = {"spec": {"expirationSeconds": int(LIFETIME.total_seconds())}}
    reply = await client.post(ServiceAccountName.resource, account, "token", asked)
    return str(reply["status"]["token"])
