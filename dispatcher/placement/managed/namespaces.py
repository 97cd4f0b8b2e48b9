"""Decides the writes that give a team its place on a managed worker, and that take it away."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeVar

from dispatcher.api.actions import Create, Delete, Update, Write
from dispatcher.api.core import LimitRange, Namespace, PriorityClass
from dispatcher.api.meta import Key, Metadata, Object
from dispatcher.api.outline import LocalQueueOutline
from dispatcher.api.queues import LocalQueue, LocalQueueSpec
from dispatcher.placement.managed.settings import is_made_by, marked

T = TypeVar("T", bound=Object)

_POD_SECURITY = "pod-security.kubernetes.io/"


class Contents(NamedTuple):
    """One namespace in one cluster."""

    namespace: Namespace | None
    limit_ranges: Sequence[LimitRange]
    local_queues: Sequence[LocalQueue]


def writes(
    pool: str, hub: Contents, worker: Contents, wanted: Key | None = None
) -> Iterator[Write]:
    """Yield what brings a namespace in step. With `wanted`, make it ready for that LocalQueue."""
    is_ours = worker.namespace is not None and is_made_by(worker.namespace, pool)
    if hub.namespace and worker.namespace is None and wanted:
        new = Namespace(metadata=Metadata(hub.namespace.name))
        yield Create(marked(_secured_like(hub.namespace, new), pool))
    elif hub.namespace and worker.namespace and is_ours:
        secured = _secured_like(hub.namespace, worker.namespace)
        yield from [Update(secured)] if secured != worker.namespace else ()
    # In a namespace of the worker's own, a LimitRange would change the worker's own pods.
    is_new = wanted is not None and worker.namespace is None
    yield from _limit_ranges(pool, hub, worker, may_add=is_ours or is_new)
    yield from _left_over(pool, worker.local_queues, hub.local_queues)
    # This comes last, so that no job is admitted before the defaults for its pods are there.
    if wanted and all(each.key != wanted for each in worker.local_queues):
        metadata = Metadata(wanted.name, wanted.namespace)
        yield Create(marked(LocalQueueOutline(metadata=metadata, spec=LocalQueueSpec(pool)), pool))


def _secured_like(original: Namespace, namespace: Namespace) -> Namespace:
    others = {k: v for k, v in namespace.labels.items() if not k.startswith(_POD_SECURITY)}
    levels = {k: v for k, v in original.labels.items() if k.startswith(_POD_SECURITY)}
    return namespace.with_metadata(labels=others | levels)


def _limit_ranges(pool: str, hub: Contents, worker: Contents, may_add: bool) -> Iterator[Write]:
    present = {each.name: each for each in worker.limit_ranges}
    for original in (each for each in hub.limit_ranges if not each.unreadable):
        found = present.get(original.name)
        if found is None and may_add and not (worker.namespace and worker.namespace.deleting):
            metadata = Metadata(original.name, original.namespace)
            yield Create(marked(LimitRange(metadata=metadata, spec=original.spec), pool))
        elif found and found.spec != original.spec and is_made_by(found, pool):
            yield Update(found.but(spec=original.spec))
    yield from _left_over(pool, worker.limit_ranges, hub.limit_ranges)


def _left_over(pool: str, present: Sequence[T], originals: Sequence[T]) -> Iterator[Delete]:
    wanted = {each.name for each in originals}
    for found in present:
        if found.name not in wanted and is_made_by(found, pool) and not found.deleting:
            yield Delete(found)


def class_writes(
    pool: str, original: PriorityClass | None, found: PriorityClass | None, wanted: bool
) -> Iterator[Write]:
    """Yield what brings a PriorityClass in step. A class cannot be edited, so it is replaced."""
    fields = ("value", "preemptionPolicy")
    settings = {field: original.stored().get(field) for field in fields} if original else None
    is_outdated = found is not None and {f: found.stored().get(f) for f in fields} != settings
    if is_replaced := bool(found and is_outdated and is_made_by(found, pool)):
        assert found is not None
        yield Delete(found)
    if original and settings and (is_replaced or (wanted and found is None)):
        # It is never the worker's default, since that would change the worker's own pods.
        yield Create(
            marked(PriorityClass.of({"metadata": {"name": original.name}, **settings}), pool)
        )
