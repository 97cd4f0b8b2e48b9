"""Words a Workload's state for people: the status line on its job, and its Events."""

from collections.abc import Iterator

from dispatcher.api import names
from dispatcher.api.actions import Action, Deferred, Update, Wait
from dispatcher.api.conditions import Why
from dispatcher.api.workload import (
    POD_TROUBLE,
    PREEMPTED,
    QUOTA_RESERVED,
    UNREACHABLE,
    Workload,
)
from dispatcher.jobs.base import Job
from dispatcher.jobs.pod_problems import NOT_STOPPING
from dispatcher.placement.cycle.copies import is_clone
from dispatcher.queueing import transitions

_MAX_LINE = 2000


def waiting(why: Why) -> Why:
    return _line("Waiting", f": {why.message}")


def status_line(workload: Workload) -> Why | None:
    """Return the line that says where a job runs or why it waits, with its reason."""
    cluster, admission = workload.status.cluster_name, workload.status.admission
    if workload.finished and not transitions.outcome_of(workload):
        return _line("Abandoned", f": {workload.finished.message}")
    if admission is None:
        pending = None if workload.finished else workload.condition(QUOTA_RESERVED)
        return waiting(Why(pending.reason, pending.message)) if pending else None
    unreachable, trouble = workload.holding(UNREACHABLE), workload.holding(POD_TROUBLE)
    place = f" on worker {cluster}" if cluster else ""
    silence = f", which cannot be reached ({unreachable.message})" if unreachable else ""
    if workload.evicted and not workload.finished:
        stuck = f"; {trouble.message}" if trouble and trouble.reason == NOT_STOPPING else ""
        return _line("Stopping", f"{place}{silence}: {workload.evicted.message}{stuck}")
    if workload.admitted and cluster:
        news = silence or (f", where {trouble.message}" if trouble else "")
        return _line("Dispatched", f" to worker {cluster}{news}")
    if workload.admitted:
        return _line("Started", f" in this cluster, from ClusterQueue {admission.cluster_queue}")
    checks = (
        f"admission check {check.name} is Pending"
        + (f" ({check.message})" if check.message else "")
        for check in workload.checks_in("Pending")
    )
    return waiting(Why("", "; ".join(checks)))


def _line(reason: str, rest: str) -> Why:
    return Why(reason, f"{reason}{rest}"[:_MAX_LINE])


def events(old: Workload, new: Workload) -> Iterator[tuple[Why, bool]]:
    """Yield the Events for a change of a Workload, each with whether it is a warning."""
    reserved, before = new.condition(QUOTA_RESERVED), old.condition(QUOTA_RESERVED)
    if reserved and reserved.holds and not old.status.admission:
        yield Why(QUOTA_RESERVED, reserved.message), False
    elif reserved and not reserved.holds and not old.status.admission and reserved != before:
        yield Why("Pending", reserved.message), True
    if new.admitted and not old.admitted:
        cluster = new.status.cluster_name
        yield Why("Admitted", f"Admitted on worker {cluster}" if cluster else "Admitted"), False
    if new.evicted and not old.evicted:
        yield Why(f"EvictedDueTo{new.evicted.reason}", new.evicted.message), False
        if preempted := new.holding(PREEMPTED):
            yield Why(PREEMPTED, preempted.message), False


_MAX_PROBLEM = 2000


def announcing(action: Action, job: Job | None, line: Why | None) -> Action:
    """Add the job's status line to a write that is made anyway, or else ask for one."""
    if job is None or is_from_a_hub(job):
        return action
    match action:
        case Update(Job() as changed):
            return Update(_announced(changed, line))
        case Wait() if (announced := _announced(job, line)) is not job:
            return Deferred(Update(announced))
        case _:
            return action


def with_problem(job: Job, problem: Why, line: Why | None) -> Job:
    """Annotate a job with a problem. Return the same object if it says so already."""
    wanted = {names.PROBLEM: problem.message[:_MAX_PROBLEM]}
    if line:
        wanted[names.STATUS] = line.message
    if is_from_a_hub(job) or wanted.items() <= job.annotations.items():
        return job
    return job.with_metadata(annotations=job.annotations | wanted)


def is_from_a_hub(job: Job) -> bool:
    """True for a dispatched job on a worker. People follow it on its hub, so it gets no line."""
    return names.ORIGIN in job.labels and bool(job.prebuilt_workload) and not is_clone(job)


def _announced(job: Job, line: Why | None) -> Job:
    if names.PROBLEM in job.annotations:
        job = job.without_annotation(names.PROBLEM)
    if line and job.annotations.get(names.STATUS) != line.message:
        job = job.with_annotation(names.STATUS, line.message)
    return job
