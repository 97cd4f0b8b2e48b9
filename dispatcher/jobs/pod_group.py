"""Pods that name one group are one job. It starts whole, and replacements join it where it runs."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Self

from dispatcher.api import names
from dispatcher.api.actions import Create, Delete, Update, UpdateStatus, Write
from dispatcher.api.documents import Json
from dispatcher.api.meta import Instant, Key, Metadata, OwnerReference, decode
from dispatcher.api.pods import Pod
from dispatcher.api.workload import MAX_POD_SETS, POD_GROUP, Workload, group_uid
from dispatcher.jobs import pod_roles
from dispatcher.jobs.base import Marking, Outcome, PodGroup, positive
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
_LOST = Outcome(False, "It was deleted on its worker")


class GroupOfPods(Composite, frozen=True):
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
        return [b'{"spec":%s}' % bytes(each.pod.spec) for each in self.members if each.is_live]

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

    # Its progress.

    @property
    def pods_ready(self) -> bool:
        return sum(m.has_succeeded or (m.is_ready and m.is_live) for m in self.members) >= self.size

    @property
    def has_had_pods(self) -> bool:
        return True

    @property
    def completions(self) -> tuple[int, int] | None:
        return None if self._flag(names.SERVING) else (self._succeeded.total(), self.size)

    @property
    def keeps_progress(self) -> bool:
        return True

    def pods_needed(self) -> dict[str, int]:
        done = Counter[str]() if self._flag(names.SERVING) else self._succeeded
        return {role: size - done[role] for role, size in self._fixed_sizes.items()}

    @property
    def outcome(self) -> Outcome | None:
        if self._flag(names.SERVING):
            return None
        if self._succeeded.total() >= self.size:
            return Outcome(True, "All its pods have succeeded")
        if self._is_retriable or not all(each.has_ended for each in self.members):
            return None
        for failed in (each for each in self.members if each.outcome and not each.has_succeeded):
            return Outcome(
                False, f"Pod {failed.pod.name} has failed, and the group is not retriable"
            )
        workload = self.workload
        if workload and workload.evicted and not workload.holds_quota:
            return Outcome(False, "It was evicted, and the group is not retriable")
        return None

    @property
    def _succeeded(self) -> Counter[str]:
        return Counter(each.role for each in self.members if each.has_succeeded)

    @property
    def _is_retriable(self) -> bool:
        return all(each.pod.annotations.get(names.RETRIABLE) != "false" for each in self.members)

    # Stopping, and tidying up.

    def upkeep(self) -> Write | None:
        """Release the Pods whose end is no longer needed, and delete those that are too many."""
        if (released := self.releasing(self._releasable)) is not self:
            return Update(released)
        workload = self.workload
        if workload is None or workload.deleting or (workload.evicted and workload.holds_quota):
            return None
        kept = self._listed if workload.finished else [*self._counted, *self._misfits]
        uids = {each.pod.uid for each in kept}
        surplus = [m for m in self.members if m.is_live and m.pod.uid not in uids]
        is_settled = workload.status.admission or not self.why_on_hold
        return Delete(self.only(surplus), unchanged=True) if surplus and is_settled else None

    @property
    def _releasable(self) -> list[Member]:
        workload, deleted = self.workload, [each for each in self.members if each.pod.deleting]
        if workload and workload.is_copy:  # Its hub has to see what became of each Pod.
            is_over = workload.deleting or workload.evicted or not workload.spec.active
            return deleted if is_over or (self.deleting and not self.outcome) else []
        if workload.finished if workload else self.outcome:
            return list(self.members)
        # A success counts until the group ends.
        return [m for m in deleted if not m.has_succeeded or (self.deleting and not self.outcome)]

    def releasing(self, members: Sequence[Member]) -> Self:
        held = (each for each in members if names.MANAGED in each.pod.metadata.finalizers)
        return self.with_each(held, lambda each: each.pod.without_finalizer(names.MANAGED))

    @property
    def has_run_on_worker(self) -> bool:
        """True while a hub has Pods left that an eviction from their worker has used up."""
        return any(each.is_live for each in self._listed)

    def _to_halt(self) -> list[Member]:
        workload = self.workload
        if workload and workload.deleting:
            return [each for each in self.members if not each.pod.deleting]
        is_evicted = workload and workload.evicted and workload.status.cluster_name
        return super()._to_halt() or [m for m in self._listed if m.is_live and is_evicted]

    def stopping(self) -> Self:
        return self._stopping([each for each in self.members if not each.has_ended])

    def _stopping(self, members: Sequence[Member]) -> Self:
        unmarked = (each for each in members if names.STOPPING not in each.pod.annotations)
        return self.with_each(unmarked, lambda m: m.pod.with_annotation(names.STOPPING, "true"))

    @property
    def may_be_deleted(self) -> bool:
        return self.stopping() is self

    # Between a hub and a worker.

    def for_worker(self, marked: Marking, pod_labels: dict[str, str]) -> Self:
        """There the group has its copy's name, as Kueue demands, and no Pods that have ended."""
        whole = marked(self)
        name, left = whole.labels[names.PREBUILT_WORKLOAD], self.size - self._succeeded.total()

        def sent(member: Member) -> Member:
            pod = member.pod.recreated(marked(member.pod), pod_labels)
            marks = {names.GROUP_SIZE: str(left), names.ROLE: member.role}
            pod = pod.with_topology_gate(["main"]).with_metadata(
                labels=pod.labels | {names.POD_GROUP: name},
                annotations=pod.annotations | marks | {names.COPIED_FROM: member.pod.uid},
                finalizers=(names.MANAGED,),
            )
            return Member.of(pod, member.role)

        metadata = whole.but(
            name=name, annotations=whole.annotations | {names.GROUP_SIZE: str(left)}
        )
        members = tuple(map(sent, self.wanted))
        return type(self)(metadata=metadata, assembled=metadata, members=members)

    def joined_by(self, sent: Self, original: Self, has_started: bool) -> Self | None:
        """Return a worker's group with the Pods of `sent` that it lacks, or None if it lacks none.

        One that the hub has seen running is not sent twice.
        """
        ran = {m.pod.uid for m in original.members if has_started and not m.pod.waiting}
        known, size = self._twins.keys() | ran, str(self.size)
        new = [
            each._replace(pod=each.pod.with_annotation(names.GROUP_SIZE, size))
            for each in sent.members
            if known.isdisjoint((each.pod.annotations[names.COPIED_FROM], each.pod.name))
        ]
        return sent.but(members=(*self.members, *new)) if new else None

    def lacks_pods_of(self, original: Self) -> bool:
        twins = self._twins
        return any(self._twin_of(each, twins) is None for each in original.wanted)

    def following(self, original: Self) -> Write | None:
        """Delete the Pods that were deleted on the hub, and pass on that none will be replaced."""
        twins = self._twins
        present = (m for m in original.members if m.has_succeeded or not m.pod.deleting)
        kept = {twin.pod.uid for m in present if (twin := self._twin_of(m, twins))}
        gone = [each for each in self.members if each.pod.uid not in kept]
        if (marked := self._stopping(gone)) is not self:
            return Update(marked)
        if not all(each.pod.deleting for each in gone):
            return Delete(self.only(gone))
        edited = self.releasing(gone)
        if self._is_retriable and not original._is_retriable:
            edited = edited.with_annotation(names.RETRIABLE, "false")
        return None if edited is self else Update(edited)

    def mirroring(self, remote: Self, now: Instant) -> Self:
        twins, workload = remote._twins, self.workload
        is_running = workload is not None and not workload.evicted

        def shown(member: Member) -> PodJob:
            pod, twin = member.pod, self._twin_of(member, twins)
            if twin and (twin.outcome or not twin.has_ended):
                return pod if twin.shown == member.shown else pod.showing(twin.pod)
            return pod.ended(_LOST, now) if is_running and (twin or not pod.waiting) else pod

        return self.with_each((each for each in self.members if each.is_live), shown)

    def with_progress_of(self, other: Self) -> Self:
        results = {key: twin for key, twin in other._twins.items() if twin.outcome}

        def shown(member: Member) -> PodJob:
            twin = self._twin_of(member, results)
            return member.pod.showing(twin.pod) if twin else member.pod

        return self.with_each((each for each in self.members if each.is_live), shown)

    def ended(self, outcome: Outcome, now: Instant) -> Self:
        live = (each for each in self._listed if each.is_live)
        return self.with_each(live, lambda each: each.pod.ended(outcome, now))

    @property
    def _twins(self) -> dict[str, Member]:
        """A worker's Pods by the UID of the hub's, or by their name if Kueue has sent them."""
        return {m.pod.annotations.get(names.COPIED_FROM, m.pod.name): m for m in self.members}

    @staticmethod
    def _twin_of(member: Member, twins: dict[str, Member]) -> Member | None:
        return twins.get(member.pod.uid) or twins.get(member.pod.name)


def _is_clone(pod: PodJob | Pod) -> bool:
    return pod.annotations.get(names.CREATED_AS, title := full_title(pod)) != title
