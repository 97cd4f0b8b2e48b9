"""Examines a worker for `doctor`, `join` and `drain`, which have no credentials for it."""

from collections.abc import AsyncIterator
from contextlib import suppress

from dispatcher.api import names, reports
from dispatcher.api.actions import UpdateStatus
from dispatcher.api.core import PriorityClass, RuntimeClass, Secret, SecretName
from dispatcher.api.meta import Key
from dispatcher.api.multikueue import MultiKueueCluster
from dispatcher.api.nodes import Node
from dispatcher.api.queues import ClusterQueue, LocalQueue
from dispatcher.api.reports import Examination, Finding
from dispatcher.api.workload import Workload
from dispatcher.control.context import Context
from dispatcher.jobs import prerequisites
from dispatcher.jobs.prerequisites import Need
from dispatcher.kube import manifests
from dispatcher.kube.client import Client
from dispatcher.kube.errors import Forbidden, KubeError, NotFound
from dispatcher.kube.tasks import first_of
from dispatcher.placement.candidates import Candidates
from dispatcher.placement.capacity.estimate import Room
from dispatcher.placement.managed.settings import is_managed, pool_name
from manager.clusters import pool_checks
from manager.clusters.connection import NO_CRD, PING_TIMEOUT
from manager.clusters.credentials import Connector, ShortConnections
from manager.clusters.tokens import token_of
from manager.clusters.worker_checks import Needs, WorkerChecks
from manager.configs import config_behind
from manager.dispatch.views import Views
from manager.managed.worker import LACKS

_CONCURRENCY = 16
# With these limits, the whole examination fits in a condition.
_MAX_FINDINGS = 15
_MAX_UNMOVABLE = 20
_MAX_PROBLEM = 700


class DiagnosticsController:
    def __init__(self, context: Context, views: Views, connect: Connector) -> None:
        self._context = context
        self._views = views
        self._connections = ShortConnections(context, connect)
        self._queue = context.controllers.add("examination", self._answer, _CONCURRENCY)
        self._clusters = context.cluster.cache(MultiKueueCluster)
        self._clusters.on_change(lambda cluster: self._queue.enqueue(cluster.name))

    async def _answer(self, name: str) -> None:
        cluster = self._clusters.named(name)
        asked = cluster is not None and names.EXAMINE in cluster.annotations
        if not (cluster and asked) or reports.examination_of(cluster):
            return
        reached, findings = await self._examine(cluster)
        unmovable = sorted([each async for each in self._unmovable_on(name)])
        if len(unmovable) > _MAX_UNMOVABLE:
            unmovable[_MAX_UNMOVABLE:] = [f"and {len(unmovable) - _MAX_UNMOVABLE} more"]
        if (more := len(findings) - _MAX_FINDINGS) > 0:
            findings[_MAX_FINDINGS:] = [
                Finding(name, f"it has {more} more problems", "mend these, and look again")
            ]
        brief = tuple(each.but(problem=each.problem[:_MAX_PROBLEM]) for each in findings)
        request = cluster.annotations[names.EXAMINE][:100]
        examination = Examination(request, reached, brief, tuple(unmovable), renews=True)
        if current := self._clusters.named(name):
            told = reports.telling(current, examination, self._context.clock())
            await self._context.cluster.perform(UpdateStatus(told))

    async def _examine(self, cluster: MultiKueueCluster) -> tuple[bool, list[Finding]]:
        name, context = cluster.name, self._context
        if cluster.secret_name:
            # It may have been written a moment before the request.
            await context.cluster.read(Secret, Key(context.config.namespace, cluster.secret_name))
        try:
            async with self._connections.to(cluster) as worker:
                await worker.ping(Workload, PING_TIMEOUT)
                session = self._views.connections.session(name)
                agent = session.agent if session else None
                checks = WorkerChecks(name, worker, self._needs(cluster), agent, self._views)
                pool = [Finding(name, *each) async for each in self._of_pool(cluster, worker)]
                return True, [*await checks.findings(), *pool]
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

    async def _of_pool(
        self, cluster: MultiKueueCluster, worker: Client
    ) -> AsyncIterator[tuple[str, str]]:
        name, context = cluster.name, self._context
        if stored := token_of(cluster, context):
            async for problem in pool_checks.of_account(
                name, worker, stored.validity, context.clock()
            ):
                yield problem
        if not is_managed(cluster):
            return
        pool = Key("", pool_name(self._views.identity.uid, name))
        with suppress(Forbidden):  # The missing right is a finding already.
            queue, nodes = await worker.get(ClusterQueue, pool), (await worker.list(Node)).objects
            for problem in pool_checks.of_pool(name, queue, nodes):
                yield problem
        session, sources = self._views.connections.session(name), self._views.sources
        for trouble in session.managed.pool.problems if session and session.managed else ():
            yield (
                f"its pool is not as asked: {trouble}",
                f"mend that, or run `hubq join {name} --quota` again",
            )
        # The right may have been granted just now, and the watches not have tried again yet.
        listing = {"resourceAttributes": {"verb": "list", "resource": Secret.resource.plural}}
        if sources.problem and not await manifests.is_allowed(context.cluster.client, listing):
            yield (
                f"no job's dependencies can be sent: {sources.problem}",
                f"run `hubq join {name} --managed` again",
            )

    def _needs(self, cluster: MultiKueueCluster) -> Needs:
        hub, name = self._context.cluster, cluster.name
        configs = ((queue.name, config_behind(hub, queue)) for queue in hub.cache(ClusterQueue))
        feeding = {queue for queue, config in configs if config and name in config.spec.clusters}
        jobs = self._context.caches.jobs
        return Needs(
            [
                jobs[k].kind
                for k in jobs
                if not isinstance(jobs.watchers_of(k)[0].problem, NotFound)
            ],
            sorted(q.key for q in hub.cache(LocalQueue) if q.spec.cluster_queue in feeding),
            is_managed(cluster),
        )

    async def _unmovable_on(self, name: str) -> AsyncIterator[str]:
        """Describe the jobs on a worker that could not run on any other."""
        present: dict[tuple[str, Need], bool] = {}
        now = self._context.clock()
        for workload in self._views.workloads.running_on(name):
            job, found = self._context.caches.job_of(workload), self._views.candidates(workload)
            if job is None:
                continue
            title = f"{job.resource.kind} {job.key}"
            others = found.usable(workload, now) if isinstance(found, Candidates) else []
            if not job.resumable and not job.owner:
                yield f"{title} cannot move, and will be deleted"
                continue
            lacking = ""
            for worker in others:
                # Whether a managed worker has an object is known only for jobs that wait.
                estimate = worker.estimate(workload.with_status(admission=None))
                if worker.name != name and (
                    estimate.room is not Room.NEVER or estimate.reason.code == LACKS
                ):
                    if not (need := await self._lacks(worker.name, workload, present)):
                        break
                    lacking = lacking or f" ({worker.name} lacks {need})"
            else:
                yield f"{title} fits on no other worker{lacking}, and will wait"

    async def _lacks(
        self, name: str, workload: Workload, present: dict[tuple[str, Need], bool]
    ) -> Need | None:
        """Return an object that the pods need and a worker lacks. The hub cannot see Secrets."""
        cluster = self._clusters.named(name)
        for need in _needs_of(workload):
            is_sent = need.kind is not RuntimeClass and need not in self._views.sources.not_copied(
                workload
            )
            if cluster and is_managed(cluster) and is_sent:
                continue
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
