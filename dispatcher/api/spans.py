"""Spans as plain values. Their ids derive from a Workload's UID, so a trace survives restarts."""

import hashlib
import re
from collections.abc import Mapping
from typing import NamedTuple, Self

from dispatcher.api.meta import Instant


class Span(NamedTuple):
    name: str
    trace_id: int
    span_id: int
    parent_id: int
    start: Instant
    end: Instant
    attributes: Mapping[str, str | int]
    error: str


class Position(NamedTuple):
    """A place in a Workload's trace: the path of steps that leads to a span from the root."""

    workload_uid: str
    path: tuple[str, ...] = ()

    @property
    def trace_id(self) -> str:
        digits = self.workload_uid.replace("-", "")
        is_uuid = re.fullmatch("[0-9a-f]{32}", digits)
        return digits if is_uuid else hashlib.blake2b(digits.encode(), digest_size=16).hexdigest()

    def under(self, *steps: object) -> Self:
        return self._replace(path=(*self.path, *map(str, steps)))

    def span(
        self,
        name: str,
        start: Instant,
        end: Instant,
        attributes: Mapping[str, str | int],
        error: str = "",
    ) -> Span:
        parent = self._span_id(self.path[:-1]) if self.path else 0
        prefixed = {f"hubq.{key}": value for key, value in attributes.items()}
        trace_id = int(self.trace_id, 16)
        return Span(name, trace_id, self._span_id(self.path), parent, start, end, prefixed, error)

    def _span_id(self, path: tuple[str, ...]) -> int:
        digest = hashlib.blake2b("\n".join((self.workload_uid, *path)).encode(), digest_size=8)
        return int.from_bytes(digest.digest())
