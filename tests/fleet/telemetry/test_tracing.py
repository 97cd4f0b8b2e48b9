"""A Workload is one trace, across the manager, its restarts and the agents."""

import time

import aiohttp
import pytest
from aiohttp import web
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from dispatcher.api.documents import dig
from dispatcher.api.spans import Position
from dispatcher.runtime.servers import serving
from dispatcher.sandbox.processes import LOOPBACK, free_port
from tests.fleet.basics import eventually


async def spans_in_jaeger(world, job):
    """By their path from the root, each with its service and its tags."""
    url = f"{world.fleet.jaeger_url}/api/traces/{Position(job.workload.uid).trace_id}"
    async with aiohttp.request("GET", url) as response:
        trace = dig(await response.json(content_type=None), "data.0", {"spans": []})
    by_id = {span["spanID"]: span for span in trace["spans"]}

    def path(span):
        parent = dig(span, "references.0.spanID")
        above = "" if parent is None else path(by_id[parent]) if parent in by_id else "?"
        return f"{above}/{span['operationName']}" if parent else ""

    return {
        path(span): {tag["key"]: tag["value"] for tag in span["tags"]}
        | {"service": trace["processes"][span["processID"]]["serviceName"]}
        for span in by_id.values()
    }


async def test_the_trace_tells_the_story_of_a_job_that_moved(world):
    await world.dispatch(east=1, west=0)
    job = await world.hub.submit("train")
    await job.running()
    await eventually(lambda: not world.west.copies)
    await world.hub.restart()
    await world.west.resize(1)
    await world.east.submit("urgent", priority="urgent")
    await eventually(lambda: job.workload.status.cluster_name == "west")
    await job.running()
    await job.finish()

    expected = (
        {""}
        | {
            f"/cycle {number}{step}"
            for number, winner, loser in ((1, "east", "west"), (2, "west", "east"))
            for step in (
                "",
                "/queue",
                "/nominate east, west",
                f"/offer to {loser}",
                f"/offer to {winner} (won)",
                f"/offer to {winner} (won)/admit on {winner}",
                f"/launch on {winner}",
                f"/run on {winner}",
            )
        }
        | {"/cycle 1/evict from east"}
    )

    async def whole():
        spans = await spans_in_jaeger(world, job)
        return spans.keys() >= expected and spans

    spans = await eventually(whole)
    assert not any(path.startswith("?") for path in spans)
    assert spans[""]["hubq.reason"] == "Succeeded"
    assert spans["/cycle 2/offer to west (won)/admit on west"]["service"] == "hubq-agent"
    eviction = spans["/cycle 1/evict from east"]
    assert (eviction["service"], eviction["hubq.cluster"]) == ("hubq-manager", "east")
    assert "Preempted" in eviction["hubq.message"]


@pytest.mark.slow
async def test_otlp_is_set_by_the_standard_variables_and_a_dead_collector_costs_nothing(world):
    received, port = [], free_port()

    async def collect(request):
        for batch in ExportTraceServiceRequest.FromString(await request.read()).resource_spans:
            about = {each.key: each.value.string_value for each in batch.resource.attributes}
            received.extend(
                (about["service.name"], span.name) for span in batch.scope_spans[0].spans
            )
        return web.Response()

    environment = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://{LOOPBACK}:{port}",
        "OTEL_SERVICE_NAME": "our-hub",
        "OTEL_BSP_SCHEDULE_DELAY": "100",
    }
    await world.dispatch(east=5)
    await world.hub.restart(environment=environment)
    async with serving("collector", (LOOPBACK, port), [web.post("/v1/traces", collect)]):
        await world.hub.submit("seen", runs=0)
        await eventually(lambda: ("our-hub", f"Job {world.name}/seen") in received)

    for number in range(3):
        await (await world.hub.submit(f"unseen-{number}")).running()
    began = time.monotonic()
    await world.hub.stop_program()
    stopping = time.monotonic() - began
    await world.hub.start_program()
    assert stopping < 5
    assert world.log(world.hub).count('"logger": "opentelemetry') <= 1
