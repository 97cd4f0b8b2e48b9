"""Resolves a trusted kubeconfig as kubectl would: merges its files, and runs its plugins."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import anyio
import msgspec
from kubernetes_asyncio.client import Configuration
from kubernetes_asyncio.config import ConfigException, kube_config

from dispatcher.api.documents import Json, dig
from dispatcher.api.meta import decode, encode
from dispatcher.kube.exec_plugin import Exec, ExecCredential, Issued, exec_info
from dispatcher.kube.kubeconfig import BadKubeconfig, Resolved, first_document

_MAX_TRUSTED_BYTES = 16 << 20


async def resolve(paths: str, context: str | None) -> Resolved:
    settings = Configuration()
    try:
        # The library writes inline keys to files.
        with tempfile.TemporaryDirectory() as scratch:
            loader = _loader(paths, context, scratch)
            # The library would hide a plugin's prompts, and read a token file only once.
            user = loader._user.value if loader._user else {}
            plugin, token_file = user.pop("exec", None), user.pop("tokenFile", "")
            await loader.load_and_set(settings)
            if token_file and loader._user is not None:
                token_file = str(Path(loader._user.path or "").parent.absolute() / token_file)
                _content(token_file)  # so that a wrong path is reported at once
            issued = await _run(plugin, loader._cluster) if plugin else Issued()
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
        certificate=issued.client_certificate_data.encode() or certificate,
        key=issued.client_key_data.encode() or key,
        verified=bool(settings.verify_ssl),
        server_name=settings.tls_server_name and str(settings.tls_server_name),
        proxy=settings.proxy and str(settings.proxy),
        context=str(dig(loader.current_context, "name")),
        namespace=str(dig(loader.current_context, "context.namespace") or "default"),
        authorization=f"Bearer {issued.token}" if issued.token else getattr(loader, "token", None),
        expiry=issued.expiration_timestamp,
        token_file=token_file,
    )


async def _run(entry: Json, cluster: kube_config.ConfigNode | None) -> Issued:
    """Run an exec plugin with our standard input and error, on which it may ask for a login."""
    plugin = msgspec.convert(entry, Exec)
    interactive = entry.get("interactiveMode") != "Never" and os.isatty(0)
    environment = {each.name: each.value for each in plugin.env or ()} | exec_info(
        plugin, cluster.value if cluster else {}, interactive
    )
    done = await anyio.run_process(
        [plugin.command, *(plugin.args or ())],
        stdin=0 if interactive else subprocess.DEVNULL,
        stderr=None,
        env=os.environ | environment,
        check=False,
    )
    if done.returncode:
        raise BadKubeconfig(f"its exec plugin {plugin.command} exited with {done.returncode}")
    try:
        return decode(done.stdout, ExecCredential).status
    except msgspec.DecodeError:
        raise BadKubeconfig(f"its exec plugin {plugin.command} printed no ExecCredential") from None


def _loader(paths: str, context: str | None, scratch: str) -> kube_config.KubeConfigLoader:
    """Of several files, the first to name something wins."""
    listed = (Path(path).expanduser() for path in paths.split(os.pathsep) if path)
    files = {
        path: first_document(path.read_bytes(), _MAX_TRUSTED_BYTES)
        for path in listed
        if path.exists()
    }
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
