"""Every write to a namespace across the fleet, in the order of the etcd that all clusters share."""

from collections import defaultdict
from typing import NamedTuple

import anyio

from dispatcher.api.meta import Object
from dispatcher.api.pods import Pod
from dispatcher.api.queues import ClusterQueue, Cohort
from dispatcher.api.workload import Workload
from dispatcher.jobs.batch import BatchJob
from dispatcher.kube.client import Change, Scope
from dispatcher.kube.errors import Expired, Unavailable


class Write(NamedTuple):
    revision: int
    cluster: str
    old: Object | None
    new: Object | None


class Recorder:
    KINDS = (Workload, BatchJob, Pod)
    QUOTAS = (ClusterQueue, Cohort)

    def __init__(self, fleet, namespace):
        self.writes = []
        self._planes = fleet.planes
        self._scope = Scope(namespace)
        self._current = defaultdict(dict)
        # Of ClusterQueues and Cohorts, which belong to no namespace.
        self._quota_writes = []

    async def start(self, tasks):
        for plane in self._planes:
            for kind in (*self.KINDS, *self.QUOTAS):
                listing = await plane.client.list(kind, self._scope_of(kind))
                for each in listing.objects:
                    self._record(plane, kind, Change(each.metadata, each, deleted=False))
                tasks.start_soon(self._follow, plane, kind, listing.version)

    def current(self, cluster, kind):
        return list(self._current[cluster, kind].values())

    async def history(self):
        """Complete up to the moment of the call."""
        cut = None
        for plane in self._planes:
            for kind in (*self.KINDS, *self.QUOTAS):
                listing = await plane.client.list(kind, self._scope_of(kind))
                cut = cut or listing.version
                with anyio.fail_after(20):
                    while not self._has_reached(plane.name, kind, listing):
                        await anyio.sleep(0.02)
        writes = (w for w in (*self.writes, *self._quota_writes) if w.revision <= cut)
        return sorted(writes, key=lambda w: w.revision)

    def _scope_of(self, kind):
        return Scope() if kind in self.QUOTAS else self._scope

    def _log_of(self, kind):
        return self._quota_writes if kind in self.QUOTAS else self.writes

    def _has_reached(self, cluster, kind, listing):
        log = self._log_of(kind)
        mine = [w for w in log if w.cluster == cluster and isinstance(w.new or w.old, kind)]
        then = {(w.new or w.old).uid: w.new for w in mine if w.revision <= listing.version}
        seen = {each.metadata.resource_version for each in then.values() if each}
        return seen == {each.metadata.resource_version for each in listing.objects}

    def _record(self, plane, kind, change):
        current, uid = self._current[plane.name, kind], change.metadata.uid
        if uid:
            revision, old = int(change.metadata.resource_version), current.pop(uid, None)
            self._log_of(kind).append(Write(revision, plane.name, old, change.object))
            current.update({uid: change.object} if change.object else {})

    async def _follow(self, plane, kind, since):
        def record(change):
            nonlocal since
            since = int(change.metadata.resource_version)
            self._record(plane, kind, change)

        while True:
            try:
                await plane.client.watch(kind, self._scope_of(kind), since, record)
            except Unavailable:
                await anyio.sleep(0.1)  # its API server restarts
            except Expired:
                since = await self._catch_up(plane, kind, record)

    async def _catch_up(self, plane, kind, record):
        listing = await plane.client.list(kind, self._scope_of(kind))
        known = dict(self._current[plane.name, kind])
        for each in listing.objects:
            if known.pop(each.uid, Object()).metadata != each.metadata:
                record(Change(each.metadata, each, deleted=False))
        for gone in known.values():
            record(Change(gone.metadata.but(resource_version=str(listing.version)), None, True))
        return listing.version
