"""Defines the parts that all Kubernetes objects have, and converts objects to and from JSON."""

from contextlib import suppress
from datetime import datetime
from functools import cache, lru_cache
from typing import Annotated, Any, ClassVar, NamedTuple, Protocol, Self, TypeVar, cast

import msgspec
from msgspec import Meta
from msgspec.structs import force_setattr, replace

from dispatcher.api.deflation import inflated, is_deflated
from dispatcher.api.documents import Json, carry_over
from dispatcher.api.duration import Duration
from dispatcher.api.quantity import Quantity

Instant = Annotated[datetime, Meta(tz=True)]
DNS_LABEL = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"
DNS_NAME = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$"

T = TypeVar("T")
# No two kinds of these groups share a name, and stored records name them without their group.
_BUILT_IN_GROUPS = frozenset(
    (
        *("", "apps", "batch", "hubq.dev", "kueue.x-k8s.io", "jobset.x-k8s.io", "ray.io"),
        *("kubeflow.org", "trainer.kubeflow.org", "sparkoperator.k8s.io"),
        *("leaderworkerset.x-k8s.io", "workload.codeflare.dev"),
    )
)
# A raw field is left out of the JSON only while it holds the very object that is its default.
ABSENT = msgspec.Raw()


def schema(**keywords: Any) -> Meta:
    """Add OpenAPI keywords to a field's CRD.

    The API server enforces them, and decoding does not.
    """
    return Meta(extra_json_schema=keywords)


def keyed_by(*keys: str, **keywords: Any) -> Meta:
    """Mark a list as one that server-side apply merges item by item."""
    return schema(
        **{"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": list(keys)}, **keywords
    )


def rules(**by_message: str) -> Meta:
    """Add CEL rules to a field's CRD. Each keyword is a message, with underscores for spaces."""
    checks = [{"rule": rule, "message": why.replace("_", " ")} for why, rule in by_message.items()]
    return schema(**{"x-kubernetes-validations": checks})


Name = Annotated[str, schema(maxLength=253, pattern=DNS_NAME)]
Count = Annotated[int, schema(minimum=0, format="int32")]
Immutable = rules(is_immutable="self == oldSelf")


class Model(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True, gc=False):
    def but(self, **changes: Any) -> Self:
        return replace(self, **changes)


class Key(NamedTuple):
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name


def _qualified(kind: str, api_version: str) -> str:
    group = api_version.rpartition("/")[0]
    return kind if group in _BUILT_IN_GROUPS else f"{kind}.{group}"


class Resource(NamedTuple):
    api_version: str
    kind: str
    plural: str
    namespaced: bool = True

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    @property
    def version(self) -> str:
        return self.api_version.rpartition("/")[2]

    @property
    def qualified_kind(self) -> str:
        """A name that no other kind has, such as `Job` or `Job.batch.volcano.sh`."""
        return _qualified(self.kind, self.api_version)


class OwnerReference(Model, frozen=True):
    api_version: str
    kind: str
    name: str
    uid: str
    controller: bool = False
    block_owner_deletion: bool = False

    def is_a(self, resource: Resource) -> bool:
        return self.kind == resource.kind and self.api_version.rpartition("/")[0] == resource.group

    @property
    def qualified_kind(self) -> str:
        return _qualified(self.kind, self.api_version)


class Metadata(Model, frozen=True):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    creation_timestamp: Instant | None = None
    deletion_timestamp: Instant | None = None
    deletion_grace_period_seconds: int | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    finalizers: tuple[str, ...] = ()
    owner_references: tuple[OwnerReference, ...] = ()


