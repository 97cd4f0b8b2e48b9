"""Reads a job's log in the cluster that has its pods."""

from dispatcher.api import names
from dispatcher.api.meta import Resource, plain
from dispatcher.api.pods import Pod
from dispatcher.jobs.log_source import LogRequest, NoSuchLog, source_for
from dispatcher.kube.client import Client
from dispatcher.kube.transport import Sink

# This resource of the log relay's API has its Workload's name, and only a `log`.
DISPATCH = Resource(names.LOGS_API, "Dispatch", "dispatches")


async def read(
    client: Client, pods: list[Pod], request: LogRequest, sink: Sink
) -> NoSuchLog | None:
    source = source_for(request, pods)
    if isinstance(source, NoSuchLog):
        return source
    query = as_query(request.but(container=source.container, previous=source.restarted, index=None))
    await client.read_log(Pod.resource, source.pod.key, query, sink)
    return None


def as_query(request: LogRequest) -> dict[str, str]:
    return {key: "true" if value is True else str(value) for key, value in plain(request).items()}
