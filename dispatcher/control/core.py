"""Starts the controllers that every leader runs, on a hub and on a worker alike."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from dispatcher.control.admission import Admitter
from dispatcher.control.context import Context
from dispatcher.control.gauges import CohortGauges, LocalQueueGauges, QueueGauges
from dispatcher.control.nodes.holds import HoldController
from dispatcher.control.nodes.placement import PlacementController
from dispatcher.control.nodes.provisioning import ProvisioningController
from dispatcher.control.nodes.watcher import NodeWatcher
from dispatcher.control.queue_status import QueueStatusController
from dispatcher.control.recorder import Recorder
from dispatcher.control.workload import RunnerChoice, WorkloadController
from dispatcher.control.workload_queue import WorkloadQueue
from dispatcher.kube.store import Store
from dispatcher.queueing.cache import Cache
from dispatcher.queueing.scheduler import Scheduler


@asynccontextmanager
async def replaying(context: Context) -> AsyncIterator[None]:
    """Wrap the making of controllers, and then tell them of the jobs and Workloads in turns."""
    stores: list[Store[Any]] = [context.caches.workloads, *context.caches.jobs.values()]
    for store in stores:
        store.defer_replay()
    yield
    for store in stores:
        await store.replay()


def add_controllers(
    context: Context, scheduler: Scheduler, queue: WorkloadQueue, runner_for: RunnerChoice
) -> None:
    """A standby may make these, since they do nothing until the controllers run."""
    WorkloadController(context, scheduler, queue, runner_for)
    QueueStatusController(context, scheduler.cache)


def add_telemetry(context: Context, cache: Cache) -> None:
    """Only a leader may make these, since they report from that moment on."""
    QueueGauges(context, cache)
    LocalQueueGauges(context, cache)
    CohortGauges(context, cache)
    Recorder(context, cache)
    context.controllers.start(context.events.run)


def add_node_controllers(
    context: Context, admitter: Admitter
) -> tuple[NodeWatcher, HoldController]:
    """These watch nothing until a queue that runs jobs in this cluster needs them."""
    ProvisioningController(context, admitter.scheduler.setup)
    watcher = NodeWatcher(context, admitter)
    PlacementController(context, admitter, watcher)
    return watcher, HoldController(context, admitter, watcher)
