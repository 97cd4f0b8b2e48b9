"""The caches of one cluster's jobs, by kind. A job of several objects is put together here."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import count
from typing import Any

from dispatcher.api.meta import Key
from dispatcher.jobs import kinds
from dispatcher.jobs.base import Job
from dispatcher.jobs.composite import Composite, Member
from dispatcher.jobs.pod import PodJob
from dispatcher.jobs.submission import Submission
from dispatcher.kube.client import EVERYTHING, Scope
from dispatcher.kube.cluster import Cluster
from dispatcher.kube.errors import NotFound, Refused
from dispatcher.kube.store import Store
from dispatcher.kube.watcher import Watcher


class JobStores(Mapping[str, Store[Job]]):
    """The keys are qualified kinds."""

    def __init__(
        self,
        cluster: Cluster,
        job_kinds: Iterable[type[Job]],
        scope: Scope = EVERYTHING,
        tolerating: type[Refused] = NotFound,
    ) -> None:
        self.kinds = tuple(job_kinds)
        self._cluster = cluster
        self._composites = [each for each in self.kinds if issubclass(each, Composite)]
        self._members: defaultdict[tuple[type[Job], Key], dict[str, Member]] = defaultdict(dict)
        self._versions = count(1)
        for kind in kinds.stored(self.kinds):
            labels = {**scope.labels, **getattr(kind, "watched", {})}
            cluster.watch(kind, scope._replace(labels=labels), tolerating=tolerating)
        derived = {*self._composites, PodJob}
        self._stores: dict[str, Store[Job]] = {
            kind.resource.qualified_kind: Store(kind) if kind in derived else cluster.cache(kind)
            for kind in self.kinds
        }
        if PodJob in cluster.watchers:
            cluster.cache(PodJob).listen(self._on_pod)
        for composite in self._composites:
            if composite.parent_kind:
                cluster.cache(composite.parent_kind).listen(partial(self._on_parent, composite))

    def __getitem__(self, kind: str) -> Store[Job]:
        return self._stores[kind]

    def get(self, kind: str, default: None = None) -> Store[Job] | None:  # type: ignore[override]
        return self._stores.get(kind)

    def __iter__(self) -> Iterator[str]:
        return iter(self._stores)

    def __len__(self) -> int:
        return len(self._stores)

    def watchers_of(self, kind: str) -> list[Watcher[Any]]:
        found = [self[kind].kind] if kind in self._stores else []
        return [self._cluster.watchers[each] for each in kinds.stored(found)]

    async def read(self, kind_name: str, key: Key) -> Job | None:
        """Read all of a job from the server, and update the caches."""
        cluster, kind = self._cluster, self[kind_name].kind
        if not issubclass(kind, Composite):
            found = await cluster.read(kind, key)
            return None if isinstance(found, PodJob) and self._place_of(found) else found
        parent = None
        if kind.parent_kind:
            parent = await cluster.read(kind.parent_kind, kind.parent_key(key))
        if parent or not kind.parent_kind:
            scope = Scope(key.namespace, labels=PodJob.watched | kind.member_labels(key))
            cached = [each.pod for each in self._members.get((kind, key), {}).values()]
            await cluster.read_all(PodJob, scope, cached)
        if parent and cluster.cache(type(parent)).get(parent.key) is None:
            return kind.of_parts(key, parent, ())  # It lacks the labels that are watched.
        return self[kind_name].get(key)

    def _place_of(self, pod: PodJob) -> tuple[type[Composite], Key] | None:
        return kinds.place_of(pod, self._composites)

    def _on_pod(self, old: PodJob | None, new: PodJob | None) -> None:
        before, after = (self._place_of(each) if each else None for each in (old, new))
        if old and before:
            del self._members[before][old.name]
        if new and after:
            self._members[after][new.name] = after[0].member_for(new)
        if (changed := new or old) and (lone := self._stores.get(PodJob.resource.kind)) is not None:
            lone.put(changed.key, None if after else new)
        for place in dict.fromkeys(filter(None, (before, after))):
            self._assemble(*place)

    def _on_parent(self, kind: type[Composite], *states: Submission | None) -> None:
        for key in dict.fromkeys(key for each in states if each for key in kind.keys_in(each)):
            self._assemble(kind, key)

    def _assemble(self, kind: type[Composite], key: Key) -> None:
        members = sorted(self._members[kind, key].values(), key=_age)
        if not members:
            del self._members[kind, key]
        parents = self._cluster.cache(kind.parent_kind) if kind.parent_kind else None
        parent = None if parents is None else parents.get(kind.parent_key(key))
        job = kind.of_parts(key, parent, tuple(members))
        # Each state gets a version of its own, as no server gives it one.
        versioned = job and job.with_metadata(resource_version=str(next(self._versions)))
        self[kind.resource.qualified_kind].put(key, versioned)


def _age(member: Member) -> tuple[object, str]:
    return member.pod.metadata.creation_timestamp, member.pod.name