class Object(Model, frozen=True, kw_only=True):
    """A typed view of the fields that hubq uses, over the JSON that the server sent."""

    resource: ClassVar[Resource]
    # Whether to ask the server for no more than the metadata, in lists and watches.
    metadata_only: ClassVar[bool] = False

    metadata: Metadata = Metadata()
    source: bytes = msgspec.field(default=b"", name="$source")
    # Why part of the stored object is missing from this view. Such a view cannot be written.
    unreadable: str = msgspec.field(default="", name="$unreadable")

    @classmethod
    def parse(cls, source: bytes) -> Self:
        parsed = decode(source, cls)
        force_setattr(parsed, "source", source)
        return parsed

    @classmethod
    def received(cls, source: bytes | msgspec.Raw) -> Self:
        """Parse an object from a server, and drop `managedFields`, which are half of its size."""
        parts = {name: part for name, part in members(source).items() if name[:1] != "$"}
        metadata = members(parts.get("metadata", b"{}"))
        metadata.pop("managedFields", None)
        # The bytes are copied, since the encoder leaves spare room in what it returns.
        return cls.parse(bytes(memoryview(encode({**parts, "metadata": metadata}))))

    @classmethod
    def salvaged(cls, source: bytes | msgspec.Raw, why: str) -> Self:
        """Parse the readable fields of an object that `received` has refused."""
        readable = _readable_fields(decode(source, Json), cls)
        return cls.received(encode(readable)).but(unreadable=why)

    @classmethod
    def of(cls, document: Json) -> Self:
        return cls.parse(encode(document))

    def compacted(self) -> Self:
        """Return the object as a cache should hold it. It behaves the same, but for `source`."""
        return self

    def as_read(self) -> Self:
        """Return the object without this view's changes."""
        return self.parse(self._json)

    def stored(self) -> Json:
        """Return the whole object as it was read."""
        return decode(self._json, Json)

    @property
    def _json(self) -> bytes:
        return inflated(self.source) if is_deflated(self.source) else self.source or b"{}"

    def document(self) -> Json:
        """Return the whole object, with this view's changes."""
        before = decode(self._json, type(self))._modelled() if self.source else {}
        document: Json = carry_over(self.stored(), before, self._modelled())
        return document | {"apiVersion": self.resource.api_version, "kind": self.resource.kind}

    def revised(self, document: Json) -> Self:
        """Return a changed view of the same stored object, from an edited `document()`."""
        return self.of(document).but(source=self.source)

    def _modelled(self) -> Json:
        view = decode(encode(self.but(source=b"")), Json)
        view.pop("$source", None)
        return view

    @property
    def name(self) -> str:
        return self.metadata.name

    @property
    def namespace(self) -> str:
        return self.metadata.namespace

    @property
    def uid(self) -> str:
        return self.metadata.uid

    @property
    def key(self) -> Key:
        return Key(self.metadata.namespace, self.metadata.name)

    @property
    def title(self) -> str:
        return f"{self.resource.qualified_kind}/{self.metadata.name}"

    @property
    def labels(self) -> dict[str, str]:
        return self.metadata.labels

    @property
    def annotations(self) -> dict[str, str]:
        return self.metadata.annotations

    @property
    def deleting(self) -> bool:
        return self.metadata.deletion_timestamp is not None

    @property
    def owner(self) -> OwnerReference | None:
        return next((ref for ref in self.metadata.owner_references if ref.controller), None)

    def as_owner(self) -> OwnerReference:
        api_version, kind, *_ = self.resource
        return OwnerReference(
            api_version, kind, self.name, self.uid, controller=True, block_owner_deletion=True
        )

    def with_metadata(self, **changes: Any) -> Self:
        return self.but(metadata=self.metadata.but(**changes))

    def with_annotation(self, key: str, value: str) -> Self:
        return self.with_metadata(annotations=self.annotations | {key: value})

    def without_annotation(self, key: str) -> Self:
        kept = {name: value for name, value in self.annotations.items() if name != key}
        return self.with_metadata(annotations=kept)

    def with_labels(self, labels: dict[str, str]) -> Self:
        return self.with_metadata(labels=self.labels | labels)

    def with_finalizer(self, finalizer: str) -> Self:
        if finalizer in self.metadata.finalizers:
            return self
        return self.with_metadata(finalizers=(*self.metadata.finalizers, finalizer))

    def without_finalizer(self, finalizer: str) -> Self:
        kept = tuple(held for held in self.metadata.finalizers if held != finalizer)
        return self.with_metadata(finalizers=kept)


class _Identity(Protocol):
    def __call__(self, value: T, /) -> T: ...


def _readable_fields(document: Json, shape: type[Model]) -> Json:
    kept = {}
    for field in msgspec.structs.fields(shape):
        value = document.get(field.encode_name)
        if isinstance(value, dict) and isinstance(field.type, type(Model)):
            value = _readable_fields(value, field.type)
        with suppress(msgspec.ValidationError):
            decode(encode(value), field.type)
            kept[field.encode_name] = value
    return {name: value for name, value in kept.items() if value is not None}


@lru_cache(maxsize=4096, typed=True)
def _remembered(value: object) -> object:
    return value


# It interns a value, since many objects hold the same long text.
shared = cast(_Identity, _remembered)
shared_raw = lru_cache(maxsize=1024)(msgspec.Raw)
# It interns a LocalQueue's key, which each of its jobs and each worker holds.
queue_key = lru_cache(maxsize=16384)(Key)


def shared_entries(entries: dict[str, str]) -> dict[str, str]:
    """Intern labels or annotations. Nobody changes those in place."""
    return _with_entries(*entries.items())


@lru_cache(maxsize=4096)
def _with_entries(*entries: tuple[str, str]) -> dict[str, str]:
    return {shared(key): shared(text) for key, text in entries}


def decode_scalar(wanted: type, value: Any) -> Any:
    if issubclass(wanted, Duration):
        return wanted.parse(str(value))
    return Quantity(value)


def encode_scalar(value: Any) -> Any:
    return value.spelling if isinstance(value, Quantity) else str(value)


@cache
def _decoder(wanted: Any) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(wanted, dec_hook=decode_scalar)


def decode(source: bytes | str | msgspec.Raw, wanted: type[T]) -> T:
    decoded: T = _decoder(wanted).decode(source)  # type: ignore[arg-type]
    return decoded


members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
encode = msgspec.json.Encoder(enc_hook=encode_scalar).encode


def raw(value: Any) -> msgspec.Raw:
    return msgspec.Raw(encode(value))


def plain(value: Any) -> Any:
    """Convert a value to dictionaries, lists and scalars."""
    return msgspec.json.decode(encode(value))
