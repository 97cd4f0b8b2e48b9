"""Keeps a Store up to date: list, then watch, and list again when the watch cannot go on."""

import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Generic, NoReturn, TypeVar

import anyio

from dispatcher.api.meta import Object
from dispatcher.backoff import Backoff
from dispatcher.kube.client import PAGE, Client, Listing
from dispatcher.kube.errors import Expired, KubeError, NotFound, Refused, Unavailable
from dispatcher.kube.store import Store

log = logging.getLogger(__name__)

T = TypeVar("T", bound=Object)

_RETRY = Backoff(0.2, 5)
_MIN_PAGE = 10
# This is longer than an API server lets a write take.
_IDLE_SECONDS = 90


class Watcher(Generic[T]):
    def __init__(
        self, client: Client, store: Store[T], tolerating: type[Refused] | None = None
    ) -> None:
        """While the cluster refuses with the error `tolerating`, the store is empty and synced."""
        self.store = store
        self.synced = anyio.Event()
        self.problem: KubeError | None = None
        # These are called when the store is first filled, and when `problem` changes.
        self.listeners: list[Callable[[], None]] = []
        self.tolerating = tolerating
        # While the cluster lacks the kind, it is asked again only if this is true. See `wake`.
        self.may_appear: Callable[[], bool] = lambda: True
        # If true, the watch ends while the store is empty. Call `wake` before each create.
        self.rests_when_empty = False
        # If set, the first watch waits for this event. Each watch costs a TLS handshake.
        self.may_watch: anyio.Event | None = None
        self._woken = anyio.Event()
        self._client = client
        self._page_size = PAGE
        self._tolerated = (tolerating,) if tolerating else ()

    @property
    def has_outcome(self) -> bool:
        """True once the first list has either arrived or failed."""
        return self.synced.is_set() or self.problem is not None

    @property
    def is_known(self) -> bool:
        """True if the store has been filled, and the cluster does not refuse to list it."""
        return self.synced.is_set() and not isinstance(self.problem, Refused)

    async def run(self) -> NoReturn:
        failures = 0
        start = None if self.synced.is_set() else self.relist
        while True:
            started = anyio.current_time()
            try:
                if start:
                    await start()
                start = self._resume
                await self._follow()
            except Unavailable as error:
                self._report(error)
            except KubeError as error:
                start = self.relist
                if not isinstance(error, Expired):
                    self._report(error)
            had_worked = anyio.current_time() - started > 2 * _RETRY.max_seconds
            failures = 1 if had_worked else failures + 1
            await anyio.sleep(_RETRY.seconds(failures, self.store.version))
            while isinstance(self.problem, NotFound) and not self.may_appear():
                self._woken, failures = anyio.Event(), 0
                await self._woken.wait()

    def wake(self) -> None:
        """Call this when `may_appear` may have become true, or the store may be needed."""
        self._woken.set()

    async def catch_up(self) -> None:
        with suppress(*self._tolerated):
            await self.relist()

    async def relist(self) -> None:
        await self._client.load.pace()  # It may cost a TLS handshake.
        known, before = list(self.store), self.store.version
        try:
            store, size = self.store, self._page_size
            listing = await self._client.list(store.kind, store.scope, store.deduplicate, size)
        except Unavailable:
            # A page of very large objects may never arrive in time.
            self._page_size = max(self._page_size // 2, _MIN_PAGE)
            raise
        except self._tolerated as refusal:
            self.store.replace(Listing([], 0), known)
            self.synced.set()
            self._report(refusal)
            raise
        self._page_size = PAGE
        # If a watch has passed the list meanwhile, the list would bring deleted objects back.
        if self.store.version == before or self.store.version < listing.version:
            self.store.replace(listing, known)
        if not self.synced.is_set():
            self.synced.set()
            self._notify()
        self._report(None)
        self.wake()

    async def _resume(self) -> None:
        """Prepare to go on from the watch's version, or list again if the cluster was rebuilt."""
        if await self._client.version(self.store.kind, self.store.scope) < self.store.version:
            await self.relist()  # A watch from a future version would only stay silent.
        self._report(None)

    async def _follow(self) -> NoReturn:
        store = self.store
        if self.may_watch:
            await self.may_watch.wait()
        while True:
            began, self._woken = anyio.current_time(), anyio.Event()
            is_idle = self.rests_when_empty and not store
            with anyio.move_on_after(_IDLE_SECONDS if is_idle else None) as idling:
                await self._client.watch(store.kind, store.scope, store.version, store.apply_event)
            if idling.cancelled_caught and not (store or self._woken.is_set()):
                await self._woken.wait()
                await self.relist()
            await anyio.sleep_until(began + 1)

    def _report(self, problem: KubeError | None) -> None:
        changed = str(problem) != str(self.problem)
        self.problem = problem
        if changed:
            if problem and not isinstance(problem, self._tolerated):
                log.warning("cannot watch %s: %s", self.store.kind.resource.plural, problem)
            self._notify()

    def _notify(self) -> None:
        for listener in self.listeners:
            listener()
