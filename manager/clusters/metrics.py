"""Serves the gauges of workers."""

from collections.abc import Callable, Iterator
from functools import partial

from dispatcher.api.multikueue import MultiKueueCluster
from dispatcher.control.context import Context
from dispatcher.placement.eligibility import cordon_on
from dispatcher.telemetry.metrics import Reading
from manager.dispatch.views import Views

# A measure returns None for a worker that has no such series.
Measure = Callable[[MultiKueueCluster], float | None]


def register(context: Context, views: Views) -> None:
    def agent_up(cluster: MultiKueueCluster) -> bool | None:
        session = views.connections.session(cluster.name)
        return session.agent == "Up" if session and session.agent != "Absent" else None

    def read(measure: Measure) -> Iterator[Reading]:
        for cluster in context.cluster.cache(MultiKueueCluster):
            if (value := measure(cluster)) is not None:
                yield (cluster.name,), value

    measures: dict[str, Measure] = {
        "connected": lambda cluster: views.connections.session(cluster.name) is not None,
        "agent_up": agent_up,
        "cordoned": lambda cluster: bool(cordon_on(cluster)),
        "workloads": lambda cluster: len(views.workloads.running_on(cluster.name)),
    }
    for name, measure in measures.items():
        context.metrics.serve(f"hubq_worker_{name}", partial(read, measure))
