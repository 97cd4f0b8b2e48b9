"""The adapter for Kubeflow Trainer's TrainJob, whose pods are those of a runtime with patches.

The runtime is recorded on the job when that is queued, as Trainer too goes by its first look.
"""

from collections.abc import Iterator, Sequence
from typing import Any, Self

from msgspec import DecodeError, Raw, ValidationError, convert

from dispatcher.api import names
from dispatcher.api.documents import Json, dig, put
from dispatcher.api.meta import Key, Metadata, Model, Object, Resource, decode, encode
from dispatcher.api.pods import Pod
from dispatcher.api.workload import PodSet
from dispatcher.jobs.base import Job, PodGroup
from dispatcher.jobs.jobset import JobSet
from dispatcher.jobs.submission import Status
from dispatcher.jobs.templates import PodChanges

_API = "trainer.kubeflow.org/v1alpha1"
_STEP = "trainer.kubeflow.org/trainjob-ancestor-step"
_NODE = "node"
_PATCHED_JOBS = "trainingRuntimeSpec.template.spec.replicatedJobs"
# The patch that a start fills, and the one in which a hub marks the job that it sends.
_FOR_START, _FOR_HUB = "kueue.x-k8s.io/manager", "hubq.dev/hub"
# These lists are merged by their items' names. Any other list in a patch replaces the runtime's.
_MERGED = ("containers", "initContainers", "volumes", "env", "imagePullSecrets", "schedulingGates")


class Runtime(Object, frozen=True):
    spec: Json = {}


class TrainingRuntime(Runtime, frozen=True):
    resource = Resource(_API, "TrainingRuntime", "trainingruntimes")


class ClusterTrainingRuntime(Runtime, frozen=True):
    resource = Resource(_API, "ClusterTrainingRuntime", "clustertrainingruntimes", namespaced=False)


RUNTIMES = (TrainingRuntime, ClusterTrainingRuntime)


class _Recorded(Model, frozen=True):
    spec: Json = {}
    labels: dict[str, str] = {}
    keep_on_hub: bool = False


class _Status(Status, frozen=True):
    jobs_status: tuple[dict[str, str | int], ...] | None = None


