"""Puts the manager together."""

import anyio

from dispatcher.api import names
from dispatcher.api.workload import Workload
from dispatcher.control.context import Context
from dispatcher.control.core import Core
from dispatcher.control.program import command
from dispatcher.control.replica import Role
from dispatcher.control.runner import LocalRunner, Runner
from dispatcher.jobs.base import Job
from dispatcher.kube import transport
from dispatcher.queueing.scheduler import Scheduler
from manager import gauges, relay, workers
from manager.access import Connector
from manager.departure import Departures
from manager.dispatch import RemoteRunner
from manager.examiner import Examiner
from manager.placer import FleetPlacer
from manager.quotas import Quotas
from manager.spans import RaceTracer
from manager.switchboard import Switchboard


async def lead(context: Context, connect: Connector = transport.connect) -> None:
    def runner_for(workload: Workload, job: Job | None) -> Runner:
        return remote if remote.claims(workload, job) else local

    async with context.caches.introducing():
        switchboard = Switchboard(context, connect)
        placer = FleetPlacer(context, switchboard)
        scheduler = Scheduler(context.config, placer)
        switchboard.books = scheduler.books
        local = LocalRunner(context, scheduler.setup)
        core = Core(context, scheduler, runner_for)
        remote = RemoteRunner(
            context,
            switchboard,
            placer.pledges,
            scheduler.others_wait_for,
            core.admitter.try_recharge,
        )
        switchboard.wake_workload = core.reconciler.wake
        switchboard.review = core.reconciler.review
        RaceTracer(context, switchboard)
    gauges.register(context, switchboard)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(switchboard.run)
        tasks.start_soon(placer.run, core.admitter)
        tasks.start_soon(Quotas(context, switchboard).run)
        tasks.start_soon(Examiner(context, switchboard, connect).run)
        tasks.start_soon(Departures(context, switchboard, connect).run)
        tasks.start_soon(core.run)


ROLE = Role(names.MANAGER, workers.watch, lead, relay.routes)
app = command(ROLE, "Queue jobs on the hub and dispatch each to one worker.")

if __name__ == "__main__":
    app()
