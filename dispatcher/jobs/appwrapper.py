"""The adapter for AppWrapper, which holds the manifests of other objects.

Those cannot be edited, so its start adds to their pods through `podSetInfos`.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any, Self

from msgspec import ValidationError

from dispatcher.api.documents import Json, dig, put
from dispatcher.api.meta import Instant, Metadata, Model, Resource, encode
from dispatcher.api.pods import Pod
from dispatcher.api.workload import PodSet
from dispatcher.jobs.base import Job, Outcome, PodGroup
from dispatcher.jobs.batch import BatchJob
from dispatcher.jobs.jobset import JobSet
from dispatcher.jobs.kubeflow import PyTorchJob
from dispatcher.jobs.ray import RayCluster, RayJob
from dispatcher.jobs.submission import ANY_KIND, Status
from dispatcher.jobs.templates import GATES, INJECTED, PodChanges

# The operator itself finds the pods of these kinds, of Pods, Deployments and StatefulSets.
_INFERRED = {kind.resource[:2]: kind for kind in (BatchJob, JobSet, PyTorchJob, RayCluster, RayJob)}
_REPLICATED = (("apps/v1", "Deployment"), ("apps/v1", "StatefulSet"))
# By its path in a pod template: the field of a `podSetInfos` entry that adds to it.
_INFO = {field: field.partition(".")[2] for field in (*INJECTED, GATES)}
# The operator writes the submitter's name into these, and would take them for its own on a worker.
_SUBMITTER_LABELS = ("workload.codeflare.dev/user", "workload.codeflare.dev/userid")
# Kueue keeps no more of a wrapped container than this.
_KEPT_BY_KUEUE = (
    *("name", "image", "command", "args", "resources", "securityContext", "imagePullPolicy"),
    *("terminationMessagePath", "terminationMessagePolicy"),
)


class _DeclaredPods(Model, frozen=True):
    path: str
    replicas: int = 1


class _Component(Model, frozen=True):
    template: Json = {}
    pod_sets: tuple[_DeclaredPods, ...] = ()

    @property
    def may_have_pods(self) -> bool:
        is_job = self.template.get("kind") in ("TrainJob", "SparkApplication")
        return is_job or b'"containers":[' in encode(self.template)

    def pod_groups(self) -> list[PodGroup]:
        """Return them without names, and with paths that begin at the component."""
        if self.pod_sets:
            dotted = (re.sub(r"\[([0-9]+)]", r".\1", each.path) for each in self.pod_sets)
            return [
                PodGroup("", path, each.replicas)
                for path, each in zip(dotted, self.pod_sets, strict=True)
            ]
        api = str(self.template.get("apiVersion")), str(self.template.get("kind"))
        wrapped = _INFERRED.get(api, BatchJob).of({"spec": self.template.get("spec")})
        if api in _REPLICATED:
            return [PodGroup("", "template.spec.template", wrapped.read("spec.replicas", int, 1))]
        if api not in _INFERRED:
            return [PodGroup("", "template", 1)] if api == Pod.resource[:2] else []
        return [
            PodGroup("", f"template.{each.template_path}", each.size, ranks=each.ranks)
            for each in wrapped.pod_groups()
            if each.template_path != "spec.submitterPodTemplate"
        ]


class _Status(Status, frozen=True):
    phase: str = ""


class AppWrapper(Job, frozen=True):
    resource = Resource("workload.codeflare.dev/v1beta2", "AppWrapper", "appwrappers")
    framework = "workload.codeflare.dev/appwrapper"
    own_controller = "workload.codeflare.dev/appwrapper-controller"
    children = (ANY_KIND,)
    children_of_pods = ("StatefulSet",)
    name_label = "workload.codeflare.dev/appwrapper"
    oldest_operator = "AppWrapper 1.1"

    @property
    def reported(self) -> _Status:
        return self.status_as(_Status)

    def pod_groups(self) -> list[PodGroup]:
        return list(self._infos())

    def template(self, group: PodGroup) -> Json:
        own = super().template(group)
        template = {part: own[part] for part in ("metadata", "spec") if own.get(part)}
        for field, added in self.read(self._infos()[group], Json, {}).items():
            for path in (path for path in _INFO if _INFO[path] == field and added):
                present = dig(template, path, type(added)())
                put(template, path, present | added if isinstance(added, dict) else present + added)
        return template

    def flaws(self) -> Iterator[str]:
        for at, component in enumerate(self.read("spec.components", list[_Component], [])):
            if component.may_have_pods and not component.pod_groups():
                yield f"spec.components[{at}] has pods, so it needs podSets"
        yield from super().flaws()
        for group in self.pod_groups():
            if not self.at(f"{group.template_path}.spec.containers"):
                yield f"{group.template_path} is no pod template"

    @property
    def pods_ready(self) -> bool:
        return self.reported.holding("PodsReady") is not None

    @property
    def busy(self) -> bool:
        return self.reported.holding("QuotaReserved") is not None

    @property
    def outcome(self) -> Outcome | None:
        """A failed one keeps its pods for a while, and so its quota."""
        status = self.reported
        if status.phase == "Failed" and not status.holding("ResourcesDeployed"):
            cause = status.holding("Unhealthy")
            return Outcome(False, (cause and cause.message) or "")
        return Outcome(True, "") if status.phase == "Succeeded" else None

    def ended(self, outcome: Outcome, now: Instant) -> Self:
        return self.but_at({"status": {"phase": "Succeeded" if outcome.succeeded else "Failed"}})

    def pod_field(self, group: PodGroup, field: str) -> Any:
        return dig(self.template(group), field)

    def with_pod_changes(self, changes: PodChanges) -> Self:
        """A job that is not stored yet is changed in its manifests, where any field can be."""
        if not self.uid:
            return super().with_pod_changes(changes)
        document = self.document()
        for group, info in self._infos().items():
            infos, _, position = info.rpartition(".")
            entries = dig(document, infos, [])
            entries += ({} for _ in range(int(position) + 1 - len(entries)))
            put(document, infos, entries)
            for field, value in changes.get(group, {}).items():
                own = super().pod_field(group, field)
                added = (
                    [each for each in value if each not in own]
                    if own and isinstance(value, list)
                    else value
                )
                put(document, f"{info}.{_INFO[field]}", added or None)
        return self.but_at({"spec.components": dig(document, "spec.components")})

    def restored(self, pod_sets: Sequence[PodSet]) -> Self:
        return self.but_at({info.rpartition(".")[0]: None for info in self._infos().values()})

    def recreated(self, metadata: Metadata, pod_labels: dict[str, str]) -> Self:
        labels = {
            key: text for key, text in metadata.labels.items() if key not in _SUBMITTER_LABELS
        }
        return super(AppWrapper, self.restored(())).recreated(
            metadata.but(labels=labels), pod_labels
        )

    def template_for_kueue(self, template: Json) -> Json:
        for part in ("containers", "initContainers"):
            containers = dig(template, f"spec.{part}", ())
            put(template, f"spec.{part}", list(map(_as_kueue_keeps, containers)) or None)
        return template

    def _infos(self) -> dict[PodGroup, str]:
        """Return each pod group with the path of its entry in `podSetInfos`."""
        infos: dict[PodGroup, str] = {}
        stem = self.name[:59].replace(".", "-") or "main"
        for at, component in enumerate(self.read("spec.components", list[_Component], [])):
            for position, group in enumerate(component.pod_groups()):
                if not re.fullmatch(r"template(\.[A-Za-z0-9_-]+)*", group.template_path):
                    raise ValidationError(f"{group.template_path!r} is no path into a template")
                path = f"spec.components.{at}.{group.template_path}"
                named = group._replace(name=f"{stem}-{len(infos)}", template_path=path)
                infos[named] = f"spec.components.{at}.podSetInfos.{position}"
        return infos


def _as_kueue_keeps(container: Json) -> Json:
    reference = str(container.get("image", "")).rpartition("/")[2]
    is_latest = reference.endswith(":latest") or ":" not in reference
    defaults = {
        "imagePullPolicy": "Always" if is_latest else "IfNotPresent",
        "terminationMessagePath": "/dev/termination-log",
        "terminationMessagePolicy": "File",
    }
    return defaults | {key: container[key] for key in _KEPT_BY_KUEUE if key in container}
