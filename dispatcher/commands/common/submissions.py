"""Finds the jobs that a command is given, with their Workloads."""

from collections.abc import Sequence

import typer

from dispatcher.api import names
from dispatcher.api.meta import Key
from dispatcher.api.workload import Workload
from dispatcher.commands.common import overviews
from dispatcher.commands.common.errors import Failure
from dispatcher.commands.common.session import Session
from dispatcher.jobs import kinds
from dispatcher.jobs.base import Job
from dispatcher.jobs.workloads import workload_name
from dispatcher.kube.client import Scope
from dispatcher.kube.errors import Forbidden
from dispatcher.overview.jobs import Submitted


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
        raise Failure(f"there is no {kind.resource.kind} {key}: {way_out}")
    if isinstance(found, Workload):
        return Submitted(None, found)
    own = await _workload_of(hub, found)
    if not (own or found.queue):
        raise Failure(
            f"{kind.resource.kind} {key} is not queued: submit it with the label {names.QUEUE}"
        )
    return Submitted(found, own)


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
