"""The credentials that a program is started with. They are trusted, as kubectl trusts them."""

import os
import re
import ssl
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path

import anyio
from msgspec import json
from yarl import URL

from dispatcher.kube.clock import wall_clock
from dispatcher.kube.errors import Unavailable
from dispatcher.kube.exec_plugin import HEADER_SAFE, renewal_time
from dispatcher.kube.kubeconfig import BadKubeconfig, Resolved, load_identity
from dispatcher.kube.transport import Credentials

ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")

_Resolver = Callable[[str, str | None], Awaitable[Resolved]]


def in_cluster() -> Credentials:
    try:
        host, port = (os.environ[f"KUBERNETES_SERVICE_{part}"] for part in ("HOST", "PORT"))
        server = URL.build(scheme="https", host=host, port=int(port))
        tls = _tls(Resolved(str(server), (ACCOUNT / "ca.crt").read_bytes()))
    except (KeyError, ValueError, OSError):
        raise BadKubeconfig("this is not a pod with a service account: pass --kubeconfig") from None

    async def authorization() -> str:
        """Read each time, since the kubelet replaces it. The file is in memory."""
        return f"Bearer {(ACCOUNT / 'token').read_text().strip()}"

    return Credentials(str(server), tls, authorization)


async def from_kubeconfig(path: Path | None, context: str | None = None) -> Credentials:
    """With no path, `$KUBECONFIG` or else `~/.kube/config`."""
    from dispatcher.kube.resolver import resolve  # see `for_program`

    paths = str(path or os.environ.get("KUBECONFIG") or "~/.kube/config")
    return await _renewing(resolve, paths, context)


async def for_program(kubeconfig: Path | None) -> Credentials:
    """The resolver runs in a child: its library's API models would hold 40 MB here for good."""
    return await _renewing(_resolve_apart, str(kubeconfig), None) if kubeconfig else in_cluster()


async def _resolve_apart(paths: str, context: str | None) -> Resolved:
    command = [sys.executable, "-P", "-m", "dispatcher.kube.resolver", paths, context or ""]
    child = await anyio.run_process(command, stderr=None, check=False)
    if child.returncode:
        raise BadKubeconfig(f"the process that reads it exited with {child.returncode}")
    answer: Resolved | str = json.decode(child.stdout, type=Resolved | str)
    if isinstance(answer, str):
        raise BadKubeconfig(answer)
    return answer


async def _renewing(resolve: _Resolver, paths: str, context: str | None) -> Credentials:
    try:
        first = await resolve(paths, context)
        tls = _tls(first)
    except (BadKubeconfig, OSError, ValueError) as error:
        raise BadKubeconfig(f"cannot use the kubeconfig {paths}: {error}") from None
    header, renew_at = first.authorization, renewal_time(first.expiry, wall_clock())
    renewing = anyio.Lock(fast_acquire=True)

    async def authorization() -> str | None:
        nonlocal header, renew_at
        if first.token_file:
            header = await _header_from(first.token_file) or header
        async with renewing:
            if renew_at and wall_clock() >= renew_at:
                try:
                    fresh = await resolve(paths, first.context)
                except BadKubeconfig:
                    raise Unavailable("the kubeconfig's exec plugin failed") from None
                if fresh.server != first.server:
                    raise Unavailable(f"the kubeconfig {paths} now names another cluster")
                header, renew_at = fresh.authorization, renewal_time(fresh.expiry, wall_clock())
        return header

    return Credentials(
        first.server,
        tls,
        authorization,
        first.server_name,
        first.proxy,
        namespace=first.namespace,
        authority=first.authority,
    )


async def _header_from(token_file: str) -> str | None:
    """None while the file is missing or empty, as it may be for a moment when it is replaced."""
    with suppress(OSError, UnicodeError):
        token = (await anyio.Path(token_file).read_text()).strip()
        if token and re.fullmatch(HEADER_SAFE, token):
            return f"Bearer {token}"
    return None


def _tls(resolved: Resolved) -> ssl.SSLContext:
    tls = ssl.create_default_context(cadata=resolved.authority.decode("ascii", "ignore") or None)
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT  # Python 3.13's default fails many clusters' CAs
    if resolved.certificate:
        load_identity(tls, resolved.certificate, resolved.key)
    if not resolved.verified:
        tls.check_hostname = False
        tls.verify_mode = ssl.CERT_NONE
    return tls
