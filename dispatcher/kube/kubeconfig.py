"""Reads a worker's kubeconfig. It is untrusted, so it may open no file.

No error here quotes a value from the file, since errors end up in conditions.
"""

import re
import ssl
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta
from yarl import URL

from dispatcher.api import files
from dispatcher.api.config import AllowedPlugin
from dispatcher.api.documents import Json
from dispatcher.api.meta import Instant
from dispatcher.kube.clock import wall_clock
from dispatcher.kube.connectors import PROXY_SCHEMES
from dispatcher.kube.exec_plugin import HEADER_SAFE, Exec, NotAllowed, Plugin
from dispatcher.kube.transport import Credentials

MAX_BYTES = 256 << 10

_UNSAFE_IN_CLUSTER = ("certificate-authority", "insecure-skip-tls-verify")
_UNSAFE_IN_USER = (
    "client-certificate", "client-key", "tokenFile", "auth-provider",
    "username", "password", "as", "as-uid", "as-groups", "as-user-extra",
)  # fmt: skip


class BadKubeconfig(Exception):
    pass


class Resolved(msgspec.Struct):
    """What a trusted kubeconfig comes to. Certificates and the key are in PEM."""

    server: str
    authority: bytes
    certificate: bytes = b""
    key: bytes = b""
    verified: bool = True
    server_name: str | None = None
    proxy: str | None = None
    context: str = ""
    namespace: str = "default"
    authorization: str | None = None
    expiry: Instant | None = None
    # The file that the token came from, which its owner may rewrite at any time.
    token_file: str = ""


class _Part(msgspec.Struct, rename="kebab"):
    pass


class _Cluster(_Part):
    server: str
    certificate_authority_data: str = ""
    tls_server_name: Annotated[str, Meta(pattern=r"^([\w:-]{1,63}(\.[\w-]{1,63})*)?$")] = ""
    proxy_url: str = ""


class _User(_Part):
    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""
    exec: Exec | None = None


class _Context(_Part):
    cluster: str
    user: str


class _File(_Part):
    current_context: str = ""
    contexts: list[Json] | None = None
    clusters: list[Json] | None = None
    users: list[Json] | None = None


P = TypeVar("P", bound=_Part)


def read_untrusted(source: bytes, plugins: Sequence[AllowedPlugin] = ()) -> Credentials:
    try:
        return _read(source, plugins)
    except UnicodeError:
        raise BadKubeconfig("it has text that is not valid Unicode") from None


def _read(source: bytes, plugins: Sequence[AllowedPlugin]) -> Credentials:
    file = _convert(first_document(source), _File, "the kubeconfig")
    contexts = file.contexts or []
    chosen = file.current_context or (contexts[0].get("name") if len(contexts) == 1 else None)
    if not chosen:
        raise BadKubeconfig("current-context is not set")
    context = _entry(contexts, "context", chosen, _Context)
    cluster = _entry(file.clusters, "cluster", context.cluster, _Cluster, _UNSAFE_IN_CLUSTER)
    user = _entry(file.users, "user", context.user, _User, _UNSAFE_IN_USER)

    token = user.token.strip()
    if not (token or user.client_certificate_data or user.exec):
        raise BadKubeconfig("the user has neither a token nor client-certificate-data")
    if not re.fullmatch(HEADER_SAFE, token):
        raise BadKubeconfig("user.token has spaces or characters that a header cannot carry")

    async def authorization() -> str | None:
        return f"Bearer {token}" if token else None

    credentials = Credentials(
        _server(cluster.server),
        _tls(cluster, user),
        authorization,
        cluster.tls_server_name or None,
        _proxy(cluster.proxy_url),
    )
    if user.exec is None:
        return credentials
    about = {key: value for key, value in msgspec.to_builtins(cluster).items() if value}
    try:
        plugin = Plugin(user.exec, about, plugins, wall_clock)
    except NotAllowed as refusal:
        raise BadKubeconfig(str(refusal)) from None
    return replace(credentials, authorization=plugin.authorization, on_unauthorized=plugin.forget)


def first_document(source: bytes, largest: int = MAX_BYTES) -> Any:
    """The only one that kubectl reads."""
    try:
        documents = files.documents(source, largest)
    except files.BadFile as error:
        raise BadKubeconfig(str(error)) from None
    return documents[0] if documents else {}


def _entry(
    entries: list[Json] | None, kind: str, name: Any, wanted: type[P], unsafe: tuple[str, ...] = ()
) -> P:
    found = next((entry.get(kind) for entry in entries or () if entry.get("name") == name), None)
    if not isinstance(found, dict):
        referrer = "current-context" if kind == "context" else f"context.{kind}"
        raise BadKubeconfig(f"{referrer} names no entry of {kind}s")
    for field in unsafe:
        if found.get(field):
            raise BadKubeconfig(
                f"{kind}.{field} is not allowed: use an inline CA, token or client certificate"
            )
    return _convert(found, wanted, kind)


def _convert(value: Any, wanted: type[P], what: str) -> P:
    try:
        return msgspec.convert(value, wanted)
    except msgspec.ValidationError as error:
        raise BadKubeconfig(f"{what} is malformed: {error}") from None


def _server(text: str) -> str:
    try:
        url = URL(text)
        if url.scheme == "https" and url.host and not (url.query or "@" in text):
            return str(url.with_fragment(None))
    except ValueError:
        pass
    raise BadKubeconfig("cluster.server is not a plain https URL")


def _proxy(text: str) -> str | None:
    with suppress(ValueError):
        if not text or (text.isascii() and URL(text).scheme in PROXY_SCHEMES):
            return text or None
    raise BadKubeconfig("cluster.proxy-url is not an http, https or socks5 URL")


def _tls(cluster: _Cluster, user: _User) -> ssl.SSLContext:
    try:
        authority = _pem(cluster.certificate_authority_data).decode("ascii", "ignore")
        tls = ssl.create_default_context(cadata=authority or None)
    except (ValueError, ssl.SSLError):
        raise BadKubeconfig("cluster.certificate-authority-data is not base64 of PEM") from None
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT  # Python 3.13's default fails many clusters' CAs
    if user.client_certificate_data:
        try:
            load_identity(tls, _pem(user.client_certificate_data), _pem(user.client_key_data))
        except (ValueError, ssl.SSLError):
            raise BadKubeconfig(
                "user.client-certificate-data and client-key-data are not a matching pair"
            ) from None
    return tls


def _pem(encoded: str) -> bytes:
    return msgspec.convert("".join(encoded.split()), bytes)


def load_identity(tls: ssl.SSLContext, certificate: bytes, key: bytes) -> None:
    """`ssl` reads keys only from files, so they are on disk for this one call."""
    with tempfile.NamedTemporaryFile() as file:
        file.write(certificate + b"\n" + key)
        file.flush()
        tls.load_cert_chain(file.name, password="")
