"""Finds jobs with their Workloads, and says how each stands."""

from contextlib import suppress
from typing import NamedTuple

from dispatcher.api import names
from dispatcher.api.config import Configuration
from dispatcher.api.meta import Key, Object
from dispatcher.api.queues import LocalQueue
from dispatcher.api.workload import POD_TROUBLE, PODS_READY, UNREACHABLE, Workload
from dispatcher.commands.common.errors import Failure
from dispatcher.commands.common.session import Session
from dispatcher.jobs import kinds
from dispatcher.jobs.base import Job
from dispatcher.jobs.pod_problems import NOT_READY, NOT_STOPPING
from dispatcher.kube.client import Scope
from dispatcher.kube.errors import Forbidden
from dispatcher.queueing import transitions
from dispatcher.queueing.cache import queued_since

NO_PODS_WANTED = "NoPodsWanted"


class Submitted(NamedTuple):
    """A job and its Workload. At least one of the two exists."""

    job: Job | None
    workload: Workload | None

    @property
    def subject(self) -> Object:
        subject = self.job or self.workload
        assert subject is not None
        return subject

    @property
    def reference(self) -> str:
        """The job as commands take it, such as `job/train`."""
        owner = self.workload.owner if self.workload else None
        kind = owner.kind if owner else self.subject.resource.kind
        return f"{kind.lower()}/{(owner or self.subject).name}"

    @property
    def queue(self) -> str:
        job, workload = self
        return workload.spec.queue_name if workload else job.queue if job else ""

    @property
    def state(self) -> str:
        job, workload = self
        outcome = (workload and transitions.outcome_of(workload)) or (job and job.outcome)
        if outcome:
            return "Succeeded" if outcome.succeeded else "Failed"
        if workload is None:
            return "Waiting" if job and job.suspended else "Unmanaged"
        if workload.finished:
            return "Abandoned"
        if not workload.holds_quota:
            return "Waiting" if workload.spec.active else "Paused"
        return "Stopping" if workload.evicted else "Running" if workload.admitted else "Placing"

    @property
    def reason(self) -> str | None:
        """One word for what keeps the job from working, where its state would not tell."""
        job, workload = self
        if job and names.PROBLEM in job.annotations:
            return "Problem"
        if workload is None or self.state not in ("Running", "Stopping"):
            return None
        trouble = workload.holding(POD_TROUBLE)
        if workload.holding(UNREACHABLE):
            return "WorkerUnreachable"
        if self.state == "Stopping":
            return trouble.reason if trouble and trouble.reason == NOT_STOPPING else None
        if not any(each.count for each in workload.spec.pod_sets):
            return NO_PODS_WANTED
        return trouble.reason if trouble else None if workload.holding(PODS_READY) else NOT_READY


class QueuePosition(NamedTuple):
    number: int
    of: int


async def find(hub: Session, namespace: str | None, reference: str) -> Submitted:
    """Find a job by `KIND/NAME`, as kubectl spells it. A bare name is a Job's."""
    word, _, name = reference.rpartition("/")
    known: tuple[type[Job | Workload], ...] = (*kinds.KINDS, Workload)
    spelt = word.lower().partition(".")[0] or "job"
    kind = next((k for k in known if spelt in (k.resource.kind.lower(), k.resource.plural)), None)
    if kind is None or not name:
        listed = ", ".join(each.resource.kind.lower() for each in known)
        raise Failure(f"{reference!r} is not KIND/NAME, with one of {listed}")
    key = Key(namespace or hub.credentials.namespace, name)
    found = await hub.client.get(kind, key)
    if found is None:
        raise Failure(
            f"there is no {kind.resource.kind} {key}: `hubq jobs -A` lists those there are"
        )
    if isinstance(found, Workload):
        return Submitted(None, found)
    own = await hub.all(Workload, Scope(key.namespace, labels={names.JOB_UID: found.uid}))
    if not (own or found.queue):
        raise Failure(
            f"{kind.resource.kind} {key} is not queued: submit it with the label {names.QUEUE}"
        )
    return Submitted(found, next(iter(own), None))


async def all_in(hub: Session, namespace: str) -> list[Submitted]:
    """List the jobs in a namespace, also those that have no Workload yet or any more."""
    listed, found = await hub.all(Workload, Scope(namespace)), []
    workloads = {each.labels.get(names.JOB_UID, each.uid): each for each in listed}
    for kind in kinds.KINDS:
        queued = Scope(namespace, labels=kind.watched, having=(names.QUEUE,))
        for job in await hub.visible(kind, queued):
            is_part = job.owner and any(job.owner.is_a(each.resource) for each in kinds.KINDS)
            if job.uid in workloads or not is_part:
                found.append(Submitted(job, workloads.pop(job.uid, None)))
    return found + [Submitted(None, each) for each in workloads.values()]


async def positions(hub: Session, namespace: str) -> dict[str, QueuePosition]:
    """Return by UID each Workload's place in its ClusterQueue, among those the user can read."""
    with suppress(Forbidden):
        return _in_order(await hub.all(Workload), await hub.all(LocalQueue))
    scope = Scope(namespace)
    return _in_order(await hub.all(Workload, scope), await hub.visible(LocalQueue, scope))


def _in_order(
    workloads: list[Workload], local_queues: list[LocalQueue]
) -> dict[str, QueuePosition]:
    behind, usual = {each.key: each.spec.cluster_queue for each in local_queues}, Configuration()
    lines: dict[str, list[str]] = {}
    for each in sorted(workloads, key=lambda w: (-w.priority, queued_since(w, usual), w.uid)):
        if Submitted(None, each).state == "Waiting" and (queue := behind.get(each.local_queue)):
            lines.setdefault(queue, []).append(each.uid)
    return {
        uid: QueuePosition(number, len(line))
        for line in lines.values()
        for number, uid in enumerate(line, 1)
    }
