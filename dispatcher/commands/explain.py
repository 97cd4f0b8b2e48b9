"""`hubq explain`: why a job waits or how it runs, from what the hub has stored."""

from collections.abc import Iterator
from datetime import timedelta

import msgspec

from dispatcher.api import conditions, history, names
from dispatcher.api.meta import Instant
from dispatcher.api.spans import Position as InTrace
from dispatcher.api.workload import (
    POD_TROUBLE,
    PODS_READY,
    QUOTA_RESERVED,
    UNREACHABLE,
    WORKERS_OWN,
    Workload,
)
from dispatcher.commands.common import fleet, output, overviews, submissions, tables
from dispatcher.commands.common.options import Format, JobReference, Namespace, Output
from dispatcher.commands.common.session import Session
from dispatcher.jobs.pod_problems import NOT_STOPPING
from dispatcher.kube.clock import wall_clock
from dispatcher.overview.jobs import NO_PODS_WANTED, Submitted
from dispatcher.placement import reasons


class Explanation(msgspec.Struct, rename="camel"):
    state: str
    summary: str
    details: list[str] = []
    # Why each worker has not taken it.
    workers: dict[str, str] = {}
    past_cycles: tuple[history.PastCycle, ...] = ()
    trace_id: str | None = None
    reason: str | None = None
    waiting_since: Instant | None = None
    why_no_preemption: str | None = None


async def explain(
    hub: Session,
    job: JobReference,
    namespace: Namespace = None,
    output_format: Output = Format.TEXT,
) -> None:
    submitted = await submissions.find(hub, namespace, job)
    explanation, workload = explanation_of(submitted), submitted.workload
    if workload and explanation.state == "Waiting":
        position, why = msgspec.structs.astuple(await overviews.standing(hub, workload))
        if position:
            explanation.details.append(
                f"It is number {position.number} of {position.of} in its queue."
            )
        if why:
            explanation.why_no_preemption = why
    elif workload and explanation.state == "Placing" and _lacks_room(workload):
        explanation.why_no_preemption = (
            "it has the hub's quota, and no worker's queue can make room for it"
        )
    if explanation.why_no_preemption:
        explanation.details.append(f"It preempts nobody: {explanation.why_no_preemption}.")
    if since := submitted.waiting_since:
        explanation.waiting_since, waited = since, output.length(wall_clock() - since)
        explanation.details.append(f"It has waited for {waited}, since {since:%Y-%m-%d %H:%M} UTC.")
    if await fleet.manager_is_gone(hub):
        explanation.details.append("No manager runs, so this may be outdated.")
    as_json = output_format is Format.JSON
    print(output.as_json(explanation) if as_json else "\n".join(_lines(explanation)))


def _lacks_room(workload: Workload) -> bool:
    said = (reasons.behind(each.message, workload) for each in workload.checks_in("Pending"))
    codes = {reason.code for each in said if each for reason in each.workers.values()}
    return "NoRoom" in codes and codes.isdisjoint(("MustPreempt", "NotItsTurn", "HasRoom"))


def explanation_of(submitted: Submitted) -> Explanation:
    subject, workload, state = submitted.subject, submitted.workload, submitted.state
    title = f"{subject.resource.kind} {subject.key}"
    if workload is None:
        summary = f"{title} {_without_workload(submitted)}"
        return Explanation(state, summary, reason=submitted.reason)
    predicate, *details = _standing(workload, submitted)
    workers: dict[str, str] = {}
    for position, detail in enumerate(details if state in ("Waiting", "Placing") else ()):
        if stored := reasons.behind(detail, workload):
            # They are listed by worker instead.
            details[position] = detail.replace(f" ({stored})", "").replace(str(stored), "")
            workers = {name: str(reason) for name, reason in stored.workers.items()}
            if stored.more:
                workers["others"] = f"{stored.more} more workers are not shown"
    details.append(subject.annotations.get(names.PROBLEM, ""))
    if own := conditions.recorded(workload.status.conditions, WORKERS_OWN, list[str]):
        worker = workload.status.cluster_name
        details.append(f"it uses worker {worker}'s own {', '.join(own)}, which hubq leaves alone")
    return Explanation(
        state,
        f"{title} {predicate}.",
        [_sentence(each) for each in details if each],
        workers,
        history.past_cycles(workload),
        InTrace(workload.uid).trace_id,
        submitted.reason,
    )


