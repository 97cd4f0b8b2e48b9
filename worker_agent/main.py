"""Puts the agent together."""

from dispatcher.api import names
from dispatcher.api.config import Configuration
from dispatcher.api.core import Lease, SecretName
from dispatcher.api.nodes import NodesLease
from dispatcher.control import core
from dispatcher.control.admission import Admitter
from dispatcher.control.context import Context
from dispatcher.control.leadership import Leadership
from dispatcher.control.workload_queue import WorkloadQueue
from dispatcher.jobs import prerequisites
from dispatcher.kube.client import Scope
from dispatcher.kube.cluster import Cluster
from dispatcher.kube.errors import Refused
from dispatcher.queueing.cache import Cache
from dispatcher.queueing.scheduler import Scheduler
from dispatcher.runtime.cli import command
from dispatcher.runtime.process import Role
from worker_agent.fence import Fence, FencedRunner
from worker_agent.placer import CopyPlacer
from worker_agent.prerequisites import PrerequisiteWatcher
from worker_agent.summary import SummaryPublisher


def watch(cluster: Cluster, config: Configuration) -> None:
    cluster.watch(Lease, Scope(config.namespace, names.BEAT))
    cluster.watch(NodesLease, Scope(config.namespace, names.NODES_LEASE), tolerating=Refused)
    for kind in prerequisites.KINDS:
        cluster.watch(kind, tolerating=Refused if kind is SecretName else None)


async def run(context: Context, leadership: Leadership) -> None:
    leadership.is_warm.set()
    await leadership.has_begun.wait()
    async with core.replaying(context):
        queue, placer = WorkloadQueue(context), CopyPlacer(context)
        scheduler = Scheduler(Cache(context.config, placer.traits), placer)
        admitter = Admitter(context, scheduler, queue)
        PrerequisiteWatcher(context, admitter)
        SummaryPublisher(context, scheduler.cache, *core.add_node_controllers(context, admitter))
        runner = FencedRunner(context, scheduler.setup, Fence(context))
        core.add_controllers(context, scheduler, queue, lambda workload, job: runner)
        core.add_telemetry(context, scheduler.cache)
    await context.controllers.run()


ROLE = Role(names.AGENT, watch, run)
app = command(ROLE, "Admit jobs on a worker cluster, from a hub or submitted there.")

if __name__ == "__main__":
    app()
