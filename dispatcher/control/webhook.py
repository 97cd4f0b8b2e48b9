"""Suspends a job as it is submitted, and refuses edits that hubq could not honour."""

import re
from collections.abc import Iterator
from typing import NamedTuple, TypeVar

from msgspec import Raw

from dispatcher.api import names
from dispatcher.api.core import Namespace
from dispatcher.api.documents import Json
from dispatcher.api.meta import DNS_NAME, Key, Model, Object, decode, encode
from dispatcher.api.queues import AdmissionCheck, ClusterQueue, LocalQueue
from dispatcher.control.context import Context
from dispatcher.jobs.base import Job

T = TypeVar("T", bound=Object)


class _Kind(Model, frozen=True):
    kind: str


class _Request(Model, frozen=True):
    uid: str
    kind: _Kind
    operation: str
    object: Raw
    namespace: str = ""
    old_object: Raw = Raw()


class _Review(Model, frozen=True):
    request: _Request


class Verdict(NamedTuple):
    job: Job
    refusal: str = ""
    warning: str = ""


class Route(NamedTuple):
    dispatches: bool
    # The object that would tell, if it does not exist.
    unknown: str = ""


class Webhook:
    def __init__(self, context: Context, *, on_hub: bool) -> None:
        self._context = context
        self._on_hub = on_hub

    async def review(self, body: bytes) -> bytes:
        """An AdmissionReview in, and one out."""
        request = decode(body, _Review).request
        response: Json = {"uid": request.uid, "allowed": True}
        store = self._context.caches.jobs.get(request.kind.kind)
        if store is not None and await self._manages(request.namespace):
            job = store.kind.parse(bytes(request.object))
            old = (
                store.kind.parse(bytes(request.old_object))
                if request.operation == "UPDATE"
                else None
            )
            response |= _as_response(job, await self.judge(request.namespace, old, job))
        review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"}
        return encode(review | {"response": response})

    async def judge(self, namespace: str, old: Job | None, job: Job) -> Verdict:
        if refusal := next(_objections(old, job), ""):
            return Verdict(job, refusal)
        if not job.queue or (old and old.queue == job.queue):
            return Verdict(job)
        route = await self._route(Key(namespace, job.queue))
        if old:
            return Verdict(job, warning=_mismatch(job, route) if self._on_hub else "")
        job = job.with_suspend(True)
        warning = route.unknown and f"{route.unknown} does not exist, so the job waits for it"
        if not self._on_hub or not route.dispatches or job.managed_by:
            return Verdict(job, warning=warning)
        # `managedBy` cannot be added later, so a queue that is unknown is taken to dispatch.
        warning = warning and f"{warning}; it can then run on a worker, but not on the hub"
        return Verdict(job.marked_dispatchable(), warning=warning)

    async def _manages(self, name: str) -> bool:
        namespace = await self._find(Namespace, Key("", name), live=False)
        return namespace is not None and self._context.config.managed_namespaces.matches(
            namespace.labels
        )

    async def _route(self, queue: Key) -> Route:
        """A hub reads live before it keeps a job, since that cannot be undone either."""
        route = await self._follow(queue, live=False)
        return (
            await self._follow(queue, live=True) if self._on_hub and not route.dispatches else route
        )

    async def _follow(self, key: Key, live: bool) -> Route:
        local = await self._find(LocalQueue, key, live)
        if local is None or not local.spec.cluster_queue:
            return Route(True, f"LocalQueue {key}")
        queue = await self._find(ClusterQueue, Key("", local.spec.cluster_queue), live)
        if queue is None:
            return Route(True, f"ClusterQueue {local.spec.cluster_queue}")
        route = Route(False)
        for rule in queue.check_rules:
            check = await self._find(AdmissionCheck, Key("", rule.name), live)
            if check is None:
                route = Route(True, f"AdmissionCheck {rule.name}")
            elif check.dispatches:
                return Route(True)
        return route

    async def _find(self, kind: type[T], key: Key, live: bool) -> T | None:
        """What the cache lacks may have been applied a moment ago, from the job's own file."""
        cluster = self._context.cluster
        cached = None if live else cluster.watch(kind).get(key)
        return cached or await cluster.read(kind, key)


def _objections(old: Job | None, job: Job) -> Iterator[str]:
    for label in (names.QUEUE, names.PRIORITY_CLASS):
        value, before = job.labels.get(label), old.labels.get(label) if old else None
        if value is not None and value != before and not re.fullmatch(DNS_NAME, value):
            yield f"the label {label} must be a name in lower case, and {value!r} is not"
    if old is None or old.outcome:
        return
    if old.queue != job.queue and not old.suspended:
        yield f"the label {names.QUEUE} can change only while the job is suspended"
    if old.queue and not job.queue and job.dispatchable:
        yield f"the label {names.QUEUE} cannot be removed: nothing else would run this job"
    had, has = (names.PRIORITY_CLASS in each.labels for each in (old, job))
    if had and not has:
        yield f"the label {names.PRIORITY_CLASS} can be changed, but not removed"
    if has and not had and not old.suspended:
        yield f"the label {names.PRIORITY_CLASS} can be added only while the job is suspended"


def _mismatch(job: Job, route: Route) -> str:
    if route.unknown:
        return f"{route.unknown} does not exist, so the job waits for it"
    if route.dispatches == job.dispatchable:
        return ""
    where = "to workers" if route.dispatches else "to the hub"
    return f"queue {job.queue} sends jobs {where}, which this job's managedBy rules out"


def _as_response(submitted: Job, verdict: Verdict) -> Json:
    if verdict.refusal:
        return {"allowed": False, "status": {"code": 403, "message": verdict.refusal}}
    response: Json = {"warnings": [verdict.warning]} if verdict.warning else {}
    before, after = submitted.document(), verdict.job.document()
    patch = [
        {"op": "add", "path": f"/{part}", "value": after[part]}
        for part in ("metadata", "spec")
        if before.get(part) != after.get(part)
    ]
    return response | ({"patchType": "JSONPatch", "patch": encode(patch)} if patch else {})
