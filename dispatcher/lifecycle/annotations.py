"""Keeps the annotations true that tell a job's submitter how it stands. Pure."""

from dispatcher.api import names
from dispatcher.api.actions import Action, Deferred, Update, Wait
from dispatcher.api.conditions import Why
from dispatcher.jobs.base import Job
from dispatcher.placement.cycle.copies import is_clone

_MAX_PROBLEM = 2000


def announcing(action: Action, job: Job | None, status_line: Why | None) -> Action:
    """Add the job's status line to a write that is made anyway, or else ask for one."""
    if job is None or is_from_a_hub(job):
        return action
    match action:
        case Update(Job() as changed):
            return Update(_announced(changed, status_line))
        case Wait() if (announced := _announced(job, status_line)) is not job:
            return Deferred(Update(announced))
        case _:
            return action


def with_problem(job: Job, problem: Why, status_line: Why | None) -> Job:
    """For a job whose Workload cannot say what is wrong. Itself, if it says so already."""
    wanted = {names.PROBLEM: problem.message[:_MAX_PROBLEM]}
    if status_line:
        wanted[names.STATUS] = status_line.message
    if is_from_a_hub(job) or wanted.items() <= job.annotations.items():
        return job
    return job.with_metadata(annotations=job.annotations | wanted)


def is_from_a_hub(job: Job) -> bool:
    """People follow such a job on its hub, so nothing is written to it here."""
    return names.ORIGIN in job.labels and bool(job.prebuilt_workload) and not is_clone(job)


def _announced(job: Job, status_line: Why | None) -> Job:
    if names.PROBLEM in job.annotations:
        job = job.without_annotation(names.PROBLEM)
    if status_line and job.annotations.get(names.STATUS) != status_line.message:
        job = job.with_annotation(names.STATUS, status_line.message)
    return job
