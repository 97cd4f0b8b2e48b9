"""Makes typed calls to one API server."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Generic, NamedTuple, TypeVar
from urllib.parse import quote

import anyio
import msgspec
from msgspec import Raw

from dispatcher.api import names
from dispatcher.api.documents import Json, dig, merge_patch
from dispatcher.api.meta import Key, Metadata, Model, Object, Resource, encode
from dispatcher.api.pods import ENDED_PHASES
from dispatcher.kube import replies
from dispatcher.kube.errors import (
    Conflict,
    NotFound,
    Refused,
    Unavailable,
)
from dispatcher.kube.load import LoadMonitor
from dispatcher.kube.replies import error_in
from dispatcher.kube.throttle import Throttle
from dispatcher.kube.transport import Request, Response, Sink, Transport

T = TypeVar("T", bound=Object)

PAGE = 500
_SHORT_PAGE = 20
PING = "hubq-ping"
WATCH_SECONDS = 300
_AS_HUBQ = {"fieldManager": names.FIELD_MANAGER}
_DISCOVERY = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"
_STORED_VERBS = {"create", "list", "watch", "delete"}
_LABEL_VALUE = re.compile(r"[A-Za-z0-9_.-]*")


class Scope(NamedTuple):
    """A selection of the objects of a kind. The default selects all of them."""

    namespace: str = ""
    name: str = ""
    labels: Mapping[str, str] = {}
    # These work only for lists: labels that must exist, and other fields by their path.
    having: tuple[str, ...] = ()
    fields: Mapping[str, str] = {}
    # A server cannot select on these, so they only thin out what it sends.
    annotations: Mapping[str, str] = {}
    # The values that labels and fields must not have.
    except_labels: Sequence[tuple[str, str]] = ()
    except_fields: Sequence[tuple[str, str]] = ()

    def covers(self, found: Object) -> bool:
        return (
            self.namespace in ("", found.namespace)
            and self.name in ("", found.name)
            and self.labels.items() <= found.labels.items()
            and found.labels.items().isdisjoint(self.except_labels)
            and not (self.except_fields and self._excludes(found.document()))
        )

    def _excludes(self, document: Json) -> bool:
        return any(dig(document, path, "") == value for path, value in self.except_fields)

    def query(self) -> dict[str, str]:
        fields = {**self.fields, **({"metadata.name": self.name} if self.name else {})}
        for value in (*fields.values(), *self.labels.values()):
            if not _LABEL_VALUE.fullmatch(value):
                raise Refused(f"{value!r} cannot be selected on")
        selectors = {
            "labelSelector": [*_terms(self.labels, self.except_labels), *self.having],
            "fieldSelector": _terms(fields, self.except_fields),
        }
        return {key: ",".join(terms) for key, terms in selectors.items() if terms}


def _terms(equal: Mapping[str, str], unequal: Sequence[tuple[str, str]]) -> list[str]:
    return [*map("=".join, equal.items()), *map("!=".join, unequal)]


EVERYTHING = Scope()
LIVE_PODS = Scope(except_fields=tuple(("status.phase", phase) for phase in ENDED_PHASES))


class Listing(NamedTuple, Generic[T]):
    objects: list[T]
    version: int


class Change(NamedTuple, Generic[T]):
    """One watch event. `object` is None for a deletion and for one that cannot be read."""

    metadata: Metadata
    object: T | None
    deleted: bool


class _ListMetadata(Model, frozen=True):
    resource_version: str
    next_page: str = msgspec.field(default="", name="continue")


class _Page(Model, frozen=True):
    metadata: _ListMetadata
    items: list[Raw] | None = None


class _Event(Model, frozen=True):
    type: str
    object: Raw


class _Kinded(Model, frozen=True):
    kind: str = ""


class Term:
    """Until when this replica may write. An election sets it, and all its clients check it."""

    ends = math.inf
    # How often the Lease had changed hands when this term began. It is 0 without an election.
    number = 0

    @property
    def is_over(self) -> bool:
        return anyio.current_time() >= self.ends


class Client:
    def __init__(
        self, transport: Transport, term: Term | None = None, load: LoadMonitor | None = None
    ) -> None:
        """The clients of one process share its `term` and its `load`."""
        self.term = term or Term()
        self.load = load or LoadMonitor()
        # It is told of each warning that the server sends with a reply.
        self.on_warning: Callable[[str], None] = lambda warning: None
        self._transport = transport
        self._throttle = Throttle()

    async def ping(self, kind: type[Object], seconds: float) -> None:
        """Raise unless the server, its storage and our credentials work, or it is only busy."""
        # The list is in one namespace, so that the server looks up a single key.
        path = _path(kind.resource, Key("default", ""))
        request = Request("GET", path, Scope(name=PING).query(), timeout=seconds)
        response = await self._transport.send(request)
        if response.status not in (200, 429):
            raise error_in(response)

    async def discover(self, api_version: str) -> None:
        """Raise unless the server has this API group, and can reach whatever serves it."""
        await self._call(Request("GET", f"/apis/{api_version}"))

    async def schema_of(self, resource: Resource) -> Json:
        """Return the OpenAPI schema of a kind, which any authenticated user may read."""
        published = await self._call(Request("GET", f"/openapi/v3/apis/{resource.api_version}"))
        schemas: Json = dig(replies.read(published, Json), "components.schemas", {})
        return next((schemas[name] for name in schemas if name.endswith(f".{resource.kind}")), {})

    async def get(self, kind: type[T], key: Key) -> T | None:
        if not key.name:  # Without a name, the path would be that of the list.
            return None
        try:
            request = Request("GET", _path(kind.resource, key), accept=_form(kind))
            return replies.object_in(kind, await self._call(request))
        except NotFound:
            return None

    async def document(self, resource: Resource, key: Key) -> Json | None:
        """Read an object as plain JSON, of which nothing is kept or shared."""
        with suppress(NotFound):
            return replies.read(await self._call(Request("GET", _path(resource, key))), Json)
        return None

    async def ask(
        self, resource: Resource, key: Key, query: Mapping[str, str], seconds: float
    ) -> bytes:
        """Read something that is not an object."""
        return await self._call(Request("GET", _path(resource, key), query, timeout=seconds))

    async def peek(self, kind: type[T], key: Key) -> T | None:
        """Return an object's metadata, to an account that may delete it and may not read it.

        A dry run of a deletion in the foreground changes nothing, and answers with the object.
        """
        body = encode({"dryRun": ["All"], "propagationPolicy": "Foreground"})
        with suppress(NotFound):
            path = _path(kind.resource, key)
            request = Request("DELETE", path, {"dryRun": "All"}, body, accept=_form(kind))
            return replies.object_in(kind, await self._call(request))
        return None

    async def namespaced_resources(self) -> Sequence[str]:
        """Return all that can be stored in a namespace, each as `plural.group`."""
        found = []
        for root in ("/api", "/apis"):
            listing = replies.read(await self._call(Request("GET", root, accept=_DISCOVERY)), Json)
            found += [
                f"{each['resource']}.{dig(group, 'metadata.name', '')}".removesuffix(".")
                for group in listing["items"]
                for version in group["versions"]
                for each in version.get("resources", ())
                if each["scope"] == "Namespaced" and {*each["verbs"]} >= _STORED_VERBS
            ]
        return sorted(set(found))

    async def list(
        self,
        kind: type[T],
        scope: Scope = EVERYTHING,
        known: Callable[[T], T] = lambda each: each,
        page_size: int = PAGE,
    ) -> Listing[T]:
        """List objects consistently: the result shows every write that was answered before.

        `known` may swap an object for an equal one that is in memory already.
        """
        path = _path(kind.resource, Key(scope.namespace, ""))
        query = scope.query() | {"limit": str(page_size)}
        objects: list[T] = []
        while True:
            request = Request("GET", path, query, accept=_form(kind, "List"))
            page = replies.read(await self._call(request), _Page)
            if len(page.items or ()) > _SHORT_PAGE:
                await self.load.pace()
            readable = filter(None, (replies.readable(kind, item) for item in page.items or ()))
            wanted = scope.annotations.items()
            objects += (known(each) for each in readable if wanted <= each.annotations.items())
            if not page.metadata.next_page:
                return Listing(objects, version_in(page.metadata.resource_version))
            query["continue"] = page.metadata.next_page

    async def version(self, kind: type[T], scope: Scope) -> int:
        """Return the server's current resource version, by a list that matches nothing."""
        return (await self.list(kind, scope._replace(name=scope.name or PING))).version

    async def watch(
        self, kind: type[T], scope: Scope, since: int, on_change: Callable[[Change[T]], None]
    ) -> None:
        """Pass on each change until the server ends the watch, as it does every few minutes."""

        def on_line(line: bytes) -> None:
            event = replies.read(line, _Event)
            if event.type == "ERROR":
                raise error_in(
                    Response(replies.read(event.object, replies.Failure).code, bytes(event.object))
                )
            changed = (
                replies.readable(kind, event.object)
                if event.type in ("ADDED", "MODIFIED")
                else None
            )
            metadata = (changed or replies.read(event.object, replies.Named)).metadata
            on_change(Change(metadata, changed, deleted=event.type == "DELETED"))

        query = scope.query() | {
            "watch": "true",
            "resourceVersion": str(since),
            "allowWatchBookmarks": "true",
            "timeoutSeconds": str(WATCH_SECONDS),
        }
        path = _path(kind.resource, Key(scope.namespace, ""))
        request = Request("GET", path, query, timeout=WATCH_SECONDS + 10, accept=_form(kind))
        await self._throttle.wait(request)
        response = await self._transport.stream(request, on_line)
        self._throttle.record(request, response)
        if response.status != 200:
            raise error_in(response)

    async def create(self, new: T, *, dry_run: bool = False) -> T:
        path = _path(new.resource, Key(new.namespace, ""))
        query = _AS_HUBQ | ({"dryRun": "All"} if dry_run else {})
        request = Request("POST", path, query, encode(new.document()))
        return replies.object_in(type(new), await self._call(request))

    async def put(self, kind: type[T], document: Json) -> T:
        """Create an object, or replace the whole of the version that `document` names."""
        metadata = document["metadata"]
        exists = "resourceVersion" in metadata
        path = _path(kind.resource, Key(metadata["namespace"], metadata["name"] if exists else ""))
        method = "PUT" if exists else "POST"
        request = Request(method, path, _AS_HUBQ, encode(document), accept=_form(kind))
        return replies.object_in(kind, await self._call(request))

    async def update(self, changed: T, *, status: bool = False, untracked: bool = False) -> T:
        """Write what differs from the version that was read, unless that version is outdated."""
        if changed.unreadable:
            title = f"{changed.resource.kind} {changed.key}"
            raise Refused(f"{title} is unreadable: {changed.unreadable}")
        patch = merge_patch(changed.stored(), changed.document())
        parts = (part for part in patch if part not in ("apiVersion", "kind"))
        patch = {part: patch[part] for part in parts if (part == "status") == status}
        if not patch:
            return changed.as_read()
        patch.setdefault("metadata", {})["resourceVersion"] = changed.metadata.resource_version
        # Whoever has applied a finalizer needs its record in order to take it off again.
        if untracked and {*changed.metadata.finalizers} <= {names.IN_USE}:
            patch["metadata"]["managedFields"] = [{}]  # An empty list would leave them as they are.
        path = _path(changed.resource, changed.key) + ("/status" if status else "")
        request = Request("PATCH", path, _AS_HUBQ, encode(patch), "application/merge-patch+json")
        try:
            return replies.object_in(type(changed), await self._call(request))
        except NotFound as error:
            raise Conflict(str(error)) from None

    async def delete(
        self,
        target: T,
        *,
        unchanged: bool = False,
        propagation: str = "Background",
        grace_seconds: int | None = None,
    ) -> T | None:
        """Delete this very object, and return its last state if the server sends that."""
        preconditions = {"uid": target.uid}
        if unchanged:
            preconditions["resourceVersion"] = target.metadata.resource_version
        options = {
            "preconditions": preconditions,
            "propagationPolicy": propagation,
            "gracePeriodSeconds": grace_seconds,
        }
        request = Request("DELETE", _path(target.resource, target.key), body=encode(options))
        try:
            reply = await self._call(request)
        except NotFound:
            return None
        return (
            None
            if replies.read(reply, _Kinded).kind == "Status"
            else replies.object_in(type(target), reply)
        )

    async def apply(self, resource: Resource, manifest: Json, field_manager: str) -> None:
        """Apply a manifest server-side, and take over any field that it sets."""
        key = Key(manifest["metadata"].get("namespace", ""), manifest["metadata"]["name"])
        query = {"fieldManager": field_manager, "force": "true"}
        path, body = _path(resource, key), encode(manifest)
        await self._call(Request("PATCH", path, query, body, "application/apply-patch+yaml"))

    async def post(self, resource: Resource, key: Key, subresource: str, body: Json) -> Json:
        request = Request("POST", f"{_path(resource, key)}/{subresource}", body=encode(body))
        return replies.read(await self._call(request), Json)

    async def read_log(
        self, resource: Resource, key: Key, query: Mapping[str, str], sink: Sink
    ) -> None:
        path = f"{_path(resource, key)}/log"
        request = Request("GET", path, query, timeout=math.inf, accept="application/json, */*")
        response = await self._transport.pipe(request, sink)
        if response.status != 200:
            raise error_in(response)

    async def _call(self, request: Request) -> bytes:
        await self._throttle.wait(request)
        if request.method != "GET" and self.term.is_over:
            raise Unavailable("this replica no longer leads")
        response = await self._transport.send(request)
        self._throttle.record(request, response)
        for warning in response.warnings:
            self.on_warning(warning)
        if not 200 <= response.status < 300:
            raise error_in(response)
        return response.body


def _form(kind: type[Object], suffix: str = "") -> str:
    partial = f";as=PartialObjectMetadata{suffix};g=meta.k8s.io;v=v1"
    return "application/json" + (partial if kind.metadata_only else "")


def version_in(text: str) -> int:
    if not re.fullmatch("[0-9]{1,40}", text):
        raise Unavailable(replies.NOT_KUBERNETES)
    return int(text)


def _path(resource: Resource, key: Key) -> str:
    # No object can have such a name, and a server would answer with a 400 for ever.
    if any(part in (".", "..") or "/" in part or "%" in part for part in key):
        raise NotFound(f"there is no {resource.kind} {key}")
    parts = ["", "apis" if resource.group else "api", resource.api_version]
    if resource.namespaced and key.namespace:
        parts += ["namespaces", quote(key.namespace, safe="")]
    parts.append(resource.plural)
    if key.name:
        parts.append(quote(key.name, safe=""))
    return "/".join(parts)
