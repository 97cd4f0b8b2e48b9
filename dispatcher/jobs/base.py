"""What hubq needs of any kind of job. An adapter mostly says where its kind keeps things."""

import re
from collections.abc import Callable, Iterator
from typing import ClassVar, NamedTuple, Self

from dispatcher.api import names
from dispatcher.api.actions import Update, Write
from dispatcher.api.conditions import Why
from dispatcher.api.documents import Json
from dispatcher.api.meta import Instant, Metadata, Object, OwnerReference
from dispatcher.api.pods import Pod
from dispatcher.api.workload import MAX_POD_SETS, PodSetUpdate, Workload
from dispatcher.jobs.submission import new_condition
from dispatcher.jobs.templates import PodGroup, WithTemplates

__all__ = ["Job", "Marking", "Outcome", "PodGroup", "positive"]


# It returns the metadata that a stored object of a job gets on a worker.
Marking = Callable[[Object], Metadata]


class Outcome(NamedTuple):
    succeeded: bool
    message: str


class Job(WithTemplates, frozen=True):
    suspend_path: ClassVar[str] = "spec.suspend"
    managed_by_path: ClassVar[str] = "spec.managedBy"
    ttl_path: ClassVar[str] = "spec.ttlSecondsAfterFinished"
    # The value of `managedBy` that means the same as none.
    own_controller: ClassVar[str] = ""
    success_condition: ClassVar[str] = "Complete"
    failure_condition: ClassVar[str] = "Failed"
    # Whether the job can be stopped and started again. If not, stopping deletes it.
    resumable: ClassVar[bool] = True
    # Whether pods of it may go on running when it has finished.
    may_leave_pods: ClassVar[bool] = True
    # Labels that all queued objects of the kind carry, so that no others need be watched.
    watched: ClassVar[dict[str, str]] = {}
    # The first release of its operator that will do, and a field other than `managedBy` that
    # shows it.
    oldest_operator: ClassVar[str] = ""
    newest_field: ClassVar[str] = ""
    # Whether its spec can ask for its own deletion, which is left to hubq on a hub.
    may_delete_itself: ClassVar[bool] = False
    # Without such a field, a dispatched job stays suspended on the hub.
    has_managed_by: ClassVar[bool] = True
    # Whether Kueue on a worker cannot run the jobs that hubq sends it.
    needs_agent: ClassVar[bool] = False
    # Whether its own controller makes its Workload and starts it, so that hubq only dispatches it.
    is_external: ClassVar[bool] = False

    # What an adapter must say, besides `pod_groups`.

    @property
    def pods_ready(self) -> bool:
        """Whether its controller reports that all its pods are ready, or have done their work."""
        raise NotImplementedError

    @property
    def busy(self) -> bool:
        """Whether its controller reports pods, or has yet to finish suspending it."""
        raise NotImplementedError

    # What an adapter may say differently.

    @property
    def outcome(self) -> Outcome | None:
        for type, succeeded in ((self.success_condition, True), (self.failure_condition, False)):
            if condition := self.reported.holding(type):
                return Outcome(succeeded, condition.message or "")
        return None

    @property
    def pods_stay_until(self) -> Instant | None:
        """The time until which the operator keeps a finished job's pods running on purpose."""
        return None

    @property
    def deleted_at(self) -> Instant | None:
        """The time at which the operator would delete a finished job."""
        return None

    @property
    def is_kept_at_rest(self) -> bool:
        """Whether an operator that sees it suspended would undo any status but a result."""
        return False

    @property
    def has_had_pods(self) -> bool:
        """Whether its status shows that any pod was ever created."""
        return self.pods_ready

    @classmethod
    def is_origin_of(cls, pod: Pod, name: str) -> bool:
        """True if a pod that has the labels of the named job is its own, and not a clone's."""
        if pod.owner and pod.owner.is_a(cls.resource):
            return pod.owner.name == name
        if pod.owner and not cls.may_create(pod.owner.kind):
            return False
        return pod.labels.get(cls.name_label, name) == name

    def with_edits_of(self, original: Self) -> Self:
        """Return the worker's job with the edits that may still follow from the hub."""
        return self

    def following(self, original: Self) -> Write | None:
        """Return the next write that makes the worker's job follow the hub's."""
        edited = self.with_edits_of(original)
        return None if edited is self else Update(edited)

    def pods_needed(self) -> dict[str, int]:
        """Return the most pods that each pod set can still need at once, where progress tells."""
        return {}

    @property
    def completions(self) -> tuple[int, int] | None:
        """How many of its completions have succeeded, and how many it needs, if it has several."""
        return None

    @property
    def keeps_progress(self) -> bool:
        """Whether a run on another worker goes on from where the last one has stopped."""
        return False

    def with_progress_of(self, other: Self) -> Self:
        """Add to the status what another run has finished or failed. `self` if that is nothing."""
        return self

    def continuing(self, earlier: Self) -> Self:
        """Return a new job that knows which part of its status will come from an earlier run."""
        return self

    @property
    def pod_priority_class(self) -> str:
        named = (pod_set.pod.spec.priority_class_name for pod_set in self.pod_sets())
        return next(filter(None, named), "")

    def flaws(self) -> Iterator[str]:
        """Yield the reasons why the job cannot have a Workload."""
        if not 1 <= (count := len(self.pod_sets())) <= MAX_POD_SETS:
            yield f"it has {count} pod templates, and needs from 1 to {MAX_POD_SETS}"

    @property
    def is_edited_freely(self) -> bool:
        """True if an edit can give it a flaw. Kubernetes guards its own kinds."""
        return "." in self.resource.group

    def added_by_operator(self) -> list[Json]:
        """Return, as containers, the variables that its operator adds to the templates."""
        return []

    def resized(self, pods: int) -> Self:
        """Return the job with this size for the pod group that has a `fewest`."""
        return self

    def limited_to(self, pods: int) -> Self:
        """Return a job that keeps its progress with no more than this many pods at once."""
        return self

    def unfrozen(self) -> Self:
        """Return a suspended job with a status that lets its templates change."""
        return self

    def portable(self) -> Self:
        """Return the job without what ties it to the cluster that it was submitted to."""
        # With a TTL the worker's job could vanish before the hub has seen its result.
        return self.but_at(dict.fromkeys(filter(None, (self.managed_by_path, self.ttl_path))))

    def for_kueue(self) -> Self:
        """Return a new job as a worker that runs Kueue must get it."""
        return self

    def template_for_kueue(self, template: Json) -> Json:
        """Return one of its templates as Kueue would write it, since Kueue compares the two."""
        return template

    def mirroring(self, remote: Self, now: Instant) -> Self:
        """Return the hub's job with the status of the one that runs on a worker."""
        is_undone = (self.is_kept_at_rest or remote.is_kept_at_rest) and not remote.outcome
        status = None if is_undone else remote.at("status")
        return self.but_at({"status": status}) if status else self

    def at_rest(self, now: Instant) -> Self:
        """Return the hub's job with the status of one that runs nowhere."""
        has_status = self.at("status") and not self.is_kept_at_rest
        return self.but_at({"status": None}) if has_status else self

    def ended(self, outcome: Outcome, now: Instant) -> Self:
        """Return the hub's job as finished, when its status on the worker is no longer there."""
        type = self.success_condition if outcome.succeeded else self.failure_condition
        condition = new_condition(type, True, "FinishedOnWorker", outcome.message, now)
        return self.but_at({"status": {"conditions": [condition]}})

    # How it is tied to its Workload.

    @property
    def owners(self) -> tuple[OwnerReference, ...]:
        """The stored objects that own its Workload."""
        return (self.as_owner(),)

    @property
    def subject(self) -> Object:
        """The stored object that gets its Events."""
        return self

    @property
    def workload_annotations(self) -> dict[str, str]:
        return {}

    def bound_to(self, workload: Workload) -> Self | None:
        """Return the job as this Workload's, or None if that stands for an earlier namesake."""
        return self

    @property
    def why_on_hold(self) -> str:
        """Why the job has no use for quota now, although nothing is wrong with it."""
        return ""

    # What its submitter asks for.

    @property
    def prebuilt_workload(self) -> str:
        key = names.PREBUILT_WORKLOAD
        return self.annotations.get(key) or self.labels.get(key, "")

    @property
    def max_execution_seconds(self) -> int | None:
        return positive(self.labels.get(names.MAX_EXECUTION_TIME, ""))

    @property
    def gated_by(self) -> set[str]:
        listed = self.annotations.get(names.GATED_BY, "").split(",")
        return {gate.strip() for gate in listed} - {""}

    # Where it may run.

    @property
    def managed_by(self) -> str:
        manager: str = self.at(self.managed_by_path, "") if self.has_managed_by else ""
        return "" if manager == self.own_controller else manager

    @property
    def dispatchable(self) -> bool:
        """True if the hub's own job controller leaves the job alone."""
        return self.managed_by == names.MULTIKUEUE if self.has_managed_by else self.suspended

    @property
    def may_run_here(self) -> bool:
        return not (self.has_managed_by and self.dispatchable)

    @property
    def held_by_others(self) -> str:
        """What someone must do to the job before it is dispatched, since it would not follow."""
        return ""

    @property
    def why_not_dispatchable(self) -> str:
        """Why the job can work only in the cluster that it was submitted to, if that is so."""
        return ""

    def marked_dispatchable(self) -> Self:
        return self.but_at({self.managed_by_path: names.MULTIKUEUE} if self.has_managed_by else {})

    # Starting and stopping.

    @property
    def suspended(self) -> bool:
        return bool(self.at(self.suspend_path))

    @property
    def waiting(self) -> bool:
        """True if its submitter sees the job as not started, here or on a worker."""
        return self.suspended

    @property
    def stopped(self) -> bool:
        return self.suspended and not self.busy

    @property
    def has_pods_to_start(self) -> bool:
        return self.suspended

    @property
    def may_be_deleted(self) -> bool:
        """True if a hub may delete its evicted job now, since `stopping` has done all it can."""
        return self.stopped or not self.resumable

    def with_suspend(self, suspend: bool) -> Self:
        return self.but_at({self.suspend_path: suspend})

    def held(self) -> Self:
        return self.with_suspend(True)

    def dispatched(self) -> Self:
        """Return the hub's job as it is while it runs on a worker."""
        return self.with_suspend(False) if self.has_managed_by else self

    def stopping(self) -> Self:
        """Return the job with all that its operator needs in order to remove its pods."""
        return self.with_suspend(True)

    def sealed(self, seal: str) -> Self:
        """Return the job with a change that makes a start fail which may be under way."""
        is_sealed = self.annotations.get(names.SEAL) == seal
        return self if is_sealed else self.with_annotation(names.SEAL, seal)

    def halt(self, why: Why, now: Instant) -> Write:
        """Return the next write that stops the job."""
        return Update(self.stopping())

    def for_worker(self, marked: Marking, pod_labels: dict[str, str]) -> Self:
        """Return what a hub creates on a worker for this job."""
        return self.recreated(marked(self), pod_labels)

    def recreated(self, metadata: Metadata, pod_labels: dict[str, str]) -> Self:
        """Return a new, suspended job like this one, for another cluster."""
        portable = self.portable().with_suspend(True)
        marks = [PodSetUpdate(group.name, labels=pod_labels) for group in portable.pod_groups()]
        fresh = self.of({"metadata": metadata, "spec": portable.at("spec")})
        return self.of(fresh.with_additions(marks).document())


def positive(text: str) -> int | None:
    """Parse the number in a label or annotation. None if a Workload's field cannot hold it."""
    return int(text) if re.fullmatch("[0-9]{1,10}", text) and 0 < int(text) < 2**31 else None
