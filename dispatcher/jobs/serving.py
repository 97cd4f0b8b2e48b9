"""A StatefulSet or a LeaderWorkerSet is never suspended. Its Pods are created with gates instead.

A hub sends the set itself to a worker, and shows the Pods there on its own, which stay gated. So
the hub's controller counts them as ready.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, Self

from msgspec import convert

from dispatcher.api import names
from dispatcher.api.actions import Create, Delete, Update, UpdateStatus, Write
from dispatcher.api.documents import Json, dig, put
from dispatcher.api.meta import Instant, Key, Metadata, OwnerReference
from dispatcher.api.pods import Pod
from dispatcher.api.workload import PodSetUpdate
from dispatcher.jobs import pod_roles
from dispatcher.jobs.base import Marking, Outcome, PodGroup
from dispatcher.jobs.composite import Composite, Member
from dispatcher.jobs.pod import PodJob
from dispatcher.jobs.submission import Status
from dispatcher.jobs.templates import GATES, WithTemplates

_OUR_GATES = [{"name": names.ADMISSION_GATE}, {"name": names.TOPOLOGY_GATE}]
# What a hub has added to the templates of a set on a worker, which an edit must not undo.
_ADDED_LABELS = (names.ORIGIN, names.HUB_WORKLOAD, names.CLUSTER_QUEUE)
_ADDED_ANNOTATIONS = (names.CLUSTER, names.CYCLE, names.HUB_SET)
_ADDED_FIELDS = ("spec.affinity", "spec.imagePullSecrets")


class SetStatus(Status, frozen=True):
    replicas: int = 0
    ready_replicas: int = 0


class ServingSet(WithTemplates, frozen=True):
    # The settings that follow from the hub to a running set, besides its templates.
    passed_on: ClassVar[tuple[str, ...]]

    name_label = names.SET

    @property
    def reported(self) -> SetStatus:
        return self.status_as(SetStatus)

    @property
    def ready_replicas(self) -> int:
        return self.reported.ready_replicas

    @property
    def replicas(self) -> int:
        return self.read("spec.replicas", int, 1)

    @property
    def is_held(self) -> bool:
        specs = (self._pod_map(each, "spec") for each in self.pod_groups())
        return all(_OUR_GATES[0] in _gates_in(spec) for spec in specs)

    def held(self) -> Self:
        labels = PodJob.watched | {names.SET: self.name}
        additions = [
            PodSetUpdate(
                group.name,
                labels,
                {names.SUSPENDING_PARENT: self.framework, names.REVISION: self._revision_of(group)},
            )
            for group in self.pod_groups()
        ]
        return self.with_additions(additions).with_pod_field(
            "schedulingGates", lambda _, spec: _other_gates(spec) + _OUR_GATES
        )

    def edited_from(self, old: Self) -> Self:
        """A set that serves from before it was queued is left alone."""
        return self if old.has_unqueued_pods else self.held()

    @property
    def has_unqueued_pods(self) -> bool:
        return bool(self.replicas or self.reported.replicas) and not self.is_held

    def portable(self) -> Self:
        """Return the set as a worker gets it."""
        return self

    def template(self, group: PodGroup) -> Json:
        template = super().template(group)
        put(template, GATES, _other_gates(dig(template, "spec", {})) or None)
        return template

    def _revision_of(self, group: PodGroup) -> str:
        """Return the digests of a template and of its resources, with a dash between.

        An operator's webhook may respell a template, which must not start a rollout.
        """
        template = self.template(group)
        for part, keys in (
            ("labels", (names.MANAGED, names.SET)),
            ("annotations", (names.SUSPENDING_PARENT, names.REVISION, names.INDEX_OFFSET)),
        ):
            for key in keys:
                dig(template, f"metadata.{part}", {}).pop(key, None)
        return f"{pod_roles.digest(_essence(template))}-{pod_roles.size_of(template)}"

    @property
    def needs(self) -> object:
        """What decides the charge and the place of one replica's pods, however it is spelt."""
        specs = (each.pod.spec for each in self.pod_sets())
        return self.pods_per_replica, [
            (
                [each.resources for each in (*spec.init_containers, *spec.containers)],
                spec.but(containers=(), init_containers=(), termination_grace_period_seconds=0),
            )
            for spec in specs
        ]

    @property
    def pods_per_replica(self) -> int:
        return 1

    @property
    def edits_digest(self) -> str:
        return pod_roles.digest([self.revisions, *map(self.at, self.passed_on)])

    @property
    def revisions(self) -> list[str | None]:
        annotations = (self._pod_map(each, "metadata.annotations") for each in self.pod_groups())
        return [each.get(names.REVISION) for each in annotations]

    def with_edits_of(self, original: Self) -> Self:
        """Return a worker's set with the hub's templates, so that its controller rolls them out."""
        if self.annotations.get(names.PASSED_EDITS) == original.edits_digest:
            return self
        changes = {path: original.at(path) for path in self.passed_on}
        for group in original.pod_groups():
            ours, template = self.at(group.template_path, {}), original.at(group.template_path)
            labels = dig(ours, "metadata.labels", {})
            added = {key: labels[key] for key in _ADDED_LABELS if key in labels}
            put(template, "metadata.labels", dig(template, "metadata.labels", {}) | added)
            run = dig(ours, "metadata.annotations", {})
            said = {key: run[key] for key in _ADDED_ANNOTATIONS if key in run}
            put(template, "metadata.annotations", dig(template, "metadata.annotations", {}) | said)
            for field in _ADDED_FIELDS:
                put(template, field, dig(ours, field) or dig(template, field))
            changes[group.template_path] = template
        return self.but_at(changes).with_annotation(names.PASSED_EDITS, original.edits_digest)


