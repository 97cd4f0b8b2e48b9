"""Keeps one snapshot of all jobs for everyone who asks, and only for as long as someone does."""

import asyncio
from operator import attrgetter

import anyio

from dispatcher.api.meta import Key
from dispatcher.api.queues import LocalQueue
from dispatcher.control import overview
from dispatcher.control.context import Context
from dispatcher.overview import jobs, pages
from dispatcher.overview.jobs import InLine
from dispatcher.overview.pages import Entry, Snapshot

# A snapshot serves for this many times as long as it took to make, which bounds the CPU for them.
_LIFETIME_FACTOR = 4
_MAX_LIFETIME_SECONDS = 0.8
_IDLE_SECONDS = 60


class JobList:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._making = anyio.Lock()
        self._expires = 0.0
        self._idle_timer: asyncio.TimerHandle | None = None
        self._forget()

    def _forget(self) -> None:
        self._snapshot = Snapshot([], {})
        # By the identities of a job and its Workload, which an entry keeps from being reused.
        self._known: dict[tuple[int, int], tuple[Entry, InLine | None]] = {}
        self._behind: dict[Key, str] = {}

    async def current(self) -> Snapshot:
        async with self._making:
            if (began := anyio.current_time()) >= self._expires:
                await self._refresh()
                now = anyio.current_time()
                self._expires = now + min(_LIFETIME_FACTOR * (now - began), _MAX_LIFETIME_SECONDS)
                if self._idle_timer:
                    self._idle_timer.cancel()
                loop = asyncio.get_running_loop()
                self._idle_timer = loop.call_later(_IDLE_SECONDS, self._forget)
        return self._snapshot

    async def _refresh(self) -> None:
        caches, config = self._context.caches, self._context.config
        behind = {q.key: q.spec.cluster_queue for q in self._context.cluster.cache(LocalQueue)}
        earlier, known = self._known if behind == self._behind else {}, {}
        own = (each for store in caches.jobs.values() for each in store)
        async for chunk in overview.in_chunks(jobs.paired(caches.workloads, own), 1000):
            for each in chunk:
                job, workload = each
                key = id(job), id(workload)
                known[key] = earlier.get(key) or (
                    pages.entry_of(each),
                    jobs.in_line(workload, behind, config) if workload else None,
                )
        is_same = known.keys() == earlier.keys()
        self._known, self._behind = known, behind
        if not (is_same and earlier):
            entries = sorted((entry for entry, _ in known.values()), key=attrgetter("order"))
            self._snapshot = Snapshot(entries, jobs.positions(line for _, line in known.values()))
