"""Tells a namespace's members how their jobs and queues stand, from the manager's caches."""

from dispatcher.api.meta import Key
from dispatcher.api.queues import LocalQueue, WorkloadPriorityClass
from dispatcher.api.selector import parse_selector
from dispatcher.api.workload import Workload
from dispatcher.control import overview
from dispatcher.control.context import Context
from dispatcher.control.overview import Choices, JobListing, Standing
from dispatcher.overview import jobs
from dispatcher.overview.pages import LivePage, LiveQuery
from manager.api.access import Access
from manager.api.job_list import JobList
from manager.api.parts import Part, Question

_MAX_NAMESAKES = 20


class Overviews:
    def __init__(self, context: Context, access: Access) -> None:
        self._context = context
        self._hub = context.cluster
        self._access = access
        self._list = JobList(context)
        self.parts: dict[str, Part] = {
            "jobs": self._jobs,
            "page": self._page,
            "standing": self._standing,
            "queues": self._queues,
            "namesakes": self._namesakes,
            "choices": self._choices,
        }

    async def _jobs(self, question: Question) -> JobListing:
        caller, namespace, query = question
        await self._access.require_list(caller, Workload.resource, namespace)
        context, selector = self._context, parse_selector(query.get("selector", ""))
        stores, now = context.caches.jobs, context.clock()
        workloads = [w for w in context.caches.workloads if namespace in ("", w.namespace)]
        own = [j for store in stores.values() for j in store if namespace in ("", j.namespace)]
        places = await overview.positions_in(self._hub, namespace, context.config)
        rows = [
            jobs.row_of(each, places, now)
            async for chunk in overview.in_chunks(jobs.paired(workloads, own))
            for each in chunk
            if selector.matches(each.subject.labels)
        ]
        return JobListing(rows, list(stores))

    async def _page(self, question: Question) -> LivePage:
        visible = await self._access.namespaces(question.caller, question.namespace)
        names = None if visible is None else {each.name for each in visible}
        snapshot = await self._list.current()
        return snapshot.page(question.parsed(LiveQuery), names, self._context.clock())

    async def _standing(self, question: Question) -> Standing:
        caller, namespace, query = question
        await self._access.require_list(caller, Workload.resource, namespace)
        workload = self._context.caches.workloads.get(Key(namespace, query.get("workload", "")))
        if workload is None:
            return Standing()
        return overview.standing_of(self._hub, workload, (await self._list.current()).places)

    async def _queues(self, question: Question) -> object:
        await self._access.require_list(question.caller, LocalQueue.resource, question.namespace)
        return overview.queues_in(self._hub, question.namespace)

    async def _namesakes(self, question: Question) -> list[str]:
        """Return the namespaces that have a job of a name, if the caller may read it there."""
        caller, _, query = question
        store, name = self._context.caches.jobs.get(query.get("kind", "")), query.get("name")
        allowed: list[str] = []
        found = {j.namespace: j.subject for j in store or () if name in (j.name, j.subject.name)}
        for namespace, stored in sorted(found.items()):
            if len(allowed) == _MAX_NAMESAKES:
                break
            if await self._access.may(caller, "get", stored.resource, stored.key):
                allowed.append(namespace)
        return allowed

    async def _choices(self, question: Question) -> Choices:
        visible = await self._access.namespaces(question.caller, question.namespace)
        with_queues = {each.namespace for each in self._hub.cache(LocalQueue)}
        classes = sorted(self._hub.cache(WorkloadPriorityClass), key=lambda each: -each.value)
        return Choices(
            sorted(with_queues) if visible is None else [each.name for each in visible],
            [each.name for each in classes],
            self._context.config.hubq.links,
        )
