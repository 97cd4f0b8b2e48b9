"""The gauges of workers."""

from collections.abc import Callable, Iterator
from functools import partial

from dispatcher.api.multikueue import MultiKueueCluster
from dispatcher.control.context import Context
from dispatcher.placement.eligibility import cordon_on
from dispatcher.telemetry.metrics import Reading
from manager.dispatch.views import Views

# None for a worker of which it says nothing.
Measure = Callable[[MultiKueueCluster], float | None]


def register(context: Context, views: Views) -> None:
    def agent_up(cluster: MultiKueueCluster) -> bool | None:
        session = views.connections.session(cluster.name)
        return session.agent == "Up" if session and session.agent != "Absent" else None

    def read(measure: Measure) -> Iterator[Reading]:
        for cluster in context.cluster.cache(MultiKueueCluster):
            if (value := measure(cluster)) is not None:
                yield (cluster.name,), value

    measures: dict[tuple[str, str], Measure] = {
        ("connected", "Whether the manager reaches it."): lambda c: (
            views.connections.session(c.name) is not None
        ),
        ("agent_up", "Whether its agent beats, if it has one."): agent_up,
        ("cordoned", "Whether it is cordoned."): lambda c: bool(cordon_on(c)),
        ("workloads", "The hub's jobs that run there."): lambda c: len(
            views.workloads.running_on(c.name)
        ),
    }
    for (name, about), measure in measures.items():
        context.metrics.gauge(f"hubq_worker_{name}", about, "cluster", partial(read, measure))
