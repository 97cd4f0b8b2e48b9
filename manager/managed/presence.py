"""Finds out whether a managed worker has an object of its own that the hub cannot send."""

from collections import Counter

from dispatcher.api.core import Namespace, SecretName
from dispatcher.api.meta import Metadata, Object
from dispatcher.backoff import Backoff
from dispatcher.jobs.prerequisites import Need
from dispatcher.kube.client import Client
from dispatcher.kube.cluster import Cluster
from dispatcher.kube.errors import Forbidden
from dispatcher.placement.managed.settings import NOT_THE_HUBS, is_made_by
from manager.managed.sources import HubSources

_RECHECK = Backoff(1, 10)
# Many missing objects are each looked for less often, so that they come to no more than this.
_CALLS_PER_SECOND = 5


async def look_for(worker: Client, need: Need) -> Object | None:
    """Return an object's metadata. Of a Secret that is not the hub's, only the name is known."""
    if need.kind is not SecretName:
        return await worker.get(need.kind, need.key)
    try:
        return await worker.peek(SecretName, need.key)
    except Forbidden as refusal:
        if NOT_THE_HUBS not in str(refusal):
            raise
        return SecretName(metadata=Metadata(need.key.name, need.key.namespace))


class Presence:
    """Such objects cannot be watched, so each is polled for as long as a job waits with it."""

    def __init__(self, cluster: str, pool: str, worker: Cluster, sources: HubSources) -> None:
        self._pool = pool
        self._worker = worker
        self._sources = sources
        self._present: dict[Need, bool] = {}
        self._looks: Counter[Need] = Counter()
        self._queue = worker.controllers.add(
            f"worker {cluster}: presence", self._look, 2, lambda need: need.key.namespace
        )

    def has(self, need: Need) -> bool:
        """Return what is known. The first question starts the polling."""
        if need not in self._present:
            self._present[need] = False
            self._queue.enqueue(need)
        return self._present[need]

    async def _look(self, need: Need) -> None:
        if not (self._sources.waiting_for(need) and self._sources.why_not_copied(need)):
            self._present.pop(need, None)
            self._looks.pop(need, None)
            return
        has_namespace = self._worker.cache(Namespace).named(need.key.namespace) is not None
        found = await look_for(self._worker.client, need) if has_namespace else None
        is_present = found is not None and not is_made_by(found, self._pool)
        if is_present != self._present.get(need):
            self._present[need] = is_present
            self._sources.notify(need)
        self._looks[need] += 1
        spread = len(self._present) / _CALLS_PER_SECOND
        self._queue.enqueue_after(need, max(_RECHECK.seconds(self._looks[need], need), spread))
