"""`hubq wait`."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from enum import StrEnum
from typing import Annotated

import anyio
import msgspec
from typer import Option

from dispatcher.api.meta import Object
from dispatcher.api.workload import POD_TROUBLE, Workload
from dispatcher.commands.common import options, output, submissions
from dispatcher.commands.common.errors import Failure
from dispatcher.commands.common.options import Format, JobReferences, Namespace, Output, Selector
from dispatcher.commands.common.session import Session, with_way_out
from dispatcher.control.job_stores import JobStores
from dispatcher.jobs.base import Job
from dispatcher.jobs.composite import Composite
from dispatcher.jobs.serving import Replica
from dispatcher.jobs.workloads import uid_label
from dispatcher.kube.client import Scope
from dispatcher.kube.cluster import Cluster
from dispatcher.kube.errors import KubeError
from dispatcher.lifecycle import hold
from dispatcher.overview.jobs import Submitted
from dispatcher.placement import eligibility

FAILED, UNKNOWN, TIMED_OUT = 1, 3, 124

_LOOK_SECONDS = 0.1


class Goal(StrEnum):
    COMPLETE = "complete"
    RUNNING = "running"


class Verdict(msgspec.Struct, rename="camel"):
    namespace: str
    kind: str
    name: str
    state: str
    exit_code: int
    # The rest of a sentence that begins with the job's name.
    message: str


async def wait(
    hub: Session,
    jobs: JobReferences = None,
    goal: Annotated[
        Goal, Option("--for", help="Its end, or that all its pods are ready.")
    ] = Goal.COMPLETE,
    timeout: Annotated[
        str | None,
        Option(
            metavar="DURATION", parser=options.duration, help="As in 90s or 1h. Default: for ever."
        ),
    ] = None,
    selector: Selector = "",
    namespace: Namespace = None,
    output_format: Output = Format.TEXT,
) -> None:
    """That is 0 on success, 1 if a job has failed, 124 on a timeout, and 3 if it cannot tell."""
    seconds = math.inf if timeout is None else options.seconds(timeout)
    with failing_as_unknown():
        found = await submissions.selected(hub, namespace, jobs, selector)
        verdicts = await verdicts_on(hub, found, goal, seconds)
    if output_format is Format.JSON:
        print(output.as_json({"jobs": verdicts}))
    for each in (v for v in verdicts if not v.exit_code and output_format is Format.TEXT):
        output.say(f"{each.kind}/{each.name} {each.message}.")
    raise_for(verdicts)


@contextmanager
def failing_as_unknown() -> Iterator[None]:
    """Give every error an exit code that a script cannot take for the job's failure."""
    try:
        yield
    except Failure as error:
        raise Failure(str(error), UNKNOWN) from None
    except KubeError as error:
        raise Failure(with_way_out(error), UNKNOWN) from None


def raise_for(verdicts: Sequence[Verdict]) -> None:
    """Fail unless all is well. A job that has failed counts before one that is not done."""
    bad = sorted((each for each in verdicts if each.exit_code), key=lambda each: -each.exit_code)
    lines = [f"{each.kind}/{each.name} {each.message}" for each in bad]
    for line in lines[:-1]:
        output.remark(f"hubq: {line}")
    if bad:
        raise Failure(lines[-1], bad[-1].exit_code)


async def verdicts_on(
    hub: Session, found: Sequence[Submitted], goal: Goal, seconds: float
) -> list[Verdict]:
    cluster = Cluster(hub.client)
    followed = _Followed(cluster, found, goal)
    await cluster.catch_up()
    followed.begin()
    with anyio.move_on_after(seconds) as timeout:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(cluster.run)
            while not followed.is_decided:
                await anyio.sleep(_LOOK_SECONDS)
            tasks.cancel_scope.cancel()
    why = ": the time is up" if timeout.cancelled_caught else ""
    return [
        followed.verdicts.get(uid) or _verdict(each, TIMED_OUT, f"is still {each.state}{why}")
        for uid, each in followed.latest.items()
    ]


