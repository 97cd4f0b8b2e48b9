"""Serves the API's overviews. The name of one says which part is wanted."""

from collections.abc import Awaitable, Callable, Mapping
from typing import NamedTuple, TypeVar

import msgspec
from aiohttp import web

from dispatcher.api.documents import Json
from dispatcher.api.meta import decode, encode
from dispatcher.kube.cluster import Cluster
from dispatcher.kube.errors import KubeError
from dispatcher.kube.fairness import FairLimit
from manager.api.auth import FrontProxy
from manager.api.failures import Failure, failure

T = TypeVar("T")

_MAX_AT_ONCE = 16


class Question(NamedTuple):
    caller: Json
    # This is empty if all namespaces are meant.
    namespace: str
    # The parameters of the URL, with the variables of its path.
    query: Mapping[str, str]

    def parsed(self, shape: type[T]) -> T:
        """Return a query that is given as JSON, in the parameter `query`."""
        return decode(self.query.get("query", "{}"), shape)


# Each checks the caller's rights itself.
Part = Callable[[Question], Awaitable[object]]


class PartServer:
    def __init__(self, hub: Cluster, proxy: FrontProxy, parts: Mapping[str, Part]) -> None:
        self._hub = hub
        self._proxy = proxy
        self._parts = parts
        self._requests = FairLimit(_MAX_AT_ONCE)

    async def serve(self, request: web.Request) -> web.Response:
        namespace, caller = request.match_info.get("namespace", ""), self._proxy.caller(request)
        if caller is None:
            return failure(401, "this is served only through the hub's API server")
        if (answer := self._parts.get(request.match_info["part"])) is None:
            return failure(404, f"there are only {', '.join(self._parts)}")
        if not all(each.synced.is_set() for each in self._hub.watchers.values()):
            return failure(502, "the manager is starting")
        if not self._requests.try_acquire(caller["user"]):
            return failure(429, "too many ask at once")
        try:
            query = {**request.query, **request.match_info}
            body = encode(await answer(Question(caller, namespace, query)))
            return web.json_response(body=body)
        except Failure as refusal:
            return failure(refusal.code, str(refusal))
        except (ValueError, msgspec.DecodeError) as error:
            return failure(400, f"the query is malformed: {error}")
        except KubeError as error:
            return failure(502, f"the manager cannot ask the hub: {error}")
        finally:
            self._requests.release(caller["user"])
