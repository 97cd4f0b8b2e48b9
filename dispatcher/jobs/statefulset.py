"""The adapter for StatefulSet. All its replicas are one job."""

from typing import Self

from dispatcher.api import names
from dispatcher.api.meta import Resource
from dispatcher.api.pods import Pod
from dispatcher.jobs.base import PodGroup
from dispatcher.jobs.pod import PodJob
from dispatcher.jobs.serving import Replica, ServingSet

_BY_ORDINAL = (("podIndexLabel", "apps.kubernetes.io/pod-index"),)


class StatefulSet(ServingSet, frozen=True):
    resource = Resource("apps/v1", "StatefulSet", "statefulsets")
    framework = "statefulset"
    passed_on = ("spec.updateStrategy", "spec.minReadySeconds")

    def pod_groups(self) -> list[PodGroup]:
        return [PodGroup("main", "spec.template", self.replicas, ranks=_BY_ORDINAL)]

    def portable(self) -> Self:
        """An eviction deletes the set on its worker, and must not take its volumes along."""
        return self.but_at({"spec.persistentVolumeClaimRetentionPolicy.whenDeleted": None})


class StatefulSetJob(Replica, frozen=True):
    resource = StatefulSet.resource
    framework = StatefulSet.framework
    parent_kind = StatefulSet

    @classmethod
    def _name_for(cls, pod: PodJob | Pod) -> str:
        name, owner = pod.labels.get(names.SET, ""), pod.owner
        is_its_own = owner is None or (owner.is_a(cls.resource) and owner.name == name)
        return name if is_its_own else ""

    @property
    def why_on_hold(self) -> str:
        return "" if self.parent.replicas else "it is scaled to zero"
