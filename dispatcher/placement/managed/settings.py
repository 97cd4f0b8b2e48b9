"""Reads a worker's settings, and marks what a hub makes there besides copies and jobs."""

import hashlib
import re
from typing import NamedTuple, Self, TypeVar

from dispatcher.api import names
from dispatcher.api.meta import DNS_LABEL, Object

T = TypeVar("T", bound=Object)

# A hub never uses the first. It uses the second only if `--namespaces` names it in full.
SYSTEM_PREFIXES = ("kube-", "openshift-")
SYSTEM_SUFFIX = "-system"
# A worker's admission policy refuses a hub with these words if an object is someone else's.
NOT_THE_HUBS = "the hub may touch only the objects that it has made"

_MAX_NAMESPACES = 2000


class AllowedNamespaces(NamedTuple):
    """With neither names nor prefixes, all but the system's are allowed."""

    names: tuple[str, ...] = ()
    prefixes: tuple[str, ...] = ()

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parse names with commas between them, where `a-*` is a prefix. It raises ValueError."""
        entries = sorted({each.strip() for each in text.split(",")} - {""})
        if len(entries) > _MAX_NAMESPACES:
            raise ValueError(f"it has more than {_MAX_NAMESPACES} names: use a prefix, like team-*")
        for entry in entries:
            if len(entry) > 63 or not re.fullmatch(DNS_LABEL, re.sub(r"\*$", "x", entry)):
                raise ValueError(f"{entry[:100]!r} is not a namespace, or a prefix like team-*")
            if entry.startswith(SYSTEM_PREFIXES):
                raise ValueError(f"{entry} is a system namespace, which a hub never uses")
        prefixes = tuple(each[:-1] for each in entries if each.endswith("*"))
        return cls(tuple(each for each in entries if not each.endswith("*")), prefixes)

    def allows(self, namespace: str) -> bool:
        if namespace in self.names:
            return True
        is_system = namespace.startswith(SYSTEM_PREFIXES) or namespace.endswith(SYSTEM_SUFFIX)
        return not is_system and (not any(self) or namespace.startswith(self.prefixes))


def is_managed(worker: Object) -> bool:
    annotations = worker.annotations
    return annotations.get(names.MANAGED_WORKER) == "true" and names.LEAVE not in annotations


def suffix_for(hub_id: str, worker: str) -> str:
    """Return a suffix that differs for each hub that shares a worker, and for each name of it."""
    return hashlib.sha256(f"{hub_id}/{worker}".encode()).hexdigest()[:10]


def pool_name(hub_id: str, worker: str) -> str:
    return f"hubq-pool-{suffix_for(hub_id, worker)}"


def marked(new: T, pool: str) -> T:
    return new.with_labels({names.POOL: pool}).with_annotation(names.CREATED_AS, _title(new))


def is_made_by(found: Object, pool: str) -> bool:
    """True if the hub has made the object. A clone has its label too, but another name."""
    named = found.annotations.get(names.CREATED_AS) == _title(found)
    return named and found.labels.get(names.POOL) == pool


def _title(found: Object) -> str:
    return f"{found.namespace}/{found.resource.kind}/{found.name}"
