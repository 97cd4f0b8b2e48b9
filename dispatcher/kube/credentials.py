"""Makes credentials from a pod's account, from the caller's kubeconfig, or from a worker's.

The caller's own kubeconfig is trusted, as kubectl trusts it. A worker's comes from a Secret, so it
may open no file and run no command that the operator has not allowed.
"""

import os
import re
import ssl
import tempfile
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import anyio
import msgspec
from aiohttp import encode_basic_auth
from yarl import URL

from dispatcher.api.config import AllowedPlugin
from dispatcher.api.documents import Json
from dispatcher.kube.clock import wall_clock
from dispatcher.kube.connectors import PROXY_SCHEMES
from dispatcher.kube.errors import Unavailable
from dispatcher.kube.exec_plugin import HEADER_SAFE, Issued, NotAllowed, Plugin
from dispatcher.kube.kubeconfig import (
    BadKubeconfig,
    ClusterEntry,
    SelectedContext,
    UserEntry,
    first_document,
    select,
)
from dispatcher.kube.transport import Credentials

ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")

_MAX_TRUSTED_BYTES = 16 << 20
_ONLY_IF_TRUSTED = (
    "certificate-authority", "insecure-skip-tls-verify", "client-certificate", "client-key",
    "tokenFile", "auth-provider", "username", "password", "as", "as-uid", "as-groups",
    "as-user-extra",
)  # fmt: skip


async def for_program(kubeconfig: Path | None) -> Credentials:
    if kubeconfig:
        return await from_kubeconfig(kubeconfig)
    try:
        host, port = (os.environ[f"KUBERNETES_SERVICE_{part}"] for part in ("HOST", "PORT"))
        server = URL.build(scheme="https", host=host, port=int(port))
        cluster = ClusterEntry(str(server), certificate_authority=str(ACCOUNT / "ca.crt"))
        user = UserEntry(token_file=str(ACCOUNT / "token"))
        return _credentials(SelectedContext(cluster, user, "default"))
    except (KeyError, ValueError, OSError):
        raise BadKubeconfig("this is not a pod with a service account: pass --kubeconfig") from None


async def from_kubeconfig(path: Path | None, context: str | None = None) -> Credentials:
    """With no path, this reads the files in `$KUBECONFIG`, or else `~/.kube/config`."""
    paths = str(path or os.environ.get("KUBECONFIG") or "~/.kube/config")
    try:
        return await _read_trusted(select(_documents(paths), context))
    except (BadKubeconfig, Unavailable, OSError, ValueError) as error:
        raise BadKubeconfig(f"cannot use the kubeconfig {paths}: {error}") from None


def _documents(paths: str) -> dict[Path, object]:
    listed = [Path(each).expanduser().absolute() for each in paths.split(os.pathsep) if each]
    if not (present := [each for each in listed if each.exists()]):
        raise BadKubeconfig("there is no such file")
    return {each: first_document(each.read_bytes(), _MAX_TRUSTED_BYTES) for each in present}


async def _read_trusted(context: SelectedContext) -> Credentials:
    cluster, user, _ = context
    if user.token_file:
        await anyio.Path(user.token_file).read_bytes()  # A wrong path is reported at once.
    if user.exec:
        plugin = Plugin(user.exec, cluster.for_plugin(), None, wall_clock)
        return _with_plugin(_credentials(context, await plugin.issued()), plugin)
    if user.auth_provider and (token := await _token_of(user.auth_provider)):
        user.token = token
    return _credentials(context)


async def _token_of(provider: Json) -> str:
    # The import is late because the library's API models take 40 MB, and few kubeconfigs need it.
    from kubernetes_asyncio.client import Configuration
    from kubernetes_asyncio.config import load_kube_config_from_dict

    loaded = Configuration()
    document = {
        "contexts": [{"name": "only", "context": {"cluster": "only", "user": "only"}}],
        "clusters": [{"name": "only", "cluster": {"server": "unused"}}],
        "users": [{"name": "only", "user": {"auth-provider": provider}}],
    }
    try:
        await load_kube_config_from_dict(document, "only", loaded)
    except Exception as error:  # Its message may quote the provider's secrets.
        raise BadKubeconfig(f"user.auth-provider failed with {type(error).__name__}") from None
    return str(loaded.api_key.get("BearerToken", "")).removeprefix("Bearer ")


