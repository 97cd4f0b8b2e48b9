"""Finds the queued job that an object was created for. Such an object is not queued again."""

from dispatcher.api import names
from dispatcher.api.meta import Key, Object
from dispatcher.control.context import Context
from dispatcher.jobs import kinds
from dispatcher.jobs.deployment import ReplicaSet
from dispatcher.jobs.leaderworkerset import LWS_LABEL
from dispatcher.jobs.pod import PodJob
from dispatcher.jobs.submission import Submission

# An AppWrapper of a TrainJob has the longest chain, of five. Owners can also form a circle.
_MAX_DEPTH = 8


class Owners:
    def __init__(self, context: Context) -> None:
        self._cluster, self._config = context.cluster, context.config
        self._queued = kinds.parents(context.config)
        self._kinds = [*self._queued, *kinds.intermediate(context.config)]

    async def parent_of(self, namespace: str, child: Object) -> Submission | None:
        """Return the object's controller, if that exists and is of a kind that could make it."""
        owner = child.owner
        kind = next((each for each in self._kinds if owner and owner.is_a(each.resource)), None)
        if not (owner and kind and self._could_make(kind, child)):
            return None
        key, watcher = Key(namespace, owner.name), self._cluster.watchers.get(kind)
        parent: Submission | None = watcher.store.get(key) if watcher else None
        if parent is None or parent.uid != owner.uid:
            parent = await self._cluster.read(kind, key)
        return parent if parent and parent.uid == owner.uid else None

    async def has_queued_ancestor(self, namespace: str, child: Object) -> bool:
        """True if a queued job owns the object, directly or through others."""
        through_pod = ""
        for _ in range(_MAX_DEPTH):
            if (parent := await self.parent_of(namespace, child)) is None:
                break
            if isinstance(parent, PodJob):
                through_pod = child.resource.kind
            elif self._is_queued(parent) and through_pod in ("", *parent.children_of_pods):
                return True
            child = parent
        return False

    def _is_queued(self, parent: Submission) -> bool:
        is_wanted = parent.queue or self._config.manage_jobs_without_queue_name
        return type(parent) in self._queued and bool(is_wanted)

    def _could_make(self, kind: type[Submission], child: Object) -> bool:
        """Pods and ReplicaSets own much, so they count only for an object with a job's marks."""
        if kind is PodJob:
            return names.WORKLOAD_UID in child.labels or LWS_LABEL in child.labels
        is_started = kind is not ReplicaSet or names.WORKLOAD_UID in child.labels
        return is_started and kind.may_create(child.resource.kind)
