"""Parses kubeconfig files as kubectl does. `credentials` turns the result into a connection.

No error here quotes a value from a file, since errors end up in conditions.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypeVar

import msgspec
import yaml
from msgspec import Meta

from dispatcher.api import files
from dispatcher.api.documents import Json
from dispatcher.api.multikueue import Exec

MAX_BYTES = 256 << 10

_PATHS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")
# YAML reads these as numbers if they are unquoted digits.
_TEXTS = ("namespace", "token", "username", "password")


class BadKubeconfig(Exception):
    pass


class _Part(msgspec.Struct, rename="kebab", omit_defaults=True):
    pass


class ClusterEntry(_Part):
    server: str
    certificate_authority: str = ""
    certificate_authority_data: str = ""
    insecure_skip_tls_verify: bool = False
    tls_server_name: Annotated[str, Meta(pattern=r"^([\w:-]{1,63}(\.[\w-]{1,63})*)?$")] = ""
    proxy_url: str = ""
    extensions: list[Json] | None = None

    def for_plugin(self) -> Json:
        """Return what an exec plugin that asks for it is told of the cluster."""
        told: Json = msgspec.to_builtins(self)
        for each in told.pop("extensions", ()):
            if each.get("name") == "client.authentication.k8s.io/exec":
                told["config"] = each.get("extension")
        return told


class UserEntry(_Part):
    token: str = ""
    token_file: str = msgspec.field(default="", name="tokenFile")
    client_certificate: str = ""
    client_certificate_data: str = ""
    client_key: str = ""
    client_key_data: str = ""
    username: str = ""
    password: str = ""
    exec: Exec | None = None
    auth_provider: Json | None = None


class _Context(_Part):
    cluster: str
    user: str = ""
    namespace: str = ""


class _File(_Part):
    current_context: str = ""
    contexts: list[Json] = []
    clusters: list[Json] = []
    users: list[Json] = []


class SelectedContext(NamedTuple):
    cluster: ClusterEntry
    user: UserEntry
    namespace: str


P = TypeVar("P", bound=_Part)


def with_token(name: str, cluster: Json, token: str) -> str:
    return yaml.safe_dump(with_one_context(name, cluster, {"token": token}))


def with_one_context(name: str, cluster: Json, user: Json) -> Json:
    return {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": name,
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        "clusters": [{"name": name, "cluster": {k: v for k, v in cluster.items() if v}}],
        "users": [{"name": name, "user": user}],
    }


def first_document(source: bytes, largest: int = MAX_BYTES) -> Any:
    """Return the only document that kubectl reads."""
    try:
        return next(iter(files.documents(source, largest)), {})
    except files.BadFile as error:
        raise BadKubeconfig(str(error)) from None


def select(
    documents: Mapping[Path, Any], name: str | None = None, forbidden: Sequence[str] = ()
) -> SelectedContext:
    """Return the named or the current context. The first file that defines an entry wins.

    A worker's kubeconfig, which has `forbidden` fields, may also leave its only context unnamed.
    """
    parsed = {path: _convert(each, _File, "the kubeconfig") for path, each in documents.items()}
    contexts = [entry.get("name") for file in parsed.values() for entry in file.contexts]
    current = (file.current_context for file in parsed.values())
    only = contexts[0] if forbidden and len(contexts) == 1 else None
    chosen = name or next(filter(None, current), only)
    if not chosen or chosen not in contexts:
        raise BadKubeconfig(
            f"it has no context {name}" if name else "current-context is not set to any context"
        )

    def entry(kind: str, entry_name: object, wanted: type[P]) -> P | None:
        for path, file in parsed.items():
            for each in getattr(file, f"{kind}s"):
                if each.get("name") == entry_name:
                    return _parse_entry(kind, each.get(kind), wanted, path, forbidden)
        return None

    context = entry("context", chosen, _Context)
    if not (context and (cluster := entry("cluster", context.cluster, ClusterEntry))):
        raise BadKubeconfig("context.cluster names no entry of clusters")
    user = entry("user", context.user, UserEntry) or UserEntry()
    return SelectedContext(cluster, user, context.namespace or "default")


def _parse_entry(
    kind: str, fields: Any, wanted: type[P], file: Path, forbidden: Sequence[str]
) -> P:
    if isinstance(fields, dict):
        for field in filter(fields.get, forbidden):
            raise BadKubeconfig(
                f"{kind}.{field} is not allowed: use an inline CA, token or client certificate"
            )
        paths = {key: str(file.parent / str(fields[key])) for key in _PATHS if fields.get(key)}
        numbers = {key: str(fields[key]) for key in _TEXTS if type(fields.get(key)) is int}
        fields = fields | paths | numbers
    return _convert(fields, wanted, kind)


def _convert(value: Any, wanted: type[P], what: str) -> P:
    try:
        return msgspec.convert(value, wanted)
    except (msgspec.ValidationError, UnicodeError) as error:
        cause = "it is not valid Unicode" if isinstance(error, UnicodeError) else error
        raise BadKubeconfig(f"{what} is malformed: {cause}") from None
