"""Puts the agent together."""

import anyio

from dispatcher.api import names
from dispatcher.api.config import Configuration
from dispatcher.control.context import Context
from dispatcher.control.core import Core
from dispatcher.kube.cluster import Cluster
from dispatcher.queueing.scheduler import Scheduler
from dispatcher.runtime.cli import command
from dispatcher.runtime.replica import Role
from worker_agent import fence, prerequisites
from worker_agent.rules import CopyRules


def watch(cluster: Cluster, config: Configuration) -> None:
    fence.watch(cluster, config)
    prerequisites.watch(cluster)


async def lead(context: Context) -> None:
    async with context.caches.replaying():
        guard, needed = fence.Fence(context), prerequisites.Prerequisites(context)
        scheduler = Scheduler(context.config, CopyRules(context, needed))
        runner = fence.FencedRunner(context, scheduler.setup, guard)
        core = Core(context, scheduler, lambda workload, job: runner)
        needed.on_change = core.admitter.requeue_for_scheduling
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(guard.run)
        tasks.start_soon(core.run)


ROLE = Role(names.AGENT, watch, lead)
app = command(ROLE, "Admit jobs on a worker cluster, from a hub or submitted there.")

if __name__ == "__main__":
    app()
