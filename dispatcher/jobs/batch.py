"""The adapter for the built-in Job."""

from collections.abc import Iterator, Sequence
from typing import Self

from dispatcher.api import names
from dispatcher.api.documents import Json, dig, put
from dispatcher.api.meta import Instant, Metadata, Model, Resource
from dispatcher.api.workload import PodSet
from dispatcher.jobs import indexes
from dispatcher.jobs.base import Job, Outcome, PodGroup, positive
from dispatcher.jobs.submission import Status, new_condition, timestamp

_TEMPLATE_LABELS = "spec.template.metadata.labels"
# The API server adds these to the template of a Job without a manual selector.
_GENERATED = (
    "job-name",
    "controller-uid",
    "batch.kubernetes.io/job-name",
    "batch.kubernetes.io/controller-uid",
)
# Each announces the final condition, and the API server never lets it be taken back.
_INTERIM = {"Complete": "SuccessCriteriaMet", "Failed": "FailureTarget"}
BY_COMPLETION = (("podIndexLabel", "batch.kubernetes.io/job-completion-index"),)
_LIVE_COUNTS = ("active", "ready", "terminating")


class JobSize(Model, frozen=True):
    parallelism: int = 1
    completions: int | None = None

    @property
    def pods_at_once(self) -> int:
        most = self.completions
        return self.parallelism if most is None else min(self.parallelism, most)


class _Status(Status, frozen=True):
    active: int = 0
    ready: int = 0
    terminating: int = 0
    succeeded: int = 0
    failed: int = 0
    completed_indexes: str = ""
    failed_indexes: str = ""
    uncounted_terminated_pods: dict[str, list[str]] = {}


