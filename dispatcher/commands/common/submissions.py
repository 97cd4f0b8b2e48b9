"""Finds the jobs that a command is given, with their Workloads."""

import math
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain

import anyio
import typer

from dispatcher.api import names
from dispatcher.api.meta import Key, Object
from dispatcher.api.workload import Workload
from dispatcher.commands.common import job_kinds, overviews, past
from dispatcher.commands.common.errors import Failure
from dispatcher.commands.common.session import Session
from dispatcher.history import merging, observing
from dispatcher.history.messages import JobQuery
from dispatcher.history.records import CycleRecord, JobRecord
from dispatcher.jobs import kinds
from dispatcher.jobs.base import Job
from dispatcher.jobs.workloads import uid_label, workload_name
from dispatcher.kube.client import Scope
from dispatcher.kube.clock import wall_clock
from dispatcher.kube.errors import Forbidden, KubeError
from dispatcher.overview.jobs import ENDED, Submitted


class NoSuchJob(Failure):
    def __init__(self, message: str, kind: type[Object], key: Key) -> None:
        super().__init__(message)
        self.kind, self.key = kind, key


async def find(hub: Session, namespace: str | None, reference: str) -> Submitted:
    """Find a job by `KIND/NAME`, as kubectl spells it. A bare name is a Job's."""
    return (await find_all(hub, namespace, reference))[0]


async def find_all(hub: Session, namespace: str | None, reference: str) -> list[Submitted]:
    """Like `find`, with each replica if the name is a LeaderWorkerSet's."""
    kind, name = await _parsed(hub, reference)
    key, found = Key(namespace or hub.credentials.namespace, name), list[Job]()
    try:
        if not issubclass(kind, Workload):
            found = await job_kinds.read_all(hub, kind, key)
        elif workload := await hub.client.get(kind, key):
            return [Submitted(None, workload)]
    except Forbidden:  # A kubeconfig's namespace is often not the team's.
        if not await overviews.namesakes(hub, kind, name):
            raise
    if not found:
        others = (await overviews.namesakes(hub, kind, name))[:5]
        others = [each for each in others if each != key.namespace]
        way_out = f"there is one in {' and '.join(others)}, so add -n {others[0]}" if others else ""
        way_out = way_out or "`hubq jobs` lists those there are"
        raise NoSuchJob(f"there is no {kind.resource.kind} {key}: {way_out}", kind, key)
    submitted = [Submitted(job, await _workload_of(hub, job)) for job in found]
    if not (submitted[0].workload or found[0].queue):
        raise Failure(
            f"{kind.resource.kind} {key} is not queued: submit it with the label {names.QUEUE}"
        )
    return submitted


async def _parsed(hub: Session, reference: str) -> tuple[type[Job | Workload], str]:
    word, _, name = reference.rpartition("/")
    spelt, _, rest = (word.lower() or "job").partition(".")

    def is_meant(kind: type[Job | Workload]) -> bool:
        own = kind.resource
        groups = ("", own.group, f"{own.version}.{own.group}".rstrip("."))
        return bool(name) and spelt in (own.kind.lower(), own.plural) and rest in groups

    known: list[type[Job | Workload]] = [*kinds.BUILT_IN, Workload]
    if not any(map(is_meant, known)):
        known += kinds.added_by(await job_kinds.configured(hub))
    for kind in filter(is_meant, known):
        return kind, name
    listed = ", ".join(kinds.spelling(each.resource.qualified_kind) for each in known)
    raise Failure(f"{reference!r} is not KIND/NAME, with one of {listed}")


async def find_present_or_past(
    hub: Session, namespace: str | None, reference: str, *, prefer_running: bool = True
) -> Submitted | JobRecord:
    """Like `find`, but turn to the history for a job that is gone, or has lost its Workload."""
    try:
        replicas = await find_all(hub, namespace, reference)
    except NoSuchJob as missing:
        query = JobQuery(
            kind=kinds.spelling(missing.kind.resource.qualified_kind), name=missing.key.name
        )
        try:
            record = await past.job(hub, missing.key.namespace, query)
        except (Failure, KubeError) as error:
            raise Failure(f"{missing}. The history could not be asked: {error}") from None
        if record is None:
            raise
        return record
    submitted = min(replicas, key=lambda each: (each.state == "Running") != prefer_running)
    subject = submitted.subject
    if submitted.workload is None and submitted.state in ENDED:
        query = JobQuery(kind=kinds.spelling(subject.resource.qualified_kind), name=subject.name)
        with suppress(Failure, KubeError):
            record = await past.job(hub, subject.namespace, query)
            if record and record.created >= (subject.metadata.creation_timestamp or record.created):
                return record
    return submitted


async def record_of(
    hub: Session, found: Submitted | JobRecord, seconds: float = math.inf
) -> JobRecord | None:
    """Return all that is known of a job's cycles: the history's, and its Workload's latest."""
    if isinstance(found, JobRecord):
        return found
    if (workload := found.workload) is None:
        return None
    stored = None
    with anyio.move_on_after(seconds), suppress(Failure, KubeError):
        stored = await past.job(hub, workload.namespace, JobQuery(workload.uid))
    return merging.merged(stored, observing.record_of(workload, found.job, "", wall_clock()))


def cycle_of(record: JobRecord | None, number: int, reference: str) -> CycleRecord:
    cycles = record.cycles if record else ()
    for cycle in (each for each in cycles if each.number == number):
        return cycle
    if cycles and number < cycles[-1].number:
        raise Failure(f"cycle {number} of {reference} was not recorded")
    raise Failure(f"{reference} has had no cycle {number}: `hubq explain` lists its cycles")


async def _workload_of(hub: Session, job: Job) -> Workload | None:
    """Try its usual name first, since a list by label makes the server read the whole namespace."""
    usual = await hub.client.get(Workload, Key(job.namespace, workload_name(job)))
    if usual and usual.job_uid == job.uid:
        return usual
    labels = {} if job.is_external else uid_label(job)  # Another controller may set none.
    own = await hub.all(Workload, Scope(job.namespace, labels=labels))
    return next((each for each in own if each.job_uid == job.uid), None)


async def selected(
    hub: Session, namespace: str | None, references: Sequence[str] | None, selector: str
) -> list[Submitted]:
    """Find the jobs that a command is given, by name or by label."""
    if bool(references) == bool(selector.strip()):
        raise typer.BadParameter("give either the names of jobs or --selector")
    if references:
        named = [await find_all(hub, namespace, each) for each in dict.fromkeys(references)]
        return list({each.subject.uid: each for each in chain(*named)}.values())
    namespace = namespace or hub.credentials.namespace
    listed = await overviews.submitted_in(hub, namespace, selector, await job_kinds.known(hub))
    found = [each for each in listed if each.job]
    if not found:
        raise Failure(f"no job in namespace {namespace} matches {selector}: see `hubq jobs`")
    return found
