"""Posts Kubernetes Events in the background. They are a courtesy, so some may be dropped."""

import logging
from itertools import count
from typing import NoReturn

import anyio

from dispatcher.api.conditions import Why
from dispatcher.api.core import Event, ObjectReference
from dispatcher.api.meta import Metadata, Object
from dispatcher.kube.client import Client
from dispatcher.kube.clock import Clock
from dispatcher.kube.errors import KubeError
from dispatcher.kube.rush import Rush

log = logging.getLogger(__name__)

_BACKLOG = 1000
_LONGEST_MESSAGE = 1024
# Lets the writes of a dispatch go first.
_PAUSE = 0.25
_GIVE_WAY_SECONDS = 1


def reference_to(target: Object) -> ObjectReference:
    api_version, kind, *_ = target.resource
    return ObjectReference(api_version, kind, target.namespace, target.name, target.uid)


class Events:
    def __init__(self, client: Client, clock: Clock, component: str, rush: Rush) -> None:
        self._rush = rush
        self._client = client
        self._clock = clock
        self._component = component
        self._serial = count()
        self._backlog: list[Event] = []
        self._posted = anyio.Event()

    def post(self, about: ObjectReference, why: Why, *, warning: bool = False) -> None:
        if len(self._backlog) >= _BACKLOG:
            return
        now = self._clock()
        suffix = f"{int(now.timestamp() * 1e6):x}{next(self._serial) % 256:02x}"
        name = f"{about.name[:200].rstrip('.-')}.{suffix}"
        self._backlog.append(
            Event(
                metadata=Metadata(name, about.namespace or "default"),
                involved_object=about,
                type="Warning" if warning else "Normal",
                reason=why.reason,
                message=why.message[:_LONGEST_MESSAGE],
                first_timestamp=now,
                last_timestamp=now,
                count=1,
                reporting_component=self._component,
            )
        )
        self._posted.set()

    async def run(self) -> NoReturn:
        while True:
            await self._posted.wait()
            await anyio.sleep(_PAUSE)
            batch, self._backlog, self._posted = self._backlog, [], anyio.Event()
            for event in batch:
                await self._rush.give_way(_GIVE_WAY_SECONDS)
                try:
                    await self._client.create(event)
                except KubeError as error:
                    log.debug("dropped the Event %s: %s", event.key, error)
