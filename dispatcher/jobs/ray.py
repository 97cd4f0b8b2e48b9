"""KubeRay's RayCluster and RayJob. The containers that its operator adds are charged too."""

from collections.abc import Iterator, Sequence
from typing import ClassVar, Self

from dispatcher.api import names
from dispatcher.api.documents import Json, put
from dispatcher.api.meta import Instant, Model, Resource, decode, encode
from dispatcher.api.pods import Container
from dispatcher.api.quantity import Quantity
from dispatcher.api.workload import PodSetUpdate
from dispatcher.jobs.base import Job, Outcome, PodGroup

_AUTOSCALER = {"cpu": "500m", "memory": "512Mi"}
# A Job of this size follows a fault-tolerant cluster, in the head's place.
_REDIS_CLEANUP = {"cpu": "200m", "memory": "256Mi"}
_SUBMITTER = {
    "name": "ray-job-submitter",
    "resources": {
        "requests": {"cpu": "500m", "memory": "200Mi"},
        "limits": {"cpu": "1", "memory": "1Gi"},
    },
}
_SUBMITTER_GROUP = PodGroup("submitter", "spec.submitterPodTemplate", 1)


class _Workers(Model, frozen=True):
    group_name: str
    replicas: int = 1
    min_replicas: int = 0
    max_replicas: int = 2**31
    num_of_hosts: int = 1

    @property
    def size(self) -> int:
        return max(self.min_replicas, min(self.replicas, self.max_replicas))


class Ray(Job, frozen=True):
    cluster_spec: ClassVar[str]
    cluster_status: ClassVar[str]

    own_controller = "ray.io/kuberay-operator"

    def pod_groups(self) -> list[PodGroup]:
        workers = f"{self.cluster_spec}.workerGroupSpecs"
        return [self._head] + [
            PodGroup(group.group_name, f"{workers}.{at}.template", group.size * group.num_of_hosts)
            for at, group in enumerate(self.read(workers, list[_Workers], []))
        ]

    @property
    def pods_ready(self) -> bool:
        return bool(self.at(f"{self.cluster_status}.state") == "ready")

    def template(self, group: PodGroup) -> Json:
        template = super().template(group)
        if group == self._head:
            containers = self.read(f"{group.template_path}.spec.containers", list[Json], [])
            containers += self._beside_the_head()
            put(template, "spec.containers", containers)
            if containers and self._cleans_up_redis:
                _request_at_least(containers[0], _REDIS_CLEANUP)
        return template

    def flaws(self) -> Iterator[str]:
        yield from super().flaws()
        if self._autoscales and self.annotations.get(names.ELASTIC) != "true":
            yield f"with {self.cluster_spec}.enableInTreeAutoscaling it would outgrow its quota"

    def portable(self) -> Self:
        """With what KubeRay only implies spelt out, or Kueue would call it out of sync."""
        workers = f"{self.cluster_spec}.workerGroupSpecs"
        changes: Json = {
            f"{workers}.{at}.replicas": group.size
            for at, group in enumerate(self.read(workers, list[_Workers], []))
        }
        path = f"{self._head.template_path}.spec.containers.0.resources"
        asked = self.read(f"{path}.limits", Json, {}) | self.read(f"{path}.requests", Json, {})
        for name in _REDIS_CLEANUP if self._cleans_up_redis else ():
            changes[f"{path}.requests.{name}"] = asked.get(name)
        return super().portable().but_at(changes)

    def _beside_the_head(self) -> Iterator[Json]:
        if self._autoscales:
            usual = {"requests": _AUTOSCALER, "limits": _AUTOSCALER}
            resources = self.at(f"{self.cluster_spec}.autoscalerOptions.resources", usual)
            yield {"name": "autoscaler", "resources": resources}

    @property
    def _head(self) -> PodGroup:
        return PodGroup("head", f"{self.cluster_spec}.headGroupSpec.template", 1)

    @property
    def _autoscales(self) -> bool:
        return bool(self.at(f"{self.cluster_spec}.enableInTreeAutoscaling"))

    @property
    def _cleans_up_redis(self) -> bool:
        annotated = self.annotations.get("ray.io/ft-enabled", "").lower() == "true"
        return annotated or self.at(f"{self.cluster_spec}.gcsFaultToleranceOptions") is not None


class RayCluster(Ray, frozen=True):
    resource = Resource("ray.io/v1", "RayCluster", "rayclusters")
    framework = "ray.io/raycluster"
    cluster_spec = "spec"
    cluster_status = "status"

    @property
    def busy(self) -> bool:
        return self.pods_ready


class RayJob(Ray, frozen=True):
    resource = Resource("ray.io/v1", "RayJob", "rayjobs")
    framework = "ray.io/rayjob"
    cluster_spec = "spec.rayClusterSpec"
    cluster_status = "status.rayClusterStatus"

    def pod_groups(self) -> list[PodGroup]:
        return super().pod_groups() + ([_SUBMITTER_GROUP] if self._mode == "K8sJobMode" else [])

    @property
    def busy(self) -> bool:
        return self.at("status.jobDeploymentStatus", "") not in ("", "Suspended")

    @property
    def outcome(self) -> Outcome | None:
        if self.at("status.jobDeploymentStatus") not in ("Complete", "Failed", "ValidationFailed"):
            return None
        return Outcome(
            self.at("status.jobStatus") == "SUCCEEDED", str(self.at("status.message", ""))
        )

    def ended(self, outcome: Outcome, now: Instant) -> Self:
        deployment, job = ("Complete", "SUCCEEDED") if outcome.succeeded else ("Failed", "FAILED")
        status = {"jobDeploymentStatus": deployment, "jobStatus": job, "message": outcome.message}
        return self.but_at({"status": status})

    def flaws(self) -> Iterator[str]:
        if self.at("spec.clusterSelector"):
            yield "with spec.clusterSelector it has no pods of its own: queue that RayCluster"
        if not self.at("spec.shutdownAfterJobFinishes"):
            yield "without spec.shutdownAfterJobFinishes its cluster would outlive its quota"
        yield from super().flaws()

    def template(self, group: PodGroup) -> Json:
        if group != _SUBMITTER_GROUP or self.at(group.template_path):
            return super().template(group)
        image = self.at(f"{self._head.template_path}.spec.containers.0.image")
        return {"spec": {"containers": [_SUBMITTER | {"image": image}], "restartPolicy": "Never"}}

    def with_additions(self, additions: Sequence[PodSetUpdate]) -> Self:
        """The operator's built-in submitter has to be spelt out before it can be added to."""
        path = _SUBMITTER_GROUP.template_path
        if _SUBMITTER_GROUP not in self.pod_groups() or self.at(path):
            return super().with_additions(additions)
        return self.but_at({path: self.template(_SUBMITTER_GROUP)}).with_additions(additions)

    def _beside_the_head(self) -> Iterator[Json]:
        yield from super()._beside_the_head()
        if self._mode == "SidecarMode":
            yield _SUBMITTER

    @property
    def _mode(self) -> str:
        return str(self.at("spec.submissionMode", "K8sJobMode"))


def _request_at_least(container: Json, floor: dict[str, str]) -> None:
    resources = decode(encode(container), Container).resources
    asked = resources.limits | resources.requests
    for name, least in floor.items():
        most = max(asked.get(name, Quantity(0)), Quantity(least), key=lambda each: each.value)
        put(container, f"resources.requests.{name}", most.spelling)
