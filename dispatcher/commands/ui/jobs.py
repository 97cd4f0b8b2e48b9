"""The data for the list of jobs and for one job's page, and what can be done to a job there."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, Literal
from urllib.parse import quote

import anyio
import msgspec
from msgspec import Meta

from dispatcher.api.actions import Delete
from dispatcher.api.meta import Key, Model
from dispatcher.api.own_settings import Links
from dispatcher.api.spans import Position
from dispatcher.api.workload import Workload
from dispatcher.commands.common import (
    explanations,
    job_logs,
    overviews,
    past,
    steering,
    submissions,
)
from dispatcher.commands.common.errors import Failure
from dispatcher.commands.common.session import Session
from dispatcher.commands.common.submissions import NoSuchJob
from dispatcher.control.overview import Choices
from dispatcher.history import messages
from dispatcher.history.messages import JobQuery, Page, PageQuery
from dispatcher.history.records import CycleRecord, JobRecord
from dispatcher.jobs.base import Job
from dispatcher.jobs.leaderworkerset import LeaderWorkerReplica
from dispatcher.jobs.log_source import LogRequest
from dispatcher.kube import manifests
from dispatcher.kube.clock import wall_clock
from dispatcher.kube.cluster import Cluster
from dispatcher.kube.errors import KubeError, NotFound
from dispatcher.kube.transport import Sink
from dispatcher.lifecycle import hold
from dispatcher.overview import jobs
from dispatcher.overview.filters import JobFilter, short_user
from dispatcher.overview.jobs import ENDED, JobRow, Submitted
from dispatcher.overview.pages import LivePage, LiveQuery

_PAGE_SIZE = 50
_TAIL_LINES = 1000
# After this long, a job that exists is shown without the history's part.
_LOOKUP_SECONDS = 1
_SEARCH_SECONDS = 4


class JobsQuery(Model, frozen=True):
    namespace: str = ""
    filter: JobFilter = JobFilter()
    page: Annotated[int, Meta(ge=1, le=2000)] = 1


class JobName(Model, frozen=True):
    namespace: str
    # This is as in `job/train`.
    reference: str
    # The UID of its Workload, which tells it from a later job of that name.
    uid: str = ""


class LogName(JobName, frozen=True):
    cycle: int = 0
    all_pods: bool = False


class Action(Model, frozen=True):
    namespace: str
    reference: str
    # That of the job which was on the screen.
    job_uid: str
    verb: Literal["hold", "resume", "priority", "delete"]
    priority_class: str = ""


class JobData:
    def __init__(self, hub: Session) -> None:
        self._hub = hub

    async def page(self, asked: JobsQuery) -> dict[str, object]:
        """The jobs that have not ended come first, and the history's fill the rest."""
        offset, namespace, notes = (asked.page - 1) * _PAGE_SIZE, asked.namespace, []
        query = LiveQuery(asked.filter, False, offset, _PAGE_SIZE)
        live = await self._live(namespace, query)
        rows, has_more = list(live.jobs), live.total > offset + _PAGE_SIZE
        if not has_more:
            room = _PAGE_SIZE - len(rows)
            earlier = PageQuery(asked.filter, offset=max(0, offset - live.total), limit=room or 1)
            try:
                found = await self._past(namespace, earlier)
            except Failure as failure:
                live = await self._live(namespace, query.but(with_ended=True))
                rows, has_more = live.jobs, live.total > offset + _PAGE_SIZE
                notes = [f"jobs that were deleted are missing, since {failure}"]
            else:
                shown = {each.uid for each in rows}
                rows += (each for each in found.jobs[:room] if each.uid not in shown)
                has_more = found.next is not None or len(found.jobs) > room
                oldest = found.jobs[-1].ended if found.jobs and has_more else None
                gaps = [each for each in found.coverage.gaps if not oldest or each.until >= oldest]
                notes = list(past.notes_on(messages.Coverage(found.coverage.begins, gaps), None))
        return {
            "jobs": list(map(_shown, rows)),
            "more": has_more,
            "states": live.states,
            "notes": notes,
        }

    async def _past(self, namespace: str, query: PageQuery) -> Page:
        with anyio.move_on_after(_SEARCH_SECONDS):
            return await past.ask(self._hub, namespace, query, Page)
        raise Failure("the history is too slow to answer")

    async def _live(self, namespace: str, query: LiveQuery) -> LivePage:
        try:
            return await overviews.ask(self._hub, namespace, "page", query, LivePage)
        except NotFound:
            raise Failure(
                "this hub's manager does not list jobs: its admin can upgrade it, with API "
                "aggregation and hubq.logRelay on"
            ) from None

    async def _find(self, name: JobName) -> Submitted | JobRecord:
        try:
            found = await submissions.find_present_or_past(
                self._hub, name.namespace, name.reference
            )
        except NoSuchJob:
            if not name.uid:
                raise
            found = None
        known = found.workload if isinstance(found, Submitted) else found
        if found and name.uid in ("", known.uid if known else ""):
            return found
        if record := await past.job(self._hub, name.namespace, JobQuery(name.uid)):
            return record
        key = Key(name.namespace, name.reference)
        raise NoSuchJob(f"that {name.reference} is gone, and not in a history", Workload, key)

    async def one(self, name: JobName) -> dict[str, object]:
        hub, now, found = self._hub, wall_clock(), await self._find(name)
        record, links = await submissions.record_of(hub, found, _LOOKUP_SECONDS), Links()
        with suppress(KubeError):
            links = (await overviews.ask(hub, name.namespace, "choices", {}, Choices)).links
        if isinstance(found, JobRecord):
            row: JobRow = messages.as_row(found, now)
            explanation, job = explanations.of_past(found), None
        else:
            row, job = jobs.row_of(found, {}, now), found.job
            explanation = await explanations.of_present(hub, found)
        workload = found.workload if isinstance(found, Submitted) else None
        ref = workload.spec.priority_class_ref if workload else None
        return {
            "row": _shown(row),
            "explanation": explanation,
            "priorityClass": ref.name if ref else "",
            "labels": record.labels if record else {},
            "cycles": [_cycle(each) for each in record.cycles] if record else [],
            "links": _links(links, record) if record else {},
            "jobUid": job.uid if job else "",
            "actions": await self._actions(job, found)
            if isinstance(found, Submitted) and job
            else [],
            "now": now,
        }

    async def _actions(self, job: Job, submitted: Submitted) -> list[str]:
        async def may(verb: str) -> bool:
            kind, key = job.subject.resource, job.subject.key
            about = {"verb": verb, "group": kind.group, "resource": kind.plural}
            spec = {"resourceAttributes": about | key._asdict()}
            return await manifests.is_allowed(self._hub.client, spec)

        actions = []
        if submitted.state not in ENDED and not job.is_external and await may("patch"):
            is_stopped = hold.is_held(job) or submitted.was_given_up
            actions = ["resume" if is_stopped else "hold", "priority"]
        is_whole = not (job.deleting or isinstance(job, LeaderWorkerReplica))
        return actions + ["delete"] * (is_whole and await may("delete"))

    async def act(self, action: Action) -> str:
        submitted = await submissions.find(self._hub, action.namespace, action.reference)
        if submitted.job is None or submitted.job.uid != action.job_uid:
            raise Failure("another job has that name by now")
        if action.verb == "delete":
            if isinstance(submitted.job, LeaderWorkerReplica):
                raise Failure("it is one replica of a set: scale or delete the set instead")
            await Cluster(self._hub.client).perform(Delete(submitted.job))
            return f"{action.reference} is deleted."
        how = {
            "hold": steering.hold,
            "resume": steering.resume,
            "priority": steering.with_priority(action.priority_class),
        }[action.verb]
        _, message = await steering.edit(self._hub, submitted, how, by_name=True)
        return f"{action.reference} {message}."

    async def log(self, name: LogName, sink: Sink) -> None:
        """Follow a cycle's log while it has pods, and after that send what the history has kept."""
        found, request = await self._find(name), LogRequest(all_pods=name.all_pods)
        workload = found.workload if isinstance(found, Submitted) else None
        if workload and job_logs.cycle_with_pods(workload) == name.cycle:
            is_over = bool(workload.finished or workload.evicted)
            live = request.but(follow=not is_over, tail_lines=_TAIL_LINES)
            missing = await job_logs.read_live(self._hub, workload, live, sink)
            if missing is None:
                return
            if not is_over:
                raise Failure(missing.why)
        if (record := await submissions.record_of(self._hub, found)) is None:
            raise Failure("it has not run yet")
        await sink((await job_logs.read_kept(self._hub, record, name.cycle, request)).text)


