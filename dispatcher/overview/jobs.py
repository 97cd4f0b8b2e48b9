"""Says how a job stands, and where it is in its queue."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

import msgspec

from dispatcher.api import history, names
from dispatcher.api.config import Configuration
from dispatcher.api.meta import Instant, Key, Object
from dispatcher.api.workload import (
    POD_TROUBLE,
    PODS_READY,
    QUOTA_RESERVED,
    REQUEUED,
    UNREACHABLE,
    Workload,
)
from dispatcher.jobs import kinds
from dispatcher.jobs.base import Job
from dispatcher.jobs.pod_problems import NOT_READY, NOT_STOPPING
from dispatcher.placement import reasons
from dispatcher.queueing import transitions
from dispatcher.queueing.flavors import WAITING_FOR_QUOTA
from dispatcher.queueing.pod_admission import asked_by
from dispatcher.queueing.workload_state import queued_since

STATES = (
    "Waiting",
    "Paused",
    "Placing",
    "Running",
    "Stopping",
    "Succeeded",
    "Failed",
    "Abandoned",
    "Unmanaged",
)
ENDED = ("Succeeded", "Failed", "Abandoned")
NO_ROOM = "NoRoomOnWorkers"
NO_PODS_WANTED = "NoPodsWanted"

_GPU = re.compile(r"/gpu(\.shared)?$|/mig-|^gpu\.intel\.com/(i915|xe)$")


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
        kind = (owner or self.subject.resource).qualified_kind
        return f"{kinds.spelling(kind)}/{(owner or self.subject).name}"

    @property
    def queue(self) -> str:
        job, workload = self
        return workload.spec.queue_name if workload else job.queue if job else ""

    @property
    def user(self) -> str | None:
        job, workload = self
        is_stamped = job and job.queue and (workload or self.state != "Unmanaged")
        return job.annotations.get(names.SUBMITTED_BY) if job and is_stamped else None

    @property
    def state(self) -> str:
        job, workload = self
        outcome = (workload and transitions.outcome_of(workload)) or (job and job.outcome)
        if outcome:
            return "Succeeded" if outcome.succeeded else "Failed"
        if workload is None:
            return "Waiting" if job and job.waiting else "Unmanaged"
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
        if workload and self.state == "Paused":
            return transitions.deactivated_for(workload) or None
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

    @property
    def was_given_up(self) -> bool:
        """True if hubq has deactivated it, as at its time limit. Only `hubq resume` undoes that."""
        return self.state == "Paused" and self.reason not in (
            None,
            "Problem",
            transitions.HELD.reason,
        )

    @property
    def waiting_since(self) -> Instant | None:
        return self.last_queued if self.state in ("Waiting", "Placing", "Paused") else None

    @property
    def last_queued(self) -> Instant | None:
        """When its last wait began. A cycle that never ran has not interrupted that."""
        workload = self.workload
        cycles = history.past_cycles(workload) if workload else ()
        runs = [each.ended for each in cycles if each.seconds_run is not None]
        resumed = workload.holding(REQUEUED) if workload else None
        if resumed and resumed.reason == "Reactivated":
            runs.append(resumed.last_transition_time)
        return max(runs, default=self.subject.metadata.creation_timestamp)


class Progress(msgspec.Struct):
    done: int
    total: int


class Waiting(msgspec.Struct):
    reason: str
    message: str


class JobRow(msgspec.Struct, rename="camel"):
    namespace: str
    name: str
    kind: str
    state: str
    queue: str
    position: int | None
    cluster: str | None
    created: Instant
    reason: str | None
    gpus: int
    user: str | None
    progress: Progress | None
    seconds_run: int
    waiting: Waiting | None


class ListedJob(JobRow):
    # That of its Workload, or nothing if it has none.
    uid: str


class QueuePosition(NamedTuple):
    number: int
    of: int


class InLine(NamedTuple):
    """A waiting Workload. These sort in the order of their ClusterQueue."""

    queue: str
    rank: int
    since: Instant
    uid: str


def paired(workloads: Iterable[Workload], jobs: Iterable[Job]) -> Iterator[Submitted]:
    """Yield each job with its Workload, and each of either that lacks the other."""
    by_job = {each.job_uid or each.uid: each for each in workloads}
    for job in jobs:
        workload = by_job.pop(job.uid, None)
        if workload or (job.queue and not _is_part_of_another(job)):
            yield Submitted(job, workload)
    yield from (Submitted(None, each) for each in by_job.values())


def _is_part_of_another(job: Job) -> bool:
    return job.owner is not None and any(job.owner.is_a(each.resource) for each in kinds.BUILT_IN)


def in_line(workload: Workload, behind: Mapping[Key, str], config: Configuration) -> InLine | None:
    """`behind` has the ClusterQueue of each LocalQueue that is of interest."""
    queue = behind.get(workload.local_queue)
    if not queue or workload.holds_quota or workload.finished or not workload.spec.active:
        return None
    return InLine(queue, -workload.priority, queued_since(workload, config), workload.uid)


def positions(waiting: Iterable[InLine | None]) -> dict[str, QueuePosition]:
    """Return by UID each Workload's place in its ClusterQueue."""
    lines: dict[str, list[str]] = {}
    for each in sorted(filter(None, waiting)):
        lines.setdefault(each.queue, []).append(each.uid)
    return {
        uid: QueuePosition(number, len(line))
        for line in lines.values()
        for number, uid in enumerate(line, 1)
    }


