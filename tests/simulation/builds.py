"""Puts a manager or an agent together, from today's code or from the first release's."""

from functools import cache, partial

import anyio

import manager.main
import worker_agent.main
from dispatcher.api.config import parse
from dispatcher.control.context import Caches, Context
from dispatcher.kube.client import Client
from dispatcher.kube.cluster import Cluster
from dispatcher.kube.election import LeadershipLost
from dispatcher.kube.events import Events
from dispatcher.kube.load import LoadMonitor
from dispatcher.runtime.process import Replica
from dispatcher.telemetry.metrics import Metrics
from dispatcher.telemetry.tracing import Tracing
from dispatcher.webhook.handler import WebhookHandler
from tests import release


class Today:
    name = "today"

    def __init__(self):
        self.webhook, self.lost_leadership = WebhookHandler, LeadershipLost
        self.manager, self.agent = manager.main.ROLE, worker_agent.main.ROLE
        self._telemetry = Tracing("simulation", []), Metrics()

    def replica(self, role, arguments, context, name, on_leading):
        async def run(context, leadership):
            async def notice():
                await leadership.has_begun.wait()
                on_leading()

            async with anyio.create_task_group() as tasks:
                tasks.start_soon(notice)
                tasks.start_soon(partial(role.run, context, leadership, **arguments))

        return Replica(role._replace(run=run), context, name)

    def context(self, transport, settings, clock, random):
        cluster, load, (config, _) = Cluster(Client(transport)), LoadMonitor(), parse(settings)
        events, caches = Events(cluster.client, clock, "", load), Caches(cluster, config)
        return Context(config, cluster, caches, clock, random, events, *self._telemetry, load)


class Released:
    name = "released"

    def __init__(self):
        self.webhook = _released("control.webhook:Webhook")
        self.lost_leadership = _released("kube.election:Deposed")
        self.manager, self.agent = (
            release.modules()[f"{name}.main"].ROLE for name in ("manager", "worker_agent")
        )
        self._telemetry = (
            _released("telemetry.tracing:Tracing")("simulation", []),
            _released("telemetry.metrics:Metrics")(),
        )

    def replica(self, role, arguments, context, name, on_leading):
        async def lead(context):
            on_leading()
            await role.lead(context, **arguments)

        return _released("control.replica:Replica")(role._replace(lead=lead), context, name)

    def context(self, transport, settings, clock, random):
        cluster = _released("kube.cluster:Cluster")(_released("kube.client:Client")(transport))
        (config, _), load = _released("api.config:parse")(settings), _released("kube.rush:Rush")()
        events = _released("kube.events:Events")(cluster.client, clock, "", load)
        caches = _released("control.context:Caches")(cluster, config)
        return _released("control.context:Context")(
            config, cluster, caches, clock, random, events, *self._telemetry, load
        )


def _released(path):
    module, _, name = path.partition(":")
    return getattr(release.modules()[f"dispatcher.{module}"], name)


@cache
def build(released):
    return Released() if released else Today()
