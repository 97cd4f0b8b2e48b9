"""Turns the replies of an API server into objects and errors."""

from contextlib import suppress
from typing import TypeVar

import msgspec
from msgspec import Raw

from dispatcher.api.meta import Key, Metadata, Model, Object, decode
from dispatcher.kube import failures
from dispatcher.kube.errors import (
    Conflict,
    Expired,
    Forbidden,
    KubeError,
    NotFound,
    Refused,
    Unauthorized,
    Unavailable,
    WebhookFailed,
)
from dispatcher.kube.transport import Response

T = TypeVar("T", bound=Object)

NOT_KUBERNETES = "the reply is not that of a Kubernetes API server"
_WEBHOOK_FAILED = "Internal error occurred: failed calling webhook"


class Failure(Model, frozen=True):
    code: int = 0
    message: str = ""


class Named(Model, frozen=True):
    metadata: Metadata = Metadata()

    @property
    def key(self) -> Key:
        return Key(self.metadata.namespace, self.metadata.name)


def error_in(response: Response) -> KubeError:
    try:
        message = decode(response.body, Failure).message
    except msgspec.DecodeError:
        message = ""
    message = message or f"HTTP {response.status}"
    match response.status:
        case 401:
            return Unauthorized(message)
        case 403:
            return Forbidden(message)
        case 404:
            return NotFound(message)
        case 409:
            return Conflict(message)
        case 410:
            return Expired(message)
        case 500 if message.startswith(_WEBHOOK_FAILED):
            return WebhookFailed(message)
        case code if code in (408, 429) or code >= 500:
            return Unavailable(message)
        case _:
            return Refused(message)


R = TypeVar("R")


def read(body: bytes | Raw, wanted: type[R]) -> R:
    try:
        return decode(body, wanted)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        raise Unavailable(NOT_KUBERNETES) from None


def object_in(kind: type[T], body: bytes) -> T:
    try:
        return _received(kind, body)
    except msgspec.ValidationError as error:
        raise Refused(f"the {kind.resource.kind} in the reply is malformed: {error}") from None
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        raise Unavailable(NOT_KUBERNETES) from None


def readable(kind: type[T], source: Raw) -> T | None:
    """Parse one object of many, or return None, so that it cannot take the others with it."""
    with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
        return _received(kind, source)
    return None


def _received(kind: type[T], source: bytes | Raw) -> T:
    """Parse an object. If part of it is unreadable, it still exists, so return the rest."""
    try:
        return kind.received(source).compacted()
    except msgspec.ValidationError as error:
        failures.report("reading", f"{kind.resource.kind} {read(source, Named).key}", error)
        return kind.salvaged(source, str(error))
