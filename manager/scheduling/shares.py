"""Keeps each automated Cohort, and its teams' percentages, in step with the fleet."""

from collections import Counter
from collections.abc import Iterator

import anyio
from msgspec import ValidationError

from dispatcher.api import names
from dispatcher.api.actions import Update
from dispatcher.api.meta import Object
from dispatcher.api.queues import ClusterQueue, Cohort
from dispatcher.api.workload import Workload
from dispatcher.control.context import Context
from dispatcher.kube import failures
from dispatcher.kube.errors import Conflict, KubeError
from dispatcher.placement.capacity import auto_quota, shares
from dispatcher.placement.capacity.auto_quota import Capacity
from dispatcher.placement.views import ClusterView
from dispatcher.queueing.cache import Cache
from dispatcher.queueing.changes import matters
from dispatcher.queueing.queue import Queue
from dispatcher.queueing.quota import FlavorResource, Node, Usage
from manager.configs import config_behind
from manager.dispatch.views import Views

_BATCH_SECONDS = 0.2
_CONCURRENCY = 8


class ShareController:
    def __init__(self, context: Context, views: Views, cache: Cache) -> None:
        self._context = context
        self._hub = hub = context.cluster
        self._views = views
        self._cache = cache
        self._queue = context.controllers.add("shares", self._reconcile)
        self._followers = hub.cache(Cohort).index(lambda each: [each.name] * _follows(each))
        # The Cohorts whose quota includes what their jobs hold outside the counted capacity.
        self._with_outside: set[str] = set()
        for kind in (Cohort, ClusterQueue):
            hub.cache(kind).listen(self._on_member)
        context.caches.workloads.on_update(self._on_workload)

    def enqueue_all(self) -> None:
        for name in self._followers:
            self._queue.enqueue_after(name, _BATCH_SECONDS)

    def _on_member(self, old: Object | None, new: Object | None) -> None:
        if not (old and new) or matters(old, new) or old.annotations != new.annotations:
            self.enqueue_all()

    def _on_workload(self, old: Workload | None, new: Workload | None) -> None:
        if old and old.holds_quota and not (new and new.holds_quota):
            for name in self._with_outside:
                self._queue.enqueue(name)

    async def _reconcile(self, name: str) -> None:
        cohort = self._hub.cache(Cohort).named(name)
        self._with_outside.discard(name)
        if cohort is None or cohort.unreadable:
            return None
        if auto_quota.asked_by(cohort) != "Automated":
            return await self._write(cohort, shares.following(cohort, (), None, {}))
        tree = self._cache.trees.cohorts[name]
        queues = [each for each in tree.subtree() if isinstance(each, Queue) and each.object]
        workers = self._workers_behind(queues)
        if any(each.connecting for each in workers) or any(
            each.unreadable for each in tree.subtree()
        ):
            return None  # A restart changes no quota.
        local_queues = self._cache.setup.local_queues_of
        fleet = auto_quota.capacity_of(
            workers, [key for each in queues for key in local_queues.get(each.name, ())]
        )
        failed = await self._write_shares(
            list(self._teams_under(tree)), fleet.quota, shares.capacity_in(cohort)
        )
        if failed and isinstance(failed[0], Conflict):
            raise failed[
                0
            ]  # The Cohort keeps the earlier capacity until that share has shrunk too.
        outside = self._held_outside(queues, {each.name: each for each in workers}, fleet)
        if outside:
            self._with_outside.add(name)
        members = [
            each for node in tree.subtree() if node is not tree and (each := self._object_of(node))
        ]
        await self._write(cohort, shares.following(cohort, members, fleet, outside))
        for error in failed[:1]:
            raise error

    def _workers_behind(self, queues: list[Queue]) -> list[ClusterView]:
        configs = filter(None, (config_behind(self._hub, q.object) for q in queues if q.object))
        distinct = {each.name: each for each in configs}.values()
        listed = {name for each in distinct for name in each.spec.clusters}
        return [self._views.cluster(name) for name in sorted(listed)]

    def _teams_under(self, cohort: Node) -> Iterator[Queue]:
        """Yield the queues that have no nearer automated Cohort."""
        for child in cohort.children:
            if isinstance(child, Queue):
                yield child
            elif child.name not in self._followers:
                yield from self._teams_under(child)

    def _object_of(self, node: Node) -> ClusterQueue | Cohort | None:
        if isinstance(node, Queue):
            return self._hub.cache(ClusterQueue).named(node.name)
        return self._hub.cache(Cohort).named(node.name)

    async def _write_shares(
        self, teams: list[Queue], fleet: Usage, earlier: Usage
    ) -> list[KubeError]:
        """Return the errors. A queue that cannot be written holds up no other."""
        failed: list[KubeError] = []
        room = anyio.Semaphore(_CONCURRENCY)

        async def write(team: Queue) -> None:
            async with room:
                try:
                    await self._write_share(team, fleet, earlier)
                except KubeError as error:
                    failed.append(error)

        async with anyio.create_task_group() as tasks:
            for team in teams:
                if team.object and team.object.annotations.keys() & {names.SHARE, names.SHRUNK_AT}:
                    tasks.start_soon(write, team)
        return sorted(failed, key=lambda each: isinstance(each, Conflict))

    async def _write_share(self, team: Queue, fleet: Usage, earlier: Usage) -> None:
        queue = self._hub.cache(ClusterQueue).named(team.name)
        if queue is None:
            return None
        try:
            share = shares.share_of(queue)
        except ValueError as error:  # `hubq doctor` shows it too.
            return failures.report("shares", queue.name, ValidationError(f"{names.SHARE}: {error}"))
        resized, due = (shares.with_share(queue, share, each) for each in (fleet, earlier))
        holders, now = team.holders.values(), self._context.clock()
        await self._write(queue, shares.with_shrink_noted(queue, resized, due, holders, now))

    def _held_outside(
        self, queues: list[Queue], workers: dict[str, ClusterView], fleet: Capacity
    ) -> Counter[FlavorResource]:
        held, counted = Counter[FlavorResource](), set(fleet.counted)
        for holder in (each for queue in queues for each in queue.holders.values()):
            name = holder.workload.status.cluster_name
            quota = workers[name].quota if name in counted else None
            if name and (quota is None or quota.runs_outside_pool(holder.workload.uid)):
                held.update(holder.usage)
        return held

    async def _write(self, old: ClusterQueue | Cohort, new: ClusterQueue | Cohort) -> None:
        if new != old:
            await self._hub.perform(Update(new))


def _follows(cohort: Cohort) -> bool:
    """True if a Cohort is automated, or has just ceased to be."""
    return auto_quota.asked_by(cohort) == "Automated" or names.QUOTA_FROM in cohort.annotations
