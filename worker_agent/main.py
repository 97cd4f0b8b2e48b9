"""Puts the agent together."""

import anyio

from dispatcher.api import names
from dispatcher.control.context import Context
from dispatcher.control.core import Core
from dispatcher.control.program import command
from dispatcher.control.replica import Role
from dispatcher.queueing.scheduler import Scheduler
from worker_agent import fence
from worker_agent.rules import CopyRules


async def lead(context: Context) -> None:
    scheduler, guard = Scheduler(context.config, CopyRules(context)), fence.Fence(context)
    runner = fence.FencedRunner(context, scheduler.setup, guard)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(guard.run)
        tasks.start_soon(Core(context, scheduler, lambda workload, job: runner).run)


ROLE = Role(names.AGENT, fence.watch, lead)
app = command(ROLE, "Admit jobs on a worker cluster, from a hub or submitted there.")

if __name__ == "__main__":
    app()