def _without_workload(submitted: Submitted) -> str:
    if submitted.state in ("Succeeded", "Failed"):
        return f"has {submitted.state.lower()}. Its Workload, which knew where, has been deleted."
    annotations = submitted.subject.annotations
    if line := annotations.get(names.PROBLEM) or annotations.get(names.STATUS):
        return f"waits: {line.removeprefix('Waiting: ')}."
    return "has no Workload: its kind or namespace is not managed, or the manager is down."


def _standing(workload: Workload, submitted: Submitted) -> Iterator[str]:
    """Yield the rest of a sentence that begins with the job's name, and then the details."""
    cluster, state = workload.status.cluster_name, submitted.state
    place = f"on worker {cluster}" if cluster else "in this cluster"
    match state:
        case "Waiting" | "Paused":
            verb = "waits in" if state == "Waiting" else "is paused, and out of"
            yield f"{verb} LocalQueue {workload.spec.queue_name}"
            waiting = workload.condition(QUOTA_RESERVED)
            yield waiting.message if waiting else "it has not been considered yet"
            yield "`hubq resume` lets it go on" if submitted.was_given_up else ""
        case "Placing":
            yield "has quota on the hub, and waits for a worker"
            for check in workload.checks_in("Pending"):
                pending = f"admission check {check.name} is Pending: {check.message}"
                by_worker = reasons.behind(check.message, workload)
                yield check.message if by_worker else pending.removesuffix(": ")
        case "Running":
            yield from _running(workload, submitted.reason, place)
        case "Stopping":
            yield f"is stopping {place}" if workload.admitted else "is giving back its quota"
            yield workload.evicted.message if workload.evicted else ""
            trouble = workload.holding(POD_TROUBLE)
            yield trouble.message if trouble and trouble.reason == NOT_STOPPING else ""
        case _:
            yield f"has {state.lower()} {place}" if state != "Abandoned" else "was abandoned"
            yield workload.finished.message if workload.finished and state != "Succeeded" else ""
            if state == "Failed":
                yield from (each.message for each in [workload.holding(POD_TROUBLE)] if each)
                job = f"-n {workload.namespace} {submitted.reference}"
                yield f"its log is read with `hubq logs {job}`"
    if silence := workload.holding(UNREACHABLE):
        yield f"the hub cannot reach that worker: {silence.message}"


def _running(workload: Workload, reason: str | None, place: str) -> Iterator[str]:
    if reason == NO_PODS_WANTED:
        yield f"is admitted {place}, and runs nothing"
        yield "it asks for no pods: raise its parallelism or its replicas"
    elif trouble := workload.holding(POD_TROUBLE):
        yield f"was started {place}, and its pods are in trouble"
        yield trouble.message
    else:
        yield f"runs {place}"
        if not workload.holding(UNREACHABLE):
            ready = workload.holding(PODS_READY)
            yield "all its pods are ready" if ready else "not all its pods are ready"


def _sentence(text: str) -> str:
    first = text[0] if text.startswith("hubq") else text[0].upper()
    return f"{first}{text[1:].rstrip('.')}."


def _lines(explanation: Explanation) -> Iterator[str]:
    # The hub's own reason for waiting introduces those of the workers.
    before = 1 if explanation.state == "Waiting" else 0
    first, others = explanation.details[:before], explanation.details[before:]
    yield from map(output.fitted, (explanation.summary, *first))
    for name, reason in explanation.workers.items():
        yield output.fitted(f"{name}: {reason}", indent=2)
    yield from map(output.fitted, others)
    if explanation.past_cycles:
        yield ""
        rows = map(_cycle_row, explanation.past_cycles)
        yield tables.table(["PAST CYCLE", "WORKER", "RAN", "ENDED", "WHY"], rows)
    if explanation.trace_id:
        yield f"\nTrace id: {explanation.trace_id}"


def _cycle_row(cycle: history.PastCycle) -> tuple[object, ...]:
    ran = None if cycle.seconds_run is None else output.length(timedelta(seconds=cycle.seconds_run))
    ago = f"{output.length(wall_clock() - cycle.ended)} ago"
    return cycle.number, cycle.cluster, ran, ago, cycle.message or cycle.reason
