"""Examines a worker when the `hubq` command asks, which has no credentials for it."""

from collections.abc import Iterator

from dispatcher.api import names, reports
from dispatcher.api.actions import UpdateStatus
from dispatcher.api.core import Secret
from dispatcher.api.meta import Key
from dispatcher.api.multikueue import MultiKueueCluster, MultiKueueConfig
from dispatcher.api.queues import ClusterQueue, LocalQueue
from dispatcher.api.reports import Examination, Finding
from dispatcher.api.workload import Workload
from dispatcher.control.context import Context
from dispatcher.kube.controller import Controller
from dispatcher.kube.errors import KubeError, NotFound
from dispatcher.kube.tasks import first_of
from dispatcher.placement.fleet import Fleet
from dispatcher.placement.outlook import Room
from manager.access import Connector, visiting
from manager.checkup import Checkup, Needs
from manager.switchboard import Switchboard
from manager.worker import NO_CRD, PING_TIMEOUT

_CONCURRENCY = 16
# So that all of it fits in a condition.
_MOST_FINDINGS = 15
_MOST_CORNERED = 20
_LONGEST_PROBLEM = 700


class Examiner:
    def __init__(self, context: Context, switchboard: Switchboard, connect: Connector) -> None:
        self._context = context
        self._switchboard = switchboard
        self._connect = connect
        self._controller: Controller[str] = Controller("examination", self._answer, _CONCURRENCY)
        self._clusters = context.cluster.watch(MultiKueueCluster)
        self._clusters.on_change(lambda cluster: self._controller.wake(cluster.name))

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
        cornered = sorted(self._cornered_on(name))
        if len(cornered) > _MOST_CORNERED:
            cornered[_MOST_CORNERED:] = [f"and {len(cornered) - _MOST_CORNERED} more"]
        if (more := len(findings) - _MOST_FINDINGS) > 0:
            findings[_MOST_FINDINGS:] = [
                Finding(name, f"it has {more} more problems", "mend these, and look again")
            ]
        brief = tuple(each.but(problem=each.problem[:_LONGEST_PROBLEM]) for each in findings)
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
            async with visiting(cluster, context, self._connect) as worker:
                await worker.ping(Workload, PING_TIMEOUT)
                link = self._switchboard.link_to(name)
                checkup = Checkup(name, worker, self._needs(name), link.agent if link else None)
                return True, await checkup.findings()
        except* KubeError as failures:
            failure = first_of(failures)
        if isinstance(failure, NotFound):
            return False, [Finding(name, *NO_CRD)]
        rejoin = f"`hubq join {name}` again, with --server if the hub reaches it at another address"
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

    def _cornered_on(self, name: str) -> Iterator[str]:
        for workload in self._switchboard.running_on(name):
            job, fleet = (
                self._context.caches.job_of(workload),
                self._switchboard.fleet_ahead_of(workload),
            )
            if job is None:
                continue
            title = f"{job.resource.kind} {job.key}"
            others = (
                fleet.usable(workload, self._context.clock()) if isinstance(fleet, Fleet) else []
            )
            if not job.resumable and not job.owner:
                yield f"{title} cannot move, and will be deleted"
            elif not any(
                site.name != name and site.outlook(workload).room is not Room.NEVER
                for site in others
            ):
                yield f"{title} fits on no other worker, and will wait"
