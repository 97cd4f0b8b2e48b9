"""KubeRay's kinds. The containers that its operator adds are charged too."""

import re
from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import ClassVar, Self

from dispatcher.api import names
from dispatcher.api.documents import Json, put
from dispatcher.api.meta import Instant, Model, Resource, decode, encode
from dispatcher.api.pods import Container, Pod
from dispatcher.api.quantity import Quantity
from dispatcher.api.workload import PodSetUpdate
from dispatcher.jobs.base import Job, Outcome, PodGroup
from dispatcher.jobs.submission import Status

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
_CLUSTER_LABEL = "ray.io/cluster"
# KubeRay suspends no RayJob that waits for its `jobId`, so one that must stop is given this.
_STOPPING_ID = "hubq-stopping"
# Where KubeRay's releases keep the policy for a success, and for a failure.
_DELETION_POLICIES = {
    True: ("spec.deletionPolicy", "spec.deletionStrategy.onSuccess.policy"),
    False: ("spec.deletionPolicy", "spec.deletionStrategy.onFailure.policy"),
}
_FOR_EVER = timedelta(days=100 * 365)


class _Workers(Model, frozen=True):
    group_name: str
    replicas: int = 1
    min_replicas: int = 0
    max_replicas: int = 2**31
    num_of_hosts: int = 1

    @property
    def size(self) -> int:
        return max(self.min_replicas, min(self.replicas, self.max_replicas))


class _ClusterStatus(Status, frozen=True):
    state: str = ""


class _JobStatus(Status, frozen=True):
    job_deployment_status: str = ""
    job_status: str = ""
    message: str = ""
    end_time: Instant | None = None
    ray_cluster_status: _ClusterStatus = _ClusterStatus()


class Ray(Job, frozen=True):
    cluster_spec: ClassVar[str]
    cluster_status: ClassVar[str]

    own_controller = "ray.io/kuberay-operator"
    oldest_operator = "KubeRay 1.3"

    def pod_groups(self) -> list[PodGroup]:
        workers = f"{self.cluster_spec}.workerGroupSpecs"
        return [self._head] + [
            PodGroup(group.group_name, f"{workers}.{at}.template", group.size * group.num_of_hosts)
            for at, group in enumerate(self.read(workers, list[_Workers], []))
        ]

    def template(self, group: PodGroup) -> Json:
        template = super().template(group)
        if group == self._head:
            containers = self.read(f"{group.template_path}.spec.containers", list[Json], [])
            containers += self._beside_the_head()
            put(template, "spec.containers", containers)
            if containers and self._cleans_up_redis:
                _request_at_least(containers[0], _REDIS_CLEANUP)
        return template

    def added_by_operator(self) -> list[Json]:
        redis = f"{self.cluster_spec}.gcsFaultToleranceOptions"
        logins = (self.at(f"{redis}.{field}") for field in ("redisUsername", "redisPassword"))
        token = self.at(f"{self.cluster_spec}.authOptions.secretName")
        added = {"env": [*filter(None, logins)], "envFrom": [{"secretRef": {"name": token or ""}}]}
        autoscaler = self.read(f"{self.cluster_spec}.autoscalerOptions", Json, {})
        return [added, autoscaler] if self._autoscales else [added]

    def flaws(self) -> Iterator[str]:
        yield from super().flaws()
        if self._autoscales and self.annotations.get(names.ELASTIC) != "true":
            yield f"with {self.cluster_spec}.enableInTreeAutoscaling it would outgrow its quota"

    def portable(self) -> Self:
        """Also spell out what KubeRay only implies, or Kueue would call the job out of sync."""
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
    children = ("Job", "Pod")
    name_label = _CLUSTER_LABEL

    @property
    def reported(self) -> _ClusterStatus:
        return self.status_as(_ClusterStatus)

    @property
    def pods_ready(self) -> bool:
        return self.reported.state == "ready"

    @property
    def why_not_dispatchable(self) -> str:
        """Set for a RayService's cluster, which has inherited the service's queue label."""
        if self.owner is None or self.owner.kind != "RayService":
            return ""
        return (
            f"RayService {self.owner.name} can serve only from a RayCluster beside it: enable "
            f"{RayService.framework}, or give it a queue that runs jobs in this cluster"
        )

    @property
    def busy(self) -> bool:
        return self.pods_ready


class RayService(Ray, frozen=True):
    """It is suspended in two places: KubeRay heeds its own field, and Kueue the cluster's."""

    resource = Resource("ray.io/v1", "RayService", "rayservices")
    framework = "ray.io/rayservice"
    cluster_spec = "spec.rayClusterConfig"
    cluster_status = "status.activeServiceStatus.rayClusterStatus"
    suspend_path = "spec.rayClusterConfig.suspend"
    children = ("RayCluster",)
    oldest_operator = "KubeRay 1.7"
    newest_field = "spec.suspend"

    @classmethod
    def is_origin_of(cls, pod: Pod, name: str) -> bool:
        return _is_cluster_of(name, pod.labels.get(_CLUSTER_LABEL, ""))

    @property
    def pods_ready(self) -> bool:
        return self.reported.holding("Ready") is not None

    @property
    def busy(self) -> bool:
        return self.pods_ready or self.reported.holding("Suspending") is not None

    @property
    def outcome(self) -> Outcome | None:
        return None

    def with_suspend(self, suspend: bool) -> Self:
        """It is upgraded in place, since a second cluster beside the first would have no quota."""
        in_place = {"spec.upgradeStrategy": {"type": "None"}}
        return super().with_suspend(suspend).but_at({"spec.suspend": suspend or None} | in_place)

    def edited_from(self, old: Self) -> Self:
        return self.with_suspend(self.suspended)

    def for_kueue(self) -> Self:
        return self.but_at({"spec.suspend": None})

    def with_edits_of(self, original: Self) -> Self:
        return self.but_at({"spec.serveConfigV2": original.at("spec.serveConfigV2")})


