"""Resolves a trusted kubeconfig as kubectl would: merges its files, and runs its plugins."""

import os
import sys
import tempfile
from pathlib import Path

import anyio
from kubernetes_asyncio.client import Configuration
from kubernetes_asyncio.config import ConfigException, kube_config

from dispatcher.api.documents import Json, dig
from dispatcher.api.meta import encode
from dispatcher.kube.kubeconfig import BadKubeconfig, Resolved, first_document

_LARGEST = 16 << 20


async def resolve(paths: str, context: str | None) -> Resolved:
    settings = Configuration()
    try:
        # The library writes inline keys to files.
        with tempfile.TemporaryDirectory() as scratch:
            loader = _loader(paths, context, scratch)
            await loader.load_and_set(settings)
            authority, certificate, key = map(
                _content, (settings.ssl_ca_cert, settings.cert_file, settings.key_file)
            )
    except (BadKubeconfig, ConfigException, OSError) as error:
        raise BadKubeconfig(" ".join(str(error).split())) from None
    except Exception:
        raise BadKubeconfig("it does not have the form of a kubeconfig") from None
    finally:
        kube_config._cleanup_temp_files()
    return Resolved(
        server=str(settings.host),
        authority=authority,
        certificate=certificate,
        key=key,
        verified=bool(settings.verify_ssl),
        server_name=settings.tls_server_name and str(settings.tls_server_name),
        proxy=settings.proxy and str(settings.proxy),
        context=str(dig(loader.current_context, "name")),
        namespace=str(dig(loader.current_context, "context.namespace") or "default"),
        authorization=getattr(loader, "token", None),
        expiry=getattr(loader, "exec_plugin_expiry", None),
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


def _content(path: str | None) -> bytes:
    return Path(path).read_bytes() if path else b""


if __name__ == "__main__":
    try:
        sys.stdout.buffer.write(encode(anyio.run(resolve, sys.argv[1], sys.argv[2] or None)))
    except BadKubeconfig as refusal:
        sys.stdout.buffer.write(encode(str(refusal)))
