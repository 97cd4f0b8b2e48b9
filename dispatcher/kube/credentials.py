"""The credentials that a program is started with. They are trusted, as kubectl trusts them."""

import os
import ssl
import tempfile
from pathlib import Path

from kubernetes_asyncio import config as loaders
from kubernetes_asyncio.client import Configuration
from kubernetes_asyncio.config import kube_config

from dispatcher.api.documents import Json, dig
from dispatcher.kube.errors import Unanswered
from dispatcher.kube.kubeconfig import BadKubeconfig, first_document
from dispatcher.kube.transport import Credentials

_LARGEST = 16 << 20


def in_cluster() -> Credentials:
    settings = Configuration()
    try:
        loaders.load_incluster_config(settings)
    except loaders.ConfigException:
        raise BadKubeconfig("this is not a pod with a service account: pass --kubeconfig") from None

    async def authorization() -> str | None:
        return await settings.get_api_key_with_prefix("BearerToken")

    return Credentials(
        str(settings.host), _tls(settings), authorization, settings.tls_server_name, settings.proxy
    )


async def from_kubeconfig(path: Path | None, context: str | None = None) -> Credentials:
    """With no path, `$KUBECONFIG` or else `~/.kube/config`."""
    paths = str(path or os.environ.get("KUBECONFIG") or "~/.kube/config")
    settings = Configuration()
    try:
        # The library writes inline keys to files. They last only until TLS has read them.
        with tempfile.TemporaryDirectory() as scratch:
            loader = _loader(paths, context, scratch)
            await loader.load_and_set(settings)
            tls = _tls(settings)
            authority = _authority(settings)
    except Exception as error:
        raise BadKubeconfig(f"cannot use the kubeconfig {paths}: {_describe(error)}") from None
    finally:
        kube_config._cleanup_temp_files()

    async def authorization() -> str | None:
        if hasattr(loader, "exec_plugin_expiry"):
            try:
                await loader.load_from_exec_plugin()  # runs it only if the token has expired
            except (loaders.ConfigException, OSError):
                raise Unanswered("the kubeconfig's exec plugin failed") from None
        return getattr(loader, "token", None)

    return Credentials(
        str(settings.host),
        tls,
        authorization,
        settings.tls_server_name,
        settings.proxy,
        namespace=str(dig(loader.current_context, "context.namespace") or "default"),
        authority=authority,
    )


def _loader(paths: str, context: str | None, scratch: str) -> kube_config.KubeConfigLoader:
    """Of several files, the first to name something wins."""
    listed = (Path(path).expanduser() for path in paths.split(os.pathsep) if path)
    files = {path: first_document(path.read_bytes(), _LARGEST) for path in listed if path.exists()}
    if not files:
        raise BadKubeconfig("there is no such file")
    merged: Json = {}
    for section in ("clusters", "contexts", "users"):
        entries = {
            # The library's errors quote these names. Its own would be the entries' content.
            entry["name"]: kube_config.ConfigNode(f"{section}[{entry['name']}]", entry, str(path))
            for path, document in reversed(files.items())
            for entry in document.get(section, ())
            if "name" in entry
        }
        merged[section] = list(entries.values())
    current = (document.get("current-context") for document in files.values())
    merged["current-context"] = next(filter(None, current), None)
    return kube_config.KubeConfigLoader(
        merged, active_context=context, config_base_path=None, temp_file_path=scratch
    )


def _authority(settings: Configuration) -> bytes:
    return Path(settings.ssl_ca_cert).read_bytes() if settings.ssl_ca_cert else b""


def _tls(settings: Configuration) -> ssl.SSLContext:
    tls = ssl.create_default_context(cafile=settings.ssl_ca_cert)
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT  # Python 3.13's default fails many clusters' CAs
    if settings.cert_file:
        tls.load_cert_chain(settings.cert_file, settings.key_file, password="")
    if not settings.verify_ssl:
        tls.check_hostname = False
        tls.verify_mode = ssl.CERT_NONE
    return tls


def _describe(error: Exception) -> str:
    if isinstance(error, BadKubeconfig | loaders.ConfigException | OSError):
        return " ".join(str(error).split())
    return "it does not have the form of a kubeconfig"
