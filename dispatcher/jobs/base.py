"""What hubq needs of any kind of job. An adapter mostly says where its kind keeps things."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, ClassVar, NamedTuple, Self

from msgspec import convert

from dispatcher.api import names
from dispatcher.api.actions import Update, Write
from dispatcher.api.conditions import Why
from dispatcher.api.documents import Json, dig
from dispatcher.api.meta import Instant, Metadata, decode, plain, raw
from dispatcher.api.pods import Pod
from dispatcher.api.workload import MAX_POD_SETS, PodSet, PodSetUpdate
from dispatcher.jobs import topology
from dispatcher.jobs.submission import Submission, new_condition

# Starting a job adds to these fields of a pod template, and stopping it restores them.
_INJECTED = ("metadata.labels", "metadata.annotations", "spec.nodeSelector", "spec.tolerations")


class PodGroup(NamedTuple):
    """Where a job keeps the template of a pod set, and how many such pods run at once."""

    name: str
    template_path: str
    size: int
    # The job would rather start with this few pods than wait.
    fewest: int | None = None
    ranks: topology.Ranks = ()


class Outcome(NamedTuple):
    succeeded: bool
    message: str


class Job(Submission, frozen=True):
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
    # The kinds that its controller creates for it, and the label that names it on its pods.
    children: ClassVar[tuple[str, ...]] = ("Pod",)
    name_label: ClassVar[str] = ""
    # The first release of its operator that honours `managedBy`.
    oldest_operator: ClassVar[str] = ""
    # Whether its spec can ask for its own deletion, which is left to hubq on a hub.
    may_delete_itself: ClassVar[bool] = False

    # What an adapter must say.

    def pod_groups(self) -> list[PodGroup]:
        raise NotImplementedError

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
    def has_had_pods(self) -> bool:
        """Whether its status shows that any pod was ever created."""
        return self.pods_ready

    @classmethod
    def is_origin_of(cls, pod: Pod, name: str) -> bool:
        """True if a pod that has the labels of the named job is its own, and not a clone's."""
        if pod.owner and pod.owner.is_a(cls.resource):
            return pod.owner.name == name
        if pod.owner and pod.owner.kind not in cls.children:
            return False
        return pod.labels.get(cls.name_label, name) == name

    def with_edits_of(self, original: Self) -> Self:
        """Return the worker's job with the edits that may still follow from the hub."""
        return self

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

    def template(self, group: PodGroup) -> Json:
        """Return a pod set's template as a Workload carries it."""
        return self.read(group.template_path, Json, {})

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
        return self.but_at({self.managed_by_path: None, self.ttl_path: None})

    def mirroring(self, remote: Self, now: Instant) -> Self:
        """Return the hub's job with the status of the one that runs on a worker."""
        return self.but_at({"status": remote.at("status")}) if remote.at("status") else self

    def at_rest(self, now: Instant) -> Self:
        """Return the hub's job with the status of one that runs nowhere."""
        return self.but_at({"status": None}) if self.at("status") else self

    def ended(self, outcome: Outcome, now: Instant) -> Self:
        """Return the hub's job as finished, when its status on the worker is no longer there."""
        type = self.success_condition if outcome.succeeded else self.failure_condition
        condition = new_condition(type, True, "FinishedOnWorker", outcome.message, now)
        return self.but_at({"status": {"conditions": [condition]}})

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

    def pod_sets(self) -> tuple[PodSet, ...]:
        templates = ((group, _without_repeats(self.template(group))) for group in self.pod_groups())
        return tuple(
            PodSet(raw(template), name.lower(), size, fewest, topology.request_in(template, ranks))
            for (name, _, size, fewest, ranks), template in templates
        )

    # Where it may run.

    @property
    def managed_by(self) -> str:
        manager: str = self.at(self.managed_by_path, "")
        return "" if manager == self.own_controller else manager

    @property
    def dispatchable(self) -> bool:
        """True if the hub's own job controller leaves the job alone."""
        return self.managed_by == names.MULTIKUEUE

    @property
    def may_run_here(self) -> bool:
        return not self.dispatchable

    @property
    def held_by_others(self) -> str:
        """What someone must do to the job before it is dispatched, since it would not follow."""
        return ""

    @property
    def why_not_dispatchable(self) -> str:
        """Why the job can work only in the cluster that it was submitted to, if that is so."""
        return ""

    def marked_dispatchable(self) -> Self:
        return self.but_at({self.managed_by_path: names.MULTIKUEUE})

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

    def with_suspend(self, suspend: bool) -> Self:
        return self.but_at({self.suspend_path: suspend})

    def held(self) -> Self:
        return self.with_suspend(True)

    def dispatched(self) -> Self:
        """Return the hub's job as it is while it runs on a worker."""
        return self.with_suspend(False)

    def stopping(self) -> Self:
        """Return the job with all that its operator needs in order to remove its pods."""
        return self.with_suspend(True)

    def halt(self, why: Why, now: Instant) -> Write:
        """Return the next write that stops the job."""
        return Update(self.stopping())

    def was_started_for(self, workload_name: str) -> bool:
        """True if the job's templates carry what this Workload's admission has added."""
        return any(
            self.read(_within(group, "metadata.annotations"), Json, {}).get(names.WORKLOAD)
            == workload_name
            for group in self.pod_groups()
        )

    def with_additions(self, additions: Sequence[PodSetUpdate]) -> Self:
        """Add to the templates, one addition for each in order."""
        changes = {}
        for group, addition in zip(self.pod_groups(), additions, strict=True):
            tolerations = plain(addition.tolerations)
            extras = (addition.labels, addition.annotations, addition.node_selector, tolerations)
            for field, extra in zip(_INJECTED, extras, strict=True):
                if extra:
                    path = _within(group, field)
                    changes[path] = _joined(self.at(path), extra)
        return self.but_at(changes)

    def with_pod_field(self, field: str, change: Callable[[str, Json], Any]) -> Self:
        """Set a field of each template to what `change` makes of its pod set's name and spec."""
        return self.but_at(
            {
                _within(group, f"spec.{field}"): change(
                    group.name.lower(), self.read(_within(group, "spec"), Json, {})
                )
                for group in self.pod_groups()
            }
        )

    def with_topology_gate(self, pod_sets: Collection[str]) -> Self:
        """Keep the pods of just these pod sets from the scheduler until each has a node."""
        ours = {"name": names.TOPOLOGY_GATE}

        def gates(pod_set: str, spec: Json) -> Any:
            others = [each for each in spec.get("schedulingGates") or () if each != ours]
            return [*others, ours] if pod_set in pod_sets else others or None

        return self.with_pod_field("schedulingGates", gates)

    def restored(self, pod_sets: Sequence[PodSet]) -> Self:
        """Return the job with its templates as they were before it was started."""
        originals = {pod_set.name: decode(pod_set.template, Json) for pod_set in pod_sets}
        changes: Json = {}
        for position, group in enumerate(self.pod_groups() if originals else ()):
            by_position = list(originals.values())[min(position, len(originals) - 1)]
            original = originals.get(group.name.lower(), by_position)
            changes |= {_within(group, field): dig(original, field) for field in _INJECTED}
            if "metadata" not in original:
                changes[_within(group, "metadata")] = None
        return self.but_at(changes).with_topology_gate(())

    def recreated(self, metadata: Metadata, pod_labels: dict[str, str]) -> Self:
        """Return a new, suspended job like this one, for another cluster."""
        portable = self.portable().with_suspend(True)
        marks = [PodSetUpdate(group.name, labels=pod_labels) for group in portable.pod_groups()]
        fresh = self.of({"metadata": metadata, "spec": portable.at("spec")})
        return self.of(fresh.with_additions(marks).document())


def positive(text: str) -> int | None:
    """Parse the number in a label or annotation. None if a Workload's field cannot hold it."""
    return int(text) if re.fullmatch("[0-9]{1,10}", text) and 0 < int(text) < 2**31 else None


def _without_repeats(template: Json) -> Json:
    """Keep only the last value of a variable that is set twice, which Kueue's CRD would refuse."""
    for part in ("containers", "initContainers"):
        for container in convert(dig(template, f"spec.{part}", []), list[Any]):
            if variables := convert(dig(container, "env", []), list[Json]):
                by_name = {str(each.get("name")): each for each in variables}
                container["env"] = list(by_name.values())
    return template


def _within(group: PodGroup, field: str) -> str:
    return f"{group.template_path}.{field}".lstrip(".")


def _joined(present: Any, extra: Any) -> Any:
    if isinstance(extra, dict):
        return (present or {}) | extra
    return (present or []) + [item for item in extra if item not in (present or [])]
