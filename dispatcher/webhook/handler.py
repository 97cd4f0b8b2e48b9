"""Suspends a job as it is submitted, and refuses edits that hubq could not honour."""

from contextlib import suppress
from typing import NamedTuple

from msgspec import Raw, ValidationError

from dispatcher.api import names
from dispatcher.api.core import Namespace
from dispatcher.api.documents import Json
from dispatcher.api.meta import Key, Model, Resource, decode, encode, plain
from dispatcher.api.queues import LocalQueue, WorkloadPriorityClass
from dispatcher.control.context import Context
from dispatcher.control.owners import Owners
from dispatcher.jobs import kinds
from dispatcher.jobs.base import Job
from dispatcher.jobs.leaderworkerset import LeaderWorkerSet
from dispatcher.jobs.pod import PodJob
from dispatcher.jobs.submission import Submission
from dispatcher.jobs.trainjob import TrainJob
from dispatcher.kube import manifests
from dispatcher.webhook import validation
from dispatcher.webhook.routing import Route, find, route_of
from dispatcher.webhook.size import SizeCheck


class _Kind(Model, frozen=True):
    kind: str
    group: str = ""


_DAEMON_SET = Resource("apps/v1", "DaemonSet", "daemonsets")


class Sender(Model, frozen=True):
    """Who has sent a request, as the API server has authenticated them."""

    username: str = ""
    uid: str = ""
    groups: tuple[str, ...] = ()
    extra: Json = {}


class _Request(Model, frozen=True):
    uid: str
    kind: _Kind
    operation: str
    object: Raw
    namespace: str = ""
    old_object: Raw = Raw()
    user_info: Sender = Sender()


class _Review(Model, frozen=True):
    request: _Request


class Verdict(NamedTuple):
    job: Submission
    refusal: str = ""
    warning: str = ""


