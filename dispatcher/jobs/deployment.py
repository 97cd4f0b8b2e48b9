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


class Deployment(Submission, frozen=True):
    resource = Resource("apps/v1", "Deployment", "deployments")
    framework = "deployment"

    @property
    def ready_replicas(self) -> int:
        return self.status_as(_Status).ready_replicas

    def held(self) -> Self:
        """A change of its labels thus changes its template, which starts an ordinary rollout."""
        handed_down = {
            key: self.labels[key]
            for key in (names.QUEUE, names.PRIORITY_CLASS)
            if key in self.labels
        }
        marks = {names.SUSPENDING_PARENT: str(self.framework)} | {
            key: self.annotations[key]
            for key in (names.ON_WORKER_LOST, *names.PINS)
            if key in self.annotations
        }
        return self.but_at(
            {
                _LABELS: self.at(_LABELS, {}) | PodJob.watched | handed_down,
                _ANNOTATIONS: self.at(_ANNOTATIONS, {}) | marks,
            }
        )
