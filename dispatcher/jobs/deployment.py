"""A Deployment has no Workload. Its template is marked, so that each of its pods is queued."""

from typing import Self

from dispatcher.api import names
from dispatcher.api.meta import Resource
from dispatcher.jobs.pod import PodJob
from dispatcher.jobs.submission import Submission

_LABELS = "spec.template.metadata.labels"
_ANNOTATIONS = "spec.template.metadata.annotations"


class Deployment(Submission, frozen=True):
    resource = Resource("apps/v1", "Deployment", "deployments")
    framework = "deployment"

    @property
    def ready_replicas(self) -> int:
        return int(self.at("status.readyReplicas", 0))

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