def read_untrusted(source: bytes, plugins: Sequence[AllowedPlugin] = ()) -> Credentials:
    """Read a worker's kubeconfig."""
    cluster, user, _ = context = select({Path(): first_document(source)}, None, _ONLY_IF_TRUSTED)
    if not (user.token.strip() or user.client_certificate_data or user.exec):
        raise BadKubeconfig("the user has neither a token nor client-certificate-data")
    credentials = replace(_credentials(context), server=_https_url(cluster.server))
    if user.exec is None:
        return credentials
    try:
        plugin = Plugin(user.exec, cluster.for_plugin(), plugins, wall_clock)
    except NotAllowed as refusal:
        raise BadKubeconfig(str(refusal)) from None
    except UnicodeError:
        raise BadKubeconfig("it has text that is not valid Unicode") from None
    return _with_plugin(credentials, plugin)


def _https_url(text: str) -> str:
    with suppress(ValueError):
        url = URL(text)
        if url.scheme == "https" and url.host and not (url.query or "@" in text):
            return str(url.with_fragment(None))
    raise BadKubeconfig("cluster.server is not a plain https URL")


def _with_plugin(credentials: Credentials, plugin: Plugin) -> Credentials:
    return replace(credentials, authorization=plugin.authorization, on_unauthorized=plugin.forget)


def _credentials(context: SelectedContext, issued: Issued | None = None) -> Credentials:
    cluster, user, namespace = context
    try:
        authority = _content(cluster.certificate_authority_data, cluster.certificate_authority)
        tls = ssl.create_default_context(cadata=authority.decode("ascii", "ignore") or None)
    except (ValueError, ssl.SSLError):
        raise BadKubeconfig("cluster.certificate-authority-data is not base64 of PEM") from None
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT  # Python 3.13's default fails many clusters' CAs.
    if cluster.insecure_skip_tls_verify:
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    try:
        if issued and issued.client_certificate_data:
            key = issued.client_key_data.encode()
            load_identity(tls, issued.client_certificate_data.encode(), key)
        elif certificate := _content(user.client_certificate_data, user.client_certificate):
            load_identity(tls, certificate, _content(user.client_key_data, user.client_key))
    except (ValueError, ssl.SSLError):
        mismatch = "user.client-certificate-data and client-key-data are not a matching pair"
        raise BadKubeconfig(mismatch) from None
    name, proxy = cluster.tls_server_name or None, _proxy(cluster.proxy_url)
    server = cluster.server.rstrip("/")
    return Credentials(server, tls, _header_of(user), name, proxy, namespace, authority)


def _header_of(user: UserEntry) -> Callable[[], Awaitable[str | None]]:
    token = user.token.strip()
    by_password = user.username and not (token or user.token_file or user.exec)
    basic = encode_basic_auth(user.username, user.password) if by_password else None
    if not re.fullmatch(HEADER_SAFE, token):
        raise BadKubeconfig("user.token has spaces or characters that a header cannot carry")

    async def header() -> str | None:
        nonlocal token
        # A token file is read each time. It may be missing or empty while its owner replaces it.
        with suppress(OSError, UnicodeError):
            fresh = _content("", user.token_file).decode().strip()
            token = fresh if fresh and re.fullmatch(HEADER_SAFE, fresh) else token
        return f"Bearer {token}" if token else basic

    return header


def _proxy(text: str) -> str | None:
    with suppress(ValueError):
        if not text or (text.isascii() and URL(text).scheme in PROXY_SCHEMES):
            return text or None
    raise BadKubeconfig("cluster.proxy-url is not an http, https or socks5 URL")


def _content(encoded: str, path: str) -> bytes:
    """Return the inline base64 data of a field, or else the content of its file."""
    if path and not encoded:
        return Path(path).read_bytes()
    return msgspec.convert("".join(encoded.split()), bytes)


def mutual_tls(side: Any, certificate: bytes, key: bytes) -> ssl.SSLContext:
    """Return the context of a client or a server that trusts only a peer with the same key."""
    tls = ssl.SSLContext(side)
    tls.check_hostname, tls.verify_mode = False, ssl.CERT_REQUIRED
    tls.load_verify_locations(cadata=certificate.decode())
    load_identity(tls, certificate, key)
    return tls


def load_identity(tls: ssl.SSLContext, certificate: bytes, key: bytes) -> None:
    """Load a certificate and its key through a brief file, since `ssl` reads only files."""
    with tempfile.NamedTemporaryFile() as file:
        file.write(certificate + b"\n" + key)
        file.flush()
        tls.load_cert_chain(file.name, password="")