class Replica(Composite, frozen=True, kw_only=True):
    """The Pods of a set that are admitted together. Their set replaces any that is deleted."""

    parent_kind: ClassVar[type[ServingSet]]

    needs_agent = True
    name_label = names.SET

    parent: ServingSet

    @classmethod
    def member_for(cls, pod: PodJob) -> Member:
        return Member.of(pod, "main")

    @classmethod
    def member_labels(cls, key: Key) -> dict[str, str]:
        return {names.SET: cls.parent_key(key).name}

    @classmethod
    def key_for(cls, pod: PodJob) -> Key | None:
        is_ours = pod.annotations.get(names.SUSPENDING_PARENT) == cls.framework
        name = cls._name_for(pod) if is_ours and pod.owner else ""
        return Key(pod.namespace, name) if name else None

    @classmethod
    def is_origin_of(cls, pod: Pod, name: str) -> bool:
        return cls._name_for(pod) == name

    @classmethod
    def _name_for(cls, pod: PodJob | Pod) -> str:
        """Return the name of a Pod's job, or nothing if it is not the Pod that its name says."""
        raise NotImplementedError

    @classmethod
    def of_parts(
        cls, key: Key, parent: ServingSet | None, members: tuple[Member, ...]
    ) -> Self | None:
        if parent is None or key not in cls.keys_in(parent):
            return None
        metadata = cls._metadata_for(key, parent)
        return cls(
            metadata=metadata,
            assembled=metadata,
            parent=parent,
            members=members,
            unreadable=parent.unreadable,
        )

    @classmethod
    def _metadata_for(cls, key: Key, parent: ServingSet) -> Metadata:
        return parent.metadata

    def split(self, write: Write) -> Sequence[Write]:
        edited = [each.pod for each in self.members if each.is_edited]
        match write:
            case Delete():
                return self._deletions(write) if self.is_selection else [self._removal(write)]
            case UpdateStatus():
                return list(map(UpdateStatus, (*edited, self.parent)))
            case _:
                parent = self._as_stored()
                return [*map(Update, edited), Update(parent) if parent.uid else Create(parent)]

    def _as_stored(self) -> ServingSet:
        """Return the set with the changes that were made to this job's metadata."""
        return self.parent.with_metadata(labels=self.labels, annotations=self.annotations)

    def _removal(self, write: Delete) -> Write:
        return Delete(self.parent, propagation=write.propagation)

    # Its pods.

    def pod_groups(self) -> list[PodGroup]:
        return self.parent.pod_groups()

    def template(self, group: PodGroup) -> Json:
        return self.parent.template(group)

    @property
    def owners(self) -> tuple[OwnerReference, ...]:
        return (self.parent.as_owner(),)

    @property
    def subject(self) -> ServingSet:
        return self.parent

    @property
    def wanted(self) -> list[Member]:
        room, wanted = Counter({each.name: each.size for each in self.pod_groups()}), []
        sizes = set(map(_size_in, self.parent.revisions))

        def is_own(pod: PodJob) -> bool:
            return _size_in(pod.annotations.get(names.REVISION)) in sizes and self._has_made(pod)

        # An earlier set of this name may have left gated Pods.
        own = (m for m in self.members if m.is_live and (not m.is_gated or is_own(m.pod)))
        for each in sorted(own, key=lambda m: m.is_gated):
            room[role := self.role_of(each)] -= 1
            wanted += [each] * (room[role] >= 0)
        return wanted

    def _has_made(self, pod: PodJob) -> bool:
        return pod.owner is None or pod.owner.uid == self.parent.uid

    def flaws(self) -> Iterator[str]:
        if any(self.parent.pod_field(each, "spec.nodeName") for each in self.pod_groups()):
            yield "with spec.nodeName its pods would start at once, without quota"
        if self.uid and not self.parent.is_held:
            yield "its pods run unqueued, since it is older than its queueing: create it again"

    @property
    def outcome(self) -> Outcome | None:
        return None

    @property
    def waiting(self) -> bool:
        return self.parent.is_held and super().waiting

    @property
    def pods_ready(self) -> bool:
        ready = sum(each.is_ready and each.is_live for each in self.members)
        return ready >= sum(each.size for each in self.pod_groups())

    # Starting and stopping.

    def with_additions(self, additions: Sequence[PodSetUpdate]) -> Self:
        if self.uid:
            return super().with_additions([self._with_own_marks(each) for each in additions])
        return self.but(parent=self.parent.with_additions(additions))

    def with_pod_field(self, field: str, change: Callable[[str, Json], Any]) -> Self:
        if self.uid:
            return super().with_pod_field(field, change)
        return self.but(parent=self.parent.with_pod_field(field, change))

    def _with_own_marks(self, addition: PodSetUpdate) -> PodSetUpdate:
        return addition

    def stopping(self) -> Self:
        """Its gated Pods outlive the job, so a start of theirs that is under way must fail."""
        return self.sealed(self.prebuilt_workload)

    @property
    def may_be_deleted(self) -> bool:
        return self.stopping() is self

    # Between a hub and a worker.

    def for_worker(self, marked: Marking, pod_labels: dict[str, str]) -> Self:
        metadata = marked(self)
        metadata = metadata.but(
            annotations=metadata.annotations | {names.PASSED_EDITS: self.parent.edits_digest}
        )
        named = metadata.but(name=self.parent.name)
        parent = self.parent.of({"metadata": named, "spec": self.parent.portable().at("spec")})
        new = type(self)(metadata=metadata, assembled=metadata, parent=parent)
        return new.with_additions([PodSetUpdate(g.name, pod_labels) for g in new.pod_groups()])

    def with_edits_of(self, original: Self) -> Self:
        edited = self.parent.with_edits_of(original.parent)
        if edited is self.parent:
            return self
        passed = edited.annotations[names.PASSED_EDITS]
        return self.but(parent=edited).with_annotation(names.PASSED_EDITS, passed)

    def mirroring(self, remote: Self, now: Instant) -> Self:
        twins = {each.pod.name: each for each in remote.members if not each.is_gated}
        current = self.parent.revisions

        def shown(member: Member) -> PodJob:
            pod, twin = member.pod, twins.get(member.pod.name)
            ours = pod.annotations.get(names.REVISION)
            # A rollout on the hub must not run ahead of the one on the worker.
            is_ahead = twin and ours in current and twin.pod.annotations.get(names.REVISION) != ours
            if twin is None or is_ahead or not twin.is_live:
                return pod.at_rest(now)
            return pod if twin.shown == member.shown else pod.showing(twin.pod)

        return self.with_each((m for m in self.members if m.is_live and m.is_gated), shown)


def _size_in(revision: str | None) -> str:
    return str(revision).partition("-")[2]


def _gates_in(spec: Json) -> list[Json]:
    return convert(dig(spec, "schedulingGates", []), list[Json])


def _other_gates(spec: Json) -> list[Json]:
    return [each for each in _gates_in(spec) if each not in _OUR_GATES]


def _essence(value: Any) -> Any:
    """Drop what is empty, and the resources, which cannot change."""
    if isinstance(value, dict):
        parts = {key: _essence(part) for key, part in value.items() if key != "resources"}
        return {key: part for key, part in parts.items() if part not in (None, "", {}, [])}
    return list(map(_essence, value)) if isinstance(value, list) else value
