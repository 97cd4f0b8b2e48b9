"""A job that is no stored object, but several: Pods that wait behind gates, and perhaps their set.

The dispatch cycle handles it like any job. `split` turns each write of it into writes of its parts.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

from dispatcher.api import names
from dispatcher.api.actions import Assembled, Delete, UpdateStatus, Write
from dispatcher.api.conditions import Why
from dispatcher.api.documents import Json, dig
from dispatcher.api.meta import Instant, Key, Metadata
from dispatcher.api.pods import ENDED_PHASES
from dispatcher.api.workload import PodSet, PodSetUpdate, Workload
from dispatcher.jobs import pod_roles
from dispatcher.jobs.base import Job, Outcome
from dispatcher.jobs.pod import PodJob
from dispatcher.jobs.submission import Submission


class Member(NamedTuple):
    """A Pod with what is asked of it, worked out once, since a job may have thousands."""

    pod: PodJob
    role: str
    charge: str
    is_gated: bool
    is_ready: bool
    has_ended: bool
    outcome: Outcome | None
    shown: int
    # True if `pod` has changes that are not stored yet.
    is_edited: bool = False

    @classmethod
    def of(cls, pod: PodJob, role: str) -> "Member":
        spec = pod.at("spec", {})
        never_starts = pod.deleting and not spec.get("nodeName") and pod.reported.phase == "Pending"
        was_stopped = pod.deleting and names.STOPPING in pod.annotations
        return cls(
            pod,
            role,
            pod_roles.charge_of(spec),
            pod.suspended,
            pod.pods_ready,
            never_starts or pod.reported.phase in ENDED_PHASES,
            None if was_stopped else pod.outcome,
            pod.mirrored_digest,
        )

    @property
    def is_live(self) -> bool:
        return not (self.has_ended or self.pod.deleting)

    @property
    def has_succeeded(self) -> bool:
        return self.outcome is not None and self.outcome.succeeded


class Composite(Job, Assembled, frozen=True, kw_only=True):
    # The kind of the object that its Pods belong to, if there is one.
    parent_kind: ClassVar[type[Submission] | None] = None

    has_managed_by = False
    may_leave_pods = False

    # The oldest comes first.
    members: tuple[Member, ...] = ()
    # The metadata as it was put together. What differs from it is written to the parts.
    assembled: Metadata = Metadata()
    workload: Workload | None = None
    # True if it stands for no more than `members`, in a write that concerns only those.
    is_selection: bool = False

    # How it is put together.

    @classmethod
    def key_for(cls, pod: PodJob) -> Key | None:
        """Return the key of the job of this kind that a Pod belongs to."""
        raise NotImplementedError

    @classmethod
    def member_for(cls, pod: PodJob) -> Member:
        raise NotImplementedError

    @classmethod
    def member_labels(cls, key: Key) -> dict[str, str]:
        raise NotImplementedError

    @classmethod
    def parent_key(cls, key: Key) -> Key:
        return key

    @classmethod
    def keys_in(cls, parent: Any) -> list[Key]:
        """Return the keys of the jobs that an object of `parent_kind` stands for."""
        return [parent.key]

    @classmethod
    def of_parts(cls, key: Key, parent: Any, members: tuple[Member, ...]) -> Self | None:
        raise NotImplementedError

    # What its members are.

    @property
    def wanted(self) -> list[Member]:
        """The members that have not ended, and that its Workload has room for."""
        raise NotImplementedError

    def upkeep(self) -> Write | None:
        """Return the next write that its members need, whatever its Workload does."""
        return None

    @property
    def is_edited_freely(self) -> bool:
        return False  # The webhook judges the edits of its parts.

    def role_of(self, member: Member) -> str:
        return member.role

    @property
    def started(self) -> list[Member]:
        return [each for each in self.members if each.is_live and not each.is_gated]

    @property
    def suspended(self) -> bool:
        return not self.started

    @property
    def busy(self) -> bool:
        return any(not (each.is_gated or each.has_ended) for each in self.members)

    @property
    def waiting(self) -> bool:
        return all(each.pod.waiting for each in self.members)

    @property
    def has_pods_to_start(self) -> bool:
        return any(each.is_gated for each in self.wanted)

    @property
    def is_being_started(self) -> bool:
        """True if it has been changed so that the gates of some Pods are lifted."""
        gate = {"name": names.ADMISSION_GATE}
        edited = (each.pod for each in self.members if each.is_edited and not each.is_gated)
        return any(gate in dig(pod.stored(), "spec.schedulingGates", ()) for pod in edited)

    def bound_to(self, workload: Workload) -> Self | None:
        is_anothers = self.prebuilt_workload not in ("", workload.name)
        return None if is_anothers else self.but(workload=workload)

    def was_started_for(self, workload_name: str) -> bool:
        given = {each.pod.annotations.get(names.WORKLOAD) for each in self.started}
        return given == {workload_name}

    # Starting and stopping.

    def with_additions(self, additions: Sequence[PodSetUpdate]) -> Self:
        by_role = dict(zip((each.name for each in self.pod_groups()), additions, strict=True))
        return self.with_each(
            self._starting, lambda m: m.pod.with_additions([by_role[self.role_of(m)]])
        )

    def with_pod_field(self, field: str, change: Callable[[str, Json], Any]) -> Self:
        def changed(member: Member) -> PodJob:
            value = change(self.role_of(member), member.pod.at("spec"))
            return member.pod.but_at({f"spec.{field}": value})

        return self.with_each(self._starting, changed)

    def with_suspend(self, suspend: bool) -> Self:
        return (
            self if suspend else self.with_each(self._starting, lambda m: m.pod.with_suspend(False))
        )

    def with_topology_gate(self, pod_sets: Collection[str]) -> Self:
        """Leave that gate on the Pods that are just being started. It cannot be added later."""
        gate = {"name": names.TOPOLOGY_GATE}
        edited = (
            each for each in self.members if each.is_edited and self.role_of(each) in pod_sets
        )
        gated = (m for m in edited if gate in dig(m.pod.stored(), "spec.schedulingGates", ()))
        return self.with_each(gated, lambda each: each.pod.with_topology_gate(["main"]))

    def restored(self, pod_sets: Sequence[PodSet]) -> Self:
        return self

    def sealed(self, seal: str) -> Self:
        gated = (each for each in self.members if each.is_gated and each.is_live)
        return self.with_each(gated, lambda each: each.pod.sealed(seal))

    def halt(self, why: Why, now: Instant) -> Write:
        """Tell the Pods why, and then delete them."""
        doomed = self._to_halt()
        if unaware := [each for each in doomed if not (each.has_ended or each.pod.is_halted)]:
            return UpdateStatus(self.with_each(unaware, lambda m: m.pod.as_halted(why, now)))
        return Delete(self.only(doomed), unchanged=True)

    def _to_halt(self) -> list[Member]:
        """If the job may run, only the Pods whose gates someone else has lifted are in the way."""
        workload = self.workload
        if workload and workload.admitted and not (workload.evicted or workload.finished):
            given = workload.name
            rogues = [m for m in self.started if m.pod.annotations.get(names.WORKLOAD) != given]
            return rogues or self.started
        return self.started

    @property
    def _starting(self) -> list[Member]:
        new = [each for each in self.members if not each.pod.uid]
        return new or [each for each in self.wanted if each.is_gated]

    def at_rest(self, now: Instant) -> Self:
        ran = (each for each in self.members if each.is_live and not each.pod.waiting)
        return self.with_each(ran, lambda each: each.pod.at_rest(now))

    # Editing.

    def with_each(self, chosen: Iterable[Member], change: Callable[[Member], PodJob]) -> Self:
        """Change some of its Pods. Return `self` if that changes none."""
        edits = {m.pod.name: pod for m in chosen if (pod := change(m)) is not m.pod}
        if not edits:
            return self
        members = (
            Member.of(edits[each.pod.name], each.role)._replace(is_edited=True)
            if each.pod.name in edits
            else each
            for each in self.members
        )
        return self.but(members=tuple(members))

    def only(self, members: Iterable[Member]) -> Self:
        return self.but(members=tuple(members), is_selection=True)

    def _deletions(self, write: Delete) -> list[Write]:
        return [Delete(m.pod, write.unchanged) for m in self.members if not m.pod.deleting]


def with_changes(
    entries: Mapping[str, str], before: Mapping[str, str], after: Mapping[str, str]
) -> dict[str, str]:
    """Make in a part's labels or annotations the change that was made in the whole's."""
    kept = {key: text for key, text in entries.items() if key in after or key not in before}
    return kept | {key: text for key, text in after.items() if before.get(key) != text}
