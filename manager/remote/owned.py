"""Finds this hub's objects on one worker, by the UID of their Workload."""

from collections import Counter
from collections.abc import Collection
from typing import Any

from dispatcher.api import names
from dispatcher.api.meta import Key, Object
from dispatcher.api.workload import Workload
from dispatcher.jobs.base import Job
from dispatcher.kube.store import Index, Store
from dispatcher.placement.cycle import migration
from dispatcher.placement.cycle.copies import Ownership, is_ours, ownership_of
from dispatcher.placement.cycle.state import INHERITED
from manager.remote.hub import Hub


class OwnedObjects:
    """What Kueue left is the hub's too, if it names a Workload here or a copy that is marked."""

    def __init__(
        self,
        name: str,
        hub: Hub,
        copies: Store[Workload],
        jobs: Collection[Store[Job]],
    ) -> None:
        self._name = name
        self._origin = hub.identity.origin
        self._hub = hub
        self._all_copies = copies
        self._copies = copies.index(self._marked_for)
        self._left_copies = copies.index(self._left_for)
        self._jobs = [store.index(self._marked_for) for store in jobs]
        self._left_jobs = [store.index(self._left_for) for store in jobs]
        self._left: list[Index[Key, Any]] = [self._left_copies, *self._left_jobs]
        # These are counted apart from the indexes, since most workers have nothing of a Workload.
        self._marks: Counter[str] = Counter()
        self._unmarked = 0
        # The clone of an unsigned job can be told from it only while the hub has the Workload.
        self._others: set[str] = set()
        stores: list[Store[Any]] = [copies, *jobs]
        for store in stores:
            store.listen(self._count)

    def _count(self, old: Object | None, new: Object | None) -> None:
        if old and (new is None or new.labels != old.labels):
            self._others.discard(old.uid)
        for remote, step in ((new, 1), (old, -1)):
            self._unmarked += step * len(self._left_for(remote)) if remote else 0
            for uid in self._marked_for(remote) if remote else ():
                self._marks[uid] += step
                if not self._marks[uid]:
                    del self._marks[uid]

    def of(self, uid: str) -> tuple[tuple[Workload, ...], tuple[Job, ...]]:
        if uid not in self._marks and not self._unmarked:
            return (), ()
        workload = self._hub.workloads.get(uid)
        copies = [copy for copy in self._copies[uid] if self._is_ours(copy, workload)]
        jobs = [job for index in self._jobs if uid in index for job in index[uid]]
        if self._unmarked:
            marked = [copy.key for copy in copies if _is_inherited(copy)]
            for key in dict.fromkeys(filter(None, (workload.key if workload else None, *marked))):
                copies += self._left_copies[key]
                jobs += (self.marked(job) for index in self._left_jobs for job in index[key])
        jobs = [job for job in jobs if self._is_ours(job, workload)]
        return tuple(filter(self._is_here, copies)), tuple(filter(self._is_here, jobs))

    def _is_ours(self, remote: Object, workload: Workload | None) -> bool:
        if remote.uid not in self._others and not is_ours(remote, self._hub.identity, workload):
            self._others.add(remote.uid)
        return remote.uid not in self._others

    def uids(self) -> set[str]:
        inherited = (self._workload_uid_for(key) for index in self._left for key in index)
        candidates = {*inherited, *self._marks}
        return {uid for uid in candidates if uid and any(self.of(uid))}

    def is_ours(self, job: Job) -> bool:
        marked = self.marked(job)
        uids = self._marked_for(marked)
        return any(self._is_ours(marked, self._hub.workloads.get(uid)) for uid in uids)

    def whose(self, remote: Object) -> list[str]:
        inherited = map(self._workload_uid_for, self._left_for(remote))
        return [*self._marked_for(remote), *filter(None, inherited)]

    def marked(self, job: Job) -> Job:
        """Add our labels to Kueue's job in memory, since an account for Kueue cannot patch it."""
        for uid in filter(None, map(self._workload_uid_for, self._left_for(job))):
            return job.with_labels(Ownership(self._origin, uid, INHERITED).labels())
        return job

    def _workload_uid_for(self, key: Key) -> str | None:
        copy, workload = self._all_copies.get(key), self._hub.workloads.store.get(key)
        marked = self._marked_for(copy) if copy and _is_inherited(copy) else []
        return next(iter(marked), workload.uid if workload else None)

    def _marked_for(self, remote: Object) -> list[str]:
        ownership = ownership_of(remote)
        ours = ownership and ownership.origin == self._origin and not _is_child(remote)
        return [ownership.workload_uid] if ownership and ours else []

    def _left_for(self, remote: Object) -> list[Key]:
        key = migration.claim_of(remote, self._origin)
        return [key] if key and not _is_child(remote) else []

    def _is_here(self, remote: Object) -> bool:
        """False for an object that was sent to the same cluster under another registered name."""
        named = remote.annotations.get(names.CLUSTER, self._name)
        return named == self._name or named not in self._hub.clusters


def _is_inherited(copy: Workload) -> bool:
    ownership = ownership_of(copy)
    return ownership is not None and ownership.cycle == INHERITED


def _is_child(remote: Object) -> bool:
    """True for an object that an operator has created for a job, and may have given our labels.

    A hub gives no owner to a job that it creates.
    """
    return isinstance(remote, Job) and remote.owner is not None
