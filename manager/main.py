"""Puts the manager together."""

import anyio

from dispatcher.api import names
from dispatcher.api.workload import Workload
from dispatcher.control.context import Context
from dispatcher.control.core import Core
from dispatcher.control.runner import LocalRunner, Runner
from dispatcher.jobs.base import Job
from dispatcher.kube import transport
from dispatcher.queueing.scheduler import Scheduler
from dispatcher.runtime.cli import command
from dispatcher.runtime.replica import Role
from manager.clusters import controller, metrics
from manager.clusters.credentials import Connector
from manager.clusters.diagnostics import DiagnosticsController
from manager.clusters.removal import RemovalController
from manager.dispatch.runner import RemoteRunner
from manager.dispatch.spans import RaceTracer
from manager.dispatch.switchboard import Switchboard
from manager.logs import api
from manager.scheduling.auto_quota import AutoQuotaController
from manager.scheduling.placer import FleetPlacer


async def lead(context: Context, connect: Connector = transport.connect) -> None:
    def runner_for(workload: Workload, job: Job | None) -> Runner:
        return remote if remote.claims(workload, job) else local

    async with context.caches.replaying():
        switchboard = Switchboard(context, connect)
        placer = FleetPlacer(context, switchboard)
        scheduler = Scheduler(context.config, placer)
        switchboard.cache = scheduler.cache
        local = LocalRunner(context, scheduler.setup)
        core = Core(context, scheduler, runner_for)
        remote = RemoteRunner(
            context,
            switchboard,
            placer.pledges,
            core.admitter.try_recharge,
        )
        switchboard.wake_workload = core.reconciler.enqueue
        switchboard.enqueue_low_priority = core.reconciler.enqueue_low_priority
        RaceTracer(context, switchboard)
    metrics.register(context, switchboard)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(switchboard.run)
        tasks.start_soon(placer.run, core.admitter)
        tasks.start_soon(AutoQuotaController(context, switchboard).run)
        tasks.start_soon(DiagnosticsController(context, switchboard, connect).run)
        tasks.start_soon(RemovalController(context, switchboard, connect).run)
        tasks.start_soon(core.run)


ROLE = Role(names.MANAGER, controller.watch, lead, api.routes)
app = command(ROLE, "Queue jobs on the hub and dispatch each to one worker.")

if __name__ == "__main__":
    app()
