"""The adapter for JobSet."""

from dispatcher.api.meta import Model, Resource
from dispatcher.jobs.base import Job, PodGroup
from dispatcher.jobs.batch import BY_COMPLETION, JobSize
from dispatcher.jobs.submission import Status
from dispatcher.jobs.topology import Ranks


class _JobTemplate(Model, frozen=True):
    spec: JobSize = JobSize()


class _Dependency(Model, frozen=True):
    name: str
    status: str = "Complete"


class _Replicated(Model, frozen=True):
    name: str
    replicas: int = 1
    depends_on: tuple[_Dependency, ...] = ()
    template: _JobTemplate = _JobTemplate()

    def pods(self, done: int = 0) -> int:
        return (self.replicas - done) * self.template.spec.pods_at_once

    @property
    def ranks(self) -> Ranks:
        by_job = ("subGroupIndexLabel", "jobset.sigs.k8s.io/job-index")
        return (*BY_COMPLETION, by_job, ("subGroupCount", self.replicas))


class _Counts(Model, frozen=True):
    name: str
    active: int = 0
    ready: int = 0
    succeeded: int = 0


class _Status(Status, frozen=True):
    replicated_jobs_status: tuple[_Counts, ...] | None = None


class JobSet(Job, frozen=True):
    resource = Resource("jobset.x-k8s.io/v1alpha2", "JobSet", "jobsets")
    framework = "jobset.x-k8s.io/jobset"
    own_controller = "jobset.sigs.k8s.io/jobset-controller"
    success_condition = "Completed"
    children = ("Job",)
    name_label = "jobset.sigs.k8s.io/jobset-name"
    oldest_operator = "JobSet 0.6"

    @property
    def reported(self) -> _Status:
        return self.status_as(_Status)

    def pod_groups(self) -> list[PodGroup]:
        path = "spec.replicatedJobs.{}.template.spec.template"
        return [
            PodGroup(jobs.name, path.format(at), jobs.pods(), ranks=jobs.ranks)
            for at, (jobs, _) in enumerate(self._parts())
        ]

    @property
    def pods_ready(self) -> bool:
        """True if every Job that is due is ready. One that depends on others may not be due yet."""
        reached = {
            _Dependency(jobs.name, status)
            for jobs, count in self._parts()
            for status, done in (("Ready", count.ready), ("Complete", 0))
            if done + count.succeeded >= jobs.replicas
        }
        due = (jobs for jobs, _ in self._parts() if reached.issuperset(jobs.depends_on))
        return all(_Dependency(jobs.name, "Ready") in reached for jobs in due)

    @property
    def busy(self) -> bool:
        return any(count.active for _, count in self._parts())

    def pods_needed(self) -> dict[str, int]:
        if self.at("spec.failurePolicy.maxRestarts") or self.at("spec.failurePolicy.rules"):
            return {}  # A restart runs the Jobs that succeeded again.
        return {jobs.name: jobs.pods(done=count.succeeded) for jobs, count in self._parts()}

    def _parts(self) -> list[tuple[_Replicated, _Counts]]:
        counts = {each.name: each for each in self.reported.replicated_jobs_status or ()}
        replicated = self.read("spec.replicatedJobs", list[_Replicated], [])
        return [(jobs, counts.get(jobs.name, _Counts(jobs.name))) for jobs in replicated]
