"""Puts the manager together. Each part is made after all the parts that it needs."""

from functools import partial

import anyio

from dispatcher.api import names
from dispatcher.api.config import Configuration
from dispatcher.api.core import CustomResourceDefinition, Secret
from dispatcher.api.meta import Key
from dispatcher.api.multikueue import ClusterProfile, MultiKueueCluster, MultiKueueConfig
from dispatcher.api.workload import CRD_NAME
from dispatcher.control import core
from dispatcher.control.admission import Admitter
from dispatcher.control.context import Context
from dispatcher.control.leadership import Leadership
from dispatcher.control.runner import LocalRunner
from dispatcher.control.workload_queue import WorkloadQueue
from dispatcher.kube import http
from dispatcher.kube.client import Scope
from dispatcher.kube.cluster import Cluster
from dispatcher.kube.controller import WorkQueue
from dispatcher.kube.errors import Refused
from dispatcher.placement.capacity.estimate import FitKeys
from dispatcher.queueing.cache import Cache
from dispatcher.queueing.scheduler import Scheduler
from dispatcher.runtime.cli import command
from dispatcher.runtime.process import Role
from manager.api.routes import routes
from manager.clusters import metrics
from manager.clusters.connection import Connections
from manager.clusters.controller import ClusterController
from manager.clusters.credentials import Connector
from manager.clusters.diagnostics import DiagnosticsController
from manager.clusters.removal import RemovalController
from manager.clusters.tokens import TokenController
from manager.dispatch.events import FleetEvents
from manager.dispatch.runner import RemoteRunner
from manager.dispatch.source_events import SourceEvents
from manager.dispatch.spans import RaceTracer
from manager.dispatch.views import Views
from manager.history.logs import LogKeeper
from manager.history.recorder import HistoryRecorder
from manager.managed.sources import HubSources
from manager.remote.hub import Hub, HubWorkloads
from manager.scheduling.placer import FleetPlacer, traits_of
from manager.scheduling.reservations import Reservations
from manager.scheduling.waiting import Waiting
from manager.scheduling.waitlist import CapacityWaitlist


def watch(cluster: Cluster, config: Configuration) -> None:
    cluster.watch(Secret, Scope(config.namespace))
    cluster.watch(MultiKueueCluster)
    cluster.watch(MultiKueueConfig)
    if config.multi_kueue.cluster_profile.providers:
        cluster.watch(ClusterProfile, Scope(config.namespace), tolerating=Refused)
    cluster.watch(CustomResourceDefinition, Scope(name=CRD_NAME), tolerating=Refused)


async def run(context: Context, leadership: Leadership, connect: Connector = http.connect) -> None:
    # A standby makes these parts too, and they follow every change. Their work queues wait.
    async with core.replaying(context):
        # The work queues and tables that several parts share.
        queue, timers = WorkloadQueue(context), WorkQueue[Key]("requeue")
        workloads, waiting = HubWorkloads(context, queue), Waiting()
        connections = Connections(leadership.is_won, context.clock(), context.load)
        sources = HubSources(context)
        cache = Cache(context.config, partial(traits_of, context, sources))
        views = Views(context, cache, workloads, connections, sources)

        # Scheduling gives out the hub's quota.
        scheduler = Scheduler(cache, FleetPlacer(context, views, waiting, timers))
        admitter = Admitter(context, scheduler, queue)
        waitlist = CapacityWaitlist(context, waiting, connections, admitter, queue, timers)
        reservations = Reservations(context, cache, views, waitlist)

        # The dispatch cycle, on the hub and then on each worker.
        remote = RemoteRunner(views, reservations, admitter)
        local = LocalRunner(context, cache.setup)
        core.add_controllers(context, scheduler, queue, partial(remote.or_else, local))
        events = FleetEvents(context, views, admitter, reservations, waitlist)
        SourceEvents(context, views, admitter)
        logs = LogKeeper(context, HistoryRecorder(context, connect), connections)
        hub = Hub(
            views.identity,
            FitKeys(),
            views.changes,
            workloads,
            connections,
            views.hub_view,
            events,
            sources,
            cache.setup.devices,
            logs.needs_pods_of,
        )
        clusters = ClusterController(context, hub, connections, connect)

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(clusters.run, leadership)
        await leadership.has_begun.wait()
        async with core.replaying(context):
            core.add_node_controllers(context, admitter)
            TokenController(context, connect)

            # What only informs people.
            core.add_telemetry(context, cache)
            logs.start()
            DiagnosticsController(context, views, connect)
            RemovalController(context, views, connect)
            RaceTracer(context, views)
            metrics.register(context, views)
        clusters.take_over()
        await context.controllers.run()


ROLE = Role(names.MANAGER, watch, run, routes)
app = command(ROLE, "Queue jobs on the hub and dispatch each to one worker.")

if __name__ == "__main__":
    app()
