"""A Deployment has no Workload. Its template is marked, so that each of its pods is queued."""

from typing import Self

from dispatcher.api import names
from dispatcher.api.meta import Resource
from dispatcher.jobs.pod import PodJob
from dispatcher.jobs.submission import Status, Submission

_LABELS = "spec.template.metadata.labels"
_ANNOTATIONS = "spec.template.metadata.annotations"


class _Status(Status, frozen=True):
    ready_replicas: int = 0


class ReplicaSet(Submission, frozen=True):
    """It is read only to find the AppWrapper that a Deployment's pod belongs to."""

    resource = Resource("apps/v1", "ReplicaSet", "replicasets")
    framework = ""


class Deployment(Submission, frozen=True):
    resource = Resource("apps/v1", "Deployment", "deployments")
    framework = "deployment"
    children = ("ReplicaSet",)

    @property
    def ready_replicas(self) -> int:
        return self.status_as(_Status).ready_replicas

    def held(self) -> Self:
        """Hand the queue labels down to the template. A change of them thus starts a rollout."""
        labels = PodJob.watched | _only(self.labels, names.QUEUE, names.PRIORITY_CLASS)
        marks = _only(self.annotations, names.ON_WORKER_LOST, *names.PINS)
        marks[names.SUSPENDING_PARENT] = self.framework
        added = {_LABELS: labels, _ANNOTATIONS: marks}
        return self.but_at({path: self.at(path, {}) | more for path, more in added.items()})

    def edited_from(self, old: Self) -> Self:
        return self.held()


def _only(entries: dict[str, str], *keys: str) -> dict[str, str]:
    return {key: entries[key] for key in keys if key in entries}