class RayJob(Ray, frozen=True):
    resource = Resource("ray.io/v1", "RayJob", "rayjobs")
    framework = "ray.io/rayjob"
    cluster_spec = "spec.rayClusterSpec"
    cluster_status = "status.rayClusterStatus"
    children = ("RayCluster", "Job")
    name_label = "batch.kubernetes.io/job-name"
    may_delete_itself = True

    @classmethod
    def is_origin_of(cls, pod: Pod, name: str) -> bool:
        """A RayJob's cluster has its name and a suffix, and its submitter has its very name."""
        cluster = pod.labels.get(_CLUSTER_LABEL)
        return (not cluster or _is_cluster_of(name, cluster)) and super().is_origin_of(pod, name)

    def pod_groups(self) -> list[PodGroup]:
        return super().pod_groups() + ([_SUBMITTER_GROUP] if self._mode == "K8sJobMode" else [])

    @property
    def reported(self) -> _JobStatus:
        return self.status_as(_JobStatus)

    @property
    def pods_ready(self) -> bool:
        return self.reported.ray_cluster_status.state == "ready"

    @property
    def busy(self) -> bool:
        return self.reported.job_deployment_status not in ("", "Suspended")

    @property
    def outcome(self) -> Outcome | None:
        status = self.reported
        if status.job_deployment_status not in ("Complete", "Failed", "ValidationFailed"):
            return None
        return Outcome(status.job_status == "SUCCEEDED", status.message)

    @property
    def pods_stay_until(self) -> Instant | None:
        """The TTL delays the cluster's deletion, and `DeleteWorkers` keeps the head for ever."""
        delay = timedelta(seconds=self.read(self.ttl_path, int, 0))
        delay = _FOR_EVER if self._deletes("DeleteWorkers") else delay
        return self._ended_at + delay if delay and self._ended_at else None

    @property
    def deleted_at(self) -> Instant | None:
        return (self.pods_stay_until or self._ended_at) if self._deletes("DeleteSelf") else None

    def portable(self) -> Self:
        """Keep the TTL, but do not let the job delete itself before the hub has seen its result."""
        paths = {path for each in _DELETION_POLICIES.values() for path in each}
        changes = {path: "DeleteCluster" for path in sorted(paths) if self.at(path) == "DeleteSelf"}
        return super().portable().but_at(changes | {self.ttl_path: self.at(self.ttl_path)})

    def with_edits_of(self, original: Self) -> Self:
        job_id = original.at("spec.jobId")
        awaited = self._mode == "InteractiveMode" and not self.at("spec.jobId")
        return self.but_at({"spec.jobId": job_id}) if awaited else self

    def with_suspend(self, suspend: bool) -> Self:
        changed = super().with_suspend(suspend)
        is_stale = not suspend and self.at("spec.jobId") == _STOPPING_ID
        return changed.but_at({"spec.jobId": None}) if is_stale else changed

    def stopping(self) -> Self:
        suspended = super().stopping()
        awaits_id = self._mode == "InteractiveMode" and not self.at("spec.jobId")
        has_cluster = not self.dispatchable and (self.busy or not self.suspended)
        return suspended.but_at({"spec.jobId": _STOPPING_ID} if awaits_id and has_cluster else {})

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
        """Spell out the operator's built-in submitter first, so that it can be added to."""
        path = _SUBMITTER_GROUP.template_path
        if _SUBMITTER_GROUP not in self.pod_groups() or self.at(path):
            return super().with_additions(additions)
        return self.but_at({path: self.template(_SUBMITTER_GROUP)}).with_additions(additions)

    def _beside_the_head(self) -> Iterator[Json]:
        yield from super()._beside_the_head()
        if self._mode == "SidecarMode":
            yield _SUBMITTER

    @property
    def _ended_at(self) -> Instant | None:
        return self.reported.end_time if self.outcome else None

    def _deletes(self, policy: str) -> bool:
        paths = _DELETION_POLICIES[self.outcome.succeeded] if self.outcome else ()
        return any(self.at(path) == policy for path in paths)

    @property
    def _mode(self) -> str:
        return str(self.at("spec.submissionMode", "K8sJobMode"))


def _is_cluster_of(name: str, cluster: str) -> bool:
    return re.fullmatch(rf"{re.escape(name)}(-raycluster)?-\w{{5}}", cluster) is not None


def _request_at_least(container: Json, floor: dict[str, str]) -> None:
    resources = decode(encode(container), Container).resources
    asked = resources.limits | resources.requests
    for name, least in floor.items():
        most = max(asked.get(name, Quantity(0)), Quantity(least), key=lambda each: each.value)
        put(container, f"resources.requests.{name}", most.spelling)
