"""Puts a group together from its Pods, and says which of them its Workload stands for."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Self

from dispatcher.api import names
from dispatcher.api.actions import Create, Delete, Update, UpdateStatus, Write
from dispatcher.api.documents import Json
from dispatcher.api.meta import Key, Metadata, OwnerReference, decode, encode
from dispatcher.api.pods import Pod
from dispatcher.api.workload import MAX_POD_SETS, POD_GROUP, Workload, group_uid
from dispatcher.jobs import pod_roles
from dispatcher.jobs.base import PodGroup, positive
from dispatcher.jobs.composite import Composite, Member, with_changes
from dispatcher.jobs.pod import PodJob
from dispatcher.jobs.submission import full_title

_BY_INDEX = (("podIndexLabel", names.GROUP_INDEX),)
# The group has one of these annotations if any Pod has, and one of the next only if all have.
_OF_ANY = (
    *(names.HOLD, names.HELD_AT, names.RESUME, names.MOVE_TO, names.AVOID_CLUSTERS),
    *(names.PROBLEM, names.GATED_BY),
)
_OF_ALL = (names.STATUS,)


class GroupMembers(Composite, frozen=True):
    resource = POD_GROUP
    framework = PodJob.framework
    watched = PodJob.watched
    resumable = False
    children = ()

    # How it is put together.

    @classmethod
    def key_for(cls, pod: PodJob) -> Key | None:
        name = pod.labels.get(names.POD_GROUP)
        return Key(pod.namespace, name) if name and not _is_clone(pod) else None

    @classmethod
    def member_for(cls, pod: PodJob) -> Member:
        return Member.of(pod, pod_roles.role_of(pod))

    @classmethod
    def member_labels(cls, key: Key) -> dict[str, str]:
        return {names.POD_GROUP: key.name}

    @classmethod
    def is_origin_of(cls, pod: Pod, name: str) -> bool:
        return not _is_clone(pod)

    @classmethod
    def of_parts(cls, key: Key, parent: None, members: tuple[Member, ...]) -> Self | None:
        if not members:
            return None
        present = [each.pod for each in members if not each.pod.deleting]
        head = present[0] if present else members[0].pod
        annotations = dict(head.annotations)
        for name in (*_OF_ANY, *_OF_ALL):
            texts = {each.annotations.get(name, "") for each in present or [head]}
            annotations.pop(name, None)
            if max(texts) and (name in _OF_ANY or len(texts) == 1):
                annotations[name] = max(texts)
        if names.CREATED_AS in annotations:
            annotations[names.CREATED_AS] = f"{key.namespace}/{POD_GROUP.kind}/{key.name}"
        metadata = Metadata(
            key.name,
            key.namespace,
            group_uid(key),
            generation=len(members),
            creation_timestamp=members[0].pod.metadata.creation_timestamp,
            deletion_timestamp=None if present else head.metadata.deletion_timestamp,
            labels=head.labels,
            annotations=annotations,
        )
        unreadable = max(each.pod.unreadable for each in members)
        return cls(metadata=metadata, assembled=metadata, members=members, unreadable=unreadable)

    def split(self, write: Write) -> Sequence[Write]:
        if isinstance(write, Delete):
            return self._deletions(write)
        if isinstance(write, UpdateStatus):
            return [UpdateStatus(each.pod) for each in self.members if each.is_edited]
        pods = ((each, self._with_metadata_changes(each.pod)) for each in self.members)
        if isinstance(write, Create):
            new = (pod for _, pod in pods if not pod.uid)
            return [Create(pod.with_annotation(names.CREATED_AS, full_title(pod))) for pod in new]
        return [Update(pod) for m, pod in pods if m.is_edited or pod.metadata != m.pod.metadata]

    def _with_metadata_changes(self, pod: PodJob) -> PodJob:
        before, after = self.assembled, self.metadata
        return pod.with_metadata(
            labels=with_changes(pod.labels, before.labels, after.labels),
            annotations=with_changes(pod.annotations, before.annotations, after.annotations),
        )

    # Its members and its Workload.

    @property
    def size(self) -> int:
        return positive(self.annotations.get(names.GROUP_SIZE, "")) or 1

    @property
    def owners(self) -> tuple[OwnerReference, ...]:
        kind = Pod.resource[:2]
        return tuple(OwnerReference(*kind, each.pod.name, each.pod.uid) for each in self._counted)

    @property
    def subject(self) -> PodJob:
        return self.members[0].pod

    @property
    def workload_annotations(self) -> dict[str, str]:
        return {names.IS_GROUP: "true"}

    def bound_to(self, workload: Workload) -> Self | None:
        """A Workload none of whose Pods is left is that of an earlier group of this name."""
        bound = super().bound_to(workload)
        return bound if bound and bound._listed else None

    @property
    def wanted(self) -> list[Member]:
        listed = {each.pod.uid for each in self._listed}
        return [each for each in self._counted if each.is_live and each.pod.uid in listed]

    @property
    def _listed(self) -> list[Member]:
        """The members that own its Workload. Only those are ever started."""
        owners = self.workload.metadata.owner_references if self.workload else ()
        uids = {each.uid for each in owners}
        return [each for each in self.members if each.pod.uid in uids]

    @property
    def _active(self) -> list[Member]:
        listed = {each.pod.uid for each in self._listed}
        active = (each for each in self.members if each.is_live or each.has_succeeded)
        return sorted(active, key=lambda each: (each.pod.uid not in listed, each.is_gated))

    @property
    def _fixed_sizes(self) -> dict[str, int]:
        """The size of each role, if the Workload can no longer be rewritten."""
        workload = self.workload
        if not (workload and (workload.status.admission or self.prebuilt_workload)):
            return {}
        return {each.name: each.count for each in workload.spec.pod_sets}

    @property
    def _counted(self) -> list[Member]:
        """The active members, without any that are too many."""
        if not (room := Counter(self._fixed_sizes)):
            return self._active[: self.size]
        counted = []
        for each in self._active:
            room[each.role] -= 1
            counted += [each] * (room[each.role] >= 0)
        return counted

    @property
    def _misfits(self) -> list[Member]:
        """The members that would fill a gap, but are not what the Workload is charged for."""
        sizes, counted = self._fixed_sizes, self._counted
        has_gap = sizes and len(counted) < self.size
        strangers = [each for each in self._active if has_gap and each.role not in sizes]
        usual = {each.role: each.charge for each in reversed(counted) if each.is_gated}
        return strangers + [m for m in counted if m.is_gated and m.charge != usual[m.role]]

    def pod_groups(self) -> list[PodGroup]:
        sizes = self._fixed_sizes or dict(sorted(Counter(m.role for m in self._counted).items()))
        if self._flag(names.FAST_ADMISSION) and not self._fixed_sizes:
            sizes = dict.fromkeys(sizes, self.size)
        # A pod set more makes the job differ from its Workload, which is then rewritten.
        extra = [PodGroup("misfit", "", 1)] if self._misfits and self._fixed_sizes else []
        return [PodGroup(role, "", size, ranks=_BY_INDEX) for role, size in sizes.items()] + extra

    def template(self, group: PodGroup) -> Json:
        alike = (each for each in self._counted if each.role == group.name)
        for member in sorted(alike, key=lambda each: not (each.is_gated and each.is_live)):
            return member.pod.template(group)
        stored = self.workload.spec.pod_sets if self.workload else ()
        return next((decode(s.template, Json) for s in stored if s.name == group.name), {})

    def all_templates(self) -> list[bytes]:
        return [encode({"spec": each.pod.at("spec")}) for each in self.members if each.is_live]

    def flaws(self) -> Iterator[str]:
        yield from self.members[0].pod.flaws()
        if self.prebuilt_workload not in ("", self.name):
            yield "the prebuilt Workload of a group must have the group's name"

    @property
    def why_on_hold(self) -> str:
        active, counted = [each.pod for each in self._active], self._counted
        if len({(pod.queue, pod.annotations.get(names.GROUP_SIZE)) for pod in active}) > 1:
            return f"the pods of its group differ in their queue, or in {names.GROUP_SIZE}"
        if self._misfits and not self._fixed_sizes:
            return f"pods of its group have one {names.ROLE}, and differ in their resources"
        roles, is_fast = len({each.role for each in counted}), self._flag(names.FAST_ADMISSION)
        if roles > (most := 1 if is_fast else MAX_POD_SETS):
            return f"its group has pods of {roles} shapes, and may have only {most}"
        if len(counted) < (1 if is_fast else self.size):
            return f"its group has {len(counted)} of its {self.size} pods"
        return ""

    @property
    def held_by_others(self) -> str:
        return next(filter(None, (each.pod.held_by_others for each in self.wanted)), "")

    def _flag(self, annotation: str) -> bool:
        return self.annotations.get(annotation) == "true"


def _is_clone(pod: PodJob | Pod) -> bool:
    return pod.annotations.get(names.CREATED_AS, title := full_title(pod)) != title
