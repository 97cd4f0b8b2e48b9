"""Applies and finds objects that are given as manifests, of kinds that have no type here."""

import re
from functools import cache

from dispatcher.api.documents import Json
from dispatcher.api.meta import Key, Object, Resource
from dispatcher.kube.client import Client

_FIELD_MANAGER = "hubq-install"


@cache
def untyped(api_version: str, kind: str, namespaced: bool = True) -> type[Object]:
    """Make a type for a kind whose plural is regular, as those of all that hubq applies are."""
    stem = re.sub("y$", "i", kind.lower())
    plural = stem + ("es" if stem.endswith(("s", "i")) else "s")
    return type(kind, (Object,), {"resource": Resource(api_version, kind, plural, namespaced)})


def kind_of(manifest: Json) -> type[Object]:
    return untyped(manifest["apiVersion"], manifest["kind"], "namespace" in manifest["metadata"])


def describe(manifest: Json) -> str:
    return f"{manifest['kind']} {_key(manifest)}"


def labelled(manifest: Json, labels: dict[str, str]) -> Json:
    metadata = manifest["metadata"]
    return manifest | {"metadata": metadata | {"labels": metadata.get("labels", {}) | labels}}


async def apply(client: Client, manifest: Json, field_manager: str = _FIELD_MANAGER) -> None:
    await client.apply(kind_of(manifest).resource, manifest, field_manager)


async def review(client: Client, group: str, kind: str, spec: Json) -> Json:
    """Ask the server a question, such as a TokenReview, and return the answer's status."""
    question = untyped(f"{group}.k8s.io/v1", kind, namespaced=False).of({"spec": spec})
    answer: Json = (await client.create(question)).stored().get("status", {})
    return answer


async def is_allowed(client: Client, spec: Json) -> bool:
    """Ask whether the user in `spec` may do something, or the caller if it names none."""
    kind = "SubjectAccessReview" if "user" in spec else "SelfSubjectAccessReview"
    return (await review(client, "authorization", kind, spec)).get("allowed") is True


async def find(client: Client, manifest: Json) -> Object | None:
    return await client.get(kind_of(manifest), _key(manifest))


def _key(manifest: Json) -> Key:
    return Key(manifest["metadata"].get("namespace", ""), manifest["metadata"]["name"])
