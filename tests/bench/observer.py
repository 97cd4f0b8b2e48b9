"""Watches the Jobs and Workloads of one namespace in every cluster, alike for every contestant."""

from collections import Counter, defaultdict
from contextlib import asynccontextmanager
from functools import partial

import anyio

from dispatcher.api import names
from dispatcher.api.meta import Object
from dispatcher.api.workload import Workload
from dispatcher.jobs.batch import BatchJob
from dispatcher.kube.client import Scope

QUIET_SECONDS = 1.5


class WorkloadName(Object, frozen=True):
    resource = Workload.resource
    metadata_only = True


class Observer:
    def __init__(self):
        self.changes = Counter()
        # Each by the Job's name.
        self.started, self.ran, self.complete = (defaultdict(anyio.Event) for _ in range(3))

    def note(self, plane, kind, change):
        is_hub = plane.program == names.MANAGER
        if change.metadata.uid:  # a bookmark has none
            self.changes["hub" if is_hub else "workers", kind.resource.kind] += 1
        job = change.object
        if not isinstance(job, BatchJob):
            return
        if not (is_hub or job.suspended):
            self.started[job.name].set()
        if job.outcome and job.outcome.succeeded:
            (self.complete if is_hub else self.ran)[job.name].set()

    async def quiet(self, seconds=QUIET_SECONDS):
        seen = None
        while seen != self.changes:
            seen = self.changes.copy()
            await anyio.sleep(seconds)


@asynccontextmanager
async def observing(fleet, namespace):
    observer, scope = Observer(), Scope(namespace)

    async def follow(plane, kind, since):
        def note(change):
            nonlocal since
            since = int(change.metadata.resource_version)
            observer.note(plane, kind, change)

        while True:
            await plane.client.watch(kind, scope, since, note)

    async with anyio.create_task_group() as tasks:
        for plane in fleet.planes:
            for kind in (BatchJob, WorkloadName):
                since = (await plane.client.list(kind, scope)).version
                tasks.start_soon(partial(follow, plane, kind, since))
        yield observer
        tasks.cancel_scope.cancel()
