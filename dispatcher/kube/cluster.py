"""Combines the client of one API server with caches, which every reply updates at once."""

from collections.abc import Callable, Coroutine, Iterable
from typing import Any, TypeVar

import anyio

from dispatcher.api.actions import Create, Delete, Update, UpdateStatus, Write, stored_writes
from dispatcher.api.meta import Key, Object
from dispatcher.kube.client import EVERYTHING, Client, Scope
from dispatcher.kube.controller import Controllers
from dispatcher.kube.errors import Conflict, Refused
from dispatcher.kube.store import Store
from dispatcher.kube.tasks import first_of
from dispatcher.kube.watcher import Watcher

T = TypeVar("T", bound=Object)


class Cluster:
    def __init__(self, client: Client) -> None:
        self.client = client
        self.watchers: dict[type[Object], Watcher[Any]] = {}
        self.controllers = Controllers()
        self._is_running = False

    def watch(
        self, kind: type[T], scope: Scope = EVERYTHING, *, tolerating: type[Refused] | None = None
    ) -> Store[T]:
        """Declare the cache of a kind before `run`. A second declaration must be the same."""
        if kind not in self.watchers and not self._is_running:
            self.watchers[kind] = Watcher(self.client, Store(kind, scope), tolerating)
        watcher = self.watchers.get(kind)
        if watcher is None or (watcher.store.scope, watcher.tolerating) != (scope, tolerating):
            raise RuntimeError(f"{kind.resource.plural} is declared differently or late")
        return watcher.store

    def cache(self, kind: type[T]) -> Store[T]:
        """Return the cache of a kind that has been declared with `watch`."""
        return self.watchers[kind].store

    async def run(self, head_start: float = 0) -> None:
        """Keep the caches up to date until cancelled.

        With `head_start`, each list has that long before the next begins, to share a connection.
        """
        self._is_running = True
        async with anyio.create_task_group() as tasks:
            for watcher in self.watchers.values():
                tasks.start_soon(watcher.run)
                if head_start:
                    with anyio.move_on_after(head_start):
                        await watcher.synced.wait()

    async def synced(self) -> None:
        for watcher in self.watchers.values():
            await watcher.synced.wait()

    async def catch_up(
        self, how: Callable[[Watcher[Any]], Coroutine[None, None, None]] = Watcher.catch_up
    ) -> None:
        """Make the caches show every write so far, however far their watches lag."""
        try:
            async with anyio.create_task_group() as tasks:
                for watcher in self.watchers.values():
                    tasks.start_soon(how, watcher)
        except ExceptionGroup as failures:
            raise first_of(failures) from None

    async def read(self, kind: type[T], key: Key) -> T | None:
        """Read an object from the server, and update its cache."""
        store = self._store(kind)
        cached = store.get(key)
        found = await self.client.get(kind, key)
        if found:
            store.apply_reply(found)
        elif cached:
            store.remove(cached)
        return found

    async def read_all(self, kind: type[T], scope: Scope, cached: Iterable[T]) -> None:
        """List objects into their cache. Those of `cached` that the list lacks are gone."""
        store, before = self._store(kind), list(cached)
        listed = (await self.client.list(kind, scope)).objects
        present = {each.uid for each in listed}
        for gone in (each for each in before if each.uid not in present):
            await self.read(kind, gone.key)  # It may only have lost a label.
        for found in listed:
            store.apply_reply(found)

    async def perform(self, write: Write) -> None:
        """Make a write. If it raises Conflict, the cache already holds the newer object."""
        for part in stored_writes(write):
            await self._perform(part)

    async def _perform(self, write: Write) -> None:
        target = write.object
        store = self._store(type(target))
        try:
            reply = await self._send(write)
        except Conflict:
            await self.read(type(target), target.key)
            raise
        if reply is None or _is_last_state(reply, deleted=isinstance(write, Delete)):
            store.remove(target)
        else:
            store.apply_reply(reply)

    async def _send(self, write: Write) -> Object | None:
        match write:
            case Create(new):
                return await self.client.create(new)
            case Update(changed, stops_field_tracking):
                return await self.client.update(changed, untracked=stops_field_tracking)
            case UpdateStatus(changed):
                return await self.client.update(changed, status=True)
            case Delete(target, unchanged, policy):
                return await self.client.delete(target, unchanged=unchanged, propagation=policy)

    def _store(self, kind: type[T]) -> Store[T]:
        watcher = self.watchers.get(kind)
        return watcher.store if watcher else Store(kind)


def _is_last_state(reply: Object, *, deleted: bool) -> bool:
    lingers = reply.metadata.finalizers or reply.metadata.deletion_grace_period_seconds
    return (deleted or reply.deleting) and not lingers