class _Followed:
    """Watches jobs, so that it sees the result even of one that is deleted as it ends."""

    def __init__(self, cluster: Cluster, found: Sequence[Submitted], goal: Goal) -> None:
        self.latest = {each.subject.uid: each for each in found}
        self.verdicts: dict[str, Verdict] = {}
        self._cluster, self._goal = cluster, goal
        first, is_alone = found[0].subject, len(found) == 1
        # A name spares the server from reading the whole namespace.
        own = found[0].workload.name if is_alone and found[0].workload else ""
        labels = uid_label(first) if is_alone and not own and isinstance(first, Job) else {}
        cluster.watch(Workload, Scope(first.namespace, own, labels)).listen(self._on_change)
        name = first.name if is_alone and not isinstance(first, Composite) else ""
        of_kinds = dict.fromkeys(type(each.job) for each in found if each.job)
        in_order = sorted(of_kinds, key=lambda kind: issubclass(kind, Replica))
        self._jobs = JobStores(cluster, in_order, Scope(first.namespace, name))
        for uid in self.latest:
            self._judge(uid, is_gone=False)

    @property
    def is_decided(self) -> bool:
        """One job that fails decides it, so that a script does not wait for the others in vain."""
        has_failed = any(each.exit_code for each in self.verdicts.values())
        return has_failed or len(self.verdicts) == len(self.latest)

    def begin(self) -> None:
        """Call this once all is listed. Before that, a group may lack some of its Pods."""
        for store in self._jobs.values():
            store.listen(self._on_change)
        for uid, each in list(self.latest.items()):
            key, workloads = each.subject.key, self._cluster.cache(Workload)
            jobs = self._jobs.get(each.subject.resource.qualified_kind)
            now = workloads.get(key) if jobs is None else jobs.get(key)
            if now and now.uid == uid:
                self._on_change(None, now)
            else:
                self._judge(uid, is_gone=True)

    def _on_change(self, old: Object | None, new: Object | None) -> None:
        for changed in filter(
            None, (new, old if old and not (new and new.uid == old.uid) else None)
        ):
            is_owned = isinstance(changed, Workload) and changed.uid not in self.latest
            uid = changed.job_uid if is_owned and isinstance(changed, Workload) else changed.uid
            if uid in self.latest and isinstance(changed, Job):
                self.latest[uid] = self.latest[uid]._replace(job=changed)
            elif uid in self.latest and isinstance(changed, Workload):
                self.latest[uid] = self.latest[uid]._replace(workload=changed)
            if uid in self.latest:
                self._judge(uid, is_gone=changed is not new and changed.uid == uid)

    def _judge(self, uid: str, *, is_gone: bool) -> None:
        if uid not in self.verdicts and (verdict := _judged(self.latest[uid], self._goal, is_gone)):
            self.verdicts[uid] = verdict


def _judged(submitted: Submitted, goal: Goal, is_gone: bool) -> Verdict | None:
    (job, workload), state = submitted, submitted.state
    cluster = workload.status.cluster_name if workload else ""
    place = f" on worker {cluster}" if cluster else ""
    if state in ("Succeeded", "Failed") and job and not (job.outcome or job.is_external or is_gone):
        return None  # The Workload gets the result first, and a script may read the job next.
    if state == "Succeeded":
        return _verdict(submitted, 0, f"has succeeded{place}")
    is_resumed = job and workload and hold.is_being_resumed(workload, job)
    if state in ("Failed", "Abandoned") or (submitted.was_given_up and not is_resumed):
        return _verdict(submitted, FAILED, f"has failed{place}: {_cause(submitted)}")
    if is_gone:
        return _verdict(submitted, FAILED, "was deleted")
    is_leaving = job and (hold.is_held(job) or (cluster and eligibility.avoids(job, cluster)))
    if goal is Goal.RUNNING and state == "Running" and not (submitted.reason or is_leaving):
        return _verdict(submitted, 0, f"runs{place}")
    return None


def _cause(submitted: Submitted) -> str:
    job, workload = submitted
    if workload is None:
        return (job and job.outcome and job.outcome.message) or "its Workload is gone"
    said = (workload.finished or workload.evicted, workload.holding(POD_TROUBLE))
    cause = "; ".join(each.message for each in said if each) or "see `hubq explain`"
    return f"{cause}; `hubq resume` lets it go on" if submitted.was_given_up else cause


def _verdict(submitted: Submitted, exit_code: int, message: str) -> Verdict:
    kind, _, name = submitted.reference.partition("/")
    return Verdict(submitted.subject.namespace, kind, name, submitted.state, exit_code, message)