class BatchJob(Job, frozen=True):
    resource = Resource("batch/v1", "Job", "jobs")
    framework = "batch/job"
    own_controller = "kubernetes.io/job-controller"
    may_leave_pods = False
    name_label = "batch.kubernetes.io/job-name"

    @property
    def reported(self) -> _Status:
        return self.status_as(_Status)

    def pod_groups(self) -> list[PodGroup]:
        size = self.read("spec", JobSize, JobSize()).pods_at_once
        fewest = min(positive(self.annotations.get(names.MIN_PARALLELISM, "")) or 0, size)
        return [PodGroup("main", "spec.template", size, fewest or None, BY_COMPLETION)]

    def template(self, group: PodGroup) -> Json:
        template = super().template(group)
        put(template, "metadata.labels", self._own(dig(template, "metadata.labels", {})) or None)
        return template

    @property
    def pods_ready(self) -> bool:
        status, (done, _) = self.reported, self._own_progress
        up = status.ready + done + len(status.uncounted_terminated_pods.get("succeeded", ()))
        return up >= self.read("spec", JobSize, JobSize()).pods_at_once

    @property
    def busy(self) -> bool:
        status = self.reported
        # In either case the controller is about to report something that may be the result.
        concluding = status.uncounted_terminated_pods or any(map(status.holding, _INTERIM.values()))
        running = status.active or status.terminating
        return bool(running or concluding or not status.holding("Suspended"))

    @property
    def has_had_pods(self) -> bool:
        return bool(self.reported.active) or any(self._own_progress)

    def pods_needed(self) -> dict[str, int]:
        if self._completions_follow or not (done := self._done):
            return {}  # Completions that follow the parallelism are not settled until the end.
        return {"main": self.at("spec.completions", self.at("spec.parallelism", 1)) - done}

    @property
    def completions(self) -> tuple[int, int] | None:
        needed = self.at("spec.completions", 1)
        return (self._completed, needed) if needed > 1 else None

    @property
    def keeps_progress(self) -> bool:
        return self.annotations.get(names.START_AFRESH, "").lower() != "true"

    def with_progress_of(self, other: Self) -> Self:
        ours, theirs = self.reported, other.reported
        if not (other._done or theirs.failed):
            return self
        below = self.at("spec.completions", 1)
        completed = indexes.union(ours.completed_indexes, theirs.completed_indexes, below=below)
        failed = ours.failed_indexes, theirs.failed_indexes
        # The API server lets no count fall, and the Job controller counts the indexes anew.
        succeeded = indexes.count(completed) if self._is_indexed else theirs.succeeded
        progress = {
            "completedIndexes": completed,
            "failedIndexes": indexes.union(*failed, without=completed, below=below),
            "succeeded": max(ours.succeeded, succeeded),
            "failed": max(ours.failed, theirs.failed),
        }
        gained = (key for key in progress if progress[key] or self.at(f"status.{key}"))
        return self.but_at({f"status.{key}": progress[key] or None for key in gained})

    def continuing(self, earlier: Self) -> Self:
        seeded = self.with_progress_of(earlier)
        before = f"{seeded._done},{seeded.reported.failed}"
        return self.with_annotation(names.PROGRESS_BEFORE, before)

    @property
    def _completed(self) -> int:
        """An Indexed Job's `succeeded` never falls on a hub, even if it loses indexes."""
        status = self.reported
        return (
            self._among_its_own(status.completed_indexes) if self._is_indexed else status.succeeded
        )

    @property
    def _done(self) -> int:
        """The number of completions that will not be tried again."""
        return self._completed + self._among_its_own(self.reported.failed_indexes)

    def _among_its_own(self, listed: str) -> int:
        return indexes.count(indexes.union(listed, below=self.at("spec.completions", 1)))

    def flaws(self) -> Iterator[str]:
        yield from super().flaws()
        size = self.read("spec", JobSize, JobSize())
        fewest = self.annotations.get(names.MIN_PARALLELISM)
        if fewest is not None and not 0 < (positive(fewest) or 0) < size.pods_at_once:
            yield f"{names.MIN_PARALLELISM} must be above 0, and below parallelism and completions"
        if self._completions_follow and not (
            self._is_indexed and size.completions == size.parallelism
        ):
            yield f"{names.COMPLETIONS_FOLLOW} needs an Indexed Job whose two are equal"

    def resized(self, pods: int) -> Self:
        completions = {"spec.completions": pods} if self._completions_follow else {}
        return self.but_at({"spec.parallelism": pods} | completions)

    def limited_to(self, pods: int) -> Self:
        (group,) = self.pod_groups()
        if pods >= group.size:
            return self
        limited = self.but_at({"spec.parallelism": pods})
        is_fixed = group.fewest and group.fewest >= pods  # Kueue would refuse the annotation.
        return limited.without_annotation(names.MIN_PARALLELISM) if is_fixed else limited

    def unfrozen(self) -> Self:
        return self.but_at({"status.startTime": None})

    def restored(self, pod_sets: Sequence[PodSet]) -> Self:
        labels = self.at(_TEMPLATE_LABELS, {})
        generated = {key: labels[key] for key in _GENERATED if key in labels}
        restored = super().restored(pod_sets)
        return restored.but_at({_TEMPLATE_LABELS: restored.at(_TEMPLATE_LABELS, {}) | generated})

    def portable(self) -> Self:
        if self.at("spec.manualSelector"):
            return super().portable()
        labels = self._own(self.at(_TEMPLATE_LABELS, {}))
        return super().portable().but_at({"spec.selector": None, _TEMPLATE_LABELS: labels})

    def recreated(self, metadata: Metadata, pod_labels: dict[str, str]) -> Self:
        return super().recreated(metadata.but(labels=self._own(metadata.labels)), pod_labels)

    def mirroring(self, remote: Self, now: Instant) -> Self:
        here, there = self.at("status", {}), remote.at("status", {})
        copied = (*_LIVE_COUNTS, "completedIndexes", "failedIndexes")
        status = {key: there[key] for key in copied if key in there}
        # The job may have started afresh, and the API server lets neither count fall.
        for key in ("succeeded", "failed"):
            if count := max(here.get(key, 0), there.get(key, 0)):
                status[key] = count
        if started := here.get("startTime") or there.get("startTime"):
            status["startTime"] = started
        endings = (*_INTERIM, *_INTERIM.values())
        status["conditions"] = [c for c in there.get("conditions", []) if c["type"] not in endings]
        if outcome := remote.outcome:
            final = remote.holding("Complete" if outcome.succeeded else "Failed") or {}
            status = _final(status, final, there.get("completionTime"), now)
        put(status, "conditions", status["conditions"] or None)
        mirrored = self.but_at({"status": status})
        if mirrored is self or not self.keeps_progress:
            return mirrored
        # The worker's job has no progress until it has been given the hub's.
        return self.but_at({"status": mirrored.with_progress_of(self).at("status")})

    def at_rest(self, now: Instant) -> Self:
        suspended = self.holding("Suspended") or new_condition(
            "Suspended", True, "JobSuspended", "Job suspended", now
        )
        cleared = dict.fromkeys(f"status.{key}" for key in (*_LIVE_COUNTS, "startTime"))
        return self.but_at(cleared | {"status.conditions": [suspended]})

    def ended(self, outcome: Outcome, now: Instant) -> Self:
        final = super().ended(outcome, now).at("status.conditions.0")
        status = self.at("status", {}) | {"conditions": []}
        return self.but_at({"status": _final(status, final, None, now)})

    @property
    def _own_progress(self) -> tuple[int, int]:
        """How many completions are done and how many pods have failed, in this cluster."""
        done, _, failed = self.annotations.get(names.PROGRESS_BEFORE, "").partition(",")
        status = self.reported
        return (
            max(0, self._done - (positive(done) or 0)),
            max(0, status.failed - (positive(failed) or 0)),
        )

    @property
    def _is_indexed(self) -> bool:
        return bool(self.at("spec.completionMode") == "Indexed")

    @property
    def _completions_follow(self) -> bool:
        return self.annotations.get(names.COMPLETIONS_FOLLOW, "").lower() == "true"

    def _own(self, labels: dict[str, str]) -> dict[str, str]:
        if self.at("spec.manualSelector"):
            return labels
        return {key: value for key, value in labels.items() if key not in _GENERATED}


def _final(status: Json, final: Json, completed: str | None, now: Instant) -> Json:
    """Return a finished status with all the fields that the API server demands."""
    final = {"lastTransitionTime": timestamp(now)} | final  # The TTL counts from this.
    started = status.get("startTime") or timestamp(now)
    status = {key: value for key, value in status.items() if key not in _LIVE_COUNTS} | {
        "startTime": started,
        "conditions": [*status["conditions"], final | {"type": _INTERIM[final["type"]]}, final],
    }
    if final["type"] == "Complete":
        # The two times may come from different clusters' clocks.
        status["completionTime"] = max(started, completed or timestamp(now))
    return status
