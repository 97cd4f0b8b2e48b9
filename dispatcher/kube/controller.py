"""The one controller loop: a queue of keys, each reconciled by one task at a time."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Hashable, Mapping
from functools import partial
from typing import Generic, NoReturn, TypeVar

import anyio
from anyio.abc import TaskGroup

from dispatcher.backoff import Backoff
from dispatcher.kube import failures
from dispatcher.kube.errors import Conflict
from dispatcher.kube.fairness import FairQueue
from dispatcher.kube.load import LoadMonitor
from dispatcher.kube.timers import Timers

K = TypeVar("K", bound=Hashable)

_RETRY = Backoff(0.05, 10)


class WorkQueue(Generic[K]):
    """Keys can be added before it runs, so it can be made before the parts that add to it."""

    def __init__(
        self,
        name: str,
        concurrency: int = 1,
        namespace_of: Callable[[K], str] = lambda key: "",
        load: LoadMonitor | None = None,
    ) -> None:
        """Namespaces share `concurrency` fairly. `load` is told how long each key has waited."""
        self.namespace_of = namespace_of
        self.is_running = False
        self._load = load
        self._name = name
        self._queue: FairQueue[tuple[K, float]] = FairQueue(concurrency)
        self._wanted: set[K] = set()
        self._busy: set[K] = set()
        self._timers = Timers(self.enqueue)
        self._failures: dict[K, int] = {}
        # The namespaces whose last reconcile failed. Their keys' waits are no sign of overload.
        self._failing: set[str] = set()

    def enqueue(self, key: K) -> None:
        if key not in self._wanted:
            self._wanted.add(key)
            if key not in self._busy:
                self._push(key)

    def enqueue_after(self, key: K, seconds: float) -> None:
        """Set the key's timer, unless it is already set to an earlier time."""
        self._timers.set(key, seconds)

    def cancel_timer(self, key: K) -> None:
        self._timers.cancel(key)

    def failures_of(self, key: K) -> int:
        """Return how many of the key's reconciles in a row have failed."""
        return self._failures.get(key, 0)

    async def run(
        self,
        reconcile: Callable[[K], Awaitable[None]],
        log_fields: Callable[[K], Mapping[str, str]] = lambda key: {},
    ) -> None:
        """Reconcile keys until cancelled. A key whose reconcile raises is retried with backoff."""
        self.is_running, idle_tasks = True, 1

        async def work() -> NoReturn:
            nonlocal idle_tasks
            while True:
                namespace, (key, since) = await self._queue.get()
                # One task is always idle, since it is the queue that limits the keys in work.
                if idle_tasks > 1:
                    idle_tasks -= 1
                else:
                    tasks.start_soon(work)
                if self._load and namespace not in self._failing:
                    self._load.record_wait(asyncio.get_running_loop().time() - since)
                if error := await self._attempt(namespace, key, reconcile):
                    failures.report(self._name, key, error, log_fields(key), self.failures_of(key))
                await asyncio.sleep(0)  # A full queue must not starve Leases and webhooks.
                idle_tasks += 1
                self._queue.done(namespace)

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(work)

    def _push(self, key: K) -> None:
        now = asyncio.get_running_loop().time() if self._load else 0
        self._queue.put(self.namespace_of(key), (key, now))

    async def _attempt(
        self, namespace: str, key: K, reconcile: Callable[[K], Awaitable[None]]
    ) -> Exception | None:
        """Reconcile one key, and return the error if it is worth reporting."""
        self._wanted.remove(key)
        self._busy.add(key)
        try:
            await reconcile(key)
            self._failures.pop(key, None)
            self._failing.discard(namespace)
        except Exception as error:  # Even a bug concerns only the key that meets it.
            self._failures[key] = self.failures_of(key) + 1
            self.enqueue_after(key, _RETRY.seconds(self._failures[key], key))
            if not isinstance(error, Conflict):
                self._failing.add(namespace)
                return error
        finally:
            self._busy.remove(key)
            if key in self._wanted:
                self._push(key)
        return None


class Controllers:
    """Runs the work queues and tasks of several controllers in one task group."""

    def __init__(self) -> None:
        self._not_started: list[Callable[[], Coroutine[None, None, object]]] = []
        self._tasks: TaskGroup | None = None

    def add(
        self,
        name: str,
        reconcile: Callable[[K], Awaitable[None]],
        concurrency: int = 1,
        namespace_of: Callable[[K], str] = lambda key: "",
    ) -> WorkQueue[K]:
        """Return a new work queue, whose keys go to `reconcile` once `run` is called."""
        queue = WorkQueue(name, concurrency, namespace_of)
        self.start(queue.run, reconcile)
        return queue

    def start(self, task: Callable[..., Coroutine[None, None, object]], *args: object) -> None:
        """Start a task when `run` is called, or at once if it has been."""
        if self._tasks:
            self._tasks.start_soon(task, *args)
        else:
            self._not_started.append(partial(task, *args))

    def start_until_cancelled(
        self, task: Callable[[], Coroutine[None, None, object]]
    ) -> anyio.CancelScope:
        """Like `start`, but the task also ends when the returned scope is cancelled."""
        scope = anyio.CancelScope()

        async def within_scope() -> None:
            with scope:
                await task()

        self.start(within_scope)
        return scope

    async def run(self) -> None:
        async with anyio.create_task_group() as self._tasks:
            for task in self._not_started:
                self._tasks.start_soon(task)
            await anyio.sleep_forever()
