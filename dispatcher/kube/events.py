"""Posts Kubernetes Events in the background. They are a courtesy, so some may be dropped."""

import logging
from collections import deque
from itertools import count

from dispatcher.api.conditions import Why
from dispatcher.api.core import Event, ObjectReference
from dispatcher.api.meta import Metadata, Object
from dispatcher.kube.client import Client
from dispatcher.kube.clock import Clock
from dispatcher.kube.controller import WorkQueue
from dispatcher.kube.errors import KubeError
from dispatcher.kube.load import LoadMonitor

log = logging.getLogger(__name__)

_BACKLOG = 1000
# A namespace may queue this many even when others have filled the backlog.
_BACKLOG_OF_EACH = 20
_MAX_MESSAGE = 1024
# This pause lets the writes of a dispatch go first.
_PAUSE = 0.25
_MAX_DEFER_SECONDS = 1


def reference_to(target: Object) -> ObjectReference:
    api_version, kind, *_ = target.resource
    return ObjectReference(api_version, kind, target.namespace, target.name, target.uid)


class Events:
    def __init__(self, client: Client, clock: Clock, component: str, load: LoadMonitor) -> None:
        self._load = load
        self._client = client
        self._clock = clock
        self._component = component
        self._serial = count()
        self._backlog: dict[str, deque[Event]] = {}
        self._size = 0
        self._queue = WorkQueue[str]("Events", namespace_of=str)

    def post(self, about: ObjectReference, why: Why, *, warning: bool = False) -> None:
        namespace = about.namespace or "default"
        backlog = self._backlog.setdefault(namespace, deque())
        if self._size >= _BACKLOG and len(backlog) >= _BACKLOG_OF_EACH:
            return
        now = self._clock()
        suffix = f"{int(now.timestamp() * 1e6):x}{next(self._serial) % 256:02x}"
        name = f"{about.name[:200].rstrip('.-')}.{suffix}"
        backlog.append(
            Event(
                metadata=Metadata(name, namespace),
                involved_object=about,
                type="Warning" if warning else "Normal",
                reason=why.reason,
                message=why.message[:_MAX_MESSAGE],
                first_timestamp=now,
                last_timestamp=now,
                count=1,
                reporting_component=self._component,
            )
        )
        self._size += 1
        self._queue.enqueue_after(namespace, _PAUSE)

    async def run(self) -> None:
        await self._queue.run(self._send)

    async def _send(self, namespace: str) -> None:
        """Post one Event, and then let the other namespaces have a turn."""
        if namespace not in self._backlog:
            return
        await self._load.wait_while_overloaded(_MAX_DEFER_SECONDS)
        event = self._backlog[namespace].popleft()
        self._size -= 1
        if self._backlog[namespace]:
            self._queue.enqueue(namespace)
        else:
            del self._backlog[namespace]
        try:
            await self._client.create(event)
        except KubeError as error:
            log.debug("dropped the Event %s: %s", event.key, error)
