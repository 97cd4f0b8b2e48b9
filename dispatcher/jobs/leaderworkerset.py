"""The adapter for LeaderWorkerSet. Each replica is a job, named like its leader Pod.

Replicas share their set, so what is a replica's own is kept in annotations that end in its index.
On a worker, a replica exists only while the hub has put such an annotation there. The Pods of all
others stay gated.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, Self

from msgspec import DecodeError

from dispatcher.api import names
from dispatcher.api.actions import Delete, Update, Write
from dispatcher.api.documents import Json, dig
from dispatcher.api.meta import Instant, Key, Metadata, Model, Resource, decode, encode
from dispatcher.api.pods import Pod
from dispatcher.api.workload import PodSetUpdate
from dispatcher.jobs.base import Marking, PodGroup
from dispatcher.jobs.composite import Member, with_changes
from dispatcher.jobs.pod import PodJob
from dispatcher.jobs.serving import Replica, ServingSet
from dispatcher.jobs.statefulset import StatefulSet
from dispatcher.jobs.submission import full_title, new_condition

# Each replica has a status line on its set, and an object's annotations may take 256 KiB.
MAX_REPLICAS = 120

# The operator puts this label on all that it creates.
LWS_LABEL = "leaderworkerset.sigs.k8s.io/name"

_TEMPLATES = "spec.leaderWorkerTemplate"
_BY_INDEX = (("podIndexLabel", "leaderworkerset.sigs.k8s.io/worker-index"),)
_OWN_ANNOTATIONS = (
    *(names.STATUS, names.PROBLEM, names.HELD_AT, names.RESUME),
    *(names.MOVE_TO, names.AVOID_CLUSTERS),
)
_OWN_LABELS = (names.HUB_WORKLOAD, names.CYCLE, names.PREBUILT_WORKLOAD)
_INDEXED = re.compile(
    rf"({'|'.join(map(re.escape, (*_OWN_ANNOTATIONS, names.REPLICA_PREFIX[:-1])))})\.([0-9]{{1,4}})"
)
# On a hub without the operator, this condition lists the replicas that are ready.
_READY = "hubq.dev/ReadyReplicas"


class _Sent(Model, frozen=True):
    """What a hub records on a worker's set about one replica."""

    labels: dict[str, str] = {}
    # By pod set. It depends on the replica's flavor, so it cannot stand in a template.
    node_affinity: dict[str, Json] = {}


