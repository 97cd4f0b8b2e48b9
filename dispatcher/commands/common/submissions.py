"""Finds the jobs that a command is given, with their Workloads."""

import math
from collections.abc import Sequence
from contextlib import suppress

import anyio
import typer

from dispatcher.api import names
from dispatcher.api.meta import Key, Object
from dispatcher.api.workload import Workload
from dispatcher.commands.common import overviews, past
from dispatcher.commands.common.errors import Failure
from dispatcher.commands.common.session import Session
from dispatcher.history import merging, observing
from dispatcher.history.messages import JobQuery
from dispatcher.history.records import CycleRecord, JobRecord
from dispatcher.jobs import kinds
from dispatcher.jobs.base import Job
from dispatcher.jobs.workloads import workload_name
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
    word, _, name = reference.rpartition("/")
    known: tuple[type[Job | Workload], ...] = (*kinds.KINDS, Workload)
    spelt = word.lower().partition(".")[0] or "job"
    kind = next((k for k in known if spelt in (k.resource.kind.lower(), k.resource.plural)), None)
    if kind is None or not name:
        listed = ", ".join(each.resource.kind.lower() for each in known)
        raise Failure(f"{reference!r} is not KIND/NAME, with one of {listed}")
    key = Key(namespace or hub.credentials.namespace, name)
    try:
        found = await hub.client.get(kind, key)
    except Forbidden:  # A kubeconfig's namespace is often not the team's.
        if not await overviews.namesakes(hub, kind, name):
            raise
        found = None
    if found is None:
        others = (await overviews.namesakes(hub, kind, name))[:5]
        way_out = f"there is one in {' and '.join(others)}, so add -n {others[0]}" if others else ""
        way_out = way_out or "`hubq jobs` lists those there are"
        raise NoSuchJob(f"there is no {kind.resource.kind} {key}: {way_out}", kind, key)
    if isinstance(found, Workload):
        return Submitted(None, found)
    own = await _workload_of(hub, found)
    if not (own or found.queue):
        raise Failure(
            f"{kind.resource.kind} {key} is not queued: submit it with the label {names.QUEUE}"
        )
    return Submitted(found, own)


async def find_present_or_past(
    hub: Session, namespace: str | None, reference: str
) -> Submitted | JobRecord:
    """Like `find`, but turn to the history for a job that is gone, or has lost its Workload."""
    try:
        submitted = await find(hub, namespace, reference)
    except NoSuchJob as missing:
        query = JobQuery(kind=missing.kind.resource.kind.lower(), name=missing.key.name)
        try:
            record = await past.job(hub, missing.key.namespace, query)
        except (Failure, KubeError) as error:
            raise Failure(f"{missing}. The history could not be asked: {error}") from None
        if record is None:
            raise
        return record
    subject = submitted.subject
    if submitted.workload is None and submitted.state in ENDED:
        query = JobQuery(kind=subject.resource.kind.lower(), name=subject.name)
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
    if usual and usual.labels.get(names.JOB_UID) == job.uid:
        return usual
    own = await hub.all(Workload, Scope(job.namespace, labels={names.JOB_UID: job.uid}))
    return next(iter(own), None)


async def selected(
    hub: Session, namespace: str | None, references: Sequence[str] | None, selector: str
) -> list[Submitted]:
    """Find the jobs that a command is given, by name or by label."""
    if bool(references) == bool(selector.strip()):
        raise typer.BadParameter("give either the names of jobs or --selector")
    if references:
        return [await find(hub, namespace, each) for each in dict.fromkeys(references)]
    namespace = namespace or hub.credentials.namespace
    found = [each for each in await overviews.submitted_in(hub, namespace, selector) if each.job]
    if not found:
        raise Failure(f"no job in namespace {namespace} matches {selector}: see `hubq jobs`")
    return found
