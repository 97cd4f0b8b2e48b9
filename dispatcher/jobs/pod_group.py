"""Pods that name one group are one job. It starts whole, and replacements join it where it runs."""

from collections import Counter
from collections.abc import Sequence
from typing import Self

from dispatcher.api import names
from dispatcher.api.actions import Delete, Update, Write
from dispatcher.api.meta import Instant
from dispatcher.jobs.base import Marking, Outcome
from dispatcher.jobs.composite import Member
from dispatcher.jobs.group_members import GroupMembers
from dispatcher.jobs.pod import PodJob

_LOST = Outcome(False, "It was deleted on its worker")
_INCOMPLETE = Outcome(False, "A Pod was evicted or deleted, and the group is not retriable")


class GroupOfPods(GroupMembers, frozen=True):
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
        return _INCOMPLETE if self._has_lost_pods else None

    @property
    def _has_lost_pods(self) -> bool:
        """True if the Pods that it lacks have been there. A copy's may still be on their way."""
        if (workload := self.workload) is None:
            return False
        if workload.evicted:
            return not workload.holds_quota
        is_going = workload.deleting or self.deleting
        return bool(workload.admitted and not (workload.is_copy or is_going))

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
