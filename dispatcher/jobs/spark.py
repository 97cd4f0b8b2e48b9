"""The adapter for SparkApplication. Its pods are worked out from its settings, as Spark does."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, Self

from msgspec import ValidationError, convert

from dispatcher.api.documents import Json, dig, put
from dispatcher.api.meta import Instant, Model, Resource
from dispatcher.api.pods import Named
from dispatcher.api.workload import PodSetUpdate
from dispatcher.jobs.base import Job, Outcome, PodGroup
from dispatcher.jobs.submission import Status
from dispatcher.jobs.templates import GATES, INJECTED, PodChanges

_MIB_IN = {"k": 2**-10, "": 1, "m": 1, "g": 2**10, "t": 2**20}
_LEAST_OVERHEAD_MIB = 384
# By its path in a pod template: the setting of a driver or an executor that stands for it.
_SETTINGS = {field: field.partition(".")[2] for field in (*INJECTED, "spec.affinity")}
_SETTINGS["spec.priorityClassName"] = "priorityClassName"
_SETTINGS["spec.serviceAccountName"] = "serviceAccount"
_SETTINGS["spec.terminationGracePeriodSeconds"] = "terminationGracePeriodSeconds"
# An operator that sees a suspended application gives it one of these.
_SUSPENDED = ("SUSPENDING", "SUSPENDED")


class _State(Model, frozen=True):
    state: str = ""
    error_message: str = ""


class _Status(Status, frozen=True):
    application_state: _State = _State()
    executor_state: dict[str, str] | None = None


class _Role(Model, frozen=True):
    """The lists of a driver or an executor that go into its pod."""

    env: tuple[Json, ...] = ()
    env_from: tuple[Json, ...] = ()
    env_secret_key_refs: Json = {}
    sidecars: tuple[Json, ...] = ()
    init_containers: tuple[Json, ...] = ()
    volume_mounts: tuple[Named, ...] = ()
    config_maps: tuple[Named, ...] = ()
    secrets: tuple[Named, ...] = ()


class SparkApplication(Job, frozen=True):
    resource = Resource("sparkoperator.k8s.io/v1beta2", "SparkApplication", "sparkapplications")
    framework = "sparkoperator.k8s.io/sparkapplication"
    managed_by_path = ""
    has_managed_by = False
    needs_agent = True
    ttl_path = "spec.timeToLiveSeconds"
    children_of_pods = ("Pod",)
    name_label = "sparkoperator.k8s.io/app-name"
    oldest_operator = "Spark operator 2.4"
    newest_field = "spec.suspend"

    @property
    def reported(self) -> _Status:
        return self.status_as(_Status)

    def pod_groups(self) -> list[PodGroup]:
        configured = self._configured("spark.executor.instances") or "1"
        if not configured.isdecimal():
            raise ValidationError("spark.executor.instances must be a whole number")
        executors = self.read("spec.executor.instances", int, int(configured))
        return [
            PodGroup("driver", "spec.driver.template", 1),
            PodGroup("executor", "spec.executor.template", executors),
        ]

    def held(self) -> Self:
        """The number of executors is spelt out, since Spark's default is not the operator's."""
        return super().held().but_at({"spec.executor.instances": self.pod_groups()[1].size})

    def template(self, group: PodGroup) -> Json:
        template, role = super().template(group), self._role(group.name)
        put(template, "spec.nodeSelector", self._node_selector(template) or None)
        for field, setting in _SETTINGS.items():
            if value := self.at(f"spec.{group.name}.{setting}"):
                if field in INJECTED[:3]:
                    value = convert(dig(template, field, {}), Json) | convert(value, Json)
                put(template, field, value)
        main, *others = _items(template, "spec.containers") or [{}]
        lists = {
            "containers": [self._container(group.name, main), *others, *role.sidecars],
            "initContainers": [*_items(template, "spec.initContainers"), *role.init_containers],
            "volumes": [*_items(template, "spec.volumes"), *self._volumes(role)],
            "imagePullSecrets": [
                {"name": n} for n in self.read("spec.imagePullSecrets", list[str], [])
            ],
        }
        for field, items in lists.items():
            put(template, f"spec.{field}", items or None)
        return template

    def flaws(self) -> Iterator[str]:
        yield from super().flaws()
        if self.at("spec.mode", "cluster") != "cluster":
            yield "unless spec.mode is cluster, its driver would be no pod"
        is_dynamic = self._configured("spark.dynamicAllocation.enabled").lower() == "true"
        if is_dynamic or self.at("spec.dynamicAllocation.enabled"):
            yield "with dynamic allocation it would outgrow its quota"

    @property
    def pods_ready(self) -> bool:
        executors = (self.reported.executor_state or {}).values()
        up = sum(state in ("RUNNING", "COMPLETED") for state in executors)
        return self._state == "RUNNING" and up >= self.pod_groups()[1].size

    @property
    def has_had_pods(self) -> bool:
        return bool(self.at("status.driverInfo.podName"))

    @property
    def busy(self) -> bool:
        return self._state not in ("", "SUSPENDED")

    @property
    def outcome(self) -> Outcome | None:
        """A failed submission is no result: the operator tries again, or fails the job."""
        state, message = self._state, self.reported.application_state.error_message
        return Outcome(state == "COMPLETED", message) if state in ("COMPLETED", "FAILED") else None

    @property
    def is_kept_at_rest(self) -> bool:
        return self._state in _SUSPENDED

    def ended(self, outcome: Outcome, now: Instant) -> Self:
        state = "COMPLETED" if outcome.succeeded else "FAILED"
        return self.but_at(
            {"status.applicationState": {"state": state, "errorMessage": outcome.message}}
        )

    @property
    def waiting(self) -> bool:
        return self.suspended and not self.busy

    def pod_field(self, group: PodGroup, field: str) -> Any:
        return dig(self.template(group), field)

    def with_pod_changes(self, changes: PodChanges) -> Self:
        paths: Json = {}
        for group, fields in changes.items():
            for field, value in fields.items():
                if value != self.pod_field(group, field):
                    paths |= self._paths_for(group, field, value)
        return self.but_at(paths)

    def _paths_for(self, group: PodGroup, field: str, value: Any) -> Json:
        if field == "spec.imagePullSecrets":
            return {field: [each["name"] for each in value or ()] or None}
        if field == GATES:  # Spark fills in the container that a template must have.
            containers = f"{group.template_path}.spec.containers"
            named = self.at(containers) or [{"name": f"spark-kubernetes-{group.name}"}]
            return {containers: named, f"{group.template_path}.{field}": value}
        return {f"spec.{group.name}.{_SETTINGS[field]}": value} if field in _SETTINGS else {}

    def with_additions(self, additions: Sequence[PodSetUpdate]) -> Self:
        """A selector for the application is first given to each role. The operator refuses both."""
        own = {
            f"spec.{group.name}.nodeSelector": self.pod_field(group, "spec.nodeSelector")
            for group in self.pod_groups()
        }
        split = self.but_at(own | {"spec.nodeSelector": None})
        return super(SparkApplication, split).with_additions(additions)

    @property
    def _state(self) -> str:
        return self.reported.application_state.state

    def _role(self, name: str) -> _Role:
        return self.read(f"spec.{name}", _Role, _Role())

    def _configured(self, key: str) -> str:
        return self.read("spec.sparkConf", dict[str, str], {}).get(key, "")

    def _setting(self, role: str, field: str, key: str) -> str:
        return str(self.at(f"spec.{role}.{field}", "")) or self._configured(key)

    def _node_selector(self, template: Json) -> Json:
        own = convert(dig(template, "spec.nodeSelector", {}), Json)
        return own | self.read("spec.nodeSelector", Json, {})

    def _container(self, role: str, declared: Json) -> Json:
        cpu = (
            self._setting(role, "coreRequest", f"spark.kubernetes.{role}.request.cores")
            or self._setting(role, "cores", f"spark.{role}.cores")
            or "1"
        )
        requests, limits = (
            convert(dig(declared, f"resources.{part}", {}), Json) for part in ("requests", "limits")
        )
        requests |= {"cpu": cpu, "memory": f"{self._memory_of(role)}Mi"}
        resources = {"requests": requests, "limits": limits | self._devices_of(role)}
        own = self._role(role)
        from_secrets = [
            {"name": name, "valueFrom": {"secretKeyRef": reference}}
            for name, reference in own.env_secret_key_refs.items()
        ]
        container = {
            "name": f"spark-kubernetes-{role}",
            "image": self.at(f"spec.{role}.image") or self.at("spec.image"),
            "resources": resources,
            "env": [*_items(declared, "env"), *own.env, *from_secrets],
            "envFrom": [*_items(declared, "envFrom"), *own.env_from],
        }
        return declared | {field: value for field, value in container.items() if value}

    def _devices_of(self, role: str) -> Json:
        devices = {}
        for key, amount in self.read("spec.sparkConf", dict[str, str], {}).items():
            if device := re.fullmatch(rf"(spark\.{role}\.resource\.(.+))\.amount", key):
                devices[f"{self._configured(f'{device[1]}.vendor')}/{device[2]}"] = amount
        gpu = self.read(f"spec.{role}.gpu", Json, {})
        return devices | ({str(gpu.get("name")): str(gpu.get("quantity"))} if gpu else {})

    def _memory_of(self, role: str) -> int:
        """Return a pod's request in MiB: its heap, an overhead, and what an executor has beside."""
        heap = _mebibytes(self._setting(role, "memory", f"spark.{role}.memory") or "1g")
        is_jvm = self.at("spec.type") not in ("Python", "R")
        factor = (
            self._configured(f"spark.{role}.memoryOverheadFactor")
            or self.at("spec.memoryOverheadFactor")
            or self._configured("spark.kubernetes.memoryOverheadFactor")
            or ("0.1" if is_jvm else "0.4")
        )
        if not re.fullmatch(r"[0-9]{0,3}\.?[0-9]+", str(factor)):
            raise ValidationError(f"{factor!r} is no memory overhead factor")
        stated = self._setting(role, "memoryOverhead", f"spark.{role}.memoryOverhead")
        overhead = (
            _mebibytes(stated) if stated else max(int(heap * float(factor)), _LEAST_OVERHEAD_MIB)
        )
        beside = [] if is_jvm else ["spark.executor.pyspark.memory"]
        if self._configured("spark.memory.offHeap.enabled").lower() == "true":
            beside.append("spark.memory.offHeap.size")
        extra = sum(_mebibytes(self._configured(key) or "0") for key in beside)
        return heap + overhead + (extra if role == "executor" else 0)

    def _volumes(self, role: _Role) -> Iterator[Json]:
        mounted = [each.name for each in role.volume_mounts]
        yield from (
            v for v in self.read("spec.volumes", list[Json], []) if v.get("name") in mounted
        )
        settings = filter(None, map(self.at, ("spec.sparkConfigMap", "spec.hadoopConfigMap")))
        for name in (*(each.name for each in role.config_maps), *settings):
            yield {"name": f"{name}-vol", "configMap": {"name": name}}
        for name in (each.name for each in role.secrets):
            yield {"name": f"{name}-volume", "secret": {"secretName": name}}


def _items(document: Json, path: str) -> list[Json]:
    return convert(dig(document, path, []), list[Json])


def _mebibytes(text: str) -> int:
    parts = re.fullmatch(r"([0-9]{1,12})(?:([kmgt])b?)?", text.strip().lower())
    if parts is None:
        raise ValidationError(f"{text!r} is no amount of memory as Java spells it, such as 512m")
    return int(int(parts[1]) * _MIB_IN[parts[2] or ""])