class WebhookHandler:
    def __init__(self, context: Context, *, on_hub: bool) -> None:
        self._context = context
        self._cluster = context.cluster
        self._on_hub = on_hub
        self._sizes = SizeCheck(context, on_hub=on_hub)
        self._owners = Owners(context)
        intercepted = kinds.intercepted(context.config)
        self._kinds = {_Kind(kind.resource.kind, kind.resource.group): kind for kind in intercepted}

    async def review(self, body: bytes) -> bytes:
        """Answer an AdmissionReview."""
        request = decode(body, _Review).request
        response: Json = {"uid": request.uid, "allowed": True}
        if kind := self._kinds.get(request.kind):
            new = kind.parse(bytes(request.object))
            old = kind.parse(bytes(request.old_object)) if request.operation == "UPDATE" else None
            verdict = await self.judge(request.namespace, old, new, request.user_info)
            response |= _as_response(new, verdict)
        review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"}
        return encode(review | {"response": response})

    async def judge(
        self, namespace: str, old: Submission | None, new: Submission, sender: Sender
    ) -> Verdict:
        if not await self._is_managed(namespace, old or new):
            return Verdict(new)
        try:
            if refusal := await self._why_owner_is_false(namespace, old, new, sender):
                return Verdict(new, refusal)
            if old and (refusal := next(validation.to_changing_a_part(old, new), "")):
                return Verdict(new, refusal)
            if await self._owners.has_queued_ancestor(namespace, old or new):
                return Verdict(new)
            if old:
                verdict = await self._judge_edit(namespace, old, new)
            else:
                verdict = await self._judge_new(namespace, new, sender)
            return verdict._replace(job=self._stamped(old, verdict.job, sender))
        except ValidationError as error:
            return Verdict(new, f"the {new.resource.kind} is malformed: {error}")

    def _stamped(self, old: Submission | None, new: Submission, sender: Sender) -> Submission:
        """Record who has put a job into a queue, whatever the job itself says."""
        was_queued = old is not None and self._queues(old)
        if not (kinds.first_job_of(new) and (was_queued or self._queues(new))):
            return new
        name = old.annotations.get(names.SUBMITTED_BY) if old and was_queued else sender.username
        if name == new.annotations.get(names.SUBMITTED_BY):
            return new
        return (
            new.with_annotation(names.SUBMITTED_BY, name)
            if name
            else new.without_annotation(names.SUBMITTED_BY)
        )

    async def _is_managed(self, namespace: str, job: Submission) -> bool:
        config = self._context.config
        found = await find(self._cluster, Namespace, Key("", namespace))
        if found is None or not config.managed_namespaces.matches(found.labels):
            return False
        if isinstance(job, PodJob) and job.framework not in config.integrations.frameworks:
            return names.SUSPENDING_PARENT in job.annotations
        return True

    async def _why_owner_is_false(
        self, namespace: str, old: Submission | None, new: Submission, sender: Sender
    ) -> str:
        """Refuse an object that names a job as its controller, unless its operator sent it."""
        if old and old.owner == new.owner:
            return ""
        parent = await self._owners.parent_of(namespace, new)
        if parent is None:
            return ""
        title = f"{parent.resource.kind} {parent.name}"
        if old and self._queues(old):
            return f"it is queued by itself, so {title} cannot become its controller"
        operated = parent.resource
        if isinstance(parent, PodJob):
            if isinstance(new, PodJob):
                return ""  # A Spark driver creates its executors with its team's own account.
            operated = LeaderWorkerSet.resource  # It gives each leader a StatefulSet of workers.
        if not await self._is_controller(sender, operated, namespace):
            return f"only the operator of {title} may name that as the controller of an object"
        return ""

    async def _is_controller(self, sender: Sender, of: Resource, namespace: str) -> bool:
        """True if the sender may write the kind's status, which only its operator may."""
        access = {"group": of.group, "resource": of.plural, "subresource": "status"}
        spec = plain(sender.but(username="")) | {
            "user": sender.username,
            "resourceAttributes": access | {"verb": "update", "namespace": namespace},
        }
        return await manifests.is_allowed(self._cluster.client, spec)

    async def _belongs_to_a_node(self, namespace: str, job: Submission, sender: Sender) -> bool:
        if job.queue or not (isinstance(job, PodJob) and job.tied_to_a_node):
            return False
        is_kubelet = "system:nodes" in sender.groups
        return is_kubelet or await self._is_controller(sender, _DAEMON_SET, namespace)

    async def _judge_new(self, namespace: str, job: Submission, sender: Sender) -> Verdict:
        if await self._belongs_to_a_node(namespace, job, sender):
            return Verdict(job)
        # If a parent job is not queued, the default queue does not apply to its children.
        parent = await self._owners.parent_of(namespace, job)
        has_parent = type(parent) in self._kinds.values() and not isinstance(parent, PodJob)
        if names.QUEUE not in job.labels and not has_parent and self._has_default_queue(namespace):
            job = job.with_labels({names.QUEUE: names.DEFAULT})
        if not self._queues(job):
            return Verdict(job)
        job = await self._with_runtime(namespace, job, None)
        if refusal := next(validation.to_creating(job), ""):
            return Verdict(job, refusal)
        if self._cluster.cache(WorkloadPriorityClass).named(names.DEFAULT):
            job = job.with_labels({names.PRIORITY_CLASS: names.DEFAULT} | job.labels)
        job, route = job.held(), await self._route(namespace, job)
        warning = _waits_for(route)
        doubt = self._doubt_about(namespace, job)
        if names.PRIORITY_CLASS in job.labels and (missing := await self._missing_class(job)):
            doubt = f"{missing}: the job waits until that is mended"
        if not (self._on_hub and route.dispatches and isinstance(job, Job)):
            return Verdict(job, warning=warning or doubt)
        if job.why_not_dispatchable:
            return Verdict(job, warning=warning or job.why_not_dispatchable)
        marked = job if job.managed_by else job.marked_dispatchable()
        if warning and marked is not job:
            # `managedBy` cannot be added later, so a queue that is unknown is taken to dispatch.
            warning += "; it can then run on a worker, but not on the hub"
        return Verdict(marked, warning=warning or doubt)

    async def _with_runtime(
        self, namespace: str, new: Submission, old: Submission | None
    ) -> Submission:
        """Record a TrainJob's runtime once. Its submitter cannot write that record."""
        if not isinstance(new, TrainJob):
            return new
        if old and self._queues(old) and (recorded := old.annotations.get(names.RUNTIME)):
            return new.with_annotation(names.RUNTIME, recorded)
        return new.with_runtime(await self._cluster.client.get(*new.runtime_in(namespace)))

    def _doubt_about(self, namespace: str, submitted: Submission) -> str:
        job = kinds.first_job_of(submitted)
        if isinstance(job, TrainJob) and job.why_on_hold:
            return f"{job.why_on_hold}, so the job waits for it"
        return self._sizes.warning_for(namespace, job) if job else ""

    async def _missing_class(self, job: Submission) -> str:
        chosen = Key("", job.labels.get(names.PRIORITY_CLASS, ""))
        if await find(self._cluster, WorkloadPriorityClass, chosen):
            return ""
        known = sorted(each.name for each in self._cluster.cache(WorkloadPriorityClass))
        only = f", only {', '.join(known[:20])}" if known else ""
        return f"WorkloadPriorityClass {chosen.name} does not exist{only}"

    async def _judge_edit(self, namespace: str, old: Submission, new: Submission) -> Verdict:
        if _is_finished(old) or not (self._queues(old) or self._queues(new)):
            return Verdict(new)
        new = await self._with_runtime(namespace, new, old)
        if refusal := next(
            validation.to_changing(old, new, self._has_default_queue(namespace)), ""
        ):
            return Verdict(new, refusal)
        is_new = new.labels.get(names.PRIORITY_CLASS) != old.labels.get(names.PRIORITY_CLASS)
        if is_new and (missing := await self._missing_class(new)):
            return Verdict(new, missing)
        warning = ""
        if self._queues(old) and self._queues(new):
            new, warning = _with_suspend_kept(old, _with_manager_kept(old, new))
        if self._queues(new):
            new = new.edited_from(old)
        if not new.queue or old.queue == new.queue:
            return Verdict(new, warning=warning)
        route = await self._route(namespace, new)
        mismatch = _mismatch(new, route) if self._on_hub and isinstance(new, Job) else ""
        return Verdict(new, warning=_waits_for(route) or mismatch or warning)

    def _queues(self, job: Submission) -> bool:
        return bool(job.queue) or self._context.config.manage_jobs_without_queue_name

    def _has_default_queue(self, namespace: str) -> bool:
        return self._cluster.cache(LocalQueue).get(Key(namespace, names.DEFAULT)) is not None

    async def _route(self, namespace: str, job: Submission) -> Route:
        """Say where a job's queue leads. A hub reads live before it keeps a job, which is final."""
        if not job.queue:
            return Route(True, f"its label {names.QUEUE}")
        queue = Key(namespace, job.queue)
        route = await route_of(self._cluster, queue, live=False)
        if self._on_hub and not route.dispatches:
            return await route_of(self._cluster, queue, live=True)
        return route


