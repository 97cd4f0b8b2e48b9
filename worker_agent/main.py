"""Puts the agent together."""

from dispatcher.api import names
from dispatcher.control.context import Context
from dispatcher.control.core import Core
from dispatcher.control.process import Role
from dispatcher.control.program import command
from dispatcher.control.runner import LocalRunner
from dispatcher.queueing.scheduler import Scheduler
from worker_agent.rules import CopyRules


async def lead(context: Context) -> None:
    scheduler = Scheduler(context.config, CopyRules(context))
    runner = LocalRunner(context, scheduler.setup)
    await Core(context, scheduler, lambda workload, job: runner).run()


ROLE = Role(names.AGENT, watch=lambda cluster, config: None, lead=lead)
app = command(ROLE, "Admit jobs on a worker cluster, from a hub or submitted there.")

if __name__ == "__main__":
    app()
