"""Looks on one worker for what would strand a job, and says how to mend each."""

from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import anyio

from dispatcher.api import conditions, names
from dispatcher.api.core import Lease, Namespace
from dispatcher.api.meta import Key
from dispatcher.api.queues import ACTIVE, LocalQueue
from dispatcher.api.reports import AgentState, Finding
from dispatcher.api.workload import Workload
from dispatcher.control import crds
from dispatcher.install import rbac
from dispatcher.jobs import kinds
from dispatcher.jobs.base import Job
from dispatcher.kube import manifests
from dispatcher.kube.client import Client, Scope
from dispatcher.kube.errors import Forbidden, NotFound
from dispatcher.placement.cycle import fence, migration
from dispatcher.webhook import probe
from manager.dispatch.views import Views

_CONCURRENCY = 8
_SEE_AGENT = f"see why with `kubectl describe pods -A -l app.kubernetes.io/component={names.AGENT}`"


class Needs(NamedTuple):
    """What the hub's jobs need on the worker."""

    kinds: Sequence[type[Job]]
    local_queues: Sequence[Key]
    is_managed: bool


class WorkerChecks:
    def __init__(
        self, name: str, worker: Client, needs: Needs, agent: AgentState | None, views: Views
    ) -> None:
        self._views = views
        self._name = name
        self._worker = worker
        self._needs = needs
        self._agent = agent

    async def findings(self) -> list[Finding]:
        checks = (
            self._rights(),
            self._crds(),
            crds.outdated(self._worker, self._needs.kinds),
            self._queues(),
            self._programs(),
            self._namesakes(),
        )
        return [Finding(self._name, *each) for check in checks async for each in check]

    async def _rights(self) -> AsyncIterator[tuple[str, str]]:
        managing = (
            [*rbac.removal_rules(), *rbac.managing_rules(self._needs.kinds)]
            if self._needs.is_managed
            else []
        )
        wanted = list(_attributes([*rbac.hub_rules(self._needs.kinds), *managing]))
        denied, room = set(), anyio.Semaphore(_CONCURRENCY)

        async def ask(position: int) -> None:
            spec = {"resourceAttributes": wanted[position]}
            async with room:
                if not await manifests.is_allowed(self._worker, spec):
                    denied.add(position)

        async with anyio.create_task_group() as questions:
            for position in range(len(wanted)):
                questions.start_soon(ask, position)
        verbs: dict[str, list[str]] = {}
        for each in (wanted[position] for position in sorted(denied)):
            resource = "/".join(filter(None, (each["resource"], each["subresource"])))
            verbs.setdefault(resource, []).append(each["verb"])
        if verbs:
            lacking = "; ".join(f"{', '.join(each)} {resource}" for resource, each in verbs.items())
            yield (
                f"the hub's account may not {lacking}",
                "run `hubq install worker` there with the hub's integrations.frameworks (not on "
                f"a worker that runs Kueue), and then `hubq join {self._name}` again",
            )

    async def _crds(self) -> AsyncIterator[tuple[str, str]]:
        for kind in kinds.stored(self._needs.kinds):
            try:
                await self._worker.list(kind, Scope("default", "any"))
            except NotFound:
                yield (
                    f"it has no CRD for {kind.resource.kind}",
                    f"install the operator of {kind.framework} there, or those jobs go elsewhere",
                )
            except Forbidden:
                pass  # The missing right is a finding already.

    async def _queues(self) -> AsyncIterator[tuple[str, str]]:
        try:
            present = {each.key: each for each in (await self._worker.list(LocalQueue)).objects}
            namespaces = {each.name for each in (await self._worker.list(Namespace)).objects}
        except Forbidden:
            return
        for key in self._needs.local_queues:
            join = f"`hubq join {self._name} --queue {key}` with its kubeconfig"
            local = present.get(key)
            active = conditions.find(local.status.conditions, ACTIVE) if local else None
            if local is None and self._needs.is_managed:
                continue  # The hub makes it for the first job.
            if key.namespace not in namespaces:
                yield (
                    f"it has no namespace {key.namespace}, for LocalQueue {key.name}",
                    f"create both there, or run {join}",
                )
            elif local is None:
                yield f"it has no LocalQueue {key}", f"create it there, or run {join}"
            elif active and not active.holds:
                yield (
                    f"LocalQueue {key} admits nothing: {active.message}",
                    f"mend that there, in ClusterQueue {local.spec.cluster_queue} or what it names",
                )

    async def _programs(self) -> AsyncIterator[tuple[str, str]]:
        if self._agent == "Down":
            yield "its agent is down, so nothing starts there", f"{_SEE_AGENT} there"
        # A managed worker may have none of the teams' namespaces yet.
        present = () if self._needs.is_managed else self._needs.local_queues
        for key in present[:1] or [Key("default", "")]:
            if failure := await probe.failure_in(self._worker, key.namespace):
                yield (
                    f"its API server cannot reach a webhook: {failure}",
                    "start the program behind that webhook, and let the API server reach its port",
                )
        if self._agent == "Absent":
            with suppress(Forbidden):
                queues = (await self._worker.list(LocalQueue)).objects
                if queues and not any(each.status.conditions for each in queues):
                    yield "neither an agent nor Kueue has ever run there", f"{_SEE_AGENT} there"

    async def _namesakes(self) -> AsyncIterator[tuple[str, str]]:
        origin, own = self._views.identity
        copies = (await self._worker.list(Workload, Scope(labels={names.ORIGIN: origin}))).objects
        hubs = {copy.labels.get(names.HUB, own) for copy in copies}
        with suppress(Forbidden):
            for heartbeat in (await self._worker.list(Lease, Scope(name=names.BEAT))).objects:
                hubs.update(ack.hub for ack in fence.recent_acks(heartbeat) if ack.origin == origin)
        fix = "give one of them another multiKueue.origin, once none of its jobs runs"
        for other in sorted(hubs - {own}):
            yield (
                f"another hub ({other}) uses it with this hub's origin, {origin}",
                f"{fix}; if that hub is gone, delete what has the label {names.HUB}={other} there",
            )
        claims = filter(None, (migration.claim_of(copy, origin) for copy in copies))
        if unknown := next(
            (key for key in claims if not self._views.workloads.store.get(key)), None
        ):
            yield (
                f"a Kueue hub has put Workload {unknown} there with this hub's origin, {origin}, "
                "and deletes this hub's jobs if it still runs",
                f"{fix}; if that hub is gone, delete its Workloads and jobs there",
            )


def _attributes(rules: Sequence[dict[str, list[str]]]) -> Iterator[dict[str, str]]:
    for rule in rules:
        (group,), (name,) = rule["apiGroups"], rule.get("resourceNames", [""])
        for resource, _, part in (each.partition("/") for each in rule["resources"]):
            target = {"group": group, "resource": resource, "subresource": part, "name": name}
            yield from (target | {"verb": verb} for verb in rule["verbs"])
