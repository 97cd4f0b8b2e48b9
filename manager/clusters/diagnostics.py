"""Examines a worker when the `hubq` command asks, which has no credentials for it."""

from collections.abc import AsyncIterator
from contextlib import suppress

from dispatcher.api import names, reports
from dispatcher.api.actions import UpdateStatus
from dispatcher.api.core import PriorityClass, RuntimeClass, Secret, SecretName
from dispatcher.api.meta import Key
from dispatcher.api.multikueue import MultiKueueCluster, MultiKueueConfig
from dispatcher.api.queues import ClusterQueue, LocalQueue
from dispatcher.api.reports import Examination, Finding
from dispatcher.api.workload import Workload
from dispatcher.control.context import Context
from dispatcher.jobs import prerequisites
from dispatcher.jobs.prerequisites import Need
from dispatcher.kube.controller import Controller
from dispatcher.kube.errors import KubeError, NotFound
from dispatcher.kube.tasks import first_of
from dispatcher.placement.capacity.estimate import Room
from dispatcher.placement.views import Candidates
from manager.clusters.checkup import Checkup, Needs
from manager.clusters.connection import NO_CRD, PING_TIMEOUT
from manager.clusters.credentials import Connector, ShortConnections
from manager.dispatch.switchboard import Switchboard

_CONCURRENCY = 16
# So that all of it fits in a condition.
_MAX_FINDINGS = 15
_MAX_CORNERED = 20
_MAX_PROBLEM = 700


class DiagnosticsController:
    def __init__(self, context: Context, switchboard: Switchboard, connect: Connector) -> None:
        self._context = context
        self._switchboard = switchboard
        self._connections = ShortConnections(context, connect)
        self._controller: Controller[str] = Controller("examination", self._answer, _CONCURRENCY)
        self._clusters = context.cluster.watch(MultiKueueCluster)
        self._clusters.on_change(lambda cluster: self._controller.enqueue(cluster.name))

    async def run(self) -> None:
        await self._controller.run()

    async def _answer(self, name: str) -> None:
        cluster = self._clusters.named(name)
        if (
            not cluster
            or names.EXAMINE not in cluster.annotations
            or reports.examination_of(cluster)
        ):
            return
        reached, findings = await self._visit(cluster)
        cornered = sorted([each async for each in self._cornered_on(name)])
        if len(cornered) > _MAX_CORNERED:
            cornered[_MAX_CORNERED:] = [f"and {len(cornered) - _MAX_CORNERED} more"]
        if (more := len(findings) - _MAX_FINDINGS) > 0:
            findings[_MAX_FINDINGS:] = [
                Finding(name, f"it has {more} more problems", "mend these, and look again")
            ]
        brief = tuple(each.but(problem=each.problem[:_MAX_PROBLEM]) for each in findings)
        examination = Examination(
            cluster.annotations[names.EXAMINE][:100], reached, brief, tuple(cornered)
        )
        if current := self._clusters.named(name):
            told = reports.telling(current, examination, self._context.clock())
            await self._context.cluster.perform(UpdateStatus(told))

    async def _visit(self, cluster: MultiKueueCluster) -> tuple[bool, list[Finding]]:
        name, context = cluster.name, self._context
        if source := cluster.spec.cluster_source.kube_config:
            # It may have been written a moment before the request.
            await context.cluster.read(Secret, Key(context.config.namespace, source.location))
        try:
            async with self._connections.to(cluster) as worker:
                await worker.ping(Workload, PING_TIMEOUT)
                session = self._switchboard.session_of(name)
                checkup = Checkup(
                    name,
                    worker,
                    self._needs(name),
                    session.agent if session else None,
                    self._switchboard,
                )
                return True, await checkup.findings()
        except* KubeError as failures:
            failure = first_of(failures)
        if isinstance(failure, NotFound):
            return False, [Finding(name, *NO_CRD)]
        rejoin = (
            f"`hubq join {name}` again, with --server and --certificate-authority if the hub must "
            "reach it at another address, as behind Rancher"
        )
        fix = f"see that it is up and that the hub may reach it, or run {rejoin}"
        return False, [Finding(name, f"the manager cannot use it: {failure}", fix)]

    def _needs(self, name: str) -> Needs:
        hub, checks = self._context.cluster, self._switchboard.checks
        feeding = set()
        for queue in hub.watch(ClusterQueue):
            check = checks.dispatching_for(queue)
            fleet = checks.config_of(check) if check else None
            if isinstance(fleet, MultiKueueConfig) and name in fleet.spec.clusters:
                feeding.add(queue.name)
        stores = self._context.caches.jobs.values()
        return Needs(
            [
                each.kind
                for each in stores
                if not isinstance(hub.watchers[each.kind].problem, NotFound)
            ],
            sorted(
                each.key for each in hub.watch(LocalQueue) if each.spec.cluster_queue in feeding
            ),
        )

    async def _cornered_on(self, name: str) -> AsyncIterator[str]:
        """The jobs on a worker that could not go on elsewhere."""
        present: dict[tuple[str, Need], bool] = {}
        for workload in self._switchboard.running_on(name):
            job, fleet = (
                self._context.caches.job_of(workload),
                self._switchboard.fleet_ahead_of(workload),
            )
            if job is None:
                continue
            title = f"{job.resource.kind} {job.key}"
            others = (
                fleet.usable(workload, self._context.clock())
                if isinstance(fleet, Candidates)
                else []
            )
            if not job.resumable and not job.owner:
                yield f"{title} cannot move, and will be deleted"
                continue
            lacking = ""
            for site in others:
                if site.name != name and site.estimate(workload).room is not Room.NEVER:
                    if not (need := await self._lacks(site.name, workload, present)):
                        break
                    lacking = lacking or f" ({site.name} lacks {need})"
            else:
                yield f"{title} fits on no other worker{lacking}, and will wait"

    async def _lacks(
        self, name: str, workload: Workload, present: dict[tuple[str, Need], bool]
    ) -> Need | None:
        """What the pods need and a worker is known not to have. The hub cannot see Secrets."""
        cluster = self._clusters.named(name)
        for need in _needs_of(workload):
            if cluster and (name, need) not in present:
                present[name, need] = True
                with suppress(KubeError):
                    async with self._connections.to(cluster) as worker:
                        present[name, need] = await worker.get(*need) is not None
            if not present.get((name, need), True):
                return need
        return None


def _needs_of(workload: Workload) -> list[Need]:
    needs = [need for need in prerequisites.needs_of(workload) if need.kind is not SecretName]
    for spec in (pod_set.pod.spec for pod_set in workload.spec.pod_sets):
        classes = (
            (PriorityClass, spec.priority_class_name),
            (RuntimeClass, spec.runtime_class_name),
        )
        needs += (Need(kind, Key("", name)) for kind, name in classes if name)
    return needs
