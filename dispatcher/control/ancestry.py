"""What a job's operator creates for it is not queued again: the job's Workload covers it."""

from dispatcher.api.meta import Key, Object
from dispatcher.control.context import Context
from dispatcher.jobs.base import Job
from dispatcher.jobs.pod import PodJob
from dispatcher.kube.store import Store

# Far more than any operator nests. Owner references can form a loop.
_MOST_GENERATIONS = 8


def parents_cache(context: Context, child: Object) -> Store[Job] | None:
    """That of the child's controller, if this is a kind whose Workload covers its children."""
    store = context.caches.store_of(child.owner)
    return None if store is None or store.kind is PodJob else store


async def has_queued_ancestor(context: Context, namespace: str, child: Object) -> bool:
    for _ in range(_MOST_GENERATIONS):
        store = parents_cache(context, child)
        if store is None or child.owner is None:
            return False
        key = Key(namespace, child.owner.name)
        parent = store.get(key) or await context.cluster.read(store.kind, key)
        # Without its parent the child is about to be deleted, and needs no quota.
        if parent is None or parent.queue or context.config.manage_jobs_without_queue_name:
            return True
        child = parent
    return False
