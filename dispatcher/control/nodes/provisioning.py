"""Serves the admission checks that ask an autoscaler for nodes. Without one it watches nothing."""

from dispatcher.api import conditions, names
from dispatcher.api.actions import Create, UpdateStatus
from dispatcher.api.conditions import Why
from dispatcher.api.meta import Key, Object
from dispatcher.api.provisioning import (
    ProvisioningRequest,
    ProvisioningRequestConfig,
    ProvisioningSettings,
    StoredPodTemplate,
)
from dispatcher.api.queues import ACTIVE, AdmissionCheck
from dispatcher.api.workload import Workload
from dispatcher.control.context import Context
from dispatcher.kube.client import Scope
from dispatcher.kube.cluster import Cluster
from dispatcher.kube.errors import Refused
from dispatcher.lifecycle import provisioning
from dispatcher.placement.cycle.state import why_unreadable
from dispatcher.queueing.setup import Setup

_CONCURRENCY = 4
_OURS = Scope(labels={names.MANAGED: "true"})


class ProvisioningController:
    def __init__(self, context: Context, setup: Setup) -> None:
        self._context = context
        self._setup = setup
        self._is_started = False
        self._watches = watches = Cluster(context.cluster.client)
        self._configs = watches.watch(ProvisioningRequestConfig, tolerating=Refused)
        requests = watches.watch(ProvisioningRequest, _OURS, tolerating=Refused)
        templates = watches.watch(StoredPodTemplate, _OURS, tolerating=Refused)
        self._requests, self._templates = (
            requests.index(_workload_of),
            templates.index(_workload_of),
        )
        self._checks = context.controllers.add("provisioning check", self._reconcile_check)
        self._queue = context.controllers.add(
            "provisioning", self._reconcile, _CONCURRENCY, lambda key: key.namespace
        )
        requests.on_change(self._on_owned)
        templates.on_change(self._on_owned)
        self._configs.on_change(lambda _: self._enqueue_all())
        for watcher in watches.watchers.values():
            watcher.listeners.append(self._enqueue_all)
        context.cluster.cache(AdmissionCheck).on_change(self._on_check)
        context.caches.workloads.on_change(self._on_workload)

    def _on_check(self, check: AdmissionCheck) -> None:
        if check.provisions and not self._is_started:
            self._is_started = True
            self._context.controllers.start(self._watches.run)
        elif check.provisions:
            self._enqueue_all()

    def _on_workload(self, workload: Workload) -> None:
        checks = self._setup.provisioning_checks
        if checks and any(each.name in checks for each in workload.status.admission_checks):
            self._queue.enqueue(workload.key)

    def _on_owned(self, owned: Object) -> None:
        for key in _workload_of(owned):
            self._queue.enqueue(key)

    def _enqueue_all(self) -> None:
        for name in sorted(self._setup.provisioning_checks):
            self._checks.enqueue(name)
        for workload in self._context.caches.workloads:
            if workload.holds_quota:
                self._on_workload(workload)

    def _settings_of(self, check: AdmissionCheck) -> ProvisioningSettings | Why:
        for watcher in self._watches.watchers.values():
            if not watcher.is_known:
                kind = watcher.store.kind.resource.kind
                return Why("NotServed", f"hubq cannot list {kind}s: {watcher.problem}")
        wanted, ref = ProvisioningRequestConfig.resource, check.spec.parameters
        if ref is None or (ref.api_group, ref.kind) != (wanted.group, wanted.kind):
            return Why("BadParametersRef", f"its parameters must name a {wanted.kind}")
        if (config := self._configs.named(ref.name)) is None:
            return Why("BadParametersRef", f"{wanted.kind} {ref.name} does not exist")
        if problem := config.unreadable or (
            "" if config.spec.provisioning_class_name else "it names no class"
        ):
            return Why("BadParametersRef", f"{wanted.kind} {ref.name} cannot be used: {problem}")
        return config.spec

    @property
    def _is_synced(self) -> bool:
        return all(each.synced.is_set() for each in self._watches.watchers.values())

    async def _reconcile_check(self, name: str) -> None:
        check = self._setup.checks.get(name)
        if not (check and check.provisions and self._is_synced):
            return
        settings, now = self._settings_of(check), self._context.clock()
        why = settings if isinstance(settings, Why) else Why(ACTIVE, "It can ask for nodes")
        said = conditions.updated(check.status.conditions, ACTIVE, why.reason == ACTIVE, why, now)
        await self._context.cluster.perform(
            UpdateStatus(check.but(status=check.status.but(conditions=said)))
        )

    async def _reconcile(self, key: Key) -> None:
        workload, setup = self._context.caches.workloads.get(key), self._setup
        if not self._is_synced or (workload and why_unreadable(workload)):
            return
        found = {name: self._settings_of(setup.checks[name]) for name in setup.provisioning_checks}
        settings = {name: None if isinstance(each, Why) else each for name, each in found.items()}
        present = provisioning.Present(
            {each.name: each for each in self._requests[key]},
            {each.name: each for each in self._templates[key]},
        )
        write = provisioning.next_write(workload, settings, present, setup, self._context.clock())
        if write is None:
            return
        try:
            await (
                self._context.cluster if isinstance(write, UpdateStatus) else self._watches
            ).perform(write)
        except Refused as refusal:
            if workload and isinstance(write, Create):
                await self._tell(
                    workload, f"hubq cannot create its {write.object.resource.kind}: {refusal}"
                )
            raise

    async def _tell(self, workload: Workload, message: str) -> None:
        for check in workload.checks_in("Pending"):
            if check.name in self._setup.provisioning_checks:
                workload = workload.with_check(
                    check.name, "Pending", message, self._context.clock()
                )
        await self._context.cluster.perform(UpdateStatus(workload))


def _workload_of(owned: Object) -> list[Key]:
    name = owned.annotations.get(names.WORKLOAD) if names.CYCLE in owned.annotations else None
    return [Key(owned.namespace, name)] if name else []