def row_of(submitted: Submitted, places: Mapping[str, QueuePosition], now: Instant) -> JobRow:
    (job, workload), subject, state = submitted, submitted.subject, submitted.state
    kind, _, name = submitted.reference.partition("/")
    position = places.get(workload.uid) if workload else None
    completions = job.completions if job and not job.unreadable else None
    return JobRow(
        subject.namespace,
        name,
        kind,
        state,
        submitted.queue,
        position.number if position else None,
        (workload.status.cluster_name or None) if workload else None,
        subject.metadata.creation_timestamp or now,
        submitted.reason,
        _gpus_of(workload) if workload else 0,
        submitted.user,
        Progress(*completions) if completions else None,
        _seconds_run(workload, now) if workload else 0,
        why_waiting(submitted) if state in ("Waiting", "Placing", "Paused") else None,
    )


def is_gpu(resource: str) -> bool:
    return _GPU.search(resource) is not None


def _gpus_of(workload: Workload) -> int:
    """Count the GPUs of all makers, and their slices, that its pods need at once."""
    reclaimed = () if workload.finished else workload.status.reclaimable_pods
    spare, total = {each.name: each.count for each in reclaimed}, 0
    for pod_set in workload.spec.pod_sets:
        if b"gpu" in (text := bytes(pod_set.template)) or b"/mig-" in text:
            with suppress(msgspec.ValidationError):
                request = asked_by(pod_set.pod.spec)
                per_pod = sum(size for name, size in request.items() if is_gpu(name))
                total += int(per_pod) * (pod_set.count - spare.get(pod_set.name, 0))
    return total


def _seconds_run(workload: Workload, now: Instant) -> int:
    until = workload.finished.last_transition_time if workload.finished else now
    return round(transitions.seconds_run(workload, until))


def why_waiting(submitted: Submitted) -> Waiting:
    workload, annotations = submitted.workload, submitted.subject.annotations
    if workload is None:
        line = annotations.get(names.STATUS, "").removeprefix("Waiting: ")
        return Waiting("NoWorkload", line or "it has no Workload")
    for check in workload.checks_in("Pending") if workload.holds_quota else ():
        is_for_workers = reasons.behind(check.message, workload)
        return Waiting(NO_ROOM if is_for_workers else "AdmissionCheck", check.message or check.name)
    said = workload.condition(QUOTA_RESERVED)
    if said is None:
        return Waiting("PendingEvaluation", "it has not been considered yet")
    lacks_room = said.reason == WAITING_FOR_QUOTA and reasons.behind(said.message, workload)
    return Waiting(NO_ROOM if lacks_room else said.reason, said.message)
