"""Finds the queued job that an object was created for. Such an object is not queued again."""

from dispatcher.api.meta import Key, Object
from dispatcher.control.context import Context
from dispatcher.jobs import kinds
from dispatcher.jobs.base import Job


async def parent_of(context: Context, namespace: str, child: Object) -> Job | None:
    """Return the job that an object names as its controller, if it exists and could make it."""
    kind, owner, config = kinds.parent_kind(child), child.owner, context.config
    if not (kind and owner and kind in (*kinds.enabled(config), *kinds.intermediate(config))):
        return None
    key, store = Key(namespace, owner.name), context.caches.store_of(owner)
    parent = None if store is None else store.get(key)
    if parent is None or parent.uid != owner.uid:
        parent = await context.cluster.read(kind, key)
    return parent if parent and parent.uid == owner.uid else None


async def has_queued_ancestor(context: Context, namespace: str, child: Object) -> bool:
    """True if a queued job owns the object, directly or through other jobs."""
    while parent := await parent_of(context, namespace, child):
        queued = parent.queue or context.config.manage_jobs_without_queue_name
        if queued and parent.resource.kind in context.caches.jobs:
            return True
        child = parent
    return False
