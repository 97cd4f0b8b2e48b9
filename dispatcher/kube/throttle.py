"""Holds requests back for as long as the server has asked, with 429 or `Retry-After`."""

import re

import anyio

from dispatcher.kube.transport import Request, Response

_DEFAULT_SECONDS = 1
_MAX_SECONDS = 60
_COLLECTION = re.compile(r"/(?:api|apis/[^/]+)/[^/]+/((?:namespaces/[^/]+/)?[^/]+)")


class Throttle:
    """Holds back one kind in one namespace, so that a flood there delays no Lease or tenant."""

    def __init__(self) -> None:
        self._not_before: dict[str, float] = {}

    async def wait(self, request: Request) -> None:
        while self._not_before and (until := self._not_before.get(_collection(request))):
            await anyio.sleep_until(until)
            if self._not_before.get(_collection(request)) == until:
                del self._not_before[_collection(request)]

    def record(self, request: Request, response: Response) -> None:
        if response.status == 429 or (response.status >= 500 and response.retry_after):
            seconds = min(response.retry_after or _DEFAULT_SECONDS, _MAX_SECONDS)
            key, until = _collection(request), anyio.current_time() + seconds
            self._not_before[key] = max(until, self._not_before.get(key, 0))


def _collection(request: Request) -> str:
    found = _COLLECTION.match(request.path)
    return found[1] if found else request.path