def _is_finished(job: Submission) -> bool:
    """False too if its status is unreadable, which must not keep its owner from editing it."""
    with suppress(ValidationError):
        return isinstance(job, Job) and job.outcome is not None
    return False


def _with_manager_kept(old: Submission, new: Submission) -> Submission:
    """Undo a change of `managedBy`, which some CRDs allow. Two operators would run the job."""
    if isinstance(old, Job) and isinstance(new, Job) and old.managed_by != new.managed_by:
        return new.but_at({old.managed_by_path: old.at(old.managed_by_path)})
    return new


def _with_suspend_kept(old: Submission, new: Submission) -> tuple[Submission, str]:
    """Undo a change of `suspend`, which a manifest that is applied again would make."""
    if not (isinstance(old, Job) and isinstance(new, Job) and old.resumable):
        return new, ""
    if old.suspended == new.suspended or (old.owner and new.suspended):
        return new, ""
    pause = "to pause the job, run `hubq hold`"
    return new.with_suspend(old.suspended), f"hubq keeps {old.suspend_path} as it was: {pause}"


def _waits_for(route: Route) -> str:
    return route.unknown and f"{route.unknown} does not exist, so the job waits for it"


def _mismatch(job: Job, route: Route) -> str:
    if job.dispatchable if route.dispatches else job.may_run_here:
        return ""
    where = "to workers" if route.dispatches else "to the hub"
    return f"queue {job.queue} sends jobs {where}, which this job's managedBy rules out"


def _as_response(submitted: Submission, verdict: Verdict) -> Json:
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