class TrainJob(Job, frozen=True):
    resource = Resource(_API, "TrainJob", "trainjobs")
    framework = "trainer.kubeflow.org/trainjob"
    own_controller = "trainer.kubeflow.org/trainjob-controller"
    children = ("JobSet",)
    name_label = JobSet.name_label
    needs_agent = True
    oldest_operator = "Trainer 2.2"
    newest_field = "spec.runtimePatches"

    @classmethod
    def is_origin_of(cls, pod: Pod, name: str) -> bool:
        return JobSet.is_origin_of(pod, name)

    @classmethod
    def received(cls, source: bytes | Raw) -> Self:
        found = super().received(source)
        _ = JobSet.of({"status": {"replicatedJobsStatus": found.reported.jobs_status}}).reported
        return found

    @property
    def reported(self) -> _Status:
        return self.status_as(_Status)

    # Its runtime.

    def runtime_in(self, namespace: str) -> tuple[type[Runtime], Key]:
        name = self.read("spec.runtimeRef.name", str, "")
        if self.at("spec.runtimeRef.kind") == TrainingRuntime.resource.kind:
            return TrainingRuntime, Key(namespace, name)
        return ClusterTrainingRuntime, Key("", name)

    @property
    def runtime_title(self) -> str:
        kind, key = self.runtime_in("")
        return f"{kind.resource.kind} {key.name}"

    @property
    def has_runtime(self) -> bool:
        return names.RUNTIME in self.annotations

    def with_runtime(self, runtime: Runtime | None) -> Self:
        if runtime is None:
            return self.without_annotation(names.RUNTIME) if self.has_runtime else self
        is_kept = runtime.annotations.get(names.KEEP_ON_HUB, "false").lower() != "false"
        labels = {key: text for key, text in runtime.labels.items() if key.startswith("trainer.")}
        recorded = encode(_Recorded(runtime.spec, labels, is_kept)).decode()
        return self.with_annotation(names.RUNTIME, recorded)

    def runtime_to_send(self, metadata: Metadata) -> TrainingRuntime | None:
        """Return the recorded runtime as a new object, unless it is to be kept on the hub."""
        spec, labels, is_kept = (
            self._recorded.spec,
            self._recorded.labels,
            self._recorded.keep_on_hub,
        )
        return None if is_kept else TrainingRuntime(metadata=metadata.but(labels=labels), spec=spec)

    def referring_to(self, runtime: Runtime) -> Self:
        kind, name = runtime.resource.kind, runtime.name
        return self.but_at({"spec.runtimeRef.kind": kind, "spec.runtimeRef.name": name})

    # Its pods.

    def pod_groups(self) -> list[PodGroup]:
        return self._job_set().pod_groups()

    def template(self, group: PodGroup) -> Json:
        return self._job_set().template(group)

    def flaws(self) -> Iterator[str]:
        if self.has_runtime:
            yield from super().flaws()

    @property
    def why_on_hold(self) -> str:
        return "" if self.has_runtime else f"{self.runtime_title} does not exist"

    @property
    def pods_ready(self) -> bool:
        return self._job_set().pods_ready

    @property
    def busy(self) -> bool:
        return any(each.get("active") for each in self.reported.jobs_status or ())

    def pods_needed(self) -> dict[str, int]:
        return self._job_set().pods_needed()

    def pod_field(self, group: PodGroup, field: str) -> Any:
        return dig(self.template(group), field)

    def with_pod_changes(self, changes: PodChanges) -> Self:
        manager = _FOR_START if self.uid else _FOR_HUB
        patch = next(
            (p for p in self._patches if p.get("manager") == manager), {"manager": manager}
        )
        jobs = {each["name"]: each for each in dig(patch, _PATCHED_JOBS, ())}
        for group, fields in changes.items():
            for field, value in fields.items():
                if value != self.pod_field(group, field):
                    job = jobs.setdefault(group.name, {"name": group.name})
                    put(job, f"template.spec.template.{field}", value)
        if not jobs:
            return self
        put(patch, _PATCHED_JOBS, list(jobs.values()))
        return self._with_patch(manager, patch)

    def restored(self, pod_sets: Sequence[PodSet]) -> Self:
        return self._with_patch(_FOR_START, None)

    def portable(self) -> Self:
        return super().portable().restored(())

    @property
    def _patches(self) -> list[Json]:
        return self.read("spec.runtimePatches", list[Json], [])

    def _with_patch(self, manager: str, patch: Json | None) -> Self:
        others = [each for each in self._patches if each.get("manager") != manager]
        return self.but_at({"spec.runtimePatches": [*others, patch] if patch else others or None})

    @property
    def _recorded(self) -> _Recorded:
        try:
            return decode(self.annotations.get(names.RUNTIME, "{}"), _Recorded)
        except DecodeError as error:
            raise ValidationError(f"{names.RUNTIME}: {error}") from None

    def _job_set(self) -> JobSet:
        """Return the JobSet that Trainer makes, as far as its size and its needs go."""
        runtime = self._recorded.spec
        spec = convert(dig(runtime, "template.spec", {}), Json)
        jobs = convert(spec.get("replicatedJobs", []), list[Json])
        for patched in (job for patch in self._patches for job in dig(patch, _PATCHED_JOBS, ())):
            jobs = [
                _merged(j, patched) if j.get("name") == dig(patched, "name") else j for j in jobs
            ]
        for job in jobs:
            self._fill_in(job, dig(runtime, "mlPolicy"))
        status = {"replicatedJobsStatus": self.reported.jobs_status}
        return JobSet.of({"spec": spec | {"replicatedJobs": jobs}, "status": status})

    def _fill_in(self, job: Json, policy: Json | None) -> None:
        step = dig(job, "template.metadata.labels", {}).get(_STEP, "")
        if step in ("trainer", "dataset-initializer", "model-initializer"):
            job["replicas"] = 1
        pods = self._pods_in(job, step, policy)
        put(job, "template.spec.parallelism", pods)
        put(job, "template.spec.completions", pods)
        trainer = self.read("spec.trainer", Json, {})
        trains = step == "trainer" or (
            job.get("name") == _NODE and dig(policy, "mpi.runLauncherAsNode")
        )
        for container in convert(dig(job, "template.spec.template.spec.containers", []), list[Any]):
            if dig(container, "name") == _NODE and trains:
                replaced = ("image", "command", "args") if step == "trainer" else ()
                container |= {field: trainer[field] for field in replaced if field in trainer}
                given = {"env": trainer.get("env"), "resources": trainer.get("resourcesPerNode")}
                container |= _merged(container, given)
            elif dig(container, "name") == step:
                own = self.read(f"spec.initializer.{step.partition('-')[0]}", Json, {})
                container |= _merged(container, {"env": own.get("env")})
                if secret := own.get("secretRef"):
                    container["envFrom"] = [*container.get("envFrom", ()), {"secretRef": secret}]

    def _pods_in(self, job: Json, step: str, policy: Json | None) -> int:
        asked = self.at("spec.trainer.numNodes")
        asked = None if asked is None else convert(asked, int)
        if dig(policy, "mpi") is not None and job.get("name") == _NODE and asked is not None:
            return max(1, asked - 1) if dig(policy, "mpi.runLauncherAsNode") else asked
        if step != "trainer":
            return convert(dig(job, "template.spec.parallelism", 1), int)
        usual = (
            dig(job, "template.spec.parallelism", 1)
            if policy is None
            else policy.get("numNodes", 1)
        )
        return convert(usual, int) if asked is None or dig(policy, "mpi") is not None else asked


def _merged(base: Any, patch: Any, field: str = "") -> Any:
    if isinstance(base, dict) and isinstance(patch, dict):
        given = {key: value for key, value in patch.items() if value is not None}
        return base | {key: _merged(base.get(key), value, key) for key, value in given.items()}
    if field in _MERGED and isinstance(base, list) and isinstance(patch, list):
        by_name = {dig(each, "name"): each for each in base}
        for item in patch:
            by_name[dig(item, "name")] = _merged(by_name.get(dig(item, "name")), item)
        return list(by_name.values())
    return patch
