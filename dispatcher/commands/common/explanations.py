"""Says why a job waits, how it runs or how it has ended, for `hubq explain` and `hubq ui`."""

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
from dispatcher.commands.common import fleet, output, overviews
from dispatcher.commands.common.session import Session
from dispatcher.history.observing import GIB, unit_of
from dispatcher.history.records import DELETED, UNKNOWN, Charge, CycleRecord, JobRecord, Wait
from dispatcher.jobs import kinds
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


async def of_present(hub: Session, submitted: Submitted) -> Explanation:
    explanation, workload = as_stored(submitted), submitted.workload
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
        explanation.details.append(f"It has waited for {waited}, since {output.moment(since)}.")
    if await fleet.manager_is_gone(hub):
        explanation.details.append("No manager runs, so this may be outdated.")
    return explanation


def _lacks_room(workload: Workload) -> bool:
    said = (reasons.behind(each.message, workload) for each in workload.checks_in("Pending"))
    codes = {reason.code for each in said if each for reason in each.workers.values()}
    return "NoRoom" in codes and codes.isdisjoint(("MustPreempt", "NotItsTurn", "HasRoom"))


def as_stored(submitted: Submitted) -> Explanation:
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


def of_past(job: JobRecord) -> Explanation:
    last, title = job.cycles[-1] if job.cycles else None, _title(job)
    place = f" {_place(last)}" if last and last.started else ""
    predicate = {
        DELETED: f"was deleted{f' while it ran{place}' if place else ' while it waited'}",
        UNKNOWN: "went while the history was not recorded, so its end is not known",
        "Abandoned": "was abandoned",
    }.get(job.state, f"has {job.state.lower()}{place}" if job.ended else "has just been deleted")
    by = f" by {job.user}" if job.user else ""
    ended = f", and ended at {output.moment(job.ended)}" if job.ended else ""
    details = [
        last.message if last and job.state in ("Failed", "Abandoned") else "",
        f"it was submitted{by} to LocalQueue {job.queue} at {output.moment(job.created)}{ended}",
        "this is from the history, since the hub no longer has its Workload",
    ]
    return Explanation(
        job.state,
        f"{title} {predicate}.",
        [_sentence(each) for each in details if each],
        past_cycles=tuple(_as_past(each, each.ended) for each in job.cycles if each.ended),
        trace_id=InTrace(job.uid).trace_id,
    )


def of_cycle(job: JobRecord, cycle: CycleRecord) -> Explanation:
    now, title = wall_clock(), f"Cycle {cycle.number} of {_title(job)}"
    ran = output.length(timedelta(seconds=cycle.seconds_run(now)))
    summary = f"{title} has not started" if not cycle.ended else f"{title} never started"
    details = [
        f"it waited for {output.length(length)}: {wait.message}"
        for wait, length in waits_of(cycle, now)[:1]
    ]
    if cycle.started:
        verb = "ran" if cycle.ended else "has run"
        summary = f"{title} {verb} {_place(cycle)} for {ran}, from {output.moment(cycle.started)}"
        amounts = cycle.charges[0].amounts if cycle.charges else ()
        listed = ", ".join(f"{amount_in(each)} in flavor {each.flavor}" for each in amounts)
        details.append(f"ClusterQueue {cycle.team} was charged {listed}" if listed else "")
    if cycle.end_unknown:
        details.append("its end was not recorded")
    elif cycle.reason:
        details.append(f"it ended with {cycle.reason}: {cycle.message}".removesuffix(": "))
    sentences = [_sentence(each) for each in details if each]
    return Explanation(job.state, f"{summary}.", sentences, trace_id=InTrace(job.uid).trace_id)


def waits_of(cycle: CycleRecord, now: Instant) -> list[tuple[Wait, timedelta]]:
    """Return a cycle's reasons for waiting, the longest first, without those of a moment."""
    ends = [*(each.since for each in cycle.waits[1:]), cycle.started or cycle.ended or now]
    lengths = ((wait, end - wait.since) for wait, end in zip(cycle.waits, ends, strict=False))
    return sorted((each for each in lengths if each[1].total_seconds() >= 1), key=lambda e: -e[1])


def amount_in(charge: Charge) -> str:
    return (
        f"{round(charge.amount, 3):g}{'Gi' * (unit_of(charge.resource) == GIB)} {charge.resource}"
    )


def _title(job: JobRecord) -> str:
    spelt = {each.resource.kind.lower(): each.resource.kind for each in kinds.BUILT_IN}
    return f"{spelt.get(job.kind, job.kind.capitalize())} {job.namespace}/{job.name}"


def _place(cycle: CycleRecord) -> str:
    return f"on worker {cycle.worker}" if cycle.worker else "in this cluster"


def _as_past(cycle: CycleRecord, ended: Instant) -> history.PastCycle:
    reason, ran = cycle.reason or UNKNOWN, cycle.seconds_run(ended) if cycle.started else None
    return history.PastCycle(cycle.number, ended, reason, cycle.message, cycle.worker, ran)
