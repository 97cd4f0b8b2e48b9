"""Anything that people put a queue label on.

Its spec is read and changed by path, so that fields which hubq does not know are kept. Its status
is decoded into a type, which is checked when the object arrives from an API server.
"""

from collections.abc import Mapping
from typing import Any, ClassVar, Self, TypeVar

from msgspec import Raw, ValidationError, convert, json

from dispatcher.api import names
from dispatcher.api.deflation import deflated, is_deflated
from dispatcher.api.documents import Json, dig, put
from dispatcher.api.meta import (
    ABSENT,
    Instant,
    Model,
    Object,
    decode,
    encode,
    members,
    shared,
    shared_entries,
    shared_raw,
)

T = TypeVar("T")

ANY_KIND = "*"
# In a compacted job this stands for each field of the spec that is larger than `_SMALL` bytes. No
# API server sends it, since none escapes a letter.
_ELSEWHERE = Raw(b'"\\u0065lsewhere"')
_SMALL = 64


class ReportedCondition(Model, frozen=True):
    type: str
    status: str = ""
    message: str | None = None


class Status(Model, frozen=True):
    """The fields of a status that hubq decides on. A kind adds its own in a subclass."""

    conditions: tuple[ReportedCondition, ...] | None = None

    def holding(self, type: str) -> ReportedCondition | None:
        return next(
            (c for c in self.conditions or () if (c.type, c.status) == (type, "True")), None
        )


S = TypeVar("S", bound=Status)


class Submission(Object, frozen=True):
    # Its name in the configuration.
    framework: ClassVar[str]
    # The kinds that its controller creates for it, or ANY_KIND, and its name's label on its pods.
    children: ClassVar[tuple[str, ...]] = ("Pod",)
    name_label: ClassVar[str] = ""
    # The kinds that are created for it in the name of one of its pods.
    children_of_pods: ClassVar[tuple[str, ...]] = ()

    # Read the spec with `at`: a compacted job holds only a part of it here.
    spec: Raw = ABSENT
    status: Raw = ABSENT

    @classmethod
    def received(cls, source: bytes | Raw) -> Self:
        found = super().received(source)
        _ = found.reported
        return found

    @classmethod
    def salvaged(cls, source: bytes | Raw, why: str) -> Self:
        return super().salvaged(encode({**members(source), "status": {}}), why)

    def compacted(self) -> Self:
        """Deflate a job that hubq has put its status line on. Its small fields stay at hand."""
        if names.STATUS not in self.annotations:
            return self
        fields = _fields_of(self.spec).items()
        small = {name: _ELSEWHERE if len(part) > _SMALL else part for name, part in fields}
        return self.but(
            metadata=self.metadata.but(
                namespace=shared(self.namespace),
                labels=shared_entries(self.labels),
                annotations=shared_entries(self.annotations),
            ),
            # A raw field is a view of the JSON, and would keep it in memory.
            spec=shared_raw(bytes(memoryview(encode(small)))) if small else ABSENT,
            status=shared_raw(bytes(self.status)) if self.status else ABSENT,
            source=deflated(type(self), self.source),
        )

    def document(self) -> Json:
        return Object.document(self._with_whole_spec())

    def _with_whole_spec(self) -> Self:
        is_partial = is_deflated(self.source) and bytes(_ELSEWHERE) in bytes(self.spec)
        return self.but(spec=members(self._json)["spec"]) if is_partial else self

    @classmethod
    def may_create(cls, kind: str) -> bool:
        return kind in cls.children or ANY_KIND in cls.children

    @property
    def reported(self) -> Status:
        """The status, as this kind's subclass of `Status`."""
        return self.status_as(Status)

    def status_as(self, wanted: type[S]) -> S:
        try:
            return decode(
                self.status if bytes(self.status) not in (b"", b"null") else b"{}", wanted
            )
        except ValidationError as error:
            raise ValidationError(f"status: {error}") from None

    def held(self) -> Self:
        """Return the object as the webhook lets it in, so that no pod runs before it has quota."""
        raise NotImplementedError

    def edited_from(self, old: Self) -> Self:
        """Return an edited object with what hubq needs on it, which a manifest would take off."""
        return self

    @property
    def queue(self) -> str:
        return self.labels.get(names.QUEUE, "")

    def at(self, path: str, default: Any = None) -> Any:
        part, _, rest = path.partition(".")
        source = encode(self.metadata) if part == "metadata" else getattr(self, part)
        field, _, rest = rest.partition(".")
        if field:  # Most paths lead to something small, beside a large template.
            source = _fields_of(source).get(field)
        if part == "spec" and (source == _ELSEWHERE or not field):
            whole = self._with_whole_spec().spec
            source = _fields_of(whole).get(field) if field else whole
        return dig(json.decode(source or b"null"), rest, default)

    def read(self, path: str, wanted: type[T], default: T) -> T:
        """Return a path's value as a checked type, since a webhook sees unvalidated objects."""
        try:
            return convert(self.at(path, default), wanted)
        except ValidationError as error:
            raise ValidationError(f"{path}: {error}") from None

    def but_at(self, changes: Mapping[str, Any]) -> Self:
        """Set values by path, where None removes one. Return `self` if that changes nothing."""
        if all(self.at(path) == value for path, value in changes.items()):
            return self
        document = self.document()
        for path, value in changes.items():
            put(document, path, value)
        return self.revised(document)

    def holding(self, type: str) -> Json | None:
        """Return a true condition with all its fields, so that it can be copied."""
        conditions = self.read("status.conditions", list[Json], [])
        true = (each for each in conditions if each.get("status") == "True")
        return next((each for each in true if each.get("type") == type), None)


def _fields_of(source: bytes | Raw) -> dict[str, Raw]:
    try:
        return members(source or b"{}")
    except ValidationError:
        return {}


def full_title(found: Object) -> str:
    return f"{found.namespace}/{found.title}"


def timestamp(now: Instant) -> str:
    return now.strftime("%Y-%m-%dT%H:%M:%SZ")


def new_condition(type: str, holds: bool, reason: str, message: str, now: Instant) -> Json:
    return {
        "type": type,
        "status": str(holds),
        "reason": reason,
        "message": message,
        "lastTransitionTime": timestamp(now),
    }