def _shown(row: JobRow) -> dict[str, object]:
    fields: dict[str, object] = msgspec.to_builtins(row)
    return fields | {"shortUser": short_user(row.user or "")}


def _cycle(cycle: CycleRecord) -> dict[str, object]:
    waits = explanations.waits_of(cycle, wall_clock())
    amounts = cycle.charges[0].amounts if cycle.charges else ()
    fields: dict[str, object] = msgspec.to_builtins(cycle.but(waits=(), charges=()))
    return fields | {
        "whyWaited": waits[0][0].message if waits else "",
        "flavors": sorted({each.flavor for each in amounts}),
        "resources": list(map(explanations.amount_in, amounts)),
    }


def _links(templates: Links, job: JobRecord) -> dict[str, str]:
    start, end = job.created, job.ended or wall_clock()
    values = {
        "traceId": Position(job.uid).trace_id,
        "namespace": job.namespace,
        "name": job.name,
        "worker": job.worker,
        # A log's last lines can come a little after the job's end.
        "from": str(int(start.timestamp()) * 1000),
        "to": str((int(end.timestamp()) // 60 + 2) * 60_000),
    }
    given = {"trace": templates.trace, "logs": templates.logs}
    return {name: _filled(template, values) for name, template in given.items() if template}


def _filled(template: str, values: Mapping[str, str]) -> str:
    for name, value in values.items():
        template = template.replace(f"{{{name}}}", quote(value, safe=""))
    return template
