"""Reads a job's pod templates, adds to them what its admission asks for, and undoes that."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple, Self

from msgspec import convert

from dispatcher.api import names
from dispatcher.api.documents import Json, dig
from dispatcher.api.meta import decode, plain, raw
from dispatcher.api.workload import PodSet, PodSetUpdate
from dispatcher.jobs import topology
from dispatcher.jobs.submission import Submission

# Starting a job adds to these fields of a pod template, and stopping it restores them.
INJECTED = ("metadata.labels", "metadata.annotations", "spec.nodeSelector", "spec.tolerations")
GATES = "spec.schedulingGates"


class PodGroup(NamedTuple):
    """Where a job keeps the template of a pod set, and how many such pods run at once."""

    name: str
    template_path: str
    size: int
    # The job would rather start with this few pods than wait.
    fewest: int | None = None
    ranks: topology.Ranks = ()


# By pod group: new values by their path in a pod template. None removes one.
PodChanges = Mapping[PodGroup, Json]

_last_asked: tuple[object, tuple[PodSet, ...]] = (None, ())


class WithTemplates(Submission, frozen=True):
    def pod_groups(self) -> list[PodGroup]:
        raise NotImplementedError

    def template(self, group: PodGroup) -> Json:
        """Return a pod set's template as a Workload carries it."""
        return self.read(group.template_path, Json, {})

    # A kind that keeps its pods' fields outside a template says where, with these two.

    def pod_field(self, group: PodGroup, field: str) -> Any:
        return self.at(_within(group, field))

    def with_pod_changes(self, changes: PodChanges) -> Self:
        return self.but_at(
            {
                _within(group, field): value
                for group, fields in changes.items()
                for field, value in fields.items()
            }
        )

    def pod_sets(self) -> tuple[PodSet, ...]:
        """The last answer is remembered, since one reconcile asks several times."""
        global _last_asked
        if _last_asked[0] is not self:
            _last_asked = self, tuple(map(self._pod_set, self.pod_groups()))
        return _last_asked[1]

    def _pod_set(self, group: PodGroup) -> PodSet:
        template = _without_repeats(self.template(group))
        wish = topology.request_in(template, group.ranks)
        return PodSet(raw(template), group.name.lower(), group.size, group.fewest, wish)

    def all_templates(self) -> list[bytes]:
        """Return the templates of all its pods, which may differ in more than their pod sets."""
        return [bytes(each.template) for each in self.pod_sets()]

    def was_started_for(self, workload_name: str) -> bool:
        """True if the job's templates carry what this Workload's admission has added."""
        return any(
            self._pod_map(group, "metadata.annotations").get(names.WORKLOAD) == workload_name
            for group in self.pod_groups()
        )

    def with_additions(self, additions: Sequence[PodSetUpdate]) -> Self:
        """Add to the templates, one addition for each in order."""
        changes = {}
        for group, addition in zip(self.pod_groups(), additions, strict=True):
            tolerations = plain(addition.tolerations)
            extras = (addition.labels, addition.annotations, addition.node_selector, tolerations)
            changes[group] = {
                field: _joined(self.pod_field(group, field), extra)
                for field, extra in zip(INJECTED, extras, strict=True)
                if extra
            }
        return self.with_pod_changes(changes)

    def with_pod_field(self, field: str, change: Callable[[str, Json], Any]) -> Self:
        """Set a field of each template to what `change` makes of its pod set's name and spec."""
        return self.with_pod_changes(
            {
                group: {f"spec.{field}": change(group.name.lower(), self._pod_map(group, "spec"))}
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
        changes: dict[PodGroup, Json] = {}
        for position, group in enumerate(self.pod_groups() if originals else ()):
            by_position = list(originals.values())[min(position, len(originals) - 1)]
            original = originals.get(group.name.lower(), by_position)
            changes[group] = {field: dig(original, field) for field in INJECTED}
            if "metadata" not in original:
                changes[group]["metadata"] = None
        return self.with_pod_changes(changes).with_topology_gate(())

    def _pod_map(self, group: PodGroup, field: str) -> Json:
        return convert(self.pod_field(group, field) or {}, Json)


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
        return convert(present or {}, Json) | extra
    items = convert(present or [], list[Any])
    return items + [item for item in extra if item not in items]
