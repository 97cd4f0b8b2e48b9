"""What hubq needs of any kind of job. An adapter mostly says where its kind keeps things."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

from msgspec import Raw, json

from dispatcher.api import names
from dispatcher.api.config import Framework
from dispatcher.api.documents import Json, dig, put
from dispatcher.api.meta import Instant, Metadata, Object, decode, encode, plain, raw
from dispatcher.api.workload import PodSet, PodSetUpdate

# What starting a job adds to in a pod template, and stopping it puts back.
_INJECTED = ("metadata.labels", "metadata.annotations", "spec.nodeSelector", "spec.tolerations")


class PodGroup(NamedTuple):
    """Where a job keeps the template of a pod set, and how many such pods run at once."""

    name: str
    template_path: str
    size: int


class Outcome(NamedTuple):
    succeeded: bool
    message: str


class Job(Object, frozen=True):
    framework: ClassVar[Framework]
    suspend_path: ClassVar[str] = "spec.suspend"
    managed_by_path: ClassVar[str] = "spec.managedBy"
    # The value of `managedBy` that means the same as none.
    own_controller: ClassVar[str] = ""
    success_condition: ClassVar[str] = "Complete"
    failure_condition: ClassVar[str] = "Failed"

    spec: Raw = Raw()
    status: Raw = Raw()

    # What an adapter must say.

    def pod_groups(self) -> list[PodGroup]:
        raise NotImplementedError

    @property
    def stopped(self) -> bool:
        """Whether its controller reports that it is suspended and has no pod left."""
        raise NotImplementedError

    # What an adapter may say differently.

    @property
    def outcome(self) -> Outcome | None:
        for type, succeeded in ((self.success_condition, True), (self.failure_condition, False)):
            if condition := self.holding(type):
                return Outcome(succeeded, condition.get("message", ""))
        return None

    def unfrozen(self) -> Self:
        """With a status that lets the templates of this suspended job change."""
        return self

    def portable(self) -> Self:
        """Without what ties it to the cluster that it was submitted to."""
        return self.but_at({self.managed_by_path: None})

    def mirroring(self, remote: Self, now: Instant) -> Self:
        """The hub's job, with the status of the one that runs on a worker."""
        return self.but_at({"status": remote.at("status")})

    def at_rest(self, now: Instant) -> Self:
        """The hub's job, with the status of one that runs nowhere."""
        return self

    def ended(self, outcome: Outcome, now: Instant) -> Self:
        """The hub's job, finished, when its status on the worker is no longer to be had."""
        type = self.success_condition if outcome.succeeded else self.failure_condition
        condition = new_condition(type, True, "FinishedOnWorker", outcome.message, now)
        return self.but_at({"status.conditions": [condition]})

    # What follows from that.

    def at(self, path: str, default: Any = None) -> Any:
        part, _, rest = path.partition(".")
        source = encode(self.metadata) if part == "metadata" else getattr(self, part)
        return dig(json.decode(source or b"null"), rest, default)

    def but_at(self, changes: Mapping[str, Any]) -> Self:
        """With values set by path, where None removes one. Itself, if that changes nothing."""
        if all(self.at(path) == value for path, value in changes.items()):
            return self
        document = self.document()
        for path, value in changes.items():
            put(document, path, value)
        return self.revised(document)

    def holding(self, type: str) -> Json | None:
        conditions: list[Json] = self.at("status.conditions", [])
        true = (each for each in conditions if each.get("status") == "True")
        return next((each for each in true if each.get("type") == type), None)

    @property
    def queue(self) -> str:
        return self.labels.get(names.QUEUE, "")

    @property
    def prebuilt_workload(self) -> str:
        key = names.PREBUILT_WORKLOAD
        return self.annotations.get(key) or self.labels.get(key, "")

    @property
    def suspended(self) -> bool:
        return bool(self.at(self.suspend_path))

    @property
    def managed_by(self) -> str:
        manager: str = self.at(self.managed_by_path, "")
        return "" if manager == self.own_controller else manager

    @property
    def dispatchable(self) -> bool:
        """Whether the hub's own controller leaves it alone."""
        return self.managed_by == names.MULTIKUEUE

    def marked_dispatchable(self) -> Self:
        return self.but_at({self.managed_by_path: names.MULTIKUEUE})

    def with_suspend(self, suspend: bool) -> Self:
        return self.but_at({self.suspend_path: suspend})

    def template(self, group: PodGroup) -> Json:
        """A pod set's template as a Workload carries it."""
        template: Json = self.at(group.template_path, {})
        return template

    def pod_sets(self) -> tuple[PodSet, ...]:
        return tuple(
            PodSet(raw(self.template(group)), group.name.lower(), group.size)
            for group in self.pod_groups()
        )

    @property
    def injected(self) -> bool:
        """Whether its templates carry what `started` added."""
        return any(
            names.WORKLOAD in self.at(_within(group, "metadata.annotations"), {})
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

    def started(self, additions: Sequence[PodSetUpdate]) -> Self:
        return self.with_additions(additions).with_suspend(False)

    def restored(self, pod_sets: Sequence[PodSet]) -> Self:
        """With its templates as they were before it was started."""
        originals = {pod_set.name: decode(pod_set.template, Json) for pod_set in pod_sets}
        changes: Json = {}
        for position, group in enumerate(self.pod_groups()):
            by_position = list(originals.values())[min(position, len(originals) - 1)]
            original = originals.get(group.name.lower(), by_position)
            changes |= {_within(group, field): dig(original, field) for field in _INJECTED}
        return self.but_at(changes)

    def recreated(self, metadata: Metadata, pod_labels: dict[str, str]) -> Self:
        """A new, suspended job like this one, for another cluster."""
        portable = self.portable().with_suspend(True)
        marks = [PodSetUpdate(group.name, labels=pod_labels) for group in portable.pod_groups()]
        fresh = self.of({"metadata": metadata, "spec": portable.at("spec")})
        return self.of(fresh.with_additions(marks).document())


def timestamp(now: Instant) -> str:
    return now.strftime("%Y-%m-%dT%H:%M:%SZ")


def new_condition(type: str, holds: bool, reason: str, message: str, now: Instant) -> Json:
    return {
        "type": type,
        "status": str(holds),
        "reason": reason,
        "message": message,
        "lastTransitionTime": timestamp(now),
    }


def _within(group: PodGroup, field: str) -> str:
    return f"{group.template_path}.{field}".lstrip(".")


def _joined(present: Any, extra: Any) -> Any:
    if isinstance(extra, dict):
        return (present or {}) | extra
    return (present or []) + [item for item in extra if item not in (present or [])]