class LeaderWorkerSet(ServingSet, frozen=True):
    resource = Resource("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "leaderworkersets")
    framework = "leaderworkerset.x-k8s.io/leaderworkerset"
    passed_on = ("spec.replicas", "spec.rolloutStrategy")
    children = children_of_pods = ("StatefulSet",)

    @property
    def pods_per_replica(self) -> int:
        return self.read(f"{_TEMPLATES}.size", int, 1)

    def pod_groups(self) -> list[PodGroup]:
        size, workers = self.pods_per_replica, f"{_TEMPLATES}.workerTemplate"
        if not self.at(leader := f"{_TEMPLATES}.leaderTemplate"):
            return [PodGroup("main", workers, size, ranks=_BY_INDEX)]
        return [
            PodGroup("leader", leader, 1),
            PodGroup("worker", workers, size - 1, ranks=_BY_INDEX),
        ]

    def held(self) -> Self:
        offsets = {"worker": {names.INDEX_OFFSET: "1"}}  # The leader has the index 0.
        additions = [PodSetUpdate(g.name, {}, offsets.get(g.name, {})) for g in self.pod_groups()]
        return super().held().with_additions(additions)

    @property
    def is_from_a_hub(self) -> bool:
        return self.annotations.get(names.CREATED_AS) == full_title(self)

    @property
    def sent_indexes(self) -> list[int]:
        found = map(_INDEXED.fullmatch, self.annotations)
        return sorted(
            int(each[2]) for each in found if each and f"{each[1]}." == names.REPLICA_PREFIX
        )

    @property
    def indexes(self) -> Sequence[int]:
        if self.is_from_a_hub:
            return self.sent_indexes or [0]  # A set without any is then removed as a stray.
        surge = self.at("spec.rolloutStrategy.rollingUpdateConfiguration.maxSurge")
        surging = 0 if surge in (None, 0, "0%") else self.reported.replicas
        wanted = self.at("spec.replicas", 1)
        # One beyond the limit is there to say why the others are not.
        return range(min(max(wanted if isinstance(wanted, int) else 1, surging), MAX_REPLICAS + 1))


class LeaderWorkerReplica(Replica, frozen=True, kw_only=True):
    resource = LeaderWorkerSet.resource
    framework = LeaderWorkerSet.framework
    parent_kind = LeaderWorkerSet
    children = children_of_pods = LeaderWorkerSet.children

    parent: LeaderWorkerSet

    # How it is put together.

    @classmethod
    def parent_key(cls, key: Key) -> Key:
        return key._replace(name=key.name.rpartition("-")[0])

    @classmethod
    def keys_in(cls, parent: LeaderWorkerSet) -> list[Key]:
        return [Key(parent.namespace, f"{parent.name}-{index}") for index in parent.indexes]

    @classmethod
    def _name_for(cls, pod: PodJob | Pod) -> str:
        """The set's own StatefulSet has the leaders, and one for each leader has its workers."""
        name, owner = pod.labels.get(names.SET, ""), pod.owner
        parts = re.fullmatch(rf"({re.escape(name)}-[0-9]+)(-[0-9]+)?", pod.name)
        if parts is None or (owner and not owner.is_a(StatefulSet.resource)):
            return ""
        return parts[1] if owner is None or owner.name == (parts[1] if parts[2] else name) else ""

    @classmethod
    def _metadata_for(cls, key: Key, parent: ServingSet) -> Metadata:
        index, shared = key.name.rpartition("-")[2], parent.annotations
        annotations = {name: shared[name] for name in shared if not _INDEXED.fullmatch(name)}
        own = {name: shared.get(f"{name}.{index}") for name in _OWN_ANNOTATIONS}
        annotations |= {name: text for name, text in own.items() if text}
        if names.CREATED_AS in annotations:
            annotations[names.CREATED_AS] += f"-{index}"
        return parent.metadata.but(
            name=key.name,
            uid=parent.uid and f"{parent.uid}-{index}",
            labels=parent.labels | _sent_in(parent, index).labels,
            annotations=annotations,
        )

    @property
    def index(self) -> int:
        return int(self.name.rpartition("-")[2])

    def role_of(self, member: Member) -> str:
        groups = [each.name for each in self.pod_groups()]
        return groups[0] if member.pod.name == self.name else groups[-1]

    def _has_made(self, pod: PodJob) -> bool:
        """Its Pods are owned by StatefulSets, so only a mark from the template names their set."""
        marks = self.parent.pod_field(self.pod_groups()[0], "metadata.annotations") or {}
        return bool(pod.annotations.get(names.HUB_SET) == marks.get(names.HUB_SET))

    @property
    def workload_annotations(self) -> dict[str, str]:
        return {names.REPLICA_INDEX: str(self.index)}

    def flaws(self) -> Iterator[str]:
        yield from super().flaws()
        if self.index >= MAX_REPLICAS or (not self.uid and self.parent.replicas > MAX_REPLICAS):
            yield f"a set may have {MAX_REPLICAS} replicas at most"

    def _as_stored(self) -> ServingSet:
        def indexed(annotations: dict[str, str]) -> dict[str, str]:
            return {
                f"{name}.{self.index}" if name in _OWN_ANNOTATIONS else name: text
                for name, text in annotations.items()
                if name != names.CREATED_AS
            }

        parent, before = self.parent, self.assembled
        annotations = with_changes(
            parent.annotations, indexed(before.annotations), indexed(self.annotations)
        )
        labels = with_changes(parent.labels, before.labels, self.labels)
        removed = before.annotations.keys() - self.annotations.keys()
        if self.uid:
            present = set(parent.indexes)
            annotations = {
                name: text
                for name, text in annotations.items()
                if name not in removed
                and ((found := _INDEXED.fullmatch(name)) is None or int(found[2]) in present)
            }
        else:
            annotations[names.CREATED_AS] = full_title(parent)
        return parent.with_metadata(labels=labels, annotations=annotations)

    def _removal(self, write: Delete) -> Write:
        parent = self.parent
        if set(parent.sent_indexes) - {self.index}:
            return Update(parent.without_annotation(f"{names.REPLICA_PREFIX}{self.index}"))
        # Another replica may be joining it just now.
        return Delete(parent, unchanged=True, propagation=write.propagation)

    # On a worker.

    def for_worker(self, marked: Marking, pod_labels: dict[str, str]) -> Self:
        """The set's label for the hub's Workload names the hub's set, which all replicas share."""
        new = super().for_worker(marked, {names.ORIGIN: pod_labels[names.ORIGIN]})
        own = {name: new.labels[name] for name in _OWN_LABELS}
        shared = {k: v for k, v in new.parent.annotations.items() if k not in _OWN_ANNOTATIONS}
        parent = new.parent.with_metadata(annotations=shared)
        parent = parent.with_labels({names.HUB_WORKLOAD: self.parent.uid})
        source = {names.HUB_SET: self.parent.uid}
        parent = parent.with_additions(
            [PodSetUpdate(each.name, annotations=source) for each in parent.pod_groups()]
        )
        return new.but(parent=parent)._with_sent(_Sent(own))

    def joining(self, existing: LeaderWorkerSet | None) -> Self:
        """Return a new replica as part of the set that its siblings have brought to the worker."""
        source = self.parent.labels[names.HUB_WORKLOAD]
        if (
            existing is None
            or existing.deleting
            or not existing.is_from_a_hub
            or existing.labels.get(names.HUB_WORKLOAD) != source
            or self.index in existing.sent_indexes
        ):
            return self
        return self.but(parent=existing)._with_sent(self._sent)

    def with_pod_field(self, field: str, change: Callable[[str, Json], Any]) -> Self:
        if self.uid or field != "affinity":
            return super().with_pod_field(field, change)
        specs = {each.name: self.parent.pod_field(each, "spec") for each in self.pod_groups()}
        wanted = {name: dig(change(name, spec), "nodeAffinity") for name, spec in specs.items()}
        changed = {
            name: affinity
            for name, affinity in wanted.items()
            if affinity != dig(specs[name], "affinity.nodeAffinity")
        }
        return self._with_sent(self._sent.but(node_affinity=changed))

    def with_additions(self, additions: Sequence[PodSetUpdate]) -> Self:
        added, affinities = super().with_additions(additions), self._sent.node_affinity
        steered = (each for each in added._starting if self.role_of(each) in affinities)
        return added.with_each(
            steered,
            lambda m: m.pod.but_at({"spec.affinity.nodeAffinity": affinities[self.role_of(m)]}),
        )

    def _with_own_marks(self, addition: PodSetUpdate) -> PodSetUpdate:
        if not (sent := self._sent.labels):
            return addition
        return addition.but(
            labels=addition.labels | {names.HUB_WORKLOAD: sent.get(names.HUB_WORKLOAD, "")},
            annotations=addition.annotations | {names.CYCLE: sent.get(names.CYCLE, "")},
        )

    @property
    def _sent(self) -> _Sent:
        return _sent_in(self.parent, str(self.index))

    def _with_sent(self, sent: _Sent) -> Self:
        key = f"{names.REPLICA_PREFIX}{self.index}"
        return self.but(parent=self.parent.with_annotation(key, encode(sent).decode()))

    # On a hub.

    def mirroring(self, remote: Self, now: Instant) -> Self:
        shown = super().mirroring(remote, now)
        return shown._counted_as(remote.pods_ready, remote.parent.reported.replicas, now)

    def at_rest(self, now: Instant) -> Self:
        return super().at_rest(now)._counted_as(False, self.parent.reported.replicas, now)

    def _counted_as(self, is_ready: bool, present: int, now: Instant) -> Self:
        """Count the replicas in the status of a set that no operator on the hub looks at.

        Those `present` on the worker include a rollout's surge, which then gets Workloads.
        """
        parent = self.parent
        if self.members or parent.at("status.hpaPodSelector"):
            return self
        listed = parent.reported.holding(_READY)
        before = set(re.findall("[0-9]+", (listed and listed.message) or ""))
        ready = {n for n in map(str, parent.indexes) if n in before} - {str(self.index)}
        ready |= {str(self.index)} if is_ready else set()
        replicas = present if ready else parent.replicas
        if ready == before and (replicas == parent.reported.replicas or not listed):
            return self
        condition = new_condition(_READY, True, "OnWorker", ",".join(sorted(ready, key=int)), now)
        status = {
            "replicas": replicas,
            "readyReplicas": len(ready),
            "conditions": [condition],
        }
        return self.but(parent=parent.but_at({"status": status}))


def _sent_in(parent: ServingSet, index: str) -> _Sent:
    with suppress(DecodeError):
        return decode(parent.annotations.get(f"{names.REPLICA_PREFIX}{index}", "{}"), _Sent)
    return _Sent()
